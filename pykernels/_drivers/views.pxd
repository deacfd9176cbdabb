# Between NumPy's arrays and the views that drivers take.
cimport numpy as cnp

from pykernels._drivers.work cimport View


cdef inline void view_array(View* view, cnp.ndarray array) noexcept:
    view.data, view.ndim, view.skipped = cnp.PyArray_BYTES(array), cnp.PyArray_NDIM(array), 0
    view.shape, view.strides = <Py_ssize_t*>cnp.PyArray_DIMS(array), <Py_ssize_t*>cnp.PyArray_STRIDES(array)
    view.aligned, view.contiguous = cnp.PyArray_ISALIGNED(array), cnp.PyArray_IS_C_CONTIGUOUS(array)


cdef inline tuple as_tuple(const Py_ssize_t* shape, int ndim):
    return tuple([shape[d] for d in range(ndim)])


cdef inline bint has_shape(const View* view, const Py_ssize_t* shape, int ndim) noexcept:
    cdef int d
    if view.ndim != ndim:
        return False
    for d in range(ndim):
        if view.shape[d] != shape[d]:
            return False
    return True


cdef struct Extent:
    # The addresses between which an array lies.
    const char* low
    const char* high


cdef inline Extent extent_of(const View* view, Py_ssize_t size) noexcept:
    cdef Extent extent = Extent(view.data, view.data + size)
    cdef int d
    for d in range(view.ndim):
        if view.strides[d] > 0:
            extent.high += view.strides[d] * (view.shape[d] - 1)
        else:
            extent.low += view.strides[d] * (view.shape[d] - 1)
    return extent


cdef inline bint meet(Extent a, Extent b) noexcept:
    return a.low < b.high and b.low < a.high
