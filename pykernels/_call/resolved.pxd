# What resolving finds out about one call. Its arrays are numbered: the operands, and then the results.
from cpython.object cimport PyObject
from libc.stdint cimport uint8_t, uint64_t

from pykernels._drivers.code cimport Scalar
from pykernels._drivers.work cimport MAX_DIMS, MAX_OPERANDS, Work


cdef struct Traits:
    # All that a program depends on in one array. `Type` says the same in Python.
    uint8_t code
    uint8_t special   # 0 for not known; odd between two of its argument's special values, and even at one
    uint8_t explicit  # a result's type was asked for by dtype=
    uint8_t quantization
    uint8_t owner
    uint8_t scale_owner
    uint8_t blurs_own
    uint8_t blurs_asked


cdef struct Key:
    uint64_t serial      # of the operation
    uint64_t generation  # of the target
    Traits traits[MAX_OPERANDS]


cdef struct Resolved:
    Work work  # its views are the operands', their scales' and zero points', and then the results'
    Key key
    int operands
    int results
    PyObject* array[MAX_OPERANDS]   # NULL for a number, a `Spec`, and a result that is still to be allocated
    PyObject* scales[MAX_OPERANDS]  # NULL unless it is quantized
    int channel_axis[MAX_OPERANDS]  # counted back from the call's last axis
    Scalar number[MAX_OPERANDS]
    PyObject* computed              # a `Computed`, which is the operands that the next field has a bit for
    uint64_t computed_places
    int line_ndim                   # of a result that has one value a line
    Py_ssize_t line_shape[MAX_DIMS]
    uint64_t line_skipped
