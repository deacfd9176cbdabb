"""The driver of attention.

A task is a tile of queries that share their keys. Where tiles are too few for the threads, it is one part of a tile's
keys. The parts are the same either way, and so are the bits.
"""
cimport cython
from libc.math cimport sqrt
from libc.stdint cimport uint8_t, uint64_t, uintptr_t

from pykernels._arrays.axes cimport divide_up
from pykernels._arrays.codes cimport item_size
from pykernels._drivers cimport parallel
from pykernels._drivers.code cimport Code
from pykernels._drivers.layer cimport Driver, LayerCall, append_axis, estimate_nanoseconds, run_epilogue, set_tiles
from pykernels._drivers.layout cimport Layout, Span, count_tiles
from pykernels._drivers.parallel cimport Parallel
from pykernels._drivers.tile cimport Worker, fetch_tile, seek, start_worker
from pykernels._drivers.work cimport Work
from pykernels._kernels.attention.call cimport KEYS, QUERIES, Attention, AttentionKernels, Copied, Needs, Queries
from pykernels._kernels.input cimport Input, decode_row, first_row
from pykernels._runtime cimport team
from pykernels._runtime.machine cimport get_mode, restore_mode, want_mode


cdef enum:
    MOST_PARTS = 32
    SOFTMAX_PRODUCTS = 16  # that a score's softmax costs as much as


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


cdef inline bint is_broadcast(const Input* x, int axis) noexcept:
    return not x.strides[axis] and axis != x.channel_axis


cdef void add_axis(AttentionJob* job, Attention* attention, int axis, Py_ssize_t length, Py_ssize_t step) noexcept:
    # An axis of the layout, which takes `step` entries at a time along this axis of the operands.
    attention.operand_axis[job.layer.layout.ndim] = axis
    append_axis(job.layer, axis + job.layer.work.ndim - attention.q.ndim, length, step)


cdef void choose_tiles(AttentionJob* job, Attention* attention) noexcept:
    cdef Layout* layout = &job.layer.layout
    cdef const Py_ssize_t* shape = &job.layer.work.shape[0]
    cdef int d, heads = attention.q.ndim - 3
    for d in range(heads):
        if not (is_broadcast(&attention.k, d) and is_broadcast(&attention.v, d)):
            add_axis(job, attention, d, shape[d], 1)
    add_axis(job, attention, heads, attention.q.shape[heads] // attention.group, attention.group)
    attention.row_axis = layout.ndim
    add_axis(job, attention, heads + 1, attention.q_len, 1)
    for d in range(heads):
        if is_broadcast(&attention.k, d) and is_broadcast(&attention.v, d):
            add_axis(job, attention, d, shape[d], 1)
    attention.head_axis, attention.queries = layout.ndim, 1
    add_axis(job, attention, heads, attention.group, 1)
    # The heads of a group go into a tile first, and then the rows. What room is left goes to the broadcast axes.
    take_queries(layout, attention, attention.head_axis)
    take_queries(layout, attention, attention.row_axis)
    for d in range(attention.head_axis - 1, attention.row_axis, -1):
        take_queries(layout, attention, d)
    add_axis(job, attention, heads + 2, attention.v_dim, 1)
    layout.box[layout.ndim - 1] = attention.v_dim


cdef inline void take_queries(Layout* layout, Attention* attention, int d) noexcept:
    layout.box[d] = min(layout.shape[d], <Py_ssize_t>(QUERIES // attention.queries))
    attention.queries *= layout.box[d]


cdef void plan_attention(AttentionJob* job, Attention* attention) noexcept:
    cdef const Code* code = job.layer.epilogue
    cdef const Work* work = job.layer.work
    choose_tiles(job, attention)
    cdef Py_ssize_t part_keys = max(2 * KEYS, 16 * attention.queries, divide_up(attention.kv_len, MOST_PARTS))
    attention.part_keys = part_keys = part_keys + KEYS - 1 & -KEYS
    job.parts, job.needs = divide_up(attention.kv_len, part_keys), job.kernels.needs(attention)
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
    cdef int status = 0, rows = job.attention.row_axis
    cdef Worker w
    cdef Queries queries
    # The scratch has a cache line of zeros, which are the `Copied`; then the epilogue's share, and then the kernels'.
    cdef char* own = <char*>&scratch[0] + 64 + job.layer.layout.scratch_bytes
    start_worker(&w, &job.layer.tiles, scratch[64:])
    for task in range(first, stop):
        seek(&w, layout.kept, job.first_tile + (task // job.parts if job.tasks_are_parts else task))
        if job.attention.causal:  # early and late rows take turns, so that any run of tasks has its share of the work
            turn = w.index[rows] // layout.box[rows]
            turn = count_tiles(layout, Span(rows, rows + 1)) - 1 - turn // 2 if turn % 2 else turn // 2
            w.index[rows] = turn * layout.box[rows]
        fetch_tile(&w)
        want_mode(&w.mode, True)
        queries = Queries(job.attention, &w.index[0], &w.extent[0], own, <Copied*>&scratch[0])
        if job.tasks_are_parts:
            status |= job.kernels.sum_part(&queries, task % job.parts, job.sums + task * part_bytes)
        else:
            status |= job.kernels.attend(&queries, job.sums + task * job.parts * part_bytes if job.sums else NULL)
            if not job.layer.threads.is_interrupted:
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
        if threads.is_interrupted:
            return -1
    return status


cdef int run_attention(AttentionJob* job, Parallel* threads) except -1:
    cdef Py_ssize_t tiles = job.tasks, scratch_bytes = 64 + job.layer.layout.scratch_bytes + job.needs.scratch_bytes
    cdef int most = team.size_for(job.nanoseconds)
    cdef bint is_uneven = tiles < 4 * most and tiles % most
    if job.parts <= 1 or not is_uneven:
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
        if is_broadcast(&attention.k, ndim - 3) and is_broadcast(&attention.v, ndim - 3):
            attention.group = attention.q.shape[ndim - 3]
        attention.causal, attention.mask_is_added, attention.watch = self.causal, self.mask_is_added, call.tiles.watch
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
