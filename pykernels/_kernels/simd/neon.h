/* AArch64 Advanced SIMD: 128-bit vectors. */
#pragma once
#include <arm_neon.h>

#define PK_OP(name) PK_BY_WIDTH(name##_f32, name##_f64)
#define PK_WORD_OP(name) PK_BY_WIDTH(name##_u32, name##_u64)

typedef PK_BY_WIDTH(float32x4_t, float64x2_t) pk_vec;
typedef PK_BY_WIDTH(uint32x4_t, uint64x2_t) pk_ivec;
typedef pk_ivec pk_mask;

PK_INLINE pk_vec pk_splat(pk_real x) { return PK_OP(vdupq_n)(x); }
PK_INLINE pk_ivec pk_isplat(pk_word x) { return PK_WORD_OP(vdupq_n)(x); }
PK_INLINE pk_vec pk_load(const void *p) { return PK_OP(vld1q)((const pk_real *)p); }
PK_INLINE void pk_store(void *p, pk_vec x) { PK_OP(vst1q)((pk_real *)p, x); }
#define pk_stream pk_store /* Arm cores notice a run of whole-line stores by themselves */
PK_INLINE void pk_fence(void) {}

PK_INLINE pk_mask pk_less(pk_vec a, pk_vec b) { return PK_OP(vcltq)(a, b); }
PK_INLINE pk_mask pk_less_equal(pk_vec a, pk_vec b) { return PK_OP(vcleq)(a, b); }
PK_INLINE pk_mask pk_equal(pk_vec a, pk_vec b) { return PK_OP(vceqq)(a, b); }
PK_INLINE pk_mask pk_not_equal(pk_vec a, pk_vec b) { return (pk_mask)vmvnq_u32((uint32x4_t)pk_equal(a, b)); }
PK_INLINE pk_mask pk_either(pk_mask a, pk_mask b) { return PK_WORD_OP(vorrq)(a, b); }
PK_INLINE int pk_any(pk_mask m) { return vmaxvq_u32((uint32x4_t)m) != 0; }
PK_INLINE pk_vec pk_select(pk_mask m, pk_vec a, pk_vec b) { return PK_OP(vbslq)(m, a, b); }
PK_INLINE pk_vec pk_keep(pk_mask m, pk_vec a) { return (pk_vec)PK_WORD_OP(vandq)(m, (pk_ivec)a); }
PK_INLINE pk_mask pk_first_lanes(ptrdiff_t n) {
    static const pk_word index[4] = {0, 1, 2, 3};
    return PK_WORD_OP(vcltq)(PK_WORD_OP(vld1q)(index), pk_isplat(n));
}

PK_INLINE pk_vec pk_fma(pk_vec a, pk_vec b, pk_vec c) { return PK_OP(vfmaq)(c, a, b); }
PK_INLINE pk_vec pk_larger(pk_vec a, pk_vec b) { return PK_OP(vmaxq)(a, b); }
PK_INLINE pk_vec pk_smaller(pk_vec a, pk_vec b) { return PK_OP(vminq)(a, b); }
PK_INLINE pk_vec pk_abs(pk_vec x) { return PK_OP(vabsq)(x); }
PK_INLINE pk_vec pk_sqrt(pk_vec x) { return PK_OP(vsqrtq)(x); }
PK_INLINE pk_vec pk_rint(pk_vec x) { return PK_OP(vrndnq)(x); }
PK_INLINE pk_real pk_sum_lanes(pk_vec x) { return PK_OP(vaddvq)(x); }
PK_INLINE pk_real pk_max_lanes(pk_vec x) { return PK_OP(vmaxvq)(x); }

#if PK_DOUBLE
PK_INLINE void pk_narrow8(void *p, pk_ivec i) {
    vst1q_lane_u8(p, (uint8x16_t)i, 0);
    vst1q_lane_u8((uint8_t *)p + 1, (uint8x16_t)i, 8);
}
#else
PK_INLINE void pk_saturate8x4(void *p, pk_ivec a, pk_ivec b, pk_ivec c, pk_ivec d, int is_signed) {
    int16x8_t ab = vqmovn_high_s32(vqmovn_s32((int32x4_t)a), (int32x4_t)b);
    int16x8_t cd = vqmovn_high_s32(vqmovn_s32((int32x4_t)c), (int32x4_t)d);
    if (is_signed) vst1q_s8(p, vqmovn_high_s16(vqmovn_s16(ab), cd));
    else vst1q_u8(p, vqmovun_high_s16(vqmovun_s16(ab), cd));
}

PK_INLINE uint32x2_t pk_four_bytes(const void *p) { uint32_t bytes; memcpy(&bytes, p, 4); return vdup_n_u32(bytes); }
PK_INLINE pk_ivec pk_widen_u8(const void *p) { return vmovl_u16(vget_low_u16(vmovl_u8((uint8x8_t)pk_four_bytes(p)))); }
PK_INLINE pk_ivec pk_widen_i8(const void *p) { return (pk_ivec)vmovl_s16(vget_low_s16(vmovl_s8((int8x8_t)pk_four_bytes(p)))); }
PK_INLINE pk_ivec pk_widen_u16(const void *p) { return vmovl_u16(vld1_u16(p)); }
PK_INLINE pk_ivec pk_widen_i16(const void *p) { return (pk_ivec)vmovl_s16(vld1_s16(p)); }
PK_INLINE pk_vec pk_to_real(pk_ivec i) { return vcvtq_f32_s32((int32x4_t)i); }
PK_INLINE void pk_narrow16(void *p, pk_ivec i) { vst1_u16(p, vmovn_u32(i)); }
PK_INLINE pk_vec pk_load_half(const void *p) { return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(p))); }
PK_INLINE void pk_store_half(void *p, pk_vec x) { vst1_u16(p, vreinterpret_u16_f16(vcvt_f16_f32(x))); }
#endif

PK_INLINE ptrdiff_t pk_lookup_bytes(uint8_t *out, const uint8_t *in, ptrdiff_t n, const uint8_t *table) {
    /* Each step reads a quarter of the table and leaves the lanes whose index is beyond it. */
    const uint8x16x4_t a = vld1q_u8_x4(table), b = vld1q_u8_x4(table + 64);
    const uint8x16x4_t c = vld1q_u8_x4(table + 128), d = vld1q_u8_x4(table + 192);
    ptrdiff_t done = 0;
    for (; done + 16 <= n; done += 16) {
        uint8x16_t x = vld1q_u8(in + done), found = vqtbl4q_u8(a, x);
        found = vqtbx4q_u8(found, b, vsubq_u8(x, vdupq_n_u8(64)));
        found = vqtbx4q_u8(found, c, vsubq_u8(x, vdupq_n_u8(128)));
        vst1q_u8(out + done, vqtbx4q_u8(found, d, vsubq_u8(x, vdupq_n_u8(192))));
    }
    return done;
}
