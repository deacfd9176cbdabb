"""A convolution as a GEMM, whose rows are the windows in a patch. A task is a box, a group and a strip."""
from pykernels._arrays.axes cimport divide_up
from pykernels._arrays.codes cimport F32, F64
from pykernels._drivers.gemm cimport bytes_in, row_number, rows_for, run_strips, segment_for, share_out
from pykernels._drivers.images cimport (
    choose_box, count_pixels, count_taps, find_patch, lay_out_images, open_box, patch_bytes,
)
from pykernels._drivers.layer cimport LayerCall, estimate_nanoseconds, set_tiles
from pykernels._drivers.parallel cimport run_tasks
from pykernels._drivers.tile cimport Worker
from pykernels._kernels.gemm.call cimport LONGEST_RUN, MOST_ROWS, STRIP, Tile, has_short_pieces, run_of_pieces
from pykernels._kernels.input cimport Row, take
from pykernels._kernels.panels cimport PANEL, Panels
from pykernels._kernels.windows.call cimport AXES, DEPTH, HEIGHT, IMAGE, WIDTH, Box, reach_of


cdef enum:
    MOST_PIXELS = 256
    MOST_LISTS = 128  # taps for which the rows are listed

cdef double LEAST_SKIPPED = 0.035  # the share of padding among all taps that repays listing the rows


cdef struct DirectJob:
    GemmJob strips  # comes first, so that its address is this structure's
    const Images* images
    Py_ssize_t channels, outputs  # of a group
    Py_ssize_t stored_outputs     # as many, or more where a group is padded to whole panels
    Py_ssize_t taps_a_piece


cdef inline void list_pieces(const DirectJob* job, const Box* box, Py_ssize_t* offsets) noexcept nogil:
    cdef Py_ssize_t d, h, w
    for d in range(box.slides[DEPTH].window):
        for h in range(box.slides[HEIGHT].window):
            for w from 0 <= w < box.slides[WIDTH].window by job.taps_a_piece:
                offsets[0] = d * box.tap_step[DEPTH] + h * box.tap_step[HEIGHT] + w * box.tap_step[WIDTH]
                offsets += 1


cdef inline void list_rows(const Images* images, const Box* box, Row image, Row* rows) noexcept nogil:
    cdef Py_ssize_t n, d, h, w, step = box.output_step[WIDTH]
    for n in range(box.extent[IMAGE]):
        for d in range(box.extent[DEPTH]):
            for h in range(box.extent[HEIGHT]):
                first = box.patch + n * box.output_step[IMAGE] + d * box.output_step[DEPTH]
                first += h * box.output_step[HEIGHT]
                for w in range(box.extent[WIDTH]):
                    rows[w] = Row(first + w * step, image.channel)
                rows += box.extent[WIDTH]
        image.channel += images.x.channel_axis == images.outer


cdef inline Py_ssize_t outputs_before(const Slide* slide, Py_ssize_t tap, Py_ssize_t entry) noexcept nogil:
    # The number of outputs whose `tap` reads x before `entry`.
    return min(divide_up(max(entry + slide.before - tap * slide.dilation, 0), slide.stride), slide.outputs)


cdef inline void list_rows_of_tap(const Box* box, Py_ssize_t tap, short spare, short* listed) noexcept nogil:
    # Lists the box's pixels whose `tap` lies inside x.
    cdef Py_ssize_t[AXES] first, stop
    cdef Py_ssize_t n, d, h, w, count = 0
    cdef const Slide* slide
    cdef int a
    for a in range(WIDTH, IMAGE, -1):
        slide = &box.slides[a]
        first[a] = max(outputs_before(slide, tap % slide.window, 0) - box.first[a], 0)
        stop[a] = min(outputs_before(slide, tap % slide.window, slide.size) - box.first[a], box.extent[a])
        tap //= slide.window
    for n in range(box.extent[IMAGE]):
        for d in range(first[DEPTH], stop[DEPTH]):
            for h in range(first[HEIGHT], stop[HEIGHT]):
                for w in range(first[WIDTH], stop[WIDTH]):
                    count += 1
                    listed[count] = ((n * box.extent[DEPTH] + d) * box.extent[HEIGHT] + h) * box.extent[WIDTH] + w
    for w in range(1, MOST_ROWS):
        listed[count + w] = spare
    listed[0] = count


cdef inline char* share_pieces(const DirectJob* job, Tile* tile, char** free) noexcept nogil:
    # Returns the room for a patch.
    cdef Py_ssize_t pieces = count_taps(job.images.slides) // job.taps_a_piece
    tile.offsets, tile.list_pitch = <Py_ssize_t*>take(free, pieces * sizeof(Py_ssize_t)), job.strips.rows + MOST_ROWS
    tile.listed = <short*>take(free, pieces * tile.list_pitch * sizeof(short) * job.strips.gemm.skips)
    return take(free, patch_bytes(job.images, job.channels))


cdef void multiply_box(const GemmJob* strips, const Worker* w, Tile* tile, char* free) noexcept nogil:
    cdef const DirectJob* job = <const DirectJob*>strips
    cdef Py_ssize_t tap, group = w.index[w.layout.cut - 1], first = w.index[w.layout.cut]
    cdef Box box
    cdef char* patch = share_pieces(job, tile, &free)
    tile.first_row = row_number(w)
    if tile.first_row != tile.packed_row:
        image = open_box(&box, job.images, w)
        find_patch(&box, job.images, image, group * job.channels, job.channels, patch, True)
        list_pieces(job, &box, tile.offsets)
        list_rows(job.images, &box, image, tile.row)
        if strips.gemm.skips:
            for tap in range(count_taps(box.slides)):
                list_rows_of_tap(&box, tap, tile.rows, tile.listed + tap * tile.list_pitch)
    tile.first_output, tile.first_bias = group * job.stored_outputs + first, group * job.outputs + first
    tile.outputs = w.width
    strips.kernel(tile)


cdef inline bint has_real_weights(const Gemm* gemm) noexcept:
    return gemm.weights.storage.code == (F64 if gemm.sum_bytes == 8 else F32)


cdef inline bint must_gather(const Gemm* gemm) noexcept:
    # Whether the float kernel must gather a row's pieces. Weights that are not reals are read in whole runs.
    return not has_real_weights(gemm) and gemm.piece % (PANEL if gemm.piece >= gemm.weights.inputs else LONGEST_RUN)


cdef bint should_skip(const DirectJob* job) noexcept:
    # Runs end where they would without it, and padding adds only zeros, so the bits are the same either way.
    cdef const Slide* slide
    cdef Py_ssize_t tap, inside
    cdef double share = 1
    cdef int a
    if not has_real_weights(job.strips.gemm) or job.channels % LONGEST_RUN or job.outputs % STRIP:
        return False
    if job.channels < 2 * LONGEST_RUN or not 1 < count_taps(job.images.slides) <= MOST_LISTS:
        return False
    for a in range(AXES):
        slide = &job.images.slides[a]
        inside = 0
        for tap in range(slide.window):
            inside += outputs_before(slide, tap, slide.size) - outputs_before(slide, tap, 0)
        share *= <double>inside / slide.window / slide.outputs
    return share < 1 - LEAST_SKIPPED


cdef bint can_read_in_place(const DirectJob* job) noexcept:
    cdef const Gemm* gemm = job.strips.gemm
    cdef const Images* images = job.images
    cdef const Slide* slide
    cdef int a
    for a in range(AXES):
        slide = &images.slides[a]
        if not gemm.skips and (slide.before > 0 or reach_of(slide, slide.outputs) - slide.before > slide.size):
            return False
    if job.taps_a_piece > 1 and images.x.strides[images.outer + WIDTH] != job.channels * images.size:
        return False
    # Gathering reads past the end of a piece. The float kernel also does it if sums of integer weights overflow.
    if images.size == 1:
        return images.x.strides[images.x.ndim - 1] == 1 and gemm.piece >= gemm.weights.inputs
    return images.x.is_real and not gemm.gathers and not gemm.weights.storage.zero


cdef int run_direct(
    const GemmJob* strips, Gemm* gemm, Images* images, const Slide* slides, Py_ssize_t groups, Py_ssize_t outputs
) except -1:
    """`outputs` is the number of outputs in one group."""
    cdef LayerCall* layer = images.layer
    cdef const Panels* weights = gemm.weights
    cdef DirectJob job = DirectJob(strips[0], images, weights.shape[1], outputs, weights.outputs // groups, 1)
    cdef Py_ssize_t inputs = max(weights.inputs, 1), new_inputs = max(job.channels, 1)
    cdef Tile tile
    cdef int a
    lay_out_images(images, slides, groups, outputs)
    gemm.skips = should_skip(&job)
    if slides[WIDTH].dilation == 1 and not gemm.skips:
        job.taps_a_piece = slides[WIDTH].window
    gemm.piece = max(job.channels * job.taps_a_piece, 1)
    gemm.gathers = images.size == 1 or must_gather(gemm)
    if has_short_pieces(gemm):
        gemm.long_sum -= gemm.long_sum % run_of_pieces(gemm)
    images.in_place, images.pads = can_read_in_place(&job), not gemm.skips
    for a in range(AXES):  # a row adds these to what its neighbours read
        new_inputs *= slides[a].window if gemm.gathers else min(slides[a].stride, slides[a].window)
    cdef double sums = count_pixels(images) * groups * outputs
    cdef double nanoseconds = sums * layer.epilogue.nanoseconds + estimate_nanoseconds(
        sums * inputs, bytes_in(weights) + sums / outputs * new_inputs * 2
    )
    # Strips are equally wide, since a narrow one keeps the kernel less busy.
    cdef Py_ssize_t panels = divide_up(outputs, divide_up(outputs, STRIP) * PANEL)
    layer.layout.box[layer.layout.ndim - 1] = min(panels * PANEL, outputs)
    cdef Py_ssize_t most = rows_for(new_inputs * gemm.lhs_bytes, inputs, MOST_PIXELS)
    job.strips.rows, job.strips.multiply = choose_box(images, most, job.channels, nanoseconds), multiply_box
    job.strips.segment = segment_for(gemm, job.strips.rows) if gemm.gathers or weights.storage.zero else inputs
    cdef Py_ssize_t tasks = set_tiles(layer, STRIP * gemm.sum_bytes)
    cdef char* end = share_out(&job.strips, &tile, NULL)
    share_pieces(&job, &tile, &end)
    return run_tasks(&layer.threads, run_strips, &job, tasks, nanoseconds, end - <char*>NULL)
