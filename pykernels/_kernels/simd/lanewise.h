/* Integer operations on a vector's lanes, in every width, for the register machine. They wrap, and a shift takes the
   count in its first lane. math/integers.pxd has the same operations on scalars, and says what they mean. */
#pragma once
#include "lanes.h"

#define PK_LANEWISE(name, type, RESULT) PK_INLINE pk_vec pk_##name##_##type(pk_vec first, pk_vec second) { \
    pk_##type##_lanes a, b; \
    memcpy(&a, &first, sizeof a); \
    memcpy(&b, &second, sizeof b); \
    a = RESULT; \
    memcpy(&first, &a, sizeof a); \
    return first; }

#define PK_PICK_LANES(type, HOLDS) (b ^ ((a ^ b) & (pk_##type##_lanes)(HOLDS)))
#define PK_WITHIN(bits) ((uint64_t)b[0] < bits)

#define PK_ANY_SIGN(type) \
    typedef type##_t pk_##type##_lanes __attribute__((vector_size(sizeof(pk_vec)))); \
    PK_INLINE pk_vec pk_splat_##type(type##_t x) { \
        pk_##type##_lanes lanes = x + (pk_##type##_lanes){0}; \
        pk_vec result; \
        memcpy(&result, &lanes, sizeof result); \
        return result; } \
    PK_LANEWISE(maximum, type, PK_PICK_LANES(type, a > b)) \
    PK_LANEWISE(minimum, type, PK_PICK_LANES(type, a < b))

#define PK_INTEGERS(bits) \
    PK_ANY_SIGN(int##bits) \
    PK_ANY_SIGN(uint##bits) \
    PK_LANEWISE(add, uint##bits, a + b) \
    PK_LANEWISE(subtract, uint##bits, a - b) \
    PK_LANEWISE(multiply, uint##bits, a * b) \
    PK_LANEWISE(bitwise_and, uint##bits, a & b) \
    PK_LANEWISE(bitwise_or, uint##bits, a | b) \
    PK_LANEWISE(bitwise_xor, uint##bits, a ^ b) \
    PK_LANEWISE(left_shift, uint##bits, (a << (int)(b[0] & (bits - 1))) & (uint##bits##_t)-PK_WITHIN(bits)) \
    PK_LANEWISE(right_shift, uint##bits, (a >> (int)(b[0] & (bits - 1))) & (uint##bits##_t)-PK_WITHIN(bits)) \
    PK_LANEWISE(right_shift, int##bits, a >> (int)(PK_WITHIN(bits) ? b[0] : bits - 1))

PK_INTEGERS(8)
PK_INTEGERS(16)
PK_INTEGERS(32)
PK_INTEGERS(64)
