# A tile of queries in a thread's scratch. All that it holds is in *lines* of vectors, in one of two layouts:
#
# - Many queries lie side by side in the lanes, so a line serves LANES of them, with a vector for each entry. Keys and
#   values are then read in place, an entry at a time, and softmax never crosses lanes.
# - Few queries would leave lanes idle. Each has a line of its own, with its entries along the lanes.
from libc.float cimport DBL_MAX, DBL_MIN, FLT_MAX, FLT_MIN
from libc.math cimport NAN, fabs, isfinite

from pykernels._chunks.access cimport Kind
from pykernels._products.attention cimport KEYS, QUERIES, Attention, Needs, Queries
from pykernels._products.shuffle cimport transpose
from pykernels._products.source cimport Row, Source, first_row, moved, take
from pykernels._simd.simd cimport LANES, real, splat, vec


cdef struct Lines:
    vec* first
    Py_ssize_t pitch


cdef struct Running:
    # A line's softmax so far. Its `width` weighted sums of values follow.
    vec top
    vec total
    vec kept  # not zero if any key is; NaN if a kept value is NaN or infinite


cdef struct Tile:
    const Attention* call
    bint is_few
    int count, lines
    int flags
    Row keys, values             # the first of each
    Py_ssize_t limits[QUERIES]   # how many keys each query sees
    Row* query_rows
    Row* mask_rows
    bint has_one_mask_row
    vec* scales                  # for each line; never negative. Room for `shrinks` follows
    vec* shrinks                 # NULL, or for each line what keeps its sums from overflowing
    Lines q, scores, mask        # `mask` has what to add to the scores; its `first` is NULL if that is nothing
    vec* mask_room
    Py_ssize_t running_pitch
    vec* running
    vec* part
    real* converted              # a block of keys or values


cdef inline bint is_few(const Attention* call) noexcept nogil:
    return call.queries <= max(LANES // 2, 4)


cdef inline Py_ssize_t whole_vectors(Py_ssize_t count) noexcept nogil:
    return <size_t>(count + LANES - 1) // LANES


cdef inline Py_ssize_t vectors_for(const Tile* tile, Py_ssize_t entries) noexcept nogil:
    # In a line.
    return whole_vectors(entries) if tile.is_few else entries


cdef inline Py_ssize_t room_for(const Tile* tile, Py_ssize_t entries) noexcept nogil:
    # Whole squares are transposed.
    return whole_vectors(entries) * (1 if tile.is_few else LANES)


cdef inline real* entry_of(const Tile* tile, Lines lines, int query, Py_ssize_t i) noexcept nogil:
    if tile.is_few:
        return <real*>(lines.first + query * lines.pitch) + i
    return <real*>(lines.first + query // LANES * lines.pitch + i) + query % LANES


cdef inline Running* running_of(const Tile* tile, vec* sums, int line) noexcept nogil:
    return <Running*>(sums + line * tile.running_pitch)


cdef inline Lines weighted_sums(const Tile* tile, vec* sums) noexcept nogil:
    return Lines(<vec*>(<Running*>sums + 1), tile.running_pitch)


cdef Needs share_out(Tile* tile, const Attention* call, char* scratch) noexcept nogil:
    cdef Needs needs
    cdef char* free = scratch
    tile.call, tile.is_few = call, is_few(call)
    cdef Py_ssize_t lines = vectors_for_queries(tile, call.queries), line_bytes = lines * sizeof(vec)
    needs.pitch = whole_vectors(call.width) * sizeof(vec)
    take(&free, call.queries * needs.pitch)
    tile.query_rows = <Row*>take(&free, 2 * call.queries * sizeof(Row))
    tile.mask_rows, tile.scales = tile.query_rows + call.queries, <vec*>take(&free, 2 * line_bytes)
    tile.q.pitch, tile.scores.pitch = room_for(tile, call.size), room_for(tile, KEYS)
    tile.q.first = <vec*>take(&free, line_bytes * tile.q.pitch)
    tile.scores.first = <vec*>take(&free, line_bytes * tile.scores.pitch)
    tile.running_pitch = sizeof(Running) // sizeof(vec) + room_for(tile, call.width)
    needs.part_bytes = line_bytes * tile.running_pitch + 63 & -64
    tile.running, tile.part = <vec*>take(&free, needs.part_bytes), <vec*>take(&free, needs.part_bytes)
    tile.mask_room = <vec*>take(&free, line_bytes * tile.scores.pitch)
    tile.converted = <real*>take(&free, KEYS * (whole_vectors(max(call.size, call.width)) + 1) * sizeof(vec))
    needs.scratch_bytes = free - scratch
    return needs


cdef inline int vectors_for_queries(const Tile* tile, int queries) noexcept nogil:
    return queries if tile.is_few else whole_vectors(queries)


cdef Needs needs_of(const Attention* call) noexcept nogil:
    cdef Tile tile
    return share_out(&tile, call, NULL)


cdef void transpose_to(vec* to, const vec* square) noexcept nogil:
    cdef vec[MOST_LANES] held
    cdef int i
    for i in range(LANES):
        held[i] = square[i]
    transpose(held)
    for i in range(LANES):
        to[i] = held[i]


cdef void read_lines(
    const Tile* tile, const Source* x, const Row* rows, Py_ssize_t first, Py_ssize_t count, Lines to
) noexcept nogil:
    # Lanes without a query repeat the last one.
    cdef Kind kind = kind_in_place(x)
    cdef vec[MOST_LANES] square
    cdef Py_ssize_t v, done
    cdef int line, lane
    for line in range(tile.lines):
        for v in range(whole_vectors(count)):
            done = v * LANES
            if tile.is_few:
                to.first[line * to.pitch + v] = load_values(x, kind, &rows[line], first + done, count - done)
                continue
            for lane in range(LANES):
                square[lane] = load_values(
                    x, kind, &rows[min(line * LANES + lane, tile.count - 1)], first + done, count - done
                )
            transpose_to(to.first + line * to.pitch + done, square)


cdef inline Row leading_row(const Source* x, const Queries* queries) noexcept nogil:
    cdef Row row = first_row(x)
    cdef int d
    for d in range(x.ndim - 3):
        row = moved(x, row, d, queries.leading[d])
    return row


cdef void find_rows(const Source* x, const Queries* queries, Row* rows) noexcept nogil:
    cdef Row leading = leading_row(x, queries), head
    cdef int h, r
    for h in range(queries.heads):
        head = moved(x, leading, x.ndim - 3, queries.shared * queries.call.group + queries.first_head + h)
        for r in range(queries.rows):
            rows[r * queries.heads + h] = moved(x, head, x.ndim - 2, queries.first_row + r)


cdef void set_scale(Tile* tile, int query, double scale) noexcept nogil:
    # The largest score must stay the largest, so the sign goes into q, as do 0 and NaN.
    cdef real factor = NAN if not isfinite(scale) else (scale > 0) - (scale < 0)
    cdef double least = DBL_MIN if DOUBLE else FLT_MIN, most = DBL_MAX if DOUBLE else FLT_MAX
    cdef real size = min(max(fabs(scale), least), most / 2)
    cdef Py_ssize_t i
    if tile.is_few:
        tile.scales[query] = splat(size)
    else:
        (<real*>tile.scales)[query] = size
    for i in range(0 if factor == 1 else tile.call.size):
        entry_of(tile, tile.q, query, i)[0] *= factor


cdef Needs open_tile(Tile* tile, const Queries* queries) noexcept nogil:
    cdef const Attention* call = queries.call
    cdef int h, r, query, axis = call.q.ndim - 3
    cdef Needs needs = share_out(tile, call, queries.scratch)
    tile.count, tile.flags, tile.shrinks = queries.rows * queries.heads, 0, NULL
    tile.lines = vectors_for_queries(tile, tile.count)
    tile.keys = moved(&call.k, leading_row(&call.k, queries), axis, queries.shared)
    tile.values = moved(&call.v, leading_row(&call.v, queries), axis, queries.shared)
    for r in range(queries.rows):
        for h in range(queries.heads):
            tile.limits[r * queries.heads + h] = (
                queries.first_row + r + 1 + call.columns - call.rows if call.causal else call.columns
            )
    find_rows(&call.q, queries, tile.query_rows)
    read_lines(tile, &call.q, tile.query_rows, 0, call.size, tile.q)
    set_scale(tile, 0, 1 if call.scales.ndim else call.scale)
    for query in range(tile.lines):
        tile.scales[query] = splat((<real*>tile.scales)[0])
    if call.scales.ndim:
        find_rows(&call.scales, queries, tile.query_rows)
        for query in range(tile.count):
            set_scale(tile, query, real_value(&call.scales, &tile.query_rows[query], 0))
    for query in range(1, 1 if call.scales.ndim or call.scale > 0 else tile.count):
        set_scale(tile, query, call.scale)
    if call.mask.ndim:
        find_rows(&call.mask, queries, tile.mask_rows)
        tile.has_one_mask_row = not call.mask.scales and (
            (queries.heads == 1 or not call.mask.strides[axis])
            and (queries.rows == 1 or not call.mask.strides[axis + 1])
        )
    return needs
