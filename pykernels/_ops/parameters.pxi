# The quick paths of the parameter checks.
cimport numpy as cnp
from cpython.float cimport PyFloat_CheckExact
from cpython.long cimport PyLong_CheckExact
from libc.math cimport isfinite

from pykernels._ops.operation cimport Operation, operation

from . import arguments

cnp.import_array()


cdef inline object finite(value, str name):
    """A parameter as a Python float, or the symbol that stands for it."""
    if PyLong_CheckExact(value) and value.bit_length() < 1024:
        return float(value)
    return value if PyFloat_CheckExact(value) and isfinite(<double>value) else arguments.as_parameter(value, name)


cdef inline bint equals(value, double number) noexcept:
    return PyFloat_CheckExact(value) and <double>value == number


cdef inline object along_axis(x, values, axis):
    """A 1-D NumPy array, shaped to broadcast along one axis of another; None in any other case."""
    if not (cnp.PyArray_CheckExact(x) and cnp.PyArray_CheckExact(values) and PyLong_CheckExact(axis)):
        return None
    cdef int ndim = cnp.PyArray_NDIM(x)
    if cnp.PyArray_NDIM(values) != 1 or not -ndim <= axis < ndim:
        return None
    cdef int place = (<int>axis + ndim) % ndim
    if cnp.PyArray_DIM(values, 0) != cnp.PyArray_DIM(x, place):
        return None
    return values if place == ndim - 1 else values[(Ellipsis,) + (None,) * (ndim - 1 - place)]
