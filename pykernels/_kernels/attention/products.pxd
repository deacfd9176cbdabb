# The two GEMMs of attention, on one block of keys: q and keys make scores, and weights and values make sums.
from pykernels._arrays.codes cimport BF16, F16
from pykernels._kernels.attention.call cimport KEYS
from pykernels._kernels.attention.tile cimport Tile, panels_at_once, whole_vectors
from pykernels._kernels.chunks.access cimport REAL, Kind, for_each, load_as, size_of
from pykernels._kernels.outer cimport add_product, add_row, clear_row
from pykernels._kernels.simd.dot cimport REGISTERS
from pykernels._kernels.simd.shuffle cimport MOST_LANES, sum_each
from pykernels._kernels.simd.simd cimport DOUBLE, LANES, prefetch, real, vec


cdef enum:
    RUN = 64         # terms that are added up in registers, as in a dense layer
    DECODE_RUN = 16  # NumPy too adds the products of a single row in shorter chains


cdef struct Block:
    # Keys or values, a row for each.
    const char* data
    Py_ssize_t pitch
    Kind kind


cdef enum Use:
    SCORES       # of many queries: x is the keys, and w is q
    SUMS         # of many queries: x is the values, transposed, and w is the weights
    DECODE_SUMS  # x is the weights, and w is the values


cdef struct Gemm:
    # out[r, v] is the sum over k of x[r, k] times the vector w[k, v].
    const real* x
    const char* w
    vec* out
    Py_ssize_t pitch       # of the keys or values, in bytes
    Py_ssize_t q_pitch     # in bytes
    Py_ssize_t panel_pitch  # of `out`
    int depth, done        # terms now, and in the block's earlier runs
    bint adds
    Block ahead            # what is prefetched meanwhile
    int ahead_bytes        # of each of its rows


cdef struct Strides:
    # From one r, k or v to the next: in reals for x, in bytes for w. The use makes most of them constants.
    Py_ssize_t x_row, x, w_vector, w


cdef inline Strides strides_of(const Gemm* p, Use use, Kind kind) noexcept nogil:
    cdef Py_ssize_t pitch = p.pitch >> (3 if DOUBLE else 2)
    if use == SCORES:
        return Strides(pitch, 1, p.q_pitch, sizeof(vec))
    if use == SUMS:
        return Strides(1, pitch, KEYS * sizeof(vec), sizeof(vec))
    return Strides(KEYS, 1, LANES * size_of(kind), p.pitch)


cdef inline void take_vector(int v, vec* w, const char* p, Py_ssize_t pitch, Kind kind) noexcept nogil:
    w[v] = load_as(kind, p + v * pitch)


cdef inline void add_term(
    int k, vec* sums, const real* x, const char* at, Strides strides, int rows, int vectors, Kind kind
) noexcept nogil:
    cdef vec[4] w
    for_each(vectors, take_vector, &w[0], at + k * strides.w, strides.w_vector, kind)
    for_each(rows, add_row, sums, &w[0], x + k * strides.x, strides.x_row, vectors)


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


cdef inline void microkernel(
    const Gemm* p, Py_ssize_t row, Py_ssize_t vector, int rows, int vectors, Use use, Kind kind
) noexcept nogil:
    # The last four are constants.
    cdef vec[6 * 4] sums
    cdef Strides strides = strides_of(p, use, kind)
    cdef const real* x = p.x + row * strides.x_row
    cdef const char* at = p.w + vector * strides.w_vector
    cdef const char* ahead
    cdef int left = p.depth
    for_each(rows, clear_row, &sums[0], vectors)
    while rows == 6 and left >= 4:
        for_each(4, add_term, &sums[0], x, at, strides, rows, vectors, kind)
        x, at, left = x + 4 * strides.x, at + 4 * strides.w, left - 4
    while left:
        add_term(0, sums, x, at, strides, rows, vectors, kind)
        if use == DECODE_SUMS:
            ahead = row_ahead(&p.ahead, p.done + p.depth - left) + vector * strides.w_vector
            for_each(vectors, prefetch_vector, ahead, kind)
        x, at, left = x + strides.x, at + strides.w, left - 1
    cdef Py_ssize_t pitch = p.panel_pitch if use == DECODE_SUMS else 1
    cdef Py_ssize_t across = KEYS if use == SCORES else p.panel_pitch if use == SUMS else 1
    cdef vec* out = p.out + row * pitch + vector * across
    if p.adds:
        for_each(rows, put_row, &sums[0], out, pitch, across, vectors, True)
    else:
        for_each(rows, put_row, &sums[0], out, pitch, across, vectors, False)


cdef inline void multiply_down(const Gemm* p, int rows, int panel, int panels, Use use) noexcept nogil:
    # The last two are constants. Each tile prefetches its share of the block ahead.
    cdef int row = 0, fetched = KEYS if panel else 0, share = 6 * KEYS // rows + 1, until, i
    while row < rows:
        until = min(fetched + share, KEYS)
        while fetched < until:
            for i in range(0, p.ahead_bytes, 64):
                prefetch(row_ahead(&p.ahead, fetched) + i)
            fetched += 1
        if rows - row >= 6 and rows - row != 8:
            microkernel(p, row, panel, 6, panels, use, REAL)
            row += 6
        elif rows - row >= 4:
            microkernel(p, row, panel, 4, panels, use, REAL)
            row += 4
        else:
            microkernel(p, row, panel, 1, panels, use, REAL)
            row += 1


cdef inline void multiply_panels(const Tile* tile, Gemm* p, Use use) noexcept nogil:
    cdef int panel = 0, taken, rows
    while panel < tile.panels:
        taken = min(tile.panels - panel, panels_at_once())
        if use == SCORES:
            rows = tile.keys_for[panel]
        else:
            rows, p.depth = tile.call.v_dim, tile.keys_for[panel]
        if REGISTERS == 32 and taken == 4:
            multiply_down(p, rows, panel, 4, use)
        elif REGISTERS == 32 and taken == 3:
            multiply_down(p, rows, panel, 3, use)
        elif taken == 2:
            multiply_down(p, rows, panel, 2, use)
        else:
            multiply_down(p, rows, panel, 1, use)
        panel += taken


cdef inline void multiply_across(const Gemm* p, int panel, int panels, Py_ssize_t vectors, Kind kind) noexcept nogil:
    # `panels` and `kind` are constants.
    cdef int most = 4 if REGISTERS == 32 or panels <= 2 else 2
    cdef Py_ssize_t v = 0
    while v + most <= vectors:
        microkernel(p, panel, v, panels, most, DECODE_SUMS, kind)
        v += most
    while v < vectors:
        microkernel(p, panel, v, panels, 1, DECODE_SUMS, kind)
        v += 1


cdef inline void take_key(
    int j, vec* keys, const char** at, const char** ahead, Py_ssize_t offset, Kind kind
) noexcept nogil:
    keys[j] = load_as(kind, at[j] + offset)
    prefetch(ahead[j] + offset)


cdef inline void add_terms(int r, vec* sums, const vec* keys, const vec* q, Py_ssize_t pitch, int count) noexcept nogil:
    for_each(count, add_product, sums + r * count, keys, q[r * pitch])


cdef inline void point_at_key(
    int j, const char** at, const char** ahead, const Block* keys, const Gemm* p, int first
) noexcept nogil:
    # Past the last key it is read again, and those scores are dropped.
    at[j], ahead[j] = keys.data + min(first + j, p.depth - 1) * keys.pitch, row_ahead(&p.ahead, first + j)


cdef inline void score_across(
    const Tile* tile, const Block* keys, const Gemm* p, int panel, int panels, Kind kind
) noexcept nogil:
    # When decoding: each lane gets a share of a dot product, and then those of LANES keys are added up together.
    cdef int at_once = min(4 if REGISTERS == 32 or panels <= 2 else 2, LANES), r, first, done
    cdef vec[4 * 4] sums
    cdef vec[4] entries
    cdef vec[4 * MOST_LANES] shares
    cdef const char* at[4]
    cdef const char* ahead[4]
    cdef const vec* q = tile.q.first + panel * tile.q.pitch
    cdef Py_ssize_t v, pitch = tile.q.pitch
    for first in range(whole_vectors(p.depth)):
        for done in range(LANES // at_once):
            for_each(at_once, point_at_key, at, ahead, keys, p, first * LANES + done * at_once)
            for_each(panels, clear_row, &sums[0], at_once)
            for v in range(pitch):
                for_each(at_once, take_key, &entries[0], at, ahead, v * LANES * size_of(kind), kind)
                for_each(panels, add_terms, &sums[0], &entries[0], q + v, pitch, at_once)
            for_each(panels, put_row, &sums[0], &shares[done * at_once], LANES, 1, at_once, False)
        for r in range(panels):
            tile.scores.first[(panel + r) * tile.scores.pitch + first] = sum_each(&shares[r * LANES])


cdef inline void decode_if_panels(
    int index, const Tile* tile, const Block* block, const Gemm* p, int panel, Use use, Kind kind
) noexcept nogil:
    # The kernels for `index + 1` panels at once.
    if index + 1 == min(tile.panels - panel, 4) and use == SCORES:
        score_across(tile, block, p, panel, index + 1, kind)
    elif index + 1 == min(tile.panels - panel, 4):
        multiply_across(p, panel, index + 1, whole_vectors(tile.call.v_dim), kind)


cdef inline void decode_as(const Tile* tile, const Block* block, const Gemm* p, Use use, Kind kind) noexcept nogil:
    cdef int panel
    for panel in range(0, tile.panels, 4):
        for_each(4, decode_if_panels, tile, block, p, panel, use, kind)


cdef inline void multiply_decode(const Tile* tile, const Block* block, const Gemm* p, Use use) noexcept nogil:
    # The scores of a block of `p.depth` keys, or the GEMM `p` on a block of values.
    if DOUBLE or block.kind == REAL:
        decode_as(tile, block, p, use, REAL)
    elif block.kind == F16:
        decode_as(tile, block, p, use, F16)
    else:
        decode_as(tile, block, p, use, BF16)
