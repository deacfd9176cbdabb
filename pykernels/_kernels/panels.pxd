# The layout of packed weights, which is the same on every target.
#
# A *panel* holds PANEL outputs side by side, for all inputs; missing outputs are zero weights. It is a sequence of
# *rows* of PANEL *lanes*. A lane has the weights of one output for `inputs_a_lane` consecutive inputs.
#
# The inputs of a weight with a window run through its taps in C order, and through the channels of each tap.
#
# Integers are stored unsigned. Such a weight is (stored - zero) * scale * group scale.
from cpython.object cimport PyObject
from libc.stdint cimport uint8_t, uint16_t, uint32_t
from libc.string cimport memcpy

from pykernels._arrays.codes cimport BF16
from pykernels._kernels.simd.simd cimport vec


cdef extern from * nogil:
    int trailing_zeros "__builtin_ctz"(unsigned word)


cdef enum:
    PANEL = 16
    INPUT_MULTIPLE = 8  # the inputs are padded to this with stored zeros, which meet zeros of x
    GROUP_MULTIPLE = 32

# The weights of a row's input k in a vector's lanes, as reals. Integers lose their usual zero point.
ctypedef vec (*Load)(const char* lanes, int k) noexcept nogil
# Writes a row, from a vector for each of its inputs. Integers come in the lanes' bits, as they are stored.
ctypedef void (*Store)(char* lanes, const vec* weights) noexcept nogil


cdef struct Storage:
    int code           # of the type
    int lane_bytes
    int inputs_a_lane
    int zero           # the usual zero point of integers, which is half their range; 0 for floats
    int scale_code     # the type of the group scales
    int widen_from     # from this many rows of x, it pays to widen each block of weights once for all of them
    double largest     # of the values that it holds
    Load load
    Store store


cdef struct Panels:
    Storage storage           # its functions are those of the baseline target
    PyObject* owner           # the `PackedWeights`
    int ndim
    Py_ssize_t shape[5]       # the weight's: outputs, channels and the window, if it has one
    Py_ssize_t outputs
    Py_ssize_t inputs
    const char* data          # aligned to 64 bytes
    Py_ssize_t panel_bytes
    Py_ssize_t group          # inputs that share a group scale; 0 where there are no group scales
    Py_ssize_t groups         # of an output
    const char* group_scales  # [panel][group][lane]
    const char* lone_row[2]   # of float weights with one output: its weights side by side, in float32 and in float64
    double read_at            # when a GEMM last took them, counted in the bytes of all weights taken
    # Integer storages only: one for each output, padded to whole panels.
    const float* scale        # 1 where there are group scales
    const uint8_t* zero       # the usual one, unless the weights came with zero points
    const double* total       # the sum of (stored - zero) over the true inputs; missing where there are group scales
    bint has_zero_points      # some `zero` is not the usual one
    bint has_one_scale        # and one zero point, for all outputs
    bint has_small_pairs      # int8 without groups, in which the weights of inputs 2i and 2i + 1 have |a| + |b| <= 128


cdef inline Py_ssize_t padded(Py_ssize_t inputs) noexcept nogil:
    return inputs + INPUT_MULTIPLE - 1 & -INPUT_MULTIPLE


cdef inline Py_ssize_t bytes_of(Storage storage, Py_ssize_t inputs) noexcept nogil:
    # In a panel. `inputs_a_lane` is a power of two, and a division would take longer than a short row.
    return inputs * (PANEL * storage.lane_bytes >> trailing_zeros(storage.inputs_a_lane))


cdef inline int scale_bytes(Storage storage) noexcept nogil:
    return 2 if storage.scale_code == BF16 else 4


cdef inline float group_scale(int scale_code, const char* scales, Py_ssize_t index) noexcept nogil:
    cdef uint32_t word = (<const uint16_t*>scales)[index] << 16 if scale_code == BF16 else (<uint32_t*>scales)[index]
    cdef float scale = 0
    memcpy(&scale, &word, 4)
    return scale


cdef inline int bit_offset(int k) noexcept nogil:
    # Of a lane's integer k. Byte j holds input j, or else input j in its low four bits and j + 4 in its high four.
    return 8 * (k % 4) + 4 * (k // 4)
