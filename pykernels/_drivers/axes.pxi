# Strides and the order of axes.

cdef inline Py_ssize_t magnitude(Py_ssize_t x) noexcept nogil:
    return x if x > 0 else -x


cdef inline Py_ssize_t product(const Py_ssize_t* extent, int first, int stop) noexcept nogil:
    cdef Py_ssize_t total = 1
    cdef int d
    for d in range(first, stop):
        total *= extent[d]
    return total


cdef void broadcast_strides(const View* view, const Work* work, bint squeezed, Py_ssize_t* strides) noexcept nogil:
    cdef int d, own = view.ndim
    for d in range(work.ndim - 1, -1, -1):
        strides[d] = 0
        if own and not (squeezed and work.reduced >> d & 1):
            own -= 1
            if view.shape[own] != 1:
                strides[d] = view.strides[own]


cdef void order_axes(const Py_ssize_t* strides, int count, int* axes, int ndim) noexcept nogil:
    # Sorts `axes` from the slowest to the fastest, where all `count` rows of strides that have a say agree.
    cdef int i, j, k, place, axis, vote
    cdef Py_ssize_t mine, other
    for i in range(1, ndim):
        axis, place = axes[i], i
        for j in range(i - 1, -1, -1):
            vote = 0
            for k in range(count):
                mine, other = magnitude(strides[k * MAX_DIMS + axis]), magnitude(strides[k * MAX_DIMS + axes[j]])
                if mine and other:
                    vote |= 1 if mine > other else 2
            if vote & 2:
                break
            if vote:
                place = j
        for j in range(i, place, -1):
            axes[j] = axes[j - 1]
        axes[place] = axis
