cimport cython

from pykernels._call.resolved cimport Resolved
from pykernels._drivers.engine cimport Routine
from pykernels._drivers.work cimport MAX_ARRAYS, Work


cdef struct Part:
    unsigned char owner
    unsigned char which  # its place in scales.PARTS


@cython.final
cdef class Program:
    cdef bytes key
    cdef Py_ssize_t nbytes
    cdef Routine routine
    cdef Part[MAX_ARRAYS] parts  # at the places of their views
    cdef tuple storages, quants
    cdef object precheck
    cdef str kernels
    cdef Routine look_up
    cdef int tabled
    cdef Py_ssize_t table_from
    cdef bint only_copies  # its first operand, with no change of type

    cdef int view_scales(self, Resolved* resolved) except -1
    cdef object quant_type(self, int result, const Resolved* resolved)
    cdef object table(self, const Work* work)
    cdef void view_table(self, Work* work, char** address) noexcept
    cdef int run(self, Resolved* resolved) except -1
    cdef tuple describe(self, Resolved* resolved)
