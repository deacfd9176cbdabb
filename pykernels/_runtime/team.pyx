"""How many threads a call gets. Everything here runs under the GIL."""
from pykernels._runtime.machine cimport OPENMP, now, omp_get_max_threads, omp_get_num_procs, release_threads

import os

from .quota import cpu_quota

OPENMP_VERSION = OPENMP

cdef bint size_is_forced = bool(os.environ.get("OMP_NUM_THREADS"))
cdef int quota = max(1, int(min(cpu_quota(), 1 << 20)))

# Another pool's spinning threads, such as OpenBLAS's after a matmul, make the team start late, and then the
# team's own spinning slows that pool. So a late team is rested for many times the delay that it caused. It is
# tried again sooner once kernels have run back to back for a while, since nothing else is running then.
cdef double LATE = 2e-4
cdef double REST_PER_DELAY = 100, LONGEST_REST = 2, RETRY_PER_DELAY = 4
cdef double delay = 0, rest_until = 0, run_started = 0, run_lapses = 0


cpdef int get_num_threads() except -1:
    """How many threads a large call may use."""
    # OpenMP counts the CPUs of the affinity mask as it is now.
    return omp_get_max_threads() if size_is_forced else min(omp_get_max_threads(), omp_get_num_procs(), quota)


cdef int size_for(double nanoseconds) except -1:
    # One thread or the whole team: libgomp rebuilds its threads when the size changes.
    if nanoseconds < THREAD_FROM_NS or omp_get_max_threads() == 1:
        return 1
    return get_num_threads()


cdef int begin(Shift* shift, double nanoseconds) except -1:
    global run_started
    shift.threads, shift.start, shift.own = size_for(nanoseconds), 0, 0
    if shift.threads > 1:
        shift.start = now()
        if shift.start > run_lapses:
            run_started = shift.start
        if shift.start < rest_until and shift.start - run_started + 1e-9 * nanoseconds < RETRY_PER_DELAY * delay:
            shift.threads = 1
    return 0


cdef void end(const Shift* shift) noexcept:
    global delay, rest_until, run_started, run_lapses
    if shift.start == 0:
        return
    cdef double finish = now(), took = finish - shift.start
    cdef double lost = took - shift.own * shift.threads
    run_lapses = finish + took / 4 + 2e-5
    if shift.threads > 1 and lost > LATE:
        delay, run_started = lost, finish
        rest_until = finish + min(REST_PER_DELAY * lost, LONGEST_REST)


def _release_threads():
    release_threads()


# A child has none of its parent's threads, and libgomp would wait for them forever.
os.register_at_fork(before=_release_threads)
