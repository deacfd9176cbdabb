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
