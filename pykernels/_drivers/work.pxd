# The arrays of one call, in its index space. A set of axes is a word whose lowest bit is the last axis, so it means
# the same after broadcasting has added axes in front.
from libc.stdint cimport uint64_t


cdef enum:
    MAX_DIMS = 66      # NumPy's limit, and a stand-in each for the kept and the reduced axes
    MAX_OPERANDS = 48  # of a call, with its results
    MAX_ARRAYS = 144   # those, and their scales and zero points


cdef struct View:
    char* data
    int ndim
    const Py_ssize_t* shape
    const Py_ssize_t* strides
    uint64_t skipped  # axes of the index space that lie between or after its own
    bint aligned
    bint contiguous   # in C order


cdef struct Work:
    View view[MAX_ARRAYS]       # the operands, then the results
    int ndim
    Py_ssize_t shape[MAX_DIMS]
    Py_ssize_t size
    uint64_t reduced
    bint may_stream             # the results' memory is not in the caches already


cdef inline bint has_axis(uint64_t axes, int d, int ndim) noexcept nogil:
    return axes >> (ndim - 1 - d) & 1


cdef inline Py_ssize_t magnitude(Py_ssize_t x) noexcept nogil:
    return x if x > 0 else -x


cdef inline Py_ssize_t product(const Py_ssize_t* extent, int first, int stop) noexcept nogil:
    cdef Py_ssize_t total = 1
    cdef int d
    for d in range(first, stop):
        total *= extent[d]
    return total


cdef inline void broadcast_strides(const View* view, const Work* work, Py_ssize_t* strides) noexcept nogil:
    cdef int d, own = view.ndim
    for d in range(work.ndim - 1, -1, -1):
        strides[d] = 0
        if own and not has_axis(view.skipped, d, work.ndim):
            own -= 1
            if view.shape[own] != 1:
                strides[d] = view.strides[own]


cdef inline void order_axes(const Py_ssize_t* strides, int count, int pitch, int* axes, int ndim) noexcept nogil:
    # Sorts `axes` from the slowest to the fastest, where all `count` rows of strides that have a say agree.
    cdef int i, j, k, place, axis, vote
    cdef Py_ssize_t mine, other
    for i in range(1, ndim):
        axis, place = axes[i], i
        for j in range(i - 1, -1, -1):
            vote = 0
            for k in range(count):
                mine, other = magnitude(strides[k * pitch + axis]), magnitude(strides[k * pitch + axes[j]])
                if mine and other:
                    vote |= 1 if mine > other else 2
            if vote & 2:
                break
            if vote:
                place = j
        for j in range(i, place, -1):
            axes[j] = axes[j - 1]
        axes[place] = axis
