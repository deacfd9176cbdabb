# The two products of attention, on one block of keys: q and keys make scores, and weights and values make sums.
from pykernels._chunks.access cimport BFLOAT16, FLOAT16, REAL, Kind, for_each, load_as, size_of
from pykernels._products.dot cimport REGISTERS
from pykernels._products.shuffle cimport sum_each
from pykernels._simd.simd cimport DOUBLE, LANES, prefetch, real, store, vec

include "outer.pxi"

cdef enum:
    RUN = 64  # terms that are added up in registers, as in a dense layer
    RUN_OF_FEW = 16  # NumPy too adds the products of a single row in shorter chains


cdef struct Block:
    # Keys or values, a row for each.
    const char* data
    Py_ssize_t pitch
    Kind kind


cdef enum Use:
    SCORES       # of many queries: x is the keys, and w is q
    SUMS         # of many queries: x is the values, transposed, and w is the weights
    SUMS_OF_FEW  # x is the weights, and w is the values


cdef struct Product:
    # out[r, v] is the sum over k of x[r, k] times the vector w[k, v].
    const real* x
    const char* w
    vec* out
    Py_ssize_t pitch       # of the keys or values, in bytes
    Py_ssize_t q_pitch     # in bytes
    Py_ssize_t line_pitch  # of `out`
    int depth, done        # terms now, and in the block's earlier runs
    bint adds
    Block ahead            # what is prefetched meanwhile
    int ahead_bytes        # of each of its rows


cdef struct Steps:
    # From one r, k or v to the next: in reals for x, in bytes for w. The use makes most of them constants.
    Py_ssize_t x_row, x, w_vector, w


cdef inline Steps steps_of(const Product* p, Use use, Kind kind) noexcept nogil:
    cdef Py_ssize_t pitch = p.pitch >> (3 if DOUBLE else 2)
    if use == SCORES:
        return Steps(pitch, 1, p.q_pitch, sizeof(vec))
    if use == SUMS:
        return Steps(1, pitch, KEYS * sizeof(vec), sizeof(vec))
    return Steps(KEYS, 1, LANES * size_of(kind), p.pitch)


cdef inline void take_vector(int v, vec* w, const char* p, Py_ssize_t pitch, Kind kind) noexcept nogil:
    w[v] = load_as(kind, p + v * pitch)


cdef inline void add_term(
    int k, vec* sums, const real* x, const char* at, Steps steps, int rows, int vectors, Kind kind
) noexcept nogil:
    cdef vec[4] w
    for_each(vectors, take_vector, &w[0], at + k * steps.w, steps.w_vector, kind)
    for_each(rows, add_row, sums, &w[0], x + k * steps.x, steps.x_row, vectors)


cdef inline void put_sum(int v, const vec* sums, vec* out, Py_ssize_t pitch, bint adds) noexcept nogil:
    out[v * pitch] = out[v * pitch] + sums[v] if adds else sums[v]


cdef inline void put_row(
    int r, const vec* sums, vec* out, Py_ssize_t pitch, Py_ssize_t across, int vectors, bint adds
) noexcept nogil:
    for_each(vectors, put_sum, sums + r * vectors, out + r * pitch, across, adds)


cdef inline const char* row_ahead(const Block* ahead, unsigned turn) noexcept nogil:
    # The four quarters of a block take turns: memory is quicker with several streams than with one.
    return ahead.data + (turn % 4 * (KEYS // 4) + turn // 4) * ahead.pitch


cdef inline void prefetch_vector(int v, const char* p, Kind kind) noexcept nogil:
    if v * LANES * size_of(kind) % 64 == 0:
        prefetch(p + v * LANES * size_of(kind))


cdef inline void multiply_tile(
    const Product* p, Py_ssize_t row, Py_ssize_t vector, int rows, int vectors, Use use, Kind kind
) noexcept nogil:
    # The last four are constants.
    cdef vec[6 * 4] sums
    cdef Steps steps = steps_of(p, use, kind)
    cdef const real* x = p.x + row * steps.x_row
    cdef const char* at = p.w + vector * steps.w_vector
    cdef const char* ahead
    cdef int left = p.depth
    for_each(rows, clear_row, &sums[0], vectors)
    while rows == 6 and left >= 4:
        for_each(4, add_term, &sums[0], x, at, steps, rows, vectors, kind)
        x, at, left = x + 4 * steps.x, at + 4 * steps.w, left - 4
    while left:
        add_term(0, sums, x, at, steps, rows, vectors, kind)
        if use == SUMS_OF_FEW:
            ahead = row_ahead(&p.ahead, p.done + p.depth - left) + vector * steps.w_vector
            for_each(vectors, prefetch_vector, ahead, kind)
        x, at, left = x + steps.x, at + steps.w, left - 1
    cdef Py_ssize_t pitch = p.line_pitch if use == SUMS_OF_FEW else 1
    cdef Py_ssize_t across = KEYS if use == SCORES else p.line_pitch if use == SUMS else 1
    cdef vec* out = p.out + row * pitch + vector * across
    if p.adds:
        for_each(rows, put_row, &sums[0], out, pitch, across, vectors, True)
    else:
        for_each(rows, put_row, &sums[0], out, pitch, across, vectors, False)


cdef inline void multiply_down(const Product* p, int rows, int line, int lines, Use use) noexcept nogil:
    # The last two are constants. Each tile prefetches its share of the block ahead.
    cdef int row = 0, fetched = KEYS if line else 0, share = 6 * KEYS // rows + 1, until, i
    while row < rows:
        until = min(fetched + share, KEYS)
        while fetched < until:
            for i in range(0, p.ahead_bytes, 64):
                prefetch(row_ahead(&p.ahead, fetched) + i)
            fetched += 1
        if rows - row >= 6 and rows - row != 8:
            multiply_tile(p, row, line, 6, lines, use, REAL)
            row += 6
        elif rows - row >= 4:
            multiply_tile(p, row, line, 4, lines, use, REAL)
            row += 4
        else:
            multiply_tile(p, row, line, 1, lines, use, REAL)
            row += 1


cdef inline void multiply_lines(const Product* p, int rows, int lines, Use use) noexcept nogil:
    cdef int line = 0, taken
    while line < lines:
        taken = min(lines - line, 4 if REGISTERS == 32 else 2)
        if REGISTERS == 32 and taken == 4:
            multiply_down(p, rows, line, 4, use)
        elif REGISTERS == 32 and taken == 3:
            multiply_down(p, rows, line, 3, use)
        elif taken == 2:
            multiply_down(p, rows, line, 2, use)
        else:
            multiply_down(p, rows, line, 1, use)
        line += taken


cdef inline void multiply_across(const Product* p, int line, int lines, Py_ssize_t vectors, Kind kind) noexcept nogil:
    # `lines` and `kind` are constants.
    cdef int most = 4 if REGISTERS == 32 or lines <= 2 else 2
    cdef Py_ssize_t v = 0
    while v + most <= vectors:
        multiply_tile(p, line, v, lines, most, SUMS_OF_FEW, kind)
        v += most
    while v < vectors:
        multiply_tile(p, line, v, lines, 1, SUMS_OF_FEW, kind)
        v += 1


cdef inline void take_key(
    int j, vec* keys, const char** at, const char** ahead, Py_ssize_t offset, Kind kind
) noexcept nogil:
    keys[j] = load_as(kind, at[j] + offset)
    prefetch(ahead[j] + offset)


cdef inline void add_terms(int r, vec* sums, const vec* keys, const vec* q, Py_ssize_t pitch, int count) noexcept nogil:
    for_each(count, add_product, sums + r * count, keys, q[r * pitch])


cdef inline void point_at_key(
    int j, const char** at, const char** ahead, const Block* keys, const Product* p, int first
) noexcept nogil:
    # Past the last key it is read again, and those scores are dropped.
    at[j], ahead[j] = keys.data + min(first + j, p.depth - 1) * keys.pitch, row_ahead(&p.ahead, first + j)


cdef inline void score_across(
    const Tile* tile, const Block* keys, const Product* p, int line, int lines, Kind kind
) noexcept nogil:
    # For few queries: each lane gets a share of a dot product, and then those of LANES keys are added up together.
    cdef int at_once = min(4 if REGISTERS == 32 or lines <= 2 else 2, LANES), r, first, done
    cdef vec[4 * 4] sums
    cdef vec[4] entries
    cdef vec[4 * MOST_LANES] shares
    cdef const char* at[4]
    cdef const char* ahead[4]
    cdef const vec* q = tile.q.first + line * tile.q.pitch
    cdef Py_ssize_t v, pitch = tile.q.pitch
    for first in range(whole_vectors(p.depth)):
        for done in range(LANES // at_once):
            for_each(at_once, point_at_key, at, ahead, keys, p, first * LANES + done * at_once)
            for_each(lines, clear_row, &sums[0], at_once)
            for v in range(pitch):
                for_each(at_once, take_key, &entries[0], at, ahead, v * LANES * size_of(kind), kind)
                for_each(lines, add_terms, &sums[0], &entries[0], q + v, pitch, at_once)
            for_each(lines, put_row, &sums[0], &shares[done * at_once], LANES, 1, at_once, False)
        for r in range(lines):
            tile.scores.first[(line + r) * tile.scores.pitch + first] = sum_each(&shares[r * LANES])


cdef inline void few_lines(
    const Tile* tile, const Block* keys, const Product* p, int line, int lines, Kind kind
) noexcept nogil:
    if keys:
        score_across(tile, keys, p, line, lines, kind)
    else:
        multiply_across(p, line, lines, whole_vectors(tile.call.width), kind)


cdef inline void few_of_kind(const Tile* tile, const Block* keys, const Product* p, Kind kind) noexcept nogil:
    cdef int line
    for line in range(0, tile.lines, 4):
        if tile.lines - line >= 4:
            few_lines(tile, keys, p, line, 4, kind)
        elif tile.lines - line == 3:
            few_lines(tile, keys, p, line, 3, kind)
        elif tile.lines - line == 2:
            few_lines(tile, keys, p, line, 2, kind)
        else:
            few_lines(tile, keys, p, line, 1, kind)


cdef void multiply_few(const Tile* tile, const Block* keys, const Product* p, Kind kind) noexcept nogil:
    # The scores of `p.depth` keys, or without keys the product `p`.
    if DOUBLE or kind == REAL:
        few_of_kind(tile, keys, p, REAL)
    elif kind == FLOAT16:
        few_of_kind(tile, keys, p, FLOAT16)
    else:
        few_of_kind(tile, keys, p, BFLOAT16)


cdef inline Block block_in_place(const Source* x, Row rows, Py_ssize_t first) noexcept nogil:
    return Block(rows.data + first * x.strides[x.ndim - 2], x.strides[x.ndim - 2], kind_in_place(x))


cdef Block converted_block(const Tile* tile, const Source* x, Row rows, Py_ssize_t first, int count) noexcept nogil:
    cdef Py_ssize_t v, entries = x.shape[x.ndim - 1], pitch = whole_vectors(entries) | 1  # odd, to use every cache set
    cdef Kind kind = kind_in_place(x)
    cdef Row row
    cdef int j
    for j in range(count):
        row = moved(x, rows, x.ndim - 2, first + j)
        if kind == NOTHING:
            read_reals(x, &row, 0, entries, whole_vectors(entries) * LANES, tile.converted + j * pitch * LANES)
        for v in range(0 if kind == NOTHING else whole_vectors(entries)):
            store(tile.converted + (j * pitch + v) * LANES, load_values(x, kind, &row, v * LANES, entries - v * LANES))
    return Block(<const char*>tile.converted, pitch * sizeof(vec), REAL)


cdef inline Block block_of(const Tile* tile, const Source* x, Row rows, Py_ssize_t first, int count) noexcept nogil:
    cdef Block block = block_in_place(x, rows, first)
    if tile.is_few:
        if block.kind in (REAL, FLOAT16, BFLOAT16) and x.shape[x.ndim - 1] % LANES == 0:
            return block
    elif block.kind == REAL and block.pitch % 1024:  # else its rows would share a few cache sets
        return block
    return converted_block(tile, x, rows, first, count)


cdef inline int bytes_in_row(const Source* x) noexcept nogil:
    # As many as are worth prefetching.
    return min(x.shape[x.ndim - 1] * size_of_code(x.code), 512)


cdef void find_scores(const Tile* tile, Py_ssize_t first, int count) noexcept nogil:
    # Meanwhile the block's values are prefetched.
    cdef const Attention* call = tile.call
    cdef Block keys = block_of(tile, &call.k, tile.keys, first, count)
    cdef Product p
    cdef Py_ssize_t done = 0
    p.ahead = block_in_place(&call.v, tile.values, first)
    if tile.is_few:
        p.depth = count
        multiply_few(tile, &keys, &p, keys.kind)
        return
    p.out, p.pitch, p.q_pitch = tile.scores.first, keys.pitch, tile.q.pitch * sizeof(vec)
    while done < call.size or not done:
        p.x, p.w = <const real*>keys.data + done, <const char*>(tile.q.first + done)
        p.depth, p.adds = min(call.size - done, <Py_ssize_t>RUN), done
        p.ahead_bytes = 0 if done else bytes_in_row(&call.v)
        multiply_lines(&p, count, tile.lines, SCORES)
        done += RUN


cdef void add_values(
    const Tile* tile, const Block* values, Py_ssize_t first, int count, vec* sums, bint adds
) noexcept nogil:
    # The scores have become weights. Meanwhile the next keys are prefetched.
    cdef Product p
    p.out, p.line_pitch = weighted_sums(tile, sums).first, tile.running_pitch
    p.pitch, p.depth, p.adds = values.pitch, count, adds
    p.ahead, p.ahead_bytes = block_in_place(&tile.call.k, tile.keys, first + KEYS), bytes_in_row(&tile.call.k)
    if tile.is_few:
        p.done = 0
        while p.done < count:
            p.x, p.w = <const real*>tile.scores.first + p.done, values.data + p.done * values.pitch
            p.depth = min(count - p.done, <int>RUN_OF_FEW)
            multiply_few(tile, NULL, &p, values.kind)
            p.done, p.adds = p.done + RUN_OF_FEW, True
    else:
        p.x, p.w = <const real*>values.data, <const char*>tile.scores.first
        multiply_lines(&p, tile.call.width, tile.lines, SUMS)
