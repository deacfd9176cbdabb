# Packs rows of x for the int8 GEMM. A float x is quantized on the way, with a scale for each row or each run.
from libc.float cimport FLT_EPSILON, FLT_MIN
from libc.stdint cimport int8_t, int16_t
from libc.string cimport memcpy, memset

from pykernels._arrays.codes cimport INT4, UINT8
from pykernels._kernels.gemm.call cimport INT8_BLOCK, Gemm, Tile
from pykernels._kernels.input cimport Input, Row, decode_padded
from pykernels._kernels.math.constants cimport rounder
from pykernels._kernels.panels cimport GROUP_MULTIPLE, Panels
from pykernels._kernels.simd.dot cimport HAS_DOT, input_bytes, weight_shift
from pykernels._kernels.simd.simd cimport (
    LANES, absolute, bits, equal, keep, larger, load, max_lanes, real, saturate8, splat, sum_lanes, vec,
)


cdef inline int run_length_of(const Panels* weights) noexcept nogil:
    # The longest that divides a block and a group.
    cdef Py_ssize_t both = weights.group | INT8_BLOCK
    return GROUP_MULTIPLE if weights.storage.code == INT4 and not HAS_DOT else both & -both


cdef inline const real* block_of_reals(
    const Input* x, Row row, Py_ssize_t first, Py_ssize_t stop, real* scratch
) noexcept nogil:
    if x.is_real and first + INT8_BLOCK <= stop:
        return <const real*>row.data + first
    decode_padded(x, row, first, min(stop - first, <Py_ssize_t>INT8_BLOCK), scratch, INT8_BLOCK, sizeof(real))
    return scratch


cdef inline float largest_size(const real* values, int count) noexcept nogil:
    # NaN if some value is not finite.
    cdef vec top = splat(0), nans = splat(0), x
    cdef int i
    for i from 0 <= i < count by LANES:
        x = load(values + i)
        top, nans = larger(top, absolute(x)), nans + (x - x)
    return max_lanes(top) + sum_lanes(nans)


cdef inline float scale_for(float size) noexcept nogil:
    # A subnormal scale is coarse, so it is rounded up. Zeros get a normal one, with which products are never slow.
    if size == 0:
        return 1
    return size / 127 + FLT_MIN * FLT_EPSILON if size < 127 * FLT_MIN else size / 127


cdef inline void quantize(const real* values, int count, float scale, int8_t* to) noexcept nogil:
    # The inverse of a subnormal scale may overflow, so both it and the values are lifted first.
    cdef float lift = 1 / FLT_EPSILON if scale < FLT_MIN else 1
    cdef vec inverse = splat(1 / (scale * lift)), x
    cdef int i
    for i from 0 <= i < count by LANES:
        x = load(values + i) * splat(lift) * inverse
        saturate8(to + i, bits(keep(equal(x, x), x) + rounder(0)) - bits(rounder(0)), True)


cdef inline void find_row_scales(Tile* tile) noexcept nogil:
    cdef real[INT8_BLOCK] scratch
    cdef Py_ssize_t r, block, inputs = tile.gemm.weights.inputs
    cdef float top, size
    for r in range(tile.rows):
        top = 0
        for block from 0 <= block < inputs by INT8_BLOCK:
            size = largest_size(block_of_reals(&tile.gemm.x, tile.row[r], block, inputs, scratch), INT8_BLOCK)
            top = size if size > top or size != size else top
        tile.row_scales[r] = scale_for(top)


cdef inline void copy_signed(const Input* x, Row row, Py_ssize_t first, int count, int8_t* to) noexcept nogil:
    # A block of an 8-bit x. Flipping the top bit takes 128 off an unsigned byte.
    cdef Py_ssize_t stride = x.strides[x.ndim - 1]
    cdef const char* source = row.data + first * stride
    cdef int i, flip = 128 if x.code == UINT8 else 0
    if stride == 1 and count == INT8_BLOCK:
        for i in range(INT8_BLOCK):
            to[i] = source[i] ^ flip
        return
    memset(to, 0, INT8_BLOCK)
    if stride == 1:
        for i in range(count):
            to[i] = source[i] ^ flip
    else:
        for i in range(count):
            to[i] = source[i * stride] ^ flip


cdef inline int total_of(const int8_t* values, int count) noexcept nogil:
    # 16 bits hold that of a block. `count` is a constant, so that the loop is vectorized.
    cdef int16_t total = 0
    cdef int i
    for i in range(count):
        total += values[i]
    return total


cdef inline int run_total(const int8_t* values, int length) noexcept nogil:
    cdef int i, total = 0
    if length == INT8_BLOCK:
        return total_of(values, INT8_BLOCK)
    for i from 0 <= i < length by GROUP_MULTIPLE:
        total += total_of(values + i, GROUP_MULTIPLE)
    return total


cdef inline void store_block(char* to, const int8_t* values, bint int4) noexcept nogil:
    # In the form that `quad_inputs` reads.
    cdef int i
    if input_bytes(int4) == 1:
        memcpy(to, values, INT8_BLOCK)
        return
    for i in range(0, INT8_BLOCK, 4):
        (<int16_t*>to)[i], (<int16_t*>to)[i + 1] = values[i], values[i + 2]
        (<int16_t*>to)[i + 2], (<int16_t*>to)[i + 3] = values[i + 1], values[i + 3]


cdef inline void pack_lhs(Tile* tile, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Gemm* gemm = tile.gemm
    cdef bint int4 = gemm.weights.storage.code == INT4
    cdef int done, total, length = run_length_of(gemm.weights), offset = weight_shift(int4) - gemm.weights.storage.zero
    cdef Py_ssize_t r, block, run
    cdef real[INT8_BLOCK] scratch
    cdef int8_t[INT8_BLOCK] values
    cdef const real* reals = NULL
    for r in range(tile.rows):
        run = r
        for block from first <= block < stop by INT8_BLOCK:
            if gemm.quantizes:
                reals = block_of_reals(&gemm.x, tile.row[r], block, stop, scratch)
            else:
                copy_signed(&gemm.x, tile.row[r], block, min(stop - block, <Py_ssize_t>INT8_BLOCK), values)
            for done from 0 <= done < INT8_BLOCK by length:
                if gemm.quantizes:
                    tile.x_scales[run] = (
                        scale_for(largest_size(reals + done, length)) if gemm.weights.group else tile.row_scales[r]
                    )
                    quantize(reals + done, length, tile.x_scales[run], values + done)
                total = run_total(values + done, length)
                tile.x_totals[run], run = offset * total, run + tile.rows
                tile.row_totals[r] += total
            store_block(tile.lhs + ((block - first) * tile.rows + r * INT8_BLOCK) * input_bytes(int4), values, int4)
