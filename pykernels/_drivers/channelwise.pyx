"""The driver of pools, and of convolutions that are depthwise or have small groups. A task is a box of some outputs."""
cimport cython
from libc.stdint cimport uint8_t, uintptr_t

from pykernels._arrays.axes cimport divide_up
from pykernels._drivers.images cimport (
    choose_box, count_pixels, count_taps, find_patch, lay_out_images, open_box, open_images, patch_bytes, read_slides,
)
from pykernels._drivers.layer cimport Driver, LayerCall, estimate_nanoseconds, run_epilogue, set_tiles
from pykernels._drivers.layout cimport Layout
from pykernels._drivers.parallel cimport run_tasks
from pykernels._drivers.stage cimport open_stage
from pykernels._drivers.tile cimport Worker, advance, fetch_tile, put_tile, seek, start_worker
from pykernels._drivers.views cimport as_tuple
from pykernels._kernels.gemm.call cimport only_storing
from pykernels._kernels.input cimport Row, decode_row, first_row, take
from pykernels._kernels.panels cimport PANEL
from pykernels._kernels.windows.call cimport (
    AXES, DEPTH, HEIGHT, IMAGE, TERMS_A_RUN, WEIGHTED_SUM, WIDTH, ExactSums, Line, Reduction,
)
from pykernels._runtime.machine cimport want_mode

from .._errors import UnsupportedError

REDUCTIONS = "weighted sum", "mean", "mean with padding", "maximum", "signed maximum", "unsigned maximum"

cdef enum:
    BOX_ITEMS = 1 << 15    # of the result
    MOST_TERMS = 1 << 24   # in a task, so that Ctrl-C is seen in time
    MOST_OUTPUTS = 1024
    FEW_OUTPUTS = 64       # whose weights and rows of x stay in the L1 cache under a large window
    SMALL_WINDOW = 9


cdef struct Scratch:
    char* patch
    Line* lines
    char* accumulator
    float* exact_sums
    double* bias
    double* scale


cdef char* share_out(const ChannelwiseJob* job, Scratch* scratch, char* free) noexcept nogil:
    # Returns the end of a thread's scratch, which starts with the epilogue's.
    cdef const Layout* layout = &job.images.layer.layout
    cdef const Slide* slides = job.images.slides
    cdef Py_ssize_t outputs = layout.box[layout.ndim - 1]
    cdef Py_ssize_t lines = slides[DEPTH].window * slides[HEIGHT].window * divide_up(slides[WIDTH].window, TERMS_A_RUN)
    lines *= job.call.group_inputs if job.call.reduction == WEIGHTED_SUM else 0
    free += layout.scratch_bytes
    scratch.patch = take(&free, patch_bytes(job.images, job.channels))
    scratch.lines = <Line*>take(&free, lines * sizeof(Line))
    scratch.accumulator = take(&free, job.pixels * outputs * job.sum_bytes)
    if job.scale_sums:
        scratch.exact_sums = <float*>take(&free, job.pixels * outputs * sizeof(float))
        scratch.bias, scratch.scale = <double*>take(&free, outputs * 8), <double*>take(&free, outputs * 8)
    return free


cdef void scale_images(const ChannelwiseJob* job, const Channelwise* call, Row row, Scratch* scratch) noexcept nogil:
    cdef const Input* x = &job.images.x
    cdef Py_ssize_t n, i, pixels = call.box.extent[DEPTH] * call.box.extent[HEIGHT] * call.box.extent[WIDTH]
    cdef ExactSums sums = ExactSums(
        scratch.exact_sums, scratch.accumulator, job.sum_bytes == 8, pixels, call.outputs, scratch.bias, scratch.scale
    )
    cdef double scale
    for i in range(call.outputs):
        scratch.bias[i] = 0
    if job.bias.ndim:
        decode_row(job.bias, first_row(job.bias), call.first_output, call.outputs, scratch.bias)
    for n in range(call.box.extent[IMAGE]):
        scale = x.scales[row.channel + n * (x.channel_axis == job.images.outer)] if x.scales else 1
        for i in range(call.outputs):
            scratch.scale[i] = job.weight_scales[call.first_output + i] * scale
        job.scale_sums(&sums)
        sums.sums, sums.to = sums.sums + pixels * call.outputs, sums.to + pixels * call.outputs * job.sum_bytes


cdef int run_box(const ChannelwiseJob* job, Worker* w, Scratch* scratch) noexcept nogil:
    cdef Channelwise call = job.call
    cdef Row row = open_box(&call.box, job.images, w)
    call.first_output, call.outputs, call.lines = w.index[w.layout.cut], w.width, scratch.lines
    cdef Py_ssize_t first = call.first_output // call.group_outputs * call.group_inputs
    call.channels = divide_up(call.first_output + call.outputs, call.group_outputs) * call.group_inputs - first
    find_patch(&call.box, job.images, row, first, call.channels, scratch.patch, True)
    if job.images.in_place:
        call.channels = job.images.x.shape[job.images.x.ndim - 1] - first
    if not job.scale_sums and open_stage(&call.stage, w):
        job.kernel(&call)
        put_tile(w, True)
        return 0
    call.stage = only_storing(<char*>scratch.exact_sums if job.scale_sums else scratch.accumulator, 0)
    call.stage.out.pitch = call.outputs * job.images.size
    job.kernel(&call)
    if job.scale_sums:
        scale_images(job, &call, row, scratch)
    w.plane[job.images.layer.accumulator].pitch = call.outputs * job.sum_bytes
    return run_epilogue(w, job.images.layer, scratch.accumulator)


cdef int run_boxes(void* given, Py_ssize_t first, Py_ssize_t stop, uint8_t[::1] memory) noexcept nogil:
    cdef const ChannelwiseJob* job = <const ChannelwiseJob*>given
    cdef Scratch scratch
    cdef Worker w
    cdef int status = 0
    start_worker(&w, &job.images.layer.tiles, memory)
    share_out(job, &scratch, <char*>&memory[0])
    seek(&w, w.layout.kept, first)
    for _ in range(stop - first):
        fetch_tile(&w)
        want_mode(&w.mode, False)
        status |= run_box(job, &w, &scratch)
        advance(&w, w.layout.kept)
    return status


cdef int run_channelwise(ChannelwiseJob* job, const Slide* slides, Py_ssize_t outputs) except -1:
    """The caller has set the job up to its bias, and the size of the images' items."""
    cdef Images* images = job.images
    cdef LayerCall* layer = images.layer
    cdef Py_ssize_t terms = count_taps(slides) * job.call.group_inputs
    cdef Py_ssize_t most = MOST_OUTPUTS if terms <= SMALL_WINDOW or job.call.reduction != WEIGHTED_SUM else FEW_OUTPUTS
    cdef Scratch scratch
    lay_out_images(images, slides, 1, outputs)
    images.in_place, images.pads = images.x.is_real, False
    if not images.in_place:  # so that a patch is high, and few of its rows are copied twice
        most = FEW_OUTPUTS if terms <= BOX_ITEMS // PANEL else PANEL
    most = min(divide_up(outputs, divide_up(outputs, most)) + PANEL - 1 & -PANEL, outputs)
    layer.layout.box[layer.layout.ndim - 1] = most
    job.channels = (divide_up(most, job.call.group_outputs) + (job.call.group_outputs > 1)) * job.call.group_inputs
    cdef double items = count_pixels(images) * outputs
    cdef double nanoseconds = items * layer.epilogue.nanoseconds + estimate_nanoseconds(items * terms, items * 4)
    job.pixels = choose_box(images, min(<Py_ssize_t>BOX_ITEMS, MOST_TERMS // terms) // most, job.channels, nanoseconds)
    cdef Py_ssize_t tasks = set_tiles(layer, 0), scratch_bytes = share_out(job, &scratch, NULL) - <char*>NULL
    return run_tasks(&layer.threads, run_boxes, job, tasks, nanoseconds, scratch_bytes)


@cython.final
cdef class PoolDriver(Driver):
    """`slides_for` takes x's shape. If it `keeps_scales`, the result has x's `QuantType`."""

    cdef ChannelwiseKernel kernel
    cdef Reduction reduction
    cdef object slides_for
    cdef int axis
    cdef bint keeps_scales

    def __init__(self, reduction, decoder, accumulator_type, uintptr_t kernel, slides_for, axis, keeps_scales):
        super().__init__(f"pool({accumulator_type})", [decoder], accumulator_type)
        self.kernel, self.reduction = <ChannelwiseKernel>kernel, REDUCTIONS.index(reduction)
        self.slides_for, self.axis, self.keeps_scales = slides_for, axis, keeps_scales

    cdef int drive(self, LayerCall* call) except -1:
        cdef tuple spatial = self.slides_for(as_tuple(call.work.view[0].shape, call.work.view[0].ndim))
        cdef Slide[AXES] slides
        cdef Images images
        cdef ChannelwiseJob job
        read_slides(slides, spatial)
        open_images(&images, self, call, self.axis, len(spatial))
        if self.keeps_scales and images.outer < images.x.channel_axis < images.outer + AXES:
            raise UnsupportedError("x has its scales along an axis that is pooled: pass dtype= for the result's type")
        job.images, job.kernel, job.scale_sums, job.call.reduction = &images, self.kernel, NULL, self.reduction
        job.call.group_inputs = job.call.group_outputs = 1
        job.sum_bytes = images.size = self.real_bytes
        return run_channelwise(&job, slides, images.x.shape[images.x.ndim - 1])
