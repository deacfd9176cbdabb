/* The compiler's baseline: 128-bit GNU vectors, with SSE2's instructions where the compiler would not find them. */
#pragma once
#ifdef __SSE2__
#include <emmintrin.h>
#define PK_SSE(name) PK_BY_WIDTH(_mm_##name##_ps, _mm_##name##_pd)
#endif

typedef pk_real pk_vec __attribute__((vector_size(16)));
typedef pk_word pk_ivec __attribute__((vector_size(16)));
typedef pk_ivec pk_mask;
#define PK_SIGN ((pk_word)1 << (PK_BITS - 1))

PK_INLINE pk_vec pk_splat(pk_real x) { return x - (pk_vec){0}; }
PK_INLINE pk_ivec pk_isplat(pk_word x) { return x + (pk_ivec){0}; }
PK_INLINE pk_vec pk_load(const void *p) { pk_vec x; memcpy(&x, p, sizeof x); return x; }
PK_INLINE void pk_store(void *p, pk_vec x) { memcpy(p, &x, sizeof x); }

PK_INLINE pk_mask pk_less(pk_vec a, pk_vec b) { return (pk_mask)(a < b); }
PK_INLINE pk_mask pk_less_equal(pk_vec a, pk_vec b) { return (pk_mask)(a <= b); }
PK_INLINE pk_mask pk_equal(pk_vec a, pk_vec b) { return (pk_mask)(a == b); }
PK_INLINE pk_mask pk_not_equal(pk_vec a, pk_vec b) { return (pk_mask)(a != b); }
PK_INLINE pk_mask pk_either(pk_mask a, pk_mask b) { return a | b; }
PK_INLINE pk_vec pk_select(pk_mask m, pk_vec a, pk_vec b) { return (pk_vec)((m & (pk_ivec)a) | (~m & (pk_ivec)b)); }
PK_INLINE pk_vec pk_keep(pk_mask m, pk_vec a) { return (pk_vec)(m & (pk_ivec)a); }
PK_INLINE pk_mask pk_first_lanes(ptrdiff_t n) {
    return pk_less(PK_BY_WIDTH(((pk_vec){0, 1, 2, 3}), ((pk_vec){0, 1})), pk_splat(n));
}
PK_INLINE pk_vec pk_abs(pk_vec x) { return (pk_vec)((pk_ivec)x & ~PK_SIGN); }

#ifdef __SSE2__
PK_INLINE void pk_stream(void *p, pk_vec x) { PK_SSE(stream)(p, x); }
PK_INLINE void pk_fence(void) { _mm_sfence(); }
PK_INLINE int pk_any(pk_mask m) { return PK_SSE(movemask)((pk_vec)m) != 0; }
PK_INLINE pk_vec pk_larger(pk_vec a, pk_vec b) { return PK_SSE(max)(a, b); }
PK_INLINE pk_vec pk_smaller(pk_vec a, pk_vec b) { return PK_SSE(min)(a, b); }
PK_INLINE pk_vec pk_sqrt(pk_vec x) { return PK_SSE(sqrt)(x); }
#else
#define pk_stream pk_store
PK_INLINE void pk_fence(void) {}
PK_INLINE int pk_any(pk_mask m) { return (m[0] | m[1] PK_BY_WIDTH(| m[2] | m[3], )) != 0; }
PK_INLINE pk_vec pk_larger(pk_vec a, pk_vec b) { return pk_select(pk_less(b, a), a, b); }
PK_INLINE pk_vec pk_smaller(pk_vec a, pk_vec b) { return pk_select(pk_less(a, b), a, b); }
PK_INLINE pk_vec pk_sqrt(pk_vec x) {
    for (int i = 0; i < PK_LANES; i++) x[i] = PK_BY_WIDTH(__builtin_sqrtf, __builtin_sqrt)(x[i]);
    return x;
}
#endif

PK_INLINE pk_vec pk_rint(pk_vec x) {
    const pk_vec whole = pk_splat(1ull << PK_FRACTION_BITS); /* from here on there is no fraction */
    pk_vec size = pk_abs(x), rounded = pk_select(pk_less(size, whole), size + whole - whole, size);
    return (pk_vec)((pk_ivec)rounded | ((pk_ivec)x & PK_SIGN));
}

#if defined(__FP_FAST_FMA) || defined(__ARM_FEATURE_FMA)
PK_INLINE pk_vec pk_fma(pk_vec a, pk_vec b, pk_vec c) {
    for (int i = 0; i < PK_LANES; i++) c[i] = PK_BY_WIDTH(__builtin_fmaf, __builtin_fma)(a[i], b[i], c[i]);
    return c;
}
#else
PK_INLINE pk_vec pk_fma(pk_vec a, pk_vec b, pk_vec c) { return a * b + c; }

#define PK_OWN_FMA_EXACT
PK_INLINE pk_vec pk_fma_exact(pk_vec a, pk_vec b, pk_vec c) {
#if PK_DOUBLE
    /* Dekker's product, on halves rounded to 26 bits, and Knuth's sum. */
    const pk_word half = 1 << 26, high = ~(pk_word)0 << 27;
    pk_vec a1 = (pk_vec)(((pk_ivec)a + half) & high), a0 = a - a1;
    pk_vec b1 = (pk_vec)(((pk_ivec)b + half) & high), b0 = b - b1;
    pk_vec product = a * b, sum = product + c, part = sum - product;
    pk_vec lost = (a1 * b1 - product + a1 * b0 + a0 * b1 + a0 * b0) + ((product - (sum - part)) + (c - part));
    return sum + pk_keep(pk_less(pk_abs(lost), pk_splat(__builtin_inf())), lost);
#else
    typedef double wide __attribute__((vector_size(32)));
#define PK_WIDE(x) __builtin_convertvector(x, wide)
    return __builtin_convertvector(PK_WIDE(a) * PK_WIDE(b) + PK_WIDE(c), pk_vec);
#endif
}
#endif

PK_INLINE pk_real pk_sum_lanes(pk_vec x) { return PK_BY_WIDTH((x[0] + x[2]) + (x[1] + x[3]), x[0] + x[1]); }
PK_INLINE pk_real pk_max_lanes(pk_vec x) {
#if !PK_DOUBLE
    x = pk_larger(x, (pk_vec){x[2], x[3], x[0], x[1]});
#endif
    return x[0] > x[1] ? x[0] : x[1];
}

#if PK_DOUBLE
PK_INLINE void pk_narrow8(void *p, pk_ivec i) { memcpy(p, (uint8_t[]){i[0], i[1]}, 2); }
#else
typedef int32_t pk_signed __attribute__((vector_size(16)));

PK_INLINE void pk_narrow16(void *p, pk_ivec i) {
    typedef uint16_t small __attribute__((vector_size(8)));
    small s = __builtin_convertvector(i, small);
    memcpy(p, &s, sizeof s);
}

PK_INLINE void pk_saturate8x4(void *p, pk_ivec a, pk_ivec b, pk_ivec c, pk_ivec d, int is_signed) {
#ifdef __SSE2__
    __m128i ab = _mm_packs_epi32((__m128i)a, (__m128i)b), cd = _mm_packs_epi32((__m128i)c, (__m128i)d);
    _mm_storeu_si128(p, is_signed ? _mm_packs_epi16(ab, cd) : _mm_packus_epi16(ab, cd));
#else
    const int32_t low = is_signed ? -128 : 0, high = low + 255;
    int32_t lanes[16];
    memcpy(lanes, (pk_ivec[]){a, b, c, d}, sizeof lanes);
    for (int i = 0; i < 16; i++) ((uint8_t *)p)[i] = lanes[i] < low ? low : lanes[i] > high ? high : lanes[i];
#endif
}

#define PK_WIDEN(name, type)                                                                 \
    PK_INLINE pk_ivec name(const void *p) {                                                  \
        type s __attribute__((vector_size(4 * sizeof(type))));                               \
        memcpy(&s, p, sizeof s);                                                             \
        return (pk_ivec)__builtin_convertvector(s, pk_signed);                               \
    }
PK_WIDEN(pk_widen_u8, uint8_t)
PK_WIDEN(pk_widen_i8, int8_t)
PK_WIDEN(pk_widen_u16, uint16_t)
PK_WIDEN(pk_widen_i16, int16_t)
PK_INLINE pk_vec pk_to_real(pk_ivec i) { return __builtin_convertvector((pk_signed)i, pk_vec); }

PK_INLINE pk_vec pk_load_half(const void *p) {
    pk_ivec half = pk_widen_u16(p), size = half & 0x7fff, rebias = pk_isplat((127 - 15) << 23);
    pk_ivec normal = (size << 13) + rebias + (rebias & (pk_mask)((pk_signed)size >= 0x7c00));
    pk_vec x = pk_select((pk_mask)((pk_signed)size < 0x400), pk_to_real(size) * 0x1p-24f, (pk_vec)normal);
    return (pk_vec)((pk_ivec)x | (half ^ size) << 16);
}

PK_INLINE void pk_store_half(void *p, pk_vec x) {
    pk_vec size = pk_smaller(pk_splat(65536), pk_abs(x));
    /* Adding 2^13 times the binade leaves the ten fraction bits of a half, rounded, at the bottom. */
    pk_ivec binade = (pk_ivec)pk_larger(pk_splat(0x1p-14f), size) & 0x7f800000, adder = binade + (13 << 23);
    pk_ivec half = ((pk_ivec)(size + (pk_vec)adder) - adder) + ((binade >> 13) - ((127 - 14) << 10));
    half = (pk_ivec)pk_select(pk_equal(x, x), (pk_vec)half, (pk_vec)pk_isplat(0x7e00));
    pk_narrow16(p, half | ((pk_ivec)x & PK_SIGN) >> 16);
}
#endif

PK_INLINE ptrdiff_t pk_lookup_bytes(uint8_t *out, const uint8_t *in, ptrdiff_t n, const uint8_t *table) {
    return 0; /* the baseline has no byte shuffle */
}
