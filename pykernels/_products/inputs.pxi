# Rows of an operand as real numbers, from any type and layout.
from libc.math cimport INFINITY, NAN, ldexp
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memcpy

from pykernels._arrays.codes cimport (
    BFLOAT16_CODE, BOOL_CODE, FLOAT16_CODE, FLOAT32_CODE, FLOAT64_CODE, INT8_CODE, UINT8_CODE, size_of_code,
)
from pykernels._chunks.access cimport BFLOAT16, FLOAT16, NOTHING, REAL, UINT8, Kind, load_as
from pykernels._products.source cimport Row, Source
from pykernels._simd.simd cimport DOUBLE, LANES, real, store


cdef inline Kind kind_in_place(const Source* x) noexcept nogil:
    # NOTHING if its rows need `read_reals`.
    if x.scales or x.swapped or not x.aligned or x.strides[x.ndim - 1] != size_of_code(x.code):
        return NOTHING
    if DOUBLE or x.code == FLOAT32_CODE:
        return REAL if x.code == (FLOAT64_CODE if DOUBLE else FLOAT32_CODE) else NOTHING
    if x.code == UINT8_CODE:
        return UINT8
    return FLOAT16 if x.code == FLOAT16_CODE else BFLOAT16 if x.code == BFLOAT16_CODE else NOTHING


cdef double stored_value(const Source* x, const char* p) noexcept nogil:
    cdef int i, size = size_of_code(x.code), exponent
    cdef uint64_t word = 0
    cdef uint32_t short_word
    cdef float single
    cdef double value
    for i in range(size):
        word |= <uint64_t><unsigned char>p[size - 1 - i if x.swapped else i] << 8 * i
    if x.code < FLOAT16_CODE:
        if x.code == BOOL_CODE or x.code >= UINT8_CODE:
            return <double>word if x.code else word != 0
        return <double>(<int64_t>(word << 64 - 8 * size) >> 64 - 8 * size)
    if x.code == FLOAT16_CODE:
        exponent, value = word >> 10 & 31, word & 1023
        value = (
            ldexp(value + 1024 * (exponent > 0), max(exponent, 1) - 25) if exponent < 31 else NAN if value else INFINITY
        )
        return -value if word >> 15 else value
    if x.code == FLOAT64_CODE:
        memcpy(&value, &word, 8)
        return value
    short_word = word << 16 if x.code == BFLOAT16_CODE else word
    memcpy(&single, &short_word, 4)
    return single


cdef inline double real_value(const Source* x, const Row* row, Py_ssize_t i) noexcept nogil:
    cdef double stored = stored_value(x, row.data + i * x.strides[x.ndim - 1])
    if x.channel_axis == x.ndim - 1:
        return (stored - x.zeros[i]) * x.scales[i]
    return (stored - row.zero) * row.scale


cdef void read_reals(const Source* x, const Row* row, Py_ssize_t first, int count, int room, real* to) noexcept nogil:
    # `count` real values, and zeros up to `room`.
    cdef Py_ssize_t stride = x.strides[x.ndim - 1]
    cdef const char* p = row.data + first * stride
    cdef int i, done = 0, flip = 128 if x.code == INT8_CODE else 0
    if x.aligned and not x.swapped:
        if x.code == FLOAT32_CODE and stride == 4:
            for i in range(count):
                to[i] = (<const float*>p)[i]
            done = count
        elif x.code == FLOAT32_CODE or x.code == FLOAT64_CODE:
            for i in range(count):
                to[i] = (
                    (<const float*>(p + i * stride))[0] if x.code == FLOAT32_CODE
                    else (<const double*>(p + i * stride))[0]
                )
            done = count
        elif (x.code == INT8_CODE or x.code == UINT8_CODE) and x.channel_axis != x.ndim - 1:
            for i in range(count):
                to[i] = ((<unsigned char>p[i * stride] ^ flip) - flip - row.zero) * row.scale
            done = count
        while not DOUBLE and stride == 2 and x.code in (FLOAT16_CODE, BFLOAT16_CODE) and done + LANES <= count:
            store(
                to + done, load_as(FLOAT16, p + 2 * done) if x.code == FLOAT16_CODE else load_as(BFLOAT16, p + 2 * done)
            )
            done += LANES
    for i in range(done, count):
        to[i] = real_value(x, row, first + i)
    for i in range(count, room):
        to[i] = 0
