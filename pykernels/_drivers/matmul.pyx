"""The driver of a dense layer. A task makes the sums of some rows and a strip of outputs, and runs a program."""
from libc.stdint cimport int32_t, uint8_t

from pykernels._drivers cimport parallel
from pykernels._drivers.parallel cimport RELEASE_GIL_FROM_NS, Parallel, parallel_for
from pykernels._drivers.work cimport MAX_DIMS
from pykernels._products.tile cimport BYTE_BLOCK, MOST_ROWS, REAL_BLOCK, SHORTEST_RUN, STRIP, Row, Tile
from pykernels._runtime cimport team
from pykernels._runtime.machine cimport want_mode

include "tiled.pxi"

cdef enum:
    CACHED_X_BYTES = 384 << 10  # rows of x that stay in the L2 cache from strip to strip
    MOST_X_BYTES = 2 << 20      # longer rows go in segments
    MOST_SEGMENT = 1 << 16      # products of bytes that a 32-bit sum holds
    FEWEST_ROWS = 96            # that repay reading the weights again

cdef double NANOSECONDS_A_PRODUCT = 0.015, NANOSECONDS_A_BYTE = 0.03


cdef struct LayerJob:
    TileJob stage
    const Layer* layer
    Product make_sums
    uint64_t places
    Py_ssize_t rows  # in a tile, at most
    Py_ssize_t segment
    Py_ssize_t tasks
    double nanoseconds


cdef inline char* take(char** free, Py_ssize_t nbytes) noexcept nogil:
    free[0] += (nbytes + 63) & ~63
    return free[0] - ((nbytes + 63) & ~63)


cdef char* share_out(const LayerJob* job, Tile* tile, char* free) noexcept nogil:
    # Returns the end of a thread's scratch. Its start is the program's.
    cdef Py_ssize_t rows = job.rows, runs = rows * job.segment // SHORTEST_RUN
    free += job.stage.layout.scratch_bytes
    tile.row, tile.row_scales = <Row*>take(&free, rows * sizeof(Row)), <float*>take(&free, rows * 4)
    tile.sums, tile.x = take(&free, rows * STRIP * 8), take(&free, rows * job.segment * job.layer.input_bytes)
    if job.layer.input_bytes > 2:
        tile.widened = take(&free, STRIP * REAL_BLOCK * (job.layer.input_bytes + 1))
    else:
        tile.x_scales, tile.x_totals = <float*>take(&free, runs * 4), <int32_t*>take(&free, runs * 4)
        tile.partial, tile.totals = take(&free, rows * STRIP * 4), <double*>take(&free, rows * STRIP * 8)
    return free


cdef Py_ssize_t plan_job(LayerJob* job, Layout* layout, const Code* code, const Work* work, uint64_t places) except -1:
    # Returns a thread's scratch bytes. `free_layout` must follow.
    cdef const Layer* layer = job.layer
    cdef Py_ssize_t* strides = open_layout(layout, code, work)
    cdef Py_ssize_t blocks, rows, inputs = max(layer.weights.inputs, 1), all_rows = work.size // layer.weights.outputs
    cdef int[MAX_DIMS] axes
    cdef int k, d, count = 0, last = work.ndim - 1
    cdef Tile tile
    for d in range(last):
        axes[count], count = d, count + (work.shape[d] > 1)
    layout.ndim, layout.columns, layout.split = 0, False, False
    layout.cut = append_axes(layout, code, work, strides, axes, count, False).stop
    append_axes(layout, code, work, strides, &last, 1, False)
    layout.kept = Span(0, layout.ndim)
    layout.reduced, layout.box[layout.cut] = Span(0, 0), min(layer.weights.outputs, STRIP)
    rows = min(max(CACHED_X_BYTES // layer.input_bytes // inputs, FEWEST_ROWS), MOST_ROWS)
    blocks = (all_rows + rows - 1) // rows
    job.rows = fill_box(layout, 0, layout.cut, rows)
    if layout.cut == 1:  # blocks of equal size, in whole tiles of the kernels
        job.rows = layout.box[0] = min((all_rows + 12 * blocks - 1) // (12 * blocks) * 12, all_rows)
    find_planes(layout, code, work)
    for k in range(code.operands):
        if k < 64 and places >> k & 1:
            layout.direct[k], layout.plane[k] = True, Plane(NULL, STRIP * layer.sum_bytes, 1)
    place_scratch(layout, code, False)
    job.segment = (
        min(MOST_X_BYTES // layer.input_bytes // job.rows, MOST_SEGMENT, inputs + BYTE_BLOCK - 1) & -BYTE_BLOCK
    )
    job.stage.code, job.stage.layout, job.places, job.tasks = code, layout, places, count_tasks(layout)
    job.nanoseconds = work.size * (code.nanoseconds + NANOSECONDS_A_PRODUCT * inputs)
    job.nanoseconds += NANOSECONDS_A_BYTE * blocks * layer.weights.panel_bytes * layer.weights.outputs / 16
    return share_out(job, &tile, NULL) - <char*>NULL


cdef int run_strips(void* given, Py_ssize_t first, Py_ssize_t stop, uint8_t[::1] scratch) noexcept nogil:
    cdef const LayerJob* job = <const LayerJob*>given
    cdef const Layout* layout = job.stage.layout
    cdef Worker w
    cdef Tile tile
    cdef int k, d, status = 0, result = job.stage.code.operands
    start_worker(&w, &job.stage, scratch)
    share_out(job, &tile, <char*>&scratch[0])
    tile.layer, tile.segment, tile.ready_row = job.layer, job.segment, -1
    tile.result_pitch, tile.result_bytes = layout.plane[result].pitch, STRIP * w.code.slots[result].size
    seek(&w, layout.kept, first)
    for _ in range(stop - first):
        fetch_tile(&w)
        tile.first_row, tile.rows, tile.first_output = 0, w.rows, w.index[layout.cut]
        for d in range(layout.cut):
            tile.first_row = tile.first_row * layout.shape[d] + w.index[d]
        tile.result = w.plane[result].data if layout.direct[result] else NULL
        want_mode(&w.mode, False)
        job.make_sums(&tile)
        for k in range(min(w.code.operands, 64)):
            if job.places >> k & 1:
                w.plane[k].data = tile.sums
        status |= run_stages(&w)
        advance(&w, layout.kept)
    stop_worker(&w)
    return status


cdef int run_layer(
    const Layer* layer, Product make_sums, const Code* code, const Work* work, Scalar* scalars, uint64_t places
) except -1:
    """The sums are the operands of the program that `places` has a bit for."""
    cdef Layout layout
    cdef LayerJob job
    cdef Parallel threads
    job.layer, job.make_sums, job.stage.scalars = layer, make_sums, scalars
    cdef Py_ssize_t scratch_bytes = plan_job(&job, &layout, code, work, places)
    parallel.begin(&threads, job.nanoseconds, job.tasks)
    try:
        parallel.reserve(&threads, scratch_bytes, 0)
        if job.nanoseconds < RELEASE_GIL_FROM_NS:
            return parallel_for(&threads, run_strips, &job, job.tasks, job.nanoseconds)
        with nogil:
            return parallel_for(&threads, run_strips, &job, job.tasks, job.nanoseconds)
    finally:
        parallel.end(&threads)
        free_layout(&layout)


cdef tuple describe_layer(const Layer* layer, const Code* code, const Work* work):
    """The threads and the scratch bytes."""
    cdef Layout layout
    cdef LayerJob job
    job.layer = layer
    cdef Py_ssize_t scratch_bytes = plan_job(&job, &layout, code, work, 0)
    free_layout(&layout)
    threads = team.size_for(job.nanoseconds) if job.tasks > 1 else 1
    return threads, threads * scratch_bytes
