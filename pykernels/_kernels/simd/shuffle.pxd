from pykernels._kernels.simd.simd cimport vec


cdef enum:
    MOST_LANES = 16


cdef extern from "shuffle.h" nogil:
    ctypedef unsigned word "pk_word"  # as wide as a lane
    vec permute "pk_permute"(vec a, const word* lanes)  # lane i is lane lanes[i] of a
    # Of the lanes of a and then b.
    vec evens "pk_evens"(vec a, vec b)
    vec odds "pk_odds"(vec a, vec b)
    # They undo those two.
    vec zip_low "pk_zip_low"(vec a, vec b)
    vec zip_high "pk_zip_high"(vec a, vec b)
    # Of LANES vectors.
    void transpose "pk_transpose"(vec* x)
    vec sum_each "pk_sum_each"(const vec* x)  # lane i is the pairwise sum of the lanes of x[i]
    vec max_each "pk_max_each"(const vec* x)  # likewise, of numbers that are not NaN
