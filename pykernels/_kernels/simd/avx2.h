/* AVX2 with FMA and F16C: 256-bit vectors, masks in vector registers. */
#pragma once
#include <immintrin.h>

#define PK_OP(name) PK_BY_WIDTH(_mm256_##name##_ps, _mm256_##name##_pd)

typedef pk_real pk_vec __attribute__((vector_size(32)));
typedef pk_word pk_ivec __attribute__((vector_size(32)));
typedef pk_vec pk_mask;

PK_INLINE pk_vec pk_splat(pk_real x) { return PK_OP(set1)(x); }
PK_INLINE pk_ivec pk_isplat(pk_word x) { return x + (pk_ivec){0}; }
PK_INLINE pk_vec pk_load(const void *p) { return PK_OP(loadu)(p); }
PK_INLINE void pk_store(void *p, pk_vec x) { PK_OP(storeu)(p, x); }
PK_INLINE void pk_stream(void *p, pk_vec x) { PK_OP(stream)(p, x); }
PK_INLINE void pk_fence(void) { _mm_sfence(); }

PK_INLINE pk_mask pk_less(pk_vec a, pk_vec b) { return PK_OP(cmp)(a, b, _CMP_LT_OQ); }
PK_INLINE pk_mask pk_less_equal(pk_vec a, pk_vec b) { return PK_OP(cmp)(a, b, _CMP_LE_OQ); }
PK_INLINE pk_mask pk_equal(pk_vec a, pk_vec b) { return PK_OP(cmp)(a, b, _CMP_EQ_OQ); }
PK_INLINE pk_mask pk_not_equal(pk_vec a, pk_vec b) { return PK_OP(cmp)(a, b, _CMP_NEQ_UQ); }
PK_INLINE pk_mask pk_either(pk_mask a, pk_mask b) { return PK_OP(or)(a, b); }
PK_INLINE int pk_any(pk_mask m) { return PK_OP(movemask)(m) != 0; }
PK_INLINE pk_vec pk_select(pk_mask m, pk_vec a, pk_vec b) { return PK_OP(blendv)(b, a, m); }
PK_INLINE pk_vec pk_keep(pk_mask m, pk_vec a) { return PK_OP(and)(m, a); }
PK_INLINE pk_mask pk_first_lanes(ptrdiff_t n) {
    static const int32_t window[16] = {-1, -1, -1, -1, -1, -1, -1, -1};
    return pk_load(window + 8 - n * (PK_BITS / 32));
}

PK_INLINE pk_vec pk_fma(pk_vec a, pk_vec b, pk_vec c) { return PK_OP(fmadd)(a, b, c); }
PK_INLINE pk_vec pk_larger(pk_vec a, pk_vec b) { return PK_OP(max)(a, b); }
PK_INLINE pk_vec pk_smaller(pk_vec a, pk_vec b) { return PK_OP(min)(a, b); }
PK_INLINE pk_vec pk_abs(pk_vec x) { return PK_OP(andnot)(pk_splat(-0.0), x); }
PK_INLINE pk_vec pk_sqrt(pk_vec x) { return PK_OP(sqrt)(x); }
PK_INLINE pk_vec pk_rint(pk_vec x) { return PK_OP(round)(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }

#if !PK_DOUBLE
#define PK_OWN_CAP /* the integer minimum leaves the multiplier's pipes free */
PK_INLINE pk_vec pk_cap(pk_vec a, pk_vec b) { return (pk_vec)_mm256_min_epi32((__m256i)a, (__m256i)b); }
#endif

#define PK_OWN_FIRST
PK_INLINE pk_vec pk_load_first(const void *p, ptrdiff_t n) {
    /* Masked-out lanes that reach into the next page are slow if it is unmapped, and fault under emulators.
       So near a page's end, the vector that ends with these items is loaded, and rotated. */
    if (__builtin_expect(((uintptr_t)p & 4095) > 4096 - sizeof(pk_vec), 0)) {
        static const int32_t rotations[16] = {0, 1, 2, 3, 4, 5, 6, 7, 0, 1, 2, 3, 4, 5, 6, 7};
        pk_vec last = PK_OP(maskload)((const pk_real *)p + n - PK_LANES, ~(__m256i)pk_first_lanes(PK_LANES - n));
        return (pk_vec)_mm256_permutevar8x32_ps((__m256)last, (__m256i)pk_load(rotations + 8 - n * (PK_BITS / 32)));
    }
    return PK_OP(maskload)(p, (__m256i)pk_first_lanes(n));
}
PK_INLINE void pk_store_first(void *p, pk_vec x, ptrdiff_t n) {
    /* A masked store takes AMD's CPUs about 20 cycles. */
    float *to = p;
    __m128 rest = _mm256_castps256_ps128((__m256)x);
    n *= PK_BITS / 32;
    if (n & 4) _mm_storeu_ps(to, rest), rest = _mm256_extractf128_ps((__m256)x, 1), to += 4;
    if (n & 2) _mm_storel_epi64((__m128i *)to, (__m128i)rest), rest = _mm_movehl_ps(rest, rest), to += 2;
    if (n & 1) _mm_store_ss(to, rest);
}

#if PK_DOUBLE
#define PK_FOLD(op)                                                                     \
    __m128d half = _mm_##op##_pd(_mm256_castpd256_pd128(x), _mm256_extractf128_pd(x, 1)); \
    return _mm_##op##_sd(half, _mm_unpackhi_pd(half, half))[0]
#else
#define PK_FOLD(op)                                                                    \
    __m128 half = _mm_##op##_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1)); \
    half = _mm_##op##_ps(half, _mm_movehl_ps(half, half));                             \
    return _mm_##op##_ss(half, _mm_movehdup_ps(half))[0]
#endif
PK_INLINE pk_real pk_sum_lanes(pk_vec x) { PK_FOLD(add); }
PK_INLINE pk_real pk_max_lanes(pk_vec x) { PK_FOLD(max); }

#if PK_DOUBLE
PK_INLINE void pk_narrow8(void *p, pk_ivec i) {
    __m128i pairs = _mm256_castsi256_si128((__m256i)i) | _mm_slli_epi64(_mm256_extracti128_si256((__m256i)i, 1), 8);
    int32_t bytes = _mm_cvtsi128_si32(_mm_shuffle_epi8(pairs, _mm_set1_epi32(0x09010800)));
    memcpy(p, &bytes, sizeof bytes); /* GCC 10 has no _mm_storeu_si32 */
}
#define PK_OWN_NARROW8X4
PK_INLINE void pk_narrow8x4(void *p, pk_ivec a, pk_ivec b, pk_ivec c, pk_ivec d) {
    __m256i ab = _mm256_packs_epi32((__m256i)a, (__m256i)b), cd = _mm256_packs_epi32((__m256i)c, (__m256i)d);
    __m256i words = _mm256_packs_epi32(ab, cd); /* the first two lanes of each vector, and then the last two */
    __m128i bytes = _mm_packus_epi16(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1));
    _mm_storeu_si128(p, _mm_unpacklo_epi16(bytes, _mm_srli_si128(bytes, 8)));
}
#else
PK_INLINE void pk_saturate8x4(void *p, pk_ivec a, pk_ivec b, pk_ivec c, pk_ivec d, int is_signed) {
    __m256i ab = _mm256_packs_epi32((__m256i)a, (__m256i)b), cd = _mm256_packs_epi32((__m256i)c, (__m256i)d);
    __m256i bytes = is_signed ? _mm256_packs_epi16(ab, cd) : _mm256_packus_epi16(ab, cd);
    _mm256_storeu_si256(p, _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
}

PK_INLINE pk_ivec pk_widen_u8(const void *p) { return (pk_ivec)_mm256_cvtepu8_epi32(_mm_loadu_si64(p)); }
PK_INLINE pk_ivec pk_widen_i8(const void *p) { return (pk_ivec)_mm256_cvtepi8_epi32(_mm_loadu_si64(p)); }
PK_INLINE pk_ivec pk_widen_u16(const void *p) { return (pk_ivec)_mm256_cvtepu16_epi32(_mm_loadu_si128(p)); }
PK_INLINE pk_ivec pk_widen_i16(const void *p) { return (pk_ivec)_mm256_cvtepi16_epi32(_mm_loadu_si128(p)); }
PK_INLINE pk_vec pk_to_real(pk_ivec i) { return _mm256_cvtepi32_ps((__m256i)i); }
PK_INLINE void pk_narrow16(void *p, pk_ivec i) {
    __m256i low = (__m256i)(i & 0xffff);
    _mm_storeu_si128(p, _mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1)));
}
PK_INLINE pk_vec pk_load_half(const void *p) { return _mm256_cvtph_ps(_mm_loadu_si128(p)); }
PK_INLINE void pk_store_half(void *p, pk_vec x) { _mm_storeu_si128(p, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT)); }
#endif

PK_INLINE ptrdiff_t pk_lookup_bytes(uint8_t *out, const uint8_t *in, ptrdiff_t n, const uint8_t *table) {
    /* A shuffle reads 16 entries and gives zero for a negative index. With the index lowered by 16 a step,
       an entry is the XOR of the differences between consecutive sixteenths of its half of the table. */
    __m256i steps[16];
    for (int k = 0; k < 16; k++) {
        const __m128i *part = (const __m128i *)table + k;
        __m128i step = _mm_loadu_si128(part);
        if (k % 8) step ^= _mm_loadu_si128(part - 1);
        steps[k] = _mm256_broadcastsi128_si256(step);
    }
    ptrdiff_t done = 0;
    for (; done + 32 <= n; done += 32) {
        __m256i x = _mm256_loadu_si256((const __m256i *)(in + done)), index = x & _mm256_set1_epi8(127);
        __m256i low = _mm256_setzero_si256(), high = low;
#pragma GCC unroll 8
        for (int k = 0; k < 8; k++) {
            low ^= _mm256_shuffle_epi8(steps[k], index);
            high ^= _mm256_shuffle_epi8(steps[k + 8], index);
            index = _mm256_sub_epi8(index, _mm256_set1_epi8(16));
        }
        _mm256_storeu_si256((__m256i *)(out + done), _mm256_blendv_epi8(low, high, x));
    }
    return done;
}
