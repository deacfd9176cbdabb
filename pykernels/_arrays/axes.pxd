# Shapes, strides and sets of axes. A set of axes is a word whose lowest bit is the last axis, so it means the same
# after broadcasting has added axes in front.
from libc.stdint cimport uint64_t


cdef enum:
    MAX_DIMS = 66  # NumPy's limit, and two more axes of length 1 that a driver may add


cdef inline bint has_axis(uint64_t axes, int d, int ndim) noexcept nogil:
    return axes >> (ndim - 1 - d) & 1


cdef inline Py_ssize_t magnitude(Py_ssize_t x) noexcept nogil:
    return x if x > 0 else -x


cdef inline Py_ssize_t divide_up(Py_ssize_t count, Py_ssize_t length) noexcept nogil:
    return (count + length - 1) // length


cdef inline Py_ssize_t product(const Py_ssize_t* extent, int first, int stop) noexcept nogil:
    cdef Py_ssize_t total = 1
    cdef int d
    for d in range(first, stop):
        total *= extent[d]
    return total


cdef inline void order_axes(const Py_ssize_t* strides, int count, int pitch, int* axes, int ndim) noexcept nogil:
    # Sorts `axes` from the slowest to the fastest, where all `count` rows of strides that have a say agree.
    cdef int i, j, k, index, axis, vote
    cdef Py_ssize_t mine, other
    for i in range(1, ndim):
        axis, index = axes[i], i
        for j in range(i - 1, -1, -1):
            vote = 0
            for k in range(count):
                mine, other = magnitude(strides[k * pitch + axis]), magnitude(strides[k * pitch + axes[j]])
                if mine and other:
                    vote |= 1 if mine > other else 2
            if vote & 2:
                break
            if vote:
                index = j
        for j in range(i, index, -1):
            axes[j] = axes[j - 1]
        axes[index] = axis
