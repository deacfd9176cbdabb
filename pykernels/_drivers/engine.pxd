from pykernels._drivers.code cimport Code, Scalar
from pykernels._drivers.parallel cimport Cost
from pykernels._drivers.work cimport Work


cdef class Routine:
    cdef Code code
    cdef int count  # of its instructions
    cdef readonly Py_ssize_t nbytes
    cdef int run(self, const Work* work, Cost* planned) except -1


cdef int run_prologue(const Code* code, const Work* work, Scalar* scalars) noexcept nogil
