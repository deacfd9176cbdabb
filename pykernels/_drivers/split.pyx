# distutils: extra_compile_args = -O3
"""The driver for lines longer than a tile, and for empty ones.

Each reduction that waits for another takes a pass over a group of lines, in which the earlier kernels run again, so
memory stays flat. A line is cut into parts by its length alone, and their totals are merged in order: the thread count
cannot change a result. The compiler vectorizes the loops over a tile's totals.
"""
from libc.math cimport INFINITY
from libc.stdint cimport INT64_MIN, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from pykernels._arrays.axes cimport product
from pykernels._drivers.code cimport (
    ELEMENTWISE, INTEGER_MAXIMUM, INTEGER_PRODUCT, INTEGER_SUM, LINE, MAXIMUM, PRODUCT, SUM, Instruction, Reduction,
)
from pykernels._drivers.layout cimport count_tiles
from pykernels._drivers.parallel cimport parallel_for
from pykernels._drivers.tile cimport Worker, advance, fetch_tile, put_tile, run_instruction, seek, start_worker
from pykernels._kernels.chunks.call cimport CHECK_FAILED
from pykernels._kernels.simd.simd cimport fence
from pykernels._runtime.machine cimport get_mode, restore_mode, want_mode
from pykernels._runtime.watch cimport is_interrupted


cdef enum:
    PARTS_AT_ONCE = 64
    FEWEST_TILES_A_PART = 4
    MOST_TILES_A_PART = 256


cdef Py_ssize_t plan_passes(Passes* p, const Code* code, const Layout* layout, int threads) noexcept nogil:
    # Returns the bytes that `partial` and `totals` need.
    cdef int path, i, reductions
    p.tiles = 0 if layout.empty else count_tiles(layout, layout.reduced)
    p.lines = product(layout.box, layout.kept.first, layout.kept.stop)
    p.parts = p.tiles // (FEWEST_TILES_A_PART + p.lines // 16)  # each line of each part must be merged
    p.parts = max(min(max(p.parts, 1), <Py_ssize_t>PARTS_AT_ONCE), p.tiles // MOST_TILES_A_PART)
    p.batch, p.reductions = 1 if p.parts >= 8 * threads else threads, 0
    if code.needs_one_pass:  # no line need stay in the cache
        p.batch = min(max(p.batch, PARTS_AT_ONCE // p.parts), count_tiles(layout, layout.kept))
    for path in range(code.path_count):
        reductions = 0
        for i in range(code.path_start[path], code.path_start[path + 1]):
            reductions += code.instructions[i].reduction != ELEMENTWISE
        p.reductions = max(p.reductions, reductions)
    return p.batch * (min(p.parts, <Py_ssize_t>PARTS_AT_ONCE) + 1) * p.reductions * 2 * p.lines * sizeof(Partial)


cdef Partial empty_total(Reduction reduction) noexcept nogil:
    cdef Partial start = Partial(-INFINITY if reduction == MAXIMUM else reduction == PRODUCT, 0)
    cdef int64_t integer = INT64_MIN if reduction == INTEGER_MAXIMUM else reduction == INTEGER_PRODUCT
    if reduction >= INTEGER_SUM:
        memcpy(&start.value, &integer, 8)
    return start


cdef void merge_integers(Reduction reduction, Partial* partial, double part) noexcept nogil:
    cdef int64_t a, b
    memcpy(&a, &partial.value, 8)
    memcpy(&b, &part, 8)
    a = a + b if reduction == INTEGER_SUM else a * b if reduction == INTEGER_PRODUCT else max(a, b)
    memcpy(&partial.value, &a, 8)


cdef inline void merge(Reduction reduction, Partial* partial, double part) noexcept nogil:
    cdef double value, added
    if reduction == SUM:  # Knuth's two-sum
        value = partial.value + part
        added = value - partial.value
        partial.lost += (partial.value - (value - added)) + (part - added)
        partial.value = value
    elif reduction == MAXIMUM:
        partial.value = part if part > partial.value else partial.value
    elif reduction == PRODUCT:
        partial.value *= part
    else:
        merge_integers(reduction, partial, part)


cdef inline double finish(Partial partial) noexcept nogil:
    return partial.value + partial.lost if partial.lost and partial.lost == partial.lost else partial.value


cdef Reduction reduction_at(const Passes* p, int ordinal) noexcept nogil:
    cdef const Instruction* instruction = &p.job.code.instructions[p.first_instruction]
    while ordinal or not instruction.reduction:
        ordinal, instruction = ordinal - (instruction.reduction != ELEMENTWISE), instruction + 1
    return instruction.reduction


cdef void start_totals(const Passes* p, Partial* totals) noexcept nogil:
    # Those that the pass is for.
    cdef Partial start
    cdef Py_ssize_t i
    cdef int ordinal
    for ordinal in range(p.known, p.known + p.reducing):
        start = empty_total(reduction_at(p, ordinal))
        for i in range(2 * p.lines):
            totals[ordinal * 2 * p.lines + i] = start


cdef inline void merge_tile(
    Reduction reduction, Partial* totals, const char* slot, bint single, Py_ssize_t lines
) noexcept nogil:
    cdef Py_ssize_t i
    if single and reduction == SUM:  # a double needs no compensation for these
        for i in range(lines):
            totals[i].value += (<const float*>slot)[i]
    else:
        for i in range(lines):
            merge(reduction, &totals[i], (<const float*>slot)[i] if single else (<const double*>slot)[i])


cdef inline void hand_back(const Partial* totals, char* slot, bint single, Py_ssize_t lines) noexcept nogil:
    cdef Py_ssize_t i
    if single:
        for i in range(lines):
            (<float*>slot)[i] = totals[i].value
    else:
        for i in range(lines):
            (<double*>slot)[i] = totals[i].value


cdef void exchange(
    Worker* w, const Instruction* instruction, Partial* totals, Py_ssize_t pitch, bint outward
) noexcept nogil:
    # Merges the tile's results of a reduction into `totals`, or replaces them by the finished `totals`.
    cdef char* slot
    cdef bint single
    cdef int k
    for k in range(1 + (instruction.totals[1] >= 0)):
        slot, single = w.plane[instruction.totals[k]].data, w.code.slots[instruction.totals[k]].size == 4
        if outward:
            merge_tile(instruction.reduction, totals + k * pitch, slot, single, w.lines)
        else:
            hand_back(totals + k * pitch, slot, single, w.lines)


cdef inline bint is_in_pass(const Passes* p, const Instruction* instruction, int ordinal) noexcept nogil:
    # `ordinal` reductions come before it. Those whose totals are known do not run again, unless they store their terms.
    if instruction.stretch and not instruction.stretch.outputs:
        return p.on_tiles and ordinal + instruction.stretch.totals > p.known
    cdef bint is_sought = instruction.reduction and ordinal >= p.known
    return instruction.level == LINE or p.on_tiles and instruction.out >= 0 or is_sought


cdef int run_pass_on_tile(Worker* w, const Passes* p, Partial* known, Partial* partial) noexcept nogil:
    # An instruction that needs a total of this very pass computes nonsense, which nothing reads.
    cdef const Instruction* instruction
    cdef int i, ordinal = 0, status = 0
    cdef bint is_sought
    for i in range(p.first_instruction, p.stop_instruction):
        instruction = &w.code.instructions[i]
        if is_in_pass(p, instruction, ordinal):
            status |= run_instruction(w, instruction)
        if instruction.reduction:
            is_sought = ordinal >= p.known
            exchange(w, instruction, (partial if is_sought else known) + ordinal * 2 * p.lines, p.lines, is_sought)
            ordinal += 1
    return status


cdef float prefetch_speedup(const Passes* p) noexcept nogil:
    cdef const Instruction* instruction
    cdef float share = 0
    cdef int i, ordinal = 0
    for i in range(p.first_instruction, p.stop_instruction):
        instruction = &p.job.code.instructions[i]
        share += instruction.share * is_in_pass(p, instruction, ordinal)
        ordinal += instruction.reduction != ELEMENTWISE
    return 1 / share if share else 1


cdef int run_parts(void* given, Py_ssize_t first, Py_ssize_t stop, uint8_t[::1] scratch) noexcept nogil:
    cdef const Passes* p = <const Passes*>given
    cdef Worker w
    cdef Py_ssize_t task, group, part, tile, first_tile
    cdef int status = 0
    start_worker(&w, p.job, scratch)
    w.writes, w.prefetcher.speedup = p.writing, prefetch_speedup(p)
    for task in range(first, stop):
        group, part = task // p.parts_now, p.first_part + task % p.parts_now
        first_tile = tile_of_part(p, part)
        seek(&w, w.layout.kept, p.first_group + group)
        seek(&w, w.layout.reduced, first_tile)
        start_totals(p, totals_at(p, p.partial, task))
        for tile in range(first_tile, tile_of_part(p, part + 1) if p.on_tiles else 1):
            if tile % FEWEST_TILES_A_PART == FEWEST_TILES_A_PART - 1 and is_interrupted(p.job.watch):
                break
            fetch_tile(&w)
            status |= run_pass_on_tile(&w, p, totals_at(p, p.totals, group), totals_at(p, p.partial, task))
            if p.writing:
                put_tile(&w, tile == 0)
            advance(&w, w.layout.reduced)
    if w.layout.stream:
        fence()
    return status


cdef inline Py_ssize_t tile_of_part(const Passes* p, Py_ssize_t part) noexcept nogil:
    return p.tiles // p.parts * part + p.tiles % p.parts * part // p.parts


cdef inline Partial* totals_at(const Passes* p, Partial* first, Py_ssize_t index) noexcept nogil:
    # Those of all reductions, for one group or one task.
    return first + index * p.reductions * 2 * p.lines


cdef void merge_parts(const Passes* p, bint finishes) noexcept nogil:
    cdef Reduction reduction
    cdef Partial* totals
    cdef Partial* part
    cdef Py_ssize_t task, i
    cdef int ordinal
    for ordinal in range(p.known, p.known + p.reducing):
        reduction = reduction_at(p, ordinal)
        for task in range(p.groups * p.parts_now):
            totals, part = totals_at(p, p.totals, task // p.parts_now), totals_at(p, p.partial, task)
            for i in range(ordinal * 2 * p.lines, (ordinal + 1) * 2 * p.lines):
                merge(reduction, &totals[i], finish(part[i]))
                if finishes and task % p.parts_now == p.parts_now - 1:
                    totals[i].value = finish(totals[i])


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


cdef int run_path(Passes* p, int path, Parallel* threads, double nanoseconds) except -1 nogil:
    # Every check is made before the pass that writes.
    cdef const Code* code = p.job.code
    cdef int i, later, flags = 0, stop = code.path_start[path + 1]
    p.first_instruction, p.known, p.writing = code.path_start[path], 0, False
    for i in range(p.first_instruction, stop):
        if code.instructions[i].reduction and not code.instructions[i].shares_pass:
            p.stop_instruction, p.reducing, p.on_tiles = i + 1, 1, True
            for later in range(i + 1, stop):
                if code.instructions[later].shares_pass:
                    p.stop_instruction, p.reducing = later + 1, p.reducing + 1
                elif code.instructions[later].reduction:
                    break
            flags |= run_pass(p, threads, nanoseconds) & ~CHECK_FAILED  # the earlier checks have passed
        elif code.instructions[i].out < 0 and not code.instructions[i].reduction:
            p.stop_instruction, p.reducing, p.on_tiles = i + 1, 0, False
            if run_pass(p, threads, nanoseconds) & CHECK_FAILED:
                return CHECK_FAILED
    p.stop_instruction, p.reducing, p.writing = stop, 0, True
    p.on_tiles = code.writes_tiles and p.tiles > 0
    return flags | run_pass(p, threads, nanoseconds)


cdef int run_passes(Passes* p, const TileJob* job, Parallel* threads, double nanoseconds) except -1 nogil:
    cdef Py_ssize_t all_groups = count_tiles(job.layout, job.layout.kept)
    cdef uint64_t mode = get_mode(), before = mode
    cdef int path, flags = 0, status = 0
    p.job, p.first_group, p.totals = job, 0, <Partial*>threads.shared
    p.partial = totals_at(p, p.totals, p.batch)
    nanoseconds = max(nanoseconds / all_groups / p.parts, 100.0)
    want_mode(&mode, False)
    try:
        while p.first_group < all_groups:
            p.groups = min(p.batch, all_groups - p.first_group)
            for path in range(job.code.split_path, job.code.path_count):
                flags = run_path(p, path, threads, nanoseconds)
                if not flags & CHECK_FAILED:
                    break
            status |= flags
            p.first_group += p.groups
    finally:
        restore_mode(before)
    return status
