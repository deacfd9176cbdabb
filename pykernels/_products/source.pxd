# An operand of a layer, in any type and layout. The kernels read it in place, a row at a time.
from libc.stdint cimport int64_t

from pykernels._drivers.work cimport MAX_DIMS


cdef struct Source:
    const char* data          # NULL for a `Spec`
    int ndim
    int code
    bint swapped
    bint aligned
    const float* scales       # NULL unless it is quantized
    const int64_t* zeros
    int channel_axis          # or -1
    Py_ssize_t shape[MAX_DIMS]
    Py_ssize_t strides[MAX_DIMS]


cdef struct Row:
    const char* data
    double scale
    double zero


cdef inline Row first_row(const Source* x) noexcept nogil:
    if x.scales and x.channel_axis < 0:
        return Row(x.data, x.scales[0], x.zeros[0])
    return Row(x.data, 1, 0)


cdef inline Row moved(const Source* x, Row row, int axis, Py_ssize_t index) noexcept nogil:
    # `row` is the first along that axis.
    row.data += index * x.strides[axis]
    if axis == x.channel_axis:
        row.scale, row.zero = x.scales[index], x.zeros[index]
    return row


cdef inline char* take(char** free, Py_ssize_t nbytes) noexcept nogil:
    # The next whole cache lines of a thread's scratch.
    free[0] += (nbytes + 63) & ~63
    return free[0] - ((nbytes + 63) & ~63)
