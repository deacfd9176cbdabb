from pykernels._drivers.images cimport Images
from pykernels._kernels.input cimport Input
from pykernels._kernels.windows.call cimport Channelwise, ChannelwiseKernel, ExactSumsKernel, Slide


cdef struct ChannelwiseJob:
    Images* images
    ChannelwiseKernel kernel
    Channelwise call             # with all that is the same for every box
    int sum_bytes                # of the accumulator
    # For exact sums of 8-bit operands, which the kernel makes in steps. Otherwise the first is NULL.
    ExactSumsKernel scale_sums
    const float* weight_scales
    const Input* bias
    Py_ssize_t pixels, channels  # of a box and of its patch, at most


cdef int run_channelwise(ChannelwiseJob* job, const Slide* slides, Py_ssize_t outputs) except -1
