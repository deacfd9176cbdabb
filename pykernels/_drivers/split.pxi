# The driver for lines longer than a tile, and for empty ones. Each reduction takes a pass of its own over a group of
# lines, in which the earlier steps are run again, so memory stays flat. A line is cut into parts by its length alone,
# and their totals are merged in order: the thread count cannot change a result.
from libc.stdint cimport uint8_t, uint64_t

from pykernels._chunks.call cimport ALARM
from pykernels._drivers.code cimport LINE, Code, Step
from pykernels._drivers.parallel cimport Parallel, parallel_for
from pykernels._drivers.reductions cimport Reduction, Total
from pykernels._drivers.work cimport product
from pykernels._runtime.machine cimport get_mode, restore_mode, want_mode

include "tiled.pxi"

cdef enum:
    PARTS_AT_ONCE = 64
    FEWEST_TILES_A_PART = 4
    MOST_TILES_A_PART = 256  # Ctrl-C waits for a part


cdef struct Passes:
    const TileJob* job
    Py_ssize_t tiles       # along a line
    Py_ssize_t parts
    Py_ssize_t lines       # in a group
    Py_ssize_t batch       # groups that are in progress together
    int reductions         # the most in a stage
    Total* partial         # [batch, parts at once, 2, lines]
    Total* totals          # [batch, reductions, 2, lines]
    # The pass in progress.
    Py_ssize_t first_group
    Py_ssize_t groups
    Py_ssize_t first_part
    Py_ssize_t parts_now
    int first_step
    int stop_step          # the steps before this one are run
    const Step* reducing   # the step at `stop_step`, if the pass is for its totals
    bint writing
    bint on_tiles          # else the steps with one value a line are enough, once for each group


cdef Py_ssize_t plan_passes(Passes* p, const Code* code, const Layout* layout, int threads) noexcept nogil:
    # Returns the bytes that `partial` and `totals` need.
    cdef int stage, i, reductions
    p.tiles = 0 if layout.empty else count_tiles(layout, layout.reduced)
    p.parts = min(max(p.tiles // FEWEST_TILES_A_PART, 1), <Py_ssize_t>PARTS_AT_ONCE)
    p.parts = max(p.parts, p.tiles // MOST_TILES_A_PART)
    p.lines = product(layout.box, layout.kept.first, layout.kept.stop)
    p.batch, p.reductions = 1 if p.parts >= 8 * threads else threads, 0
    for stage in range(code.stage_count):
        reductions = 0
        for i in range(code.stage_start[stage], code.stage_start[stage + 1]):
            reductions += code.steps[i].reduction != NULL
        p.reductions = max(p.reductions, reductions)
    return p.batch * (min(p.parts, <Py_ssize_t>PARTS_AT_ONCE) + p.reductions) * 2 * p.lines * sizeof(Total)


cdef void start_totals(Total* totals, Py_ssize_t count, const Reduction* reduction) noexcept nogil:
    cdef Total start = reduction.start()
    cdef Py_ssize_t i
    for i in range(count):
        totals[i] = start


cdef void exchange(Worker* w, const Step* step, Total* totals, Py_ssize_t pitch, bint outward) noexcept nogil:
    # Merges the tile's results of a reduction into `totals`, or replaces them by the finished `totals`.
    cdef Py_ssize_t i
    cdef char* slot
    cdef bint single
    cdef int k
    for k in range(1 + (step.totals[1] >= 0)):
        slot, single = w.plane[step.totals[k]].data, w.code.slots[step.totals[k]].size == 4
        for i in range(w.lines):
            if outward:
                step.reduction.merge(&totals[k * pitch + i], (<float*>slot)[i] if single else (<double*>slot)[i])
            elif single:
                (<float*>slot)[i] = totals[k * pitch + i].value
            else:
                (<double*>slot)[i] = totals[k * pitch + i].value


cdef int run_earlier_steps(Worker* w, const Passes* p, Py_ssize_t group) noexcept nogil:
    cdef Total* known = p.totals + group * p.reductions * 2 * p.lines
    cdef const Step* step
    cdef int i, status = 0
    for i in range(p.first_step, p.stop_step):
        step = &w.code.steps[i]
        if step.level == LINE or p.on_tiles and step.out >= 0:
            status |= run_step(w, step)
        if step.reduction:
            exchange(w, step, known, p.lines, False)
            known += 2 * p.lines
    return status


cdef int run_parts(void* given, Py_ssize_t first, Py_ssize_t stop, uint8_t[::1] scratch) noexcept nogil:
    cdef const Passes* p = <const Passes*>given
    cdef Worker w
    cdef Py_ssize_t task, group, part, tile, first_tile
    cdef int status = 0
    start_worker(&w, p.job, scratch)
    for task in range(first, stop):
        group, part = task // p.parts_now, p.first_part + task % p.parts_now
        first_tile = tile_of_part(p, part)
        seek(&w, w.layout.kept, p.first_group + group)
        seek(&w, w.layout.reduced, first_tile)
        if p.reducing:
            start_totals(p.partial + task * 2 * p.lines, 2 * p.lines, p.reducing.reduction)
        for tile in range(first_tile, tile_of_part(p, part + 1) if p.on_tiles else 1):
            fetch_tile(&w)
            status |= run_earlier_steps(&w, p, group)
            if p.reducing:
                run_step(&w, p.reducing)
                exchange(&w, p.reducing, p.partial + task * 2 * p.lines, p.lines, True)
            elif p.writing:
                put_tile(&w, tile == 0)
            advance(&w, w.layout.reduced)
    stop_worker(&w)
    return status


cdef inline Py_ssize_t tile_of_part(const Passes* p, Py_ssize_t part) noexcept nogil:
    return p.tiles // p.parts * part + p.tiles % p.parts * part // p.parts


cdef inline Total* totals_of(const Passes* p, Py_ssize_t group, int ordinal) noexcept nogil:
    return p.totals + (group * p.reductions + ordinal) * 2 * p.lines


cdef void merge_parts(const Passes* p, int ordinal) noexcept nogil:
    cdef const Reduction* reduction = p.reducing.reduction
    cdef Total* totals
    cdef Py_ssize_t task, i, count = 2 * p.lines
    for task in range(p.groups * p.parts_now):
        totals = totals_of(p, task // p.parts_now, ordinal)
        for i in range(count):
            reduction.merge(&totals[i], reduction.finish(p.partial[task * count + i]))


cdef int run_pass(Passes* p, Parallel* threads, double nanoseconds, int ordinal) except -1 nogil:
    # `nanoseconds` is for one part.
    cdef int status = 0
    cdef Py_ssize_t parts = p.parts if p.on_tiles else 1
    p.first_part = 0
    while p.first_part < parts:
        p.parts_now = min(parts - p.first_part, <Py_ssize_t>PARTS_AT_ONCE)
        status |= parallel_for(threads, run_parts, p, p.groups * p.parts_now, nanoseconds * p.groups * p.parts_now)
        if p.reducing:
            merge_parts(p, ordinal)
        p.first_part += p.parts_now
    return status


cdef int run_stage(Passes* p, int stage, Parallel* threads, double nanoseconds) except -1 nogil:
    # Every check is made before the pass that writes.
    cdef const Code* code = p.job.code
    cdef const Step* step
    cdef Total* totals
    cdef Py_ssize_t group, k
    cdef int i, ordinal = 0, flags = 0
    p.first_step, p.writing = code.stage_start[stage], False
    for i in range(p.first_step, code.stage_start[stage + 1]):
        step = &code.steps[i]
        if step.reduction:
            p.stop_step, p.reducing, p.on_tiles = i, step, True
            for group in range(p.groups):
                start_totals(totals_of(p, group, ordinal), 2 * p.lines, step.reduction)
            if p.tiles:
                flags |= run_pass(p, threads, nanoseconds, ordinal)
            for group in range(p.groups):
                totals = totals_of(p, group, ordinal)
                for k in range(2 * p.lines):
                    totals[k].value = step.reduction.finish(totals[k])
            ordinal += 1
        elif step.out < 0:
            p.stop_step, p.reducing, p.on_tiles = i + 1, NULL, False
            if run_pass(p, threads, nanoseconds, 0) & ALARM:
                return ALARM
    p.stop_step, p.reducing, p.writing = code.stage_start[stage + 1], NULL, True
    p.on_tiles = code.writes_tiles and p.tiles > 0
    return flags | run_pass(p, threads, nanoseconds, 0)


cdef int run_passes(Passes* p, const TileJob* job, Parallel* threads, double nanoseconds) except -1 nogil:
    cdef Py_ssize_t all_groups = count_tiles(job.layout, job.layout.kept)
    cdef uint64_t mode = get_mode(), before = mode
    cdef int stage, flags = 0, status = 0
    p.job, p.first_group, p.totals = job, 0, <Total*>threads.shared
    p.partial = totals_of(p, p.batch, 0)
    nanoseconds = max(nanoseconds / all_groups / p.parts, 100.0)
    want_mode(&mode, False)
    try:
        while p.first_group < all_groups:
            p.groups = min(p.batch, all_groups - p.first_group)
            for stage in range(job.code.split_stage, job.code.stage_count):
                flags = run_stage(p, stage, threads, nanoseconds)
                if not flags & ALARM:
                    break
            status |= flags
            p.first_group += p.groups
    finally:
        restore_mode(before)
    return status
