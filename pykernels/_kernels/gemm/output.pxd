# The output stage on sums that are still in registers. It has the steps of the epilogue that it stands for, and its bits.
from pykernels._kernels.chunks.access cimport for_each
from pykernels._kernels.chunks.call cimport Plane
from pykernels._kernels.gemm.call cimport OutputStage
from pykernels._kernels.math.constants cimport clamp
from pykernels._kernels.simd.simd cimport load, prefetch, real, splat, store, vec


cdef inline Plane moved_to(Plane plane, Py_ssize_t row, int first) noexcept nogil:
    return Plane(plane.data + row * plane.pitch + first * sizeof(real), plane.pitch, 1)


cdef inline void add_vector(int v, vec* sums, const char* row) noexcept nogil:
    sums[v] = sums[v] + load(row + v * sizeof(vec))


cdef inline void add_plane(int r, vec* sums, Plane plane, int vectors) noexcept nogil:
    for_each(vectors, add_vector, sums + r * vectors, plane.data + r * plane.pitch)


cdef inline void clamp_vector(int v, vec* sums, vec low, vec high) noexcept nogil:
    sums[v] = clamp(sums[v], low, high)


cdef inline void clamp_row(int r, vec* sums, vec low, vec high, int vectors) noexcept nogil:
    for_each(vectors, clamp_vector, sums + r * vectors, low, high)


cdef inline void store_vector(int v, const vec* sums, char* row) noexcept nogil:
    store(row + v * sizeof(vec), sums[v])


cdef inline void store_row(int r, const vec* sums, Plane plane, int vectors) noexcept nogil:
    for_each(vectors, store_vector, sums + r * vectors, plane.data + r * plane.pitch)


cdef inline void finish(
    vec* sums, const OutputStage* stage, Plane totals, Py_ssize_t row, int first, int rows, int vectors
) noexcept nogil:
    # `rows` and `vectors` are constants. `totals` has the earlier long sums, if there are any.
    cdef Plane plane
    cdef int k
    for k in range(3):
        plane = stage.before[k - 1] if k else totals
        if plane.data:
            plane = moved_to(plane, row, first)
            for_each(rows, add_plane, sums, plane, vectors)
    if stage.clamps:
        for_each(rows, clamp_row, sums, splat(stage.low), splat(stage.high), vectors)
    if stage.after.data:
        plane = moved_to(stage.after, row, first)
        for_each(rows, add_plane, sums, plane, vectors)
    plane = moved_to(stage.out, row, first)
    for_each(rows, store_row, sums, plane, vectors)


cdef inline void prefetch_vector(int v, const char* row) noexcept nogil:
    if v * sizeof(vec) % 64 == 0:
        prefetch(row + v * sizeof(vec))


cdef inline void prefetch_row(const OutputStage* stage, Py_ssize_t row, int first, int vectors) noexcept nogil:
    for_each(vectors, prefetch_vector, moved_to(stage.out, row, first).data)
