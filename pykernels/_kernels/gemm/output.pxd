# The output stage, on sums in registers. It has the steps of the epilogue that it stands for, and so its bits.
# `count` lanes of each vector take part.
from pykernels._kernels.chunks.access cimport REAL, for_each, load_some, store_some
from pykernels._kernels.chunks.call cimport Plane
from pykernels._kernels.gemm.call cimport STRIP, OutputStage
from pykernels._kernels.math.constants cimport clamp
from pykernels._kernels.simd.simd cimport LANES, load, prefetch, real, splat, vec


cdef inline Plane moved_to(Plane plane, Py_ssize_t row, int first) noexcept nogil:
    return Plane(plane.data + row * plane.pitch + first * sizeof(real), plane.pitch, 1)


cdef inline void add_vector(int v, vec* sums, const char* row, int count) noexcept nogil:
    sums[v] = sums[v] + load_some(REAL, row + v * sizeof(vec), count)


cdef inline void add_plane(int r, vec* sums, Plane plane, int vectors, int count) noexcept nogil:
    for_each(vectors, add_vector, sums + r * vectors, plane.data + r * plane.pitch, count)


cdef inline void clamp_vector(int v, vec* sums, vec low, vec high) noexcept nogil:
    sums[v] = clamp(sums[v], low, high)


cdef inline void clamp_row(int r, vec* sums, vec low, vec high, int vectors) noexcept nogil:
    for_each(vectors, clamp_vector, sums + r * vectors, low, high)


cdef inline void store_vector(int v, const vec* sums, char* row, int count) noexcept nogil:
    store_some(REAL, row + v * sizeof(vec), sums[v], count)


cdef inline void store_row(int r, const vec* sums, Plane plane, int vectors, int count) noexcept nogil:
    for_each(vectors, store_vector, sums + r * vectors, plane.data + r * plane.pitch, count)


cdef inline void add_row_if_used(int r, vec* sums, Plane plane, int used, int vectors, int count) noexcept nogil:
    if r < used:
        add_plane(r, sums, plane, vectors, count)


cdef inline void store_row_if_used(
    int r, const vec* sums, Plane plane, int used, int vectors, int count
) noexcept nogil:
    if r < used:
        store_row(r, sums, plane, vectors, count)


cdef inline void finish_some(
    vec* sums, const OutputStage* stage, Py_ssize_t row, int first, int rows, int used, int vectors, int count
) noexcept nogil:
    # `rows` and `vectors` are constants. Only the first `used` rows exist.
    cdef Plane plane
    cdef int k
    for k in range(2):
        plane = moved_to(stage.before[k], row, first)
        if stage.before[k].data and not plane.pitch and not k and rows > 1:  # a bias, which is loaded only once
            plane.pitch = 0
            for_each(rows, add_plane, sums, plane, vectors, count)
        elif stage.before[k].data:
            for_each(rows, add_row_if_used, sums, plane, used, vectors, count)
    if stage.clamps:
        for_each(rows, clamp_row, sums, splat(stage.low), splat(stage.high), vectors)
    if stage.after.data:
        plane = moved_to(stage.after, row, first)
        for_each(rows, add_row_if_used, sums, plane, used, vectors, count)
    plane = moved_to(stage.out, row, first)
    for_each(rows, store_row_if_used, sums, plane, used, vectors, count)


cdef inline void finish(
    vec* sums, const OutputStage* stage, Py_ssize_t row, int first, int rows, int vectors, int count
) noexcept nogil:
    finish_some(sums, stage, row, first, rows, rows, vectors, count)


cdef inline void finish_rows(
    const real* sums, const OutputStage* given, Py_ssize_t row, Py_ssize_t stop, int outputs
) noexcept nogil:
    # For sums that have been stored.
    cdef OutputStage stage = given[0]  # a copy, which no store can change
    cdef vec[4] held
    cdef int first, v
    while row < stop:
        first = 0
        while first + 4 * LANES <= outputs:
            for v in range(4):
                held[v] = load(sums + row * STRIP + first + v * LANES)
            finish(held, &stage, row, first, 1, 4, LANES)
            first += 4 * LANES
        while first < outputs:
            held[0] = load(sums + row * STRIP + first)
            finish(held, &stage, row, first, 1, 1, min(outputs - first, <int>LANES))
            first += LANES
        row += 1


cdef inline void prefetch_vector(int v, const char* row) noexcept nogil:
    if v * sizeof(vec) % 64 == 0:
        prefetch(row + v * sizeof(vec))


cdef inline void prefetch_row(int r, Plane plane, int vectors) noexcept nogil:
    for_each(vectors, prefetch_vector, plane.data + r * plane.pitch)


cdef inline void prefetch_plane(Plane plane, Py_ssize_t row, int first, int rows, int vectors) noexcept nogil:
    if plane.data:
        plane = moved_to(plane, row, first)
        for_each(rows, prefetch_row, plane, vectors)


cdef inline void prefetch_rows(
    const OutputStage* stage, Py_ssize_t row, int first, int rows, int vectors
) noexcept nogil:
    prefetch_plane(stage.out, row, first, rows, vectors)
    prefetch_plane(stage.before[1], row, first, rows, vectors)
    prefetch_plane(stage.after, row, first, rows, vectors)
