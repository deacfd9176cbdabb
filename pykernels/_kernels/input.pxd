# An operand that a layer's kernels read themselves, in any type and layout. A *row* runs along its last axis.
from libc.stdint cimport int64_t
from libc.string cimport memset

from pykernels._arrays.axes cimport MAX_DIMS


cdef struct Row:
    const char* data
    Py_ssize_t channel  # which scale and zero point it has, unless those vary along the row


cdef struct Input:
    const char* data
    int ndim                      # 0 if the operand is missing
    int code                      # of the stored type
    bint is_aligned
    bint is_plain                 # its rows are contiguous, aligned, in this machine's byte order, and not quantized
    bint is_copied                # decoding only copies it
    bint is_real                  # both of those, so kernels can use its rows where they lie
    const float* scales           # NULL unless it is quantized
    const int64_t* zeros
    int channel_axis              # or -1 where one scale serves all
    Py_ssize_t shape[MAX_DIMS]
    Py_ssize_t strides[MAX_DIMS]  # zero along axes of length 1, so that those broadcast
    # Writes the real values `first` to `first + count` of `rows` rows, which follow each other along `axis`. They get
    # the type that the driver chose, and lie `pitch` bytes apart. The last two fields are for this function alone.
    void (*decode)(
        const Input* x, Row row, int axis, Py_ssize_t rows, Py_ssize_t first, Py_ssize_t count, void* to,
        Py_ssize_t pitch,
    ) noexcept nogil
    const void* decoder
    const char* parts[2]


cdef inline Row first_row(const Input* x) noexcept nogil:
    return Row(x.data, 0)


cdef inline Row moved(const Input* x, Row row, int axis, Py_ssize_t count) noexcept nogil:
    return Row(row.data + count * x.strides[axis], row.channel + count if axis == x.channel_axis else row.channel)


cdef inline void decode_row(const Input* x, Row row, Py_ssize_t first, Py_ssize_t count, void* to) noexcept nogil:
    x.decode(x, row, 0, 1, first, count, to, 0)


cdef inline void decode_padded(
    const Input* x, Row row, Py_ssize_t first, Py_ssize_t count, void* to, Py_ssize_t room, Py_ssize_t size
) noexcept nogil:
    # Zeros follow the values, until there are `room` items of `size` bytes.
    decode_row(x, row, first, count, to)
    if count < room:
        memset(<char*>to + count * size, 0, (room - count) * size)


cdef inline char* take(char** free, Py_ssize_t nbytes) noexcept nogil:
    # The next whole cache lines of a thread's scratch.
    free[0] += (nbytes + 63) & ~63
    return free[0] - ((nbytes + 63) & ~63)
