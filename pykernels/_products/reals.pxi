# Products of real inputs. Every sum is made of the same blocks in the same order, whatever the rows around it.
from libc.stdint cimport uint16_t, uint32_t
from libc.string cimport memcpy, memset

from pykernels._arrays.panels cimport (
    BRAIN, BYTES, DOUBLE as DOUBLES, HALF, INPUT_MULTIPLE, NIBBLES, PANEL, SINGLE, Panels, Storage, inputs_a_step,
    lane_bytes,
)
from pykernels._chunks.access cimport REAL, for_each
from pykernels._products.dot cimport REGISTERS
from pykernels._products.source cimport Source
from pykernels._products.tile cimport LONG_SUM, REAL_BLOCK, SHORTEST_RUN, STRIP, Tile, strip_panel
from pykernels._simd.simd cimport (
    BIAS, DOUBLE, FRACTION_BITS, LANES, bits, fma, from_bits, isplat, ivec, load, load_half, prefetch, real,
    splat, store, vec,
)

include "outer.pxi"


cdef enum:
    REAL_ROWS = 6
    MOST_VECTORS = 8


cdef inline Storage native() noexcept nogil:
    return DOUBLES if DOUBLE else SINGLE


cdef inline vec weights_at(const char* p, int k, Storage storage) noexcept nogil:
    # Those of input k after `p`. Integers lose their usual zero.
    cdef int place = k % inputs_a_step(storage), shift
    cdef ivec word
    p += k // inputs_a_step(storage) * PANEL * lane_bytes(storage)
    if storage == native():
        return load(p)
    if storage == HALF:
        return load_half(p)
    word = bits(load(p))
    if storage == BRAIN:
        return from_bits(word & isplat(0xffff0000U) if place else word << 16)
    # The bits go into a float whose last place is worth 2^-shift, so they need no conversion.
    shift = 8 * place if storage == BYTES else 8 * (place % 4) + 4 * (place // 4)
    word, shift = word >> 16 if shift >= 16 else word, shift % 16
    word = word & isplat((255 if storage == BYTES else 15) << shift) | isplat(<uint32_t>(127 + 23 - shift) << 23)
    return from_bits(word) - splat((1 << 23 - shift) + (128 if storage == BYTES else 8))


cdef inline void take_weights(int v, vec* w, const char** at, Py_ssize_t offset, int k, Storage storage) noexcept nogil:
    w[v] = weights_at(at[v] + offset, k, storage)


cdef inline void add_input(
    int k, vec* sums, const char** at, Py_ssize_t offset, const real* x, int rows, int vectors, Storage storage
) noexcept nogil:
    cdef vec[MOST_VECTORS] w
    for_each(vectors, take_weights, &w[0], at, offset, k, storage)
    for_each(rows, add_row, sums, &w[0], x + k, REAL_BLOCK, vectors)


cdef enum Ending:
    # What becomes of a run's sums.
    STORED, ADDED, SCALED_AND_ADDED


cdef inline void put_sum(int v, const vec* sums, real* to, const real* scales, Ending ending) noexcept nogil:
    to += v * LANES
    if ending == SCALED_AND_ADDED:
        store(to, fma(sums[v], load(scales + v * LANES), load(to)))
    else:
        store(to, sums[v] + load(to) if ending == ADDED else sums[v])


cdef inline void put_row(
    int r, const vec* sums, real* to, const real* scales, int vectors, Ending ending
) noexcept nogil:
    for_each(vectors, put_sum, sums + r * vectors, to + r * STRIP, scales, ending)


cdef struct Run:
    # Inputs that are added up in registers, for all the rows of a tile.
    const char* panel[PANELS]
    Ahead ahead
    # The passes over a block share the prefetching of the next, as evenly as they can: a burst would stall.
    Py_ssize_t fetched, to_fetch  # bytes of each panel
    int fetch_bytes               # with each INPUT_MULTIPLE inputs
    int inputs, outputs
    Ending ending
    const real* scales
    const real* x
    real* sums


cdef inline void prefetch_panels(const Run* run, Py_ssize_t offset) noexcept nogil:
    cdef int p
    for p in range(PANELS):
        prefetch(run.ahead.panel[p] + offset)


cdef inline int vectors_at_once(int rows, int outputs) noexcept nogil:
    return min(8 if rows == 1 else 4 if REGISTERS == 32 or rows == 2 else 2, outputs // LANES)


cdef inline void multiply_tile(
    Run* run, Py_ssize_t row, Py_ssize_t stop, int rows, Storage storage, int outputs
) noexcept nogil:
    # The product kernel. `rows`, `storage` and `outputs`, the most at a time, are constants.
    cdef int first, vectors = vectors_at_once(rows, outputs)
    cdef vec[REAL_ROWS * 4] sums
    cdef const char* at[MOST_VECTORS]
    cdef Py_ssize_t offset, until, fetched = run.fetched
    cdef const real* x
    cdef const real* x_stop
    cdef real* to
    while row < stop:
        first = 0
        while first < run.outputs:
            for_each(vectors, point_at, at, run.panel, first, lane_bytes(storage))
            for_each(rows, clear_row, &sums[0], vectors)
            x, offset, until = run.x + row * REAL_BLOCK, 0, fetched
            x_stop = x + run.inputs
            while True:
                until = min(until + run.fetch_bytes, run.to_fetch)
                while fetched < until:
                    prefetch_panels(run, place_ahead(&run.ahead, fetched))
                    fetched += 64
                for_each(INPUT_MULTIPLE, add_input, &sums[0], at, offset, x, rows, vectors, storage)
                x += INPUT_MULTIPLE
                offset += INPUT_MULTIPLE // inputs_a_step(storage) * PANEL * lane_bytes(storage)
                if x == x_stop:
                    break
            to = run.sums + row * STRIP + first
            if rows == REAL_ROWS and run.ending == ADDED:
                for_each(rows, put_row, &sums[0], to, run.scales, vectors, ADDED)
            elif run.ending == STORED:
                for_each(rows, put_row, &sums[0], to, run.scales, vectors, STORED)
            else:
                for_each(rows, put_row, &sums[0], to, run.scales + first, vectors, SCALED_AND_ADDED)
            first += vectors * LANES
        row += rows
    run.fetched = fetched


cdef inline void multiply_few(Run* run, Py_ssize_t row, int rows, Storage storage) noexcept nogil:
    if rows == 1:
        multiply_tile(run, row, row + 1, 1, storage, STRIP)
    elif rows == 2:
        multiply_tile(run, row, row + 1, 2, storage, STRIP)
    elif rows == 3:
        multiply_tile(run, row, row + 1, 3, storage, STRIP)
    else:
        multiply_tile(run, row, row + 1, 4, storage, STRIP)


cdef void multiply_many(Run* run, Py_ssize_t rows) noexcept nogil:
    if is_narrow(run.outputs):
        multiply_tile(run, 0, rows, REAL_ROWS, native(), PANEL)
    else:
        multiply_tile(run, 0, rows, REAL_ROWS, native(), STRIP)


cdef void multiply_rows(Run* run, Py_ssize_t row, int rows, Storage storage) noexcept nogil:
    if DOUBLE or storage == native():
        multiply_few(run, row, rows, native())
    elif storage == HALF:
        multiply_few(run, row, rows, HALF)
    elif storage == BRAIN:
        multiply_few(run, row, rows, BRAIN)
    elif storage == BYTES:
        multiply_few(run, row, rows, BYTES)
    else:
        multiply_few(run, row, rows, NIBBLES)


cdef inline void widen_input(int k, const char* p, float* to, vec zero, Storage storage) noexcept nogil:
    store(to + k * PANEL, weights_at(p, k, storage) - zero if storage == BYTES else weights_at(p, k, storage))


cdef inline void widen_as(const char* p, int count, float* to, const float* zeros, Storage storage) noexcept nogil:
    cdef int lane, k
    k = 0
    while k < count:
        lane = 0
        while lane < PANEL:
            for_each(
                INPUT_MULTIPLE, widen_input, p + lane * lane_bytes(storage), to + k * PANEL + lane,
                load(zeros + lane), storage,
            )
            lane += LANES
        p += INPUT_MULTIPLE // inputs_a_step(storage) * PANEL * lane_bytes(storage)
        k += INPUT_MULTIPLE


cdef void widen(const Panels* weights, Py_ssize_t panel, Py_ssize_t first, int count, float* to) noexcept nogil:
    # Part of a panel as float32, without its scales. Only the float32 module's is called.
    cdef const char* p = <const char*>weights.data + panel * weights.panel_bytes + bytes_of(weights, first)
    cdef float[PANEL] zeros
    cdef int lane
    if DOUBLE or weights.storage == SINGLE:
        memcpy(to, p, count * PANEL * 4)
    elif weights.storage == HALF:
        widen_as(p, count, to, zeros, HALF)
    elif weights.storage == BRAIN:
        widen_as(p, count, to, zeros, BRAIN)
    elif weights.storage == NIBBLES:
        widen_as(p, count, to, zeros, NIBBLES)
    else:
        for lane in range(PANEL):
            zeros[lane] = weights.zero[panel * PANEL + lane] - 128
        widen_as(p, count, to, zeros, BYTES)


cdef void widen_block(Tile* tile, Py_ssize_t first, int count) noexcept nogil:
    cdef real* to
    cdef float* single = <float*>(<real*>tile.widened + STRIP * REAL_BLOCK)
    cdef int p, i
    for p in range(PANELS):
        to = <real*>tile.widened + p * PANEL * REAL_BLOCK
        tile.layer.widen(
            tile.layer.weights, strip_panel(tile.layer.weights, tile.first_output, p), first, count,
            single if DOUBLE else <float*>to,
        )
        for i in range(count * PANEL if DOUBLE else 0):
            to[i] = single[i]


cdef inline void read_group_scales(
    const Strip* strip, const Panels* weights, Py_ssize_t group, real* to
) noexcept nogil:
    cdef uint32_t word
    cdef float single
    cdef int p, lane
    for p in range(PANELS if weights.storage == NIBBLES else 0):
        for lane in range(PANEL):
            word = <uint32_t>(<const uint16_t*>strip.scales[p])[group * PANEL + lane] << 16
            memcpy(&single, &word, 4)
            to[p * PANEL + lane] = single
    for p in range(0 if weights.storage == NIBBLES else PANELS):
        for lane in range(PANEL):
            to[p * PANEL + lane] = (<const float*>strip.scales[p])[group * PANEL + lane]


cdef void move_sums(const Tile* tile, real* to, real* sums, bint adds) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(tile.rows * STRIP):
        to[i], sums[i] = to[i] + sums[i] if adds else sums[i], 0


cdef void multiply_segment(Tile* tile, Py_ssize_t first, Py_ssize_t stop, real* scales) noexcept nogil:
    cdef const Panels* weights = tile.layer.weights
    # Short blocks keep the rounding error of a long sum near that of a pairwise one.
    cdef int run_length = REAL_BLOCK if weights.inputs > 128 and weights.group % REAL_BLOCK == 0 else SHORTEST_RUN
    # Many rows repay widening each block once.
    cdef bint widens = weights.storage != native() and (
        DOUBLE or weights.has_zero_points or tile.rows > (8 if weights.storage == BRAIN else 4)
    )
    cdef Storage storage = native() if widens else weights.storage
    cdef int p, rows, done, count
    cdef Py_ssize_t row, block = first, input_bytes = PANEL * lane_bytes(storage) // inputs_a_step(storage)
    # Two tiles of 4 rows are quicker than one of 6 and one of 2.
    cdef Py_ssize_t many = (tile.rows - 3 * (tile.rows % REAL_ROWS != 0)) // REAL_ROWS * REAL_ROWS
    many *= storage == native()
    cdef Strip strip
    cdef Run run
    open_strip(&strip, weights, tile.first_output, first, REAL_BLOCK)
    run.outputs, run.sums, run.scales, run.to_fetch = tile.outputs, <real*>tile.sums, scales, strip.block_bytes
    cdef int passes = many // REAL_ROWS + (tile.rows - many + 3) // 4
    passes *= STRIP // (LANES * vectors_at_once(tile.rows, STRIP))
    run.fetch_bytes = (<int>strip.block_bytes - 1) // (passes * REAL_BLOCK // INPUT_MULTIPLE) + 1
    while block < stop:
        count, run.fetched, done = (min(stop - block, <Py_ssize_t>REAL_BLOCK) + 7) & ~7, 0, 0
        if block and not block % LONG_SUM:
            move_sums(tile, <real*>tile.totals, <real*>tile.sums, block > LONG_SUM)
        aim_ahead(&run.ahead, &strip, weights, block)
        if widens:
            widen_block(tile, block, count)
        while done < count:
            run.inputs, run.x = min(count - done, run_length), <const real*>tile.x + (block - first) * tile.rows + done
            run.ending = SCALED_AND_ADDED if weights.storage >= BYTES else ADDED if block + done else STORED
            row = many
            if weights.group:
                read_group_scales(&strip, weights, take_run(&strip, weights, run_length), scales)
            for p in range(PANELS):
                run.panel[p] = strip.panel[p] + done * input_bytes
                if widens:
                    run.panel[p] = tile.widened + (p * REAL_BLOCK + done) * input_bytes
            if many:
                multiply_many(&run, many)
            while row < tile.rows:
                rows = tile_rows(tile.rows - row, 4)
                multiply_rows(&run, row, rows, storage)
                row += rows
            done += run_length
        next_block(&strip)
        block += REAL_BLOCK


cdef void arrange_reals(Tile* tile, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Source* x = &tile.layer.x
    cdef bint is_plain = kind_in_place(x) == REAL
    cdef Py_ssize_t r, block
    cdef real* to
    for r in range(tile.rows):
        block = first
        while block < stop:
            to = <real*>tile.x + (block - first) * tile.rows + r * REAL_BLOCK
            if is_plain and block + REAL_BLOCK <= stop:
                memcpy(to, <const real*>tile.row[r].data + block, REAL_BLOCK * sizeof(real))
            else:
                read_reals(x, &tile.row[r], block, min(stop - block, <Py_ssize_t>REAL_BLOCK), REAL_BLOCK, to)
            block += REAL_BLOCK


cdef void sums_of_reals(Tile* tile) noexcept nogil:
    cdef const Panels* weights = tile.layer.weights
    cdef real[STRIP] scales
    cdef Py_ssize_t first = 0, stop, output
    cdef int p, lane
    for p in range(PANELS):
        output = strip_panel(weights, tile.first_output, p) * PANEL
        for lane in range(PANEL):
            scales[p * PANEL + lane] = weights.scale[output + lane] if weights.storage >= BYTES else 1
    if weights.storage >= BYTES or not weights.inputs or tile.outputs < STRIP:
        memset(tile.sums, 0, tile.rows * STRIP * sizeof(real))
    if tile.ready_row != tile.first_row:
        find_rows(tile)
    while first < weights.inputs:
        stop = min(first + tile.segment, weights.inputs)
        if tile.ready_row != tile.first_row or tile.ready_input != first:
            arrange_reals(tile, first, stop)
            tile.ready_row, tile.ready_input = tile.first_row, first
        multiply_segment(tile, first, stop, scales)
        first = stop
    if weights.inputs > LONG_SUM:
        move_sums(tile, <real*>tile.sums, <real*>tile.totals, True)
