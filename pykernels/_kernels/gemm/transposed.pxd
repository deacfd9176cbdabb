# The float GEMM for few outputs, which would leave most lanes idle. Here the lanes hold rows of x instead, STRIP of
# them to a group: x is packed as [group][input][row], and the sums lie as [group][output][row]. Each sum has the same
# terms in the same order as in the other form, and so the same bits.
from pykernels._kernels.chunks.access cimport REAL, for_each, load_some
from pykernels._kernels.gemm.call cimport STRIP, Tile
from pykernels._kernels.gemm.microkernel cimport Block
from pykernels._kernels.gemm.strips cimport decode_rows, find_rows, row_at, rows_along_axis
from pykernels._kernels.input cimport Input
from pykernels._kernels.outer cimport add_row, clear_row
from pykernels._kernels.panels cimport PANEL
from pykernels._kernels.simd.dot cimport REGISTERS
from pykernels._kernels.simd.shuffle cimport MOST_LANES, transpose
from pykernels._kernels.simd.simd cimport LANES, fma, load, prefetch, real, splat, store, vec


cdef enum:
    FEW_ITEMS = 4  # of a row, for which a whole square is not worth transposing


cdef inline Py_ssize_t row_groups(const Tile* tile) noexcept nogil:
    return (tile.rows + STRIP - 1) // STRIP


cdef inline void transpose_rows(const char** rows, Py_ssize_t count, real* to) noexcept nogil:
    # LANES contiguous rows.
    cdef vec[MOST_LANES] square
    cdef Py_ssize_t first, left
    cdef int i
    for first from 0 <= first < count by LANES:
        left = min(count - first, <Py_ssize_t>LANES)
        for i in range(LANES):
            square[i] = load_some(REAL, rows[i] + first * sizeof(real), left)
            prefetch(rows[i] + first * sizeof(real) + 256)
        transpose(square)
        for i in range(LANES):
            store(to + (first + i) * STRIP, square[i])


cdef inline void split_if_of(int inputs, Py_ssize_t count, const real* x, real* to) noexcept nogil:
    # STRIP rows with no gaps between them. With a constant number of inputs, the compiler finds the shuffles.
    cdef int r, k
    if inputs == count:
        for r in range(STRIP):
            for k in range(inputs):
                to[k * STRIP + r] = x[r * inputs + k]


cdef inline void join_if_of(int outputs, Py_ssize_t count, const real* sums, real* to) noexcept nogil:
    cdef int r, k
    if outputs == count:
        for r in range(STRIP):
            for k in range(outputs):
                to[r * outputs + k] = sums[k * STRIP + r]


cdef inline void pack_any_rows(Tile* tile, Py_ssize_t top, Py_ssize_t first, Py_ssize_t count, real* to) noexcept nogil:
    # The last row fills its group up.
    cdef const Input* x = &tile.gemm.x
    cdef const char* rows[STRIP]
    cdef bint in_place = x.is_copied and x.is_aligned
    cdef Py_ssize_t i, k, stride = x.strides[x.ndim - 1] if in_place else sizeof(real)
    cdef Py_ssize_t held = min(tile.rows - top, <Py_ssize_t>STRIP)
    cdef real* decoded = <real*>tile.lhs + row_groups(tile) * STRIP * tile.segment
    find_rows(tile, top, top + held)
    if in_place:
        for i in range(held):
            rows[i] = tile.row[top + i].data + first * stride
    else:
        decode_rows(tile, top, top + held, first, count, decoded, count * sizeof(real))
        for i in range(held):
            rows[i] = <const char*>(decoded + i * count)
    for i in range(held, STRIP):
        rows[i] = rows[held - 1]
    if stride == sizeof(real) and count > FEW_ITEMS:
        for i from 0 <= i < STRIP by LANES:
            transpose_rows(rows + i, count, to + i)
        return
    for k in range(count):
        for i in range(STRIP):
            to[k * STRIP + i] = (<const real*>(rows[i] + k * stride))[0]


cdef inline void pack_transposed(Tile* tile, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Input* x = &tile.gemm.x
    cdef Py_ssize_t i, k, top, count = stop - first, stride = x.strides[x.ndim - 1]
    cdef bint is_whole, has_no_gaps = x.is_real and x.strides[tile.gemm.row_axis] == count * sizeof(real)
    cdef real* to = <real*>tile.lhs
    for top from 0 <= top < tile.rows by STRIP:
        is_whole = rows_along_axis(tile, top) >= STRIP
        source = row_at(tile, top).data + first * stride
        if is_whole and has_no_gaps and count <= FEW_ITEMS:
            for i from 0 <= i < count * STRIP * <int>sizeof(real) by 64:
                prefetch(source + i + 2048)
            for_each(FEW_ITEMS + 1, split_if_of, count, <const real*>source, to)
        elif is_whole and tile.gemm.has_neighbouring_rows:
            for k in range(count):
                for i from 0 <= i < STRIP by LANES:
                    store(to + k * STRIP + i, load(source + k * stride + i * sizeof(real)))
                    prefetch(source + k * stride + (i + 2 * STRIP) * sizeof(real))
        else:
            pack_any_rows(tile, top, first, count, to)
        to += STRIP * tile.segment


cdef inline void take_rows(int v, vec* x, const real* source) noexcept nogil:
    x[v] = load(source + v * LANES)


cdef inline void put_scaled(int v, const vec* sums, real* to, vec scale, bint stores) noexcept nogil:
    store(to + v * LANES, sums[v] if stores else fma(sums[v], scale, load(to + v * LANES)))


cdef inline void put_output(
    int j, const vec* sums, real* to, const real* scales, int vectors, bint stores
) noexcept nogil:
    for_each(vectors, put_scaled, sums + j * vectors, to + j * STRIP, splat(scales[j]), stores)


cdef inline void multiply_outputs(const Block* block, const real* x, real* to, int first, int outputs) noexcept nogil:
    # `outputs` is a constant.
    cdef const real* weights = <const real*>block.panel[first // PANEL] + first % PANEL
    cdef const real* scales
    cdef int row, start, k, vectors = 4 if REGISTERS == 32 or outputs == 1 else 2
    cdef real[4] ones = [1, 1, 1, 1]
    cdef vec[4 * 4] sums
    cdef vec[4] rows
    for row from 0 <= row < STRIP by vectors * LANES:
        for start from 0 <= start < block.inputs by block.run_length:
            for_each(outputs, clear_row, &sums[0], vectors)
            for k in range(start, min(start + block.run_length, block.inputs)):
                for_each(vectors, take_rows, &rows[0], x + k * STRIP + row)
                for_each(outputs, add_row, &sums[0], &rows[0], weights + k * PANEL, 1, vectors)
            scales = block.scales + start // block.run_length * STRIP + first if block.scales else &ones[0]
            for_each(
                outputs, put_output, &sums[0], to + first * STRIP + row, scales, vectors,
                block.is_first and not start and not block.scales,
            )


cdef inline void multiply_transposed(const Block* block, const Tile* tile) noexcept nogil:
    cdef Py_ssize_t group
    cdef int first
    for group in range(row_groups(tile)):
        x = <const real*>tile.lhs + (group * tile.segment + block.first) * STRIP
        to = block.sums + group * block.outputs * STRIP
        for first in range(0, block.outputs - 3, 4):
            multiply_outputs(block, x, to, first, 4)
        for first in range(block.outputs & ~3, block.outputs):
            multiply_outputs(block, x, to, first, 1)


cdef inline void untranspose(const Tile* tile, const real* sums, real* to) noexcept nogil:
    # The rows follow each other with no gap. A row's last store reaches into the next rows, so it comes first.
    cdef vec[MOST_LANES] square
    cdef Py_ssize_t top, row, first, i, outputs = tile.outputs
    for top from 0 <= top < tile.rows by STRIP:
        if outputs <= FEW_ITEMS:
            for_each(FEW_ITEMS + 1, join_if_of, outputs, sums, to)
        else:
            for row from 0 <= row < STRIP by LANES:
                first = outputs - 1 & -LANES
                while first >= 0:
                    for i in range(LANES):
                        square[i] = load(sums + min(first + i, outputs - 1) * STRIP + row)
                    transpose(square)
                    for i in range(LANES):
                        store(to + (row + i) * outputs + first, square[i])
                    first -= LANES
        sums, to = sums + STRIP * outputs, to + STRIP * outputs
