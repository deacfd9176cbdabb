cimport numpy as cnp


cdef class Scales:
    cdef readonly cnp.dtype storage
    cdef readonly object scale, zero_point, axis
    cdef bytes scales, zeros  # float32 and int64
    cdef Py_ssize_t channels
    cdef double least, most   # of the scales
    cdef bint zero_varies, has_zero_point
    cdef list parts

    cdef bytes part(self, int which)
    cdef bint equals(self, Scales other) noexcept
    cdef int channel_axis(self, const Py_ssize_t* shape, int ndim) except -2
