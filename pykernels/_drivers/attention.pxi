# The driver of attention. A task is a tile of queries that share their keys. Where tiles are too few for the threads,
# or too long for Ctrl-C, it is one part of a tile's keys. The parts are the same either way, and so are the bits.
from libc.stdint cimport uint8_t

from pykernels._arrays.codes cimport size_of_code
from pykernels._products.attention cimport KEYS, QUERIES, Needs, Queries
from pykernels._runtime.machine cimport want_mode


cdef enum:
    MOST_PARTS = 32
    SOFTMAX_PRODUCTS = 16  # that a score's softmax costs as much as

cdef double LONGEST_TILE_NS = 2e7


cdef struct AttentionJob:
    StagedJob staged
    const Attention* call
    const AttentionKernels* kernels
    Needs needs
    Py_ssize_t parts
    Py_ssize_t first_tile  # of those whose parts are in `sums`
    char* sums             # NULL unless the tasks are parts


cdef void plan_attention(AttentionJob* job, Attention* call, const Py_ssize_t* strides) noexcept:
    # The layout's axes are (..., shared, rows, group, width).
    cdef const Code* code = job.staged.stage.code
    cdef const Work* work = job.staged.stage.work
    cdef Layout* layout = &job.staged.layout
    cdef int m, d, shared = max(work.ndim - 3, 0)
    cdef const Py_ssize_t* given
    cdef Py_ssize_t* own
    layout.ndim = shared + 4
    for m in range(code.moving_count):
        own, given = layout.strides[code.moving[m]], strides + code.moving[m] * work.ndim
        for d in range(shared):
            own[d] = given[d]
        own[shared + 2] = given[shared] if work.ndim > 2 else 0
        own[shared], own[shared + 1] = own[shared + 2] * call.group, given[work.ndim - 2]
        own[shared + 3] = given[work.ndim - 1]
    for d in range(shared + 1):
        layout.shape[d], layout.box[d] = work.shape[d] if d < shared else call.k.shape[shared], 1
    layout.shape[shared + 1], layout.shape[shared + 2], layout.shape[shared + 3] = call.rows, call.group, call.width
    layout.box[shared + 2], layout.box[shared + 3] = min(call.group, <Py_ssize_t>QUERIES), call.width
    layout.box[shared + 1] = min(call.rows, QUERIES // layout.box[shared + 2])
    call.queries = layout.box[shared + 1] * layout.box[shared + 2]
    call.part = max(2 * KEYS, 16 * call.queries, (call.columns + MOST_PARTS - 1) // MOST_PARTS) + KEYS - 1 & -KEYS
    job.parts, job.needs = (call.columns + call.part - 1) // call.part, job.kernels.needs(call)
    place_tiles(&job.staged, job.needs.pitch)
    cdef double keys = call.columns - (min(call.rows, call.columns) / 2.0 if call.causal else 0)
    cdef double products = call.queries * (call.size + call.width + SOFTMAX_PRODUCTS)
    cdef double nbytes = call.size * size_of_code(call.k.code) + call.width * size_of_code(call.v.code)
    job.staged.nanoseconds = work.size * code.nanoseconds + (
        job.staged.tasks * (keys + 16) * (NANOSECONDS_A_PRODUCT * products + NANOSECONDS_A_BYTE * nbytes)
    )


cdef void open_queries(
    Queries* queries, Worker* w, const AttentionJob* job, Py_ssize_t tile, char* scratch
) noexcept nogil:
    cdef const Layout* layout = w.layout
    cdef int rows = layout.ndim - 3
    cdef Py_ssize_t place
    seek(w, layout.kept, tile)
    if job.call.causal:  # early and late rows take turns, so that any run of tasks has its share of the work
        place = w.index[rows] // layout.box[rows]
        place = count_tiles(layout, Span(rows, rows + 1)) - 1 - place // 2 if place % 2 else place // 2
        w.index[rows] = place * layout.box[rows]
    fetch_tile(w)
    want_mode(&w.mode, True)
    queries[0] = Queries(
        job.call, &w.index[0], w.index[rows - 1], w.index[rows + 1], w.index[rows], w.extent[rows + 1], w.extent[rows],
        scratch + layout.scratch_bytes,
    )


cdef int run_queries(void* given, Py_ssize_t first, Py_ssize_t stop, uint8_t[::1] scratch) noexcept nogil:
    cdef const AttentionJob* job = <const AttentionJob*>given
    cdef Worker w
    cdef Queries queries
    cdef Py_ssize_t tile
    cdef int status = 0
    start_worker(&w, &job.staged.tiles, scratch)
    for tile in range(first, stop):
        open_queries(&queries, &w, job, job.first_tile + tile, <char*>&scratch[0])
        status |= job.kernels.attend(&queries, job.sums + tile * job.parts * job.needs.part_bytes if job.sums else NULL)
        status |= finish_tile(&w, &job.staged, queries.scratch)
    stop_worker(&w)
    return status


cdef int run_parts(void* given, Py_ssize_t first, Py_ssize_t stop, uint8_t[::1] scratch) noexcept nogil:
    cdef const AttentionJob* job = <const AttentionJob*>given
    cdef Worker w
    cdef Queries queries
    cdef Py_ssize_t task
    cdef int status = 0
    start_worker(&w, &job.staged.tiles, scratch)
    for task in range(first, stop):
        open_queries(&queries, &w, job, job.first_tile + task // job.parts, <char*>&scratch[0])
        status |= job.kernels.sum_part(&queries, task % job.parts, job.sums + task * job.needs.part_bytes)
    stop_worker(&w)
    return status


cdef int run_in_parts(AttentionJob* job, Parallel* threads, Py_ssize_t at_once) except -1 nogil:
    cdef uint8_t[::1] scratch = None
    cdef Py_ssize_t tiles
    cdef int status = job.staged.flags
    scratch._data, scratch.shape[0], scratch.strides[0] = threads.scratch, threads.row_bytes, 1
    job.sums = threads.shared
    while job.first_tile < job.staged.tasks:
        tiles = min(job.staged.tasks - job.first_tile, at_once)
        status |= parallel.parallel_for(
            threads, run_parts, job, tiles * job.parts, job.staged.nanoseconds * tiles / job.staged.tasks
        )
        status |= run_queries(job, 0, tiles, scratch)  # too little to start the team for
        job.first_tile += tiles
    return status


cdef int run_attention(AttentionJob* job) except -1:
    cdef Stage* stage = job.staged.stage
    cdef Parallel threads
    cdef Py_ssize_t tiles = job.staged.tasks, scratch_bytes = job.staged.layout.scratch_bytes + job.needs.scratch_bytes
    cdef int most = team.size_for(job.staged.nanoseconds)
    cdef bint is_uneven = tiles < 4 * most and tiles % most
    if job.parts <= 1 or not (is_uneven or job.staged.nanoseconds > tiles * LONGEST_TILE_NS):
        return run_job(&job.staged, run_queries, scratch_bytes)
    cdef Py_ssize_t at_once = min(tiles, 2 * most), shared_bytes = at_once * job.parts * job.needs.part_bytes
    if stage.is_planned:
        stage.threads, stage.scratch_bytes = most, most * scratch_bytes + shared_bytes
        return 0
    parallel.begin(&threads, job.staged.nanoseconds, tiles * job.parts)
    try:
        parallel.reserve(&threads, scratch_bytes, shared_bytes)
        with nogil:
            return run_in_parts(job, &threads, at_once)
    finally:
        parallel.end(&threads)


cdef int drive_attention(Attention* call, const AttentionKernels* kernels, Stage* stage) except -1:
    cdef AttentionJob job
    job.call, job.kernels, job.first_tile, job.sums = call, kernels, 0, NULL
    cdef const Py_ssize_t* strides = open_job(&job.staged, stage)
    try:
        plan_attention(&job, call, strides)
        return run_attention(&job)
    finally:
        free_layout(&job.staged.layout)
