# The channelwise microkernel: some neighbouring pixels of a row, by one vector of outputs, over a window's lines.
# Each output takes its taps in the same order in every variant, and padding is skipped.
from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint64_t

from pykernels._kernels.chunks.access cimport REAL, for_each, for_each_of_16, load_some
from pykernels._kernels.math.arithmetic cimport maximum
from pykernels._kernels.math.axis cimport add_compensated, is_not_finite
from pykernels._kernels.simd.shuffle cimport permute, word
from pykernels._kernels.simd.simd cimport LANES, fma, select, splat, vec
from pykernels._kernels.windows.call cimport (
    MAXIMUM, SIGNED_MAXIMUM, UNSIGNED_MAXIMUM, WEIGHTED_SUM, Line, Reduction,
)


cdef enum:
    PIXELS = 8  # their sums hide the latency of a multiply-add


cdef struct Variant:
    # Constants, wherever these functions are inlined.
    Reduction reduction
    int pixels
    bint checks    # some taps may be padding, and some pixels or lanes may be missing
    bint permutes  # an output's lane is not that of its input


cdef struct Walk:
    const Line* lines
    Py_ssize_t line_count
    Py_ssize_t offset                 # bytes from a line's x to these pixels and channels
    const char* weights               # these outputs' lanes of a panel
    Py_ssize_t weight_step, tap_step, output_step
    int overlap_stride                # 1 or 2 if that is the stride and taps are neighbours; else 0
    # For variants that check.
    Py_ssize_t stride, dilation
    Py_ssize_t start, stop            # the first pixel's first entry, and the end of those that are read
    int pixels, outputs, inputs       # the last two count lanes
    const word* lanes                 # the input of each output


cdef inline vec larger_integers(vec a, vec b, bint is_signed) noexcept nogil:
    cdef uint64_t* first = <uint64_t*>&a
    cdef uint64_t* second = <uint64_t*>&b
    cdef int i
    for i in range(<int>sizeof(vec) // 8):
        if <int64_t>second[i] > <int64_t>first[i] if is_signed else second[i] > first[i]:
            first[i] = second[i]
    return a


cdef inline void start_sum(int p, vec* sums, Reduction reduction) noexcept nogil:
    # The least signed integer has the bits of -0.0.
    sums[p] = splat(-INFINITY) if reduction == MAXIMUM else splat(-0.0) if reduction == SIGNED_MAXIMUM else splat(0)


cdef inline void add_tap(int tap, vec* sums, const vec* w, vec x, int place, int stride, Variant v) noexcept nogil:
    cdef int p = (place - tap) // stride
    if place < tap or (place - tap) % stride or p >= v.pixels:
        return
    if v.reduction == WEIGHTED_SUM:
        sums[p] = fma(x, w[tap], sums[p])
    elif v.reduction == MAXIMUM:
        sums[p] = maximum(sums[p], x)
    elif v.reduction == SIGNED_MAXIMUM or v.reduction == UNSIGNED_MAXIMUM:
        sums[p] = larger_integers(sums[p], x, v.reduction == SIGNED_MAXIMUM)
    else:
        sums[p] = sums[p] + x


cdef inline void add_place(
    int place, vec* sums, const vec* w, const Walk* walk, const char* x, Py_ssize_t entry, int taps, int stride,
    Variant v,
) noexcept nogil:
    # With several taps, a place is an entry of x, which is loaded once for all the pixels that read it.
    # With one, it is a pixel.
    cdef vec value
    if v.checks and taps > 1 and <size_t>(entry + place) >= <size_t>walk.stop:
        return
    if v.checks and taps == 1 and (place >= walk.pixels or <size_t>(entry + place * walk.stride) >= <size_t>walk.stop):
        return
    x += place * (walk.tap_step if taps > 1 else walk.output_step)
    value = load_some(REAL, x, walk.inputs if v.checks else LANES)
    for_each(taps, add_tap, sums, w, permute(value, walk.lanes) if v.permutes else value, place, stride, v)


cdef inline void take_weight(int tap, vec* w, const Walk* walk, const char* first, Variant v) noexcept nogil:
    # A panel is padded to whole vectors, but a variant that permutes may start within one.
    w[tap] = load_some(REAL, first + tap * walk.weight_step, walk.outputs if v.permutes else LANES)


cdef inline int add_taps(
    vec* sums, const Walk* walk, const Line* line, int first, int taps, int stride, Variant v
) noexcept nogil:
    # `taps` and `stride` are constants. Returns the next tap.
    cdef vec[4] w
    cdef const char* x = line.x + walk.offset + first * walk.tap_step
    cdef Py_ssize_t entry = walk.start + line.entry + first * walk.dilation
    cdef int places = (v.pixels - 1) * stride + taps
    if v.reduction == WEIGHTED_SUM:
        for_each(taps, take_weight, &w[0], walk, walk.weights + line.weights + first * walk.weight_step, v)
    for_each_of_16(places, add_place, sums, &w[0], walk, x, entry, taps, stride, v)
    if places > 16:
        add_place(16, sums, w, walk, x, entry, taps, stride, v)
    return first + taps


cdef inline void add_line(vec* sums, const Walk* walk, const Line* line, Variant v) noexcept nogil:
    cdef int tap = 0
    if v.pixels > 1 and walk.overlap_stride == 1:
        while tap + 4 <= line.taps:
            tap = add_taps(sums, walk, line, tap, 4, 1, v)
        if tap + 3 <= line.taps:
            tap = add_taps(sums, walk, line, tap, 3, 1, v)
    elif v.pixels > 1 and walk.overlap_stride == 2:
        while tap + 3 <= line.taps:
            tap = add_taps(sums, walk, line, tap, 3, 2, v)
    while tap < line.taps:
        tap = add_taps(sums, walk, line, tap, 1, 1, v)


cdef struct Aside:
    # The sum of the earlier runs, and what rounding has taken from it.
    bint is_used
    vec totals[PIXELS]
    vec errors[PIXELS]


cdef inline void put_aside(int p, vec* sums, Aside* aside) noexcept nogil:
    if not aside.is_used:
        aside.totals[p] = aside.errors[p] = splat(0)
    add_compensated(&aside.totals[p], &aside.errors[p], sums[p])
    sums[p] = splat(0)


cdef inline void take_back(int p, vec* sums, Aside* aside) noexcept nogil:
    put_aside(p, sums, aside)
    sums[p] = select(is_not_finite(aside.totals[p]), aside.totals[p], aside.totals[p] + aside.errors[p])


cdef inline void reduce_windows(vec* sums, const Walk* walk, Aside* aside, Variant v) noexcept nogil:
    cdef Py_ssize_t i
    cdef bint is_sum = v.reduction < MAXIMUM
    aside.is_used = False
    for_each(v.pixels, start_sum, sums, v.reduction)
    for i in range(walk.line_count):
        if is_sum and walk.lines[i].starts_run:
            for_each(v.pixels, put_aside, sums, aside)
            aside.is_used = True
        add_line(sums, walk, &walk.lines[i], v)
    if is_sum and aside.is_used:
        for_each(v.pixels, take_back, sums, aside)
