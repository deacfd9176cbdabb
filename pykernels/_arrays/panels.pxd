# Packed weights. The layout is the same on every target.
#
# A *panel* holds PANEL outputs, side by side in *lanes*, for all inputs; missing outputs are zero weights. It is a run
# of *steps*, each PANEL lanes. A lane has the weights of one output for `inputs_a_step` inputs in a row:
#
#   SINGLE, DOUBLE, HALF   one float32, float64 or float16
#   BRAIN                  two bfloat16 in 32 bits, the earlier input in the low half
#   BYTES                  four bytes, in the order of the inputs
#   NIBBLES                four bytes; byte j has input j in its low four bits, and input j + 4 in its high four
#
# Bytes and nibbles are unsigned. A weight is (stored - zero) * scale * group scale.
from libc.stdint cimport uint8_t


cdef enum:
    PANEL = 16
    INPUT_MULTIPLE = 8  # the inputs are padded to this with stored zeros, which meet zeros of x


cdef enum Storage:
    SINGLE, DOUBLE, HALF, BRAIN, BYTES, NIBBLES


cdef struct Panels:
    Storage storage
    Py_ssize_t outputs
    Py_ssize_t inputs
    const uint8_t* data      # aligned to 64 bytes
    Py_ssize_t panel_bytes
    Py_ssize_t group         # inputs that share a group scale, a multiple of 32; 0 where there are no group scales
    Py_ssize_t groups        # of an output
    const uint8_t* group_scales  # [panel][group][lane]: float32 for BYTES, bfloat16 for NIBBLES
    # Integer storages only: one for each output, padded to whole panels.
    const float* scale       # 1 where there are group scales
    const uint8_t* zero      # 128 for BYTES and 8 for NIBBLES, unless the weights came with zero points
    const double* total      # the sum of (stored - zero) over the true inputs; missing where there are group scales
    bint has_zero_points     # some `zero` is not 128 or 8


cdef inline int inputs_a_step(Storage storage) noexcept nogil:
    return 8 if storage == NIBBLES else 4 if storage == BYTES else 2 if storage == BRAIN else 1


cdef inline int lane_bytes(Storage storage) noexcept nogil:
    return 8 if storage == DOUBLE else 2 if storage == HALF else 4


cdef class Packed:
    # The base of `PackedWeights`, which owns the memory.
    cdef Panels panels
    cdef readonly bint is_plain_integer  # it was packed from plain int8 or uint8
