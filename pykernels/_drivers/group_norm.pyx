"""group_norm's driver. A task finds the moments of some groups of one image, and then normalizes those groups.

Where channels are x's innermost axis and groups are narrow, a task has several groups *side by side*, and the kernels'
columns are channels. Otherwise it has one group, whose entries are dealt out to COLUMNS columns.
"""
cimport cython
from libc.float cimport DBL_MIN
from libc.math cimport fabs, isfinite, ldexp, sqrt
from libc.stdint cimport uint8_t, uintptr_t
from libc.string cimport memset

from pykernels._arrays.axes cimport MAX_DIMS, order_axes
from pykernels._drivers.layer cimport (
    NEW_AXIS, Driver, LayerCall, append_axis, estimate_nanoseconds, run_epilogue, set_tiles,
)
from pykernels._drivers.layout cimport Layout, Span, count_tiles
from pykernels._drivers.parallel cimport run_tasks
from pykernels._drivers.tile cimport Worker, advance, fetch_tile, seek, start_worker
from pykernels._kernels.chunks.call cimport Plane
from pykernels._kernels.input cimport Input, Row, decode_row, first_row, moved, take
from pykernels._kernels.moments.call cimport Columns, MomentsCall, MomentsKernel
from pykernels._runtime cimport team
from pykernels._runtime.machine cimport want_mode
from pykernels._runtime.watch cimport is_interrupted


cdef enum:
    TILE_ITEMS = 4096
    COLUMNS = 32
    NARROW_GROUP = 256
    MOST_SIDE_BY_SIDE = 1024  # channels
    ROWS = 4                  # that the kernels take at a time
    MOST_ATTEMPTS = 8
    RESCALE_BITS = 600        # which bring any float64 to where its square is a normal number


cdef struct GroupJob:
    LayerCall* layer
    MomentsKernel add_moments, normalize
    Input x                  # it has the layout's axes: the batch, the groups, and the others in x's order in memory
    int size                 # of the reals
    int channel_axis
    bint side_by_side        # then the layout has one entry along its axis of groups
    Py_ssize_t channels      # of a group
    double count, eps        # the first is a group's entries


cdef struct Task:
    const GroupJob* job
    Worker* w
    MomentsCall call
    Py_ssize_t columns, columns_a_group
    char* decoded
    char* accumulator


cdef char* share_out(const GroupJob* job, Task* task, char* free) noexcept nogil:
    # Returns the end of a thread's scratch, which starts with the epilogue's.
    cdef const Layout* layout = &job.layer.layout
    cdef Py_ssize_t width = layout.box[layout.ndim - 1], tile_bytes = layout.box[layout.ndim - 2] * width * job.size
    cdef double** arrays = <double**>&task.call.columns
    free += layout.scratch_bytes
    task.decoded, task.accumulator = take(&free, tile_bytes * (not job.x.is_real)), take(&free, tile_bytes)
    for k in range(sizeof(Columns) // sizeof(double*)):
        arrays[k] = <double*>take(&free, (width if job.side_by_side else COLUMNS) * sizeof(double))
    return free


cdef void run_dealt_out(MomentsKernel kernel, MomentsCall call, int size) noexcept nogil:
    cdef MomentsCall part = call
    cdef Py_ssize_t r, whole
    if call.x.pitch == call.width * size:
        call.rows, call.width = 1, call.rows * call.width
    whole = call.width & -COLUMNS
    for r in range(call.rows):
        part.x = Plane(call.x.data + r * call.x.pitch, COLUMNS * size, 1)
        part.out = Plane(call.out.data + r * call.out.pitch, COLUMNS * size, 1)
        part.rows, part.width = whole // COLUMNS, COLUMNS
        kernel(&part)
        part.x.data, part.out.data = part.x.data + whole * size, part.out.data + whole * size
        part.rows, part.width = whole < call.width, call.width - whole
        kernel(&part)


cdef void run_on_tile(Task* task, MomentsKernel kernel) noexcept nogil:
    cdef const GroupJob* job = task.job
    cdef const Input* x = &job.x
    cdef const Layout* layout = task.w.layout
    cdef const Py_ssize_t* index = task.w.index
    cdef MomentsCall* call = &task.call
    cdef Row row = first_row(x)
    cdef int d, last = layout.ndim - 1
    cdef Py_ssize_t first = 0
    for d in range(layout.ndim):
        first = index[d] + index[1] * job.channels * (d == job.channel_axis)
        row = moved(x, row, d, first) if d < last else row
    call.rows = min(layout.box[last - 1], layout.shape[last - 1] - index[last - 1])
    call.width = min(layout.box[last], layout.shape[last] - index[last])
    call.x = Plane(<char*>row.data + first * job.size, x.strides[last - 1], 1)
    call.out = Plane(task.accumulator, call.width * job.size, 1)
    if not x.is_real:
        call.x = Plane(task.decoded, call.out.pitch, 1)
        x.decode(x, row, last - 1, call.rows, first, call.width, call.x.data, call.x.pitch)
    if job.side_by_side:
        kernel(call)
    else:
        run_dealt_out(kernel, call[0], job.size)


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
        want_mode(&w.mode, False)
        run_on_tile(task, job.normalize if normalizes else job.add_moments)
        if normalizes:
            fetch_tile(w)
            w.plane[job.layer.accumulator].pitch = task.call.out.pitch
            status |= run_epilogue(w, job.layer, task.accumulator)
        advance(w, axes)
    want_mode(&w.mode, False)
    return status


cdef double pairwise_sum(const double* terms, Py_ssize_t count) noexcept nogil:
    if count > 4:
        return pairwise_sum(terms, count // 2) + pairwise_sum(terms + count // 2, count - count // 2)
    cdef double total = 0
    for i in range(count):
        total += terms[i]
    return total


cdef inline double mean_of(const Task* task, int k, Py_ssize_t first) noexcept nogil:
    cdef double total = pairwise_sum(task.call.columns.sums[k] + first, task.columns_a_group)
    if task.call.is_float64:
        total += pairwise_sum(task.call.columns.errors[k] + first, task.columns_a_group)
    return total / task.job.count


cdef bint settle_group(Task* task, Py_ssize_t first) noexcept nogil:
    # Sets the scale and shift of the group that starts at this column. If its sums were too large, too small, or about
    # too far a centre, it changes the factor or the centre, and returns False.
    cdef const Columns* columns = &task.call.columns
    cdef double factor = columns.factor[first], centre = columns.centre[first], eps = task.job.eps
    cdef double mean = mean_of(task, 0, first), variance = mean_of(task, 1, first) - mean * mean
    cdef bint may_rescale = task.call.is_float64 and factor == 1
    eps = max(eps * factor * factor, DBL_MIN if eps and factor < 1 else 0)  # a positive eps stays positive
    variance = (0 if variance < 0 else variance) + eps
    cdef double scale = 1 / sqrt(variance)
    if not isfinite(variance):
        if may_rescale:
            factor, centre = ldexp(1, -RESCALE_BITS), 0
    elif mean * mean * (4 if task.call.is_float64 else 1e-3) > variance:
        centre += mean
    elif may_rescale and variance < 1e-280 and fabs(centre) < 1e-100:
        factor, centre = ldexp(1, RESCALE_BITS), ldexp(centre, RESCALE_BITS)
    cdef bint is_settled = factor == columns.factor[first] and centre == columns.centre[first]
    for i in range(first, first + task.columns_a_group):
        columns.factor[i], columns.centre[i] = factor, centre
        columns.scale[i], columns.shift[i] = scale, -mean * scale if is_settled else 0
    return is_settled


cdef int run_task(Task* task) noexcept nogil:
    cdef const Columns* columns = &task.call.columns
    cdef Py_ssize_t i, room = task.columns + 7 & -8
    cdef bint is_settled
    for i in range(room):
        columns.factor[i], columns.centre[i], columns.scale[i], columns.shift[i] = 1, 0, 0, 0
    for _ in range(MOST_ATTEMPTS):
        for i in range(2):
            memset(columns.sums[i], 0, room * sizeof(double))
            memset(columns.errors[i], 0, room * sizeof(double))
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
    task.job, task.w, task.call.is_float64 = job, &w, job.size == 8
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


cdef void choose_box(GroupJob* job, Py_ssize_t groups, double nanoseconds) except *:
    cdef Layout* layout = &job.layer.layout
    cdef int last = layout.ndim - 1
    cdef Py_ssize_t parts, threads = team.size_for(nanoseconds)
    layout.box[last] = min(layout.shape[last], <Py_ssize_t>TILE_ITEMS)
    if job.side_by_side:
        parts = (groups * job.channels - 1) // MOST_SIDE_BY_SIDE + 1
        if layout.shape[0] < 4 * threads and layout.shape[0] * parts % threads:
            parts = (parts + threads - 1) // threads * threads
        layout.box[last] = (groups + parts - 1) // parts * job.channels
    # With side-by-side groups the width depends on the threads, so the kernels' rows must not depend on it.
    cdef Py_ssize_t rows = TILE_ITEMS // layout.box[last]
    if last > 2:  # else the axis before is that of the groups
        layout.box[last - 1] = min(max(rows & -ROWS, ROWS) if job.side_by_side else rows, layout.shape[last - 1])


@cython.final
cdef class GroupNormDriver(Driver):
    """The operands that it reads are x and eps, the fourth."""

    cdef MomentsKernel add_moments, normalize
    cdef Py_ssize_t groups
    cdef int axis

    def __init__(self, decoders, accumulator_type, kernels, groups, axis):
        super().__init__(f"group_norm({accumulator_type})", decoders, accumulator_type)
        self.add_moments, self.normalize = <MomentsKernel><uintptr_t>kernels[0], <MomentsKernel><uintptr_t>kernels[1]
        self.groups, self.axis = groups, axis

    cdef int drive(self, LayerCall* call) except -1:
        cdef GroupJob job
        cdef Task task
        cdef int[MAX_DIMS] axes
        cdef int d, count = 2, ndim = call.work.ndim, channel_axis = (self.axis + ndim) % ndim
        self.open_input(&job.x, call, 3, 1)
        if not call.threads.planned:
            decode_row(&job.x, first_row(&job.x), 0, 1, &job.eps)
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
        choose_box(&job, self.groups, nanoseconds)
        set_tiles(call, 0)
        cdef Py_ssize_t tasks = call.layout.shape[0] * call.layout.shape[1]
        if job.side_by_side:
            tasks *= count_tiles(&call.layout, Span(call.layout.ndim - 1, call.layout.ndim))
        return run_tasks(&call.threads, run_groups, &job, tasks, nanoseconds, share_out(&job, &task, NULL) - <char*>NULL)
