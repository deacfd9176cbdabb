/* The lane type, chosen by PK_BITS, and one instruction set's primitives, chosen by PK_TARGET_HEADER.
   simd.pxd gives each primitive's rule. */
#pragma once
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define PK_INLINE static inline __attribute__((always_inline))

#if PK_BITS == 64
typedef double pk_real;
typedef uint64_t pk_word;
#define PK_BY_WIDTH(single, double_) double_
#else
typedef float pk_real;
typedef uint32_t pk_word;
#define PK_BY_WIDTH(single, double_) single
#endif

#define PK_DOUBLE (PK_BITS == 64)
#define PK_FRACTION_BITS PK_BY_WIDTH(23, 52)
#define PK_BIAS PK_BY_WIDTH(127, 1023)
#define PK_LANES ((int)(sizeof(pk_vec) / sizeof(pk_real)))

#include PK_TARGET_HEADER
#include "portable.h"
