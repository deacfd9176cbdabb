# The register machine's walk over a tile, which is the same for every type. `Run` does the steps for some blocks.
#
# A block has two halves, which are neighbours in a row, or lie in two rows. What is left at a row's end goes through
# copies, so that the steps themselves know only whole vectors.
from libc.math cimport INFINITY
from libc.stdint cimport uintptr_t

from pykernels._kernels.chunks.access cimport Kind, load_as, prefetch_next, size_of
from pykernels._kernels.chunks.call cimport STREAMS, KernelCall, Plane
from pykernels._kernels.chunks.map cimport ALIGN_FROM, store_four
from pykernels._kernels.chunks.reduce cimport BLOCK, Sum, add_four, close_block, combine, total_of_row
from pykernels._kernels.simd.simd cimport (
    LANES, copy_few, first_lanes, load, real, repeat_item, select, splat, store, vec,
)
from pykernels._kernels.stretches.call cimport (
    BLOCK_VECTORS, MOST_ARRAYS, MOST_OPERANDS, MOST_TEMPORARIES, MOST_TOTALS, Stretch,
)


cdef enum:
    HALF = 4  # vectors


cdef struct Operand:
    char* at
    Py_ssize_t half     # bytes to the block's second half
    Py_ssize_t advance  # bytes to the next block


cdef struct Machine:
    Operand operand[MOST_OPERANDS + MOST_TEMPORARIES]
    Sum sums[MOST_TOTALS]
    const Stretch* stretch
    int arrays          # the operands that lie in memory, one item an element
    bint adds           # terms go to `sums`, and are not stored
    bint streams        # the output is written past the caches
    const char* next[STREAMS]
    Py_ssize_t next_stride, fetched
    vec copies[MOST_ARRAYS][BLOCK_VECTORS]
    vec temporaries[MOST_TEMPORARIES][BLOCK_VECTORS]

ctypedef void (*Run)(Machine* machine, Py_ssize_t blocks) noexcept nogil


# What the steps are made of. `v` and `kind` are constants.

cdef inline vec vector_of(Operand x, int v, Kind kind) noexcept nogil:
    return load_as(kind, x.at + (x.half if v >= HALF else 0) + v % HALF * LANES * size_of(kind))


cdef inline void store_block(const vec* block, Operand to, Kind kind, bint streams) noexcept nogil:
    store_four(to.at, block[0], block[1], block[2], block[3], kind, streams)
    store_four(to.at + to.half, block[4], block[5], block[6], block[7], kind, streams)


cdef inline void add_block(const vec* block, Sum* total, bint is_max) noexcept nogil:
    total.block = add_four(add_four(total.block, block, is_max), block + HALF, is_max)


cdef inline void end_block(Machine* m) noexcept nogil:
    cdef int k
    for k in range(m.arrays):
        m.operand[k].at += m.operand[k].advance
    if m.next_stride:
        prefetch_next(m.next, m.fetched)
        prefetch_next(m.next, m.fetched + m.next_stride)
        m.fetched += 2 * m.next_stride


# The walk.

cdef inline void copy_bytes(char* to, const char* source, Py_ssize_t nbytes) noexcept nogil:
    while nbytes >= <Py_ssize_t>sizeof(vec):
        store(to, load(source))
        to, source, nbytes = to + sizeof(vec), source + sizeof(vec), nbytes - sizeof(vec)
    if nbytes:
        copy_few(to, source, nbytes)


cdef inline void fill_half(vec* half, const char* item, int size) noexcept nogil:
    if size == sizeof(real):
        half[0] = splat((<const real*>item)[0])
    else:
        repeat_item(<char*>half, item, size, sizeof(vec))
    half[1] = half[2] = half[3] = half[0]


cdef struct Piece:
    # Whole blocks of a row; or one block that has `count` elements of each of its rows.
    Py_ssize_t row, first, count
    int rows


cdef inline void aim(Machine* m, const KernelCall* call, Piece piece) noexcept nogil:
    cdef const Stretch* stretch = m.stretch
    cdef Py_ssize_t half = HALF * stretch.lanes
    cdef bint is_whole = piece.count >= 2 * half or piece.count == half
    cdef Plane plane
    cdef char* copy
    cdef int k, r, size
    for k in range(m.arrays):
        plane, size, copy = call.arg[k], stretch.size[k], <char*>m.copies[k]
        plane.data += piece.row * plane.pitch + piece.first * size * plane.stride
        if plane.stride and piece.count >= 2 * half:
            m.operand[k] = Operand(plane.data, half * size, 2 * half * size)
        elif plane.stride and is_whole:  # a lone row is done twice
            m.operand[k] = Operand(plane.data, plane.pitch * (piece.rows - 1), 0)
        elif plane.stride or k >= stretch.inputs:
            m.operand[k] = Operand(copy, half * size, 0)
            for r in range(piece.rows if k < stretch.inputs else 0):
                copy_bytes(copy + r * half * size, plane.data + r * plane.pitch, piece.count * size)
        else:
            m.operand[k] = Operand(copy, HALF * sizeof(vec) * (piece.rows - 1), 0)
            for r in range(piece.rows):
                fill_half(m.copies[k] + r * HALF, plane.data + r * plane.pitch, size)


cdef inline void run_part(Machine* m, const KernelCall* call, Run run, Piece piece, int stored) noexcept nogil:
    # Less than a block of each row. The first `stored` arrays are inputs or have memory.
    cdef const Plane* plane
    cdef char* to
    cdef int k, r, size
    aim(m, call, piece)
    run(m, 1)
    for k in range(m.stretch.inputs, stored):
        plane, size = &call.arg[k], m.stretch.size[k]
        if m.operand[k].at != <char*>m.copies[k]:
            return
        for r in range(piece.rows):
            to = plane.data + (piece.row + r) * plane.pitch + piece.first * size
            copy_bytes(to, m.operand[k].at + r * m.operand[k].half, piece.count * size)


cdef inline void clear_copies(Machine* m) noexcept nogil:
    # The lanes that no element fills could hold subnormals, which are slow.
    cdef int k, v
    for k in range(m.stretch.inputs):
        for v in range(BLOCK_VECTORS):
            m.copies[k][v] = splat(0)


cdef inline void map_tile(Machine* m, const KernelCall* call, Run run) noexcept nogil:
    cdef const Stretch* stretch = m.stretch
    cdef Py_ssize_t half = HALF * stretch.lanes, row, first, blocks, rest
    cdef const Plane* out = &call.arg[stretch.inputs]
    cdef int size = stretch.size[stretch.inputs]
    cdef bint aligns = call.width >= 2 * ALIGN_FROM * stretch.lanes and size * stretch.lanes == sizeof(vec)
    if aligns or call.width & half - 1:
        clear_copies(m)
    if not aligns and call.width & 2 * half - 1 <= half:  # the ends of two rows share a block
        blocks, rest = call.width // (2 * half), call.width & 2 * half - 1
        for row from 0 <= row < call.rows by 2:
            for first in range(row, min(row + 2, call.rows) if blocks else row):
                aim(m, call, Piece(first, 0, call.width, 1))
                run(m, blocks)
            if rest:
                run_part(m, call, run, Piece(row, call.width - rest, rest, min(call.rows - row, 2)), m.arrays)
        return
    for row in range(call.rows):
        first = <Py_ssize_t>(-<uintptr_t>(out.data + row * out.pitch) & 63) // size if aligns else 0
        rest = call.width - first & 2 * half - 1
        if first:
            run_part(m, call, run, Piece(row, 0, first, 1), m.arrays)
        if call.width - first > rest:
            m.streams = aligns and call.stream
            aim(m, call, Piece(row, first, call.width - first, 1))
            run(m, (call.width - first) // (2 * half))
            m.streams = False
        if rest:
            run_part(m, call, run, Piece(row, call.width - rest, rest, 1), m.arrays)


cdef inline void add_rest(Sum* total, const vec* terms, Py_ssize_t count, bint is_max) noexcept nogil:
    cdef vec term, neutral = splat(-INFINITY if is_max else 0)
    if count >= HALF * LANES:
        total.block, terms, count = add_four(total.block, terms, is_max), terms + HALF, count - HALF * LANES
    while count > 0:
        term = select(first_lanes(min(count, <Py_ssize_t>LANES)), terms[0], neutral)
        total.block, terms, count = combine(total.block, term, is_max), terms + 1, count - LANES


cdef inline void reduce_row(Machine* m, const KernelCall* call, Run run, Py_ssize_t row) noexcept nogil:
    # The terms are added in the order of `reduce_lines`, so the totals have its bits.
    cdef const Stretch* stretch = m.stretch
    cdef Py_ssize_t blocks, left = call.width
    cdef int k, first_term = stretch.inputs + stretch.outputs
    for k in range(stretch.totals):
        m.sums[k] = Sum(splat(-INFINITY if stretch.is_max[k] else 0), splat(0), splat(0))
    m.adds, m.arrays = True, first_term
    if left >= BLOCK_VECTORS * LANES:
        aim(m, call, Piece(row, 0, left, 1))
    while left >= BLOCK_VECTORS * LANES:
        blocks = min(left // (BLOCK_VECTORS * LANES), <Py_ssize_t>(BLOCK // 2))
        run(m, blocks)
        left -= blocks * BLOCK_VECTORS * LANES
        for k in range(stretch.totals):
            if blocks == BLOCK // 2 and left >= HALF * LANES and not stretch.is_max[k]:
                close_block(&m.sums[k])
    if left:
        m.adds = False
        run_part(m, call, run, Piece(row, call.width - left, left, 1), first_term)
    for k in range(stretch.totals):
        add_rest(&m.sums[k], m.copies[first_term + k], left, stretch.is_max[k])
        (<real*>call.arg[first_term + stretch.totals + k].data)[row] = total_of_row(&m.sums[k], stretch.is_max[k])


cdef inline int run_stretch(const KernelCall* call, Run run) noexcept nogil:
    cdef Machine m
    cdef const Stretch* stretch = call.stretch
    cdef Py_ssize_t row
    cdef int k, first_term = stretch.inputs + stretch.outputs
    m.stretch, m.arrays, m.adds, m.streams = stretch, first_term + stretch.totals, False, False
    m.next_stride, m.fetched = call.next_stride, 0
    for k in range(STREAMS):
        m.next[k] = call.next[k]
    for k in range(m.arrays, stretch.operands):
        m.operand[k].at = call.arg[k].data
    for k in range(MOST_TEMPORARIES):
        m.operand[MOST_OPERANDS + k] = Operand(<char*>m.temporaries[k], HALF * sizeof(vec), 0)
    if call.columns or not stretch.totals:
        map_tile(&m, call, run)
        return 0
    for k in range(first_term, m.arrays):
        m.operand[k] = Operand(<char*>m.copies[k], HALF * sizeof(vec), 0)
    if call.width % (HALF * LANES):
        clear_copies(&m)
    for row in range(call.rows):
        reduce_row(&m, call, run, row)
    return 0
