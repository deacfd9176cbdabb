# The driver for the commonest call: one kernel, on contiguous arrays of one shape, and scalars.

cdef enum:
    PREFETCH_BYTES = 1024


cdef bint is_dense(const Code* code, const Work* work) noexcept nogil:
    cdef const View* view
    cdef int k
    if not code.single:
        return False
    for k in range(code.result + 1):
        view = &work.view[k]
        if code.slots[k].level == TILE and not (
            view.dense and view.aligned and product(view.shape, 0, view.ndim) == work.size
        ):
            return False
    return True


cdef int run_chunk(
    const Code* code, const Work* work, Scalar* scalars, Py_ssize_t first, uint8_t[:, ::1] out, bint stream
) noexcept nogil:
    # `out` is the result from item `first` on, as (items, bytes).
    cdef const Step* step = &code.steps[code.stage_start[0]]
    cdef Call call
    cdef uint64_t mode = get_mode(), before = mode
    cdef int k, slot
    call.rows, call.width, call.stream = 1, out.shape[0], stream
    call.out = Plane(<char*>&out[0, 0], 0, 1)
    for k in range(step.arity):
        slot = step.arg[k]
        if code.slots[slot].level == SCALAR:
            call.arg[k] = Plane(<char*>scalars[slot], 0, 0)
        else:
            call.arg[k] = Plane(work.view[slot].data + first * code.slots[slot].size, 0, 1)
    call.ahead[0] = Plane(call.arg[0].data + PREFETCH_BYTES, 0, 1)
    call.ahead[1] = call.ahead[0] if call.stream else Plane(call.out.data + PREFETCH_BYTES, 0, 1)
    cdef int status = run_kernel(step, &call, &mode)
    restore_mode(before)
    if call.stream:
        fence()
    return status


cdef inline Py_ssize_t share_start(Py_ssize_t count, int thread, int threads) noexcept nogil:
    return count if thread == threads else count // threads * thread & ~63


cdef int run_dense(
    const Code* code, const Work* work, Scalar* scalars, uint8_t[:, ::1] out, Shift* shift
) noexcept nogil:
    cdef int thread, status = 0, threads = shift.threads
    cdef Py_ssize_t first, stop
    cdef bint stream = should_stream(code, work, threads)
    if threads == 1:
        return run_chunk(code, work, scalars, 0, out, stream)
    for thread in prange(threads, num_threads=threads, schedule="static"):
        first, stop = share_start(work.size, thread, threads), share_start(work.size, thread + 1, threads)
        team.clock_in(shift, thread)
        status |= run_chunk(code, work, scalars, first, out[first:stop], stream)
        team.clock_out(shift, thread)
    return status
