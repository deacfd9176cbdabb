# The driver of a dense layer. A task makes the sums of some rows and a strip of outputs; of a lone row, several strips.
from libc.stdint cimport int32_t, uint8_t

from pykernels._arrays.panels cimport PANEL
from pykernels._drivers.work cimport MAX_DIMS
from pykernels._products.source cimport Row, take
from pykernels._products.tile cimport BYTE_BLOCK, MOST_ROWS, REAL_BLOCK, SHORTEST_RUN, STRIP, Tile
from pykernels._runtime.machine cimport want_mode


cdef enum:
    CACHED_X_BYTES = 384 << 10  # rows of x that stay in the L2 cache from strip to strip
    MOST_X_BYTES = 2 << 20      # longer rows go in segments
    MOST_SEGMENT = 1 << 16      # products of bytes that a 32-bit sum holds
    FEWEST_ROWS = 96            # that repay reading the weights again
    MOST_X_ITEMS = 1 << 22      # in a task, so that Ctrl-C is seen in time
    LONE_ROW_OUTPUTS = 1024


cdef struct LayerJob:
    StagedJob staged
    const Layer* layer
    Product make_sums
    Py_ssize_t rows  # in a tile, at most
    Py_ssize_t segment


cdef struct Ready:
    # Which part of x a thread's last task left arranged.
    Py_ssize_t rows_before  # and one more, so that zero is none
    Py_ssize_t input


cdef char* share_out(const LayerJob* job, Tile* tile, char* free) noexcept nogil:
    # Returns the end of a thread's scratch. It starts with a `Ready`, and then the program's.
    cdef const Layout* layout = &job.staged.layout
    cdef Py_ssize_t rows = job.rows, runs = rows * job.segment // SHORTEST_RUN
    free += 64 + layout.scratch_bytes
    tile.row, tile.row_scales = <Row*>take(&free, rows * sizeof(Row)), <float*>take(&free, rows * 4)
    tile.sums = take(&free, rows * (layout.box[layout.cut] + STRIP - 1 & -STRIP) * 8)
    tile.x = take(&free, rows * job.segment * job.layer.input_bytes)
    tile.totals = <double*>take(&free, rows * STRIP * 8)
    if job.layer.input_bytes > 2:
        tile.widened = take(&free, STRIP * REAL_BLOCK * (job.layer.input_bytes + 1))
    else:
        tile.x_scales, tile.x_totals = <float*>take(&free, runs * 4), <int32_t*>take(&free, runs * 4)
        tile.partial, tile.row_totals = take(&free, rows * STRIP * 4), <double*>take(&free, rows * 8)
    return free


cdef Py_ssize_t lone_row_outputs(Py_ssize_t outputs, double nanoseconds) except -1:
    # An equal share for each thread, in whole panels, and short enough for Ctrl-C.
    cdef Py_ssize_t threads = team.size_for(nanoseconds)
    cdef Py_ssize_t pieces = threads * max((outputs - 1) // (threads * LONE_ROW_OUTPUTS) + 1, <int>(nanoseconds / 1e7))
    return max((outputs + pieces - 1) // pieces + PANEL - 1 & -PANEL, STRIP)


cdef int plan_layer(LayerJob* job, const Py_ssize_t* strides) except -1:
    cdef const Layer* layer = job.layer
    cdef const Code* code = job.staged.stage.code
    cdef const Work* work = job.staged.stage.work
    cdef Layout* layout = &job.staged.layout
    cdef Py_ssize_t blocks, rows, inputs = max(layer.weights.inputs, 1), outputs = layer.weights.outputs
    cdef Py_ssize_t all_rows = work.size // outputs
    cdef int[MAX_DIMS] axes
    cdef int d, cut, count = 0, last = work.ndim - 1
    for d in range(last):
        axes[count], count = d, count + (work.shape[d] > 1)
    cut = append_axes(layout, code, work, strides, axes, count, False).stop
    append_axes(layout, code, work, strides, &last, 1, False)
    rows = min(max(CACHED_X_BYTES // layer.input_bytes // inputs, FEWEST_ROWS), MOST_ROWS)
    rows = min(rows, max(MOST_X_ITEMS // inputs, 12))
    blocks = (all_rows + rows - 1) // rows
    job.rows = fill_box(layout, 0, cut, rows)
    if cut == 1:  # blocks of equal size, in whole tiles of the kernels
        job.rows = layout.box[0] = min((all_rows + 12 * blocks - 1) // (12 * blocks) * 12, all_rows)
    job.segment = (
        min(MOST_X_BYTES // layer.input_bytes // job.rows, MOST_SEGMENT, inputs + BYTE_BLOCK - 1) & -BYTE_BLOCK
    )
    job.staged.nanoseconds = work.size * (code.nanoseconds + NANOSECONDS_A_PRODUCT * inputs)
    job.staged.nanoseconds += NANOSECONDS_A_BYTE * blocks * layer.weights.panel_bytes * outputs / PANEL
    layout.box[cut] = min(outputs, STRIP if all_rows > 1 else lone_row_outputs(outputs, job.staged.nanoseconds))
    place_tiles(&job.staged, STRIP * layer.sum_bytes)
    return 0


cdef int run_strips(void* given, Py_ssize_t first, Py_ssize_t stop, uint8_t[::1] scratch) noexcept nogil:
    cdef const LayerJob* job = <const LayerJob*>given
    cdef const Layout* layout = &job.staged.layout
    cdef Worker w
    cdef Tile tile
    cdef Py_ssize_t done
    cdef int d, status = 0
    cdef Ready* ready = <Ready*>&scratch[0]
    start_worker(&w, &job.staged.tiles, scratch[64:])
    share_out(job, &tile, <char*>&scratch[0])
    cdef char* sums = tile.sums
    tile.layer, tile.segment = job.layer, job.segment
    tile.ready_row, tile.ready_input = ready.rows_before - 1, ready.input
    seek(&w, layout.kept, first)
    for _ in range(stop - first):
        fetch_tile(&w)
        tile.first_row, tile.rows, done = 0, w.rows, 0
        for d in range(layout.cut):
            tile.first_row = tile.first_row * layout.shape[d] + w.index[d]
        want_mode(&w.mode, False)
        while done < w.width:
            tile.first_output, tile.outputs = w.index[layout.cut] + done, min(w.width - done, <Py_ssize_t>STRIP)
            tile.sums = sums + done * job.layer.sum_bytes
            job.make_sums(&tile)
            done += STRIP
        status |= finish_tile(&w, &job.staged, sums)
        advance(&w, layout.kept)
    ready[0] = Ready(tile.ready_row + 1, tile.ready_input)
    stop_worker(&w)
    return status


cdef int drive_layer(const Layer* layer, Product make_sums, Stage* stage) except -1:
    cdef LayerJob job
    cdef Tile tile
    job.layer, job.make_sums = layer, make_sums
    cdef const Py_ssize_t* strides = open_job(&job.staged, stage)
    try:
        plan_layer(&job, strides)
        return run_job(&job.staged, run_strips, share_out(&job, &tile, NULL) - <char*>NULL)
    finally:
        free_layout(&job.staged.layout)
