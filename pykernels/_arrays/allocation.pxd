cimport numpy as cnp
from cpython.object cimport PyTypeObject
from cpython.ref cimport Py_INCREF


cdef extern from "numpy/arrayobject.h":
    object PyArray_NewFromDescr(
        PyTypeObject* kind, cnp.dtype dtype, int ndim, const Py_ssize_t* shape, Py_ssize_t* strides, void* data,
        int flags, void* parent,
    )

cdef enum:
    REUSED_FROM = 3 << 19  # bytes


cdef object new_large_array(cnp.dtype dtype, int ndim, const Py_ssize_t* shape, Py_ssize_t* strides, const char* like)


cdef inline object new_array(cnp.dtype dtype, int ndim, const Py_ssize_t* shape, Py_ssize_t* strides):
    # It is in C order if `strides` is NULL.
    Py_INCREF(dtype)  # the constructor steals it
    return PyArray_NewFromDescr(<PyTypeObject*>cnp.ndarray, dtype, ndim, shape, strides, NULL, 0, NULL)
