"""group_norm's driver. A task finds the moments of some groups of one image, and then normalizes those groups.

Where channels are x's innermost axis and groups are narrow, a task has several groups *side by side*, and the kernels'
columns are channels. Otherwise it has one group, whose entries are dealt out to COLUMNS columns.
"""
cimport cython
from libc.float cimport DBL_MIN, FLT_MAX
from libc.math cimport NAN, fabs, isfinite, ldexp, sqrt
from libc.stdint cimport uint8_t, uintptr_t
from libc.string cimport memset

from pykernels._arrays.axes cimport MAX_DIMS, divide_up, order_axes
from pykernels._drivers.layer cimport (
    NEW_AXIS, Driver, LayerCall, append_axis, estimate_nanoseconds, run_epilogue, set_tiles,
)
from pykernels._drivers.layout cimport Layout, Span, count_tiles
from pykernels._drivers.parallel cimport run_tasks
from pykernels._drivers.tile cimport Worker, advance, fetch_tile, put_tile, seek, start_worker
from pykernels._kernels.chunks.call cimport Plane
from pykernels._kernels.groups.call cimport MOST_ROWS, Moments, MomentsKernel, Normalizing, NormalizingKernel
from pykernels._kernels.input cimport Input, Row, decode_row, first_row, moved, take
from pykernels._runtime cimport team
from pykernels._runtime.machine cimport want_mode
from pykernels._runtime.watch cimport is_interrupted


cdef enum:
    TILE_ITEMS = 4096
    COLUMNS = 32
    NARROW_GROUP = 256
    MOST_SIDE_BY_SIDE = 1024  # channels
    MOST_ATTEMPTS = 8
    RESCALE_BITS = 600        # which bring any float64 to where its square is a normal number


cdef struct GroupJob:
    LayerCall* layer
    MomentsKernel add_moments
    NormalizingKernel normalize
    Input affine[2]          # the weight and the bias
    Input x                  # it has the layout's axes: the batch, the groups, and the others in x's order in memory
    int size                 # of the reals
    int channel_axis
    bint side_by_side        # then the layout has one entry along its axis of groups
    Py_ssize_t channels      # of a group
    double count, eps        # the first is a group's entries


cdef struct Task:
    const GroupJob* job
    Worker* w
    Moments moments
    Normalizing normalizing
    Py_ssize_t columns, columns_a_group
    Py_ssize_t channel  # the first of the tile in hand
    # Scratch.
    char* decoded
    char* accumulator
    char* affine[2]


cdef inline Py_ssize_t channels_a_tile(const GroupJob* job) noexcept nogil:
    return job.layer.layout.box[job.channel_axis] if job.channel_axis >= 0 else 1


cdef char* share_out(const GroupJob* job, Task* task, char* free) noexcept nogil:
    # Returns the end of a thread's scratch, which starts with the epilogue's.
    cdef const Layout* layout = &job.layer.layout
    cdef Py_ssize_t width = layout.box[layout.ndim - 1], tile_bytes = layout.box[layout.ndim - 2] * width * job.size
    cdef Py_ssize_t nbytes = (width if job.side_by_side else COLUMNS) * sizeof(double)
    cdef int k
    free += layout.scratch_bytes
    task.decoded = take(&free, tile_bytes * (not job.x.is_real))
    task.accumulator = take(&free, tile_bytes * (not job.layer.only_copies))
    task.moments.factor, task.moments.centre = <double*>take(&free, nbytes), <double*>take(&free, nbytes)
    for k in range(2):
        task.moments.sums[k], task.moments.errors[k] = <double*>take(&free, nbytes), <double*>take(&free, nbytes)
        task.affine[k] = take(&free, channels_a_tile(job) * job.size)
    for k in range(4):
        task.normalizing.numbers[k] = take(&free, nbytes)
    return free


cdef inline void put_real(char* reals, Py_ssize_t i, double value, int size) noexcept nogil:
    if size == 8:
        (<double*>reals)[i] = value
    else:
        (<float*>reals)[i] = value


cdef void find_tile(Task* task) noexcept nogil:
    # Points `task.moments` at the tile's entries of x, as reals.
    cdef const GroupJob* job = task.job
    cdef const Input* x = &job.x
    cdef const Layout* layout = task.w.layout
    cdef const Py_ssize_t* index = task.w.index
    cdef Moments* call = &task.moments
    cdef Row row = first_row(x)
    cdef int d, last = layout.ndim - 1
    cdef Py_ssize_t first = 0
    task.channel = index[1] * job.channels + (index[job.channel_axis] if job.channel_axis >= 0 else 0)
    for d in range(layout.ndim):
        first = task.channel if d == job.channel_axis else index[d]
        row = moved(x, row, d, first) if d < last else row
    call.rows = min(layout.box[last - 1], layout.shape[last - 1] - index[last - 1])
    call.width = min(layout.box[last], layout.shape[last] - index[last])
    call.x = Plane(<char*>row.data + first * job.size, x.strides[last - 1], 1)
    if not x.is_real:
        call.x = Plane(task.decoded, call.width * job.size, 1)
        x.decode(x, row, last - 1, call.rows, first, call.width, call.x.data, call.x.pitch)


cdef void add_dealt_out(const GroupJob* job, Moments call) noexcept nogil:
    cdef Moments part = call
    cdef Py_ssize_t r, whole
    if call.x.pitch == call.width * job.size:
        call.rows, call.width = 1, call.rows * call.width
    whole = call.width & -COLUMNS
    for r in range(call.rows):
        part.x = Plane(call.x.data + r * call.x.pitch, COLUMNS * job.size, 1)
        part.rows, part.width = whole // COLUMNS, COLUMNS
        job.add_moments(&part)
        part.x.data, part.rows, part.width = part.x.data + whole * job.size, whole < call.width, call.width - whole
        job.add_moments(&part)


cdef int normalize_tile(Task* task) noexcept nogil:
    cdef const GroupJob* job = task.job
    cdef Worker* w = task.w
    cdef Normalizing* call = &task.normalizing
    cdef int k, last = w.layout.ndim - 1
    cdef Py_ssize_t count
    fetch_tile(w)
    call.x, call.rows, call.width = task.moments.x, w.rows, w.width
    for k in range(2):
        call.affine[k] = Plane(task.affine[k], job.size * (job.channel_axis == last - 1), job.channel_axis == last)
        if job.affine[k].ndim and job.affine[k].is_real:
            call.affine[k].data = <char*>job.affine[k].data + task.channel * job.size
        elif job.affine[k].ndim:
            count = w.extent[job.channel_axis] if job.channel_axis >= 0 else 1
            decode_row(&job.affine[k], first_row(&job.affine[k]), task.channel, count, task.affine[k])
    if job.layer.only_copies:
        call.out = w.plane[job.layer.first_result]
        job.normalize(call)
        put_tile(w, True)
        return 0
    call.out = w.plane[job.layer.accumulator] = Plane(task.accumulator, w.width * job.size, 1)
    job.normalize(call)
    return run_epilogue(w, job.layer, task.accumulator)


cdef int visit_tiles(Task* task, bint normalizes) noexcept nogil:
    cdef const GroupJob* job = task.job
    cdef Worker* w = task.w
    cdef Span axes = Span(2, w.layout.ndim - job.side_by_side)
    cdef Py_ssize_t tile
    cdef int status = 0
    seek(w, axes, 0)
    for tile in range(count_tiles(w.layout, axes)):
        if tile % 64 == 63 and is_interrupted(job.layer.tiles.watch):
            break
        find_tile(task)
        if normalizes:
            status |= normalize_tile(task)
        elif job.side_by_side:
            job.add_moments(&task.moments)
        else:
            add_dealt_out(job, task.moments)
        want_mode(&w.mode, False)
        advance(w, axes)
    return status


cdef double pairwise_sum(const double* terms, Py_ssize_t count) noexcept nogil:
    if count > 4:
        return pairwise_sum(terms, count // 2) + pairwise_sum(terms + count // 2, count - count // 2)
    cdef double total = 0
    for i in range(count):
        total += terms[i]
    return total


cdef inline double mean_of(const Task* task, int k, Py_ssize_t first) noexcept nogil:
    cdef double total = pairwise_sum(task.moments.sums[k] + first, task.columns_a_group)
    if task.moments.is_float64:
        total += pairwise_sum(task.moments.errors[k] + first, task.columns_a_group)
    return total / task.job.count


cdef inline void set_numbers(Task* task, Py_ssize_t first, double mean, double scale) noexcept nogil:
    # Sets the numbers that normalize the group which starts at this column. `mean` is the mean of its deviations.
    cdef double factor = task.moments.factor[first], centre = task.moments.centre[first], nearest = centre + mean
    cdef Py_ssize_t i
    if not task.moments.is_float64:  # the factor makes the deviations and the scale fit float32
        factor = ldexp(1, -64 if scale < 1e-18 else 64 if scale > 1e18 and fabs(nearest) < 1e18 else 0)
        centre, mean, scale = centre * factor, mean * factor, FLT_MAX if scale / factor > FLT_MAX else scale / factor
        nearest = <float>(centre + mean)
    for i in range(first, first + (task.columns_a_group if task.job.side_by_side else 1)):
        put_real(task.normalizing.numbers[0], i, factor, task.job.size)
        put_real(task.normalizing.numbers[1], i, nearest, task.job.size)
        put_real(task.normalizing.numbers[2], i, scale, task.job.size)
        put_real(task.normalizing.numbers[3], i, (nearest - centre - mean) * scale, task.job.size)


cdef bint settle_group(Task* task, Py_ssize_t first) noexcept nogil:
    # If the sums of the group that starts at this column were too large, too small, or about too far a centre, it
    # changes the factor or the centre, and returns False.
    cdef const Moments* moments = &task.moments
    cdef double factor = moments.factor[first], centre = moments.centre[first], eps = task.job.eps
    cdef double mean = mean_of(task, 0, first), variance = mean_of(task, 1, first) - mean * mean
    cdef bint may_rescale = moments.is_float64 and factor == 1
    eps = max(eps * factor * factor, DBL_MIN if eps and factor < 1 else 0)  # a positive eps stays positive
    variance = (0 if variance < 0 else variance) + eps
    set_numbers(task, first, mean, 1 / sqrt(variance) if variance else NAN)
    if not isfinite(variance):
        if may_rescale:
            factor, centre = ldexp(1, -RESCALE_BITS), 0
    elif mean * mean * (4 if moments.is_float64 else 1e-3) > variance:
        centre += mean
    elif may_rescale and variance < 1e-280 and fabs(centre) < 1e-100:
        factor, centre = ldexp(1, RESCALE_BITS), ldexp(centre, RESCALE_BITS)
    if factor == moments.factor[first] and centre == moments.centre[first]:
        return True
    for i in range(first, first + task.columns_a_group):
        moments.factor[i], moments.centre[i] = factor, centre
    return False


cdef int run_task(Task* task) noexcept nogil:
    cdef const Moments* moments = &task.moments
    cdef Py_ssize_t i, room = task.columns + 7 & -8
    cdef bint is_settled
    for i in range(room):
        moments.factor[i], moments.centre[i] = 1, 0
    for _ in range(MOST_ATTEMPTS):
        for i in range(2):
            memset(moments.sums[i], 0, room * sizeof(double))
            memset(moments.errors[i], 0, room * sizeof(double))
        visit_tiles(task, False)
        is_settled = True
        for i from 0 <= i < task.columns by task.columns_a_group:
            is_settled &= settle_group(task, i)
        if is_settled:
            break
    return visit_tiles(task, True)


cdef int run_groups(void* given, Py_ssize_t first, Py_ssize_t stop, uint8_t[::1] scratch) noexcept nogil:
    cdef const GroupJob* job = <const GroupJob*>given
    cdef const Layout* layout = &job.layer.layout
    cdef int status = 0, last = layout.ndim - 1
    cdef Span groups = Span(last, last + 1) if job.side_by_side else Span(1, 2)
    cdef Py_ssize_t number, tasks_an_image = count_tiles(layout, groups)
    cdef Worker w
    cdef Task task
    start_worker(&w, &job.layer.tiles, scratch)
    share_out(job, &task, <char*>&scratch[0])
    task.job, task.w = job, &w
    task.moments.is_float64, task.normalizing.has_one_group = job.size == 8, not job.side_by_side
    for number in range(channels_a_tile(job)):  # for a missing weight or bias
        put_real(task.affine[0], number, 1, job.size)
        put_real(task.affine[1], number, 0, job.size)
    task.columns = task.columns_a_group = COLUMNS
    for number in range(first, stop):
        w.index[0], w.index[1] = number // tasks_an_image, 0
        seek(&w, groups, number % tasks_an_image)
        if job.side_by_side:
            task.columns, task.columns_a_group = min(layout.box[last], layout.shape[last] - w.index[last]), job.channels
        status |= run_task(&task)
    return status


cdef void merge_last_axes(GroupJob* job) noexcept:
    # Makes one of the layout's last two axes, if every array walks them as one.
    cdef Layout* layout = &job.layer.layout
    cdef int m, inner = layout.ndim - 1, outer = inner - 1
    cdef Py_ssize_t length = layout.shape[inner]
    if outer < 2 or job.channel_axis >= outer or job.x.channel_axis in (inner, outer):
        return
    if job.x.strides[outer] != job.x.strides[inner] * length:
        return
    for m in range(job.layer.epilogue.moving_count):
        strides = layout.strides[job.layer.epilogue.moving[m]]
        if strides[outer] != strides[inner] * length:
            return
    for m in range(job.layer.epilogue.moving_count):
        strides = layout.strides[job.layer.epilogue.moving[m]]
        strides[outer] = strides[inner]
    job.x.strides[outer], layout.shape[outer], layout.ndim = job.x.strides[inner], layout.shape[outer] * length, inner


cdef void lay_out_groups(GroupJob* job, const int* axes, int count, int channel_axis, Py_ssize_t groups) noexcept:
    # x has been opened along `axes`, and is merged as the layout is.
    cdef LayerCall* call = job.layer
    cdef Input* x = &job.x
    cdef Py_ssize_t length
    cdef int d, own
    append_axis(call, 0, x.shape[0], 1)
    append_axis(call, channel_axis, 1 if job.side_by_side else groups, job.channels)
    job.channel_axis = -1
    for d in range(2, count):
        own, length = call.layout.ndim, x.shape[d]
        if axes[d] == channel_axis:
            job.channel_axis, length = own, length if job.side_by_side else job.channels
        x.strides[own], x.channel_axis = x.strides[d], own if x.channel_axis == d else x.channel_axis
        append_axis(call, axes[d], length, 1)
        merge_last_axes(job)
    x.ndim = call.layout.ndim


cdef void choose_tile(GroupJob* job, Py_ssize_t groups, double nanoseconds) except *:
    cdef Layout* layout = &job.layer.layout
    cdef int last = layout.ndim - 1
    cdef Py_ssize_t parts, threads = team.size_for(nanoseconds)
    layout.box[last] = min(layout.shape[last], <Py_ssize_t>TILE_ITEMS)
    if job.side_by_side:
        parts = divide_up(groups * job.channels, MOST_SIDE_BY_SIDE)
        if layout.shape[0] < 4 * threads and layout.shape[0] * parts % threads:
            parts = divide_up(parts, threads) * threads
        layout.box[last] = divide_up(groups, parts) * job.channels
    # With side-by-side groups the width depends on the threads, so the kernels' rows must not depend on it.
    cdef Py_ssize_t rows = TILE_ITEMS // layout.box[last]
    if last > 2:  # else the axis before is that of the groups
        rows = max(rows & -MOST_ROWS, MOST_ROWS) if job.side_by_side else rows
        layout.box[last - 1] = min(rows, layout.shape[last - 1])


@cython.final
cdef class GroupNormDriver(Driver):
    """The operands are x, the weight, the bias and eps."""

    cdef MomentsKernel add_moments
    cdef NormalizingKernel normalize
    cdef Py_ssize_t groups
    cdef int axis

    def __init__(self, decoders, accumulator_type, kernels, groups, axis):
        super().__init__(f"group_norm({accumulator_type})", decoders, accumulator_type)
        self.add_moments = <MomentsKernel><uintptr_t>kernels[0]
        self.normalize = <NormalizingKernel><uintptr_t>kernels[1]
        self.groups, self.axis = groups, axis

    cdef int drive(self, LayerCall* call) except -1:
        cdef GroupJob job
        cdef Input eps
        cdef Task task
        cdef int[MAX_DIMS] axes
        cdef int d, count = 2, ndim = call.work.ndim, channel_axis = (self.axis + ndim) % ndim
        self.open_input(&eps, call, 3, 1)
        if not call.threads.planned:
            decode_row(&eps, first_row(&eps), 0, 1, &job.eps)
        for d in range(2):
            self.open_along(&job.affine[d], call, 1 + d, &channel_axis, 1)
        self.open_input(&job.x, call, 0, ndim)
        axes[0], axes[1] = 0, NEW_AXIS
        for d in range(1, ndim):
            axes[count], count = d, count + (call.work.shape[d] > 1)
        if count == 2:
            axes[2], count = channel_axis, 3
        order_axes(job.x.strides, 1, 0, axes + 2, count - 2)
        self.open_along(&job.x, call, 0, axes, count)
        job.layer, job.size, job.add_moments, job.normalize = call, self.real_bytes, self.add_moments, self.normalize
        job.channels = call.work.shape[channel_axis] // self.groups
        job.count = call.work.size // call.work.shape[0] // self.groups
        job.side_by_side = axes[count - 1] == channel_axis and job.channels <= NARROW_GROUP
        lay_out_groups(&job, axes, count, channel_axis, self.groups)
        cdef double nanoseconds = call.work.size * (call.epilogue.nanoseconds + estimate_nanoseconds(4, job.size))
        choose_tile(&job, self.groups, nanoseconds)
        set_tiles(call, 0)
        cdef Py_ssize_t tasks = call.layout.shape[0] * call.layout.shape[1]
        if job.side_by_side:
            tasks *= count_tiles(&call.layout, Span(call.layout.ndim - 1, call.layout.ndim))
        cdef Py_ssize_t scratch_bytes = share_out(&job, &task, NULL) - <char*>NULL
        return run_tasks(&call.threads, run_groups, &job, tasks, nanoseconds, scratch_bytes)
