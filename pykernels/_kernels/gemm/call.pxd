# What the GEMM driver hands to a kernel: some rows of x, and a *strip* of the outputs.
from libc.stdint cimport int32_t

from pykernels._kernels.chunks.call cimport Plane
from pykernels._kernels.input cimport Input, Row
from pykernels._kernels.panels cimport Panels


cdef enum:
    STRIP = 64        # outputs: four panels
    LONGEST_RUN = 64  # inputs whose float products are added up in registers
    FLOAT_BLOCK = 256  # inputs whose weights stay in the cache while all the rows pass
    INT8_BLOCK = 256
    MOST_ROWS = 6     # that the float microkernel takes at a time
    MOST_RUNS = 8     # in a block


ctypedef void (*Widen)(const Panels* weights, Py_ssize_t panel, Py_ssize_t first, int count, float* to) noexcept nogil


cdef enum Lanes:  # what lies side by side in a vector; with the last two, the result's rows have no gaps between them
    OUTPUTS, ROWS, INPUTS


cdef struct Gemm:
    const Panels* weights
    Input x
    Input bias                # missing, unless it is an integer that counts in steps of both scales
    int row_axis              # x's last axis of rows that is longer than 1
    Py_ssize_t long_sum       # inputs whose float sums are made apart, and then added to the total
    # A convolution's row is a window, which lies in *pieces* of this many contiguous inputs. In `dense` it is 0.
    Py_ssize_t piece
    bint gathers              # the pieces, since the float kernel cannot take them as blocks of their own
    bint skips                # the rows for which a piece is padding. It takes real weights, and whole strips and runs
    Lanes lanes
    bint has_neighbouring_rows  # of reals, as in Fortran order
    bint has_cached_weights   # which need no prefetching
    bint quantizes            # a float x, to int8
    int lhs_bytes             # that an input takes once it is packed, at most: 2 for the int8 kernels
    int sum_bytes             # 4 or 8
    Widen widen


cdef struct OutputStage:
    # The common epilogues, which a float kernel can apply to its sums before it stores them. A missing plane is NULL.
    Plane out
    Plane before[2]  # added before the clamp: a bias and an addend
    Plane after      # a residual
    bint clamps
    double low, high


cdef struct Tile:
    const Gemm* gemm
    Py_ssize_t first_row
    Py_ssize_t rows
    Py_ssize_t first_output
    Py_ssize_t first_bias     # differs from that where the groups of a convolution are padded to whole panels
    int outputs               # the sums of the strip's others are not needed
    Py_ssize_t segment        # inputs of x that `lhs` has room for
    Py_ssize_t packed_row     # where in x the contents of `lhs` start
    Py_ssize_t packed_input
    Py_ssize_t next_long_sum  # the input at which it starts
    const OutputStage* stage  # or NULL; the kernel clears it if it has left its sums to the epilogue
    # Scratch.
    Row* row                  # the driver fills these and the next in, if rows lie in pieces
    Py_ssize_t* offsets       # of each piece from its row, in bytes
    short* listed             # if it skips, for each piece a count and the other rows, filled up with one spare row
    Py_ssize_t list_pitch
    const char** sources      # where the float kernels find each row's segment: in x itself, or in `lhs`
    char* lhs                 # x, decoded or packed
    float* row_scales         # of a float x that is quantized a row at a time
    double* row_totals        # the sum of each row's int8 values
    float* x_scales           # [run][row]
    int32_t* x_totals
    char* widened
    char* transposed          # the sums, until they are all made
    char* partial             # [row][output], as are the next two
    double* totals
    char* sums                # the result

ctypedef void (*GemmKernel)(Tile* tile) noexcept nogil
# The float GEMM's inner part, for rows that `sources` already points at.
ctypedef void (*Multiply)(Tile* tile, Py_ssize_t first, Py_ssize_t stop, bint in_pieces) noexcept nogil


cdef inline OutputStage only_storing(char* to, Py_ssize_t pitch) noexcept nogil:
    cdef OutputStage stage
    stage.before[0] = stage.before[1] = stage.after = Plane(NULL, 0, 1)
    stage.out, stage.clamps, stage.low, stage.high = Plane(to, pitch, 1), False, 0, 0
    return stage


cdef inline bint has_short_pieces(const Gemm* gemm) noexcept nogil:
    # Then a run is made of whole pieces.
    return 0 < gemm.piece < min(<Py_ssize_t>LONGEST_RUN, gemm.weights.inputs) and not gemm.gathers


cdef inline int run_of_pieces(const Gemm* gemm) noexcept nogil:
    cdef int longest = LONGEST_RUN if gemm.weights.inputs > 96 else LONGEST_RUN // 2
    return max(longest // <int>gemm.piece, 1) * gemm.piece
