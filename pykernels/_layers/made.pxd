from pykernels._call.computed cimport Computed
from pykernels._drivers.staged cimport Stage
from pykernels._drivers.work cimport MAX_DIMS
from pykernels._products.source cimport Source


cdef enum:
    MOST_ENTRIES = 65536  # of a row that a thread holds whole


cdef class Made(Computed):
    cdef Py_ssize_t[MAX_DIMS] extents, order
    cdef list held  # what the sources point to

    cdef int read(self, Source* source, value) except -1
    cdef int set_shape(self, int ndim) except -1
    cdef int follow_order(self, const Source* source) except -1
    cdef int require_fit(self, str name, value) except -1
    cdef int keep_apart(self, Source* source, const Stage* stage, bint may_be_out) except -1


cdef object kernels_of(str family, bint wide)
cdef object float_type(dtype)
cdef bint is_within(const Source* source, const Py_ssize_t* shape, int ndim) noexcept
cdef void line_up(Source* source, int ndim) noexcept
