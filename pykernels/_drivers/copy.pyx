# distutils: extra_compile_args = -O3
"""Copies between a box of a strided array and a packed tile. The compiler vectorizes the loops."""
from libc.stdint cimport uint8_t
from libc.string cimport memcpy

from pykernels._arrays.axes cimport MAX_DIMS
from pykernels._kernels.simd.simd cimport transpose4


cdef extern from *:
    """
    typedef uint16_t pk_loose16 __attribute__((aligned(1)));
    typedef uint32_t pk_loose32 __attribute__((aligned(1)));
    typedef uint64_t pk_loose64 __attribute__((aligned(1)));
    """
    ctypedef unsigned short loose16 "pk_loose16"  # at any address
    ctypedef unsigned int loose32 "pk_loose32"
    ctypedef unsigned long long loose64 "pk_loose64"

ctypedef fused item:
    uint8_t
    loose16
    loose32
    loose64


cdef inline void copy_every(item* to, const item* source, Py_ssize_t every, Py_ssize_t count) noexcept nogil:
    # `every` is a constant.
    cdef Py_ssize_t i
    for i in range(count):
        to[i] = source[i * every]


cdef void copy_line(
    item* to, Py_ssize_t to_stride, const item* source, Py_ssize_t stride, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t i, size = sizeof(item)
    cdef item[4] held
    if to_stride == size and stride == -size:
        copy_every(to, source, -1, count)
    elif to_stride == -size and stride == size:
        copy_every(to - (count - 1), source + (count - 1), -1, count)
    elif to_stride == size and stride == 2 * size:
        copy_every(to, source, 2, count)
    else:
        while count >= 4:
            for i in range(4):
                held[i] = (<const item*>(<const char*>source + i * stride))[0]
            for i in range(4):
                (<item*>(<char*>to + i * to_stride))[0] = held[i]
            to, source = <item*>(<char*>to + 4 * to_stride), <const item*>(<const char*>source + 4 * stride)
            count -= 4
        for i in range(count):
            (<item*>(<char*>to + i * to_stride))[0] = (<const item*>(<const char*>source + i * stride))[0]


cdef void copy_items(char* to, const char* source, Py_ssize_t stride, Py_ssize_t count, Py_ssize_t size) noexcept nogil:
    if stride == size and count > 1:
        memcpy(to, source, count * size)
    elif size == 1:
        copy_line(<uint8_t*>to, size, <const uint8_t*>source, stride, count)
    elif size == 2:
        copy_line(<loose16*>to, size, <const loose16*>source, stride, count)
    elif size == 4:
        copy_line(<loose32*>to, size, <const loose32*>source, stride, count)
    else:
        copy_line(<loose64*>to, size, <const loose64*>source, stride, count)


cdef inline void copy_bytes(char* to, const char* source, bint moves, Py_ssize_t nbytes) noexcept nogil:
    # 16 bytes or more, in pieces of 16 of which the last may overlap. Unless the source moves, its first repeats.
    cdef Py_ssize_t done = 0
    if moves and nbytes > 128:
        memcpy(to, source, nbytes)
        return
    while done + 16 < nbytes:
        memcpy(to + done, source + done * moves, 16)
        done += 16
    memcpy(to + nbytes - 16, source + (nbytes - 16) * moves, 16)


cdef inline void transpose(
    char* to, Py_ssize_t to_pitch, const char* source, Py_ssize_t pitch, Py_ssize_t rows, Py_ssize_t width
) noexcept nogil:
    # `rows` and `width` are the source's, and at least 4: the last blocks overlap.
    cdef Py_ssize_t row, column, i, j
    for i in range((rows + 3) // 4):
        row = min(4 * i, rows - 4)
        for j in range((width + 3) // 4):
            column = min(4 * j, width - 4)
            transpose4(to + column * to_pitch + 4 * row, to_pitch, source + row * pitch + 4 * column, pitch)


cdef inline void copy_plane(item[:, :] to, item[:, :] source) noexcept nogil:
    cdef Py_ssize_t i, k, size = sizeof(item), rows = to.shape[0], width = to.shape[1], nbytes = width * size, done = 0
    cdef item[16] pattern
    if to.strides[1] == size and source.strides[1] == 0:
        # A short row spills into the next, which is written after it.
        done = rows if nbytes >= 16 else max(rows - 16 // nbytes, 0) if to.strides[0] == nbytes else 0
        for i in range(done):
            for k in range(16 // size):
                pattern[k] = source[i, 0]
            copy_bytes(<char*>&to[i, 0], <char*>pattern, False, max(nbytes, 16))
    elif to.strides[1] == size and source.strides[1] == size and nbytes >= 16:
        for i in range(rows):
            copy_bytes(<char*>&to[i, 0], <char*>&source[i, 0], True, nbytes)
        return
    elif size == 4 and rows >= 4 and width >= 4:
        if to.strides[1] == 4 and source.strides[0] == 4:
            transpose(<char*>&to[0, 0], to.strides[0], <char*>&source[0, 0], source.strides[1], width, rows)
            return
        if to.strides[0] == 4 and source.strides[1] == 4:
            transpose(<char*>&to[0, 0], to.strides[1], <char*>&source[0, 0], source.strides[0], rows, width)
            return
    if width >= 16 or width >= rows - done:
        for i in range(done, rows):
            copy_line(&to[i, 0], to.strides[1], &source[i, 0], source.strides[1], width)
    else:
        for i in range(width):
            copy_line(&to[done, i], to.strides[0], &source[done, i], source.strides[0], rows - done)


cdef struct Axis:
    Py_ssize_t extent
    Py_ssize_t to_stride
    Py_ssize_t stride


cdef void copy_axes(item* to, item* source, const Axis* axes, int ndim) noexcept nogil:
    # `axes` runs from the fastest to the slowest. The views borrow the memory, so no buffer is acquired.
    cdef item[:, :] to_plane = None, source_plane = None
    cdef Py_ssize_t i
    if ndim > 2:
        for i in range(axes[ndim - 1].extent):
            copy_axes(
                <item*>(<char*>to + i * axes[ndim - 1].to_stride), <item*>(<char*>source + i * axes[ndim - 1].stride),
                axes, ndim - 1,
            )
        return
    to_plane._data, source_plane._data = <char*>to, <char*>source
    for i in range(2):
        to_plane.shape[i] = axes[1 - i].extent
        to_plane.strides[i], source_plane.strides[i] = axes[1 - i].to_stride, axes[1 - i].stride
    copy_plane(to_plane, source_plane)


cdef void copy_box(
    char* tile, char* array, const Py_ssize_t* strides, const Py_ssize_t* extent, int ndim, Py_ssize_t size, bint inward
) noexcept nogil:
    cdef Axis[MAX_DIMS + 1] axes
    cdef Py_ssize_t packed = size
    cdef int d, count = 0, second = 1
    axes[0] = axes[1] = Axis(1, size, size)
    for d in range(ndim - 1, -1, -1):
        if extent[d] == 1:
            continue
        if count and strides[d] == axes[count - 1].stride * axes[count - 1].extent:
            axes[count - 1].extent *= extent[d]
        else:
            axes[count] = Axis(extent[d], packed, strides[d])
            count += 1
        packed *= extent[d]
    # The plane's other axis is the one along which the array is contiguous, or else the longest.
    for d in range(2, count):
        if axes[d].stride == size or axes[second].stride != size and axes[d].extent > axes[second].extent:
            second = d
    axes[1], axes[second] = axes[second], axes[1]
    if not inward:
        tile, array = array, tile
        for d in range(count):
            axes[d].stride, axes[d].to_stride = axes[d].to_stride, axes[d].stride
    if size == 1:
        copy_axes(<uint8_t*>tile, <uint8_t*>array, axes, count)
    elif size == 2:
        copy_axes(<loose16*>tile, <loose16*>array, axes, count)
    elif size == 4:
        copy_axes(<loose32*>tile, <loose32*>array, axes, count)
    else:
        copy_axes(<loose64*>tile, <loose64*>array, axes, count)
