/* Moves between lanes. shuffle.pxd gives each primitive's rule. */
#pragma once
#include "lanes.h"

/* Lane i of the result is lane INDEX of a and b, counted on from a into b. */
#ifdef __clang__
#define PK_SHUFFLE(name, INDEX) PK_INLINE pk_vec name(pk_vec a, pk_vec b) { \
    pk_vec picked = a; \
    _Pragma("unroll") for (int i = 0; i < PK_LANES; i++) picked[i] = ((INDEX) < PK_LANES ? a : b)[(INDEX) % PK_LANES]; \
    return picked; }
#else
typedef pk_real pk_plain_vec __attribute__((vector_size(sizeof(pk_vec))));
typedef pk_word pk_indices __attribute__((vector_size(sizeof(pk_vec))));
#define PK_SHUFFLE(name, INDEX) PK_INLINE pk_vec name(pk_vec a, pk_vec b) { \
    pk_indices indices = {0}; \
    _Pragma("GCC unroll 16") for (int i = 0; i < PK_LANES; i++) indices[i] = INDEX; \
    return __builtin_shuffle((pk_plain_vec)a, (pk_plain_vec)b, indices); }
#endif

PK_INLINE pk_vec pk_permute(pk_vec a, const pk_word *lanes) {
#ifdef __clang__
    pk_vec picked = a;
    _Pragma("unroll") for (int i = 0; i < PK_LANES; i++) picked[i] = a[lanes[i] % PK_LANES];
    return picked;
#else
    pk_indices indices;
    memcpy(&indices, lanes, sizeof indices);
    return __builtin_shuffle((pk_plain_vec)a, indices);
#endif
}

PK_SHUFFLE(pk_evens, 2 * i)
PK_SHUFFLE(pk_odds, 2 * i + 1)
PK_SHUFFLE(pk_zip_low, i / 2 + i % 2 * PK_LANES)
PK_SHUFFLE(pk_zip_high, (i + PK_LANES) / 2 + i % 2 * PK_LANES)

/* On x86 a move within a group of 16 bytes is cheap, and so is one of whole groups. Any other takes up to three
   instructions. So a transposition first takes evens and odds within each group, and then even and odd groups. */
#ifdef __x86_64__
#define PK_GROUP (128 / PK_BITS)
#else
#define PK_GROUP PK_LANES
#endif
#define PK_EVEN_IN_GROUP (i / PK_GROUP * PK_GROUP + 2 * i % PK_GROUP + 2 * i / PK_GROUP % 2 * PK_LANES)
PK_SHUFFLE(pk_evens_in_groups, PK_EVEN_IN_GROUP)
PK_SHUFFLE(pk_odds_in_groups, PK_EVEN_IN_GROUP + 1)
PK_SHUFFLE(pk_even_groups, i + i / PK_GROUP * PK_GROUP)
PK_SHUFFLE(pk_odd_groups, i + i / PK_GROUP * PK_GROUP + PK_GROUP)
#define PK_IN_ROUND(round, part, a, b) (1 << (round) < PK_GROUP ? pk_##part##s_in_groups(a, b) : pk_##part##_groups(a, b))

/* Each round moves one bit of the lane's number into the vector's. */
PK_INLINE void pk_transpose(pk_vec *x) {
    pk_vec next[PK_LANES];
#pragma GCC unroll 4
    for (int round = 0; round < __builtin_ctz(PK_LANES); round++) {
#pragma GCC unroll 8
        for (int i = 0; i < PK_LANES / 2; i++) {
            next[i] = PK_IN_ROUND(round, even, x[2 * i], x[2 * i + 1]);
            next[i + PK_LANES / 2] = PK_IN_ROUND(round, odd, x[2 * i], x[2 * i + 1]);
        }
#pragma GCC unroll 16
        for (int i = 0; i < PK_LANES; i++) x[i] = next[i];
    }
}

PK_INLINE pk_vec pk_fold_each(const pk_vec *x, int is_max) {
    pk_vec folded[PK_LANES];
#pragma GCC unroll 16
    for (int i = 0; i < PK_LANES; i++) folded[i] = x[i];
#pragma GCC unroll 4
    for (int round = 1; round <= __builtin_ctz(PK_LANES); round++)
#pragma GCC unroll 8
        for (int i = 0; i < PK_LANES >> round; i++) {
            pk_vec evens = PK_IN_ROUND(round - 1, even, folded[2 * i], folded[2 * i + 1]);
            pk_vec odds = PK_IN_ROUND(round - 1, odd, folded[2 * i], folded[2 * i + 1]);
            folded[i] = is_max ? pk_larger(evens, odds) : evens + odds;
        }
    return folded[0];
}
#define pk_sum_each(x) pk_fold_each(x, 0)
#define pk_max_each(x) pk_fold_each(x, 1)
