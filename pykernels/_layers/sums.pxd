cimport cython

from pykernels._arrays.panels cimport Packed
from pykernels._layers.made cimport Made
from pykernels._products.tile cimport Layer, Product


@cython.final
cdef class Sums(Made):
    cdef Layer layer
    cdef Product make_sums

    cdef int read_inputs(self, x, Packed weights) except -1
    cdef bint has_byte_operands(self) noexcept
    cdef bint is_exact(self) noexcept
    cdef int choose_kernel(self, bint rounds, bint wide) except -1
