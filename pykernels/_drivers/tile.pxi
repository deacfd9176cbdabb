# One thread's work on one tile: fetch the operands, run the steps, put the result back.

cdef struct Fetched:
    # What a scratch tile holds, so that a broadcast operand is copied once.
    const char* source
    Py_ssize_t rows
    Py_ssize_t width


cdef struct Worker:
    const Code* code
    const Layout* layout
    Plane plane[MAX_SLOTS]
    Fetched fetched[MAX_OPERANDS]
    Py_ssize_t index[MAX_DIMS]   # the tile's first element
    Py_ssize_t extent[MAX_DIMS]
    Py_ssize_t line_extent[MAX_DIMS]
    Py_ssize_t rows
    Py_ssize_t width
    Py_ssize_t lines
    char* result
    Call call
    uint64_t mode


cdef inline void want_mode(uint64_t* mode, bint flush) noexcept nogil:
    # Every thread sets its own mode, so results do not depend on what other libraries left there.
    cdef uint64_t wanted = MODE_FLUSH if flush else MODE_DEFAULT
    if mode[0] & MODE_CONTROL != wanted:
        mode[0] = wanted | mode[0] & ~MODE_CONTROL
        set_mode(mode[0])


cdef inline void restore_mode(uint64_t mode) noexcept nogil:
    if get_mode() != mode:
        set_mode(mode)


cdef inline int run_kernel(const Step* step, const Call* call, uint64_t* mode) noexcept nogil:
    cdef unsigned varying = 0
    cdef int k
    for k in range(step.arity):
        varying |= call.arg[k].step << k
    want_mode(mode, step.flush)
    return (step.kernel if varying & step.uniform else step.row_kernel)(call)


cdef int run_prologue(const Code* code, const Work* work, Scalar* scalars) noexcept nogil:
    cdef Call call
    cdef const Step* step
    cdef uint64_t mode, before
    cdef double length = 1
    cdef int i, k, status = 0
    memcpy(scalars, code.constants, code.slot_count * sizeof(Scalar))
    for k in range(code.result):
        if code.slots[k].level == SCALAR:
            memcpy(scalars[k], work.view[k].data, code.slots[k].size)
    if code.length >= 0:
        for k in range(work.ndim):
            length *= work.shape[k] if work.reduced >> k & 1 else 1
        memcpy(scalars[code.length], &length, 8)
    if code.stage_start[0]:
        mode = before = get_mode()
        call.rows, call.width, call.stream = 1, 1, False
        for i in range(code.stage_start[0]):
            step = &code.steps[i]
            for k in range(step.arity):
                call.arg[k] = Plane(<char*>scalars[step.arg[k]], 0, 1)
            call.ahead[0] = call.ahead[1] = call.out = Plane(<char*>scalars[step.out], 0, 1)
            status |= run_kernel(step, &call, &mode)
        restore_mode(before)
    return status


cdef void start_worker(
    Worker* w, const Code* code, const Layout* layout, Scalar* scalars, char* scratch
) noexcept nogil:
    cdef int k
    w.code, w.layout, w.mode = code, layout, get_mode()
    w.call.columns = layout.columns
    for k in range(code.slot_count):
        if code.slots[k].level == SCALAR:
            w.plane[k] = Plane(<char*>scalars[k], 0, 0)
        elif code.slots[k].level == LINE and not layout.columns:
            w.plane[k] = Plane(scratch + layout.offset[k], code.slots[k].size, 0)
        elif k <= code.result and layout.direct[k]:
            w.plane[k] = layout.plane[k]
        else:
            w.plane[k] = Plane(scratch + layout.offset[k], 0, 1)
    for k in range(code.result):
        w.fetched[k].source = NULL


cdef Py_ssize_t count_tiles(const Layout* layout, Span axes) noexcept nogil:
    cdef Py_ssize_t count = 1
    cdef int d
    for d in range(axes.first, axes.stop):
        if layout.box[d] < layout.shape[d]:
            count *= (layout.shape[d] + layout.box[d] - 1) // layout.box[d]
    return count


cdef void seek(Worker* w, Span axes, Py_ssize_t ordinal) noexcept nogil:
    cdef Py_ssize_t count
    cdef int d
    for d in range(axes.stop - 1, axes.first - 1, -1):
        w.index[d] = 0
        if ordinal:
            count = count_tiles(w.layout, Span(d, d + 1))
            w.index[d], ordinal = ordinal % count * w.layout.box[d], ordinal // count


cdef inline void advance(Worker* w, Span axes) noexcept nogil:
    cdef int d
    for d in range(axes.stop - 1, axes.first - 1, -1):
        w.index[d] += w.layout.box[d]
        if w.index[d] < w.layout.shape[d]:
            return
        w.index[d] = 0


cdef void fetch_tile(Worker* w) noexcept nogil:
    cdef const Layout* layout = w.layout
    cdef const Code* code = w.code
    cdef Span moving = layout.reduced if layout.split else layout.kept
    cdef Slot slot
    cdef char* source
    cdef Py_ssize_t jump
    cdef bint transposed
    cdef int d, k, onward = moving.first, upcoming = 0
    for d in range(layout.ndim):
        w.extent[d] = min(layout.box[d], layout.shape[d] - w.index[d])
        w.line_extent[d] = w.extent[d] if layout.kept.first <= d < layout.kept.stop else 1
        if moving.first <= d < moving.stop and layout.box[d] < layout.shape[d]:
            onward = d
    w.rows, w.width = product(w.extent, 0, layout.cut), product(w.extent, layout.cut, layout.ndim)
    w.lines = w.width if layout.columns else w.rows
    w.call.ahead[0] = w.call.ahead[1] = Plane(<char*>w, 0, 0)
    for k in range(code.result + 1):
        slot = code.slots[k]
        if slot.level == SCALAR:
            continue
        source = layout.data[k]
        for d in range(layout.ndim):
            source += w.index[d] * layout.strides[k][d]
        jump = layout.box[onward] * layout.strides[k][onward]
        if upcoming < 2 and slot.level == TILE and jump and not (k == code.result and layout.stream):
            transposed = layout.strides[k][layout.ndim - 1] > 16  # its next tile is then fetched as one run
            w.call.ahead[1] = Plane(source + jump, w.width * slot.size if transposed else layout.plane[k].pitch, 1)
            w.call.ahead[upcoming] = w.call.ahead[1]
            upcoming += 1
        if layout.direct[k]:
            w.plane[k].data = source
            continue
        if slot.level == TILE:
            w.plane[k].pitch = w.width * slot.size
        if k == code.result:
            w.result = source
        elif w.fetched[k].source != source or w.fetched[k].rows != w.rows or w.fetched[k].width != w.width:
            w.fetched[k] = Fetched(source, w.rows, w.width)
            copy_slot(w, k, source)


cdef inline void copy_slot(Worker* w, int k, char* array) noexcept nogil:
    cdef const Py_ssize_t* extent = &w.extent[0] if w.code.slots[k].level == TILE else &w.line_extent[0]
    cdef bint inward = k < w.code.result
    copy_box(w.plane[k].data, array, w.layout.strides[k], extent, w.layout.ndim, w.code.slots[k].size, inward)


cdef inline void put_tile(Worker* w) noexcept nogil:
    if not w.layout.direct[w.code.result]:
        copy_slot(w, w.code.result, w.result)


cdef int run_step(Worker* w, const Step* step) noexcept nogil:
    cdef const Code* code = w.code
    cdef Call* call = &w.call
    cdef Py_ssize_t any_pitch = 0, any_step = 0, size
    cdef bint flat = step.reduction == NO_REDUCTION
    cdef int k
    call.rows = w.rows if step.level == TILE else 1
    call.width = w.width if step.level == TILE else w.lines
    call.stream = w.layout.stream and step.out == code.result
    for k in range(step.arity):
        call.arg[k] = w.plane[step.arg[k]]
        if step.level == LINE:
            call.arg[k].step = code.slots[step.arg[k]].level == LINE
        any_pitch |= call.arg[k].pitch
        any_step |= call.arg[k].step
        flat &= call.arg[k].pitch == call.arg[k].step * call.width * code.slots[step.arg[k]].size
    if step.may_shrink:
        call.rows, call.width = call.rows if any_pitch else 1, call.width if any_step else 1
    if step.out == code.early >= 0 and early_is_result(w.layout):
        w.plane[step.out] = w.plane[code.result]
    elif step.out > code.result and step.level == TILE:
        w.plane[step.out].pitch = call.width * code.slots[step.out].size if call.rows > 1 else 0
        w.plane[step.out].step = call.width == w.width
    if step.out >= 0:
        call.out, size = w.plane[step.out], code.slots[step.out].size
        if flat and call.out.pitch == call.width * size:
            call.rows, call.width = 1, call.rows * call.width
    else:
        call.out = call.arg[0]
    if step.reduction != NO_REDUCTION:
        for k in range(2):
            call.totals[k] = w.plane[step.totals[k]].data if step.totals[k] >= 0 else NULL
        call.limits = <const float*>w.plane[step.limits].data if step.limits >= 0 else NULL
    return run_kernel(step, call, &w.mode)


cdef int run_tile(Worker* w) noexcept nogil:
    cdef const Code* code = w.code
    cdef int stage, i, status = 0
    fetch_tile(w)
    for stage in range(code.stage_count):
        status = 0
        for i in range(code.stage_start[stage], code.stage_start[stage + 1]):
            status |= run_step(w, &code.steps[i])
            if status & ALARM:
                break
        else:
            break
    put_tile(w)
    return status
