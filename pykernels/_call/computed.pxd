from pykernels._drivers.staged cimport Stage
from pykernels._drivers.work cimport View


cdef class Computed:
    cdef View view
    cdef int code     # its type's place in NAMES
    cdef str driver   # its name, for plans
    cdef int drive(self, Stage* stage) except -1
