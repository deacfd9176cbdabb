# The channelwise microkernel: some neighbouring pixels of a row, by one vector of outputs, over a window's lines.
# Each output takes its taps in the same order in every variant, and padding is skipped.
from pykernels._kernels.chunks.access cimport REAL, for_each, for_each_of_16, likely, load_some
from pykernels._kernels.outer cimport clear_sum
from pykernels._kernels.simd.dot cimport accumulate, pin_address, pin_word
from pykernels._kernels.simd.shuffle cimport permute, word
from pykernels._kernels.simd.simd cimport LANES, load, vec
from pykernels._kernels.windows.call cimport Line
from pykernels._kernels.windows.runs cimport Aside, put_aside, take_back


cdef enum:
    PIXELS = 8  # their sums hide the latency of a multiply-add


cdef struct Variant:
    # Constants, wherever these functions are inlined.
    bint permutes     # an output's lane is not that of its input
    int taps, stride  # of a *quick* variant, for whole vectors and a small window; 0 in the one that serves all
    bint checks       # some pixels may be missing, and some taps may be padding


cdef struct Walk:
    const Line* lines
    Py_ssize_t line_count
    Py_ssize_t offset            # bytes from a line's x to these pixels and channels
    const char* weights          # these outputs' lanes of a panel
    Py_ssize_t weight_step, tap_step, output_step
    Py_ssize_t stride, dilation
    int overlap_stride           # the stride, if it is 1 or 2 and the taps are neighbours; else 0
    Py_ssize_t start, stop       # the first pixel's first entry, and the end of those that are read
    int pixels, outputs, inputs  # the last two count lanes
    const word* lanes            # the input of each output


cdef struct Cursor:
    # With several taps at a time, a *place* is an entry of x, which is loaded once for all the pixels that read it.
    # With one, it is a pixel.
    const char* x
    Py_ssize_t step
    size_t inside  # the places that are no padding, as bits


cdef inline unsigned entries_inside(const Walk* walk, Py_ssize_t first) noexcept nogil:
    cdef unsigned low = min(max(-first, 0), 31), high = min(max(walk.stop - first, 0), 31)
    return (1U << high) - 1 & -(1U << low)


cdef inline void mark_pixel(int p, size_t* inside, const Walk* walk, Py_ssize_t entry) noexcept nogil:
    inside[0] |= (p < walk.pixels and <size_t>(entry + p * walk.stride) < <size_t>walk.stop) << p


cdef inline void add_tap(int tap, vec* sums, const vec* w, vec x, int place, int stride) noexcept nogil:
    cdef int p = (place - tap) // stride
    if place >= tap and (place - tap) % stride == 0 and p < PIXELS:
        sums[p] = accumulate(sums[p], w[tap], x)


cdef inline void add_place(
    int place, vec* sums, const vec* w, const Walk* walk, Cursor* at, int taps, int stride, Variant v
) noexcept nogil:
    cdef vec value
    if not v.checks or likely(at.inside >> place & 1):
        value = load(at.x) if v.taps else load_some(REAL, at.x, walk.inputs)
        for_each(taps, add_tap, sums, w, permute(value, walk.lanes) if v.permutes else value, place, stride)
    at.x += at.step
    pin_address(at.x)


cdef inline void take_weight(int tap, vec* w, const Walk* walk, const char* first, Variant v) noexcept nogil:
    # A panel is padded to whole vectors, but a variant that permutes may start within one.
    w[tap] = load_some(REAL, first + tap * walk.weight_step, walk.outputs if v.permutes and not v.taps else LANES)


cdef inline int add_taps(
    vec* sums, const Walk* walk, const Line* line, int first, int taps, int stride, Variant v
) noexcept nogil:
    # `taps` and `stride` are constants. Returns the next tap.
    cdef vec[8] w
    cdef Py_ssize_t entry = walk.start if v.taps else walk.start + line.entry + first * walk.dilation
    cdef Cursor at = Cursor(line.x + walk.offset + first * walk.tap_step, walk.tap_step, entries_inside(walk, entry))
    cdef int places = (PIXELS - 1) * stride + taps
    if taps == 1:
        at.step, at.inside = walk.output_step, 0
        for_each(PIXELS, mark_pixel, &at.inside, walk, entry)
    for_each(taps, take_weight, &w[0], walk, walk.weights + line.weights + first * walk.weight_step, v)
    if v.checks:
        pin_word(at.inside)
    for_each_of_16(places, add_place, sums, &w[0], walk, &at, taps, stride, v)
    if places > 16:
        add_place(16, sums, w, walk, &at, taps, stride, v)
    return first + taps


cdef inline void add_line(vec* sums, const Walk* walk, const Line* line, Variant v) noexcept nogil:
    cdef int tap = 0
    if walk.overlap_stride == 1:
        while tap + 4 <= line.taps:
            tap = add_taps(sums, walk, line, tap, 4, 1, v)
        if tap + 3 <= line.taps:
            tap = add_taps(sums, walk, line, tap, 3, 1, v)
    elif walk.overlap_stride == 2:
        while tap + 3 <= line.taps:
            tap = add_taps(sums, walk, line, tap, 3, 2, v)
    while tap < line.taps:
        tap = add_taps(sums, walk, line, tap, 1, 1, v)


cdef inline void sum_windows(vec* sums, const Walk* walk, Variant v) noexcept nogil:
    cdef Py_ssize_t i
    cdef Aside aside
    aside.is_used = False
    for_each(PIXELS, clear_sum, sums)
    for i in range(walk.line_count):
        if (v.permutes or not v.taps) and walk.lines[i].starts_run:
            for_each(PIXELS, put_aside, sums, &aside)
            aside.is_used = True
        if v.taps:
            add_taps(sums, walk, &walk.lines[i], 0, v.taps, v.stride, v)
        else:
            add_line(sums, walk, &walk.lines[i], v)
    if aside.is_used:
        for_each(PIXELS, take_back, sums, &aside)
