/* Primitives that need no instruction set of their own, and stand-ins for those that a header leaves out. */
#pragma once

PK_INLINE pk_ivec pk_bits(pk_vec x) { pk_ivec i; memcpy(&i, &x, sizeof i); return i; }
PK_INLINE pk_vec pk_from_bits(pk_ivec i) { pk_vec x; memcpy(&x, &i, sizeof x); return x; }

#ifdef PK_OWN_FMA_EXACT
#define PK_FUSED 0
#else
#define PK_FUSED 1
#define pk_fma_exact pk_fma
#endif

#ifndef PK_OWN_LDEXP
PK_INLINE pk_vec pk_ldexp(pk_vec x, pk_vec n, pk_vec shifted) {
    /* 2^(BIAS + 1) does not exist: scale by the largest power that does, then double. */
    const pk_vec top = pk_splat((pk_real)(3ull << (PK_FRACTION_BITS - 1)) + 2 * PK_BIAS);
    pk_vec capped = pk_smaller(top, shifted);
    pk_vec scaled = x * pk_from_bits(pk_bits(capped) << PK_FRACTION_BITS);
    (void)n;
    return pk_fma(scaled, shifted - capped, scaled);
}
#endif

#ifndef PK_OWN_REDUCTION
#define PK_ROUNDER pk_splat((pk_real)(3ull << (PK_FRACTION_BITS - 1)) + PK_BIAS)
PK_INLINE pk_vec pk_off_whole(pk_vec x) { return x - ((x + PK_ROUNDER) - PK_ROUNDER); }
PK_INLINE pk_vec pk_by_two_to(pk_vec x, pk_vec y) { return x * pk_from_bits(pk_bits(y + PK_ROUNDER) << PK_FRACTION_BITS); }
#endif

#ifndef PK_HAS_LOOKUP
#define PK_HAS_LOOKUP 0
#define pk_exponent_of(x) ((void)(x), __builtin_trap(), pk_splat(0))
#define pk_significand_of pk_exponent_of
#define pk_reciprocal_estimate pk_exponent_of
#define pk_signed_nibble pk_exponent_of
#define pk_table_entry(table, i) pk_exponent_of(i)
#define pk_by_two_to_floor(x, y) pk_exponent_of((x) + (y))
#endif

#ifndef PK_OWN_CAP
#define pk_cap pk_smaller
#endif

#ifndef PK_OWN_PARTIAL
PK_INLINE void pk_copy_few(void *to, const void *from, ptrdiff_t bytes) {
    char *d = to;
    const char *s = from;
#pragma GCC unroll 5
    for (int size = 16; size; size /= 2)
        if (size < (int)sizeof(pk_vec) && (bytes & size)) { memcpy(d, s, size); d += size; s += size; }
}
#endif

#ifndef PK_OWN_FIRST
PK_INLINE pk_vec pk_load_first(const void *p, ptrdiff_t n) {
    pk_vec x = pk_splat(0);
#pragma GCC unroll 4
    for (int i = 0; i < PK_LANES - 1; i++)
        if (i < n) x[i] = ((const pk_real *)p)[i];
    return x;
}
PK_INLINE void pk_store_first(void *p, pk_vec x, ptrdiff_t n) { pk_copy_few(p, &x, n * sizeof(pk_real)); }
#endif

#if PK_DOUBLE /* narrow types are read and written by the float32 kernels alone */
#define pk_widen_u8(p) (__builtin_trap(), pk_isplat(0))
#define pk_widen_i8 pk_widen_u8
#define pk_widen_u16 pk_widen_u8
#define pk_widen_i16 pk_widen_u8
#define pk_to_real(i) ((void)(i), __builtin_trap(), pk_splat(0))
#define pk_load_half pk_to_real
#define pk_narrow16(p, i) __builtin_trap()
#define pk_store_half pk_narrow16
/* Comparisons are the exception, and their bytes need no saturation. */
#define pk_saturate8(p, i, is_signed) pk_narrow8(p, i)
#define pk_saturate8x4(p, a, b, c, d, is_signed) pk_narrow8x4(p, a, b, c, d)
#ifndef PK_OWN_NARROW8X4
#define pk_narrow8x4(p, a, b, c, d) \
    (pk_narrow8(p, a), pk_narrow8((p) + PK_LANES, b), pk_narrow8((p) + 2 * PK_LANES, c), pk_narrow8((p) + 3 * PK_LANES, d))
#endif
#elif !defined(PK_OWN_SATURATE)
PK_INLINE void pk_saturate8(void *p, pk_ivec i, int is_signed) {
    char bytes[4 * PK_LANES];
    pk_saturate8x4(bytes, i, i, i, i, is_signed);
    memcpy(p, bytes, PK_LANES);
}
#endif

/* Not inlined: nearly every kernel calls it, and few calls reach it. */
static __attribute__((noinline)) void pk_repeat_item(char *to, const char *item, ptrdiff_t size, ptrdiff_t bytes) {
    uint64_t pattern[2];
    if (size == 16) memcpy(pattern, item, 16);
    else pattern[0] = pattern[1] = size == 1   ? *(const uint8_t *)item * 0x0101010101010101u
                                   : size == 2 ? *(const uint16_t *)item * 0x0001000100010001u
                                   : size == 4 ? *(const uint32_t *)item * 0x0000000100000001u
                                               : *(const uint64_t *)item;
    for (ptrdiff_t done = 0; done < bytes; done += 16) memcpy(to + done, pattern, 16);
}

PK_INLINE void pk_transpose4(char *to, ptrdiff_t to_pitch, const char *from, ptrdiff_t from_pitch) {
    typedef float quad __attribute__((vector_size(16), aligned(1), may_alias));
    quad a = *(const quad *)from, b = *(const quad *)(from + from_pitch);
    quad c = *(const quad *)(from + 2 * from_pitch), d = *(const quad *)(from + 3 * from_pitch);
#ifdef __clang__
#define PK_PICK(x, y, ...) __builtin_shufflevector(x, y, __VA_ARGS__)
#else
#define PK_PICK(x, y, ...) __builtin_shuffle(x, y, (int __attribute__((vector_size(16)))){__VA_ARGS__})
#endif
    quad ab0 = PK_PICK(a, b, 0, 4, 1, 5), ab1 = PK_PICK(a, b, 2, 6, 3, 7);
    quad cd0 = PK_PICK(c, d, 0, 4, 1, 5), cd1 = PK_PICK(c, d, 2, 6, 3, 7);
    *(quad *)to = PK_PICK(ab0, cd0, 0, 1, 4, 5);
    *(quad *)(to + to_pitch) = PK_PICK(ab0, cd0, 2, 3, 6, 7);
    *(quad *)(to + 2 * to_pitch) = PK_PICK(ab1, cd1, 0, 1, 4, 5);
    *(quad *)(to + 3 * to_pitch) = PK_PICK(ab1, cd1, 2, 3, 6, 7);
}
