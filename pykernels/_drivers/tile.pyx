"""One thread's work on one tile: fetch the operands, run the kernels, put the results back."""
from pykernels._arrays.axes cimport product
from pykernels._drivers.code cimport LINE, SCALAR, TILE, Slot, run_kernel
from pykernels._drivers.copy cimport copy_box
from pykernels._drivers.layout cimport count_tasks, count_tiles, early_is_result
from pykernels._drivers.prefetch cimport add_array, start_prefetching, take_share
from pykernels._kernels.chunks.call cimport CHECK_FAILED
from pykernels._kernels.simd.simd cimport fence
from pykernels._kernels.stretches.call cimport Stretch
from pykernels._runtime.machine cimport MODE_DEFAULT
from pykernels._runtime.watch cimport is_interrupted


cdef void start_worker(Worker* w, const TileJob* job, uint8_t[::1] memory) noexcept nogil:
    cdef const Code* code = job.code
    cdef const Layout* layout = job.layout
    cdef char* scratch = <char*>&memory[0]
    cdef int k
    w.code, w.layout = code, layout
    w.mode = MODE_DEFAULT
    w.call.is_uncached = layout.is_large and not code.spreads
    w.call.columns, w.writes, w.prefetcher.speedup = layout.columns, True, 1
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


cdef void seek(Worker* w, Span axes, Py_ssize_t ordinal) noexcept nogil:
    cdef Py_ssize_t count
    cdef int d
    for d in range(axes.stop - 1, axes.first - 1, -1):
        w.index[d] = 0
        if ordinal:
            count = count_tiles(w.layout, Span(d, d + 1))
            w.index[d], ordinal = ordinal % count * w.layout.box[d], ordinal // count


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
    w.prefetcher.count = w.prefetcher.item_bytes = 0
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
            add_array(&w.prefetcher, source + jump, slot.size)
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
    if w.prefetcher.count:
        start_prefetching(&w.prefetcher, w.rows * w.width)


cdef inline void copy_slot(Worker* w, int k) noexcept nogil:
    cdef const Py_ssize_t* extent = &w.extent[0] if w.code.slots[k].level == TILE else &w.line_extent[0]
    cdef char* array = w.fetched[k].source
    cdef bint inward = k < w.code.operands
    copy_box(w.plane[k].data, array, w.layout.strides[k], extent, w.layout.ndim, w.code.slots[k].size, inward)


cdef void put_tile(Worker* w, bint with_lines) noexcept nogil:
    cdef int k
    for k in range(w.code.operands, w.code.arrays):
        if not w.layout.direct[k] and (not w.layout.empty if w.code.slots[k].level == TILE else with_lines):
            copy_slot(w, k)


cdef inline void shape_temporary(Worker* w, int slot) noexcept nogil:
    if slot >= w.code.arrays:
        w.plane[slot].pitch = w.call.width * w.code.slots[slot].size if w.call.rows > 1 else 0
        w.plane[slot].stride = w.call.width == w.width


cdef inline bint is_flat(const Worker* w, int slot) noexcept nogil:
    # Whether its rows follow each other as one.
    return w.plane[slot].pitch == w.plane[slot].stride * w.call.width * w.code.slots[slot].size


cdef int run_instruction(Worker* w, const Instruction* instruction) noexcept nogil:
    cdef const Code* code = w.code
    cdef const Stretch* stretch = instruction.stretch
    cdef KernelCall* call = &w.call
    cdef Py_ssize_t any_pitch = 0, any_stride = 0
    cdef bint flat = instruction.out >= 0 and not instruction.reduction
    cdef int k, inputs = stretch.inputs if stretch else instruction.arity
    if (instruction.in_stretch and not call.columns) or (stretch and stretch.only_reduces and call.columns):
        return 0
    call.rows = w.rows if instruction.level == TILE else 1
    call.width = w.width if instruction.level == TILE else w.lines
    call.stream = w.layout.stream and instruction.out == code.operands
    for k in range(inputs):
        call.arg[k] = w.plane[instruction.arg[k]]
        if instruction.level == LINE:
            call.arg[k].stride = code.slots[instruction.arg[k]].level == LINE
        any_pitch |= call.arg[k].pitch
        any_stride |= call.arg[k].stride
        flat &= is_flat(w, instruction.arg[k])
    if instruction.may_shrink:
        call.rows, call.width = call.rows if any_pitch else 1, call.width if any_stride else 1
    for k in range(inputs, instruction.arity):  # only a stretch has these
        if k < inputs + stretch.outputs + stretch.totals:
            shape_temporary(w, instruction.arg[k])
            flat &= is_flat(w, instruction.arg[k]) and (call.columns or not stretch.totals)
        call.arg[k] = w.plane[instruction.arg[k]]
    if instruction.out == code.early >= 0 and early_is_result(w.layout):
        w.plane[instruction.out] = w.plane[code.operands]
    elif instruction.level == TILE:
        shape_temporary(w, instruction.out)
    call.out = w.plane[instruction.out] if instruction.out >= 0 else call.arg[0]
    if flat and call.rows > 1 and is_flat(w, instruction.out):
        call.rows, call.width = 1, call.rows * call.width
    call.next_stride = 0
    if w.prefetcher.count and instruction.share:
        take_share(&w.prefetcher, call, instruction.share, 4 * code.lanes)
    if instruction.reduction:
        for k in range(2):
            call.totals[k] = w.plane[instruction.totals[k]].data if instruction.totals[k] >= 0 else NULL
        call.limits = <const float*>w.plane[instruction.limits].data if instruction.limits >= 0 else NULL
    return run_kernel(instruction, call, &w.mode)


cdef int run_paths(Worker* w) noexcept nogil:
    cdef const Code* code = w.code
    cdef int path, i, status = 0
    for path in range(code.path_count):
        status = 0
        for i in range(code.path_start[path], code.path_start[path + 1]):
            status |= run_instruction(w, &code.instructions[i])
            if status & CHECK_FAILED:
                break
        else:
            break
    put_tile(w, True)
    return status


cdef int run_tiles(void* job, Py_ssize_t first, Py_ssize_t stop, uint8_t[::1] scratch) noexcept nogil:
    """The tasks of a `TileJob` whose lines fit a tile. Each is one tile; or, with sums across, one part's tiles."""
    cdef Worker w
    start_worker(&w, <const TileJob*>job, scratch)
    cdef Py_ssize_t task, tile, tiles = count_tasks(w.layout), parts = w.code.line_parts
    cdef int status = 0
    seek(&w, w.layout.reduced, 0)
    seek(&w, w.layout.kept, tiles * first // parts if parts else first)
    for task in range(first, stop):
        w.call.part = task
        for tile in range(tiles * (task + 1) // parts - tiles * task // parts if parts else 1):
            if tile % 16 == 15 and is_interrupted((<const TileJob*>job).watch):
                break
            fetch_tile(&w)
            status |= run_paths(&w)
            advance(&w, w.layout.kept)
    if w.layout.stream:
        fence()
    return status
