"""The GEMM driver. A task makes the sums of some rows and a strip of outputs; of a lone row, several strips."""
from libc.stdint cimport int32_t, uint8_t, uintptr_t

from pykernels._arrays.axes cimport MAX_DIMS, divide_up
from pykernels._drivers.code cimport Code
from pykernels._drivers.layer cimport Driver, LayerCall, estimate_nanoseconds, run_epilogue, set_tiles
from pykernels._drivers.layout cimport Layout, append_axes, fill_box
from pykernels._drivers.parallel cimport run_tasks
from pykernels._drivers.stage cimport open_stage
from pykernels._drivers.tile cimport Worker, advance, fetch_tile, put_tile, seek, start_worker
from pykernels._drivers.work cimport Work
from pykernels._kernels.gemm.call cimport (
    FLOAT_BLOCK, INPUTS, INT8_BLOCK, LONGEST_RUN, MOST_ROWS, OUTPUTS, ROWS, STRIP, Gemm, GemmKernel, Lanes,
    OutputStage, Tile, Widen,
)
from pykernels._kernels.input cimport Row, take
from pykernels._kernels.panels cimport GROUP_MULTIPLE, PANEL
from pykernels._runtime cimport team
from pykernels._runtime.machine cimport want_mode

from .._runtime.caches import last_cache_size

STRIP_OUTPUTS = STRIP

cdef enum:
    MOST_TILE_ROWS = 192
    CACHED_X_BYTES = 384 << 10  # rows of x that stay in the L2 cache from strip to strip
    MOST_X_BYTES = 2 << 20      # longer rows go in segments
    MOST_SEGMENT = 1 << 16      # products of bytes that a 32-bit sum holds
    FEWEST_ROWS = 96            # that repay reading the weights again
    MOST_X_ITEMS = 1 << 22      # in a task, so that Ctrl-C is seen in time
    LONE_ROW_OUTPUTS = 1024
    FEWEST_RUNS = 8             # in a long sum
    FEW_WEIGHTS = 512           # with which a row's own costs outweigh its products
    TRANSPOSED_ITEMS = 1 << 13  # of x and of the sums, in a task
    TRANSPOSED_SEGMENT = 128
    DOT_ITEMS = 1 << 15         # of x in a task, where the lanes hold inputs
    DOT_SEGMENT = 256           # a multiple of the products that a vector adds up at a time
    MOST_DOT_ROWS = 2048
    SMALL_WEIGHT_BYTES = 1 << 20  # for which the CPU's own prefetching is enough, while they are in its last cache

# Weights count as cached until this many bytes of others have been read. Other cores use the cache too.
cdef double cached_for = last_cache_size() / 4
cdef double bytes_read = 0  # of weights, by all calls so far


cdef struct PackedPart:
    # The part of x that a thread's last task left packed, which its next task probably needs again.
    Py_ssize_t row_number  # of its first row, counted from 1: new scratch is zeros, and holds no part
    Py_ssize_t input


cdef char* share_out(const GemmJob* job, Tile* tile, char* free) noexcept nogil:
    # Returns the end of a thread's scratch. It starts with a `PackedPart`, and then the epilogue's.
    cdef const Layout* layout = &job.layer.layout
    cdef int spare = MOST_ROWS - 1 if job.gemm.piece else 0
    cdef bint is_transposed = job.gemm.lanes == ROWS
    cdef Py_ssize_t rows = job.rows + spare if job.gemm.lanes == OUTPUTS else job.rows + STRIP - 1 & -STRIP
    cdef Py_ssize_t runs = rows * job.segment // GROUP_MULTIPLE, outputs = layout.box[layout.cut]
    cdef Py_ssize_t sums_bytes = rows * (outputs if is_transposed else PANEL if job.gemm.lanes == INPUTS else STRIP) * 8
    free += 64 + layout.scratch_bytes
    tile.row, tile.row_scales = <Row*>take(&free, rows * sizeof(Row)), <float*>take(&free, rows * 4)
    tile.sums = take(&free, sums_bytes * divide_up(outputs, STRIP) + 64)
    if not job.gemm.piece or job.gemm.gathers or job.gemm.weights.storage.zero:  # else all is read where it lies
        tile.lhs = take(&free, (rows + STRIP * is_transposed) * job.segment * job.gemm.lhs_bytes + 64)
    if job.gemm.lanes != OUTPUTS or job.gemm.weights.storage.zero or job.gemm.weights.inputs > job.gemm.long_sum:
        tile.totals, tile.partial = <double*>take(&free, sums_bytes), take(&free, sums_bytes)
    if job.gemm.lhs_bytes > 2:
        tile.sources = <const char**>take(&free, rows * sizeof(char*))
        tile.widened = take(&free, STRIP * FLOAT_BLOCK * (job.gemm.lhs_bytes + 1))
        tile.transposed = take(&free, sums_bytes * is_transposed)
    else:
        tile.x_scales, tile.x_totals = <float*>take(&free, runs * 4), <int32_t*>take(&free, runs * 4)
        tile.row_totals = <double*>take(&free, rows * 8)
    return free


cdef bint note_reading(Panels* weights) noexcept:
    # Returns whether they need no prefetching. In a large model even the small layers come from memory.
    global bytes_read
    cdef bint are_recent = weights.read_at and bytes_read - weights.read_at <= cached_for
    bytes_read += bytes_in(weights)
    weights.read_at = bytes_read
    return are_recent and bytes_in(weights) <= SMALL_WEIGHT_BYTES


cdef inline Lanes lanes_for(const Gemm* gemm, Py_ssize_t rows, int vector_lanes) noexcept:
    # INPUTS gives other bits, so that choice must not depend on the rows.
    cdef Py_ssize_t inputs = gemm.weights.inputs, outputs = gemm.weights.outputs
    if gemm.weights.lone_row[0] and inputs > 4:
        return INPUTS
    if gemm.lhs_bytes <= 2 or rows < STRIP // 2 or outputs > STRIP:
        return OUTPUTS
    if outputs % PANEL == 0 and vector_lanes < PANEL:  # whole tiles of short vectors are quicker than transposing
        return OUTPUTS
    return ROWS if outputs <= PANEL // 2 or inputs * outputs <= FEW_WEIGHTS else OUTPUTS


cdef inline Py_ssize_t long_sum_for(Py_ssize_t inputs) noexcept:
    # Where all terms have one sign, r runs in each of b long sums give a squared error in proportion to r / b + b.
    cdef Py_ssize_t runs = divide_up(inputs, LONGEST_RUN), long_sums = 1
    while long_sums * long_sums * long_sums < runs:
        long_sums += 1
    return LONGEST_RUN * max(divide_up(runs, long_sums), FEWEST_RUNS)


cdef Py_ssize_t rows_for(Py_ssize_t row_bytes, Py_ssize_t inputs, Py_ssize_t most) noexcept:
    return min(max(CACHED_X_BYTES // row_bytes, FEWEST_ROWS), most, max(MOST_X_ITEMS // inputs, 12))


cdef Py_ssize_t segment_for(const Gemm* gemm, Py_ssize_t rows) noexcept:
    cdef Py_ssize_t inputs = max(gemm.weights.inputs, 1)
    return min(MOST_X_BYTES // gemm.lhs_bytes // rows, MOST_SEGMENT, inputs + INT8_BLOCK - 1) & -INT8_BLOCK


cdef Py_ssize_t lone_row_outputs(Py_ssize_t outputs, double nanoseconds) except -1:
    # An equal share for each thread, in whole panels, and short enough for Ctrl-C.
    cdef Py_ssize_t threads = team.size_for(nanoseconds)
    cdef Py_ssize_t pieces = threads * max(divide_up(outputs, threads * LONE_ROW_OUTPUTS), <int>(nanoseconds / 1e7))
    return max(divide_up(outputs, pieces) + PANEL - 1 & -PANEL, STRIP)


cdef int plan_gemm(GemmJob* job) except -1:
    cdef const Gemm* gemm = job.gemm
    cdef const Code* code = job.layer.epilogue
    cdef const Work* work = job.layer.work
    cdef Layout* layout = &job.layer.layout
    cdef Py_ssize_t blocks, rows, inputs = max(gemm.weights.inputs, 1), outputs = gemm.weights.outputs
    cdef Py_ssize_t all_rows = work.size // outputs
    cdef int[MAX_DIMS] axes
    cdef int d, cut, count = 0, last = work.ndim - 1
    for d in range(last):
        axes[count], count = d, count + (work.shape[d] > 1)
    cut = append_axes(layout, code, work, job.layer.strides, axes, count, False).stop
    append_axes(layout, code, work, job.layer.strides, &last, 1, False)
    rows = rows_for(gemm.lhs_bytes * inputs, inputs, MOST_TILE_ROWS)
    if gemm.lanes == ROWS:
        rows = max(TRANSPOSED_ITEMS // (inputs + 2 + outputs) & -STRIP, STRIP)
    elif gemm.lanes == INPUTS and gemm.has_neighbouring_rows:
        rows = min(max(MOST_X_ITEMS // inputs & -PANEL, PANEL), MOST_DOT_ROWS)
    elif gemm.lanes == INPUTS:
        rows = min(max(DOT_ITEMS // inputs, 1), MOST_DOT_ROWS)
        rows = rows & -PANEL or rows
    blocks = divide_up(all_rows, rows)
    job.rows = fill_box(layout, 0, cut, rows)
    if cut == 1 and gemm.lanes == OUTPUTS:  # blocks of equal size, in whole tiles of the kernels
        job.rows = layout.box[0] = min(divide_up(all_rows, 12 * blocks) * 12, all_rows)
    job.segment = segment_for(gemm, job.rows)
    if gemm.lanes == ROWS:  # more than four inputs are transposed in whole squares
        job.segment = inputs if inputs <= 4 else min(inputs + PANEL - 1 & -PANEL, TRANSPOSED_SEGMENT)
    elif gemm.lanes == INPUTS:
        job.segment = min(inputs, DOT_SEGMENT)
    job.nanoseconds = work.size * code.nanoseconds + estimate_nanoseconds(
        <double>work.size * inputs, blocks * bytes_in(gemm.weights) + 2.0 * all_rows * inputs
    )
    layout.box[cut] = min(outputs, STRIP if all_rows > 1 else lone_row_outputs(outputs, job.nanoseconds))
    job.tasks = set_tiles(job.layer, (STRIP if gemm.lanes == OUTPUTS else outputs) * gemm.sum_bytes)
    return 0


cdef void multiply_strips(const GemmJob* job, const Worker* w, Tile* tile, char* _free) noexcept nogil:
    cdef const Layout* layout = w.layout
    cdef char* sums = tile.sums
    cdef Py_ssize_t done
    tile.first_row = row_number(w)
    if w.width > STRIP:
        tile.stage = NULL
    for done from 0 <= done < w.width by STRIP:
        tile.first_output = tile.first_bias = w.index[layout.cut] + done
        tile.outputs, tile.sums = min(w.width - done, <Py_ssize_t>STRIP), sums + done * job.gemm.sum_bytes
        job.kernel(tile)


cdef int run_strips(void* given, Py_ssize_t first, Py_ssize_t stop, uint8_t[::1] scratch) noexcept nogil:
    cdef const GemmJob* job = <const GemmJob*>given
    cdef const Layout* layout = &job.layer.layout
    cdef Worker w
    cdef Tile tile
    cdef OutputStage stage
    cdef int status = 0
    cdef PackedPart* packed = <PackedPart*>&scratch[0]
    start_worker(&w, &job.layer.tiles, scratch[64:])
    cdef char* free = share_out(job, &tile, <char*>&scratch[0])
    cdef char* sums = tile.sums
    tile.gemm, tile.segment = job.gemm, job.segment
    tile.packed_row, tile.packed_input = packed.row_number - 1, packed.input
    seek(&w, layout.kept, first)
    for _ in range(stop - first):
        fetch_tile(&w)
        want_mode(&w.mode, False)
        tile.rows, tile.sums, tile.stage = w.rows, sums, &stage if open_stage(&stage, &w) else NULL
        job.multiply(job, &w, &tile, free)
        if tile.stage:
            put_tile(&w, True)
        else:
            status |= run_epilogue(&w, job.layer, sums)
        advance(&w, layout.kept)
    packed[0] = PackedPart(tile.packed_row + 1, tile.packed_input)
    return status


cdef class GemmDriver(Driver):
    """`x @ weights.T`. The operands are x, the weights, and a bias that is read only if it counts in steps."""

    def __init__(self, name, decoders, accumulator_type, uintptr_t kernel, uintptr_t widen, is_int8, quantizes):
        super().__init__(name, decoders, accumulator_type)
        self.kernel, self.widen, self.quantizes = <GemmKernel>kernel, <Widen>widen, quantizes
        self.lhs_bytes = 2 if is_int8 else self.real_bytes

    cdef void open_gemm(self, Gemm* gemm, GemmJob* job, LayerCall* call, const Panels* weights) noexcept:
        gemm.weights, gemm.widen, gemm.quantizes = weights, self.widen, self.quantizes
        gemm.lhs_bytes, gemm.sum_bytes, gemm.long_sum = self.lhs_bytes, self.real_bytes, long_sum_for(weights.inputs)
        gemm.piece, gemm.skips, gemm.row_axis, gemm.lanes = 0, False, 0, OUTPUTS
        gemm.has_cached_weights = note_reading(<Panels*>weights)  # under the GIL, and no kernel reads `read_at`
        job.layer, job.gemm, job.kernel = call, gemm, self.kernel

    cdef int drive(self, LayerCall* call) except -1:
        cdef Gemm gemm
        cdef GemmJob job
        cdef Tile tile
        self.open_gemm(&gemm, &job, call, call.weights)
        self.open_input(&gemm.x, call, 0, call.work.ndim)
        self.open_input(&gemm.bias, call, 2, 1)
        job.multiply, gemm.row_axis = multiply_strips, max(call.work.ndim - 2, 0)
        while gemm.row_axis and gemm.x.shape[gemm.row_axis] == 1:
            gemm.row_axis -= 1
        gemm.has_neighbouring_rows = (
            gemm.x.is_copied and gemm.x.is_aligned and gemm.x.strides[gemm.row_axis] == self.real_bytes
            and gemm.x.ndim > 1
        )
        gemm.lanes = lanes_for(&gemm, call.work.size // call.weights.outputs, call.epilogue.lanes)
        plan_gemm(&job)
        cdef Py_ssize_t scratch_bytes = share_out(&job, &tile, NULL) - <char*>NULL
        return run_tasks(&call.threads, run_strips, &job, job.tasks, job.nanoseconds, scratch_bytes)
