"""What the layers' drivers share. A kernel computes a tile of the accumulator, and the epilogue then runs on it."""
from pykernels._arrays.axes cimport MAX_DIMS
from pykernels._arrays.scales cimport Scales
from pykernels._drivers cimport parallel
from pykernels._drivers.decode cimport Decoder
from pykernels._drivers.engine cimport run_prologue
from pykernels._drivers.layout cimport Span, allot_scratch, count_tasks, find_planes, open_layout
from pykernels._drivers.tile cimport run_paths
from pykernels._drivers.work cimport View
from pykernels._kernels.chunks.call cimport Plane


cdef class Driver:
    """Runs a layer for one set of types.

    It has a `Decoder` for each of the first operands that its kernels read, and None for the others.
    `accumulator_type` has 32 or 64 bits; or it is empty, if there is no epilogue. Plans show the `name`.
    """

    def __init__(self, str name not None, decoders, str accumulator_type not None):
        self.name, self.decoders, self.accumulator_type = name, tuple(decoders), accumulator_type
        self.real_bytes = 8 if accumulator_type.endswith("64") else 4

    cdef int run(self, LayerCall* call, Cost* planned) except -1:
        """Returns the kernels' flags."""
        cdef int status = 0
        parallel.start(&call.threads, planned)
        try:
            if call.epilogue:
                status = 0 if planned else run_prologue(call.epilogue, call.work, call.scalars)
                call.strides = open_layout(&call.layout, call.epilogue, call.work, &call.threads)
                call.tiles = TileJob(call.epilogue, &call.layout, &call.scalars[0], &call.threads.watch)
            return status | self.drive(call)
        finally:
            parallel.end(&call.threads)

    cdef int drive(self, LayerCall* call) except -1:
        """Cuts the call into tasks, and hands them to `call.threads`."""
        raise NotImplementedError

    cdef int open_input(self, Input* x, const LayerCall* call, int k, int ndim) except -1:
        """Fills `x` in from operand k, with axes of length 1 added in front until there are `ndim`."""
        x.ndim = 0
        if self.decoders[k] is not None:
            scales = <Scales>call.scales[k] if call.scales[k] else None
            (<Decoder?>self.decoders[k]).open(x, &call.work.view[k], ndim, scales, call.channel_axis[k])
        return 0

    cdef int open_along(self, Input* x, const LayerCall* call, int k, const int* axes, int ndim) except -1:
        """As `open_input`, with these of the call's axes, in this order."""
        cdef Input whole
        cdef Py_ssize_t[MAX_DIMS] shape, strides
        cdef int d, channel_axis = ndim  # with no such axis, the scales are those of its first entry
        self.open_input(&whole, call, k, call.work.ndim)
        if not whole.ndim:
            x.ndim = 0
            return 0
        for d in range(ndim):
            shape[d] = 1 if axes[d] == NEW_AXIS else whole.shape[axes[d]]
            strides[d] = 0 if axes[d] == NEW_AXIS else whole.strides[axes[d]]
            if axes[d] == whole.channel_axis != -1:
                channel_axis = ndim - 1 - d
        cdef View view = View(<char*>whole.data, ndim, &shape[0], &strides[0], 0, whole.is_aligned, False)
        scales = <Scales>call.scales[k] if call.scales[k] else None
        return (<Decoder>self.decoders[k]).open(x, &view, ndim, scales, channel_axis)


cdef void append_axis(LayerCall* call, int axis, Py_ssize_t length, Py_ssize_t every) noexcept:
    """Gives the layout an axis of `length` entries, which lie `every` apart along the call's `axis`. Its box is 1."""
    cdef Layout* layout = &call.layout
    cdef int m, k, d = layout.ndim
    layout.shape[d], layout.box[d], layout.ndim = length, 1, d + 1
    for m in range(call.epilogue.moving_count):
        k = call.epilogue.moving[m]
        layout.strides[k][d] = call.strides[k * call.work.ndim + axis] * every if length > 1 else 0


cdef Py_ssize_t set_tiles(LayerCall* call, Py_ssize_t pitch) noexcept:
    """Completes the layout, and returns its number of tiles. The accumulator's rows will lie `pitch` bytes apart."""
    cdef Layout* layout = &call.layout
    layout.cut, layout.kept, layout.reduced = layout.ndim - 1, Span(0, layout.ndim), Span(0, 0)
    find_planes(layout, call.epilogue, call.work)
    layout.direct[call.accumulator], layout.plane[call.accumulator] = True, Plane(NULL, pitch, 1)
    allot_scratch(layout, call.epilogue, False)
    return count_tasks(layout)


cdef int run_epilogue(Worker* w, const LayerCall* call, char* accumulator) noexcept nogil:
    w.plane[call.accumulator].data = accumulator
    return run_paths(w)
