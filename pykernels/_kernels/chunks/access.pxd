# Loads widen to `real` and stores narrow from it. `kind` is a constant wherever these are inlined.
from libc.math cimport NAN

from pykernels._arrays.codes cimport BF16, F16, F32, F64, INT8, INT16, UINT8, UINT16
from pykernels._kernels.chunks.call cimport STREAMS
from pykernels._kernels.simd.simd cimport (
    DOUBLE, LANES, bits, copy_few, equal, from_bits, isplat, ivec, load, load_first, load_half, narrow16, prefetch,
    real, saturate8, select, splat, store, store_first, store_half, to_real, vec, widen_i8, widen_i16, widen_u8,
    widen_u16,
)


cdef extern from * nogil:
    """
    #define PK_AT(k, count, f, ...) if (k < (count)) f(k, __VA_ARGS__);
    #define PK_TWO(k, ...) PK_AT(k, __VA_ARGS__) PK_AT(k + 1, __VA_ARGS__)
    #define PK_FOUR(k, ...) PK_TWO(k, __VA_ARGS__) PK_TWO(k + 2, __VA_ARGS__)
    #define PK_FOR_EACH(...) do { PK_FOUR(0, __VA_ARGS__) PK_FOUR(4, __VA_ARGS__) } while (0)
    #define PK_FOR_16(...) do { PK_FOR_EACH(__VA_ARGS__); PK_FOUR(8, __VA_ARGS__) PK_FOUR(12, __VA_ARGS__) } while (0)
    """
    # for_each(count, f, *args) is f(k, *args) for k in range(count), up to 8. Compilers leave a real loop rolled,
    # and its vectors in memory.
    void for_each "PK_FOR_EACH"(int count, ...)
    void for_each_of_16 "PK_FOR_16"(int count, ...)
    bint likely(bint condition)
    bint unlikely(bint condition)


# How a kernel's argument or result lies in memory: one of these, or the code of a narrow type. As results, the 8-bit
# types take the lanes' bits as signed integers and saturate, and UINT16 takes the low bits of each lane.
ctypedef int Kind

cdef enum:
    REAL = 16  # float32 or float64, by module
    UNIFORM    # a real that is the same along a row, held in a register
    CHECK      # results only: nothing is stored, and a lane that is not zero fails the check

ctypedef vec (*Formula)(const vec* x) noexcept nogil


cdef inline int real_code() noexcept nogil:
    return F64 if DOUBLE else F32


cdef inline Py_ssize_t size_of(Kind kind) noexcept nogil:
    if kind == UINT8 or kind == INT8:
        return 1
    return sizeof(real) if kind == REAL or kind == UNIFORM else 2


cdef inline vec load_as(Kind kind, const char* p) noexcept nogil:
    if kind == F16:
        return load_half(p)
    if kind == BF16:
        return from_bits(widen_u16(p) << 16)
    if kind == UINT8:
        return to_real(widen_u8(p))
    if kind == INT8:
        return to_real(widen_i8(p))
    if kind == UINT16:
        return to_real(widen_u16(p))
    if kind == INT16:
        return to_real(widen_i16(p))
    return load(p)


cdef inline ivec bfloat16_bits(vec x) noexcept nogil:
    # Ties to even. The carry could turn some NaNs into numbers, but not the usual one.
    return (bits(x) + isplat(0x7fff) + ((bits(x) >> 16) & isplat(1))) >> 16


cdef inline void store_as(Kind kind, char* p, vec x) noexcept nogil:
    if kind == F16:
        store_half(p, x)
    elif kind == BF16:
        narrow16(p, bfloat16_bits(select(equal(x, x), x, splat(NAN))))
    elif kind == UINT8 or kind == INT8:
        saturate8(p, bits(x), kind == INT8)
    elif kind == UINT16:
        narrow16(p, bits(x))
    elif kind == REAL:
        store(p, x)


cdef inline vec load_some(Kind kind, const char* p, Py_ssize_t count) noexcept nogil:
    cdef vec padded
    if count == LANES:
        return load_as(kind, p)
    if kind == REAL:
        return load_first(p, count)
    padded = splat(0)
    copy_few(&padded, p, count * size_of(kind))
    return load_as(kind, <const char*>&padded)


cdef inline void store_some(Kind kind, char* p, vec x, Py_ssize_t count) noexcept nogil:
    cdef vec padded
    if count == LANES:
        store_as(kind, p, x)
    elif kind == REAL:
        store_first(p, x, count)
    else:
        store_as(kind, <char*>&padded, x)
        copy_few(p, &padded, count * size_of(kind))


cdef inline void copy_whole_vectors(real* to, const char* source, Py_ssize_t count) noexcept nogil:
    # `count` reals, and zeros in the rest of the last vector.
    cdef Py_ssize_t i
    for i from 0 <= i < count by LANES:
        store(to + i, load_some(REAL, source + i * sizeof(real), min(count - i, <Py_ssize_t>LANES)))


cdef inline void prefetch_ahead(const char** ahead, Py_ssize_t offset) noexcept nogil:
    # The cache lines under four vectors.
    cdef int k
    for k in range(4):
        if k * sizeof(vec) % 64 == 0:
            prefetch(ahead[0] + offset + k * sizeof(vec))
            prefetch(ahead[1] + offset + k * sizeof(vec))


cdef inline void prefetch_next(const char* const* streams, Py_ssize_t offset) noexcept nogil:
    # Once for each four vectors.
    cdef int k
    for k in range(STREAMS):
        prefetch(streams[k] + offset)
