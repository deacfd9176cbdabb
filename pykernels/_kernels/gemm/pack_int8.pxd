# Packs rows of x for the int8 GEMM. A float x is quantized on the way, with a scale for each row or each run.
from libc.float cimport FLT_EPSILON, FLT_MIN
from libc.math cimport INFINITY
from libc.stdint cimport int8_t, int16_t
from libc.string cimport memset

from pykernels._arrays.codes cimport INT4, UINT8
from pykernels._kernels.gemm.call cimport INT8_BLOCK, MOST_RUNS, Gemm, Tile
from pykernels._kernels.gemm.strips cimport gather, place_of
from pykernels._kernels.input cimport Input, Row, decode_padded
from pykernels._kernels.math.constants cimport rounder
from pykernels._kernels.panels cimport GROUP_MULTIPLE, Panels, trailing_zeros
from pykernels._kernels.simd.dot cimport (
    GAINS_BY_SMALL_PAIRS, HAS_DOT, OF_INT4, OF_INT8, OF_SMALL_PAIRS, Products, input_bytes, weight_shift,
)
from pykernels._kernels.simd.shuffle cimport MOST_LANES, max_each, sum_each
from pykernels._kernels.simd.simd cimport (
    LANES, absolute, bits, equal, isplat, ivec, keep, larger, less, load, max_lanes, prefetch, real, saturate8x4,
    select, splat, store, sum_lanes, to_real, vec, widen_i8,
)


cdef inline Products products_for(const Panels* weights) noexcept nogil:
    if weights.storage.code == INT4:
        return OF_INT4
    return OF_SMALL_PAIRS if GAINS_BY_SMALL_PAIRS and weights.has_small_pairs else OF_INT8


cdef inline int run_length_of(const Panels* weights) noexcept nogil:
    # The longest that divides a block and a group.
    cdef Py_ssize_t both = weights.group | INT8_BLOCK
    return GROUP_MULTIPLE if weights.storage.code == INT4 and not HAS_DOT else both & -both


cdef inline int whole(Py_ssize_t count) noexcept nogil:
    # The packing goes GROUP_MULTIPLE inputs at a time.
    return count + GROUP_MULTIPLE - 1 & -GROUP_MULTIPLE


cdef inline const real* block_of_reals(
    const Input* x, Row row, Py_ssize_t first, int count, real* scratch
) noexcept nogil:
    if x.is_real and count == whole(count):
        return <const real*>row.data + first
    decode_padded(x, row, first, count, scratch, whole(count), sizeof(real))
    return scratch


cdef inline vec largest_sizes(const real* values, int count) noexcept nogil:
    # In each lane. It is infinite where some value is not finite.
    cdef vec a, b, top = splat(0), nans = splat(0)
    cdef int i
    for i from 0 <= i < count by 2 * LANES:
        a, b = load(values + i), load(values + i + LANES)
        top, nans = larger(top, larger(absolute(a), absolute(b))), nans + ((a - a) + (b - b))
    return select(equal(nans, nans), top, splat(INFINITY))


cdef inline vec scales_for(vec sizes) noexcept nogil:
    # A subnormal scale is coarse, so it is rounded up. Zeros get a normal one, with which products are never slow.
    # An infinite size gives NaN, and so does the result then, whatever the steps are.
    cdef vec scales = sizes / splat(127) + keep(less(sizes, splat(127 * FLT_MIN)), splat(FLT_MIN * FLT_EPSILON))
    return select(equal(sizes, splat(0)), splat(1), scales + (sizes - sizes))


cdef inline float row_scale(const Input* x, Row row, Py_ssize_t inputs, real* scratch) noexcept nogil:
    cdef vec top = splat(0)
    cdef Py_ssize_t first
    cdef int count
    for first from 0 <= first < inputs by INT8_BLOCK:
        count = min(inputs - first, <Py_ssize_t>INT8_BLOCK)
        top = larger(top, largest_sizes(block_of_reals(x, row, first, count, scratch), whole(count)))
    top = scales_for(splat(max_lanes(top)))
    return (<real*>&top)[0]


cdef struct Runs:
    # Those of one row in one block.
    int count, length, inputs
    real scale[MOST_LANES]
    real total[MOST_LANES]


cdef inline int inputs_of(const Runs* runs, int run) noexcept nogil:
    return min(runs.inputs - run * runs.length, runs.length)


cdef inline void find_scales(Runs* runs, const real* values) noexcept nogil:
    cdef vec[MOST_LANES] tops
    cdef int first, i
    for first from 0 <= first < runs.count by LANES:
        for i in range(min(<int>LANES, <int>MOST_RUNS)):
            tops[i] = largest_sizes(values + (first + i) * runs.length, inputs_of(runs, first + i))
        for i in range(MOST_RUNS, LANES):
            tops[i] = splat(0)
        store(runs.scale + first, scales_for(max_each(tops)))


cdef inline ivec steps_of(const real* values, vec lift, vec inverse) noexcept nogil:
    return bits(load(values) * lift * inverse + rounder(0)) - bits(rounder(0))


cdef inline void quantize(const Runs* runs, const real* values, int8_t* to) noexcept nogil:
    # The inverse of a subnormal scale may overflow, so both it and the values are lifted first. Two vectors at a time
    # lie in one run.
    cdef real[MOST_LANES] lifts, inverses
    cdef ivec[4] steps
    cdef vec scales
    cdef int i, v, at, run, shift = trailing_zeros(runs.length)
    for i from 0 <= i < runs.count by LANES:
        scales = load(runs.scale + i)
        store(lifts + i, select(less(scales, splat(FLT_MIN)), splat(1 / FLT_EPSILON), splat(1)))
        store(inverses + i, splat(1) / (scales * load(lifts + i)))
    for i from 0 <= i < runs.inputs by 4 * LANES:
        for v in range(4):
            at = i + v * LANES if v < 2 or i + 2 * LANES < runs.inputs else i
            run = at >> shift
            steps[v] = steps_of(values + at, splat(lifts[run]), splat(inverses[run]))
        for v in range((4 * sizeof(vec) + 63) // 64):  # x mostly goes on in memory, and finding its scales would wait
            prefetch(<const char*>(values + i + 3 * INT8_BLOCK) + 64 * v)
        saturate8x4(to + i, steps[0], steps[1], steps[2], steps[3], True)


cdef inline void copy_signed(
    const Tile* tile, Row row, Py_ssize_t first, int count, int8_t* to, char* scratch
) noexcept nogil:
    # A block of an 8-bit x. Flipping the top bit takes 128 off an unsigned byte.
    cdef const Input* x = &tile.gemm.x
    cdef Py_ssize_t stride = 1 if tile.gemm.piece else x.strides[x.ndim - 1]
    cdef const char* source = scratch if tile.gemm.piece else row.data + first * stride
    cdef int i, flip = 128 if x.code == UINT8 else 0
    if tile.gemm.piece and tile.gemm.piece < tile.gemm.weights.inputs:
        gather(tile, row, place_of(tile, first), count, scratch, 1)
    elif tile.gemm.piece:
        source = row.data + first
    memset(to + whole(count) - GROUP_MULTIPLE, 0, GROUP_MULTIPLE)
    if stride == 1:
        for i in range(count):
            to[i] = source[i] ^ flip
    else:
        for i in range(count):
            to[i] = source[i * stride] ^ flip


cdef inline vec lane_totals(const int8_t* values, int count) noexcept nogil:
    cdef ivec totals = isplat(0)
    cdef int i
    for i from 0 <= i < count by 2 * LANES:
        totals += widen_i8(values + i) + widen_i8(values + i + LANES)
    return to_real(totals)


cdef inline void find_totals(Runs* runs, const int8_t* values) noexcept nogil:
    cdef vec[MOST_LANES] totals
    cdef int first, i
    if runs.count == 1:
        runs.total[0] = sum_lanes(lane_totals(values, runs.inputs))
        return
    for first from 0 <= first < runs.count by LANES:
        for i in range(min(<int>LANES, <int>MOST_RUNS)):
            totals[i] = lane_totals(values + (first + i) * runs.length, inputs_of(runs, first + i))
        for i in range(MOST_RUNS, LANES):
            totals[i] = splat(0)
        store(runs.total + first, sum_each(totals))


cdef inline void rearrange(char* to, const int8_t* values, int count, Products kind) noexcept nogil:
    # To the form that `quad_inputs` reads, where that is not signed bytes.
    cdef int i
    if kind == OF_SMALL_PAIRS:
        memset(to + whole(count) - GROUP_MULTIPLE, 0, GROUP_MULTIPLE)
        for i in range(count):
            to[i] = values[i] ^ 128
    elif input_bytes(kind) == 2:
        for i in range(0, whole(count), 4):
            (<int16_t*>to)[i], (<int16_t*>to)[i + 1] = values[i], values[i + 2]
            (<int16_t*>to)[i + 2], (<int16_t*>to)[i + 3] = values[i + 1], values[i + 3]


cdef inline void pack_lhs(Tile* tile, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Gemm* gemm = tile.gemm
    cdef const Panels* weights = gemm.weights
    cdef Products kind = products_for(weights)
    cdef int i, count, offset = weight_shift(kind) - weights.storage.zero
    cdef Py_ssize_t r, block, run, row_total
    cdef real[INT8_BLOCK] scratch
    cdef int8_t[INT8_BLOCK] held
    cdef int8_t* values
    cdef Runs runs
    runs.length = run_length_of(weights)
    for r in range(tile.rows):
        run, row_total = r, 0
        if gemm.quantizes and not weights.group:
            if not first:
                tile.row_scales[r] = row_scale(&gemm.x, tile.row[r], weights.inputs, scratch)
            for i from 0 <= i < MOST_RUNS by LANES:
                store(runs.scale + i, splat(tile.row_scales[r]))
        for block from first <= block < stop by INT8_BLOCK:
            count = min(stop - block, <Py_ssize_t>INT8_BLOCK)
            runs.inputs, runs.count = whole(count), (count - 1 >> trailing_zeros(runs.length)) + 1
            to = tile.lhs + ((block - first) * tile.rows + r * INT8_BLOCK) * input_bytes(kind)
            values = &held[0] if kind == OF_SMALL_PAIRS or input_bytes(kind) == 2 else <int8_t*>to
            if gemm.quantizes:
                reals = block_of_reals(&gemm.x, tile.row[r], block, count, scratch)
                if weights.group:
                    find_scales(&runs, reals)
                quantize(&runs, reals, values)
            else:
                copy_signed(tile, tile.row[r], block, count, values, <char*>scratch)
            find_totals(&runs, values)
            for i in range(runs.count):
                tile.x_scales[run], tile.x_totals[run] = runs.scale[i], offset * <int>runs.total[i]
                run, row_total = run + tile.rows, row_total + <int>runs.total[i]
            row_total += 128 * count * (kind == OF_SMALL_PAIRS)
            rearrange(to, values, count, kind)
        tile.row_totals[r] += row_total
