from pykernels._drivers.gemm cimport GemmJob
from pykernels._drivers.images cimport Images
from pykernels._kernels.gemm.call cimport Gemm
from pykernels._kernels.windows.call cimport Slide


cdef int run_direct(
    const GemmJob* strips, Gemm* gemm, Images* images, const Slide* slides, Py_ssize_t groups, Py_ssize_t outputs
) except -1
