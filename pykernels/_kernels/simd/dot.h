/* Products of bytes, four to a 32-bit lane. dot.pxd gives each primitive's rule. */
#pragma once
#include "lanes.h"

#if defined(PK_TARGET_avx512) || defined(__aarch64__)
#define PK_REGISTERS 32
#else
#define PK_REGISTERS 16
#endif

enum { PK_INT8, PK_INT4, PK_SMALL_PAIRS };
typedef struct { pk_ivec even, odd; } pk_quads;

PK_INLINE pk_ivec pk_repeat_word(const void *p) { uint32_t word; memcpy(&word, p, 4); return pk_isplat(word); }

#if defined(PK_FEATURE_avx512_vnni)
#define PK_DOT(sum, w, x) _mm512_dpbusd_epi32((__m512i)(sum), (__m512i)(w), (__m512i)(x))
#elif defined(PK_FEATURE_avx_vnni)
#define PK_DOT(sum, w, x) _mm256_dpbusd_avx_epi32((__m256i)(sum), (__m256i)(w), (__m256i)(x))
#elif defined(PK_TARGET_sve256) || defined(PK_TARGET_sve512)
#define PK_SIGNED_DOT
#define PK_BYTES(x) svreinterpret_s8(PK_BY_WIDTH((svuint32_t), (svuint64_t))(x))
#define PK_DOT(sum, w, x) PK_BY_WIDTH(svreinterpret_u32, svreinterpret_u64)(svdot_s32( \
    svreinterpret_s32(PK_BY_WIDTH((svuint32_t), (svuint64_t))(sum)), PK_BYTES(w), PK_BYTES(x)))
#elif defined(PK_FEATURE_asimddp)
#define PK_SIGNED_DOT
#define PK_DOT(sum, w, x) vdotq_s32((int32x4_t)(sum), (int8x16_t)(w), (int8x16_t)(x))
#endif

#ifdef PK_SIGNED_DOT
#define pk_weight_shift(kind) ((kind) == PK_INT4 ? 0 : 128)
#else
#define pk_weight_shift(kind) ((kind) == PK_SMALL_PAIRS ? 128 : 0)
#endif

#ifdef PK_DOT
#define PK_HAS_DOT 1
#define PK_GAINS_BY_SMALL_PAIRS 0
#define pk_input_bytes(kind) 1
PK_INLINE pk_quads pk_quad_weights(pk_ivec w, int kind) {
    return (pk_quads){w ^ pk_isplat(0x01010101u * pk_weight_shift(kind)), w};
}
PK_INLINE pk_ivec pk_dot(pk_ivec sum, pk_quads w, pk_quads x, int kind) { return (pk_ivec)PK_DOT(sum, w.even, x.even); }
PK_INLINE pk_ivec pk_settle(pk_ivec sum, int kind) { return sum; }

#else /* pairs of 16-bit products, which cannot saturate */
#define PK_HAS_DOT 0
typedef int16_t pk_shorts __attribute__((vector_size(sizeof(pk_ivec))));
typedef uint16_t pk_unsigned_shorts __attribute__((vector_size(sizeof(pk_ivec))));
typedef int32_t pk_ints __attribute__((vector_size(sizeof(pk_ivec))));

#if defined(PK_TARGET_avx2) || defined(PK_TARGET_avx512)
#ifdef PK_TARGET_avx512
#define PK_X86(name, a, b) ((pk_ivec)_mm512_##name##_epi16((__m512i)(a), (__m512i)(b)))
#else
#define PK_X86(name, a, b) ((pk_ivec)_mm256_##name##_epi16((__m256i)(a), (__m256i)(b)))
#endif
#define pk_input_bytes(kind) ((kind) == PK_INT8 ? 2 : 1)
#define PK_GAINS_BY_SMALL_PAIRS 1
#define pk_byte_pairs(w, x) PK_X86(maddubs, w, x)
#define pk_short_pairs(w, x) PK_X86(madd, w, x)
#else
#define pk_input_bytes(kind) 2
#define PK_GAINS_BY_SMALL_PAIRS 0
#define pk_byte_pairs(w, x) (w) /* not reached */
#ifdef __SSE2__
#define pk_short_pairs(w, x) ((pk_ivec)_mm_madd_epi16((__m128i)(w), (__m128i)(x)))
#else
PK_INLINE pk_ivec pk_short_pairs(pk_ivec w, pk_ivec x) {
    pk_ints products = (pk_ints)((pk_shorts)w * (pk_shorts)x); /* 255 times -128 fits */
    return (pk_ivec)((products << 16 >> 16) + (products >> 16));
}
#endif
#endif

#define PK_ONES ((pk_ivec)((pk_shorts){0} + 1))
PK_INLINE pk_quads pk_quad_weights(pk_ivec w, int kind) {
    if (pk_input_bytes(kind) == 1) return (pk_quads){w ^ pk_isplat(0x01010101u * pk_weight_shift(kind)), w};
    return (pk_quads){(pk_ivec)((pk_unsigned_shorts)w & 255), (pk_ivec)((pk_unsigned_shorts)w >> 8)};
}
PK_INLINE pk_ivec pk_dot(pk_ivec sum, pk_quads w, pk_quads x, int kind) {
    if (kind == PK_SMALL_PAIRS) return sum + pk_short_pairs(pk_byte_pairs(x.even, w.even), PK_ONES);
    if (pk_input_bytes(kind) == 1) return (pk_ivec)((pk_shorts)sum + (pk_shorts)pk_byte_pairs(w.even, x.even));
    return sum + pk_short_pairs(w.even, x.even) + pk_short_pairs(w.odd, x.odd);
}
PK_INLINE pk_ivec pk_settle(pk_ivec sum, int kind) {
    return kind == PK_INT4 && pk_input_bytes(kind) == 1 ? pk_short_pairs(sum, PK_ONES) : sum;
}
#endif

PK_INLINE pk_quads pk_quad_inputs(const char *p, int kind) {
    return (pk_quads){pk_repeat_word(p), pk_repeat_word(p + 4 * (pk_input_bytes(kind) - 1))};
}

/* Keeps a sum in its register, and GCC from reordering a tile's additions into more registers than there are. */
#if defined(__x86_64__) && !defined(PK_SIMDE)
#define pk_pin(x) __asm__("" : "+v"(x))
#else
#define pk_pin(x) (void)0
#endif

/* Hides where an integer or a pointer came from. GCC would else compute all that follows from it ahead, on the stack. */
#define pk_pin_word(x) __asm__ volatile("" : "+r"(x))

/* Left to choose, GCC lets a product's sums wander from register to register, which costs a tenth more instructions. */
PK_INLINE pk_vec pk_accumulate(pk_vec sum, pk_vec w, pk_vec x) {
#if defined(__FMA__) && !defined(PK_TARGET_generic) && !defined(PK_SIMDE)
    __asm__("vfmadd231p" PK_BY_WIDTH("s", "d") " %2, %1, %0" : "+v"(sum) : "v"(w), "v"(x));
    return sum;
#else
    return pk_fma(w, x, sum);
#endif
}
