"""Attention for one tile of queries, a block of keys at a time, as in FlashAttention."""
from libc.math cimport frexp, ldexp
from libc.stdint cimport uintptr_t
from libc.string cimport memset

from pykernels._arrays.codes cimport BF16, F16, item_size
from pykernels._kernels.attention.call cimport KEYS, Attention, AttentionKernels, Copied, Needs, Queries
from pykernels._kernels.attention.masks cimport read_mask, skip_unseen_keys
from pykernels._kernels.attention.products cimport (
    DECODE_RUN, DECODE_SUMS, RUN, SCORES, SUMS, Block, Gemm, multiply_decode, multiply_panels,
)
from pykernels._kernels.attention.softmax cimport (
    has_nonfinite_sums, merge, set_aside_nonfinite, softmax_block, write_rows,
)
from pykernels._kernels.attention.tile cimport (
    Softmax, Tile, converted_pitch, fill_tile, needs_of, softmax_of, vectors_for, weighted_sums,
)
from pykernels._kernels.chunks.access cimport REAL, copy_whole_vectors, real_code
from pykernels._kernels.input cimport Input, Row, moved
from pykernels._kernels.math.constants cimport largest
from pykernels._kernels.simd.simd cimport DOUBLE, LANES, real, splat, store, vec
from pykernels._runtime.watch cimport is_interrupted


cdef inline Block block_in_place(const Input* x, Row rows, Py_ssize_t first) noexcept nogil:
    cdef Py_ssize_t pitch = x.strides[x.ndim - 2]
    return Block(rows.data + first * pitch, pitch, REAL if x.code == real_code() else x.code)


cdef Block converted_block(const Input* x, Row rows, Py_ssize_t first, Py_ssize_t count, real* to) noexcept nogil:
    cdef Py_ssize_t key, entries = x.shape[x.ndim - 1], pitch = converted_pitch(x)
    cdef int axis = x.ndim - 2
    if x.is_real:
        for key in range(count):
            copy_whole_vectors(to + key * pitch, moved(x, rows, axis, first + key).data, entries)
    else:
        if entries % LANES:
            for key in range(count):
                store(to + key * pitch + (entries & -LANES), splat(0))
        x.decode(x, moved(x, rows, axis, first), axis, count, 0, entries, to, pitch * sizeof(real))
    return Block(<const char*>to, pitch * sizeof(real), REAL)


cdef inline Block block_of_copy(const Tile* tile, const Input* x, Py_ssize_t first) noexcept nogil:
    cdef Py_ssize_t pitch = converted_pitch(x)
    return Block(<const char*>(tile.copies[x == &tile.call.v] + first * pitch), pitch * sizeof(real), REAL)


cdef inline Copied* copied_of(const Tile* tile, const Input* x, Row rows) noexcept nogil:
    # NULL if x is not copied.
    cdef Copied* copied = &tile.copied[x == &tile.call.v]
    if not tile.copies[x == &tile.call.v]:
        return NULL
    if copied.first.data != rows.data or copied.first.channel != rows.channel:
        copied[0] = Copied(rows, 0)
    return copied


cdef inline Block block_ahead(const Tile* tile, const Input* x, Row rows, Py_ssize_t first) noexcept nogil:
    cdef const Copied* copied = copied_of(tile, x, rows)
    return block_of_copy(tile, x, first) if copied and first < copied.rows else block_in_place(x, rows, first)


cdef inline Block block_of(const Tile* tile, const Input* x, Row rows, Py_ssize_t first, int count) noexcept nogil:
    cdef Block block = block_in_place(x, rows, first)
    cdef Copied* copied = copied_of(tile, x, rows)
    if copied:
        if copied.rows < first + count:
            to = <real*>block_of_copy(tile, x, copied.rows).data
            converted_block(x, rows, copied.rows, first + count - copied.rows, to)
            copied.rows = first + count
        return block_of_copy(tile, x, first)
    if x.is_plain and tile.is_decode:
        if (block.kind == REAL or not DOUBLE and block.kind in (F16, BF16)) and x.shape[x.ndim - 1] % LANES == 0:
            return block
    elif x.is_real and block.pitch % 1024:  # else its rows would share a few cache sets
        return block
    return converted_block(x, rows, first, count, tile.converted)


cdef inline int bytes_in_row(const Input* x) noexcept nogil:
    # As many as are worth prefetching.
    return min(x.shape[x.ndim - 1] * item_size(x.code), 512)


cdef void find_scores(const Tile* tile, Py_ssize_t first, int count) noexcept nogil:
    # Meanwhile the block's values are prefetched.
    cdef const Attention* call = tile.call
    cdef Block keys = block_of(tile, &call.k, tile.keys, first, count)
    cdef Gemm p = Gemm(
        x=NULL, w=NULL, out=tile.scores.first, pitch=keys.pitch, q_pitch=tile.q.pitch * sizeof(vec), panel_pitch=0,
        depth=count, done=0, adds=False, ahead=block_ahead(tile, &call.v, tile.values, first), ahead_bytes=0,
    )
    cdef Py_ssize_t done = 0
    if tile.is_decode:
        multiply_decode(tile, &keys, &p, SCORES)
        return
    while done < call.head_dim or not done:
        p.x, p.w = <const real*>keys.data + done, <const char*>(tile.q.first + done)
        p.depth, p.adds = min(call.head_dim - done, <Py_ssize_t>RUN), done
        p.ahead_bytes = 0 if done else bytes_in_row(&call.v)
        multiply_panels(tile, &p, SCORES)
        done += RUN


cdef void add_values(
    const Tile* tile, const Block* values, Py_ssize_t first, int count, vec* sums, bint adds
) noexcept nogil:
    # The scores have become weights. Meanwhile the next keys are prefetched.
    cdef Gemm p
    p.out, p.panel_pitch = weighted_sums(tile, sums).first, tile.softmax_pitch
    p.pitch, p.adds = values.pitch, adds
    p.ahead, p.ahead_bytes = block_ahead(tile, &tile.call.k, tile.keys, first + KEYS), bytes_in_row(&tile.call.k)
    if tile.is_decode:
        p.done = 0
        while p.done < count:
            p.x, p.w = <const real*>tile.scores.first + p.done, values.data + p.done * values.pitch
            p.depth = min(count - p.done, <int>DECODE_RUN)
            multiply_decode(tile, values, &p, DECODE_SUMS)
            p.done, p.adds = p.done + DECODE_RUN, True
    else:
        p.x, p.w = <const real*>values.data, <const char*>tile.scores.first
        multiply_panels(tile, &p, SUMS)


cdef void weigh_scores(const Tile* tile, Py_ssize_t first, vec* sums, bint has_sums) noexcept nogil:
    softmax_block(tile, first, sums, has_sums)


cdef Needs open_tile(Tile* tile, const Queries* queries) noexcept nogil:
    return fill_tile(tile, queries)


cdef void clear_weighted_sums(const Tile* tile, vec* sums) noexcept nogil:
    cdef int panel
    for panel in range(tile.panels):
        memset(softmax_of(tile, sums, panel) + 1, 0, vectors_for(tile, tile.call.v_dim) * sizeof(vec))


cdef void add_up_blocks(Tile* tile, Py_ssize_t part, vec* sums, bint is_careful) noexcept nogil:
    cdef const Attention* call = tile.call
    cdef Py_ssize_t first = part * call.part_keys, stop = min(first + call.part_keys, tile.limits[tile.count - 1])
    cdef Py_ssize_t unwatched = (KEYS if call.head_dim + call.v_dim > 1024 else 16 * KEYS) - 1  # keys, as a bit mask
    cdef bint has_sums = is_careful
    cdef Block values
    cdef int panel, count
    for panel in range(tile.panels):
        softmax_of(tile, sums, panel)[0] = Softmax(-largest(), splat(0), splat(0))
    if has_sums:
        clear_weighted_sums(tile, sums)
    while first < stop and not (first & unwatched == 0 and first and is_interrupted(call.watch)):
        count = read_mask(tile, first, min(stop - first, <Py_ssize_t>KEYS))
        if count:
            skip_unseen_keys(tile, first, count)
            find_scores(tile, first, count)
            weigh_scores(tile, first, sums, has_sums)
            if is_careful:
                values = converted_block(&call.v, tile.values, first, count, tile.converted)
                set_aside_nonfinite(tile, first, count, sums)
            else:
                values = block_of(tile, &call.v, tile.values, first, count)
            add_values(tile, &values, first, count, sums, has_sums)
            has_sums = True
        first += KEYS
    if not has_sums:
        clear_weighted_sums(tile, sums)


cdef void add_up_part(Tile* tile, Py_ssize_t part, vec* sums) noexcept nogil:
    add_up_blocks(tile, part, sums, False)
    if has_nonfinite_sums(tile, sums):  # the careful pass changes no bit of the other queries
        add_up_blocks(tile, part, sums, True)


cdef vec* add_up(Tile* tile, char* parts, Py_ssize_t part_bytes) noexcept nogil:
    cdef vec* sums = <vec*>parts if parts else tile.softmax
    cdef Py_ssize_t part = 1
    if not parts:
        add_up_part(tile, 0, sums)
    while part * tile.call.part_keys < tile.limits[tile.count - 1] and not is_interrupted(tile.call.watch):
        if not parts:
            add_up_part(tile, part, tile.part)
        merge(tile, sums, <vec*>(parts + part * part_bytes) if parts else tile.part)
        part += 1
    return sums


cdef int sum_part(const Queries* queries, Py_ssize_t part, char* sums) noexcept nogil:
    cdef Tile tile
    open_tile(&tile, queries)
    add_up_part(&tile, part, <vec*>sums)
    return tile.flags


cdef int attend(const Queries* queries, char* parts) noexcept nogil:
    cdef Tile tile
    cdef int bits
    cdef Py_ssize_t part_bytes = open_tile(&tile, queries).part_bytes
    cdef vec* sums = add_up(&tile, parts, part_bytes)
    cdef bint may_have_overflowed = has_nonfinite_sums(&tile, sums)
    write_rows(&tile, sums, <vec*>queries.scratch)
    if may_have_overflowed:
        frexp(queries.call.kv_len, &bits)
        tile.shrink = ldexp(1, -bits)
        write_rows(&tile, add_up(&tile, NULL, 0), <vec*>queries.scratch)
    return tile.flags


cdef AttentionKernels kernels
kernels.needs, kernels.sum_part, kernels.attend = needs_of, sum_part, attend
KERNELS = <uintptr_t>&kernels
