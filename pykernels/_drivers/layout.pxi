# How a call's index space is ordered, collapsed and cut into tiles. It depends on shapes and strides alone, never on
# the number of threads.
#
# A tile is a box of the index space, seen as a plane: the axes before `cut` make its rows, and the rest its width.

cdef enum:
    LONG_RUN_BYTES = 256       # a contiguous run that repays a kernel's row overhead
    SHORT_ROW_ITEMS = 72       # below this, a partial vector in each row costs more than transposing
    WHOLE_ROW_ITEMS = 1 << 18  # lines that fit a tile are reduced in one visit; longer ones take a pass a reduction
    WHOLE_COLUMN_ITEMS = 1024
    SPLIT_ITEMS = 8192
    SINGLE_STEP_ITEMS = 1 << 14


cdef Py_ssize_t last_cache_bytes = last_cache_size()


cdef struct Span:
    int first
    int stop


cdef struct Layout:
    int ndim
    int cut
    Span kept
    Span reduced
    bint columns  # lines are the columns of a tile
    bint split    # a line spans several tiles
    bint stream
    Py_ssize_t shape[MAX_DIMS]
    Py_ssize_t box[MAX_DIMS]
    char* data[MAX_OPERANDS]
    Py_ssize_t strides[MAX_OPERANDS][MAX_DIMS]
    bint direct[MAX_OPERANDS]  # kernels reach it in place, as `plane`; the others are copied to scratch and back
    Plane plane[MAX_OPERANDS]
    Py_ssize_t offset[MAX_SLOTS]  # in a thread's scratch
    Py_ssize_t scratch_bytes


cdef Span append_axes(
    Layout* layout, int count, const Work* work, const Py_ssize_t* strides, const int* axes, int ndim, bint reduced
) noexcept nogil:
    # Adds the kept or the reduced ones of `axes`, merging neighbours that every operand walks as one.
    cdef Span span
    cdef int i, k, axis
    cdef bint merges
    span.first = layout.ndim
    for i in range(ndim):
        axis = axes[i]
        if <bint>(work.reduced >> axis & 1) != reduced:
            continue
        merges = layout.ndim > span.first
        for k in range(count):
            merges = merges and layout.strides[k][layout.ndim - 1] == strides[k * MAX_DIMS + axis] * work.shape[axis]
        if not merges:
            layout.shape[layout.ndim] = 1
            layout.ndim += 1
        layout.shape[layout.ndim - 1] *= work.shape[axis]
        for k in range(count):
            layout.strides[k][layout.ndim - 1] = strides[k * MAX_DIMS + axis]
    if layout.ndim == span.first:
        layout.shape[layout.ndim] = 1
        for k in range(count):
            layout.strides[k][layout.ndim] = 0
        layout.ndim += 1
    span.stop = layout.ndim
    return span


cdef Py_ssize_t fill_box(Layout* layout, int first, int stop, Py_ssize_t budget) noexcept nogil:
    # Whole axes from the fastest on, then part of one. Returns the items taken.
    cdef Py_ssize_t taken = 1, room
    cdef int d
    for d in range(stop - 1, first - 1, -1):
        if taken * layout.shape[d] <= budget:
            layout.box[d] = layout.shape[d]
        else:
            room = max(budget // taken, 1)
            layout.box[d] = room & ~15 if room > 16 else room
            budget = 0
        taken *= layout.box[d]
    return taken


cdef bint is_run(const Layout* layout, int k, int first, int stop, Py_ssize_t* stride) noexcept nogil:
    # Whether operand k crosses these axes of a tile at one stride. `stride` is left alone if it does not move.
    cdef Py_ssize_t items = 1
    cdef int d
    for d in range(stop - 1, first - 1, -1):
        if layout.box[d] > 1:
            if items == 1:
                stride[0] = layout.strides[k][d]
            elif layout.strides[k][d] != stride[0] * items:
                return False
            items *= layout.box[d]
    return True


cdef bint find_planes(Layout* layout, const Code* code, const Work* work) noexcept nogil:
    # Returns whether every operand is reached in place.
    cdef Py_ssize_t stride, size
    cdef bint all_direct = True
    cdef int k
    for k in range(code.result + 1):
        size = stride = code.slots[k].size
        layout.plane[k].pitch = 0
        layout.direct[k] = (
            code.slots[k].level == TILE and work.view[k].aligned
            and is_run(layout, k, layout.cut, layout.ndim, &stride)
            and is_run(layout, k, 0, layout.cut, &layout.plane[k].pitch)
            and (stride == size or stride == 0 and not code.along_axis)
        )
        # Rows a multiple of 1 KB apart share a few cache sets, so a column would not stay cached between passes.
        if layout.columns and layout.plane[k].pitch and layout.plane[k].pitch % 1024 == 0:
            layout.direct[k] &= product(layout.box, 0, layout.cut) <= 8
        layout.plane[k].step = stride != 0
        all_direct &= layout.direct[k] or code.slots[k].level == SCALAR
    return all_direct


cdef int crossing_axis(const Layout* layout, int count) noexcept nogil:
    # The axis along which some operand is contiguous, if it is far from that along the last axis; else -1.
    cdef int k, d, last = layout.ndim - 1
    for k in range(count):
        if magnitude(layout.strides[k][last]) >= 64:
            for d in range(last):
                if 0 < magnitude(layout.strides[k][d]) <= 16:
                    return d
    return -1


cdef void cut_elementwise(Layout* layout, const Code* code, const Work* work) noexcept nogil:
    cdef int k, last = layout.ndim - 1, across = crossing_axis(layout, code.result)
    cdef Py_ssize_t* strides
    cdef Py_ssize_t width, items = code.tile_items
    if across >= 0:  # square tiles use all of each cache line that they touch, in both directions
        layout.shape[across], layout.shape[last - 1] = layout.shape[last - 1], layout.shape[across]
        for k in range(code.result + 1):
            strides = layout.strides[k]
            strides[across], strides[last - 1] = strides[last - 1], strides[across]
    layout.cut = last if layout.shape[last] * code.slots[code.result].size >= LONG_RUN_BYTES else 0
    if across >= 0 and layout.cut:
        items = max(items // min(layout.shape[last - 1], 32), 128)
    width = fill_box(layout, layout.cut, layout.ndim, items)
    fill_box(layout, 0, layout.cut, max(code.tile_items // width, 16 if across >= 0 else 1))
    if find_planes(layout, code, work) and code.single and layout.cut:
        width = fill_box(layout, last, layout.ndim, SINGLE_STEP_ITEMS)
        fill_box(layout, 0, last - 1, 1)
        fill_box(layout, last - 1, last, SINGLE_STEP_ITEMS // width)
        find_planes(layout, code, work)


cdef void cut_along_axis(Layout* layout, const Code* code, const Work* work, Py_ssize_t side_by_side) noexcept nogil:
    # `side_by_side` lines share each cache line, so a tile should take them together.
    cdef Span kept = layout.kept, reduced = layout.reduced
    cdef Py_ssize_t lines, length = product(layout.shape, reduced.first, reduced.stop)
    layout.cut = reduced.stop if layout.columns else kept.stop
    if layout.columns:
        layout.split = length > WHOLE_COLUMN_ITEMS
        lines = 256 if layout.split else max(code.tile_items // length, 64 if side_by_side > 1 else 16)
    else:
        layout.split = length * side_by_side > (WHOLE_ROW_ITEMS if side_by_side == 1 else 4 * SPLIT_ITEMS)
        lines = max(min(code.tile_items // length, 64), side_by_side)
    lines = fill_box(layout, kept.first, kept.stop, lines)
    fill_box(layout, reduced.first, reduced.stop, SPLIT_ITEMS // lines if layout.split else length)
    find_planes(layout, code, work)


cdef void place_scratch(Layout* layout, const Code* code, const Work* work, int threads) noexcept nogil:
    cdef Py_ssize_t[3] items
    cdef int k
    layout.stream = should_stream(code, work, threads) and layout.direct[code.result] and not layout.columns
    items[<int>SCALAR], items[<int>TILE] = 0, product(layout.box, 0, layout.ndim)
    items[<int>LINE] = product(layout.box, layout.kept.first, layout.kept.stop)
    layout.scratch_bytes = 0
    for k in range(code.slot_count):
        layout.offset[k] = layout.scratch_bytes
        if not (layout.direct[k] if k <= code.result else k == code.early and early_is_result(layout)):
            layout.scratch_bytes += (items[<int>code.slots[k].level] * code.slots[k].size + 63) & ~63


cdef inline bint early_is_result(const Layout* layout) noexcept nogil:
    return not layout.stream and not layout.split


cdef inline Py_ssize_t traffic(const Code* code, const Work* work) noexcept nogil:
    cdef Py_ssize_t total = 0
    cdef int k
    for k in range(code.result + 1):
        total += product(work.view[k].shape, 0, work.view[k].ndim) * code.slots[k].size
    return total


cdef inline bint should_stream(const Code* code, const Work* work, int threads) noexcept nogil:
    # The result would not stay cached anyway, so its memory need not be read before it is written. A team's threads
    # may have more than one last cache between them.
    return work.may_stream and code.bound_by_memory and traffic(code, work) > last_cache_bytes * min(threads, 2)


cdef void lay_out(Layout* layout, const Code* code, const Work* work) noexcept nogil:
    cdef Py_ssize_t[MAX_OPERANDS][MAX_DIMS] strides
    cdef int[MAX_DIMS] axes
    cdef int k, d, backward, ndim = 0, count = code.result + 1, lead = 0 if code.along_axis else code.result
    cdef Py_ssize_t length = 1, side_by_side = 1
    cdef bint is_short
    for k in range(count):
        layout.data[k] = work.view[k].data
        broadcast_strides(&work.view[k], work, work.squeezed and k == code.result, strides[k])
    if code.slots[lead].level != TILE:
        lead = code.result
    for d in range(work.ndim):
        if work.shape[d] == 1:
            continue
        axes[ndim] = d
        ndim += 1
        if work.reduced >> d & 1:
            length *= work.shape[d]
            continue
        backward = 0  # an axis is walked the way that most operands run
        for k in range(count):
            backward += (strides[k][d] < 0) - (strides[k][d] > 0)
        if backward > 0:
            for k in range(count):
                layout.data[k] += strides[k][d] * (work.shape[d] - 1)
                strides[k][d] = -strides[k][d]
    order_axes(strides[lead], 1, axes, ndim)

    layout.ndim = 0
    layout.columns = layout.split = False
    if code.along_axis:
        d = ndim - 1
        while d >= 0 and not work.reduced >> axes[d] & 1 and side_by_side < 16:
            side_by_side *= work.shape[axes[d]]
            d -= 1
        # Short rows are transposed, so that a vector spans lines and no lane is idle.
        is_short = length < 4 * code.lanes or length < SHORT_ROW_ITEMS and length % code.lanes != 0
        layout.columns = side_by_side >= 16 or is_short and work.size >= 8 * length
        if code.rows_only:
            layout.columns, side_by_side = False, 1
    if layout.columns:
        layout.reduced = append_axes(layout, count, work, strides[0], axes, ndim, True)
    layout.kept = append_axes(layout, count, work, strides[0], axes, ndim, False)
    if not code.along_axis:
        layout.reduced = Span(0, 0)
        cut_elementwise(layout, code, work)
    else:
        if not layout.columns:
            layout.reduced = append_axes(layout, count, work, strides[0], axes, ndim, True)
        cut_along_axis(layout, code, work, side_by_side)
