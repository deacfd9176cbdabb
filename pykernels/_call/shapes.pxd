from libc.stdint cimport uint64_t

from pykernels._arrays.axes cimport MAX_DIMS
from pykernels._call.call cimport Call
from pykernels._call.resolved cimport Resolved
from pykernels._drivers.work cimport View


cdef struct Axes:
    uint64_t bits
    int count
    int listed[MAX_DIMS]  # in the caller's order


cdef int read_axes(Axes* axes, axis, int ndim, bint several) except -1
cdef object refuse_broadcast(const View* views, uint64_t chosen)
cdef int shape_of_lines(const Py_ssize_t* shape, int ndim, uint64_t axes, bint keepdims, Py_ssize_t* lines) noexcept
cdef object line_up(Resolved* resolved, int k, Call call)
cdef int find_layer_shape(Resolved* resolved, Call call) except -1
cdef int require_within_layer(const Resolved* resolved, Call call) except -1


cdef inline int broadcast(const View* views, uint64_t chosen, Py_ssize_t* shape) except -1:
    # The shape that the chosen views make together. Returns its number of axes.
    cdef Py_ssize_t[MAX_DIMS] backward
    cdef const View* view = views
    cdef uint64_t left = chosen
    cdef Py_ssize_t extent
    cdef int d, own, ndim = 0
    while left:
        own, d = view.ndim if left & 1 else 0, 0
        while own:
            extent = 1
            if not view.skipped >> d & 1:
                own -= 1
                extent = view.shape[own]
            if d == ndim:
                backward[d], ndim = extent, ndim + 1
            elif extent != backward[d] and extent != 1:
                if backward[d] != 1:
                    raise refuse_broadcast(views, chosen)
                backward[d] = extent
            d += 1
        view, left = view + 1, left >> 1
    for d in range(ndim):
        shape[d] = backward[ndim - 1 - d]
    return ndim
