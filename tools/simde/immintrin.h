/* Stands in for the compiler's header, so that the avx512 target builds for AVX2. For tests only.
   SIMDe has most of the intrinsics. Below are those that version 0.8.2 lacks or gets wrong. */
#pragma once
#include_next <immintrin.h>
#include <math.h>

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#define STAND_IN static __attribute__((noinline, unused))
#define LANES_OF(type, count, x) ((type __attribute__((vector_size(count * sizeof(type)))))(x))
#define EACH(type) for (int i = 0; i < 64 / (int)sizeof(type); i++)

/* SIMDe's masked loads and stores touch the whole vector. */
#define MASKED(name, type, vector)                                  \
    STAND_IN vector load_##name(uint64_t live, const void *p) {     \
        type lanes[64 / sizeof(type)] = {0};                        \
        EACH(type) if (live >> i & 1) lanes[i] = ((const type *)p)[i]; \
        return (vector)simde_mm512_loadu_si512(lanes);              \
    }                                                               \
    STAND_IN void store_##name(void *p, uint64_t live, vector x) {  \
        EACH(type) if (live >> i & 1) ((type *)p)[i] = LANES_OF(type, 64 / sizeof(type), x)[i]; \
    }
MASKED(floats, float, simde__m512)
MASKED(doubles, double, simde__m512d)
MASKED(bytes, char, simde__m512i)

/* SIMDe's scalef overflows in 2^n, even where x 2^n is finite. */
#define SCALED(name, type, vector)                                                          \
    STAND_IN vector scale_##name(uint64_t live, vector x, vector n) {                       \
        EACH(type) x[i] = !(live >> i & 1) ? 0 : isnan(n[i]) ? n[i] : ldexp(x[i], floor(n[i])); \
        return x;                                                                           \
    }
SCALED(floats, float, simde__m512)
SCALED(doubles, double, simde__m512d)

#define LANE_BY_LANE(name, value)                \
    STAND_IN simde__m512 name(simde__m512 x) {   \
        EACH(float) x[i] = value;                \
        return x;                                \
    }
LANE_BY_LANE(exponents, logbf(x[i]))
LANE_BY_LANE(significands, x[i] < 0 ? NAN : !x[i] || isinf(x[i]) ? copysignf(1, x[i]) : ldexpf(x[i], -ilogbf(x[i])))
/* As far off as the instruction may be. Like that, it is exact for a power of two and never steps below one. */
LANE_BY_LANE(reciprocals, 1 / x[i] * (LANES_OF(uint32_t, 16, x)[i] << 9 ? 1 + 0x1.fcp-15f : 1))

#define SUMMED(name, type, vector)                              \
    STAND_IN type sum_##name(vector x) {                        \
        for (int half = 32 / sizeof(type); half; half /= 2)     \
            for (int i = 0; i < half; i++) x[i] += x[i + half]; \
        return x[0];                                            \
    }
SUMMED(floats, float, simde__m512)
SUMMED(doubles, double, simde__m512d)

#define CONVERTED(from, to, count, x) \
    __builtin_convertvector(LANES_OF(from, count, x), to __attribute__((vector_size(count * sizeof(to)))))

STAND_IN __m256i to_halves(simde__m512 x) {
    const __m256 *part = (const __m256 *)&x;
    return _mm256_set_m128i(_mm256_cvtps_ph(part[1], 0), _mm256_cvtps_ph(part[0], 0));
}

#undef _mm512_maskz_loadu_ps
#undef _mm512_maskz_loadu_pd
#undef _mm512_mask_storeu_ps
#undef _mm512_mask_storeu_pd
#undef _mm512_maskz_scalef_ps
#undef _mm512_maskz_scalef_pd
#undef _mm512_scalef_ps
#undef _mm512_cvtps_ph
#undef _mm512_mask_srli_epi16
#define _mm512_maskz_loadu_ps load_floats
#define _mm512_maskz_loadu_pd load_doubles
#define _mm512_maskz_loadu_epi8 load_bytes
#define _mm512_mask_storeu_ps store_floats
#define _mm512_mask_storeu_pd store_doubles
#define _mm512_mask_storeu_epi8 store_bytes
#define _mm512_maskz_scalef_ps scale_floats
#define _mm512_maskz_scalef_pd scale_doubles
#define _mm512_scalef_ps(x, n) scale_floats(-1, x, n)
#define _mm512_getexp_ps exponents
#define _mm512_getmant_ps(x, from_1_to_2, nan_below_0) significands(x)
#define _mm512_rcp14_ps reciprocals
#define _mm512_reduce_add_ps sum_floats
#define _mm512_reduce_add_pd sum_doubles
#define _mm512_stream_ps(p, x) ((uintptr_t)(p) % 64 ? __builtin_trap() : simde_mm512_storeu_ps(p, x))
#define _mm512_stream_pd(p, x) ((uintptr_t)(p) % 64 ? __builtin_trap() : simde_mm512_storeu_pd(p, x))
#define _mm512_cvtps_ph(x, to_nearest) to_halves(x)
#define _mm512_cvtepi8_epi32(x) ((simde__m512i)CONVERTED(int8_t, int32_t, 16, x))
#define _mm512_cvtepu8_epi32(x) ((simde__m512i)CONVERTED(uint8_t, int32_t, 16, x))
#define _mm512_cvtepi32_epi16(x) ((__m256i)CONVERTED(int32_t, int16_t, 16, x))
#define _mm512_cvtepi64_epi8(x) _mm_cvtsi64_si128((int64_t)CONVERTED(int64_t, int8_t, 8, x))
#define _mm512_mask_srli_epi16(other, live, x, n) simde_mm512_mask_mov_epi16(other, live, simde_mm512_srli_epi16(x, n))
