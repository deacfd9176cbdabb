"""The convolutions' driver. It runs a plain convolution for each *phase* of `conv_transpose`. `conv` has one phase."""
cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport uintptr_t

from pykernels._drivers.channelwise cimport ChannelwiseJob, run_channelwise
from pykernels._drivers.direct cimport run_direct
from pykernels._drivers.gemm cimport GemmDriver, GemmJob
from pykernels._drivers.images cimport Images, open_images, read_slides
from pykernels._drivers.layer cimport LayerCall
from pykernels._drivers.parallel cimport Cost, end_tasks
from pykernels._drivers.views cimport as_tuple
from pykernels._drivers.winograd cimport WinogradJob, run_winograd
from pykernels._kernels.gemm.call cimport Gemm, Multiply
from pykernels._kernels.panels cimport Panels
from pykernels._kernels.windows.call cimport (
    AXES, WEIGHTED_SUM, ChannelwiseKernel, ExactSumsKernel, Slide, WinogradKernel,
)

from collections import namedtuple

ConvKernels = namedtuple("ConvKernels", "channelwise scale_exact_sums winograd multiply")
cdef tuple FORMS = (b"direct", b"channelwise", b"winograd 2x2", b"winograd 4x4")

cdef enum:
    DIRECT, CHANNELWISE, WINOGRAD_2X2, WINOGRAD_4X4

cdef enum:
    MOST_KEPT = 64  # kinds of call, for one set of weights


@cython.final
cdef class Phase:
    """A convolution with these `weights`, which its form reads as `laid_out`.

    It holds neither of the two: each is the call's own weights, or a layout that those keep.
    """

    cdef int form, spatial
    cdef Slide[AXES] slides
    cdef Py_ssize_t groups
    cdef const Panels* weights
    cdef const Panels* laid_out

    def __init__(self, str form, slides, weights, groups, laid_out):
        self.form, self.spatial, self.groups = FORMS.index(form.encode()), len(slides), groups
        self.weights = <const Panels*><uintptr_t>weights._address
        self.laid_out = <const Panels*><uintptr_t>laid_out._address
        read_slides(self.slides, tuple(slides))


@cython.final
cdef class ConvDriver(GemmDriver):
    """`phases_for` takes x's shape and the weights. For the int8 kernel, x's decoder gives steps."""

    cdef ChannelwiseKernel channelwise
    cdef ExactSumsKernel scale_sums
    cdef WinogradKernel winograd
    cdef Multiply multiply
    cdef object phases_for
    cdef int axis

    def __init__(self, name, decoders, accumulator_type, kernel, widen, is_int8, kernels, phases_for, axis):
        super().__init__(name, decoders, accumulator_type, kernel, widen, is_int8, False)
        self.channelwise = <ChannelwiseKernel><uintptr_t>kernels.channelwise
        self.scale_sums = <ExactSumsKernel><uintptr_t>(kernels.scale_exact_sums if is_int8 else 0)
        self.winograd = <WinogradKernel><uintptr_t>kernels.winograd
        self.multiply = <Multiply><uintptr_t>kernels.multiply
        self.phases_for, self.axis = phases_for, axis

    cdef tuple phases_of(self, const LayerCall* call):
        weights, shape = <object>call.weights.owner, as_tuple(call.work.view[0].shape, call.work.view[0].ndim)
        cdef dict kept = weights._phases
        phases = kept.get((self, shape))
        if phases is None:
            if len(kept) >= MOST_KEPT:
                kept.clear()
            phases = kept[self, shape] = tuple(self.phases_for(shape, weights))
        return <tuple>phases

    cdef int run_phase(self, Phase each, Images* images, Gemm* gemm) except -1:
        cdef GemmJob strips
        cdef ChannelwiseJob job
        cdef WinogradJob squares
        cdef Py_ssize_t outputs = each.weights.outputs
        self.open_gemm(gemm, &strips, images.layer, each.laid_out)
        images.size = self.real_bytes if not self.scale_sums else 1 if each.form == DIRECT else sizeof(float)
        if each.form == DIRECT:
            return run_direct(&strips, gemm, images, each.slides, each.groups, outputs // each.groups)
        if each.form != CHANNELWISE:
            squares.strips, squares.images, squares.kernel = strips, images, self.winograd
            squares.call.side = 2 if each.form == WINOGRAD_2X2 else 4
            squares.call.weights, squares.call.multiply = each.weights, self.multiply
            return run_winograd(&squares, gemm, each.slides)
        job.images, job.kernel, job.sum_bytes = images, self.channelwise, self.real_bytes
        job.scale_sums, job.weight_scales, job.bias = self.scale_sums, each.weights.scale, &gemm.bias
        job.call.reduction, job.call.weights = WEIGHTED_SUM, each.laid_out
        job.call.group_inputs, job.call.group_outputs = each.weights.shape[1], outputs // each.groups
        return run_channelwise(&job, each.slides, outputs)

    cdef int drive(self, LayerCall* call) except -1:
        # Finding the phases may run Python code, which on a small stack has no room below the frame of `run_phases`.
        return self.run_phases(call, self.phases_of(call))

    cdef int run_phases(self, LayerCall* call, tuple phases) except -1:
        cdef Cost* planned = call.threads.planned
        cdef Cost most = Cost(FORMS[(<Phase>phases[0]).form], 1, 0)
        cdef Images images
        cdef Gemm gemm
        cdef int status = 0
        open_images(&images, self, call, self.axis, (<Phase>phases[0]).spatial)
        gemm.x = images.x
        self.open_along(&gemm.bias, call, 2, &images.axes[images.outer + AXES], 1)
        for each in phases:
            status |= self.run_phase(<Phase>each, &images, &gemm)
            end_tasks(&call.threads)
            PyErr_CheckSignals()
            if planned:
                most.threads = max(most.threads, planned.threads)
                most.scratch_bytes = max(most.scratch_bytes, planned.scratch_bytes)
        if planned:
            planned[0] = most
        return status
