# The result's memory: a new array in the operands' order, or `out`, checked and kept apart from the operands.

cdef int result_axes(
    const Work* work, bint reduces, const Py_ssize_t* full, Py_ssize_t filler, Py_ssize_t* kept
) noexcept:
    # One value for each axis of the result, from one for each broadcast axis. Returns how many.
    cdef int d, ndim = 0
    for d in range(work.ndim):
        if not (reduces and work.reduced >> d & 1):
            kept[ndim] = full[d]
        elif work.squeezed:
            continue
        else:
            kept[ndim] = filler
        ndim += 1
    return ndim


cdef cnp.ndarray allocate(const Work* work, int count, bint reduces, cnp.dtype dtype, Py_ssize_t* shape, int ndim):
    cdef Py_ssize_t[MAX_OPERANDS][MAX_DIMS] theirs
    cdef Py_ssize_t[MAX_DIMS] full, strides
    cdef int[MAX_DIMS] axes
    cdef Py_ssize_t stride = dtype.itemsize
    cdef bint dense = True
    cdef int k, d
    for k in range(count):
        dense &= work.view[k].dense
    if not dense and work.ndim > 1 and work.size:
        for k in range(count):
            broadcast_strides(&work.view[k], work, False, theirs[k])
        for d in range(work.ndim):
            axes[d] = d
        order_axes(theirs[0], count, axes, work.ndim)
        for d in range(work.ndim - 1, -1, -1):
            full[axes[d]] = stride
            stride *= 1 if reduces and work.reduced >> axes[d] & 1 else work.shape[axes[d]]
        result_axes(work, reduces, full, 0, strides)
    else:
        dense = True
    Py_INCREF(dtype)  # the constructor steals it
    return PyArray_NewFromDescr(
        <PyTypeObject*>cnp.ndarray, dtype, ndim, shape, NULL if dense else &strides[0], NULL, 0, NULL
    )


cdef int check_out(cnp.ndarray out, const View* view, const Py_ssize_t* shape, int ndim) except -1:
    cdef bint same = view.ndim == ndim
    cdef int d
    for d in range(ndim if same else 0):
        same &= view.shape[d] == shape[d]
    if not same:
        raise ValueError(f"out has shape {(<object>out).shape}, but the result has shape {shape_of(shape, ndim)}")
    if not cnp.PyArray_ISWRITEABLE(out):
        raise ValueError("out is read-only: pass a writable array, or leave out= away")
    for d in range(0 if view.dense else ndim):
        if view.strides[d] == 0 and view.shape[d] > 1:
            raise ValueError("out is a broadcast view, whose elements share memory: pass a copy of it")
    return 0


cdef struct Extent:
    const char* low
    const char* high


cdef inline Extent extent_of(const View* view, Py_ssize_t size) noexcept:
    cdef Extent extent = Extent(view.data, view.data + size)
    cdef int d
    for d in range(view.ndim):
        if view.strides[d] > 0:
            extent.high += view.strides[d] * (view.shape[d] - 1)
        else:
            extent.low += view.strides[d] * (view.shape[d] - 1)
    return extent


cdef bint is_same_memory(const Work* work, const View* a, const View* b) noexcept:
    cdef Py_ssize_t[MAX_DIMS] first, second
    broadcast_strides(a, work, False, first)
    broadcast_strides(b, work, False, second)
    return a.data == b.data and memcmp(first, second, work.ndim * sizeof(Py_ssize_t)) == 0


cdef list keep_apart(Work* work, const Code* code, tuple operands, cnp.ndarray out):
    # Points the views of operands that `out` partly overlaps at copies, and returns those. An operand that is
    # `out` itself needs none: each tile is read before it is written.
    cdef View* result = &work.view[code.result]
    cdef Slot slot = code.slots[code.result]
    cdef Extent written = extent_of(result, slot.size), read
    cdef list copies = None
    cdef int k
    for k in range(len(operands)):
        if code.slots[k].level == SCALAR:
            continue
        read = extent_of(&work.view[k], code.slots[k].size)
        if read.high <= written.low or written.high <= read.low:
            continue
        work.may_stream = False
        if code.slots[k].size == slot.size and slot.level == TILE and is_same_memory(work, &work.view[k], result):
            continue
        array = operands[k] if cnp.PyArray_CheckExact(operands[k]) else operands[k].data
        if np.may_share_memory(array, out, max_work=1000):
            array = array[tuple([slice(None if stride else 1) for stride in array.strides])].copy("K")
            copies = [*(copies or ()), array]
            view_array(&work.view[k], array)
    return copies
