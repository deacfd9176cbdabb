# The vector primitives, and the rule that every instruction set's header keeps for each.
# A vector is declared as a number, so that Cython passes + - * / (and the bit operators of `ivec`) on to C.
from libc.stdint cimport uint8_t, uint64_t


cdef extern from "lanes.h" nogil:
    ctypedef double real "pk_real"      # float32 or float64, by module
    ctypedef double vec "pk_vec"
    ctypedef uint64_t ivec "pk_ivec"    # unsigned lanes as wide as `real`
    ctypedef uint64_t mask "pk_mask"

    enum:
        DOUBLE "PK_DOUBLE"
        FUSED "PK_FUSED"                # whether `fma` is `fma_exact`
        HAS_LOOKUP "PK_HAS_LOOKUP"      # whether a table fits in registers: float32 on AVX-512
        LANES "PK_LANES"
        FRACTION_BITS "PK_FRACTION_BITS"
        BIAS "PK_BIAS"

    vec splat "pk_splat"(real x)
    ivec isplat "pk_isplat"(uint64_t x)
    ivec bits "pk_bits"(vec x)
    vec from_bits "pk_from_bits"(ivec i)

    # Addresses are aligned to one lane only, except `stream`'s, which is aligned to a vector.
    vec load "pk_load"(const void* p)
    void store "pk_store"(void* p, vec x)
    void stream "pk_stream"(void* p, vec x)                          # past the caches; `fence` follows the last
    void fence "pk_fence"()
    void prefetch "__builtin_prefetch"(const void* p)                # any address
    # n is under LANES, and no other memory is touched. The other lanes load as zero.
    vec load_first "pk_load_first"(const void* p, Py_ssize_t n)
    void store_first "pk_store_first"(void* p, vec x, Py_ssize_t n)
    void copy_few "pk_copy_few"(void* to, const void* source, Py_ssize_t nbytes)  # less than a vector

    # Only `not_equal` holds for NaN.
    mask less "pk_less"(vec a, vec b)
    mask less_equal "pk_less_equal"(vec a, vec b)
    mask equal "pk_equal"(vec a, vec b)
    mask not_equal "pk_not_equal"(vec a, vec b)
    mask either "pk_either"(mask a, mask b)
    mask first_lanes "pk_first_lanes"(Py_ssize_t n)
    bint any_lane "pk_any"(mask m)
    vec select "pk_select"(mask m, vec yes, vec no)
    vec keep "pk_keep"(mask m, vec yes)                              # zero elsewhere

    vec fma "pk_fma"(vec a, vec b, vec c)                            # a b + c; may round the product
    vec fma_exact "pk_fma_exact"(vec a, vec b, vec c)                # never rounds the product
    # NaN in `x` gives NaN; NaN in `limit` gives either operand.
    vec larger "pk_larger"(vec limit, vec x)
    vec smaller "pk_smaller"(vec limit, vec x)
    vec cap "pk_cap"(vec limit, vec x)                               # `smaller` for limit > 0; NaN gives either
    vec absolute "pk_abs"(vec x)
    vec root "pk_sqrt"(vec x)
    vec rint "pk_rint"(vec x)                                        # ties to even
    # x 2^n for x near 1 and whole n in [-BIAS, BIAS + 1]; -BIAS gives zero.
    # `shifted` is n + BIAS + 1.5 2^FRACTION_BITS.
    vec ldexp "pk_ldexp"(vec x, vec n, vec shifted)
    vec off_whole "pk_off_whole"(vec x)                              # x less a nearest whole number, for |x| < 2^20
    # x 2^(y - off_whole(y)), for x near 1 and y in [-BIAS, BIAS]; at -BIAS, zero or a subnormal.
    vec by_two_to "pk_by_two_to"(vec x, vec y)
    real sum_lanes "pk_sum_lanes"(vec x)                             # pairwise
    real max_lanes "pk_max_lanes"(vec x)                             # NaN gives any lane

    # Lanes side by side in memory, narrowed. In float64 modules the lanes are 0 to 255 already.
    void saturate8 "pk_saturate8"(void* p, ivec i, bint is_signed)   # of signed lanes
    void saturate8x4 "pk_saturate8x4"(void* p, ivec a, ivec b, ivec c, ivec d, bint is_signed)
    # float32 modules only.
    void narrow16 "pk_narrow16"(void* p, ivec i)                     # the low bits
    ivec widen_u8 "pk_widen_u8"(const void* p)
    ivec widen_i8 "pk_widen_i8"(const void* p)
    ivec widen_u16 "pk_widen_u16"(const void* p)
    ivec widen_i16 "pk_widen_i16"(const void* p)
    vec to_real "pk_to_real"(ivec i)                                 # of signed lanes
    vec load_half "pk_load_half"(const void* p)
    void store_half "pk_store_half"(void* p, vec x)                  # ties to even

    # Only with HAS_LOOKUP.
    vec signed_nibble "pk_signed_nibble"(ivec i)                     # the low four bits, less 8
    vec table_entry "pk_table_entry"(const float* table, ivec i)     # of 32, by the low five bits
    vec exponent_of "pk_exponent_of"(vec x)                          # floor(log2 |x|), subnormals included
    vec significand_of "pk_significand_of"(vec x)                    # in [1, 2); NaN below 0, and ±1 at ±0 and inf
    vec by_two_to_floor "pk_by_two_to_floor"(vec x, vec y)           # x 2^floor(y), for any finite y
    vec reciprocal_estimate "pk_reciprocal_estimate"(vec x)          # (1 ± 2^-14) / x
    # `sigmoid` assumes that the estimate is normal wherever 1/x is. The test of the primitives checks that.

    # out[i] = table[x[i]] for as many leading bytes as suit the instruction set; returns how many.
    Py_ssize_t lookup_bytes "pk_lookup_bytes"(uint8_t* out, const uint8_t* x, Py_ssize_t n, const uint8_t* table)
    # Fills whole pieces of 16 bytes, `nbytes` at least, with an item whose size divides 16.
    void repeat_item "pk_repeat_item"(char* to, const char* item, Py_ssize_t size, Py_ssize_t nbytes)
    # Four rows of four 32-bit items; pitches are in bytes.
    void transpose4 "pk_transpose4"(char* to, Py_ssize_t to_pitch, const char* source, Py_ssize_t source_pitch)
