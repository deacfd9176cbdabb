from libc.stdint cimport uint8_t, uint64_t

from pykernels._runtime.team cimport Team
from pykernels._runtime.watch cimport Watch

# Does tasks `first` to `stop` of a job with one thread's scratch, and returns the kernels' flags. The scratch starts
# with a cache line of zeros, and keeps what the thread's earlier tasks of the call left there.
# The thread is in the default floating-point mode, and gets its own back afterwards.
ctypedef int (*Tasks)(void* job, Py_ssize_t first, Py_ssize_t stop, uint8_t[::1] scratch) noexcept nogil


cdef struct Cost:
    # What a plan shows of a call.
    const char* driver  # of a layer, only the form that its driver chose, if it has several
    int threads
    Py_ssize_t scratch_bytes


cdef struct Parallel:
    # The threads and the memory of one call, from `start` to `end`.
    Watch watch             # comes first, so that its address is this structure's
    Cost* planned           # if not NULL, the functions here only fill this in, and no task runs
    Team team               # it has no threads until `begin`
    void* memory
    void* strides           # a layout's, which `end` frees too
    char* scratch           # a row for each thread, aligned to a cache line
    Py_ssize_t row_bytes
    Py_ssize_t* taken       # a cache line for each share, which starts with how many of its tasks are taken
    char* shared            # follows the rows
    double unchecked        # estimated nanoseconds of work since the clock was last read
    double budget           # how many of those may pass
    double looked_at        # the clock then
    double signals_seen_at
    unsigned long caller    # the thread that made the call, which alone may run a signal's handler
    uint64_t caller_mode
    bint is_interrupted     # a handler has raised

cdef int begin(Parallel* parallel, double nanoseconds, Py_ssize_t tasks) except -1
cdef int reserve(Parallel* parallel, Py_ssize_t row_bytes, Py_ssize_t shared_bytes) except -1
cdef int parallel_for(Parallel* parallel, Tasks run, void* job, Py_ssize_t count, double nanoseconds) except -1 nogil
cdef int run_alone(Parallel* parallel, Tasks run, void* job, Py_ssize_t first, Py_ssize_t stop) noexcept nogil
cdef int run_without_scratch(Tasks run, void* job, Py_ssize_t first, Py_ssize_t stop) noexcept nogil
cdef int run_releasing(Parallel* parallel, Tasks run, void* job, Py_ssize_t count, double nanoseconds) except -1
cdef int run_tasks(
    Parallel* parallel, Tasks run, void* job, Py_ssize_t count, double nanoseconds, Py_ssize_t row_bytes
) except -1
cdef void end_tasks(Parallel* parallel) noexcept
cdef void end(Parallel* parallel) noexcept


cdef inline bint is_short(double nanoseconds) noexcept nogil:
    # Handing the GIL over and back could cost more than such a call, and it never gets a team.
    return nanoseconds < 3000


cdef inline void start(Parallel* parallel, Cost* planned) noexcept:
    parallel.planned, parallel.team.threads, parallel.memory, parallel.strides = planned, 0, NULL, NULL
    parallel.row_bytes, parallel.taken = 0, NULL
