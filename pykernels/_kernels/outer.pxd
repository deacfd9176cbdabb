# The inner loop of every float GEMM: a block of sums in registers, which gains one outer product at a time.
from pykernels._kernels.chunks.access cimport for_each
from pykernels._kernels.simd.dot cimport accumulate
from pykernels._kernels.simd.simd cimport fma, real, splat, vec


cdef inline void clear_sum(int v, vec* sums) noexcept nogil:
    sums[v] = splat(0)


cdef inline void clear_row(int r, vec* sums, int vectors) noexcept nogil:
    for_each(vectors, clear_sum, sums + r * vectors)


cdef inline void add_product(int v, vec* sums, const vec* w, vec x) noexcept nogil:
    sums[v] = accumulate(sums[v], w[v], x)


cdef inline void add_row(int r, vec* sums, const vec* w, const real* x, Py_ssize_t pitch, int vectors) noexcept nogil:
    if vectors == 1:  # AVX-512 can broadcast within the multiply-add
        sums[r] = fma(w[0], splat(x[r * pitch]), sums[r])
    else:
        for_each(vectors, add_product, sums + r * vectors, w, splat(x[r * pitch]))
