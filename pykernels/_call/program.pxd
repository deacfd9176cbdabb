cimport cython
from libc.stdint cimport uint64_t

from pykernels._call.resolved cimport Resolved
from pykernels._drivers.engine cimport Routine
from pykernels._drivers.layer cimport Driver, LayerCall
from pykernels._drivers.parallel cimport Cost
from pykernels._drivers.work cimport MAX_ARRAYS, Work


cdef struct Part:
    unsigned char owner
    unsigned char which  # its index in scales.PARTS


@cython.final
cdef class Program:
    cdef bytes key
    cdef Py_ssize_t nbytes
    cdef Routine routine         # None if a driver writes the results itself
    cdef int first_result        # of the views
    cdef Part[MAX_ARRAYS] parts  # at the indices of their views
    cdef tuple storages, quants
    cdef tuple exponents
    cdef str kernels
    cdef Routine look_up
    cdef int tabled
    cdef Py_ssize_t table_from
    cdef Driver driver           # None unless it is a layer's; `routine` is then the epilogue
    cdef uint64_t driver_reads   # the operands, as bits
    cdef int accumulator
    cdef bint only_copies        # the accumulator, with no change of type

    cdef int build_routine(self, operation, list types, list results) except -1
    cdef int view_scales(self, Resolved* resolved) except -1
    cdef object quant_type(self, int result, const Resolved* resolved)
    cdef object table(self, const Work* work)
    cdef int run_layer(self, Resolved* resolved, Cost* planned) except -1
    cdef int run(self, Resolved* resolved, Cost* planned) except -1
    cdef tuple describe(self, Resolved* resolved)
