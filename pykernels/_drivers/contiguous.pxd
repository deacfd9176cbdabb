# The driver for the commonest call: one kernel, on contiguous arrays of one shape, and scalars. A task is a
# few cache lines, or one row. It is inlined, since a small call is little else.
from libc.stdint cimport uint8_t, uint64_t

from pykernels._arrays.axes cimport has_axis, product
from pykernels._drivers.code cimport SCALAR, TILE, Code, Instruction, Scalar, run_kernel
from pykernels._drivers.layout cimport WHOLE_ROW_ITEMS, is_beyond_cache, is_transposed
from pykernels._drivers.work cimport View, Work
from pykernels._kernels.chunks.call cimport KernelCall, Plane
from pykernels._kernels.simd.simd cimport fence
from pykernels._runtime.machine cimport MODE_DEFAULT


cdef enum:
    PREFETCH_BYTES = 1024
    TASK_ITEMS = 64  # whole cache lines, so that no two threads write to one


cdef struct ContiguousJob:
    const Code* code
    const Work* work
    Scalar* scalars
    Py_ssize_t width
    bint stream


cdef inline Py_ssize_t contiguous_width(const Code* code, const Work* work) noexcept nogil:
    # The items of a task, or 0 if the call is not for this driver.
    cdef Py_ssize_t width = TASK_ITEMS
    cdef const View* view
    cdef int m, k
    if code.single_line and work.size and not work.reduced & (work.reduced + 1):  # the last axes
        width = 1
        for k in range(work.ndim):
            width *= work.shape[k] if has_axis(work.reduced, k, work.ndim) else 1
        if width > WHOLE_ROW_ITEMS or is_transposed(code, work, width):
            return 0
    elif not code.single:
        return 0
    for m in range(code.moving_count):
        k = code.moving[m]
        view = &work.view[k]
        if code.slots[k].level == TILE and not (
            view.contiguous and view.aligned and product(view.shape, 0, view.ndim) == work.size
        ):
            return 0
    return width


cdef inline int run_contiguous(void* given, Py_ssize_t first, Py_ssize_t stop, uint8_t[::1] scratch) noexcept nogil:
    cdef const ContiguousJob* job = <const ContiguousJob*>given
    cdef const Code* code = job.code
    cdef const View* views = &job.work.view[0]
    cdef const Instruction* instruction = &code.instructions[code.path_start[0]]
    cdef KernelCall call
    cdef uint64_t mode = MODE_DEFAULT
    cdef int k, slot
    cdef Py_ssize_t pitch = job.width * code.slots[instruction.out].size if code.along_axis else 0
    call.rows, call.width, call.stream, call.columns, call.limits = stop - first, job.width, job.stream, False, NULL
    first, call.next_stride, call.is_uncached = first * job.width, 0, is_beyond_cache(code, job.work)
    if not code.along_axis:
        call.rows, call.width = 1, min(stop * job.width, job.work.size) - first
    call.out = Plane(views[instruction.out].data + first * code.slots[instruction.out].size, pitch, 1)
    for k in range(instruction.arity):
        slot = instruction.arg[k]
        if code.slots[slot].level == SCALAR:
            call.arg[k] = Plane(<char*>job.scalars[slot], 0, 0)
        else:
            call.arg[k] = Plane(views[slot].data + first * code.slots[slot].size, pitch, 1)
    call.ahead[0] = Plane(call.arg[0].data + PREFETCH_BYTES, pitch, 1)
    call.ahead[1] = call.ahead[0] if call.stream else Plane(call.out.data + PREFETCH_BYTES, pitch, 1)
    cdef int status = run_kernel(instruction, &call, &mode)
    if call.stream:
        fence()
    return status
