/* AVX-512 F, BW, DQ and VL: 512-bit vectors and mask registers. VBMI is used where the CPU has it. */
#pragma once
#include <immintrin.h>

#include "machine.h"

#define PK_OP(name) PK_BY_WIDTH(_mm512_##name##_ps, _mm512_##name##_pd)
#define PK_COMPARE PK_BY_WIDTH(_mm512_cmp_ps_mask, _mm512_cmp_pd_mask)

typedef pk_real pk_vec __attribute__((vector_size(64)));
typedef pk_word pk_ivec __attribute__((vector_size(64)));
typedef PK_BY_WIDTH(__mmask16, __mmask8) pk_mask;

PK_INLINE pk_vec pk_splat(pk_real x) { return PK_OP(set1)(x); }
PK_INLINE pk_ivec pk_isplat(pk_word x) { return x + (pk_ivec){0}; }
PK_INLINE pk_vec pk_load(const void *p) { return PK_OP(loadu)(p); }
PK_INLINE void pk_store(void *p, pk_vec x) { PK_OP(storeu)(p, x); }
PK_INLINE void pk_stream(void *p, pk_vec x) { PK_OP(stream)(p, x); }
PK_INLINE void pk_fence(void) { _mm_sfence(); }

PK_INLINE pk_mask pk_less(pk_vec a, pk_vec b) { return PK_COMPARE(a, b, _CMP_LT_OQ); }
PK_INLINE pk_mask pk_less_equal(pk_vec a, pk_vec b) { return PK_COMPARE(a, b, _CMP_LE_OQ); }
PK_INLINE pk_mask pk_equal(pk_vec a, pk_vec b) { return PK_COMPARE(a, b, _CMP_EQ_OQ); }
PK_INLINE pk_mask pk_not_equal(pk_vec a, pk_vec b) { return PK_COMPARE(a, b, _CMP_NEQ_UQ); }
PK_INLINE pk_mask pk_either(pk_mask a, pk_mask b) { return a | b; }
PK_INLINE int pk_any(pk_mask m) { return m != 0; }
PK_INLINE pk_vec pk_select(pk_mask m, pk_vec a, pk_vec b) { return PK_OP(mask_blend)(m, b, a); }
PK_INLINE pk_vec pk_keep(pk_mask m, pk_vec a) { return PK_OP(maskz_mov)(m, a); }
PK_INLINE pk_mask pk_first_lanes(ptrdiff_t n) { return (pk_mask)((1u << n) - 1); }

PK_INLINE pk_vec pk_fma(pk_vec a, pk_vec b, pk_vec c) { return PK_OP(fmadd)(a, b, c); }
PK_INLINE pk_vec pk_larger(pk_vec a, pk_vec b) { return PK_OP(max)(a, b); }
PK_INLINE pk_vec pk_smaller(pk_vec a, pk_vec b) { return PK_OP(min)(a, b); }
PK_INLINE pk_vec pk_abs(pk_vec x) { return PK_OP(andnot)(pk_splat(-0.0), x); }
PK_INLINE pk_vec pk_sqrt(pk_vec x) { return PK_OP(sqrt)(x); }
PK_INLINE pk_vec pk_rint(pk_vec x) { return PK_OP(roundscale)(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }
PK_INLINE pk_real pk_sum_lanes(pk_vec x) { return PK_OP(reduce_add)(x); }
PK_INLINE pk_real pk_max_lanes(pk_vec x) { return PK_OP(reduce_max)(x); }

#define PK_OWN_LDEXP
PK_INLINE pk_vec pk_ldexp(pk_vec x, pk_vec n, pk_vec shifted) {
    return PK_OP(maskz_scalef)(pk_not_equal(n, pk_splat(-PK_BIAS)), x, n);
}

#ifndef PK_SIMDE /* it lacks vreduce */
#define PK_OWN_REDUCTION
PK_INLINE pk_vec pk_off_whole(pk_vec x) { return PK_OP(reduce)(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }
PK_INLINE pk_vec pk_by_two_to(pk_vec x, pk_vec y) { return PK_OP(scalef)(x, y - pk_off_whole(y)); }
#endif

#define PK_OWN_FIRST
PK_INLINE pk_vec pk_load_first(const void *p, ptrdiff_t n) { return PK_OP(maskz_loadu)(pk_first_lanes(n), p); }
PK_INLINE void pk_store_first(void *p, pk_vec x, ptrdiff_t n) { PK_OP(mask_storeu)(p, pk_first_lanes(n), x); }

#define PK_OWN_PARTIAL
PK_INLINE void pk_copy_few(void *to, const void *from, ptrdiff_t bytes) {
    __mmask64 m = (1ull << bytes) - 1;
    _mm512_mask_storeu_epi8(to, m, _mm512_maskz_loadu_epi8(m, from));
}

#if PK_DOUBLE
PK_INLINE void pk_narrow8(void *p, pk_ivec i) { _mm_storel_epi64(p, _mm512_cvtepi64_epi8((__m512i)i)); }
#else
PK_INLINE void pk_saturate8x4(void *p, pk_ivec a, pk_ivec b, pk_ivec c, pk_ivec d, int is_signed) {
    const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    __m512i ab = _mm512_packs_epi32((__m512i)a, (__m512i)b), cd = _mm512_packs_epi32((__m512i)c, (__m512i)d);
    __m512i bytes = is_signed ? _mm512_packs_epi16(ab, cd) : _mm512_packus_epi16(ab, cd);
    _mm512_storeu_si512(p, _mm512_permutexvar_epi32(order, bytes));
}

PK_INLINE pk_ivec pk_widen_u8(const void *p) { return (pk_ivec)_mm512_cvtepu8_epi32(_mm_loadu_si128(p)); }
PK_INLINE pk_ivec pk_widen_i8(const void *p) { return (pk_ivec)_mm512_cvtepi8_epi32(_mm_loadu_si128(p)); }
PK_INLINE pk_ivec pk_widen_u16(const void *p) { return (pk_ivec)_mm512_cvtepu16_epi32(_mm256_loadu_si256(p)); }
PK_INLINE pk_ivec pk_widen_i16(const void *p) { return (pk_ivec)_mm512_cvtepi16_epi32(_mm256_loadu_si256(p)); }
#define PK_HAS_LOOKUP 1
PK_INLINE pk_vec pk_signed_nibble(pk_ivec i) {
    return _mm512_permutexvar_ps((__m512i)i, _mm512_setr_ps(-8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7));
}
PK_INLINE pk_vec pk_table_entry(const float *table, pk_ivec i) {
    return _mm512_permutex2var_ps(pk_load(table), (__m512i)i, pk_load(table + 16));
}
PK_INLINE pk_vec pk_exponent_of(pk_vec x) { return _mm512_getexp_ps(x); }
PK_INLINE pk_vec pk_significand_of(pk_vec x) { return _mm512_getmant_ps(x, _MM_MANT_NORM_1_2, _MM_MANT_SIGN_nan); }
PK_INLINE pk_vec pk_by_two_to_floor(pk_vec x, pk_vec y) { return _mm512_scalef_ps(x, y); }
PK_INLINE pk_vec pk_reciprocal_estimate(pk_vec x) { return _mm512_rcp14_ps(x); }
PK_INLINE pk_vec pk_to_real(pk_ivec i) { return _mm512_cvtepi32_ps((__m512i)i); }
PK_INLINE void pk_narrow16(void *p, pk_ivec i) { _mm256_storeu_si256(p, _mm512_cvtepi32_epi16((__m512i)i)); }
PK_INLINE pk_vec pk_load_half(const void *p) { return _mm512_cvtph_ps(_mm256_loadu_si256(p)); }
PK_INLINE void pk_store_half(void *p, pk_vec x) { _mm256_storeu_si256(p, _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT)); }
#endif

#ifndef PK_SIMDE /* whose functions are built for AVX2, and would be passed their vectors in the wrong place */
__attribute__((target("avx512vbmi")))
#endif
static __attribute__((unused)) void pk_lookup_vbmi(uint8_t *out, const uint8_t *in, ptrdiff_t n, const __m512i *part) {
    const __m512i a = part[0], b = part[1], c = part[2], d = part[3];
    for (ptrdiff_t i = 0; i < n; i += 64) {
        __m512i x = _mm512_loadu_si512(in + i);
        __m512i low = _mm512_permutex2var_epi8(a, x, b), high = _mm512_permutex2var_epi8(c, x, d);
        _mm512_storeu_si512(out + i, _mm512_mask_blend_epi8(_mm512_movepi8_mask(x), low, high));
    }
}

/* The table as 128 pairs of entries: each 16-bit lane gets the entry of its low byte in its low byte. */
PK_INLINE __m512i pk_lookup_pairs(__m512i x, const __m512i *part) {
    __m512i pair = _mm512_srli_epi16(x, 1);
    __m512i low = _mm512_permutex2var_epi16(part[0], pair, part[1]);
    __m512i high = _mm512_permutex2var_epi16(part[2], pair, part[3]);
    __m512i both = _mm512_mask_blend_epi16(_mm512_test_epi16_mask(x, _mm512_set1_epi16(128)), low, high);
    return _mm512_mask_srli_epi16(both, _mm512_test_epi16_mask(x, _mm512_set1_epi16(1)), both, 8);
}

PK_INLINE ptrdiff_t pk_lookup_bytes(uint8_t *out, const uint8_t *in, ptrdiff_t n, const uint8_t *table) {
    __m512i part[4];
    memcpy(part, table, sizeof part);
    n -= n % 64;
    if (pk_has_avx512_vbmi()) {
        pk_lookup_vbmi(out, in, n, part);
        return n;
    }
    for (ptrdiff_t i = 0; i < n; i += 64) {
        __m512i x = _mm512_loadu_si512(in + i);
        __m512i even = pk_lookup_pairs(x, part), odd = pk_lookup_pairs(_mm512_srli_epi16(x, 8), part);
        _mm512_storeu_si512(out + i, _mm512_mask_blend_epi8(0xaaaaaaaaaaaaaaaa, even, _mm512_slli_epi16(odd, 8)));
    }
    return n;
}
