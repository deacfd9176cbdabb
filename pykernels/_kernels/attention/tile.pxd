# A tile of queries in a thread's scratch. All that it holds is in *panels* of vectors, in one of two layouts:
#
# - Many queries lie side by side in the lanes, so a panel serves LANES of them, with a vector for each entry. Keys and
#   values are then read in place, an entry at a time, and softmax never crosses lanes.
# - The few queries of decoding would leave lanes idle. Each has its own panel, with its entries along the lanes.
from libc.float cimport DBL_MAX, DBL_MIN, FLT_MAX, FLT_MIN
from libc.math cimport NAN, fabs, isfinite

from pykernels._arrays.axes cimport product
from pykernels._kernels.attention.call cimport KEYS, QUERIES, Attention, Copied, Needs, Queries
from pykernels._kernels.chunks.access cimport copy_whole_vectors
from pykernels._kernels.input cimport Input, Row, decode_padded, decode_row, first_row, moved, take
from pykernels._kernels.simd.dot cimport REGISTERS
from pykernels._kernels.simd.shuffle cimport MOST_LANES, transpose
from pykernels._kernels.simd.simd cimport DOUBLE, LANES, load, real, splat, vec


cdef enum:
    MOST_COPIED_BYTES = 1 << 20  # of a head's keys, and again of its values


cdef struct Buffer:
    vec* first
    Py_ssize_t pitch


cdef struct Softmax:
    # A panel's softmax so far. Its `v_dim` weighted sums of values follow.
    vec maximum  # of the scores
    vec total
    vec kept  # not zero if any key is


cdef struct Tile:
    const Attention* call
    bint is_decode
    int count, panels
    int flags
    Row keys, values             # the first of each
    Py_ssize_t limits[QUERIES]   # how many keys each query sees
    int keys_for[QUERIES]        # how many of the block's keys each panel works on
    Row* query_rows
    Row* mask_rows
    bint has_one_mask_row
    vec* scales                  # for each panel; never negative
    real shrink                  # of the weights: 1, or in a retry what keeps their sums from overflowing
    Buffer q, scores, mask       # `mask` has what to add to the scores; its `first` is NULL if that is nothing
    vec* mask_scratch
    Py_ssize_t softmax_pitch
    vec* softmax
    vec* part
    real* converted              # a block of keys or values, or rows on their way into panels
    real* copies[2]              # room for all of a head's keys and values; NULL for those that are not copied
    Copied* copied


cdef inline bint is_decode(const Attention* call) noexcept nogil:
    return call.queries <= max(LANES // 2, 4)


cdef inline int panels_at_once() noexcept nogil:
    # In the GEMMs of many queries.
    return 4 if REGISTERS == 32 else 2


cdef inline Py_ssize_t whole_vectors(Py_ssize_t count) noexcept nogil:
    return <size_t>(count + LANES - 1) // LANES


cdef inline Py_ssize_t vectors_for(const Tile* tile, Py_ssize_t entries) noexcept nogil:
    # In a panel.
    return whole_vectors(entries) if tile.is_decode else entries


cdef inline Py_ssize_t room_for(const Tile* tile, Py_ssize_t entries) noexcept nogil:
    # Whole squares are transposed.
    return whole_vectors(entries) * (1 if tile.is_decode else LANES)


cdef inline real* entry_of(const Tile* tile, Buffer panels, int query, Py_ssize_t i) noexcept nogil:
    if tile.is_decode:
        return <real*>(panels.first + query * panels.pitch) + i
    return <real*>(panels.first + query // LANES * panels.pitch + i) + query % LANES


cdef inline Softmax* softmax_of(const Tile* tile, vec* sums, int panel) noexcept nogil:
    return <Softmax*>(sums + panel * tile.softmax_pitch)


cdef inline Buffer weighted_sums(const Tile* tile, vec* sums) noexcept nogil:
    return Buffer(<vec*>(<Softmax*>sums + 1), tile.softmax_pitch)


cdef inline Py_ssize_t converted_pitch(const Input* x) noexcept nogil:
    # In reals. An odd number of vectors uses every cache set.
    return (whole_vectors(x.shape[x.ndim - 1]) | 1) * LANES


cdef inline Py_ssize_t bytes_to_copy(const Attention* call, const Input* x) noexcept nogil:
    # Rows that lie far apart, as in a view of a projection, are slow to read for each of many tiles.
    cdef Py_ssize_t pitch = converted_pitch(x) * sizeof(real), stride = x.strides[x.ndim - 2]
    if x.is_real and -2 * pitch <= stride <= 2 * pitch or call.q_len * call.group < 4 * QUERIES:
        return 0
    return call.kv_len * pitch if call.kv_len <= MOST_COPIED_BYTES // pitch else 0


cdef inline Needs share_out(Tile* tile, const Attention* call, char* scratch) noexcept nogil:
    cdef Needs needs
    cdef char* free = scratch
    cdef Py_ssize_t k, nbytes
    tile.call, tile.is_decode = call, is_decode(call)
    cdef Py_ssize_t panels = vectors_for_queries(tile, call.queries), panel_bytes = panels * sizeof(vec)
    needs.pitch = whole_vectors(call.v_dim) * sizeof(vec)
    take(&free, call.queries * needs.pitch)
    tile.query_rows = <Row*>take(&free, 2 * call.queries * sizeof(Row))
    tile.mask_rows, tile.scales = tile.query_rows + call.queries, <vec*>take(&free, panel_bytes)
    tile.q.pitch, tile.scores.pitch = room_for(tile, call.head_dim), room_for(tile, KEYS)
    tile.q.first = <vec*>take(&free, panel_bytes * tile.q.pitch)
    tile.scores.first = <vec*>take(&free, panel_bytes * tile.scores.pitch)
    tile.softmax_pitch = sizeof(Softmax) // sizeof(vec) + room_for(tile, call.v_dim)
    needs.part_bytes = panel_bytes * tile.softmax_pitch + 63 & -64
    tile.softmax, tile.part = <vec*>take(&free, needs.part_bytes), <vec*>take(&free, needs.part_bytes)
    tile.mask_scratch = <vec*>take(&free, panel_bytes * tile.scores.pitch)
    tile.converted = <real*>take(&free, KEYS * (whole_vectors(max(call.head_dim, call.v_dim)) + 1) * sizeof(vec))
    for k in range(2):
        nbytes = bytes_to_copy(call, &call.v if k else &call.k)
        tile.copies[k] = <real*>take(&free, nbytes) if nbytes else NULL
    needs.scratch_bytes = free - scratch
    return needs


cdef inline int vectors_for_queries(const Tile* tile, int queries) noexcept nogil:
    return queries if tile.is_decode else whole_vectors(queries)


cdef inline Needs needs_of(const Attention* call) noexcept nogil:
    cdef Tile tile
    return share_out(&tile, call, NULL)


cdef inline void transpose_to(vec* to, const vec* square) noexcept nogil:
    cdef vec[MOST_LANES] held
    cdef int i
    for i in range(LANES):
        held[i] = square[i]
    transpose(held)
    for i in range(LANES):
        to[i] = held[i]


cdef inline const real* whole_vectors_of(
    const Input* x, Row row, Py_ssize_t first, Py_ssize_t count, real* scratch
) noexcept nogil:
    # Part of a row as reals, padded with zeros.
    if not x.is_real:
        decode_padded(x, row, first, count, scratch, whole_vectors(count) * LANES, sizeof(real))
    elif count % LANES:
        copy_whole_vectors(scratch, row.data + first * sizeof(real), count)
    else:
        return <const real*>row.data + first
    return scratch


cdef inline void read_panels(
    const Tile* tile, const Input* x, const Row* rows, Py_ssize_t first, Py_ssize_t count, Buffer to
) noexcept nogil:
    # From a row for each query. Lanes without a query repeat the last one.
    cdef Py_ssize_t v, vectors = whole_vectors(count)
    cdef const real* values[MOST_LANES]
    cdef vec[MOST_LANES] square
    cdef int panel, lane, query, queries = 1 if tile.is_decode else LANES
    for panel in range(tile.panels):
        for lane in range(queries):
            query = min(panel * queries + lane, tile.count - 1)
            values[lane] = whole_vectors_of(x, rows[query], first, count, tile.converted + lane * vectors * LANES)
        for v in range(vectors):
            if tile.is_decode:
                to.first[panel * to.pitch + v] = load(values[0] + v * LANES)
                continue
            for lane in range(LANES):
                square[lane] = load(values[lane] + v * LANES)
            transpose_to(to.first + panel * to.pitch + v * LANES, square)


cdef inline Row first_row_of(const Input* x, const Queries* queries, int axes, Py_ssize_t group) noexcept nogil:
    # Where the tile starts along its first `axes` axes. x has `group` heads for each head of k.
    cdef const Attention* call = queries.call
    cdef Row row = first_row(x)
    cdef int d
    for d in range(axes):
        row = moved(x, row, call.operand_axis[d], queries.index[d] * (group if d == call.row_axis - 1 else 1))
    return row


cdef inline void find_query_rows(const Input* x, const Queries* queries, Row* rows) noexcept nogil:
    # Each axis repeats the rows of the faster ones.
    cdef const Attention* call = queries.call
    cdef int d, i, count = 1
    rows[0] = first_row_of(x, queries, call.head_axis + 1, call.group)
    for d in range(call.head_axis, call.row_axis - 1, -1):
        for i in range(count, count * queries.extent[d]):
            rows[i] = moved(x, rows[i - count], call.operand_axis[d], 1)
        count *= queries.extent[d]


cdef inline bint is_one_row(const Input* x, const Queries* queries) noexcept nogil:
    cdef int d
    for d in range(queries.call.row_axis, queries.call.head_axis + 1):
        if queries.extent[d] > 1 and x.strides[queries.call.operand_axis[d]]:
            return False
    return not x.scales


cdef inline void set_scale(Tile* tile, int query, double scale) noexcept nogil:
    # The largest score must stay the largest, so the sign goes into q, as do 0 and NaN.
    cdef real factor = NAN if not isfinite(scale) else (scale > 0) - (scale < 0)
    cdef double least = DBL_MIN if DOUBLE else FLT_MIN, most = DBL_MAX if DOUBLE else FLT_MAX
    cdef real size = min(max(fabs(scale), least), most / 2)
    cdef Py_ssize_t i
    if tile.is_decode:
        tile.scales[query] = splat(size)
    else:
        (<real*>tile.scales)[query] = size
    if factor != 1:
        for i in range(tile.call.head_dim):
            entry_of(tile, tile.q, query, i)[0] *= factor


cdef inline Needs fill_tile(Tile* tile, const Queries* queries) noexcept nogil:
    cdef const Attention* call = queries.call
    cdef double scale = 0
    cdef int query, r, at_a_row = product(queries.extent, call.row_axis + 1, call.head_axis + 1)
    cdef Needs needs = share_out(tile, call, queries.scratch)
    tile.count, tile.flags, tile.shrink = queries.extent[call.row_axis] * at_a_row, 0, 1
    tile.panels, tile.copied = vectors_for_queries(tile, tile.count), queries.copied
    tile.keys = first_row_of(&call.k, queries, call.row_axis, 1)
    tile.values = first_row_of(&call.v, queries, call.row_axis, 1)
    for r in range(queries.extent[call.row_axis]):
        for query in range(r * at_a_row, (r + 1) * at_a_row):
            tile.limits[query] = (
                queries.index[call.row_axis] + r + 1 + call.kv_len - call.q_len if call.causal else call.kv_len
            )
    find_query_rows(&call.q, queries, tile.query_rows)
    read_panels(tile, &call.q, tile.query_rows, 0, call.head_dim, tile.q)
    set_scale(tile, 0, 1 if call.scale.ndim else call.common_scale)
    for query in range(tile.panels):
        tile.scales[query] = splat((<real*>tile.scales)[0])
    if call.scale.ndim:
        find_query_rows(&call.scale, queries, tile.query_rows)
        for query in range(tile.count):
            decode_row(&call.scale, tile.query_rows[query], 0, 1, &scale)
            set_scale(tile, query, scale)
    elif not call.common_scale > 0:
        for query in range(1, tile.count):
            set_scale(tile, query, call.common_scale)
    if call.mask.ndim:
        find_query_rows(&call.mask, queries, tile.mask_rows)
        tile.has_one_mask_row = is_one_row(&call.mask, queries)
    return needs
