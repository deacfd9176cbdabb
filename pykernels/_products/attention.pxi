# Attention for one tile of queries, a block of keys at a time. Weights count from the largest score so far, and the
# sums shrink when that grows.
from libc.math cimport M_LOG2E, frexp, isfinite, ldexp
from libc.string cimport memset

from pykernels._math.constants cimport largest
from pykernels._math.exponential cimport exp2_near_zero
from pykernels._products.attention cimport KEYS, AttentionKernels, Queries
from pykernels._simd.simd cimport (
    BIAS, LANES, any_lane, by_two_to, equal, fma, larger, max_lanes, not_equal, off_whole, real, select, splat,
    sum_lanes, vec,
)

include "lines.pxi"
include "dropping.pxi"
include "blocks.pxi"


cdef inline vec weight_of(vec score, vec top, vec factor) noexcept nogil:
    cdef vec exponent = larger(splat(-BIAS), (score - top) * factor)
    return by_two_to(exp2_near_zero(off_whole(exponent)), exponent)


cdef inline vec factor_of(const Tile* tile, int line) noexcept nogil:
    # From scores to powers of two.
    return splat(M_LOG2E) if tile.call.mask_is_added else tile.scales[line] * splat(M_LOG2E)


cdef inline vec top_of(const vec* scores, int count, vec top) noexcept nogil:
    cdef vec a = top, b = top, c = top
    cdef int i
    for i in range(0, count - 3, 4):
        top, a = larger(scores[i], top), larger(scores[i + 1], a)
        b, c = larger(scores[i + 2], b), larger(scores[i + 3], c)
    for i in range(count & ~3, count):
        top = larger(scores[i], top)
    return larger(larger(top, a), larger(b, c))


cdef void weigh_scores(const Tile* tile, Py_ssize_t first, int count, vec* sums, bint has_sums) noexcept nogil:
    cdef int line, i, vectors = vectors_for(tile, count)
    cdef vec top, factor, shrink, total, a, b, c, d
    cdef Running* running
    cdef vec* scores
    cdef vec* weighted
    cdef Py_ssize_t v
    for line in range(tile.lines):
        running, scores = running_of(tile, sums, line), tile.scores.first + line * tile.scores.pitch
        running.kept = running.kept + drop_scores(tile, line, first, count)
        top, factor, total = top_of(scores, vectors, running.top), factor_of(tile, line), splat(0)
        top = splat(max_lanes(top)) if tile.is_few else top
        for i in range(0, vectors - 3, 4):
            a, b = weight_of(scores[i], top, factor), weight_of(scores[i + 1], top, factor)
            c, d = weight_of(scores[i + 2], top, factor), weight_of(scores[i + 3], top, factor)
            scores[i], scores[i + 1], scores[i + 2], scores[i + 3] = a, b, c, d
            total = total + ((a + b) + (c + d))
        for i in range(vectors & ~3, vectors):
            scores[i] = weight_of(scores[i], top, factor)
            total = total + scores[i]
        shrink, weighted = weight_of(running.top, top, factor), <vec*>(running + 1)
        running.top, running.total = top, fma(running.total, shrink, total)
        for v in range(vectors_for(tile, tile.call.width) if has_sums and any_lane(not_equal(shrink, splat(1))) else 0):
            weighted[v] = weighted[v] * shrink


cdef void set_aside_specials(const Tile* tile, Py_ssize_t first, int count, vec* sums, real shrink) noexcept nogil:
    # Of the converted values. NaN and inf go straight to the sums of the queries that keep them, since a weight of zero
    # would not stop them.
    cdef Py_ssize_t i, pitch = (whole_vectors(tile.call.width) | 1) * LANES
    cdef real* value
    cdef int key, query
    for key in range(count):
        for i in range(tile.call.width):
            value = tile.converted + key * pitch + i
            for query in range(0 if isfinite(value[0]) else tile.count):
                if keeps(tile, query, first, key):
                    entry_of(tile, weighted_sums(tile, sums), query, i)[0] += value[0]
            value[0] = value[0] * shrink if isfinite(value[0]) else 0


cdef void clear_weighted_sums(const Tile* tile, vec* sums) noexcept nogil:
    cdef int line
    for line in range(tile.lines):
        memset(running_of(tile, sums, line) + 1, 0, vectors_for(tile, tile.call.width) * sizeof(vec))


cdef void add_up_part(Tile* tile, Py_ssize_t part, vec* sums, real shrink) noexcept nogil:
    # `shrink` is 0, or asks for care: the values are then multiplied by it, so that no sum overflows.
    cdef const Attention* call = tile.call
    cdef Py_ssize_t first = part * call.part, stop = min(first + call.part, tile.limits[tile.count - 1])
    cdef bint has_sums = shrink != 0
    cdef Block values
    cdef int line, count
    for line in range(tile.lines):
        running_of(tile, sums, line)[0] = Running(-largest(), splat(0), splat(0))
    if has_sums:
        clear_weighted_sums(tile, sums)
    while first < stop:
        count = read_mask(tile, first, min(stop - first, <Py_ssize_t>KEYS))
        if count:
            find_scores(tile, first, count)
            weigh_scores(tile, first, count, sums, has_sums)
            if shrink:
                values = converted_block(tile, &call.v, tile.values, first, count)
                set_aside_specials(tile, first, count, sums, shrink)
            else:
                values = block_of(tile, &call.v, tile.values, first, count)
            add_values(tile, &values, first, count, sums, has_sums)
            has_sums = True
        first += KEYS
    if not has_sums:
        clear_weighted_sums(tile, sums)


cdef void merge(const Tile* tile, vec* sums, vec* later) noexcept nogil:
    cdef Running* a
    cdef Running* b
    cdef vec top, shrink_a, shrink_b
    cdef Py_ssize_t v
    cdef int line
    for line in range(tile.lines):
        a, b = running_of(tile, sums, line), running_of(tile, later, line)
        top = larger(a.top, b.top)
        shrink_a, shrink_b = weight_of(a.top, top, factor_of(tile, line)), weight_of(b.top, top, factor_of(tile, line))
        a[0] = Running(top, fma(a.total, shrink_a, b.total * shrink_b), a.kept + b.kept)
        for v in range(vectors_for(tile, tile.call.width)):
            (<vec*>(a + 1))[v] = fma((<vec*>(a + 1))[v], shrink_a, (<vec*>(b + 1))[v] * shrink_b)


cdef vec* add_up(Tile* tile, char* parts, Py_ssize_t part_bytes, real shrink) noexcept nogil:
    cdef vec* sums = <vec*>parts if parts else tile.running
    cdef Py_ssize_t part = 1
    if not parts:
        add_up_part(tile, 0, sums, shrink)
    while part * tile.call.part < tile.limits[tile.count - 1]:
        if not parts:
            add_up_part(tile, part, tile.part, shrink)
        merge(tile, sums, <vec*>(parts + part * part_bytes) if parts else tile.part)
        part += 1
    return sums


cdef bint write_rows(const Tile* tile, vec* sums, vec* rows, real growth) noexcept nogil:
    # Returns whether every sum was finite.
    cdef Py_ssize_t v, pitch = whole_vectors(tile.call.width)
    cdef vec[MOST_LANES] square
    cdef vec total, kept, share, spoiled = splat(0)
    cdef Running* running
    cdef vec* weighted
    cdef int line, lane
    for line in range(tile.lines):
        running = running_of(tile, sums, line)
        total, kept, weighted = running.total, running.kept, <vec*>(running + 1)
        if tile.is_few:
            total, kept = splat(sum_lanes(total)), splat(sum_lanes(kept))
        share = splat(growth) / select(equal(kept, splat(0)), splat(1), total)
        for v in range(vectors_for(tile, tile.call.width)):
            spoiled = select(equal(weighted[v] * splat(0), splat(0)), spoiled, splat(1))
            weighted[v] = weighted[v] * share
        for v in range(pitch):
            if tile.is_few:
                rows[line * pitch + v] = weighted[v]
                continue
            transpose_to(square, weighted + v * LANES)
            for lane in range(min(tile.count - line * LANES, LANES)):
                rows[(line * LANES + lane) * pitch + v] = square[lane]
    return not any_lane(not_equal(spoiled, splat(0)))


cdef int sum_part(const Queries* queries, Py_ssize_t part, char* sums) noexcept nogil:
    cdef Tile tile
    open_tile(&tile, queries)
    add_up_part(&tile, part, <vec*>sums, 0)
    return tile.flags


cdef int attend(const Queries* queries, char* parts) noexcept nogil:
    cdef Tile tile
    cdef int bits
    cdef Py_ssize_t part_bytes = open_tile(&tile, queries).part_bytes
    if not write_rows(&tile, add_up(&tile, parts, part_bytes, 0), <vec*>queries.scratch, 1):
        frexp(queries.call.columns, &bits)
        write_rows(&tile, add_up(&tile, NULL, 0, ldexp(1, -bits)), <vec*>queries.scratch, ldexp(1, bits))
    return tile.flags


cdef AttentionKernels attention_kernels = AttentionKernels(needs_of, sum_part, attend)
ATTENTION = <uintptr_t>&attention_kernels
