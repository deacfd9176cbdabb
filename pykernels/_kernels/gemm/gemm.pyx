"""The float GEMM. Every sum is made of the same blocks in the same order, whatever the rows around it."""
from libc.stdint cimport uintptr_t
from libc.string cimport memcpy, memset

from pykernels._arrays.codes cimport BF16, F32, F64
from pykernels._kernels.chunks.access cimport REAL, for_each, load_as, real_code, size_of
from pykernels._kernels.gemm.call cimport (
    FLOAT_BLOCK, INPUTS, LONGEST_RUN, MOST_ROWS, MOST_RUNS, OUTPUTS, ROWS, STRIP, Tile, has_short_pieces, run_of_pieces,
)
from pykernels._kernels.gemm.dots cimport multiply_dots
from pykernels._kernels.gemm.microkernel cimport (
    JOINED_PIECES, LISTED_ROWS, PLAIN, Block, Reading, microkernel, multiply_few, vectors_at_once, weights_at,
)
from pykernels._kernels.gemm.output cimport finish_rows
from pykernels._kernels.gemm.strips cimport (
    PANELS, Place, Strip, aim_ahead, decode_rows, find_rows, gather, open_strip, place_of, set_pace, strip_panel,
    take_run, tile_rows,
)
from pykernels._kernels.gemm.transposed cimport multiply_transposed, pack_transposed, row_groups, untranspose
from pykernels._kernels.math.axis cimport is_not_finite
from pykernels._kernels.panels cimport (
    GROUP_MULTIPLE, INPUT_MULTIPLE, PANEL, Panels, Storage, bytes_of, group_scale, padded,
)
from pykernels._kernels.simd.simd cimport (
    DOUBLE, LANES, any_lane, bits, from_bits, isplat, ivec, load, not_equal, real, select, splat, store, vec,
)
from pykernels._kernels.storages cimport STORAGES, storage_at


cdef enum:
    FEW_ROWS = 16       # with which the weights' way from memory takes the time, so that blocks are best short
    HEADROOM = 1 << 16  # more than a run's integer weights can add up to


cdef inline Storage native() noexcept nogil:
    return storage_at(DOUBLE)  # the table starts with float32 and float64


cdef inline int widest_tile() noexcept nogil:
    # The most outputs of a tile of MOST_ROWS.
    return vectors_at_once(MOST_ROWS, STRIP) * LANES


cdef inline int narrowest_tile() noexcept nogil:
    return PANEL if LANES == PANEL else widest_tile() // 2 if widest_tile() >= PANEL else widest_tile()


cdef inline void multiply_if_as_wide(
    int index, Block* block, Py_ssize_t row, Py_ssize_t stop, Reading reading
) noexcept nogil:
    # The widest tiles take what they can. One tile that is just wide enough takes the rest.
    cdef int width = (index + 1) * narrowest_tile(), outputs = block.outputs + narrowest_tile() - 1 & -narrowest_tile()
    cdef int whole = outputs & -widest_tile()
    if width == widest_tile() and whole:
        microkernel(block, row, stop, 0, whole, MOST_ROWS, native(), width, reading)
    elif width < widest_tile() and width == outputs - whole:
        microkernel(block, row, stop, whole, outputs, MOST_ROWS, native(), width, reading)


cdef void multiply_many(Block* block, Py_ssize_t rows) noexcept nogil:
    for_each(PANELS, multiply_if_as_wide, block, 0, rows, PLAIN)


cdef void multiply_joined(Block* block, Py_ssize_t row, Py_ssize_t stop) noexcept nogil:
    for_each(PANELS, multiply_if_as_wide, block, row, stop, JOINED_PIECES)


cdef void multiply_listed(Block* block, Py_ssize_t rows) noexcept nogil:
    microkernel(block, 0, rows, 0, STRIP, MOST_ROWS, native(), STRIP, LISTED_ROWS)


cdef void multiply_groups(const Block* block, const Tile* tile) noexcept nogil:
    multiply_transposed(block, tile)


cdef inline void multiply_if_stored_as(int index, int code, Block* block, Py_ssize_t row, int rows) noexcept nogil:
    cdef Storage storage = storage_at(index)
    if (storage.code == F64) == DOUBLE and storage.code == code:
        multiply_few(block, row, rows, storage)


cdef void multiply_rows(Block* block, Py_ssize_t row, int rows, int code) noexcept nogil:
    for_each(STORAGES, multiply_if_stored_as, code, block, row, rows)


cdef inline void widen_input(int k, const char* lanes, float* to, vec zero, Storage storage) noexcept nogil:
    store(to + k * PANEL, weights_at(lanes, k, storage) - zero if storage.zero else weights_at(lanes, k, storage))


cdef inline void widen_if_stored_as(
    int index, int code, const char* rows, int count, float* to, const float* zeros
) noexcept nogil:
    cdef Storage storage = storage_at(index)
    cdef int lane, k
    if DOUBLE or storage.code == F64 or storage.code != code:
        return
    for k from 0 <= k < count by INPUT_MULTIPLE:
        for lane from 0 <= lane < PANEL by LANES:
            for_each(
                INPUT_MULTIPLE, widen_input, rows + bytes_of(storage, k) + lane * storage.lane_bytes,
                to + k * PANEL + lane, load(zeros + lane), storage,
            )


cdef void widen(const Panels* weights, Py_ssize_t panel, Py_ssize_t first, int count, float* to) noexcept nogil:
    # Part of a panel as float32, without its scales. Only the float32 module's is called.
    cdef const char* rows = weights.data + panel * weights.panel_bytes + bytes_of(weights.storage, first)
    cdef float[PANEL] zeros
    cdef int lane
    if weights.storage.zero:
        for lane in range(PANEL):
            zeros[lane] = weights.zero[panel * PANEL + lane] - weights.storage.zero
    for_each(STORAGES, widen_if_stored_as, weights.storage.code, rows, count, to, &zeros[0])


cdef void widen_block(Tile* tile, Py_ssize_t first, int count) noexcept nogil:
    cdef real* to
    cdef float* single = <float*>(<real*>tile.widened + STRIP * FLOAT_BLOCK)
    cdef int p, i
    for p in range((tile.outputs + PANEL - 1) // PANEL if tile.gemm.lanes == ROWS else PANELS):
        to = <real*>tile.widened + p * PANEL * FLOAT_BLOCK
        tile.gemm.widen(
            tile.gemm.weights, strip_panel(tile.gemm.weights, tile.first_output, p), first, count,
            single if DOUBLE else <float*>to,
        )
        if DOUBLE:
            for i in range(count * PANEL):
                to[i] = single[i]


cdef inline void read_group_scales(const Strip* strip, Py_ssize_t group, real* to, int scale_code) noexcept nogil:
    cdef int p, lane, kind = BF16 if scale_code == BF16 else REAL
    for p in range(PANELS):
        if DOUBLE:
            for lane in range(PANEL):
                to[p * PANEL + lane] = group_scale(scale_code, strip.scales[p], group * PANEL + lane)
            continue
        for lane from 0 <= lane < PANEL by LANES:
            store(to + p * PANEL + lane, load_as(kind, strip.scales[p] + (group * PANEL + lane) * size_of(kind)))


cdef inline Py_ssize_t count_sums(const Tile* tile) noexcept nogil:
    return (row_groups(tile) * tile.outputs if tile.gemm.lanes == ROWS else tile.rows) * STRIP


cdef void move_sums(const Tile* tile, real* to, real* sums, bint adds, Py_ssize_t row) noexcept nogil:
    cdef Py_ssize_t i
    for i from row * STRIP <= i < count_sums(tile) by LANES:
        store(to + i, load(to + i) + load(sums + i) if adds else load(sums + i))
        store(sums + i, splat(0))


cdef inline int run_length_for(const Panels* weights) noexcept nogil:
    # Short runs keep the rounding error of a sum near that of a pairwise one.
    if weights.inputs > 192 and weights.group % LONGEST_RUN == 0:
        return LONGEST_RUN
    return GROUP_MULTIPLE if weights.inputs > 56 else 16


cdef inline bint widens(const Tile* tile) noexcept nogil:
    # Whether each block of weights is converted once for all the rows.
    cdef const Panels* weights = tile.gemm.weights
    return weights.storage.code != real_code() and (
        DOUBLE or tile.gemm.lanes == ROWS or weights.has_zero_points or tile.rows >= weights.storage.widen_from
    )


cdef inline Py_ssize_t rows_in_whole_tiles(const Tile* tile) noexcept nogil:
    # Those for the kernel of MOST_ROWS. Two tiles of 4 rows are quicker than one of 6 and one of 2.
    if tile.gemm.weights.storage.code != real_code() and not widens(tile):
        return 0
    if has_short_pieces(tile.gemm):
        return tile.rows - tile.rows % MOST_ROWS
    return (tile.rows - 3 * (tile.rows % MOST_ROWS != 0)) // MOST_ROWS * MOST_ROWS


cdef inline Py_ssize_t rows_finished_in_registers(const Tile* tile) noexcept nogil:
    cdef const Panels* weights = tile.gemm.weights
    if tile.gemm.skips:
        return 0
    if tile.stage == NULL or weights.storage.zero or not weights.inputs or tile.outputs % narrowest_tile():
        return 0
    return rows_in_whole_tiles(tile)


cdef inline void read_scales(const Tile* tile, Strip* strip, const Block* block, real* to) noexcept nogil:
    cdef const Panels* weights = tile.gemm.weights
    cdef int p, lane, start
    for start from 0 <= start < block.inputs by block.run_length:
        if weights.group and weights.storage.scale_code == BF16:
            read_group_scales(strip, take_run(strip, weights, block.run_length), to, BF16)
        elif weights.group:
            read_group_scales(strip, take_run(strip, weights, block.run_length), to, F32)
        elif start:
            memcpy(to, to - STRIP, STRIP * sizeof(real))
        else:
            for p in range(PANELS):
                own = weights.scale + strip_panel(weights, tile.first_output, p) * PANEL
                for lane in range(PANEL):
                    to[p * PANEL + lane] = own[lane]
        to += STRIP


cdef inline void multiply_block(Block* block, Py_ssize_t rows, Py_ssize_t many, int code) noexcept nogil:
    cdef int count
    if many:
        multiply_many(block, many)
    while many < rows:
        count = 5 if rows - many == 5 and code == real_code() else tile_rows(rows - many, 4)
        multiply_rows(block, many, count, code)
        many += count


cdef inline void multiply_without_padding(Block* block, Tile* tile, Py_ssize_t piece) noexcept nogil:
    cdef const short* counted = tile.listed + piece * tile.list_pitch
    block.listed = counted + 1
    tile.sources[tile.rows] = tile.sources[block.listed[0]]  # the spare row reads where the first does
    multiply_listed(block, counted[0])


cdef inline void multiply_short_pieces(Block* block, Tile* tile, Py_ssize_t many) noexcept nogil:
    # Spare rows fill the last tile up.
    cdef Py_ssize_t r
    for r in range(tile.rows, tile.rows + MOST_ROWS - 1):
        tile.sources[r] = tile.sources[0]
    multiply_joined(block, 0, many)
    block.stage = NULL
    multiply_joined(block, many, tile.rows)


cdef void multiply_segment(Tile* tile, Py_ssize_t first, Py_ssize_t stop, bint in_pieces) noexcept nogil:
    cdef const Panels* weights = tile.gemm.weights
    cdef Storage storage = native() if widens(tile) else weights.storage
    cdef int p, count, length = FLOAT_BLOCK if tile.rows > FEW_ROWS or tile.rows == 1 else LONGEST_RUN
    cdef Py_ssize_t start = first
    cdef Py_ssize_t many = rows_in_whole_tiles(tile)
    cdef real[MOST_RUNS * STRIP] scales
    cdef Strip strip
    cdef Block block
    open_strip(&strip, weights, tile.first_output, first, LONGEST_RUN if tile.rows <= FEW_ROWS else length)
    block.outputs, block.sums, block.run_length = tile.outputs, <real*>tile.sums, run_length_for(weights)
    block.piece = tile.gemm.piece
    block.sources, block.scales = tile.sources, &scales[0] if weights.storage.zero else NULL
    block.totals = <const real*>tile.totals
    if weights.inputs <= tile.gemm.long_sum:
        block.totals = NULL
    cdef bint joins_pieces = in_pieces and has_short_pieces(tile.gemm)
    if joins_pieces:
        block.run_length = run_of_pieces(tile.gemm)
        length -= length % block.run_length
    cdef int passes = many // MOST_ROWS + (tile.rows - many + 3) // 4
    passes *= STRIP // (LANES * vectors_at_once(tile.rows, STRIP))
    set_pace(&block.ahead, weights, passes)
    while start < stop:
        if start == tile.next_long_sum:
            move_sums(tile, <real*>tile.totals, <real*>tile.sums, start > tile.gemm.long_sum, 0)
            tile.next_long_sum += tile.gemm.long_sum
        count = min(min(stop, tile.next_long_sum) - start, <Py_ssize_t>length)
        block.first, block.is_first = start - first, not start
        if in_pieces:
            place = place_of(tile, start)
            count = count if joins_pieces else min(tile.gemm.piece - place.skipped, <Py_ssize_t>count)
            block.first, block.offsets = place.offset[0] // <int>sizeof(real) + place.skipped, place.offset
        block.inputs = count if storage.code == real_code() else padded(count)
        block.stage = tile.stage if start + count == weights.inputs and rows_finished_in_registers(tile) else NULL
        aim_ahead(&block.ahead, &strip, tile, start, count)
        if weights.storage.zero:
            read_scales(tile, &strip, &block, scales)
        if storage.code != weights.storage.code:
            widen_block(tile, start, padded(count))
        for p in range(PANELS):
            block.panel[p] = strip.panel[p]
            if storage.code != weights.storage.code:
                block.panel[p] = tile.widened + p * bytes_of(storage, FLOAT_BLOCK)
            strip.panel[p] += bytes_of(weights.storage, count)
        if tile.rows == 1 and storage.code == real_code():  # the CPU's own prefetching keeps up with so few steps
            block.ahead.to_fetch = 0
        if tile.gemm.lanes == ROWS:
            multiply_groups(&block, tile)
        elif tile.gemm.skips:
            multiply_without_padding(&block, tile, block.offsets - tile.offsets)
        elif joins_pieces:
            multiply_short_pieces(&block, tile, many)
        else:
            multiply_block(&block, tile.rows, many, storage.code)
        start += count


cdef void pack_lhs(Tile* tile, Py_ssize_t first, Py_ssize_t stop, bint copies) noexcept nogil:
    # A copy is padded with zeros, as the weights are.
    cdef const Panels* weights = tile.gemm.weights
    cdef Py_ssize_t r, count = stop - first, pitch = tile.segment * sizeof(real)
    cdef bint has_tail = count % INPUT_MULTIPLE != 0
    if not tile.gemm.x.is_real or has_tail and weights.storage.code != real_code() and not widens(tile):
        copies = True
    for r in range(tile.rows):
        tile.sources[r] = tile.lhs + r * pitch if copies else tile.row[r].data + first * sizeof(real)
        if copies and has_tail:
            memset(tile.lhs + r * pitch + (count & -INPUT_MULTIPLE) * sizeof(real), 0, INPUT_MULTIPLE * sizeof(real))
    if copies:
        decode_rows(tile, 0, tile.rows, first, count, tile.lhs, pitch)


cdef void pack_pieces(Tile* tile, Py_ssize_t first, Py_ssize_t stop, bint copies) noexcept nogil:
    cdef Place place = place_of(tile, first)
    cdef Py_ssize_t r
    cdef real* to
    for r in range(tile.rows):
        to = <real*>tile.lhs + r * tile.segment
        tile.sources[r] = <const char*>to if copies else tile.row[r].data
        if copies:
            gather(tile, tile.row[r], place, stop - first, <char*>to, sizeof(real))
            memset(to + stop - first, 0, INPUT_MULTIPLE * sizeof(real))


cdef void shrink_lhs(Tile* tile) noexcept nogil:
    cdef real* lhs = <real*>tile.lhs
    cdef Py_ssize_t i, rows = row_groups(tile) * STRIP if tile.gemm.lanes == ROWS else tile.rows
    for i from 0 <= i < rows * tile.segment by LANES:
        store(lhs + i, load(lhs + i) * splat(1.0 / HEADROOM))


cdef void sum_products(Tile* tile, bint shrinks) noexcept nogil:
    cdef const Panels* weights = tile.gemm.weights
    cdef Py_ssize_t first = 0, stop
    cdef bint in_pieces = tile.gemm.piece and not (tile.gemm.gathers or shrinks)
    # Sums of outputs that no kernel computes could hold slow subnormals.
    if weights.storage.zero or not weights.inputs or tile.outputs < STRIP and weights.inputs > tile.gemm.long_sum:
        memset(tile.sums, 0, count_sums(tile) * sizeof(real))
    elif tile.gemm.skips:
        memset(tile.sums, 0, (tile.rows + 1) * STRIP * sizeof(real))
    tile.next_long_sum = tile.gemm.long_sum
    while first < weights.inputs:
        stop = min(first + tile.segment, weights.inputs)
        if shrinks or tile.packed_row != tile.first_row or tile.packed_input != first:
            if tile.gemm.lanes == ROWS:
                pack_transposed(tile, first, stop)
            elif tile.gemm.piece:
                pack_pieces(tile, first, stop, not in_pieces)
            else:
                pack_lhs(tile, first, stop, shrinks)
            tile.packed_row, tile.packed_input = tile.first_row, -1 if shrinks else first
        if shrinks:
            shrink_lhs(tile)
        multiply_segment(tile, first, stop, in_pieces)
        first = stop
    if weights.inputs > tile.gemm.long_sum:
        move_sums(tile, <real*>tile.sums, <real*>tile.totals, True, rows_finished_in_registers(tile))


cdef inline void mend_overflow(Tile* tile) noexcept nogil:
    # Integer weights get their scale after a run, whose sum can overflow where the result does not. Such sums are made
    # again of a smaller x.
    cdef real* sums = <real*>tile.sums
    cdef real* first = <real*>tile.partial
    cdef Py_ssize_t i, count = count_sums(tile)
    cdef ivec faults = isplat(0)
    for i from 0 <= i < count by LANES:
        faults |= bits(load(sums + i) - load(sums + i))
    if not any_lane(not_equal(from_bits(faults), splat(0))):
        return
    memcpy(first, sums, count * sizeof(real))
    sum_products(tile, True)
    for i from 0 <= i < count by LANES:
        store(sums + i, select(is_not_finite(load(first + i)), load(sums + i) * splat(HEADROOM), load(first + i)))


cdef void gemm(Tile* tile) noexcept nogil:
    cdef char* result = tile.sums
    if tile.gemm.lanes != OUTPUTS:
        tile.stage = NULL
    if tile.gemm.lanes == INPUTS:
        multiply_dots(tile)
        return
    if tile.gemm.lanes == ROWS:
        tile.sums = tile.transposed
    elif tile.packed_row != tile.first_row:
        find_rows(tile, 0, tile.rows)
    sum_products(tile, False)
    if tile.gemm.weights.storage.zero:
        mend_overflow(tile)
    if tile.gemm.lanes == ROWS:
        untranspose(tile, <real*>tile.sums, <real*>result)
    elif tile.stage:
        finish_rows(<real*>tile.sums, tile.stage, rows_finished_in_registers(tile), tile.rows, tile.outputs)


KERNEL, MULTIPLY, WIDEN = <uintptr_t>gemm, <uintptr_t>multiply_segment, <uintptr_t>widen
