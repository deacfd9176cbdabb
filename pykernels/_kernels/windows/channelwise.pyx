"""Convolutions that are depthwise or have small groups. The lanes of a vector are a pixel's outputs."""
from libc.stdint cimport uintptr_t

from pykernels._kernels.gemm.call cimport OutputStage
from pykernels._kernels.gemm.output cimport finish_some
from pykernels._kernels.panels cimport PANEL, Panels
from pykernels._kernels.simd.shuffle cimport MOST_LANES, word
from pykernels._kernels.simd.simd cimport LANES, real, vec
from pykernels._kernels.windows.call cimport (
    DEPTH, HEIGHT, IMAGE, TERMS_A_RUN, WIDTH, Box, Channelwise, ExactSums, Line, Slide, reach_of, taps_before,
    window_start,
)
from pykernels._kernels.windows.lines cimport PIXELS, Variant, Walk, sum_windows


cdef enum:
    GROUP_RUN = 36  # terms. Plain NumPy adds a group's few channels apart, so longer runs would err twice as much


cdef struct PixelRow:
    # One row of the box's pixels, with the task's outputs from `first` to `stop`.
    const Channelwise* call
    Walk walk
    Py_ssize_t pixel    # the first pixel's row in the stage's planes
    Py_ssize_t first, stop
    Py_ssize_t channel  # the first that output `first` reads, counted within the patch
    int quick_taps      # the window's width, or 0 if no quick variant may serve


cdef inline void make_pixels(
    const PixelRow* row, Walk* walk, const OutputStage* stage, Py_ssize_t done, Py_ssize_t first, Py_ssize_t stop,
    Variant v,
) noexcept nogil:
    cdef const Panels* weights = row.call.weights
    cdef vec[PIXELS] sums
    cdef Py_ssize_t at, pixel = row.pixel + done
    cdef int used = walk.pixels if v.checks else PIXELS
    cdef size_t output = row.call.first_output + first
    walk.offset = done * walk.output_step + (row.channel + first - row.first) * sizeof(real)
    for at from first <= at < stop by LANES:
        walk.weights = weights.data + output // PANEL * weights.panel_bytes + output % PANEL * sizeof(real)
        if not v.permutes:
            walk.inputs = walk.outputs = min(stop - at, <Py_ssize_t>LANES)
        sum_windows(sums, walk, v)
        finish_some(sums, stage, pixel, at, PIXELS, used, 1, LANES if v.taps else walk.outputs)
        output, walk.offset = output + LANES, walk.offset + sizeof(vec)


cdef inline Py_ssize_t make_vectors(
    const PixelRow* row, Py_ssize_t first, bint permutes, int taps, int stride
) noexcept nogil:
    # From output `first` on. Returns where it stopped, since a quick variant leaves the last part of a vector.
    cdef Slide slide = row.call.box.slides[WIDTH]  # copies, which no store can change
    cdef OutputStage stage = row.call.stage
    cdef Walk walk = row.walk
    cdef Py_ssize_t done, width = row.call.box.extent[WIDTH], stop = row.stop - (row.stop - first) % LANES * (taps > 0)
    walk.start = window_start(&slide, row.call.box.first[WIDTH])
    for done from 0 <= done < width by PIXELS:
        if taps and done + PIXELS <= width and 0 <= walk.start <= slide.size - (PIXELS - 1) * stride - taps:
            make_pixels(row, &walk, &stage, done, first, stop, Variant(permutes, taps, stride, False))
        else:
            walk.pixels = min(width - done, <Py_ssize_t>PIXELS)
            walk.stop = max(min(walk.start + reach_of(&slide, walk.pixels), slide.size), 0)
            make_pixels(row, &walk, &stage, done, first, stop, Variant(permutes, taps, stride, True))
        walk.start += PIXELS * slide.stride
    return stop


cdef inline Py_ssize_t make_if_quick(const PixelRow* row, bint permutes, int taps, int stride) noexcept nogil:
    # Returns how many outputs it made.
    if row.quick_taps != taps or row.walk.overlap_stride != stride or row.stop - row.first < LANES:
        return 0
    return make_vectors(row, row.first, permutes, taps, stride) - row.first


cdef void make_depthwise_row(const PixelRow* row) noexcept nogil:
    cdef Py_ssize_t first = make_if_quick(row, False, 3, 1) + make_if_quick(row, False, 3, 2)
    first += make_if_quick(row, False, 5, 1) + make_if_quick(row, False, 7, 1)
    if first < row.stop:
        make_vectors(row, first, False, 0, 0)


cdef void make_grouped_row(const PixelRow* row) noexcept nogil:
    cdef bint is_whole = row.walk.inputs == LANES
    if not (is_whole and make_if_quick(row, True, 3, 1) + make_if_quick(row, True, 3, 2)):
        make_vectors(row, row.first, True, 0, 0)


cdef Py_ssize_t list_lines(const Channelwise* call, const char* x, Py_ssize_t d, Py_ssize_t h) noexcept nogil:
    # Lists the lines of one row's windows that are no padding, and returns their number.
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
                for k from 0 <= k < wide.window by TERMS_A_RUN:
                    tap = (i * high.window + j) * wide.window + k
                    line.x = x + i * box.tap_step[DEPTH] + j * box.tap_step[HEIGHT] + k * box.tap_step[WIDTH]
                    line.x += channel * sizeof(real)
                    line.weights = (tap * call.group_inputs + channel) * PANEL * sizeof(real)
                    line.entry, line.taps = k * wide.dilation, min(wide.window - k, <Py_ssize_t>TERMS_A_RUN)
                    line.starts_run = in_run + line.taps > (GROUP_RUN if call.group_inputs > 1 else TERMS_A_RUN)
                    in_run = line.taps if line.starts_run else in_run + line.taps
                    line += 1
    return line - call.lines


cdef void make_box(PixelRow* row, void (*make_row)(const PixelRow* row) noexcept nogil) noexcept nogil:
    cdef const Box* box = &row.call.box
    cdef Py_ssize_t n, d, h
    row.pixel = 0
    for n in range(box.extent[IMAGE]):
        for d in range(box.extent[DEPTH]):
            for h in range(box.extent[HEIGHT]):
                x = box.patch + n * box.output_step[IMAGE] + d * box.output_step[DEPTH] + h * box.output_step[HEIGHT]
                row.walk.line_count = list_lines(row.call, x, d, h)
                make_row(row)
                row.pixel += box.extent[WIDTH]


cdef void make_groups(PixelRow* row) noexcept nogil:
    # A vector takes as many outputs as have their first inputs within one vector of x.
    cdef const Channelwise* call = row.call
    cdef word[MOST_LANES] lanes
    cdef Py_ssize_t group, lane, output = call.first_output
    cdef int count
    row.walk.lanes = lanes
    while output < call.first_output + call.outputs:
        group, count = output // call.group_outputs, 0
        for lane in range(LANES):
            lanes[lane] = 0
        while count < min(LANES - output % LANES, call.first_output + call.outputs - output):
            lane = ((output + count) // call.group_outputs - group) * call.group_inputs
            if lane >= LANES:
                break
            lanes[count], count = lane, count + 1
        row.channel = (group - call.first_output // call.group_outputs) * call.group_inputs
        row.walk.inputs = min(call.channels - row.channel - call.group_inputs + 1, <Py_ssize_t>LANES)
        row.first, row.walk.outputs = output - call.first_output, count
        row.stop, output = row.first + count, output + count
        make_box(row, make_grouped_row)


cdef void channelwise(const Channelwise* call) noexcept nogil:
    cdef const Slide* slide = &call.box.slides[WIDTH]
    cdef Py_ssize_t lines = call.box.slides[DEPTH].window * call.box.slides[HEIGHT].window
    cdef PixelRow row
    cdef Walk* walk = &row.walk
    row.call, row.first, row.stop, row.channel = call, 0, call.outputs, 0
    row.quick_taps = slide.window if lines * slide.window <= TERMS_A_RUN else 0
    walk.lines, walk.weight_step = call.lines, call.group_inputs * PANEL * sizeof(real)
    walk.tap_step, walk.output_step = call.box.tap_step[WIDTH], call.box.output_step[WIDTH]
    walk.stride, walk.dilation, walk.overlap_stride = slide.stride, slide.dilation, 0
    if slide.dilation == 1 and slide.stride <= 2 and walk.output_step == slide.stride * walk.tap_step:
        walk.overlap_stride = slide.stride
    if call.group_inputs > 1 or call.group_outputs > 1:
        make_groups(&row)
    else:
        make_box(&row, make_depthwise_row)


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
