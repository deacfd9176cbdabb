/* SVE at the vector length given by -msve-vector-bits. Operators need a fixed length, so the target is
   used only where the CPU's length is the same. */
#pragma once
#include <arm_sve.h>

#define PK_FIXED __attribute__((arm_sve_vector_bits(__ARM_FEATURE_SVE_BITS)))
#define PK_OP(name) PK_BY_WIDTH(name##_f32, name##_f64)
#define PK_OP_X(name) PK_BY_WIDTH(name##_f32_x, name##_f64_x)
#define PK_ALL PK_BY_WIDTH(svptrue_b32, svptrue_b64)()

typedef PK_BY_WIDTH(svfloat32_t, svfloat64_t) pk_vec PK_FIXED;
typedef PK_BY_WIDTH(svuint32_t, svuint64_t) pk_ivec PK_FIXED;
typedef svbool_t pk_mask PK_FIXED;

PK_INLINE pk_vec pk_splat(pk_real x) { return PK_OP(svdup_n)(x); }
PK_INLINE pk_ivec pk_isplat(pk_word x) { return PK_BY_WIDTH(svdup_n_u32, svdup_n_u64)(x); }
PK_INLINE pk_vec pk_load(const void *p) { return PK_OP(svld1)(PK_ALL, p); }
PK_INLINE void pk_store(void *p, pk_vec x) { PK_OP(svst1)(PK_ALL, p, x); }
PK_INLINE void pk_stream(void *p, pk_vec x) { PK_OP(svstnt1)(PK_ALL, p, x); }
PK_INLINE void pk_fence(void) {}

PK_INLINE pk_mask pk_less(pk_vec a, pk_vec b) { return PK_OP(svcmplt)(PK_ALL, a, b); }
PK_INLINE pk_mask pk_less_equal(pk_vec a, pk_vec b) { return PK_OP(svcmple)(PK_ALL, a, b); }
PK_INLINE pk_mask pk_equal(pk_vec a, pk_vec b) { return PK_OP(svcmpeq)(PK_ALL, a, b); }
PK_INLINE pk_mask pk_not_equal(pk_vec a, pk_vec b) { return PK_OP(svcmpne)(PK_ALL, a, b); }
PK_INLINE pk_mask pk_either(pk_mask a, pk_mask b) { return svorr_b_z(PK_ALL, a, b); }
PK_INLINE int pk_any(pk_mask m) { return svptest_any(PK_ALL, m); }
PK_INLINE pk_vec pk_select(pk_mask m, pk_vec a, pk_vec b) { return PK_OP(svsel)(m, a, b); }
PK_INLINE pk_vec pk_keep(pk_mask m, pk_vec a) { return pk_select(m, a, pk_splat(0)); }
PK_INLINE pk_mask pk_first_lanes(ptrdiff_t n) { return PK_BY_WIDTH(svwhilelt_b32_s64, svwhilelt_b64_s64)(0, n); }

PK_INLINE pk_vec pk_fma(pk_vec a, pk_vec b, pk_vec c) { return PK_OP_X(svmad)(PK_ALL, a, b, c); }
PK_INLINE pk_vec pk_larger(pk_vec a, pk_vec b) { return PK_OP_X(svmax)(PK_ALL, b, a); }
PK_INLINE pk_vec pk_smaller(pk_vec a, pk_vec b) { return PK_OP_X(svmin)(PK_ALL, b, a); }
PK_INLINE pk_vec pk_abs(pk_vec x) { return PK_OP_X(svabs)(PK_ALL, x); }
PK_INLINE pk_vec pk_sqrt(pk_vec x) { return PK_OP_X(svsqrt)(PK_ALL, x); }
PK_INLINE pk_vec pk_rint(pk_vec x) { return PK_OP_X(svrintn)(PK_ALL, x); }
PK_INLINE pk_real pk_sum_lanes(pk_vec x) { return PK_OP(svaddv)(PK_ALL, x); }
PK_INLINE pk_real pk_max_lanes(pk_vec x) { return PK_OP(svmaxv)(PK_ALL, x); }

#define PK_OWN_LDEXP
PK_INLINE pk_vec pk_ldexp(pk_vec x, pk_vec n, pk_vec shifted) {
    pk_mask live = pk_not_equal(n, pk_splat(-PK_BIAS));
    return PK_BY_WIDTH(svscale_f32_z, svscale_f64_z)(live, x, PK_BY_WIDTH(svcvt_s32_f32_x, svcvt_s64_f64_x)(PK_ALL, n));
}

#define PK_OWN_FIRST
PK_INLINE pk_vec pk_load_first(const void *p, ptrdiff_t n) { return PK_OP(svld1)(pk_first_lanes(n), p); }
PK_INLINE void pk_store_first(void *p, pk_vec x, ptrdiff_t n) { PK_OP(svst1)(pk_first_lanes(n), p, x); }

#define PK_OWN_PARTIAL
PK_INLINE void pk_copy_few(void *to, const void *from, ptrdiff_t bytes) {
    svbool_t live = svwhilelt_b8_s64(0, bytes);
    svst1_u8(live, to, svld1_u8(live, from));
}

#if PK_DOUBLE
PK_INLINE void pk_narrow8(void *p, pk_ivec i) { svst1b_u64(PK_ALL, p, i); }
#else
#define PK_OWN_SATURATE
PK_INLINE void pk_saturate8(void *p, pk_ivec i, int is_signed) {
    svint32_t above = svmax_n_s32_x(PK_ALL, svreinterpret_s32_u32(i), is_signed ? -128 : 0);
    svst1b_s32(PK_ALL, p, svmin_n_s32_x(PK_ALL, above, is_signed ? 127 : 255));
}
PK_INLINE void pk_saturate8x4(void *p, pk_ivec a, pk_ivec b, pk_ivec c, pk_ivec d, int is_signed) {
    char *q = p;
    pk_saturate8(q, a, is_signed), pk_saturate8(q + PK_LANES, b, is_signed);
    pk_saturate8(q + 2 * PK_LANES, c, is_signed), pk_saturate8(q + 3 * PK_LANES, d, is_signed);
}

PK_INLINE pk_ivec pk_widen_u8(const void *p) { return svld1ub_u32(PK_ALL, p); }
PK_INLINE pk_ivec pk_widen_i8(const void *p) { return svld1sb_u32(PK_ALL, p); }
PK_INLINE pk_ivec pk_widen_u16(const void *p) { return svld1uh_u32(PK_ALL, p); }
PK_INLINE pk_ivec pk_widen_i16(const void *p) { return svld1sh_u32(PK_ALL, p); }
PK_INLINE pk_vec pk_to_real(pk_ivec i) { return svcvt_f32_s32_x(PK_ALL, svreinterpret_s32_u32(i)); }
PK_INLINE void pk_narrow16(void *p, pk_ivec i) { svst1h_u32(PK_ALL, p, i); }
/* Conversions keep each half in the low end of a 32-bit lane. */
PK_INLINE pk_vec pk_load_half(const void *p) { return svcvt_f32_f16_x(PK_ALL, svreinterpret_f16_u32(pk_widen_u16(p))); }
PK_INLINE void pk_store_half(void *p, pk_vec x) { pk_narrow16(p, svreinterpret_u32_f16(svcvt_f16_f32_x(PK_ALL, x))); }
#endif

PK_INLINE ptrdiff_t pk_lookup_bytes(uint8_t *out, const uint8_t *in, ptrdiff_t n, const uint8_t *table) {
    /* Each step reads one vector of the table and gives zero for an index beyond it. */
    enum { width = sizeof(pk_vec) };
    const svbool_t all = svptrue_b8();
    for (ptrdiff_t i = 0; i < n; i += width) {
        svbool_t live = svwhilelt_b8_s64(i, n);
        svuint8_t x = svld1_u8(live, in + i), found = svdup_n_u8(0);
#pragma GCC unroll 8
        for (int first = 0; first < 256; first += width)
            found = svorr_u8_x(all, found, svtbl_u8(svld1_u8(all, table + first), svsub_n_u8_x(all, x, first)));
        svst1_u8(live, out + i, found);
    }
    return n;
}
