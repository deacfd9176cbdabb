# The arrays of one call, in its index space.
from libc.stdint cimport uint64_t

from pykernels._arrays.axes cimport MAX_DIMS, has_axis


cdef enum:
    MAX_OPERANDS = 48  # of a call, with its results
    MAX_ARRAYS = 144   # those, and their scales and zero points


cdef struct View:
    char* data
    int ndim
    const Py_ssize_t* shape
    const Py_ssize_t* strides
    uint64_t skipped  # axes of the index space that lie between or after its own
    bint aligned
    bint contiguous   # in C order


cdef struct Work:
    View view[MAX_ARRAYS]       # the operands, then the results
    int ndim
    Py_ssize_t shape[MAX_DIMS]
    Py_ssize_t size
    uint64_t reduced
    bint may_stream             # the results' memory is not in the caches already


cdef inline void broadcast_strides(const View* view, int ndim, Py_ssize_t* strides) noexcept nogil:
    # The view's strides along the last `ndim` axes of the index space: zero where it is broadcast.
    cdef int d, own = view.ndim
    for d in range(ndim - 1, -1, -1):
        strides[d] = 0
        if own and not has_axis(view.skipped, d, ndim):
            own -= 1
            if view.shape[own] != 1:
                strides[d] = view.strides[own]
