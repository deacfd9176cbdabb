# The driver for the commonest call: one kernel, on contiguous arrays of one shape, and scalars.
from libc.stdint cimport uint8_t, uint64_t

from pykernels._chunks.call cimport Call, Plane
from pykernels._drivers.code cimport SCALAR, TILE, Code, Scalar, Step, run_kernel
from pykernels._drivers.work cimport View, Work, product
from pykernels._runtime.machine cimport get_mode, restore_mode
from pykernels._simd.simd cimport fence


cdef enum:
    PREFETCH_BYTES = 1024
    TASK_ITEMS = 64  # whole cache lines, so that no two threads write to one


cdef struct ContiguousJob:
    const Code* code
    const Work* work
    Scalar* scalars
    bint stream


cdef bint is_contiguous(const Code* code, const Work* work) noexcept nogil:
    cdef const View* view
    cdef int m, k
    if not code.single:
        return False
    for m in range(code.moving_count):
        k = code.moving[m]
        view = &work.view[k]
        if code.slots[k].level == TILE and not (
            view.contiguous and view.aligned and product(view.shape, 0, view.ndim) == work.size
        ):
            return False
    return True


cdef int run_contiguous(void* given, Py_ssize_t first, Py_ssize_t stop, uint8_t[::1] scratch) noexcept nogil:
    cdef const ContiguousJob* job = <const ContiguousJob*>given
    cdef const Code* code = job.code
    cdef const View* views = &job.work.view[0]
    cdef const Step* step = &code.steps[code.stage_start[0]]
    cdef Call call
    cdef uint64_t mode = get_mode(), before = mode
    cdef int k, slot
    first, stop = first * TASK_ITEMS, min(stop * TASK_ITEMS, job.work.size)
    call.rows, call.width, call.stream = 1, stop - first, job.stream
    call.out = Plane(views[step.out].data + first * code.slots[step.out].size, 0, 1)
    for k in range(step.arity):
        slot = step.arg[k]
        if code.slots[slot].level == SCALAR:
            call.arg[k] = Plane(<char*>job.scalars[slot], 0, 0)
        else:
            call.arg[k] = Plane(views[slot].data + first * code.slots[slot].size, 0, 1)
    call.ahead[0] = Plane(call.arg[0].data + PREFETCH_BYTES, 0, 1)
    call.ahead[1] = call.ahead[0] if call.stream else Plane(call.out.data + PREFETCH_BYTES, 0, 1)
    cdef int status = run_kernel(step, &call, &mode)
    restore_mode(before)
    if call.stream:
        fence()
    return status
