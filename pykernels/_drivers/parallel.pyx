"""`parallel_for`: the one place where threads start. Every driver hands it numbered tasks."""
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_RawFree, PyMem_RawMalloc
from cython.parallel cimport prange, threadid
from libc.stdint cimport uintptr_t

from pykernels._runtime cimport team
from pykernels._runtime.machine cimport now

# Long work goes in rounds, between which Ctrl-C is seen. Estimates can be a hundred times too low, as for scattered
# memory, so the first round is short and later ones grow while the clock allows.
cdef double FIRST_ROUND_NS = 2e6, ROUND_SECONDS = 0.02, SIGNALS_EVERY_SECONDS = 0.1
cdef double RELEASE_GIL_FROM_NS = 3000  # below this, handing the GIL over and back could cost more than the call


cdef int begin(Parallel* parallel, double nanoseconds, Py_ssize_t tasks) except -1:
    """Chooses the threads for a call of this estimated time, which never has more tasks at once than this."""
    parallel.memory, parallel.scratch, parallel.row_bytes = NULL, NULL, 0
    parallel.unchecked, parallel.budget, parallel.looked_at = 0, FIRST_ROUND_NS, 0
    return team.begin(&parallel.team, nanoseconds, tasks)


cdef int reserve(Parallel* parallel, Py_ssize_t row_bytes, Py_ssize_t shared_bytes) except -1:
    """`row_bytes` is a multiple of 64."""
    cdef Py_ssize_t nbytes = parallel.team.threads * row_bytes
    parallel.memory = PyMem_RawMalloc(64 + nbytes + shared_bytes)
    if not parallel.memory:
        raise MemoryError(f"could not allocate {nbytes + shared_bytes} bytes of scratch; fewer threads need less")
    parallel.scratch = <char*>parallel.memory + (-<uintptr_t>parallel.memory & 63)
    parallel.row_bytes, parallel.shared = row_bytes, parallel.scratch + nbytes
    return 0


cdef void end(Parallel* parallel) noexcept:
    if parallel.memory:
        PyMem_RawFree(parallel.memory)
    team.end(&parallel.team)


cdef inline Py_ssize_t part_start(Py_ssize_t count, Py_ssize_t part, Py_ssize_t parts) noexcept nogil:
    return count // parts * part + min(part, count % parts)


cdef int run_team(Parallel* parallel, Tasks run, void* job, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
    # The view borrows its memory: acquiring a buffer would cost as much as a small call.
    cdef uint8_t[:, ::1] scratch = None
    cdef int share, status = 0, threads = parallel.team.threads
    cdef Py_ssize_t start, stop
    scratch._data, scratch.shape[0], scratch.strides[1] = parallel.scratch, threads, 1
    scratch.shape[1] = scratch.strides[0] = parallel.row_bytes
    for share in prange(threads, num_threads=threads, schedule="static"):
        start, stop = first + part_start(count, share, threads), first + part_start(count, share + 1, threads)
        team.start_share(&parallel.team, threadid())  # OpenMP may give fewer threads than shares
        if start < stop:
            status |= run(job, start, stop, scratch[share])
        team.finish_share(&parallel.team, threadid())
    return status


cdef inline int run_round(Parallel* parallel, Tasks run, void* job, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
    cdef uint8_t[::1] scratch = None
    if parallel.team.threads > 1:
        return run_team(parallel, run, job, first, count)
    scratch._data, scratch.shape[0], scratch.strides[0] = parallel.scratch, parallel.row_bytes, 1
    return run(job, first, first + count, scratch)


cdef int watch_signals(Parallel* parallel) except -1 nogil:
    cdef double time = now()
    if not parallel.looked_at:
        parallel.signals_seen_at = time
    else:
        parallel.budget *= 2 if time - parallel.looked_at < ROUND_SECONDS else 0.5
    if time - parallel.signals_seen_at > SIGNALS_EVERY_SECONDS:  # taking the GIL can mean a wait
        with gil:
            PyErr_CheckSignals()
        time = parallel.signals_seen_at = now()
    parallel.unchecked, parallel.looked_at = 0, time
    return 0


cdef int parallel_for(Parallel* parallel, Tasks run, void* job, Py_ssize_t count, double nanoseconds) except -1 nogil:
    """Runs `count` tasks that take about this long together. Each thread gets a run of neighbours.

    Call it with the GIL or without. It raises only what a signal's handler raises.
    """
    cdef Py_ssize_t taken, done = 0
    cdef int status = 0, threads = parallel.team.threads
    if parallel.unchecked + nanoseconds <= parallel.budget:
        parallel.unchecked += nanoseconds
        return run_round(parallel, run, job, 0, count)
    while done < count:
        watch_signals(parallel)
        taken = <Py_ssize_t>min(parallel.budget / nanoseconds * count + 1, <double>count) * threads
        taken = min(taken, count - done)
        status |= run_round(parallel, run, job, done, taken)
        parallel.unchecked += nanoseconds * taken / count
        done += taken
    return status


cdef int run_releasing(Parallel* parallel, Tasks run, void* job, Py_ssize_t count, double nanoseconds) except -1:
    """`parallel_for`, without the GIL unless it is short."""
    if nanoseconds < RELEASE_GIL_FROM_NS:
        return parallel_for(parallel, run, job, count, nanoseconds)
    with nogil:
        return parallel_for(parallel, run, job, count, nanoseconds)


cdef int run_tasks(Tasks run, void* job, Py_ssize_t count, double nanoseconds, Py_ssize_t scratch_bytes) except -1:
    """A whole call, from `begin` to `end`."""
    cdef Parallel parallel
    if not count:
        return 0
    begin(&parallel, nanoseconds, count)
    try:
        reserve(&parallel, scratch_bytes, 0)
        return run_releasing(&parallel, run, job, count, nanoseconds)
    finally:
        end(&parallel)
