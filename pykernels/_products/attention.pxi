# Attention for one tile of queries, a block of keys at a time. Weights count from the largest score so far, and the
# sums shrink when that grows.
from libc.math cimport M_LOG2E, NAN, frexp, ldexp
from libc.string cimport memset

from pykernels._math.constants cimport largest
from pykernels._math.exponential cimport exp2_near_zero
from pykernels._products.attention cimport KEYS, AttentionKernels, Queries
from pykernels._simd.simd cimport (
    BIAS, LANES, any_lane, by_two_to, equal, fma, larger, keep, load, max_lanes, not_equal, off_whole, real, select,
    splat, sum_lanes, vec,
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
        for i in range(vectors if tile.shrinks else 0):
            scores[i] = scores[i] * tile.shrinks[line]
        shrink, weighted = weight_of(running.top, top, factor), <vec*>(running + 1)
        running.top, running.total = top, fma(running.total, shrink, total)
        for v in range(vectors_for(tile, tile.call.width) if has_sums and any_lane(not_equal(shrink, splat(1))) else 0):
            weighted[v] = weighted[v] * shrink


cdef void add_specials(const Tile* tile, const real* values, vec kept, Running* running) noexcept nogil:
    # One key's NaN and inf, to the sums of a line's queries that keep it.
    cdef vec* weighted = <vec*>(running + 1)
    cdef vec value
    cdef Py_ssize_t v
    running.kept = select(equal(kept, splat(0)), running.kept, splat(NAN))
    for v in range(vectors_for(tile, tile.call.width)):
        value = load(values + v * LANES) if tile.is_few else splat(values[v])
        value = select(equal(value * splat(0), splat(0)), splat(0), value)
        weighted[v] = select(equal(kept, splat(0)), weighted[v], weighted[v] + value)


cdef void set_aside_specials(const Tile* tile, Py_ssize_t first, int count, vec* sums) noexcept nogil:
    # Of the converted values. They go straight to the sums, since a weight of zero would not stop them.
    cdef Py_ssize_t v, vectors = whole_vectors(tile.call.width)
    cdef real[MOST_LANES] kept
    cdef vec* values
    cdef int key, line, lane, query
    for key in range(count):
        values = <vec*>tile.converted + key * (vectors | 1)
        if not any_lane(not_equal(zero_if_finite(values, vectors), splat(0))):
            continue
        for line in range(tile.lines):
            for lane in range(LANES):
                query = line if tile.is_few else line * LANES + lane
                kept[lane] = query < tile.count and keeps(tile, query, first, key)
            add_specials(tile, <real*>values, load(kept), running_of(tile, sums, line))
        for v in range(vectors):
            values[v] = keep(equal(values[v] * splat(0), splat(0)), values[v])


cdef inline vec zero_if_finite(const vec* values, Py_ssize_t count) noexcept nogil:
    cdef vec even = splat(0), odd = splat(0)
    cdef Py_ssize_t v
    for v in range(count):
        even, odd = odd, fma(values[v], splat(0), even)
    return even + odd


cdef inline vec across_line(const Tile* tile, vec x) noexcept nogil:
    return splat(sum_lanes(x)) if tile.is_few else x


cdef inline vec spoiled_lanes(const Tile* tile, Running* running) noexcept nogil:
    # 1 for the queries whose sums are not finite, although their weights are and they are known to keep no such value.
    cdef vec sums = across_line(tile, zero_if_finite(<vec*>(running + 1), vectors_for(tile, tile.call.width)))
    cdef vec others = across_line(tile, (running.total + running.kept) * splat(0))
    return keep(equal(others, splat(0)), keep(not_equal(sums, splat(0)), splat(1)))


cdef bint is_spoiled(const Tile* tile, vec* sums) noexcept nogil:
    cdef int line
    for line in range(tile.lines):
        if any_lane(not_equal(spoiled_lanes(tile, running_of(tile, sums, line)), splat(0))):
            return True
    return False


cdef void clear_weighted_sums(const Tile* tile, vec* sums) noexcept nogil:
    cdef int line
    for line in range(tile.lines):
        memset(running_of(tile, sums, line) + 1, 0, vectors_for(tile, tile.call.width) * sizeof(vec))


cdef void add_up_blocks(Tile* tile, Py_ssize_t part, vec* sums, bint is_careful) noexcept nogil:
    cdef const Attention* call = tile.call
    cdef Py_ssize_t first = part * call.part, stop = min(first + call.part, tile.limits[tile.count - 1])
    cdef bint has_sums = is_careful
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
            if is_careful:
                values = converted_block(tile, &call.v, tile.values, first, count)
                set_aside_specials(tile, first, count, sums)
            else:
                values = block_of(tile, &call.v, tile.values, first, count)
            add_values(tile, &values, first, count, sums, has_sums)
            has_sums = True
        first += KEYS
    if not has_sums:
        clear_weighted_sums(tile, sums)


cdef void add_up_part(Tile* tile, Py_ssize_t part, vec* sums) noexcept nogil:
    add_up_blocks(tile, part, sums, False)
    if is_spoiled(tile, sums):  # care changes no bit of the other queries
        add_up_blocks(tile, part, sums, True)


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


cdef vec* add_up(Tile* tile, char* parts, Py_ssize_t part_bytes) noexcept nogil:
    cdef vec* sums = <vec*>parts if parts else tile.running
    cdef Py_ssize_t part = 1
    if not parts:
        add_up_part(tile, 0, sums)
    while part * tile.call.part < tile.limits[tile.count - 1]:
        if not parts:
            add_up_part(tile, part, tile.part)
        merge(tile, sums, <vec*>(parts + part * part_bytes) if parts else tile.part)
        part += 1
    return sums


cdef void write_rows(const Tile* tile, vec* sums, vec* rows) noexcept nogil:
    cdef Py_ssize_t v, pitch = whole_vectors(tile.call.width)
    cdef vec[MOST_LANES] square
    cdef vec share
    cdef Running* running
    cdef vec* weighted
    cdef int line, lane
    for line in range(tile.lines):
        running = running_of(tile, sums, line)
        share = select(equal(across_line(tile, running.kept), splat(0)), splat(1), across_line(tile, running.total))
        share, weighted = splat(1) / (share * tile.shrinks[line] if tile.shrinks else share), <vec*>(running + 1)
        for v in range(vectors_for(tile, tile.call.width)):
            weighted[v] = weighted[v] * share
        for v in range(pitch):
            if tile.is_few:
                rows[line * pitch + v] = weighted[v]
                continue
            transpose_to(square, weighted + v * LANES)
            for lane in range(min(tile.count - line * LANES, LANES)):
                rows[(line * LANES + lane) * pitch + v] = square[lane]


cdef int sum_part(const Queries* queries, Py_ssize_t part, char* sums) noexcept nogil:
    cdef Tile tile
    open_tile(&tile, queries)
    add_up_part(&tile, part, <vec*>sums)
    return tile.flags


cdef int attend(const Queries* queries, char* parts) noexcept nogil:
    cdef Tile tile
    cdef vec spoiled
    cdef int bits, line
    cdef Py_ssize_t part_bytes = open_tile(&tile, queries).part_bytes
    cdef vec* sums = add_up(&tile, parts, part_bytes)
    if is_spoiled(&tile, sums):  # huge values have overflowed
        frexp(queries.call.columns, &bits)
        tile.shrinks = tile.scales + tile.lines
        for line in range(tile.lines):
            spoiled = spoiled_lanes(&tile, running_of(&tile, sums, line))
            tile.shrinks[line] = select(equal(spoiled, splat(0)), splat(1), splat(ldexp(1, -bits)))
        sums = add_up(&tile, NULL, 0)
    write_rows(&tile, sums, <vec*>queries.scratch)
    return tile.flags


cdef AttentionKernels attention_kernels = AttentionKernels(needs_of, sum_part, attend)
ATTENTION = <uintptr_t>&attention_kernels
