"""Pools, and convolutions that are depthwise or have small groups. The lanes of a vector are a pixel's outputs."""
from libc.stdint cimport uintptr_t

from pykernels._kernels.chunks.access cimport for_each
from pykernels._kernels.gemm.output cimport finish
from pykernels._kernels.panels cimport PANEL
from pykernels._kernels.simd.shuffle cimport MOST_LANES, word
from pykernels._kernels.simd.simd cimport DOUBLE, LANES, real, splat, vec
from pykernels._kernels.windows.call cimport (
    DEPTH, HEIGHT, IMAGE, MAXIMUM, MEAN, MEAN_WITH_PADDING, SIGNED_MAXIMUM, TAPS_A_LINE, UNSIGNED_MAXIMUM, WEIGHTED_SUM,
    WIDTH, Box, Channelwise, ExactSums, Line, Reduction, Slide, reach_of, taps_before, window_start,
)
from pykernels._kernels.windows.lines cimport PIXELS, Aside, Variant, Walk, reduce_windows


cdef struct Pixels:
    # Some neighbours in a row of the box, and the task's outputs from `first` to `stop`.
    const Channelwise* call
    Walk walk
    Py_ssize_t row          # the first pixel's, in the stage's planes
    Py_ssize_t first, stop
    Py_ssize_t channel      # that output `first` reads first, counted from the patch's first
    real divisors[PIXELS]


cdef inline void divide_sum(int p, vec* sums, const real* divisors) noexcept nogil:
    sums[p] = sums[p] / splat(divisors[p])


cdef inline void finish_pixel(int p, vec* sums, const Pixels* pixels, int first, int outputs) noexcept nogil:
    if p < pixels.walk.pixels:
        finish(sums + p, &pixels.call.stage, pixels.row + p, first, 1, 1, outputs)


cdef inline void make_vectors(const Pixels* pixels, Py_ssize_t first, Py_ssize_t stop, Variant v) noexcept nogil:
    cdef const Channelwise* call = pixels.call
    cdef Walk walk = pixels.walk
    cdef vec[PIXELS] sums
    cdef Aside aside
    cdef size_t output
    while first < stop:
        walk.offset = pixels.walk.offset + (pixels.channel + first - pixels.first) * sizeof(real)
        if not v.permutes:
            walk.inputs = walk.outputs = min(stop - first, <Py_ssize_t>LANES)
        if v.reduction == WEIGHTED_SUM:
            output = call.first_output + first
            walk.weights = call.weights.data + output // PANEL * call.weights.panel_bytes + output % PANEL * sizeof(real)
        reduce_windows(sums, &walk, &aside, v)
        if v.reduction == MEAN:
            for_each(v.pixels, divide_sum, &sums[0], &pixels.divisors[0])
        if not v.checks or walk.pixels == v.pixels and walk.outputs == LANES:
            finish(sums, &call.stage, pixels.row, first, v.pixels, 1, LANES)
        else:
            for_each(v.pixels, finish_pixel, &sums[0], pixels, first, walk.outputs)
        first += LANES


cdef inline void make_pixels_as(const Pixels* pixels, bint is_inside, Reduction reduction) noexcept nogil:
    cdef Py_ssize_t unchecked = pixels.stop & -LANES if is_inside else 0
    if pixels.walk.pixels == 1:
        make_vectors(pixels, 0, pixels.stop, Variant(reduction, 1, True, False))
    else:
        make_vectors(pixels, 0, unchecked, Variant(reduction, PIXELS, False, False))
        make_vectors(pixels, unchecked, pixels.stop, Variant(reduction, PIXELS, True, False))


cdef void make_sums(const Pixels* pixels, bint is_inside) noexcept nogil:
    make_pixels_as(pixels, is_inside, WEIGHTED_SUM)


cdef void make_group_sums(const Pixels* pixels, bint is_inside) noexcept nogil:
    if is_inside and pixels.walk.inputs == pixels.walk.outputs == LANES:
        make_vectors(pixels, pixels.first, pixels.stop, Variant(WEIGHTED_SUM, PIXELS, False, True))
    else:
        make_vectors(pixels, pixels.first, pixels.stop, Variant(WEIGHTED_SUM, PIXELS, True, True))


cdef void make_means(const Pixels* pixels, bint is_inside) noexcept nogil:
    make_pixels_as(pixels, is_inside, MEAN)


cdef void make_maxima(const Pixels* pixels, bint is_inside) noexcept nogil:
    make_pixels_as(pixels, is_inside, MAXIMUM)


cdef void make_integer_maxima(const Pixels* pixels, bint _is_inside) noexcept nogil:
    if DOUBLE and pixels.call.reduction == SIGNED_MAXIMUM:
        make_vectors(pixels, 0, pixels.stop, Variant(SIGNED_MAXIMUM, 1, True, False))
    elif DOUBLE:
        make_vectors(pixels, 0, pixels.stop, Variant(UNSIGNED_MAXIMUM, 1, True, False))

ctypedef void (*MakePixels)(const Pixels* pixels, bint is_inside) noexcept nogil


cdef inline Py_ssize_t count_taps(const Channelwise* call, int axis, Py_ssize_t index) noexcept nogil:
    # Those that a mean divides by.
    cdef const Slide* slide = &call.box.slides[axis]
    index += call.box.first[axis]
    if call.reduction == MEAN_WITH_PADDING:
        return taps_before(slide, index, slide.size + slide.after)
    return taps_before(slide, index, slide.size) - taps_before(slide, index, 0)


cdef Py_ssize_t list_lines(const Channelwise* call, const char* x, Py_ssize_t d, Py_ssize_t h) noexcept nogil:
    # Those of one row of the box that are no padding. Returns their number.
    cdef const Box* box = &call.box
    cdef const Slide* deep = &box.slides[DEPTH]
    cdef const Slide* high = &box.slides[HEIGHT]
    cdef const Slide* wide = &box.slides[WIDTH]
    cdef Line* line = call.lines
    cdef Py_ssize_t i, j, k, channel, tap, in_run = 0
    d, h = box.first[DEPTH] + d, box.first[HEIGHT] + h
    for i in range(taps_before(deep, d, 0), taps_before(deep, d, deep.size)):
        for j in range(taps_before(high, h, 0), taps_before(high, h, high.size)):
            for channel in range(call.group_inputs):
                for k from 0 <= k < wide.window by TAPS_A_LINE:
                    tap = (i * high.window + j) * wide.window + k
                    line.x = x + i * box.tap_step[DEPTH] + j * box.tap_step[HEIGHT] + k * box.tap_step[WIDTH]
                    line.x += channel * sizeof(real)
                    line.weights = (tap * call.group_inputs + channel) * PANEL * sizeof(real)
                    line.entry, line.taps = k * wide.dilation, min(wide.window - k, <Py_ssize_t>TAPS_A_LINE)
                    line.starts_run = in_run + line.taps > TAPS_A_LINE
                    in_run = line.taps if line.starts_run else in_run + line.taps
                    line += 1
    return line - call.lines


cdef inline void make_row(Pixels* pixels, MakePixels make, Py_ssize_t taps_across) noexcept nogil:
    cdef const Box* box = &pixels.call.box
    cdef const Slide* slide = &box.slides[WIDTH]
    cdef Walk* walk = &pixels.walk
    cdef Py_ssize_t end, done = 0
    cdef int p
    while done < box.extent[WIDTH]:
        walk.pixels = min(box.extent[WIDTH] - done, <Py_ssize_t>PIXELS)
        if make == make_integer_maxima or walk.pixels == 2:
            walk.pixels = 1
        walk.start, walk.offset = window_start(slide, box.first[WIDTH] + done), done * walk.output_step
        end = walk.start + reach_of(slide, walk.pixels)
        walk.stop = max(min(end, slide.size), 0)
        if make == make_means:
            for p in range(PIXELS):
                pixels.divisors[p] = taps_across * count_taps(pixels.call, WIDTH, done + min(p, walk.pixels - 1))
        make(pixels, walk.pixels == PIXELS and walk.start >= 0 and end <= slide.size)
        done, pixels.row = done + walk.pixels, pixels.row + walk.pixels


cdef void make_box(Pixels* pixels, MakePixels make) noexcept nogil:
    cdef const Channelwise* call = pixels.call
    cdef const Box* box = &call.box
    cdef Py_ssize_t n, d, h
    pixels.row = 0
    for n in range(box.extent[IMAGE]):
        for d in range(box.extent[DEPTH]):
            for h in range(box.extent[HEIGHT]):
                x = box.patch + n * box.output_step[IMAGE] + d * box.output_step[DEPTH] + h * box.output_step[HEIGHT]
                pixels.walk.line_count = list_lines(call, x, d, h)
                make_row(pixels, make, count_taps(call, DEPTH, d) * count_taps(call, HEIGHT, h))


cdef void make_groups(Pixels* pixels) noexcept nogil:
    # A vector takes as many outputs as have their first inputs within one vector of x.
    cdef const Channelwise* call = pixels.call
    cdef word[MOST_LANES] lanes
    cdef Py_ssize_t group, lane, output = call.first_output
    cdef int count
    pixels.walk.lanes = lanes
    while output < call.first_output + call.outputs:
        group, count = output // call.group_outputs, 0
        for lane in range(LANES):
            lanes[lane] = 0
        while count < min(LANES - output % LANES, call.first_output + call.outputs - output):
            lane = ((output + count) // call.group_outputs - group) * call.group_inputs
            if lane >= LANES:
                break
            lanes[count], count = lane, count + 1
        pixels.channel = (group - call.first_output // call.group_outputs) * call.group_inputs
        pixels.walk.inputs = min(call.channels - pixels.channel - call.group_inputs + 1, <Py_ssize_t>LANES)
        pixels.first, pixels.walk.outputs = output - call.first_output, count
        pixels.stop, output = pixels.first + count, output + count
        make_box(pixels, make_group_sums)


cdef void channelwise(const Channelwise* call) noexcept nogil:
    cdef const Slide* slide = &call.box.slides[WIDTH]
    cdef Pixels pixels
    cdef Walk* walk = &pixels.walk
    pixels.call, pixels.first, pixels.stop, pixels.channel = call, 0, call.outputs, 0
    walk.lines, walk.weight_step = call.lines, call.group_inputs * PANEL * sizeof(real)
    walk.tap_step, walk.output_step = call.box.tap_step[WIDTH], call.box.output_step[WIDTH]
    walk.stride, walk.dilation, walk.overlap_stride = slide.stride, slide.dilation, 0
    if slide.dilation == 1 and slide.stride <= 2 and walk.output_step == slide.stride * walk.tap_step:
        walk.overlap_stride = slide.stride
    if call.group_inputs > 1 or call.group_outputs > 1:
        make_groups(&pixels)
    elif call.reduction == WEIGHTED_SUM:
        make_box(&pixels, make_sums)
    elif call.reduction < MAXIMUM:
        make_box(&pixels, make_means)
    else:
        make_box(&pixels, make_maxima if call.reduction == MAXIMUM else make_integer_maxima)


cdef void scale_exact_sums(const ExactSums* given) noexcept nogil:
    cdef ExactSums call = given[0]
    cdef Py_ssize_t i, first
    for first from 0 <= first < call.rows * call.outputs by call.outputs:
        if call.to_float64:
            for i in range(call.outputs):
                (<double*>call.to)[first + i] = (call.sums[first + i] + call.bias[i]) * call.scale[i]
        else:
            for i in range(call.outputs):
                (<float*>call.to)[first + i] = (call.sums[first + i] + call.bias[i]) * call.scale[i]


KERNEL, SCALE_EXACT_SUMS = <uintptr_t>channelwise, <uintptr_t>scale_exact_sums
