# The driver for lines longer than a tile, and for empty ones. Each reduction that waits for another takes a pass over
# a group of lines, in which the earlier steps are run again, so memory stays flat. A line is cut into parts by its
# length alone, and their totals are merged in order: the thread count cannot change a result.
from libc.stdint cimport uint8_t, uint64_t

from pykernels._chunks.call cimport ALARM
from pykernels._drivers.code cimport LINE, Code, Step
from pykernels._drivers.parallel cimport Parallel, parallel_for
from pykernels._drivers.reductions cimport Reduction, Total, merge_sum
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
    Total* partial         # [batch, parts at once, reductions, 2, lines]
    Total* totals          # [batch, reductions, 2, lines]
    # The pass in progress.
    Py_ssize_t first_group
    Py_ssize_t groups
    Py_ssize_t first_part
    Py_ssize_t parts_now
    int first_step
    int stop_step          # the steps before this one are run
    int known              # reductions among them whose totals earlier passes found
    int reducing           # the rest, whose totals this pass is for
    bint writing
    bint on_tiles          # else the steps with one value a line are enough, once for each group


cdef Py_ssize_t plan_passes(Passes* p, const Code* code, const Layout* layout, int threads) noexcept nogil:
    # Returns the bytes that `partial` and `totals` need.
    cdef int stage, i, reductions
    p.tiles = 0 if layout.empty else count_tiles(layout, layout.reduced)
    p.lines = product(layout.box, layout.kept.first, layout.kept.stop)
    p.parts = p.tiles // (FEWEST_TILES_A_PART + p.lines // 16)  # each line of each part must be merged
    p.parts = max(min(max(p.parts, 1), <Py_ssize_t>PARTS_AT_ONCE), p.tiles // MOST_TILES_A_PART)
    p.batch, p.reductions = 1 if p.parts >= 8 * threads else threads, 0
    if code.needs_one_pass:  # no line need stay in the cache
        p.batch = min(max(p.batch, PARTS_AT_ONCE // p.parts), count_tiles(layout, layout.kept))
    for stage in range(code.stage_count):
        reductions = 0
        for i in range(code.stage_start[stage], code.stage_start[stage + 1]):
            reductions += code.steps[i].reduction != NULL
        p.reductions = max(p.reductions, reductions)
    return p.batch * (min(p.parts, <Py_ssize_t>PARTS_AT_ONCE) + 1) * p.reductions * 2 * p.lines * sizeof(Total)


cdef const Reduction* reduction_at(const Passes* p, int ordinal) noexcept nogil:
    cdef const Step* step = &p.job.code.steps[p.first_step]
    while ordinal or not step.reduction:
        ordinal, step = ordinal - (step.reduction != NULL), step + 1
    return step.reduction


cdef void start_totals(const Passes* p, Total* totals) noexcept nogil:
    # Those that the pass is for.
    cdef Total start
    cdef Py_ssize_t i
    cdef int ordinal
    for ordinal in range(p.known, p.known + p.reducing):
        start = reduction_at(p, ordinal).start()
        for i in range(2 * p.lines):
            totals[ordinal * 2 * p.lines + i] = start


cdef void exchange(Worker* w, const Step* step, Total* totals, Py_ssize_t pitch, bint outward) noexcept nogil:
    # Merges the tile's results of a reduction into `totals`, or replaces them by the finished `totals`.
    cdef Py_ssize_t i
    cdef char* slot
    cdef bint single
    cdef int k
    for k in range(1 + (step.totals[1] >= 0)):
        slot, single = w.plane[step.totals[k]].data, w.code.slots[step.totals[k]].size == 4
        for i in range(w.lines):
            if outward and single and step.reduction.merge == merge_sum:  # a double needs no compensation for these
                totals[k * pitch + i].value += (<float*>slot)[i]
            elif outward:
                step.reduction.merge(&totals[k * pitch + i], (<float*>slot)[i] if single else (<double*>slot)[i])
            elif single:
                (<float*>slot)[i] = totals[k * pitch + i].value
            else:
                (<double*>slot)[i] = totals[k * pitch + i].value


cdef int run_pass_steps(Worker* w, const Passes* p, Total* known, Total* partial) noexcept nogil:
    # A step that needs a total of this very pass computes nonsense, which nothing reads.
    cdef const Step* step
    cdef int i, ordinal = 0, status = 0
    cdef bint is_sought
    for i in range(p.first_step, p.stop_step):
        step = &w.code.steps[i]
        is_sought = step.reduction and ordinal >= p.known
        if step.level == LINE or p.on_tiles and step.out >= 0 or is_sought:
            status |= run_step(w, step)
        if step.reduction:
            exchange(w, step, (partial if is_sought else known) + ordinal * 2 * p.lines, p.lines, is_sought)
            ordinal += 1
    return status


cdef float haste_of(const Passes* p) noexcept nogil:
    cdef float share = 0
    cdef int i
    for i in range(p.first_step, p.stop_step):
        share += p.job.code.steps[i].share
    return 1 / share if share else 1


cdef int run_parts(void* given, Py_ssize_t first, Py_ssize_t stop, uint8_t[::1] scratch) noexcept nogil:
    cdef const Passes* p = <const Passes*>given
    cdef Worker w
    cdef Py_ssize_t task, group, part, tile, first_tile
    cdef int status = 0
    start_worker(&w, p.job, scratch)
    w.writes, w.spread.haste = p.writing, haste_of(p)
    for task in range(first, stop):
        group, part = task // p.parts_now, p.first_part + task % p.parts_now
        first_tile = tile_of_part(p, part)
        seek(&w, w.layout.kept, p.first_group + group)
        seek(&w, w.layout.reduced, first_tile)
        start_totals(p, totals_at(p, p.partial, task))
        for tile in range(first_tile, tile_of_part(p, part + 1) if p.on_tiles else 1):
            fetch_tile(&w)
            status |= run_pass_steps(&w, p, totals_at(p, p.totals, group), totals_at(p, p.partial, task))
            if p.writing:
                put_tile(&w, tile == 0)
            advance(&w, w.layout.reduced)
    stop_worker(&w)
    return status


cdef inline Py_ssize_t tile_of_part(const Passes* p, Py_ssize_t part) noexcept nogil:
    return p.tiles // p.parts * part + p.tiles % p.parts * part // p.parts


cdef inline Total* totals_at(const Passes* p, Total* first, Py_ssize_t place) noexcept nogil:
    # Those of all reductions, for one group or one task.
    return first + place * p.reductions * 2 * p.lines


cdef void merge_parts(const Passes* p, bint finishes) noexcept nogil:
    cdef const Reduction* reduction
    cdef Total* totals
    cdef Total* part
    cdef Py_ssize_t task, i
    cdef int ordinal
    for ordinal in range(p.known, p.known + p.reducing):
        reduction = reduction_at(p, ordinal)
        for task in range(p.groups * p.parts_now):
            totals, part = totals_at(p, p.totals, task // p.parts_now), totals_at(p, p.partial, task)
            for i in range(ordinal * 2 * p.lines, (ordinal + 1) * 2 * p.lines):
                reduction.merge(&totals[i], reduction.finish(part[i]))
                if finishes and task % p.parts_now == p.parts_now - 1:
                    totals[i].value = reduction.finish(totals[i])


cdef int run_pass(Passes* p, Parallel* threads, double nanoseconds) except -1 nogil:
    # `nanoseconds` is for one part.
    cdef int status = 0
    cdef Py_ssize_t group, parts = p.parts if p.on_tiles else 1
    for group in range(p.groups):
        start_totals(p, totals_at(p, p.totals, group))
    p.first_part = 0
    while p.first_part < parts:
        p.parts_now = min(parts - p.first_part, <Py_ssize_t>PARTS_AT_ONCE)
        status |= parallel_for(threads, run_parts, p, p.groups * p.parts_now, nanoseconds * p.groups * p.parts_now)
        p.first_part += p.parts_now
        merge_parts(p, p.first_part == parts)
    p.known += p.reducing
    return status


cdef int run_stage(Passes* p, int stage, Parallel* threads, double nanoseconds) except -1 nogil:
    # Every check is made before the pass that writes.
    cdef const Code* code = p.job.code
    cdef int i, later, flags = 0, stop = code.stage_start[stage + 1]
    p.first_step, p.known, p.writing = code.stage_start[stage], 0, False
    for i in range(p.first_step, stop):
        if code.steps[i].reduction and not code.steps[i].shares_pass:
            p.stop_step, p.reducing, p.on_tiles = i + 1, 1, True
            for later in range(i + 1, stop):
                if code.steps[later].shares_pass:
                    p.stop_step, p.reducing = later + 1, p.reducing + 1
                elif code.steps[later].reduction:
                    break
            flags |= run_pass(p, threads, nanoseconds) & ~ALARM  # the earlier checks have passed
        elif code.steps[i].out < 0 and not code.steps[i].reduction:
            p.stop_step, p.reducing, p.on_tiles = i + 1, 0, False
            if run_pass(p, threads, nanoseconds) & ALARM:
                return ALARM
    p.stop_step, p.reducing, p.writing = stop, 0, True
    p.on_tiles = code.writes_tiles and p.tiles > 0
    return flags | run_pass(p, threads, nanoseconds)


cdef int run_passes(Passes* p, const TileJob* job, Parallel* threads, double nanoseconds) except -1 nogil:
    cdef Py_ssize_t all_groups = count_tiles(job.layout, job.layout.kept)
    cdef uint64_t mode = get_mode(), before = mode
    cdef int stage, flags = 0, status = 0
    p.job, p.first_group, p.totals = job, 0, <Total*>threads.shared
    p.partial = totals_at(p, p.totals, p.batch)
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
