# One thread's work on one tile: fetch the operands, run the steps, put the results back.
from libc.stdint cimport uint8_t, uint64_t

from pykernels._chunks.call cimport Call, Plane
from pykernels._drivers.code cimport LINE, MAX_SLOTS, SCALAR, TILE, Code, Scalar, Slot, Step, run_kernel
from pykernels._drivers.work cimport MAX_ARRAYS, MAX_DIMS, product
from pykernels._runtime.machine cimport get_mode, restore_mode
from pykernels._simd.simd cimport fence

include "spread.pxi"
include "layout.pxi"
include "copy.pxi"


cdef struct TileJob:
    const Code* code
    const Layout* layout
    Scalar* scalars


cdef struct Fetched:
    # The place in its array of what a scratch tile holds, so that a broadcast operand is copied once.
    char* source
    Py_ssize_t rows
    Py_ssize_t width


cdef struct Worker:
    const Code* code
    const Layout* layout
    Plane plane[MAX_SLOTS]
    Fetched fetched[MAX_ARRAYS]
    Py_ssize_t index[MAX_DIMS]   # the tile's first element
    Py_ssize_t extent[MAX_DIMS]
    Py_ssize_t line_extent[MAX_DIMS]
    Py_ssize_t rows
    Py_ssize_t width
    Py_ssize_t lines
    Call call
    Spread spread
    bint writes                  # the tiles that it runs are put
    uint64_t mode
    uint64_t mode_before


cdef void start_worker(Worker* w, const TileJob* job, uint8_t[::1] memory) noexcept nogil:
    cdef const Code* code = job.code
    cdef const Layout* layout = job.layout
    cdef char* scratch = <char*>&memory[0]
    cdef int k
    w.code, w.layout = code, layout
    w.mode = w.mode_before = get_mode()
    w.call.columns, w.writes, w.spread.haste = layout.columns, True, 1
    for k in range(code.slot_count):
        if code.slots[k].level == SCALAR:
            w.plane[k] = Plane(<char*>job.scalars[k], 0, 0)
        elif code.slots[k].level == LINE and not layout.columns:
            w.plane[k] = Plane(scratch + layout.offset[k], code.slots[k].size, 0)
        elif k < code.arrays and layout.direct[k]:
            w.plane[k] = layout.plane[k]
        else:
            w.plane[k] = Plane(scratch + layout.offset[k], 0, 1)
    for k in range(code.operands):
        w.fetched[k].source = NULL


cdef void stop_worker(Worker* w) noexcept nogil:
    restore_mode(w.mode_before)
    if w.layout.stream:
        fence()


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
    cdef bint transposed, is_wanted
    cdef int m, d, k, onward = moving.first, upcoming = 0
    for d in range(layout.ndim):
        w.extent[d] = min(layout.box[d], layout.shape[d] - w.index[d])
        w.line_extent[d] = w.extent[d] if layout.kept.first <= d < layout.kept.stop else 1
        if moving.first <= d < moving.stop and layout.box[d] < layout.shape[d]:
            onward = d
    w.rows, w.width = product(w.extent, 0, layout.cut), product(w.extent, layout.cut, layout.ndim)
    w.lines = w.width if layout.columns else w.rows
    w.call.ahead[0] = w.call.ahead[1] = Plane(<char*>w, 0, 0)
    w.spread.count = w.spread.item_bytes = 0
    for m in range(code.moving_count):
        k = code.moving[m]
        slot = code.slots[k]
        if slot.level == TILE and layout.empty:
            continue
        source = layout.data[k]
        for d in range(layout.ndim):
            source += w.index[d] * layout.strides[k][d]
        jump = layout.box[onward] * layout.strides[k][onward]
        is_wanted = slot.level == TILE and jump and (k < code.operands or w.writes and not layout.stream)
        if is_wanted and layout.spreads and jump == w.rows * w.width * slot.size:  # the tiles are one run
            add_array(&w.spread, source + jump, slot.size)
        elif is_wanted and upcoming < 2:
            transposed = layout.strides[k][layout.ndim - 1] > 16  # its next tile is then fetched as one run
            w.call.ahead[1] = Plane(source + jump, w.width * slot.size if transposed else layout.plane[k].pitch, 1)
            w.call.ahead[upcoming] = w.call.ahead[1]
            upcoming += 1
        if layout.direct[k]:
            w.plane[k].data = source
            continue
        if slot.level == TILE:
            w.plane[k].pitch = w.width * slot.size
        if k >= code.operands:
            w.fetched[k].source = source
        elif w.fetched[k].source != source or w.fetched[k].rows != w.rows or w.fetched[k].width != w.width:
            w.fetched[k] = Fetched(source, w.rows, w.width)
            copy_slot(w, k)
    if w.spread.count:
        start_spread(&w.spread, w.rows * w.width)


cdef inline void copy_slot(Worker* w, int k) noexcept nogil:
    cdef const Py_ssize_t* extent = &w.extent[0] if w.code.slots[k].level == TILE else &w.line_extent[0]
    cdef char* array = w.fetched[k].source
    cdef bint inward = k < w.code.operands
    copy_box(w.plane[k].data, array, w.layout.strides[k], extent, w.layout.ndim, w.code.slots[k].size, inward)


cdef inline void put_tile(Worker* w, bint with_lines) noexcept nogil:
    cdef int k
    for k in range(w.code.operands, w.code.arrays):
        if not w.layout.direct[k] and (not w.layout.empty if w.code.slots[k].level == TILE else with_lines):
            copy_slot(w, k)


cdef int run_step(Worker* w, const Step* step) noexcept nogil:
    cdef const Code* code = w.code
    cdef Call* call = &w.call
    cdef Py_ssize_t any_pitch = 0, any_step = 0, size
    cdef bint flat = step.reduction == NULL
    cdef int k
    call.rows = w.rows if step.level == TILE else 1
    call.width = w.width if step.level == TILE else w.lines
    call.stream = w.layout.stream and step.out == code.operands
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
        w.plane[step.out] = w.plane[code.operands]
    elif step.out >= code.arrays and step.level == TILE:
        w.plane[step.out].pitch = call.width * code.slots[step.out].size if call.rows > 1 else 0
        w.plane[step.out].step = call.width == w.width
    if step.out >= 0:
        call.out, size = w.plane[step.out], code.slots[step.out].size
        if flat and call.out.pitch == call.width * size:
            call.rows, call.width = 1, call.rows * call.width
    else:
        call.out = call.arg[0]
    call.next_step = 0
    if w.spread.count and step.share:
        take_share(&w.spread, call, step.share, 4 * code.lanes)
    if step.reduction:
        for k in range(2):
            call.totals[k] = w.plane[step.totals[k]].data if step.totals[k] >= 0 else NULL
        call.limits = <const float*>w.plane[step.limits].data if step.limits >= 0 else NULL
    return run_kernel(step, call, &w.mode)
