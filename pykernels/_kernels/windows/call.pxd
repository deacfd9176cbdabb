# What the drivers of convolutions and pools hand to a kernel: a *box* of output pixels, and the *patch* of x under it.
# A window is made of *taps*, which each read one pixel.
from pykernels._arrays.axes cimport divide_up
from pykernels._kernels.gemm.call cimport Multiply, OutputStage, Tile
from pykernels._kernels.panels cimport Panels


cdef enum:
    # Along the first of these axes, and along any that x lacks, a window has one tap.
    IMAGE = 0
    DEPTH = 1
    HEIGHT = 2
    WIDTH = 3
    AXES = 4
    TERMS_A_RUN = 80  # that the channelwise kernel adds up in registers; a line has no more taps


cdef struct Slide:
    # How the window moves along one axis. Tap t of output i reads entry i * stride + t * dilation - before.
    Py_ssize_t size, window, stride, dilation, before, after, outputs
    Py_ssize_t first_output, spacing  # where the outputs lie in the result; `conv_transpose` interleaves several


cdef struct Box:
    const Slide* slides
    Py_ssize_t first[AXES]
    Py_ssize_t extent[AXES]
    const char* patch             # where the first tap of the first output lies, or would if it is padding
    Py_ssize_t output_step[AXES]  # bytes in the patch, as are the next
    Py_ssize_t tap_step[AXES]


cdef enum Reduction:  # in the order of channelwise.REDUCTIONS
    WEIGHTED_SUM, MEAN, MEAN_WITH_PADDING, MAXIMUM, SIGNED_MAXIMUM, UNSIGNED_MAXIMUM  # the last two of 64-bit integers


cdef struct Line:
    # Taps that follow each other along the width, for the first output of a row.
    const char* x
    Py_ssize_t weights  # bytes into a panel
    Py_ssize_t entry    # of the first tap, counted from the window's first
    int taps
    bint starts_run     # the sums so far are put aside first


cdef struct Channelwise:
    # Outputs that each read one channel, or the few of a small group.
    Box box
    Reduction reduction
    const Panels* weights           # reals
    Py_ssize_t group_inputs, group_outputs
    Py_ssize_t first_output, outputs
    Py_ssize_t channels             # in the patch, which starts at the first output's group
    OutputStage stage
    Line* lines                     # scratch


cdef struct ExactSums:
    # (sum + bias) * scale, rounded once. Rows of both planes have no gaps between them.
    const float* sums
    char* to
    bint to_float64
    Py_ssize_t rows, outputs
    const double* bias
    const double* scale


cdef struct Winograd:
    # The outputs are made in *squares*. A square's inputs and sums have a value at each of (side + 2)^2 *points*.
    Box box                         # its patch is filled up to whole squares
    int side
    const Panels* weights           # float32, for squares that must be made directly
    Py_ssize_t first_output
    bint has_inputs                 # the last call has left them transformed
    OutputStage stage
    Multiply multiply
    Tile* tile                      # its weights are the transformed ones
    char* inputs                    # [point][square][channel]
    char* sums                      # [point][square][output of the strip]

ctypedef void (*ChannelwiseKernel)(const Channelwise* call) noexcept nogil
ctypedef void (*ExactSumsKernel)(const ExactSums* call) noexcept nogil
ctypedef void (*WinogradKernel)(const Winograd* call) noexcept nogil


cdef inline Py_ssize_t window_start(const Slide* slide, Py_ssize_t output) noexcept nogil:
    return output * slide.stride - slide.before


cdef inline Py_ssize_t reach_of(const Slide* slide, Py_ssize_t outputs) noexcept nogil:
    # From the first tap of some outputs to the last, inclusive.
    return (outputs - 1) * slide.stride + (slide.window - 1) * slide.dilation + 1


cdef inline Py_ssize_t taps_before(const Slide* slide, Py_ssize_t output, Py_ssize_t entry) noexcept nogil:
    cdef Py_ssize_t distance = max(entry - window_start(slide, output), 0)
    return min(distance if slide.dilation == 1 else divide_up(distance, slide.dilation), slide.window)


cdef inline Py_ssize_t count_squares(const Py_ssize_t* extent, int side) noexcept nogil:
    return extent[IMAGE] * divide_up(extent[HEIGHT], side) * divide_up(extent[WIDTH], side)


cdef inline Py_ssize_t square_bytes(Py_ssize_t items) noexcept nogil:
    # At one point, in whole cache lines.
    return items * sizeof(float) + 63 & -64


cdef inline Py_ssize_t point_pitch(Py_ssize_t squares, Py_ssize_t items) noexcept nogil:
    # An odd number of cache lines, so that the points of a square fall into different sets of the cache.
    return squares * square_bytes(items) | 64
