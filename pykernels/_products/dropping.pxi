# Which scores of a block count: the mask, and each query's limit.
from libc.math cimport INFINITY

from pykernels._arrays.codes cimport INT8_CODE, INT64_CODE
from pykernels._chunks.call cimport SUSPECT_MASK
from pykernels._products.attention cimport KEYS
from pykernels._simd.simd cimport (
    LANES, any_lane, equal, first_lanes, fma, keep, less, load, not_equal, real, select, splat, store, vec,
)


cdef inline vec as_addend(Tile* tile, vec entries) noexcept nogil:
    if tile.call.mask_is_added:
        return entries
    if INT8_CODE <= tile.call.mask.code <= INT64_CODE and any_lane(less(entries, splat(-1))):
        tile.flags |= SUSPECT_MASK
    return keep(equal(entries, splat(0)), splat(-INFINITY))


cdef int read_one_mask_row(Tile* tile, Py_ssize_t first, int count) noexcept nogil:
    # As for padding. Dropped keys at the end are left out, and then there may be nothing to add.
    cdef const Source* mask = &tile.call.mask
    cdef real[KEYS] addends
    cdef int j, line
    cdef bint is_needed = tile.call.mask_is_added
    for j in range(whole_vectors(count)):
        store(addends + j * LANES, as_addend(
            tile, load_values(mask, kind_in_place(mask), tile.mask_rows, first + j * LANES, count - j * LANES)
        ))
    while count and addends[count - 1] == -INFINITY:
        count -= 1
    for j in range(count):
        is_needed |= addends[j] != 0
    for line in range(tile.lines if is_needed else 0):
        for j in range(vectors_for(tile, count)):
            tile.mask_room[line * tile.mask.pitch + j] = load(addends + j * LANES) if tile.is_few else splat(addends[j])
    tile.mask.first = tile.mask_room if is_needed else NULL
    return count


cdef int read_mask(Tile* tile, Py_ssize_t first, int count) noexcept nogil:
    # Returns how many of the keys need scores.
    cdef vec* addends
    cdef vec kept = splat(0)
    cdef int line, i
    tile.mask = Lines(NULL, tile.scores.pitch)
    if not tile.call.mask.ndim:
        return count
    if tile.has_one_mask_row:
        return read_one_mask_row(tile, first, count)
    tile.mask.first = tile.mask_room
    read_lines(tile, &tile.call.mask, tile.mask_rows, first, count, tile.mask)
    for line in range(tile.lines):
        addends = tile.mask.first + line * tile.mask.pitch
        for i in range(vectors_for(tile, count)):
            addends[i] = as_addend(tile, addends[i])
            kept = select(not_equal(addends[i], splat(-INFINITY)), splat(1), kept)
    return count if any_lane(not_equal(kept, splat(0))) else 0


cdef vec drop_past_limits(const Tile* tile, int line, Py_ssize_t first, int count, vec* scores) noexcept nogil:
    # Returns how many keys each lane's query sees.
    cdef real[MOST_LANES] seen
    cdef int i, left
    if tile.is_few:
        left = max(min(tile.limits[line] - first, <Py_ssize_t>count), 0)
        for i in range(left // LANES, whole_vectors(count)):
            scores[i] = select(first_lanes(max(left - i * LANES, 0)), scores[i], splat(-INFINITY))
        return splat(left)
    if tile.limits[line * LANES] >= first + count:
        return splat(count)
    for i in range(LANES):
        seen[i] = max(min(tile.limits[min(line * LANES + i, tile.count - 1)] - first, <Py_ssize_t>count), 0)
    for i in range(<int>seen[0], count):
        scores[i] = select(less(splat(i), load(seen)), scores[i], splat(-INFINITY))
    return load(seen)


cdef inline vec drop_scores(const Tile* tile, int line, Py_ssize_t first, int count) noexcept nogil:
    # Returns what is not zero in some lane of each query that keeps a key.
    cdef vec* scores = tile.scores.first + line * tile.scores.pitch
    if not tile.mask.first:
        return drop_past_limits(tile, line, first, count, scores)
    cdef vec* addends = tile.mask.first + line * tile.mask.pitch
    cdef vec kept = splat(0), scale = tile.scales[line] if tile.call.mask_is_added else splat(1)
    cdef int i
    drop_past_limits(tile, line, first, count, addends)
    for i in range(vectors_for(tile, count)):
        scores[i] = select(equal(addends[i], splat(-INFINITY)), addends[i], fma(scores[i], scale, addends[i]))
        kept = select(equal(addends[i], splat(-INFINITY)), kept, splat(1))
    return kept


cdef inline bint keeps(const Tile* tile, int query, Py_ssize_t first, int key) noexcept nogil:
    if tile.mask.first and entry_of(tile, tile.mask, query, key)[0] == -INFINITY:
        return False
    return first + key < tile.limits[query]
