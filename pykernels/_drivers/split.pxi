# The driver for lines longer than a tile. Each reduction takes a pass of its own over a group of lines, in which the
# earlier steps are run again, so memory stays flat. A line is cut into parts by its length alone, and their sums
# are merged in order: the thread count cannot change a result.

cdef enum:
    MAX_PARTS = 64
    TILES_A_PART = 4


cdef struct Total:
    double value
    double lost  # what rounding took from `value`


cdef struct Passes:
    Py_ssize_t tiles       # along a line
    Py_ssize_t parts
    Py_ssize_t lines       # in a group
    Py_ssize_t batch       # groups that are in progress together
    Py_ssize_t first_group
    int first_step
    int stop_step
    int current            # the step being reduced, or `stop_step` in the pass that writes
    int reductions
    Total* partial         # [batch, parts, 2, lines]
    Total* totals          # [batch, reductions, 2, lines]


cdef Py_ssize_t plan_passes(Passes* p, const Code* code, const Layout* layout, int threads) noexcept nogil:
    # Returns the bytes that `partial` and `totals` need. Only the last stage needs no second try.
    cdef int i
    p.tiles = count_tiles(layout, layout.reduced)
    p.parts = min(max(p.tiles // TILES_A_PART, 1), <Py_ssize_t>MAX_PARTS)
    p.lines = product(layout.box, layout.kept.first, layout.kept.stop)
    p.batch = 1 if p.parts >= 8 * threads else threads
    p.first_step, p.stop_step = code.stage_start[code.stage_count - 1], code.stage_start[code.stage_count]
    p.reductions = 0
    for i in range(p.first_step, p.stop_step):
        p.reductions += code.steps[i].reduction != NO_REDUCTION
    return p.batch * (p.parts + p.reductions) * 2 * p.lines * sizeof(Total)


cdef inline void accumulate(Total* total, double x, Reduction reduction) noexcept nogil:
    cdef double value = total.value + x
    cdef double part = value - total.value
    if reduction == MAXIMUM:
        total.value = x if x > total.value else total.value
    else:
        total.lost += (total.value - (value - part)) + (x - part)
        total.value = value


cdef inline double settled(Total total) noexcept nogil:
    return total.value + (total.lost if total.lost == total.lost else 0)


cdef void reset(Total* totals, Py_ssize_t count, Reduction reduction) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        totals[i] = Total(-INFINITY if reduction == MAXIMUM else 0, 0)


cdef void exchange(Worker* w, const Step* step, Total* totals, Py_ssize_t pitch, bint outward) noexcept nogil:
    # Adds the tile's results of a reduction to `totals`, or replaces them by `totals`.
    cdef Py_ssize_t i
    cdef char* slot
    cdef bint single
    cdef int k
    for k in range(1 + (step.totals[1] >= 0)):
        slot, single = w.plane[step.totals[k]].data, w.code.slots[step.totals[k]].size == 4
        for i in range(w.lines):
            if outward:
                accumulate(&totals[k * pitch + i], (<float*>slot)[i] if single else (<double*>slot)[i], step.reduction)
            elif single:
                (<float*>slot)[i] = totals[k * pitch + i].value
            else:
                (<double*>slot)[i] = totals[k * pitch + i].value


cdef int run_parts(Worker* w, void* extra, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef Passes* p = <Passes*>extra
    cdef const Step* step
    cdef Py_ssize_t task, group, part, tile
    cdef Total* known
    cdef int i, status = 0
    for task in range(first, stop):
        group, part = task // p.parts, task % p.parts
        seek(w, w.layout.kept, p.first_group + group)
        seek(w, w.layout.reduced, p.tiles * part // p.parts)
        for tile in range(p.tiles * part // p.parts, p.tiles * (part + 1) // p.parts):
            if tile and p.current == p.stop_step and w.code.slots[w.code.result].level == LINE:
                break
            fetch_tile(w)
            known = p.totals + group * p.reductions * 2 * p.lines
            for i in range(p.first_step, p.current):
                step = &w.code.steps[i]
                if step.reduction == NO_REDUCTION or step.out >= 0:
                    status |= run_step(w, step)
                if step.reduction != NO_REDUCTION:
                    exchange(w, step, known, p.lines, False)
                    known += 2 * p.lines
            if p.current == p.stop_step:
                put_tile(w)
            else:
                run_step(w, &w.code.steps[p.current])
                exchange(w, &w.code.steps[p.current], p.partial + task * 2 * p.lines, p.lines, True)
            advance(w, w.layout.reduced)
    return status


cdef void merge_parts(const Passes* p, Py_ssize_t groups, int ordinal, Reduction reduction) noexcept nogil:
    cdef Py_ssize_t group, part, i, count = 2 * p.lines
    cdef Total* totals
    cdef uint64_t mode = get_mode(), before = mode
    want_mode(&mode, False)
    for group in range(groups):
        totals = p.totals + (group * p.reductions + ordinal) * count
        reset(totals, count, reduction)
        for part in range(group * p.parts, (group + 1) * p.parts):
            for i in range(count):
                accumulate(&totals[i], settled(p.partial[part * count + i]), reduction)
        for i in range(count):
            totals[i].value = settled(totals[i])
    restore_mode(before)


cdef int run_passes(Job* job, Passes* p, uint8_t[:, ::1] scratch, Shift* shift) noexcept nogil:
    cdef Py_ssize_t groups, all_groups = count_tiles(job.layout, job.layout.kept)
    cdef Reduction reduction
    cdef int i, ordinal, status = 0
    job.extra, p.first_group = p, 0
    p.totals = p.partial + p.batch * p.parts * 2 * p.lines
    while p.first_group < all_groups:
        groups, ordinal = min(p.batch, all_groups - p.first_group), 0
        for i in range(p.first_step, p.stop_step):
            reduction, p.current = job.code.steps[i].reduction, i
            if reduction != NO_REDUCTION:
                reset(p.partial, groups * p.parts * 2 * p.lines, reduction)
                spread(job, run_parts, groups * p.parts, scratch, shift)
                merge_parts(p, groups, ordinal, reduction)
                ordinal += 1
        p.current = p.stop_step
        status |= spread(job, run_parts, groups * p.parts, scratch, shift)
        p.first_group += groups
    return status
