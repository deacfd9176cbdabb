cimport cython
from libc.stdint cimport uint64_t

from pykernels._drivers.engine cimport Work


@cython.final
cdef class Operation:
    cdef readonly object recipe
    cdef readonly str key
    cdef bint along_axis
    cdef tuple spans
    cdef dict programs
    cdef uint64_t last_codes
    cdef object last_program
    cdef unsigned long generation

    cdef object call(self, tuple operands, out, dtype, axis=*, bint squeezed=*)
    cdef object call_foreign(self, tuple operands, out, dtype, axis, bint squeezed)
    cdef object program_for(self, const unsigned char* codes, int count, list quants, const Work* work)
    cdef int check_spans(self, const Work* work, int count) except -1

cpdef Operation operation(str key)
