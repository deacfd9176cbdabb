# The table of weight storages, each with its functions. panels.pxd describes the columns.
from libc.float cimport DBL_MAX, FLT_MAX
from libc.stdint cimport uint32_t

from pykernels._arrays.codes cimport BF16, F16, F32, F64, INT4, INT8
from pykernels._kernels.chunks.access cimport bfloat16_bits, for_each
from pykernels._kernels.panels cimport Load, Storage, Store, bit_offset
from pykernels._kernels.simd.simd cimport (
    HAS_LOOKUP, bits, from_bits, isplat, ivec, load, load_half, signed_nibble, splat, store, store_half, vec,
)


cdef enum:
    STORAGES = 6


cdef inline Storage storage_at(int index) noexcept nogil:
    cdef Storage[STORAGES] table = [
        row(F32, 4, 1, 0, F32, 0, FLT_MAX, load_real, store_real),
        row(F64, 8, 1, 0, F32, 0, DBL_MAX, load_real, store_real),
        row(F16, 2, 1, 0, F32, 5, 65504, load_f16, store_f16),
        row(BF16, 4, 2, 0, F32, 9, 3.3895313892515355e38, load_bf16, store_bf16),
        row(INT8, 4, 4, 128, F32, 5, FLT_MAX, load_int8, store_int8),
        row(INT4, 4, 8, 8, BF16, 5, FLT_MAX, load_int4, store_int4),
    ]
    return table[index]


cdef inline Storage row(
    int code, int lane_bytes, int inputs_a_lane, int zero, int scale_code, int widen_from, double largest, Load loads,
    Store stores,
) noexcept nogil:
    # Given a function, Cython's own constructor would wrap it for Python.
    cdef Storage storage = Storage(code, lane_bytes, inputs_a_lane, zero, scale_code, widen_from, largest, NULL, NULL)
    storage.load, storage.store = loads, stores
    return storage


cdef inline vec load_real(const char* lanes, int _k) noexcept nogil:
    # Only a module of the same precision can use these two.
    return load(lanes)


cdef inline void store_real(char* lanes, const vec* weights) noexcept nogil:
    store(lanes, weights[0])


cdef inline vec load_f16(const char* lanes, int _k) noexcept nogil:
    return load_half(lanes)


cdef inline void store_f16(char* lanes, const vec* weights) noexcept nogil:
    store_half(lanes, weights[0])


cdef inline vec load_bf16(const char* lanes, int k) noexcept nogil:
    # The earlier input is in the low half.
    return from_bits(bits(load(lanes)) & isplat(0xffff0000U) if k else bits(load(lanes)) << 16)


cdef inline void store_bf16(char* lanes, const vec* weights) noexcept nogil:
    store(lanes, from_bits(bfloat16_bits(weights[0]) | bfloat16_bits(weights[1]) << 16))


cdef inline vec load_int8(const char* lanes, int k) noexcept nogil:
    return load_integer(lanes, k, 128)


cdef inline void store_int8(char* lanes, const vec* weights) noexcept nogil:
    store_integers(lanes, weights, 4)


cdef inline vec load_int4(const char* lanes, int k) noexcept nogil:
    return signed_nibble(bits(load(lanes)) >> bit_offset(k)) if HAS_LOOKUP else load_integer(lanes, k, 8)


cdef inline void store_int4(char* lanes, const vec* weights) noexcept nogil:
    store_integers(lanes, weights, 8)


cdef inline vec load_integer(const char* lanes, int k, int zero) noexcept nogil:
    # The bits become the fraction of a float whose last bit is worth 2^-shift, so they need no conversion.
    cdef int shift = bit_offset(k) % 16
    cdef ivec word = bits(load(lanes)) >> 16 if bit_offset(k) >= 16 else bits(load(lanes))
    word = word & isplat(2 * zero - 1 << shift) | isplat(<uint32_t>(127 + 23 - shift) << 23)
    return from_bits(word) - splat((1 << 23 - shift) + zero)


cdef inline void store_integers(char* lanes, const vec* weights, int count) noexcept nogil:
    cdef ivec word = isplat(0)
    for_each(count, insert_integer, &word, weights)
    store(lanes, from_bits(word))


cdef inline void insert_integer(int k, ivec* word, const vec* weights) noexcept nogil:
    word[0] = word[0] | bits(weights[k]) << bit_offset(k)
