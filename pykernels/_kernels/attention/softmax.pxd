# The online softmax. Weights count from the largest score so far, and the sums shrink when that grows.
from libc.math cimport M_LOG2E, NAN

from pykernels._kernels.attention.masks cimport drop_scores, keeps
from pykernels._kernels.attention.tile cimport Softmax, Tile, softmax_of, transpose_to, vectors_for, whole_vectors
from pykernels._kernels.math.exponential cimport exp2_near_zero
from pykernels._kernels.simd.shuffle cimport MOST_LANES
from pykernels._kernels.simd.simd cimport (
    BIAS, LANES, any_lane, by_two_to, equal, fma, keep, larger, load, max_lanes, not_equal, off_whole, real, select,
    splat, sum_lanes, vec,
)


cdef inline vec weight_of(vec score, vec maximum, vec factor) noexcept nogil:
    cdef vec exponent = larger(splat(-BIAS), (score - maximum) * factor)
    return by_two_to(exp2_near_zero(off_whole(exponent)), exponent)


cdef inline vec factor_of(const Tile* tile, int panel) noexcept nogil:
    # From scores to powers of two.
    return splat(M_LOG2E) if tile.call.mask_is_added else tile.scales[panel] * splat(M_LOG2E)


cdef inline vec maximum_of(const vec* scores, int count, vec maximum) noexcept nogil:
    cdef vec a = maximum, b = maximum, c = maximum
    cdef Py_ssize_t i
    for i in range(0, count - 3, 4):
        maximum, a = larger(scores[i], maximum), larger(scores[i + 1], a)
        b, c = larger(scores[i + 2], b), larger(scores[i + 3], c)
    for i in range(count & ~3, count):
        maximum = larger(scores[i], maximum)
    return larger(larger(maximum, a), larger(b, c))


cdef inline void softmax_block(const Tile* tile, Py_ssize_t first, vec* sums, bint has_sums) noexcept nogil:
    cdef int panel
    cdef vec maximum, factor, shrink, total, a, b, c, d
    cdef Softmax* softmax
    cdef vec* scores
    cdef vec* weighted
    cdef Py_ssize_t i, v, vectors
    for panel in range(tile.panels):
        softmax, scores = softmax_of(tile, sums, panel), tile.scores.first + panel * tile.scores.pitch
        softmax.kept = softmax.kept + drop_scores(tile, panel, first, tile.keys_for[panel])
        vectors = vectors_for(tile, tile.keys_for[panel])
        maximum, factor, total = maximum_of(scores, vectors, softmax.maximum), factor_of(tile, panel), splat(0)
        maximum = splat(max_lanes(maximum)) if tile.is_decode else maximum
        for i in range(0, vectors - 3, 4):
            a, b = weight_of(scores[i], maximum, factor), weight_of(scores[i + 1], maximum, factor)
            c, d = weight_of(scores[i + 2], maximum, factor), weight_of(scores[i + 3], maximum, factor)
            scores[i], scores[i + 1], scores[i + 2], scores[i + 3] = a, b, c, d
            total = total + ((a + b) + (c + d))
        for i in range(vectors & ~3, vectors):
            scores[i] = weight_of(scores[i], maximum, factor)
            total = total + scores[i]
        if tile.shrink != 1:
            for i in range(vectors):
                scores[i] = scores[i] * splat(tile.shrink)
        shrink, weighted = weight_of(softmax.maximum, maximum, factor), <vec*>(softmax + 1)
        softmax.maximum, softmax.total = maximum, fma(softmax.total, shrink, total)
        if has_sums and any_lane(not_equal(shrink, splat(1))):
            for v in range(vectors_for(tile, tile.call.v_dim)):
                weighted[v] = weighted[v] * shrink


cdef inline void add_nonfinite(const Tile* tile, const real* values, vec kept, Softmax* softmax) noexcept nogil:
    # One key's NaN and inf, to the sums of a panel's queries that keep it.
    cdef vec* weighted = <vec*>(softmax + 1)
    cdef vec value
    cdef Py_ssize_t v
    for v in range(vectors_for(tile, tile.call.v_dim)):
        value = load(values + v * LANES) if tile.is_decode else splat(values[v])
        value = select(equal(value * splat(0), splat(0)), splat(0), value)
        weighted[v] = select(equal(kept, splat(0)), weighted[v], weighted[v] + value)


cdef inline void set_aside_nonfinite(const Tile* tile, Py_ssize_t first, int count, vec* sums) noexcept nogil:
    # Of the converted values. They go straight to the sums, since a weight of zero would not stop them.
    cdef Py_ssize_t v, vectors = whole_vectors(tile.call.v_dim)
    cdef real[MOST_LANES] kept
    cdef vec* values
    cdef int key, panel, lane, query
    for key in range(count):
        values = <vec*>tile.converted + key * (vectors | 1)
        if not any_lane(not_equal(zero_if_finite(values, vectors), splat(0))):
            continue
        for panel in range(tile.panels):
            for lane in range(LANES):
                query = panel if tile.is_decode else panel * LANES + lane
                kept[lane] = query < tile.count and keeps(tile, query, first, key)
            add_nonfinite(tile, <real*>values, load(kept), softmax_of(tile, sums, panel))
        for v in range(vectors):
            values[v] = keep(equal(values[v] * splat(0), splat(0)), values[v])


cdef inline vec zero_if_finite(const vec* values, Py_ssize_t count) noexcept nogil:
    cdef vec even = splat(0), odd = splat(0)
    cdef Py_ssize_t v
    for v in range(count):
        even, odd = odd, fma(values[v], splat(0), even)
    return even + odd


cdef inline vec across_lanes(const Tile* tile, vec x) noexcept nogil:
    return splat(sum_lanes(x)) if tile.is_decode else x


cdef inline vec nonfinite_lanes(const Tile* tile, Softmax* softmax) noexcept nogil:
    # 1 for the queries whose sums are not finite, although their weights are.
    cdef vec sums = across_lanes(tile, zero_if_finite(<vec*>(softmax + 1), vectors_for(tile, tile.call.v_dim)))
    cdef vec others = across_lanes(tile, softmax.total * splat(0))
    return keep(equal(others, splat(0)), keep(not_equal(sums, splat(0)), splat(1)))


cdef inline bint has_nonfinite_sums(const Tile* tile, vec* sums) noexcept nogil:
    cdef int panel
    for panel in range(tile.panels):
        if any_lane(not_equal(nonfinite_lanes(tile, softmax_of(tile, sums, panel)), splat(0))):
            return True
    return False


cdef inline void merge(const Tile* tile, vec* sums, vec* later) noexcept nogil:
    cdef Softmax* a
    cdef Softmax* b
    cdef vec maximum, shrink_a, shrink_b
    cdef Py_ssize_t v
    cdef int panel
    for panel in range(tile.panels):
        a, b = softmax_of(tile, sums, panel), softmax_of(tile, later, panel)
        maximum = larger(a.maximum, b.maximum)
        shrink_a = weight_of(a.maximum, maximum, factor_of(tile, panel))
        shrink_b = weight_of(b.maximum, maximum, factor_of(tile, panel))
        a[0] = Softmax(maximum, fma(a.total, shrink_a, b.total * shrink_b), a.kept + b.kept)
        for v in range(vectors_for(tile, tile.call.v_dim)):
            (<vec*>(a + 1))[v] = fma((<vec*>(a + 1))[v], shrink_a, (<vec*>(b + 1))[v] * shrink_b)


cdef inline void put_result(const Tile* tile, vec* to, vec result) noexcept nogil:
    # A retry leaves the finite results, since it loses tiny values.
    to[0] = result if tile.shrink == 1 else select(equal(to[0] * splat(0), splat(0)), to[0], result)


cdef inline void write_rows(const Tile* tile, vec* sums, vec* rows) noexcept nogil:
    cdef Py_ssize_t v, pitch = whole_vectors(tile.call.v_dim)
    cdef vec[MOST_LANES] square
    cdef vec share
    cdef Softmax* softmax
    cdef vec* weighted
    cdef int panel, lane
    for panel in range(tile.panels):
        softmax = softmax_of(tile, sums, panel)
        share = select(equal(across_lanes(tile, softmax.kept), splat(0)), splat(1), across_lanes(tile, softmax.total))
        share = select(equal(share, splat(0)), splat(NAN), share)  # every kept score is -inf
        share, weighted = splat(1) / (share * splat(tile.shrink)), <vec*>(softmax + 1)
        for v in range(vectors_for(tile, tile.call.v_dim)):
            weighted[v] = weighted[v] * share
        for v in range(pitch):
            if tile.is_decode:
                put_result(tile, rows + panel * pitch + v, weighted[v])
                continue
            transpose_to(square, weighted + v * LANES)
            for lane in range(min(tile.count - panel * LANES, LANES)):
                put_result(tile, rows + (panel * LANES + lane) * pitch + v, square[lane])
