"""Winograd's form of a convolution. A task is a box of squares and a strip, and a box is transformed once a thread."""
from pykernels._drivers.gemm cimport row_number, run_strips, share_out
from pykernels._drivers.images cimport choose_box, count_pixels, find_patch, lay_out_images, open_box, patch_bytes
from pykernels._drivers.layer cimport LayerCall, estimate_nanoseconds, set_tiles
from pykernels._drivers.parallel cimport run_tasks
from pykernels._drivers.tile cimport Worker
from pykernels._kernels.gemm.call cimport STRIP, Tile, only_storing
from pykernels._kernels.input cimport take
from pykernels._kernels.windows.call cimport point_pitch


cdef enum:
    CACHED_BYTES = 512 << 10  # of transformed inputs and sums, which stay in the L2 cache beside the weights
    FEWEST_SQUARES = 32       # that repay reading the weights again
    MOST_SQUARES = 64


cdef inline char* share_points(const WinogradJob* job, Winograd* call, char** free) noexcept nogil:
    # Returns the room for a patch.
    cdef Py_ssize_t channels = call.weights.shape[1], points = (call.side + 2) * (call.side + 2)
    call.inputs = take(free, points * point_pitch(job.squares, channels))
    call.sums = take(free, points * point_pitch(job.squares, STRIP))
    return take(free, patch_bytes(job.images, channels))


cdef void convolve_box(const GemmJob* strips, const Worker* w, Tile* tile, char* free) noexcept nogil:
    cdef const WinogradJob* job = <const WinogradJob*>strips
    cdef Winograd call = job.call
    cdef Tile of_points = tile[0]
    cdef char* patch = share_points(job, &call, &free)
    call.has_inputs, tile.packed_row = tile.packed_row == row_number(w), row_number(w)
    image = open_box(&call.box, job.images, w)
    find_patch(&call.box, job.images, image, 0, call.weights.shape[1], patch, not call.has_inputs)
    call.stage = tile.stage[0] if tile.stage else only_storing(tile.sums, STRIP * sizeof(float))
    call.first_output, call.tile, of_points.outputs, of_points.stage = w.index[w.layout.cut], &of_points, w.width, NULL
    job.kernel(&call)


cdef int run_winograd(WinogradJob* job, Gemm* gemm, const Slide* slides) except -1:
    cdef Images* images = job.images
    cdef LayerCall* layer = images.layer
    cdef Py_ssize_t side = job.call.side, points = (side + 2) * (side + 2)
    cdef Py_ssize_t channels = gemm.weights.inputs, outputs = job.call.weights.outputs
    cdef Tile tile
    lay_out_images(images, slides, 1, outputs)
    images.in_place, images.pads, images.multiple = False, True, side
    gemm.piece, gemm.gathers, gemm.long_sum = channels, False, channels
    cdef double sums = count_pixels(images) * outputs
    cdef double nanoseconds = sums * layer.epilogue.nanoseconds + estimate_nanoseconds(
        sums * channels * points / (side * side), points * channels * outputs * 4.0
    )
    cdef Py_ssize_t most = CACHED_BYTES // (points * (channels + STRIP) * sizeof(float))
    layer.layout.box[layer.layout.ndim - 1] = min(outputs, <Py_ssize_t>STRIP)
    most = min(max(most, <Py_ssize_t>FEWEST_SQUARES), <Py_ssize_t>MOST_SQUARES)
    job.squares = choose_box(images, most, channels, nanoseconds)
    job.strips.rows, job.strips.segment, job.strips.multiply = job.squares * side * side, channels, convolve_box
    cdef Py_ssize_t tasks = set_tiles(layer, STRIP * sizeof(float))
    cdef char* end = share_out(&job.strips, &tile, NULL)
    share_points(job, &job.call, &end)
    return run_tasks(&layer.threads, run_strips, job, tasks, nanoseconds, end - <char*>NULL)
