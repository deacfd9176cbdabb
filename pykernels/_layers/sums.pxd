cimport cython

from pykernels._arrays.panels cimport Packed
from pykernels._call.computed cimport Computed
from pykernels._drivers.work cimport MAX_DIMS, Work
from pykernels._products.tile cimport Layer, Product


@cython.final
cdef class Sums(Computed):
    cdef Layer layer
    cdef Product make_sums
    cdef str kernel
    cdef Packed weights
    cdef object x, scales, step_bias  # what `layer` points to
    cdef Py_ssize_t[MAX_DIMS] extents, x_strides

    cdef int read_inputs(self, x, Packed weights) except -1
    cdef int view_inputs(self, array) except -1
    cdef bint has_byte_operands(self) noexcept
    cdef bint is_exact(self) noexcept
    cdef int choose_kernel(self, bint rounds, bint wide) except -1
    cdef int require_shape(self, const Work* work) except -1
