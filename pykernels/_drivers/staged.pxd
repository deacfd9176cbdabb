from libc.stdint cimport uint64_t

from pykernels._drivers.code cimport Code
from pykernels._drivers.work cimport Work
from pykernels._products.attention cimport Attention, AttentionKernels
from pykernels._products.rope cimport Rope, Turn
from pykernels._products.tile cimport Layer, Product


cdef struct Stage:
    # The program that runs on each tile that a layer makes.
    const Code* code
    const Work* work
    uint64_t places     # a bit for each operand that is such a tile
    bint only_copies    # the tile, to the result
    bint is_planned     # nothing runs, and the driver fills in the next two
    int threads
    Py_ssize_t scratch_bytes

# Each returns the kernels' flags. The result is not empty.
cdef int drive_layer(const Layer* layer, Product make_sums, Stage* stage) except -1
cdef int drive_attention(Attention* call, const AttentionKernels* kernels, Stage* stage) except -1
cdef int drive_rope(const Rope* rope, Turn turn, int size, Stage* stage) except -1  # `size` is that of a real
