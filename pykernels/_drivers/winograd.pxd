from pykernels._drivers.gemm cimport GemmJob
from pykernels._drivers.images cimport Images
from pykernels._kernels.gemm.call cimport Gemm
from pykernels._kernels.windows.call cimport Slide, Winograd, WinogradKernel


cdef struct WinogradJob:
    GemmJob strips  # comes first, so that its address is this structure's
    Images* images
    WinogradKernel kernel
    Winograd call   # with all that is the same for every box
    Py_ssize_t squares


cdef int run_winograd(WinogradJob* job, Gemm* gemm, const Slide* slides) except -1
