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
    if PyLong_CheckExact(value):
        return float(value)
    return value if PyFloat_CheckExact(value) and isfinite(<double>value) else arguments.as_parameter(value, name)


cdef inline bint equals(value, double number) noexcept:
    return PyFloat_CheckExact(value) and <double>value == number


cdef inline bint fills_last_axis(x, values, axis) except -1:
    """Whether `values` is a 1-D array that already lines up with x along `axis`."""
    return (
        cnp.PyArray_CheckExact(x) and cnp.PyArray_CheckExact(values) and PyLong_CheckExact(axis) and axis == -1
        and cnp.PyArray_NDIM(values) == 1 and cnp.PyArray_NDIM(x) > 0
        and cnp.PyArray_DIM(values, 0) == cnp.PyArray_DIM(x, cnp.PyArray_NDIM(x) - 1)
    )
