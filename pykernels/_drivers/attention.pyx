"""The driver of attention.

A task is a tile of queries that share their keys. Where tiles are too few for the threads, or too long for Ctrl-C, it
is one part of a tile's keys. The parts are the same either way, and so are the bits.
"""
cimport cython
from libc.math cimport sqrt
from libc.stdint cimport uint8_t, uint64_t, uintptr_t

from pykernels._arrays.codes cimport item_size
from pykernels._drivers cimport parallel
from pykernels._drivers.code cimport Code
from pykernels._drivers.layer cimport Driver, LayerCall, estimate_nanoseconds, run_epilogue, set_tiles
from pykernels._drivers.layout cimport Layout, Span, count_tiles
from pykernels._drivers.parallel cimport Parallel
from pykernels._drivers.tile cimport Worker, fetch_tile, seek, start_worker
from pykernels._drivers.work cimport Work
from pykernels._kernels.attention.call cimport KEYS, QUERIES, Attention, AttentionKernels, Needs, Queries
from pykernels._kernels.input cimport decode_row, first_row
from pykernels._runtime cimport team
from pykernels._runtime.machine cimport get_mode, restore_mode, want_mode


cdef enum:
    MOST_PARTS = 32
    SOFTMAX_PRODUCTS = 16  # that a score's softmax costs as much as

cdef double LONGEST_TILE_NS = 2e7


cdef struct AttentionJob:
    LayerCall* layer
    Py_ssize_t tasks
    double nanoseconds
    const Attention* attention
    const AttentionKernels* kernels
    Needs needs
    Py_ssize_t parts
    Py_ssize_t first_tile  # of those whose parts are in `sums`
    char* sums             # NULL unless the parts are summed apart from their tiles
    bint tasks_are_parts


cdef void plan_attention(AttentionJob* job, Attention* attention) noexcept:
    # The layout's axes are (..., kv_heads, q_len, group, v_dim), and `heads` is the index of kv_heads.
    cdef const Code* code = job.layer.epilogue
    cdef const Work* work = job.layer.work
    cdef Layout* layout = &job.layer.layout
    cdef int m, d, heads = max(work.ndim - 3, 0)
    cdef const Py_ssize_t* given
    cdef Py_ssize_t* own
    layout.ndim = heads + 4
    for m in range(code.moving_count):
        own, given = layout.strides[code.moving[m]], job.layer.strides + code.moving[m] * work.ndim
        for d in range(heads):
            own[d] = given[d]
        own[heads + 2] = given[heads] if work.ndim > 2 else 0
        own[heads], own[heads + 1] = own[heads + 2] * attention.group, given[work.ndim - 2]
        own[heads + 3] = given[work.ndim - 1]
    for d in range(heads + 1):
        layout.shape[d], layout.box[d] = work.shape[d] if d < heads else attention.k.shape[heads], 1
    layout.shape[heads + 1], layout.shape[heads + 2] = attention.q_len, attention.group
    layout.shape[heads + 3] = layout.box[heads + 3] = attention.v_dim
    layout.box[heads + 2] = min(attention.group, <Py_ssize_t>QUERIES)
    layout.box[heads + 1] = min(attention.q_len, QUERIES // layout.box[heads + 2])
    attention.queries = layout.box[heads + 1] * layout.box[heads + 2]
    cdef Py_ssize_t part_keys = max(2 * KEYS, 16 * attention.queries, (attention.kv_len + MOST_PARTS - 1) // MOST_PARTS)
    attention.part_keys = part_keys = part_keys + KEYS - 1 & -KEYS
    job.parts, job.needs = (attention.kv_len + part_keys - 1) // part_keys, job.kernels.needs(attention)
    job.tasks = set_tiles(job.layer, job.needs.pitch)
    cdef double keys = attention.kv_len - (min(attention.q_len, attention.kv_len) / 2.0 if attention.causal else 0)
    cdef double products = attention.queries * (attention.head_dim + attention.v_dim + SOFTMAX_PRODUCTS)
    cdef double nbytes = attention.head_dim * item_size(attention.k.code)
    nbytes += attention.v_dim * item_size(attention.v.code)
    job.nanoseconds = work.size * code.nanoseconds + job.tasks * (keys + 16) * estimate_nanoseconds(products, nbytes)


cdef int run_queries(void* given, Py_ssize_t first, Py_ssize_t stop, uint8_t[::1] scratch) noexcept nogil:
    cdef const AttentionJob* job = <const AttentionJob*>given
    cdef const Layout* layout = &job.layer.layout
    cdef Py_ssize_t task, turn, part_bytes = job.needs.part_bytes
    cdef int status = 0, rows = layout.ndim - 3
    cdef Worker w
    cdef Queries queries
    start_worker(&w, &job.layer.tiles, scratch)
    for task in range(first, stop):
        seek(&w, layout.kept, job.first_tile + (task // job.parts if job.tasks_are_parts else task))
        if job.attention.causal:  # early and late rows take turns, so that any run of tasks has its share of the work
            turn = w.index[rows] // layout.box[rows]
            turn = count_tiles(layout, Span(rows, rows + 1)) - 1 - turn // 2 if turn % 2 else turn // 2
            w.index[rows] = turn * layout.box[rows]
        fetch_tile(&w)
        want_mode(&w.mode, True)
        queries = Queries(
            job.attention, &w.index[0], w.index[rows - 1], w.index[rows + 1], w.index[rows], w.extent[rows + 1],
            w.extent[rows], <char*>&scratch[0] + layout.scratch_bytes,
        )
        if job.tasks_are_parts:
            status |= job.kernels.sum_part(&queries, task % job.parts, job.sums + task * part_bytes)
        else:
            status |= job.kernels.attend(&queries, job.sums + task * job.parts * part_bytes if job.sums else NULL)
            status |= run_epilogue(&w, job.layer, queries.scratch)
    return status


cdef int run_in_parts(AttentionJob* job, Parallel* threads, Py_ssize_t at_once) except -1 nogil:
    cdef Py_ssize_t tiles
    cdef double tile_ns = job.nanoseconds / job.tasks
    cdef int status = 0
    job.sums = threads.shared
    while job.first_tile < job.tasks:
        tiles, job.tasks_are_parts = min(job.tasks - job.first_tile, at_once), True
        status |= parallel.parallel_for(threads, run_queries, job, tiles * job.parts, tiles * tile_ns)
        job.tasks_are_parts = False
        status |= parallel.run_alone(threads, run_queries, job, 0, tiles)  # too little to start the team for
        job.first_tile += tiles
    return status


cdef int run_attention(AttentionJob* job, Parallel* threads) except -1:
    cdef Py_ssize_t tiles = job.tasks, scratch_bytes = job.layer.layout.scratch_bytes + job.needs.scratch_bytes
    cdef int most = team.size_for(job.nanoseconds)
    cdef bint is_uneven = tiles < 4 * most and tiles % most
    if job.parts <= 1 or not (is_uneven or job.nanoseconds > tiles * LONGEST_TILE_NS):
        return parallel.run_tasks(threads, run_queries, job, tiles, job.nanoseconds, scratch_bytes)
    cdef Py_ssize_t at_once = min(tiles, 2 * most)
    parallel.begin(threads, job.nanoseconds, tiles * job.parts)
    parallel.reserve(threads, scratch_bytes, at_once * job.parts * job.needs.part_bytes)
    with nogil:
        return 0 if threads.planned else run_in_parts(job, threads, at_once)


@cython.final
cdef class AttentionDriver(Driver):
    """The operands are q, k, v, the scale, which is decoded to float64, and the mask."""

    cdef const AttentionKernels* kernels
    cdef bint causal, mask_is_added

    def __init__(self, decoders, accumulator_type, uintptr_t kernels, causal, mask_is_added):
        super().__init__("attention", decoders, accumulator_type)
        self.kernels, self.causal, self.mask_is_added = <const AttentionKernels*>kernels, causal, mask_is_added

    cdef int read_operands(self, Attention* attention, const LayerCall* call) except -1:
        cdef int ndim = max(call.work.ndim, 3)
        self.open_input(&attention.q, call, 0, ndim)
        self.open_input(&attention.k, call, 1, ndim)
        self.open_input(&attention.v, call, 2, ndim)
        self.open_input(&attention.scale, call, 3, ndim)
        self.open_input(&attention.mask, call, 4, ndim)
        attention.q_len, attention.head_dim = attention.q.shape[ndim - 2], attention.q.shape[ndim - 1]
        attention.kv_len, attention.v_dim = attention.v.shape[ndim - 2], attention.v.shape[ndim - 1]
        attention.group = attention.q.shape[ndim - 3] // attention.k.shape[ndim - 3]
        attention.causal, attention.mask_is_added = self.causal, self.mask_is_added
        cdef uint64_t mode = get_mode(), before = mode
        want_mode(&mode, False)
        attention.common_scale = 1 / sqrt(max(attention.head_dim, 1))
        if attention.scale.ndim and not call.work.view[3].ndim and not call.threads.planned:
            decode_row(&attention.scale, first_row(&attention.scale), 0, 1, &attention.common_scale)
            attention.scale.ndim = 0
        restore_mode(before)
        return 0

    cdef int drive(self, LayerCall* call) except -1:
        cdef Attention attention
        cdef AttentionJob job
        self.read_operands(&attention, call)
        job.layer, job.attention, job.kernels = call, &attention, self.kernels
        job.first_tile, job.sums, job.tasks_are_parts = 0, NULL, False
        plan_attention(&job, &attention)
        return run_attention(&job, &call.threads)
