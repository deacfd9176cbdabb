# Which scores of a block count: the mask, and each query's limit.
from libc.math cimport INFINITY

from pykernels._arrays.codes cimport INT8, INT64
from pykernels._kernels.attention.call cimport KEYS
from pykernels._kernels.attention.tile cimport (
    Buffer, Tile, entry_of, panels_at_once, read_panels, vectors_for, whole_vectors, whole_vectors_of,
)
from pykernels._kernels.chunks.call cimport SUSPECT_MASK
from pykernels._kernels.simd.shuffle cimport MOST_LANES
from pykernels._kernels.simd.simd cimport (
    LANES, any_lane, equal, first_lanes, fma, keep, less, load, not_equal, real, select, splat, store, vec,
)


cdef inline vec as_addend(Tile* tile, vec entries) noexcept nogil:
    if tile.call.mask_is_added:
        return entries
    if INT8 <= tile.call.mask.code <= INT64 and any_lane(less(entries, splat(-1))):
        tile.flags |= SUSPECT_MASK
    return keep(equal(entries, splat(0)), splat(-INFINITY))


cdef inline int read_one_mask_row(Tile* tile, Py_ssize_t first, int count) noexcept nogil:
    # As for padding. Dropped keys at the end are left out, and then there may be nothing to add.
    cdef real[KEYS] addends
    cdef const real* entries = whole_vectors_of(&tile.call.mask, tile.mask_rows[0], first, count, addends)
    cdef int j, panel
    cdef bint is_needed = tile.call.mask_is_added
    for j in range(whole_vectors(count)):
        store(addends + j * LANES, as_addend(tile, load(entries + j * LANES)))
    while count and addends[count - 1] == -INFINITY:
        count -= 1
    for j in range(count):
        is_needed |= addends[j] != 0
    if is_needed:
        tile.mask.first = tile.mask_scratch
        for panel in range(tile.panels):
            for j in range(vectors_for(tile, count)):
                tile.mask.first[panel * tile.mask.pitch + j] = (
                    load(addends + j * LANES) if tile.is_decode else splat(addends[j])
                )
    return count


cdef inline int read_mask(Tile* tile, Py_ssize_t first, int count) noexcept nogil:
    # Returns how many of the keys need scores.
    cdef vec* addends
    cdef vec kept = splat(0)
    cdef int panel, i
    tile.mask = Buffer(NULL, tile.scores.pitch)
    if not tile.call.mask.ndim:
        return count
    if tile.has_one_mask_row:
        return read_one_mask_row(tile, first, count)
    tile.mask.first = tile.mask_scratch
    read_panels(tile, &tile.call.mask, tile.mask_rows, first, count, tile.mask)
    for panel in range(tile.panels):
        addends = tile.mask.first + panel * tile.mask.pitch
        for i in range(vectors_for(tile, count)):
            addends[i] = as_addend(tile, addends[i])
            kept = select(not_equal(addends[i], splat(-INFINITY)), splat(1), kept)
    return count if any_lane(not_equal(kept, splat(0))) else 0


cdef inline void skip_unseen_keys(Tile* tile, Py_ssize_t first, int count) noexcept nogil:
    # On the diagonal of causal attention, the early queries see few of the block's keys. Panels that share a GEMM take
    # those that their last query sees, which are the most. The count is rounded up to the four weights that softmax
    # adds at a time, so that no sum changes, and is never 0, which `multiply_down` would divide by.
    cdef Py_ssize_t seen
    cdef int panel, stop, together = panels_at_once()
    for panel in range(tile.panels):
        stop = tile.count if tile.is_decode else min((panel // together + 1) * together * LANES, tile.count)
        seen = max(tile.limits[stop - 1] - first, 1)
        tile.keys_for[panel] = min((seen + 3) // 4 * 4, <Py_ssize_t>count)


cdef inline vec drop_past_limits(const Tile* tile, int panel, Py_ssize_t first, int count, vec* scores) noexcept nogil:
    # Returns how many keys each lane's query sees.
    cdef real[MOST_LANES] seen
    cdef int i, left
    if tile.is_decode:
        left = max(min(tile.limits[panel] - first, <Py_ssize_t>count), 0)
        for i in range(left // LANES, whole_vectors(count)):
            scores[i] = select(first_lanes(max(left - i * LANES, 0)), scores[i], splat(-INFINITY))
        return splat(left)
    if tile.limits[panel * LANES] >= first + count:
        return splat(count)
    for i in range(LANES):
        seen[i] = max(min(tile.limits[min(panel * LANES + i, tile.count - 1)] - first, <Py_ssize_t>count), 0)
    for i in range(<int>seen[0], count):
        scores[i] = select(less(splat(i), load(seen)), scores[i], splat(-INFINITY))
    return load(seen)


cdef inline vec drop_scores(const Tile* tile, int panel, Py_ssize_t first, int count) noexcept nogil:
    # Returns what is not zero in some lane of each query that keeps a key.
    cdef vec* scores = tile.scores.first + panel * tile.scores.pitch
    if not tile.mask.first:
        return drop_past_limits(tile, panel, first, count, scores)
    cdef vec* addends = tile.mask.first + panel * tile.mask.pitch
    cdef vec kept = splat(0), scale = tile.scales[panel] if tile.call.mask_is_added else splat(1)
    cdef int i
    drop_past_limits(tile, panel, first, count, addends)
    for i in range(vectors_for(tile, count)):
        scores[i] = select(equal(addends[i], splat(-INFINITY)), addends[i], fma(scores[i], scale, addends[i]))
        kept = select(equal(addends[i], splat(-INFINITY)), kept, splat(1))
    return kept


cdef inline bint keeps(const Tile* tile, int query, Py_ssize_t first, int key) noexcept nogil:
    if tile.mask.first and entry_of(tile, tile.mask, query, key)[0] == -INFINITY:
        return False
    return first + key < tile.limits[query]
