"""How a call's index space is ordered, collapsed and cut into tiles.

That depends on shapes and strides alone, never on the number of threads. A tile is a box of the index space, seen as a
plane: the axes before `cut` make its rows, and the rest its width.
"""
from cpython.mem cimport PyMem_Malloc

from pykernels._arrays.axes cimport has_axis, magnitude, order_axes, product
from pykernels._drivers.code cimport LINE, SCALAR, TILE
from pykernels._drivers.work cimport broadcast_strides


cdef enum:
    LONG_RUN_BYTES = 256         # a contiguous run that repays a kernel's row overhead
    WHOLE_COLUMN_ITEMS = 1024
    SPLIT_ITEMS = 8192
    FEW_LINES = 8                # with fewer in a tile, the wait for the instructions on their totals shows
    SINGLE_KERNEL_ITEMS = 1 << 14
    ADDED_AXES = 4               # that a driver's layout may have beyond the call's


cdef Span append_axes(
    Layout* layout, const Code* code, const Work* work, const Py_ssize_t* strides, const int* axes, int ndim,
    bint reduced,
) noexcept nogil:
    # Adds the kept or the reduced ones of `axes`, merging neighbours that every operand walks as one.
    cdef Span span
    cdef int m, i, k, axis
    cdef bint merges
    span.first = layout.ndim
    for i in range(ndim):
        axis = axes[i]
        if has_axis(work.reduced, axis, work.ndim) != reduced:
            continue
        merges = layout.ndim > span.first
        for m in range(code.moving_count):
            k = code.moving[m]
            merges = merges and layout.strides[k][layout.ndim - 1] == strides[k * work.ndim + axis] * work.shape[axis]
        if not merges:
            layout.shape[layout.ndim] = 1
            layout.ndim += 1
        layout.shape[layout.ndim - 1] *= work.shape[axis]
        for m in range(code.moving_count):
            k = code.moving[m]
            layout.strides[k][layout.ndim - 1] = strides[k * work.ndim + axis]
    if layout.ndim == span.first:
        layout.shape[layout.ndim] = 1
        for m in range(code.moving_count):
            k = code.moving[m]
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
    cdef bint all_direct = True, is_read_again = layout.columns and not (layout.split or code.needs_one_pass)
    cdef int m, k
    for m in range(code.moving_count):
        k = code.moving[m]
        size = stride = code.slots[k].size
        layout.plane[k].pitch = 0
        layout.direct[k] = (
            code.slots[k].level == TILE and work.view[k].aligned
            and is_run(layout, k, layout.cut, layout.ndim, &stride)
            and is_run(layout, k, 0, layout.cut, &layout.plane[k].pitch)
            and (stride == size or stride == 0 and not code.along_axis)
        )
        # Rows a multiple of 1 KB apart share a few cache sets, so a column would not stay cached between passes.
        if is_read_again and layout.plane[k].pitch and layout.plane[k].pitch % 1024 == 0:
            layout.direct[k] &= product(layout.box, 0, layout.cut) <= 8
        layout.plane[k].stride = stride != 0
        all_direct &= layout.direct[k]
    return all_direct


cdef int crossing_axis(const Layout* layout, const Code* code) noexcept nogil:
    # The axis along which some operand is contiguous, if it is far from that along the last axis; else -1.
    cdef int k, d, last = layout.ndim - 1
    for k in range(code.operands):
        if code.slots[k].level != SCALAR and magnitude(layout.strides[k][last]) >= 64:
            for d in range(last):
                if 0 < magnitude(layout.strides[k][d]) <= 16:
                    return d
    return -1


cdef void cut_elementwise(Layout* layout, const Code* code, const Work* work) noexcept nogil:
    cdef int m, k, last = layout.ndim - 1, across = crossing_axis(layout, code)
    cdef Py_ssize_t* strides
    cdef Py_ssize_t width, items = code.tile_items
    if across >= 0:  # square tiles use all of each cache line that they touch, in both directions
        layout.shape[across], layout.shape[last - 1] = layout.shape[last - 1], layout.shape[across]
        for m in range(code.moving_count):
            k = code.moving[m]
            strides = layout.strides[k]
            strides[across], strides[last - 1] = strides[last - 1], strides[across]
    layout.cut = last if layout.shape[last] * code.slots[code.operands].size >= LONG_RUN_BYTES else 0
    if across >= 0 and layout.cut:
        items = max(items // min(layout.shape[last - 1], 32), 128)
    width = fill_box(layout, layout.cut, layout.ndim, items)
    fill_box(layout, 0, layout.cut, max(code.tile_items // width, 16 if across >= 0 else 1))
    if find_planes(layout, code, work) and code.single and layout.cut:
        width = fill_box(layout, last, layout.ndim, SINGLE_KERNEL_ITEMS)
        fill_box(layout, 0, last - 1, 1)
        fill_box(layout, last - 1, last, SINGLE_KERNEL_ITEMS // width)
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
        layout.split |= code.needs_one_pass and length > 2 * SPLIT_ITEMS  # it loses nothing, and its tiles stay small
        lines = max(min(code.tile_items // length, 64), min(code.most_items // length, FEW_LINES), side_by_side)
        if layout.split:  # so that where a line is cut does not depend on the others
            lines = side_by_side
        if lines > 4 and side_by_side == 1 and not code.line_parts:  # the register machine takes four rows at a time
            lines -= lines % 4
    layout.split |= layout.empty
    lines = fill_box(layout, kept.first, kept.stop, lines)
    fill_box(layout, reduced.first, reduced.stop, SPLIT_ITEMS // lines if layout.split else length)
    find_planes(layout, code, work)


cdef void allot_scratch(Layout* layout, const Code* code, bint stream) noexcept nogil:
    cdef Py_ssize_t[3] items
    cdef int k
    layout.stream = stream and layout.direct[code.operands] and not layout.columns
    items[<int>SCALAR], items[<int>TILE] = 0, product(layout.box, 0, layout.ndim)
    items[<int>LINE] = product(layout.box, layout.kept.first, layout.kept.stop)
    layout.scratch_bytes = 0
    for k in range(code.slot_count):
        layout.offset[k] = layout.scratch_bytes
        if code.slots[k].level == SCALAR:
            continue
        if not (layout.direct[k] if k < code.arrays else k == code.early and early_is_result(layout)):
            layout.scratch_bytes += (items[<int>code.slots[k].level] * code.slots[k].size + 63) & ~63


cdef Py_ssize_t* open_layout(Layout* layout, const Code* code, const Work* work, Parallel* owner) except NULL:
    # Returns each array's strides in the call's own order of axes.
    cdef int m, k, count = code.arrays
    cdef Py_ssize_t* strides = <Py_ssize_t*>PyMem_Malloc(count * (2 * work.ndim + ADDED_AXES) * sizeof(Py_ssize_t))
    if not strides:
        raise MemoryError
    owner.strides = strides
    for m in range(code.moving_count):
        k = code.moving[m]
        layout.data[k], layout.strides[k] = work.view[k].data, strides + k * (work.ndim + ADDED_AXES)
    strides += count * (work.ndim + ADDED_AXES)
    for m in range(code.moving_count):
        k = code.moving[m]
        broadcast_strides(&work.view[k], work.ndim, strides + k * work.ndim)
    layout.ndim, layout.empty = 0, work.size == 0
    layout.columns = layout.split = layout.spreads = layout.is_large = False
    return strides


cdef int lay_out(Layout* layout, const Code* code, const Work* work, Parallel* owner) except -1:
    cdef int[MAX_DIMS] axes
    cdef int m, k, d, backward, ndim = 0, lead = 0 if code.along_axis else code.operands
    cdef Py_ssize_t length = 1, side_by_side = 1
    cdef Py_ssize_t* strides = open_layout(layout, code, work, owner)
    if code.slots[lead].level != TILE:
        lead = code.operands
    for d in range(work.ndim):
        if work.shape[d] <= 1:
            continue
        axes[ndim] = d
        ndim += 1
        if has_axis(work.reduced, d, work.ndim):
            length *= work.shape[d]
            continue
        backward = 0  # an axis is walked the way that most operands run
        for m in range(code.moving_count):
            k = code.moving[m]
            backward += (strides[k * work.ndim + d] < 0) - (strides[k * work.ndim + d] > 0)
        if backward > 0:
            for m in range(code.moving_count):
                k = code.moving[m]
                layout.data[k] += strides[k * work.ndim + d] * (work.shape[d] - 1)
                strides[k * work.ndim + d] *= -1
    order_axes(strides + lead * work.ndim, 1, 0, axes, ndim)

    layout.is_large = is_beyond_cache(code, work)
    layout.spreads = code.spreads and layout.is_large
    if code.along_axis:
        d = ndim - 1
        while d >= 0 and not has_axis(work.reduced, axes[d], work.ndim) and side_by_side < 16:
            side_by_side *= work.shape[axes[d]]
            d -= 1
        layout.columns = side_by_side >= 16 or is_transposed(code, work, length)
        if code.rows_only:
            layout.columns, side_by_side = False, 1
    if layout.columns:
        layout.reduced = append_axes(layout, code, work, strides, axes, ndim, True)
    layout.kept = append_axes(layout, code, work, strides, axes, ndim, False)
    if not code.along_axis:
        layout.reduced = Span(0, 0)
        cut_elementwise(layout, code, work)
    else:
        if not layout.columns:
            layout.reduced = append_axes(layout, code, work, strides, axes, ndim, True)
        cut_along_axis(layout, code, work, side_by_side)
    return 0
