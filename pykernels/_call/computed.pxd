from libc.stdint cimport uint64_t

from pykernels._drivers.engine cimport Routine
from pykernels._drivers.work cimport View, Work


cdef class Computed:
    cdef View view
    cdef int code  # its type's place in NAMES
    # `places` has a bit for each operand that it is.
    cdef int run(self, Routine routine, Work* work, uint64_t places) except -1
    cdef tuple describe(self, Routine routine, Work* work)
