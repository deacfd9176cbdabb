"""`parallel_for`: the one place where threads start. Every driver hands it numbered tasks."""
from cpython.mem cimport PyMem_Free, PyMem_RawFree, PyMem_RawMalloc
from cython.parallel cimport prange, threadid
from libc.stdint cimport uint64_t, uintptr_t
from libc.string cimport memset
from posix.unistd cimport usleep

from pykernels._runtime cimport team
from pykernels._runtime.machine cimport get_mode, now, omp_get_num_threads, restore_mode, want_mode
from pykernels._runtime.watch cimport Watch


cdef extern from * nogil:
    """
    /* Cython makes a prange's index both firstprivate and lastprivate, which takes a second barrier. Nothing reads the
       index after the loop, and OpenMP's directives expand macros. */
    #define lastprivate(variable)
    """
    Py_ssize_t fetch_add "__atomic_fetch_add"(Py_ssize_t* count, Py_ssize_t more, int order)
    Py_ssize_t atomic_load "__atomic_load_n"(void* count, int order)
    int RELAXED "__ATOMIC_RELAXED"
    int PyErr_CheckSignals()  # declared without `except`, so that the exception stays set while the threads finish
    unsigned long PyThread_get_thread_ident()

cdef extern from "<sched.h>" nogil:
    int sched_yield()

cdef enum:
    LINE_WORDS = 8
    MOST_PIECES = 16  # of a share

# Long work goes in rounds, between which Ctrl-C is seen. Estimates can be a hundred times too low, as for scattered
# memory, so the first round is short and later ones grow while the clock allows.
cdef double FIRST_ROUND_NS = 2e6, ROUND_SECONDS = 0.02, SIGNALS_EVERY_SECONDS = 0.1
cdef double PIECE_NS = 1e4
cdef double LONG_TASK_NS = 5e5
cdef uint8_t[::1] NO_SCRATCH = None  # setting a view up would be a tenth of a small call


cdef bint look_for_signals(Watch* watch) noexcept nogil:
    cdef Parallel* parallel = <Parallel*>watch
    cdef uint64_t mode
    if parallel.is_interrupted or PyThread_get_thread_ident() != parallel.caller:
        return parallel.is_interrupted
    if not parallel.signals_seen_at:
        parallel.signals_seen_at = now()
    elif now() - parallel.signals_seen_at > SIGNALS_EVERY_SECONDS:  # taking the GIL can mean a wait
        mode = get_mode()
        restore_mode(parallel.caller_mode)
        with gil:
            parallel.is_interrupted = PyErr_CheckSignals() < 0
        restore_mode(mode)
        parallel.signals_seen_at = now()
    return parallel.is_interrupted


cdef int begin(Parallel* parallel, double nanoseconds, Py_ssize_t tasks) except -1:
    """Chooses the threads for a call of this estimated time, which never has more tasks at once than this."""
    if parallel.planned:
        parallel.team.threads = parallel.planned.threads = team.size_for(nanoseconds) if tasks > 1 else 1
        return 0
    parallel.unchecked, parallel.budget, parallel.looked_at = 0, FIRST_ROUND_NS, 0
    parallel.watch.look, parallel.signals_seen_at, parallel.is_interrupted = look_for_signals, 0, False
    parallel.caller, parallel.caller_mode = PyThread_get_thread_ident(), get_mode()
    return team.begin(&parallel.team, nanoseconds, tasks)


cdef int reserve(Parallel* parallel, Py_ssize_t row_bytes, Py_ssize_t shared_bytes) except -1:
    """`row_bytes` is a multiple of 64."""
    cdef Py_ssize_t thread, threads = parallel.team.threads, nbytes = threads * row_bytes
    if parallel.planned:
        parallel.planned.scratch_bytes = nbytes + shared_bytes
        return 0
    parallel.memory = PyMem_RawMalloc(64 * (1 + threads) + nbytes + shared_bytes)
    if not parallel.memory:
        raise MemoryError(f"could not allocate {nbytes + shared_bytes} bytes of scratch; fewer threads need less")
    parallel.taken = <Py_ssize_t*>(<char*>parallel.memory + (-<uintptr_t>parallel.memory & 63))
    parallel.scratch = <char*>(parallel.taken + threads * LINE_WORDS)
    parallel.row_bytes, parallel.shared = row_bytes, parallel.scratch + nbytes
    if row_bytes:
        for thread in range(threads):
            memset(parallel.scratch + thread * row_bytes, 0, 64)
    return 0


cdef void end_tasks(Parallel* parallel) noexcept:
    """Undoes `begin` and `reserve`, so that the call may go on to other tasks."""
    if parallel.memory:
        PyMem_RawFree(parallel.memory)
    if parallel.team.threads and not parallel.planned:
        team.end(&parallel.team)
    parallel.team.threads, parallel.memory = 0, NULL


cdef void end(Parallel* parallel) noexcept:
    end_tasks(parallel)
    if parallel.strides:
        PyMem_Free(parallel.strides)


cdef inline Py_ssize_t part_start(Py_ssize_t count, Py_ssize_t part, Py_ssize_t parts) noexcept nogil:
    return count // parts * part + min(part, count % parts)


cdef struct Round:
    Tasks run
    void* job
    Py_ssize_t first, count
    Py_ssize_t piece  # the tasks that a thread takes at a time; 0 for its whole share
    bint has_long_tasks
    Py_ssize_t finished  # threads, counted only if the tasks are long


cdef inline int run_in_default_mode(
    Tasks run, void* job, Py_ssize_t first, Py_ssize_t stop, uint8_t[::1] scratch
) noexcept nogil:
    cdef uint64_t mode = get_mode(), before = mode
    want_mode(&mode, False)
    cdef int status = run(job, first, stop, scratch)
    restore_mode(before)
    return status


cdef void wait_for_others(Parallel* parallel, Round* tasks) noexcept nogil:
    # At OpenMP's barrier the calling thread could not look for signals.
    cdef double start = now()
    while atomic_load(&tasks.finished, RELAXED) < parallel.team.threads and not look_for_signals(&parallel.watch):
        if now() - start > ROUND_SECONDS:
            usleep(200)
        else:
            sched_yield()


cdef int run_share(Parallel* parallel, Round* tasks, int own, uint8_t[::1] scratch) noexcept nogil:
    # Cores differ in speed, and lose turns to other programs. So a thread that is done helps with the others' shares.
    cdef int turn, share, status = 0, threads = parallel.team.threads
    cdef Py_ssize_t start, stop, at, taken, done = 0
    team.start_share(&parallel.team, threadid())  # OpenMP may give fewer threads than shares
    for turn in range(threads if tasks.piece else 1):
        share = (own + turn) % threads
        start, stop = part_start(tasks.count, share, threads), part_start(tasks.count, share + 1, threads)
        at = start
        while at < stop:
            if tasks.piece:
                at = start + fetch_add(parallel.taken + share * LINE_WORDS, tasks.piece, RELAXED)
            taken = min(tasks.piece or stop, stop - at)
            if taken > 0:
                status |= run_in_default_mode(tasks.run, tasks.job, tasks.first + at, tasks.first + at + taken, scratch)
                at, done = at + taken, done + taken
    team.finish_share(&parallel.team, threadid(), max(done, 1) * <double>threads / tasks.count if tasks.piece else 1)
    if tasks.has_long_tasks and omp_get_num_threads() == threads:
        fetch_add(&tasks.finished, 1, RELAXED)
        if own == 0:
            wait_for_others(parallel, tasks)
    return status


cdef int run_team(Parallel* parallel, Round* tasks) noexcept nogil:
    # The view borrows its memory: acquiring a buffer would cost as much as a small call.
    cdef uint8_t[:, ::1] scratch = None
    cdef int share, status = 0, threads = parallel.team.threads
    scratch._data, scratch.shape[0], scratch.strides[1] = parallel.scratch, threads, 1
    scratch.shape[1] = scratch.strides[0] = parallel.row_bytes
    if tasks.piece:
        for share in range(threads):
            parallel.taken[share * LINE_WORDS] = 0
    for share in prange(threads, num_threads=threads, schedule="static"):
        status |= run_share(parallel, tasks, share, scratch[share])
    return status


cdef int run_alone(Parallel* parallel, Tasks run, void* job, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    """On the calling thread, with the first row of scratch."""
    cdef uint8_t[::1] scratch = None
    scratch._data, scratch.shape[0], scratch.strides[0] = parallel.scratch, parallel.row_bytes, 1
    return run_in_default_mode(run, job, first, stop, scratch)


cdef int run_without_scratch(Tasks run, void* job, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    """On the calling thread. It needs no `begin`."""
    return run_in_default_mode(run, job, first, stop, NO_SCRATCH)


cdef inline int run_round(
    Parallel* parallel, Tasks run, void* job, Py_ssize_t first, Py_ssize_t count, double nanoseconds
) noexcept nogil:
    cdef int threads = parallel.team.threads
    cdef Round tasks = Round(run, job, first, count, 0, nanoseconds > count * LONG_TASK_NS, 0)
    if threads == 1 and not parallel.memory:
        return run_without_scratch(run, job, first, first + count)
    if threads == 1:
        return run_alone(parallel, run, job, first, first + count)
    if parallel.taken and count > threads and nanoseconds > 4 * threads * PIECE_NS:
        tasks.piece = max(count // (threads * MOST_PIECES), <Py_ssize_t>(count * PIECE_NS / nanoseconds), 1)
    return run_team(parallel, &tasks)


cdef void adjust_budget(Parallel* parallel) noexcept nogil:
    cdef double time = now()
    if parallel.looked_at:
        parallel.budget *= 2 if time - parallel.looked_at < ROUND_SECONDS else 0.5
    parallel.unchecked, parallel.looked_at = 0, time


cdef int parallel_for(Parallel* parallel, Tasks run, void* job, Py_ssize_t count, double nanoseconds) except -1 nogil:
    """Runs `count` tasks that take about this long together. Each thread starts on a run of neighbours.

    Call it with the GIL or without. It raises only what a signal's handler raises.
    """
    cdef Py_ssize_t taken, done = 0
    cdef int status = 0, threads = parallel.team.threads
    if parallel.unchecked + nanoseconds <= parallel.budget:
        parallel.unchecked += nanoseconds
        status, done = run_round(parallel, run, job, 0, count, nanoseconds), count
    while done < count and not look_for_signals(&parallel.watch):
        adjust_budget(parallel)
        taken = <Py_ssize_t>min(parallel.budget / nanoseconds * count + 1, <double>count) * threads
        taken = min(taken, count - done)
        status |= run_round(parallel, run, job, done, taken, nanoseconds * taken / count)
        parallel.unchecked += nanoseconds * taken / count
        done += taken
    return -1 if parallel.is_interrupted else status


cdef int run_releasing(Parallel* parallel, Tasks run, void* job, Py_ssize_t count, double nanoseconds) except -1:
    """`parallel_for`, without the GIL unless it is short."""
    if parallel.planned:
        return 0
    if is_short(nanoseconds):
        return parallel_for(parallel, run, job, count, nanoseconds)
    with nogil:
        return parallel_for(parallel, run, job, count, nanoseconds)


cdef int run_tasks(
    Parallel* parallel, Tasks run, void* job, Py_ssize_t count, double nanoseconds, Py_ssize_t row_bytes
) except -1:
    """`begin`, `reserve` and `run_releasing`."""
    begin(parallel, nanoseconds, count)
    reserve(parallel, row_bytes, 0)
    return run_releasing(parallel, run, job, count, nanoseconds)
