# Products of 8-bit inputs and integer weights. They are exact; scales and zero points come in afterwards.
from libc.float cimport FLT_MIN
from libc.stdint cimport int8_t, int16_t, int32_t
from libc.string cimport memcpy, memset

from pykernels._arrays.panels cimport INPUT_MULTIPLE, NIBBLES, PANEL, Panels
from pykernels._chunks.access cimport BFLOAT16, for_each, load_as
from pykernels._math.constants cimport rounder
from pykernels._products.dot cimport (
    HAS_DOT, REGISTERS, Quads, dot, input_bytes, pin, quad_inputs, quad_weights, settle, weight_shift,
)
from pykernels._products.tile cimport BYTE_BLOCK, SHORTEST_RUN, STRIP, Layer, Tile, strip_panel
from pykernels._simd.simd cimport (
    LANES, absolute, bits, fma, from_bits, isplat, ivec, keep, larger, equal, load, max_lanes, real, saturate8, splat,
    store, sum_lanes, to_real, vec,
)


cdef struct Block:
    const Strip* strip
    const char* x
    const float* x_scales
    const int32_t* x_totals
    Py_ssize_t pitch          # of those two, from run to run
    char* sums
    int inputs
    int outputs
    int run_length
    bint has_groups           # then the sums are scaled floats, else 32-bit integers
    Ahead next
    Py_ssize_t ahead          # into that
    Py_ssize_t ahead_step
    Py_ssize_t group[8]       # of each run


cdef inline void clear_total(int v, ivec* totals) noexcept nogil:
    totals[v] = isplat(0)


cdef inline void clear_totals(int r, ivec* totals, int vectors) noexcept nogil:
    for_each(vectors, clear_total, totals + r * vectors)


cdef inline void take_quads(int v, Quads* w, const char** at, Py_ssize_t offset, int half, bint nibbles) noexcept nogil:
    cdef ivec word = bits(load(at[v] + offset + (0 if nibbles else 64 * half)))
    w[v] = quad_weights((word >> 4 * half) & isplat(0x0f0f0f0f) if nibbles else word, nibbles)


cdef inline void add_quad(int v, ivec* totals, const Quads* w, Quads x, bint nibbles) noexcept nogil:
    cdef ivec total = dot(totals[v], w[v], x, nibbles)
    pin(total)
    totals[v] = total


cdef inline void add_quads(
    int r, ivec* totals, const Quads* w, const char* x, int vectors, bint nibbles
) noexcept nogil:
    cdef Quads inputs = quad_inputs(x + r * BYTE_BLOCK * input_bytes(nibbles), nibbles)
    for_each(vectors, add_quad, totals + r * vectors, w, inputs, nibbles)


cdef inline void add_four_inputs(
    int half, ivec* totals, const char** at, Py_ssize_t offset, const char* x, int rows, int vectors, bint nibbles
) noexcept nogil:
    cdef Quads[4] w
    for_each(vectors, take_quads, &w[0], at, offset, half, nibbles)
    for_each(rows, add_quads, totals, &w[0], x + 4 * half * input_bytes(nibbles), vectors, nibbles)


cdef inline void put_total(
    int v, const ivec* totals, real* to, ivec offset, const vec* scales, vec x_scale, bint scaled, bint nibbles
) noexcept nogil:
    cdef ivec total = settle(totals[v], nibbles) + offset
    cdef vec before = load(to + v * LANES)
    store(
        to + v * LANES, fma(to_real(total), scales[v] * x_scale, before) if scaled else from_bits(bits(before) + total)
    )


cdef inline void put_totals(
    int r, const ivec* totals, real* to, const float* x_scales, const int32_t* x_totals, const vec* scales, int vectors,
    bint scaled, bint nibbles,
) noexcept nogil:
    cdef vec x_scale = splat(x_scales[r] if scaled else 0)
    for_each(
        vectors, put_total, totals + r * vectors, to + r * STRIP, isplat(x_totals[r]), scales, x_scale, scaled, nibbles
    )


cdef inline void take_scales(int v, vec* scales, const char** at, Py_ssize_t group, bint nibbles) noexcept nogil:
    scales[v] = load_as(BFLOAT16, at[v] + group * PANEL * 2) if nibbles else load(at[v] + group * PANEL * 4)


cdef inline void dot_tile(const Block* block, int rows, bint nibbles, int outputs) noexcept nogil:
    # The 8-bit product kernel. `rows`, `nibbles` and `outputs`, the most at a time, are constants.
    cdef int first = 0, done, stop, run, vectors = min(4 if REGISTERS == 32 or rows == 1 else 2, outputs // LANES)
    cdef ivec[6 * 4] totals
    cdef vec[4] scales
    cdef const char* at[4]
    cdef const char* ahead[4]
    cdef const char* scales_at[4]
    cdef Py_ssize_t ahead_offset, place
    cdef real* sums
    while first < block.outputs:
        for_each(vectors, point_at, at, block.strip.panel, first, 4)
        for_each(vectors, point_at, ahead, block.next.panel, first, 0)
        done, run, ahead_offset, sums = 0, 0, block.ahead, <real*>block.sums + first
        while done < block.inputs:
            for_each(rows, clear_totals, &totals[0], vectors)
            stop = min(done + block.run_length, block.inputs)
            while done < stop:
                for_each(vectors, prefetch_panel, ahead, place_ahead(&block.next, ahead_offset), 1 if nibbles else 2)
                for_each(
                    2, add_four_inputs, &totals[0], at, <Py_ssize_t>done * (8 if nibbles else 16),
                    block.x + done * input_bytes(nibbles), rows, vectors, nibbles,
                )
                done, ahead_offset = done + INPUT_MULTIPLE, ahead_offset + block.ahead_step
            place = run * block.pitch
            if block.has_groups:
                for_each(vectors, point_at, scales_at, block.strip.scales, first, 2 if nibbles else 4)
                for_each(vectors, take_scales, &scales[0], scales_at, block.group[run], nibbles)
                for_each(
                    rows, put_totals, &totals[0], sums, block.x_scales + place, block.x_totals + place,
                    &scales[0], vectors, True, nibbles,
                )
            else:
                for_each(
                    rows, put_totals, &totals[0], sums, block.x_scales, block.x_totals + place,
                    &scales[0], vectors, False, nibbles,
                )
            run += 1
        first += vectors * LANES


cdef inline void dot_few(const Block* block, int rows, bint nibbles) noexcept nogil:
    if rows == 1:
        dot_tile(block, 1, nibbles, STRIP)
    elif rows == 2:
        dot_tile(block, 2, nibbles, STRIP)
    elif rows == 3:
        dot_tile(block, 3, nibbles, STRIP)
    else:
        dot_tile(block, 4, nibbles, STRIP)


cdef inline int most_rows(bint nibbles) noexcept nogil:
    return 6 if HAS_DOT and not nibbles else 4


cdef void dot_rows(const Block* block, int rows, bint nibbles) noexcept nogil:
    if rows == most_rows(False) and not nibbles and is_narrow(block.outputs):
        dot_tile(block, most_rows(False), False, PANEL)
    elif HAS_DOT and rows == 6:
        dot_tile(block, 6, False, STRIP)
    elif nibbles:
        dot_few(block, rows, True)
    else:
        dot_few(block, rows, False)


cdef inline int run_length_of(const Panels* weights) noexcept nogil:
    # The longest that divides a block and a group.
    cdef Py_ssize_t both = weights.group | BYTE_BLOCK
    return SHORTEST_RUN if weights.storage == NIBBLES and not HAS_DOT else both & -both


cdef inline int whole_runs(unsigned count, unsigned length) noexcept nogil:
    return (count + length - 1) // length


cdef void dot_segment(Tile* tile, Py_ssize_t first, Py_ssize_t stop, char* sums) noexcept nogil:
    cdef const Panels* weights = tile.layer.weights
    cdef bint nibbles = weights.storage == NIBBLES
    cdef int rows, run, runs, most = most_rows(nibbles)
    cdef Py_ssize_t row, done = 0, runs_done = 0, step = 64 if nibbles else 128, tiles = whole_runs(tile.rows, most)
    cdef Strip strip
    cdef Block block
    open_strip(&strip, weights, tile.first_output, first, BYTE_BLOCK)
    block.strip, block.pitch, block.outputs = &strip, tile.rows, tile.outputs
    block.run_length, block.has_groups = run_length_of(weights), weights.group
    block.ahead_step = whole_runs(step, tiles)  # the tiles share the prefetching
    runs = BYTE_BLOCK // block.run_length
    while first + done < stop:
        block.inputs, block.ahead, row = (min(stop - first - done, <Py_ssize_t>BYTE_BLOCK) + 7) & ~7, 0, 0
        aim_ahead(&block.next, &strip, weights, first + done)
        for run in range(whole_runs(block.inputs, block.run_length) if weights.group else 0):
            block.group[run] = take_run(&strip, weights, block.run_length)
        while row < tile.rows:
            rows = tile_rows(tile.rows - row, most)
            block.x = tile.x + (done * tile.rows + row * BYTE_BLOCK) * input_bytes(nibbles)
            block.x_scales = tile.x_scales + runs_done * tile.rows + row
            block.x_totals = tile.x_totals + runs_done * tile.rows + row
            block.sums = sums + row * STRIP * 4
            dot_rows(&block, rows, nibbles)
            row, block.ahead = row + rows, block.ahead + block.ahead_step * (BYTE_BLOCK // INPUT_MULTIPLE)
        next_block(&strip)
        done, runs_done = done + BYTE_BLOCK, runs_done + runs


cdef inline float largest_size(const real* values, int count) noexcept nogil:
    # NaN if some value is not finite.
    cdef vec top = splat(0), spoiled = splat(0), x
    cdef int i
    i = 0
    while i < count:
        x = load(values + i)
        top, spoiled = larger(top, absolute(x)), spoiled + (x - x)
        i += LANES
    return max_lanes(top) + sum_lanes(spoiled)


cdef inline float scale_for(float size) noexcept nogil:
    return FLT_MIN if size < 127 * FLT_MIN else size / 127


cdef inline void round_to_bytes(const real* values, int count, float scale, int8_t* to) noexcept nogil:
    cdef vec inverse = splat(1 / scale), x
    cdef int i
    i = 0
    while i < count:
        x = load(values + i) * inverse
        saturate8(to + i, bits(keep(equal(x, x), x) + rounder(0)) - bits(rounder(0)), True)
        i += LANES


cdef void find_row_scales(Tile* tile) noexcept nogil:
    cdef const Layer* layer = tile.layer
    cdef real[BYTE_BLOCK] values
    cdef Py_ssize_t r, block
    cdef float top, size
    for r in range(tile.rows):
        top = 0
        block = 0
        while block < layer.weights.inputs:
            read_reals(
                &layer.x, &tile.row[r], block, min(layer.weights.inputs - block, <Py_ssize_t>BYTE_BLOCK),
                BYTE_BLOCK, values,
            )
            size = largest_size(values, BYTE_BLOCK)
            top = size if size > top or size != size else top
            block += BYTE_BLOCK
        tile.row_scales[r] = scale_for(top)


cdef void arrange_bytes(Tile* tile, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Layer* layer = tile.layer
    cdef bint nibbles = layer.weights.storage == NIBBLES
    cdef int i, count, done, total, length = run_length_of(layer.weights)
    cdef int offset = weight_shift(nibbles) - (8 if nibbles else 128), flip = 128 if layer.x.code == UINT8_CODE else 0
    cdef Py_ssize_t r, block, place, stride = layer.x.strides[layer.x.ndim - 1]
    cdef real[BYTE_BLOCK] values
    cdef int8_t[BYTE_BLOCK] steps
    cdef const char* source
    cdef char* to
    for r in range(tile.rows):
        place = r
        block = first
        while block < stop:
            count, source = min(stop - block, <Py_ssize_t>BYTE_BLOCK), tile.row[r].data + block * stride
            if layer.rounds:
                read_reals(&layer.x, &tile.row[r], block, count, BYTE_BLOCK, values)
            elif stride == 1 and count == BYTE_BLOCK:
                for i in range(BYTE_BLOCK):
                    steps[i] = source[i] ^ flip
            else:
                memset(steps, 0, BYTE_BLOCK)
                for i in range(count if stride == 1 else 0):
                    steps[i] = source[i] ^ flip
                for i in range(0 if stride == 1 else count):
                    steps[i] = source[i * stride] ^ flip
            done = 0
            while done < BYTE_BLOCK:
                if layer.rounds:
                    tile.x_scales[place] = (
                        scale_for(largest_size(values + done, length)) if layer.weights.group else tile.row_scales[r]
                    )
                    round_to_bytes(values + done, length, tile.x_scales[place], steps + done)
                total = total_of(steps, BYTE_BLOCK) if length == BYTE_BLOCK else 0
                for i in range(length % BYTE_BLOCK // SHORTEST_RUN):
                    total += total_of(steps + done + i * SHORTEST_RUN, SHORTEST_RUN)
                tile.x_totals[place], place, done = offset * total, place + tile.rows, done + length
                tile.row_totals[r] += total
            to = tile.x + ((block - first) * tile.rows + r * BYTE_BLOCK) * input_bytes(nibbles)
            if input_bytes(nibbles) == 1:
                memcpy(to, steps, BYTE_BLOCK)
            for i in range(0, BYTE_BLOCK if input_bytes(nibbles) == 2 else 0, 4):
                (<int16_t*>to)[i], (<int16_t*>to)[i + 1] = steps[i], steps[i + 2]
                (<int16_t*>to)[i + 2], (<int16_t*>to)[i + 3] = steps[i + 1], steps[i + 3]
            block += BYTE_BLOCK


cdef inline int total_of(const int8_t* steps, int count) noexcept nogil:
    # 16 bits hold that of a block.
    cdef int16_t total = 0
    cdef int i
    for i in range(count):
        total += steps[i]
    return total


cdef inline void finish_panel(Tile* tile, int first, bint has_totals, bint wide) noexcept nogil:
    # sum((x - a)(w - b)) = sum(x (w - usual)) - (b - usual) sum(x) - a sum(w - b), and every term is exact in float64.
    cdef const Layer* layer = tile.layer
    cdef const Panels* weights = layer.weights
    cdef double[PANEL] zero, total, bias, scale, values
    cdef double row_zero, row_scale, row_total, value
    cdef Py_ssize_t r, place, output = tile.first_output + first
    cdef int i, usual = 8 if weights.storage == NIBBLES else 128
    for i in range(PANEL):
        zero[i], bias[i] = weights.zero[output + i] - usual, 0
        total[i], scale[i] = weights.total[output + i], weights.scale[output + i]
    for i in range(min(tile.outputs - first, PANEL) if layer.step_bias else 0):
        bias[i] = layer.step_bias[output + i]
    for r in range(tile.rows):
        row_zero = 0 if layer.rounds else tile.row[r].zero - (128 if layer.x.code == UINT8_CODE else 0)
        row_scale, row_total = tile.row_scales[r] if layer.rounds else tile.row[r].scale, tile.row_totals[r]
        place = r * STRIP + first
        for i in range(PANEL):
            value = tile.totals[place + i] if has_totals else (<const int32_t*>tile.partial)[place + i]
            values[i] = (value - zero[i] * row_total - row_zero * total[i] + bias[i]) * (scale[i] * row_scale)
        if wide:
            memcpy(<double*>tile.sums + place, values, sizeof(values))
        else:
            narrow_panel(values, <float*>tile.sums + place)


cdef inline void narrow_panel(const double* values, float* to) noexcept nogil:
    cdef int i
    for i in range(PANEL):
        to[i] = values[i]


cdef void finish_sums(Tile* tile, bint has_totals) noexcept nogil:
    cdef int panel
    for panel in range((tile.outputs + PANEL - 1) // PANEL):
        if has_totals or tile.layer.sum_bytes == 8:
            finish_panel(tile, panel * PANEL, has_totals, tile.layer.sum_bytes == 8)
        else:
            finish_panel(tile, panel * PANEL, False, False)


cdef void sums_of_bytes(Tile* tile) noexcept nogil:
    cdef const Panels* weights = tile.layer.weights
    cdef char* sums = tile.sums if weights.group else tile.partial
    cdef Py_ssize_t i, first = 0, stop, count = tile.rows * STRIP
    cdef bint is_long = weights.inputs > tile.segment and not weights.group  # 32 bits hold a segment's sums
    memset(sums, 0, count * 4)
    if tile.ready_row != tile.first_row:
        find_rows(tile)
        if tile.layer.rounds and not weights.group:
            find_row_scales(tile)
    for i in range(tile.rows if is_long or tile.ready_row != tile.first_row else 0):
        tile.row_totals[i] = 0
    while first < weights.inputs:
        stop = min(first + tile.segment, weights.inputs)
        if tile.ready_row != tile.first_row or tile.ready_input != first:
            arrange_bytes(tile, first, stop)
            tile.ready_row, tile.ready_input = tile.first_row, first
        dot_segment(tile, first, stop, sums)
        for i in range(count if is_long else 0):
            tile.totals[i] = (tile.totals[i] if first else 0) + (<int32_t*>sums)[i]
            (<int32_t*>sums)[i] = 0
        first = stop
    if not weights.group:
        finish_sums(tile, is_long)
