"""The pools. They are bound by memory, so they go through it in order: a pixel at a time, and through its channels."""
from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint64_t, uintptr_t

from pykernels._arrays.axes cimport divide_up
from pykernels._kernels.chunks.access cimport REAL, for_each, load_some
from pykernels._kernels.gemm.call cimport OutputStage
from pykernels._kernels.gemm.output cimport finish
from pykernels._kernels.math.arithmetic cimport maximum
from pykernels._kernels.simd.simd cimport DOUBLE, LANES, real, splat, vec
from pykernels._kernels.windows.call cimport (
    DEPTH, HEIGHT, IMAGE, MAXIMUM, MEAN, MEAN_WITH_PADDING, SIGNED_MAXIMUM, TERMS_A_RUN, UNSIGNED_MAXIMUM, WIDTH, Box,
    Channelwise, Reduction, Slide, reach_of, taps_before, window_start,
)
from pykernels._kernels.windows.runs cimport Aside, put_aside, take_back


cdef enum:
    VECTORS = 4


cdef struct Taps:
    # One window's taps along one axis that are no padding.
    Py_ssize_t offset, step  # in bytes; the first from the patch's start
    Py_ssize_t count
    Py_ssize_t counted       # in a mean's divisor


cdef inline Taps taps_of(const Channelwise* call, int axis, Py_ssize_t index) noexcept nogil:
    cdef const Slide* slide = &call.box.slides[axis]
    cdef Py_ssize_t output = call.box.first[axis] + index, start = window_start(slide, output)
    cdef Taps taps = Taps(index * call.box.output_step[axis], call.box.tap_step[axis], slide.window, slide.window)
    if start >= 0 and start + (slide.window - 1) * slide.dilation < slide.size:
        return taps
    taps.offset += taps_before(slide, output, 0) * taps.step
    taps.count = taps.counted = taps_before(slide, output, slide.size) - taps_before(slide, output, 0)
    if call.reduction == MEAN_WITH_PADDING:
        taps.counted = taps_before(slide, output, slide.size + slide.after)
    return taps


cdef inline vec larger_integers(vec a, vec b, bint is_signed) noexcept nogil:
    cdef uint64_t* first = <uint64_t*>&a
    cdef uint64_t* second = <uint64_t*>&b
    cdef int i
    for i in range(<int>sizeof(vec) // 8):
        if <int64_t>second[i] > <int64_t>first[i] if is_signed else second[i] > first[i]:
            first[i] = second[i]
    return a


cdef inline void start_vector(int v, vec* sums, Reduction reduction) noexcept nogil:
    # The least signed integer has the bits of -0.0.
    sums[v] = splat(-INFINITY) if reduction == MAXIMUM else splat(-0.0) if reduction == SIGNED_MAXIMUM else splat(0)


cdef inline void take_vector(int v, vec* sums, const char* x, int count, Reduction reduction) noexcept nogil:
    cdef vec value = load_some(REAL, x + v * sizeof(vec), count)
    if reduction == MEAN:
        sums[v] = sums[v] + value
    elif reduction == MAXIMUM:
        sums[v] = maximum(sums[v], value)
    else:
        sums[v] = larger_integers(sums[v], value, reduction == SIGNED_MAXIMUM)


cdef inline void divide_vector(int v, vec* sums, real divisor) noexcept nogil:
    sums[v] = sums[v] / splat(divisor)


cdef inline void reduce_window(
    vec* sums, const char* x, const Taps* taps, int vectors, int count, Reduction reduction, bint is_large
) noexcept nogil:
    # `vectors` and the last two are constants. A window that is not large has no depth, and one run.
    cdef Py_ssize_t d, h, w, terms = 0
    cdef const char* line
    cdef Aside aside
    aside.is_used = False
    for_each(vectors, start_vector, sums, reduction)
    for d in range(taps[DEPTH].count if is_large else 1):
        for h in range(taps[HEIGHT].count):
            line = x + d * taps[DEPTH].step + h * taps[HEIGHT].step
            for w in range(taps[WIDTH].count):
                for_each(vectors, take_vector, sums, line + w * taps[WIDTH].step, count, reduction)
                terms += 1
                if is_large and reduction == MEAN and terms == TERMS_A_RUN:
                    for_each(vectors, put_aside, sums, &aside)
                    aside.is_used, terms = True, 0
    if aside.is_used:
        for_each(vectors, take_back, sums, &aside)
    if reduction == MEAN:
        for_each(vectors, divide_vector, sums, <real>(taps[DEPTH].counted * taps[HEIGHT].counted * taps[WIDTH].counted))


cdef inline void pool_row(
    const Channelwise* call, const char* image, Taps* taps, Py_ssize_t row, Reduction reduction, bint is_large
) noexcept nogil:
    cdef OutputStage stage = call.stage  # a copy, which no store can change
    cdef vec[VECTORS] sums
    cdef const char* x
    cdef Py_ssize_t w
    cdef int first, count, outputs = call.outputs
    cdef const Slide* slide = &call.box.slides[WIDTH]
    # The windows of these pixels are whole, so each is the last one moved on.
    cdef Py_ssize_t whole = divide_up(slide.before, slide.stride) - call.box.first[WIDTH]
    cdef Py_ssize_t end = max(slide.size + slide.before - reach_of(slide, 1), 0) // slide.stride - call.box.first[WIDTH]
    for w in range(call.box.extent[WIDTH]):
        if w and whole < w <= end:
            taps[WIDTH].offset += call.box.output_step[WIDTH]
        else:
            taps[WIDTH] = taps_of(call, WIDTH, w)
        first = 0
        x = image + taps[DEPTH].offset + taps[HEIGHT].offset + taps[WIDTH].offset
        while first + VECTORS * LANES <= outputs and reduction <= MAXIMUM:
            reduce_window(sums, x + first * sizeof(real), taps, VECTORS, LANES, reduction, is_large)
            finish(sums, &stage, row + w, first, 1, VECTORS, LANES)
            first += VECTORS * LANES
        if first + 2 * LANES <= outputs and not is_large:
            reduce_window(sums, x + first * sizeof(real), taps, 2, LANES, reduction, False)
            finish(sums, &stage, row + w, first, 1, 2, LANES)
            first += 2 * LANES
        while first < outputs:
            count = min(outputs - first, <int>LANES)
            reduce_window(sums, x + first * sizeof(real), taps, 1, count, reduction, is_large)
            finish(sums, &stage, row + w, first, 1, 1, count)
            first += LANES


cdef inline void pool_as(const Channelwise* call, Reduction reduction, bint is_large) noexcept nogil:
    cdef const Box* box = &call.box
    cdef Py_ssize_t n, d, h, row = 0
    cdef Taps[4] taps
    taps[WIDTH] = taps_of(call, WIDTH, 0)
    for n in range(box.extent[IMAGE]):
        for d in range(box.extent[DEPTH]):
            for h in range(box.extent[HEIGHT]):
                taps[DEPTH], taps[HEIGHT] = taps_of(call, DEPTH, d), taps_of(call, HEIGHT, h)
                if not taps[DEPTH].count:
                    taps[HEIGHT].count = 0
                pool_row(call, box.patch + n * box.output_step[IMAGE], &taps[0], row, reduction, is_large)
                row += box.extent[WIDTH]


cdef void pool(const Channelwise* call) noexcept nogil:
    cdef const Slide* slides = call.box.slides
    cdef bint is_small = slides[DEPTH].window == 1 and slides[HEIGHT].window * slides[WIDTH].window <= TERMS_A_RUN
    if call.reduction < MAXIMUM and is_small:
        pool_as(call, MEAN, False)
    elif call.reduction < MAXIMUM:
        pool_as(call, MEAN, True)
    elif call.reduction == MAXIMUM and is_small:
        pool_as(call, MAXIMUM, False)
    elif call.reduction == MAXIMUM:
        pool_as(call, MAXIMUM, True)
    elif DOUBLE:
        pool_as(call, SIGNED_MAXIMUM if call.reduction == SIGNED_MAXIMUM else UNSIGNED_MAXIMUM, True)


KERNEL = <uintptr_t>pool
