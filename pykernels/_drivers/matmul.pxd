from libc.stdint cimport uint64_t

from pykernels._drivers.code cimport Code, Scalar
from pykernels._drivers.work cimport Work
from pykernels._products.tile cimport Layer, Product


cdef int run_layer(
    const Layer* layer, Product make_sums, const Code* code, const Work* work, Scalar* scalars, uint64_t places
) except -1
cdef tuple describe_layer(const Layer* layer, const Code* code, const Work* work)
