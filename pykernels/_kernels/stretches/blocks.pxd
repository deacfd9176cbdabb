# The register machine's walk over a tile, which is the same for every type. `Run` does the uops for some blocks.
#
# A block is made of *parts* of four vectors. They follow each other in a row, or else lie in as many rows, so that
# short rows fill blocks too. The uops know only whole blocks: at a row's end they repeat some elements, or use copies.
from libc.stdint cimport uintptr_t

from pykernels._kernels.chunks.access cimport REAL, Kind, for_each, load_as, load_some, prefetch_next, size_of
from pykernels._kernels.chunks.call cimport STREAMS, KernelCall, Plane
from pykernels._kernels.chunks.map cimport store_four
from pykernels._kernels.chunks.reduce cimport (
    BLOCK, Sum, add_four, close_block, combine, empty_sum, neutral_of, total_of_row,
)
from pykernels._kernels.panels cimport trailing_zeros
from pykernels._kernels.simd.dot cimport REGISTERS
from pykernels._kernels.simd.simd cimport (
    LANES, copy_few, first_lanes, load, prefetch, real, repeat_item, select, splat, store, vec,
)
from pykernels._kernels.stretches.call cimport (
    END, MOST_ARRAYS, MOST_OPERANDS, MOST_TEMPORARIES, MOST_TOTALS, MOST_UOPS, PREFETCH, UOP_OPERANDS, Stretch, Uop,
)


cdef extern from * nogil:
    """
    #define pk_of_this_thread(size) ({ static __thread char memory[size] __attribute__((aligned(64))); \\
        char* found = memory; __asm__("" : "+r"(found)); found; })
    """
    # The same memory at each call. The empty asm makes GCC keep the address, which takes a function call to find.
    void* of_this_thread "pk_of_this_thread"(size_t size)


cdef enum:
    PART = 4  # vectors
    MOST_PARTS = 4
    LONG_ROW = 8  # blocks, from which a row is walked alone and its stores are aligned
    # With a block of these few bytes, the uops that prefetch cost more than they save, unless there are many arrays.
    SHORT_BLOCK = 256
    FEW_ARRAYS = 4


cdef inline int parts() noexcept nogil:
    # A block takes half of the registers.
    return REGISTERS // (2 * PART)


cdef struct Operand:
    char* at
    Py_ssize_t pitch   # bytes to the block's next part
    Py_ssize_t moving  # all ones; or zero if every block lies at `at`
    Operand* next_use  # of the same array, by another uop


cdef struct LinkedUop:
    # A uop that holds all that it needs. Looking its code and operands up in tables would take a third of its time.
    # The next one starts after the operands that it has.
    const void* code
    Operand operand[UOP_OPERANDS]


cdef struct Machine:
    const Stretch* stretch
    Operand* first_use[MOST_OPERANDS + MOST_TEMPORARIES]
    Py_ssize_t step  # from block to block, in lanes of `real`
    int arrays      # the operands that lie in memory, one item an element
    int summed_rows  # whose terms go to `sums`; with none, the terms are stored
    bint repeats    # no output is an input, so an element may be done twice
    unsigned periodic  # the inputs, as bits, that repeat a row of `period` elements
    Py_ssize_t period, phase, phase_step  # the block starts `phase` elements into that row
    unsigned prefetched  # the arrays, as bits
    bint streams    # the output is written past the caches
    const char* next[STREAMS]
    Py_ssize_t next_stride, fetched
    # A load waits for a recent store that has the same offset in its page. So what each block stores lies close to the
    # uops that it loads, within one page's length if it can.
    vec temporaries[MOST_TEMPORARIES][REGISTERS >> 1]  # a block each
    LinkedUop uops[MOST_UOPS + MOST_ARRAYS]
    KernelCall joined  # the call, as one row
    Sum sums[MOST_TOTALS][MOST_PARTS]
    vec copies[MOST_ARRAYS][MOST_PARTS * PART]

# It counts blocks from where the operands were aimed. With no blocks to run, it links the uops instead.
ctypedef void (*Run)(Machine* machine, Py_ssize_t first, Py_ssize_t blocks) noexcept nogil
ctypedef vec (*Term)(int v, const vec* block, Operand x) noexcept nogil


cdef inline Py_ssize_t part_bytes(const Machine* m, int k) noexcept nogil:
    return PART * m.stretch.lanes * m.stretch.size[k]


# What the uops are made of. `p`, `v`, `kind` and `is_max` are constants.

cdef inline LinkedUop* after(const LinkedUop* uop, int operands) noexcept nogil:
    return <LinkedUop*>(&uop.operand[0] + operands)


cdef inline Operand placed(Operand x, Py_ssize_t done, Kind kind) noexcept nogil:
    x.at += (done & x.moving) * size_of(kind)
    return x


cdef inline vec vector_of(Operand x, int v, Kind kind) noexcept nogil:
    return load_as(kind, x.at + v // PART * x.pitch + v % PART * LANES * size_of(kind))


cdef inline void store_part(int p, const vec* block, Operand to, Kind kind, bint streams) noexcept nogil:
    block += p * PART
    store_four(to.at + p * to.pitch, block[0], block[1], block[2], block[3], kind, streams)


cdef inline void store_block(const vec* block, Operand to, Kind kind, bint streams) noexcept nogil:
    for_each(parts(), store_part, block, to, kind, streams)


cdef inline void make_term(int v, vec* terms, int first, const vec* block, Operand x, Term term) noexcept nogil:
    terms[v] = term(first + v, block, x)


cdef inline void add_part(
    int p, const vec* block, Operand x, Term term, Sum* sums, int stride, bint is_max
) noexcept nogil:
    cdef vec[PART] terms
    for_each(PART, make_term, &terms[0], p * PART, block, x, term)
    sums[p * stride].block = add_four(sums[p * stride].block, terms, is_max)


cdef inline void store_terms(int p, const vec* block, Operand x, Term term, Operand to) noexcept nogil:
    cdef vec[PART] terms
    for_each(PART, make_term, &terms[0], p * PART, block, x, term)
    store_four(to.at + p * to.pitch, terms[0], terms[1], terms[2], terms[3], REAL, False)


cdef inline void add_block(
    Machine* m, const vec* block, const LinkedUop* uop, Py_ssize_t done, Term term, bint is_max
) noexcept nogil:
    # The uop's operands are where its terms would be stored, the total's sums, and what `term` reads.
    cdef Operand x = placed(uop.operand[2], done, REAL)
    cdef Sum* sums = <Sum*>uop.operand[1].at
    cdef Sum in_register
    if m.summed_rows > 1:
        for_each(parts(), add_part, block, x, term, sums, 1, is_max)
    elif m.summed_rows:
        in_register.block = sums.block
        for_each(parts(), add_part, block, x, term, &in_register, 0, is_max)
        sums.block = in_register.block
    else:
        for_each(parts(), store_terms, block, x, term, placed(uop.operand[0], done, REAL))


cdef inline void prefetch_line(int line, const char* p) noexcept nogil:
    prefetch(p + 64 * line)


cdef inline void prefetch_part(int p, Operand x) noexcept nogil:
    for_each(PART * sizeof(vec) // 64, prefetch_line, x.at + p * x.pitch)


cdef inline void prefetch_block(const LinkedUop* uop, Py_ssize_t done) noexcept nogil:
    # Two blocks ahead. The second operand's pitch is the bytes that the array has for each lane.
    cdef Operand x = uop.operand[0]
    x.at += (done & x.moving) * uop.operand[1].pitch + 2 * parts() * x.pitch
    for_each(parts(), prefetch_part, x)


cdef inline void prefetch_share(int p, Machine* m) noexcept nogil:
    prefetch_next(m.next, m.fetched + p * m.next_stride)


cdef inline void aim(Machine* m, int k, void* at, Py_ssize_t pitch, bint moves) noexcept nogil:
    cdef Operand* use = m.first_use[k]
    while use:
        use.at, use.pitch, use.moving = <char*>at, pitch, -moves
        use = use.next_use


cdef inline void advance_phase(Machine* m) noexcept nogil:
    cdef Py_ssize_t nbytes, items = m.phase_step - (m.period if m.phase + m.phase_step >= m.period else 0)
    cdef unsigned left = m.periodic
    cdef Operand* use
    m.phase += items
    while left:
        use, nbytes = m.first_use[trailing_zeros(left)], items * m.stretch.size[trailing_zeros(left)]
        while use:
            use.at, use = use.at + nbytes, use.next_use
        left &= left - 1


cdef inline void end_block(Machine* m) noexcept nogil:
    if m.periodic:
        advance_phase(m)
    if m.next_stride:
        for_each(parts(), prefetch_share, m)
        m.fetched += parts() * m.next_stride


cdef inline void link_uops(Machine* m, const void** codes) noexcept nogil:
    cdef const Uop* uop = m.stretch.uops
    cdef LinkedUop* linked = m.uops
    cdef int i, k
    for k in range(m.stretch.operands):
        m.first_use[k] = NULL
    for k in range(MOST_TEMPORARIES):
        m.first_use[MOST_OPERANDS + k] = NULL
    while uop.code != END:
        if uop.code == PREFETCH:
            linked.operand[1].pitch = m.stretch.size[uop.operand[0]] * m.stretch.lanes // LANES
        if uop.code != PREFETCH or m.prefetched >> uop.operand[0] & 1:
            linked.code = codes[uop.code]
            for i in range(uop.arity):
                k = uop.operand[i]
                linked.operand[i].next_use, m.first_use[k] = m.first_use[k], &linked.operand[i]
            linked = after(linked, 2 if uop.code == PREFETCH else uop.arity)
        uop += 1
    linked.code = codes[END]


# The walk.

cdef struct Piece:
    # Some elements of one row, or of a row for each part.
    Py_ssize_t row, first, count
    int rows


cdef inline char* start_of(const Machine* m, const KernelCall* call, int k, Piece piece) noexcept nogil:
    cdef Py_ssize_t first = piece.first % m.period if m.periodic >> k & 1 else piece.first
    return call.arg[k].data + piece.row * call.arg[k].pitch + first * m.stretch.size[k] * call.arg[k].stride


cdef inline void copy_rows(
    char* to, Py_ssize_t to_pitch, const char* source, Py_ssize_t pitch, int rows, Py_ssize_t nbytes
) noexcept nogil:
    cdef Py_ssize_t done, whole = nbytes & -<Py_ssize_t>sizeof(vec)
    while rows:
        for done from 0 <= done < whole by <Py_ssize_t>sizeof(vec):
            store(to + done, load(source + done))
        if whole < nbytes:
            copy_few(to + whole, source + whole, nbytes - whole)
        to, source, rows = to + to_pitch, source + pitch, rows - 1


cdef inline void repeat_values(Machine* m, const KernelCall* call, Piece piece) noexcept nogil:
    # For the inputs that have one value a row.
    cdef vec* part
    cdef const char* item
    cdef int k, r
    for k in range(m.stretch.inputs):
        if call.arg[k].stride:
            continue
        aim(m, k, m.copies[k], PART * sizeof(vec) * (piece.rows > 1), False)
        for r in range(piece.rows):
            part, item = m.copies[k] + r * PART, call.arg[k].data + (piece.row + r) * call.arg[k].pitch
            if m.stretch.size[k] == sizeof(real):
                part[0] = splat((<const real*>item)[0])
            else:
                repeat_item(<char*>part, item, m.stretch.size[k], sizeof(vec))
            part[1] = part[2] = part[3] = part[0]


cdef inline void aim_at_memory(Machine* m, const KernelCall* call, Piece piece) noexcept nogil:
    cdef Py_ssize_t pitch
    cdef int k
    m.step = PART * LANES * (parts() if piece.rows == 1 else 1)
    for k in range(m.arrays):
        if call.arg[k].stride:
            pitch = call.arg[k].pitch if piece.rows > 1 else part_bytes(m, k)
            aim(m, k, start_of(m, call, k, piece), pitch, not m.periodic >> k & 1)
    if m.periodic:
        m.phase = piece.first % m.period


cdef inline void run_on_copies(Machine* m, const KernelCall* call, Run run, Piece piece) noexcept nogil:
    # One block that the piece does not fill.
    cdef Py_ssize_t nbytes
    cdef char* start
    cdef int k, inputs = m.stretch.inputs
    for k in range(m.arrays):
        if call.arg[k].stride or k >= inputs:
            aim(m, k, m.copies[k], part_bytes(m, k), False)
        if call.arg[k].stride and k < inputs:
            start, nbytes = start_of(m, call, k, piece), piece.count * m.stretch.size[k]
            copy_rows(<char*>m.copies[k], part_bytes(m, k), start, call.arg[k].pitch, piece.rows, nbytes)
    run(m, 0, 1)
    for k in range(inputs, m.arrays):
        start, nbytes = start_of(m, call, k, piece), piece.count * m.stretch.size[k]
        copy_rows(start, call.arg[k].pitch, <char*>m.copies[k], part_bytes(m, k), piece.rows, nbytes)


cdef inline Py_ssize_t run_rest(
    Machine* m, const KernelCall* call, Run run, Piece piece, Py_ssize_t unit
) noexcept nogil:
    # A piece at a row's start or end. If it can, its block takes in the neighbours. Returns how many come before it.
    cdef Py_ssize_t earlier = unit - piece.count if piece.first else 0
    if not m.repeats or call.width < unit:
        run_on_copies(m, call, run, piece)
        return 0
    piece.first -= earlier
    aim_at_memory(m, call, piece)
    run(m, 0, 1)
    return earlier


cdef inline void map_rows(Machine* m, const KernelCall* call, Run run, Py_ssize_t row, int rows) noexcept nogil:
    cdef const Plane* out = &call.arg[m.stretch.inputs]
    cdef Py_ssize_t unit = PART * m.stretch.lanes * (parts() if rows == 1 else 1)
    cdef Py_ssize_t size = m.stretch.size[m.stretch.inputs]
    cdef bint aligns = rows == 1 and call.width >= LONG_ROW * unit and size * m.stretch.lanes == sizeof(vec)
    cdef Piece piece = Piece(row, 0, 0, rows)
    if aligns:
        piece.count = (-<uintptr_t>(out.data + row * out.pitch) & 63) >> trailing_zeros(size)
    repeat_values(m, call, piece)
    while piece.first < call.width:
        if piece.count:
            run_rest(m, call, run, piece, unit)
        piece.first += piece.count
        piece.count = call.width - piece.first & -unit
        if piece.count:
            m.streams = aligns and call.stream
            aim_at_memory(m, call, piece)
            run(m, 0, piece.count >> trailing_zeros(unit))
            m.streams = False
        piece.first += piece.count
        piece.count = call.width - piece.first


cdef inline void add_rest(Sum* total, const real* terms, Py_ssize_t count, bint is_max) noexcept nogil:
    cdef vec[PART] part
    cdef vec term, neutral = neutral_of(is_max)
    cdef Py_ssize_t v, lanes
    while count >= PART * LANES:
        for v in range(PART):
            part[v] = load(terms + v * LANES)
        total.block, terms, count = add_four(total.block, part, is_max), terms + PART * LANES, count - PART * LANES
    while count:
        lanes = min(count, <Py_ssize_t>LANES)
        term = select(first_lanes(lanes), load_some(REAL, <const char*>terms, lanes), neutral)
        total.block, terms, count = combine(total.block, term, is_max), terms + lanes, count - lanes


cdef inline void reduce_rows(Machine* m, const KernelCall* call, Run run, Py_ssize_t row, int rows) noexcept nogil:
    # The terms are added in the order of `reduce_row`, so the totals have its bits.
    cdef const Stretch* stretch = m.stretch
    cdef Py_ssize_t count, unit = PART * LANES * (parts() if rows == 1 else 1), most = BLOCK * PART * LANES
    cdef Piece piece = Piece(row, 0, call.width, rows)
    cdef int k, r
    for k in range(stretch.totals):
        for r in range(rows):
            m.sums[k][r] = empty_sum(stretch.is_max[k])
    repeat_values(m, call, piece)
    aim_at_memory(m, call, piece)
    m.summed_rows = rows
    while piece.count >= unit:
        count = min(piece.count & -unit, most)
        run(m, piece.first >> trailing_zeros(unit), count >> trailing_zeros(unit))
        piece.first, piece.count = piece.first + count, piece.count - count
        if count == most and piece.count >= PART * LANES:
            for k in range(stretch.totals):
                for r in range(0 if stretch.is_max[k] else rows):
                    close_block(&m.sums[k][r])
    m.summed_rows = 0
    cdef Py_ssize_t earlier = run_rest(m, call, run, piece, unit) if piece.count else 0
    for k in range(stretch.totals):
        totals = <real*>call.arg[m.arrays + stretch.totals + k].data + row
        for r in range(rows):
            terms = <real*>(m.copies[m.arrays + k] + r * PART) + earlier
            add_rest(&m.sums[k][r], terms, piece.count, stretch.is_max[k])
            totals[r] = total_of_row(&m.sums[k][r], stretch.is_max[k])


cdef inline bint as_one_row(Machine* m, const KernelCall* call, KernelCall* joined) noexcept nogil:
    # Short rows with no gaps are one long row, if each input that they share is repeated, in copies that are spare.
    cdef const Stretch* stretch = m.stretch
    cdef Py_ssize_t nbytes, block = parts() * PART * stretch.lanes, rows = 2 + (block - 1) // call.width
    cdef char* free = <char*>m.copies[0] + m.arrays * sizeof(m.copies[0])
    cdef unsigned periodic = 0
    cdef int k
    free += <uintptr_t>call.arg[stretch.inputs].data % 64 // 8 * 8  # so that aligning the output aligns these too
    joined.rows, joined.width, joined.stream = 1, call.rows * call.width, call.stream
    for k in range(m.arrays):
        joined.arg[k], nbytes = call.arg[k], call.width * stretch.size[k]
        if call.arg[k].pitch == nbytes * call.arg[k].stride:
            continue
        if call.arg[k].pitch or free + rows * nbytes > <char*>m.copies[0] + sizeof(m.copies):
            return False
        copy_rows(free, nbytes, call.arg[k].data, 0, rows, nbytes)
        joined.arg[k].data, periodic = free, periodic | 1 << k
        free += rows * nbytes
    m.periodic, m.period, m.phase, m.phase_step = periodic, call.width, 0, block % call.width
    return True


cdef inline bint is_shared(const KernelCall* call, int k) noexcept nogil:
    # Whether all rows read the same memory, which then stays in the cache.
    return call.rows > 1 and not call.arg[k].pitch


cdef inline int run_stretch(const KernelCall* call, Run run) noexcept nogil:
    cdef Machine* m = <Machine*>of_this_thread(sizeof(Machine))  # it would take a third of a small stack
    cdef const Stretch* stretch = call.stretch
    cdef Py_ssize_t row = 0, block = parts() * PART * stretch.lanes
    cdef bint makes_totals = stretch.totals and not call.columns
    cdef bint are_short = call.width < LONG_ROW * block and call.width & block - 1
    cdef int k, v, rows, first_term = stretch.inputs + stretch.outputs
    m.stretch, m.summed_rows, m.streams, m.next_stride, m.fetched = stretch, 0, False, call.next_stride, 0
    m.prefetched, m.repeats = 0, True
    if call.is_uncached and (parts() * PART * sizeof(vec) > SHORT_BLOCK or first_term > FEW_ARRAYS):
        for k in range(first_term):
            m.prefetched |= (call.arg[k].stride != 0 and not is_shared(call, k)) << k
    run(m, 0, 0)
    for k in range(stretch.inputs):
        for v in range(stretch.inputs, first_term):
            m.repeats &= call.arg[k].data != call.arg[v].data
    m.arrays = first_term if makes_totals else first_term + stretch.totals
    for k in range(STREAMS):
        m.next[k] = call.next[k]
    for k in range(stretch.totals):
        aim(m, first_term + k, m.copies[first_term + k], PART * sizeof(vec), False)
        aim(m, first_term + stretch.totals + k, m.sums[k], 0, False)
    for k in range(first_term + 2 * stretch.totals, stretch.operands):
        aim(m, k, call.arg[k].data, 0, False)
    for k in range(MOST_TEMPORARIES):
        aim(m, MOST_OPERANDS + k, m.temporaries[k], PART * sizeof(vec), False)
    if call.width < block or not m.repeats:  # in the copies, lanes that stay empty could hold slow subnormals
        for k in range(stretch.inputs):
            for v in range(parts() * PART):
                m.copies[k][v] = splat(0)
    m.periodic = 0
    if are_short and not makes_totals and call.rows >= 4 * parts() and as_one_row(m, call, &m.joined):
        call = &m.joined
    while row < call.rows:
        rows = parts() if are_short and call.rows - row >= parts() else 1
        if makes_totals:
            reduce_rows(m, call, run, row, rows)
        else:
            map_rows(m, call, run, row, rows)
        row += rows
    return 0
