from pykernels._drivers.code cimport Code
from pykernels._drivers.work cimport Work


cdef class Routine:
    cdef Code code
    cdef readonly Py_ssize_t nbytes
    cdef int run(self, const Work* work) except -1
    cdef tuple describe(self, const Work* work)
