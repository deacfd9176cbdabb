cimport cython

from pykernels._arrays.scales cimport Scales
from pykernels._drivers.engine cimport Routine
from pykernels._drivers.work cimport View
from pykernels._kernels.input cimport Input


@cython.final
cdef class Decoder:
    cdef Routine routine
    cdef int stored_code, real_code
    cdef bint is_plain
    cdef tuple parts

    cdef int open(self, Input* x, const View* view, int ndim, Scales scales, int channel_axis) except -1
