# What resolving finds out about one call. Its arrays are numbered: the operands, and then the results.
from cpython.object cimport PyObject
from libc.stdint cimport uint8_t, uint64_t

from pykernels._arrays.axes cimport MAX_DIMS
from pykernels._drivers.code cimport Scalar
from pykernels._drivers.work cimport MAX_OPERANDS, Work
from pykernels._kernels.panels cimport Panels


cdef struct Traits:
    # All that a program depends on in one array. `Type` says the same in Python.
    uint8_t code
    uint8_t special   # 2 i at its argument's special value i, counted from 1; odd between those; 0 if not known
    uint8_t explicit  # a result's type was asked for by dtype=
    uint8_t quantization
    uint8_t owner
    uint8_t scale_owner
    uint8_t float64_below_own
    uint8_t float64_below_other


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
    const Panels* weights           # of a layer that has some
    int line_ndim                   # of a result that has one value a line
    Py_ssize_t line_shape[MAX_DIMS]
    uint64_t line_skipped
