# Products of unsigned weights and signed inputs. `kind` is a constant.
from pykernels._kernels.simd.simd cimport ivec, vec


cdef extern from "dot.h" nogil:
    enum:
        REGISTERS "PK_REGISTERS"
        HAS_DOT "PK_HAS_DOT"  # the CPU adds four products in one instruction
        GAINS_BY_SMALL_PAIRS "PK_GAINS_BY_SMALL_PAIRS"

    ctypedef int Products "int"
    enum:
        OF_INT8 "PK_INT8"
        OF_INT4 "PK_INT4"  # the weights are under 16
        # Less 128, each pair of weights has |a| + |b| <= 128, so 16 bits hold its products with unsigned inputs.
        OF_SMALL_PAIRS "PK_SMALL_PAIRS"

    ctypedef struct Quads "pk_quads":
        pass

    # An input takes one byte, or two: then each four lie as 16-bit numbers in the order 0, 2, 1, 3.
    int input_bytes "pk_input_bytes"(Products kind)
    int weight_shift "pk_weight_shift"(Products kind)  # what `dot` takes off each weight
    Quads quad_weights "pk_quad_weights"(ivec w, Products kind)
    Quads quad_inputs "pk_quad_inputs"(const char* p, Products kind)  # four, for every lane
    # Each lane gains its four products, exactly. A sum starts at zero and ends in `settle`; without HAS_DOT, that of
    # int4 weights has room for 32 products.
    ivec dot "pk_dot"(ivec total, Quads w, Quads x, Products kind)
    ivec settle "pk_settle"(ivec total, Products kind)
    void pin "pk_pin"(ivec total)

    void pin_word "pk_pin_word"(size_t x)
    void pin_address "pk_pin_word"(const char* x)
    vec accumulate "pk_accumulate"(vec total, vec w, vec x)  # fma(w, x, total)
