# Products of unsigned weights and signed inputs. With `int4`, a constant, the weights are under 16.
from pykernels._kernels.simd.simd cimport ivec, vec


cdef extern from "dot.h" nogil:
    enum:
        REGISTERS "PK_REGISTERS"
        HAS_DOT "PK_HAS_DOT"  # the CPU adds four products in one instruction

    ctypedef struct Quads "pk_quads":
        pass

    # An input takes one byte, or two: then each four lie as 16-bit numbers in the order 0, 2, 1, 3.
    int input_bytes "pk_input_bytes"(bint int4)
    int weight_shift "pk_weight_shift"(bint int4)  # what `dot` takes off each weight
    Quads quad_weights "pk_quad_weights"(ivec w, bint int4)
    Quads quad_inputs "pk_quad_inputs"(const char* p, bint int4)  # four, for every lane
    # Each lane gains its four products, exactly. A sum starts at zero and ends in `settle`; without HAS_DOT, that of
    # int4 weights has room for 32 products.
    ivec dot "pk_dot"(ivec total, Quads w, Quads x, bint int4)
    ivec settle "pk_settle"(ivec total, bint int4)
    void pin "pk_pin"(ivec total)

    vec accumulate "pk_accumulate"(vec total, vec w, vec x)  # fma(w, x, total)
