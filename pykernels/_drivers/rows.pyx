"""The driver of layers that make each row of the result from one row of each input, as `rope` does.

A task is a tile of whole rows, taken in the order that the first input has in memory. The inputs get one axis more than
the call, in front, so that even a lone row lies along some axis.
"""
cimport cython
from libc.stdint cimport uint8_t, uintptr_t

from pykernels._arrays.axes cimport MAX_DIMS, order_axes
from pykernels._drivers.layer cimport Driver, LayerCall, append_axis, estimate_nanoseconds, run_epilogue, set_tiles
from pykernels._drivers.layout cimport Layout, fill_box
from pykernels._drivers.parallel cimport run_tasks
from pykernels._drivers.tile cimport Worker, advance, fetch_tile, put_tile, seek, start_worker
from pykernels._drivers.work cimport Work
from pykernels._kernels.chunks.call cimport Plane
from pykernels._kernels.input cimport Input, Row, first_row, moved, take
from pykernels._kernels.rows.call cimport MAX_INPUTS, MAX_SETTINGS, RowCall, RowKernel
from pykernels._runtime.machine cimport want_mode


cdef enum:
    TILE_BYTES = 16 << 10


cdef struct RowJob:
    LayerCall* layer
    Py_ssize_t tasks
    double nanoseconds
    RowKernel kernel
    RowCall call                     # with all that is the same for every tile
    int size                         # of the reals that the kernel works in
    int count                        # of the inputs
    Input inputs[MAX_INPUTS]
    int axes[MAX_DIMS]               # the inputs' axis, for each of the layout's
    Py_ssize_t offsets[MAX_INPUTS]   # in a thread's scratch, of the rows of inputs that must be decoded


cdef Py_ssize_t plan_rows(RowJob* job) noexcept:
    # Returns the bytes of a thread's scratch: the epilogue's, the accumulator's and the inputs'.
    cdef const Work* work = job.layer.work
    cdef Layout* layout = &job.layer.layout
    cdef int d, k, count = 0, size = job.size
    cdef Py_ssize_t longest = job.call.width
    for d in range(1, work.ndim):
        job.axes[count], count = d, count + (work.shape[d - 1] > 1)
    order_axes(job.inputs[0].strides, 1, 0, job.axes, count)
    if not count:
        job.axes[0], count = 0, 1
    job.axes[count] = work.ndim
    for d in range(count + 1):
        append_axis(job.layer, job.axes[d] - 1, work.shape[job.axes[d] - 1] if job.axes[d] else 1, 1)
    layout.box[count] = job.call.width
    for k in range(job.count):
        longest = max(longest, job.call.lengths[k])
    job.nanoseconds = estimate_nanoseconds(0, <double>(work.size // job.call.width) * longest * size)
    cdef Py_ssize_t rows = fill_box(layout, 0, count, TILE_BYTES // (longest * size))
    job.tasks = set_tiles(job.layer, job.call.width * size)
    cdef char* free = <char*>NULL + layout.scratch_bytes
    if not job.layer.only_copies:
        take(&free, rows * job.call.width * size)
    for k in range(job.count):
        if job.inputs[k].ndim and not job.inputs[k].is_real:
            job.offsets[k] = take(&free, layout.box[count - 1] * job.call.lengths[k] * size) - <char*>NULL
    return free - <char*>NULL


cdef inline Plane plane_of(
    const RowJob* job, int k, const Py_ssize_t* index, int inner, Py_ssize_t rows, char* scratch
) noexcept nogil:
    # The rows of input k that start at `index`, and follow each other along the layout's axis `inner`.
    cdef const Input* x = &job.inputs[k]
    cdef Row row = first_row(x)
    cdef int d, axis = job.axes[inner]
    for d in range(inner + 1):
        row = moved(x, row, job.axes[d], index[d])
    if x.is_real:
        return Plane(<char*>row.data, x.strides[axis], 1)
    cdef bint repeats = not x.strides[axis] and axis != x.channel_axis
    cdef Plane plane = Plane(scratch + job.offsets[k], 0 if repeats else job.call.lengths[k] * job.size, 1)
    x.decode(x, row, axis, 1 if repeats else rows, 0, job.call.lengths[k], plane.data, plane.pitch)
    return plane


cdef void compute_tile(const RowJob* job, const Worker* w, Plane out, char* scratch) noexcept nogil:
    cdef int d, k, inner = w.layout.cut - 1
    cdef Py_ssize_t[MAX_DIMS] index
    cdef RowCall call = job.call
    call.rows, call.out = w.extent[inner], out
    for d in range(inner + 1):
        index[d] = w.index[d]
    while True:
        for k in range(job.count):
            if job.inputs[k].ndim:
                call.inputs[k] = plane_of(job, k, index, inner, call.rows, scratch)
        job.kernel(&call)
        call.out.data += call.rows * out.pitch
        for d in range(inner - 1, -1, -1):
            index[d] += 1
            if index[d] < w.index[d] + w.extent[d]:
                break
            index[d] = w.index[d]
        else:
            return


cdef int run_rows(void* given, Py_ssize_t first, Py_ssize_t stop, uint8_t[::1] scratch) noexcept nogil:
    cdef const RowJob* job = <const RowJob*>given
    cdef const Layout* layout = &job.layer.layout
    cdef char* start = <char*>&scratch[0]
    cdef Plane accumulator = Plane(start + layout.scratch_bytes, layout.plane[job.layer.accumulator].pitch, 1)
    cdef int status = 0
    cdef Worker w
    start_worker(&w, &job.layer.tiles, scratch)
    seek(&w, layout.kept, first)
    for _ in range(stop - first):
        fetch_tile(&w)
        want_mode(&w.mode, False)
        if job.layer.only_copies:
            compute_tile(job, &w, w.plane[job.layer.first_result], start)
            put_tile(&w, True)
        else:
            compute_tile(job, &w, accumulator, start)
            status |= run_epilogue(&w, job.layer, accumulator.data)
        advance(&w, layout.kept)
    return status


@cython.final
cdef class RowDriver(Driver):
    """`kernel` is the address of a `RowKernel` that works in the accumulator's type, and gets the `settings`."""

    cdef RowKernel kernel
    cdef RowCall call

    def __init__(self, name, decoders, accumulator_type, uintptr_t kernel, settings):
        super().__init__(name, decoders, accumulator_type)
        if len(decoders) > MAX_INPUTS or len(settings) > MAX_SETTINGS:
            raise ValueError(f"{name} takes at most {MAX_INPUTS} arrays, and {MAX_SETTINGS} integers in its settings")
        self.kernel = <RowKernel>kernel
        for k, setting in enumerate(settings):
            self.call.settings[k] = setting

    cdef int drive(self, LayerCall* call) except -1:
        cdef RowJob job
        cdef int k, ndim = call.work.ndim
        job.kernel, job.call, job.size, job.count = self.kernel, self.call, self.real_bytes, len(self.decoders)
        job.layer, job.call.width = call, call.work.shape[ndim - 1]
        for k in range(job.count):
            self.open_input(&job.inputs[k], call, k, ndim + 1)
            job.call.lengths[k] = job.inputs[k].shape[ndim] if job.inputs[k].ndim else 0
        cdef Py_ssize_t scratch_bytes = plan_rows(&job)
        return run_tasks(&call.threads, run_rows, &job, job.tasks, job.nanoseconds, scratch_bytes)
