"""How many threads a call gets. docs/threads.md gives the rules; the state below changes under the GIL."""
from pykernels._runtime.machine cimport OPENMP, now, omp_get_max_threads, omp_get_num_procs, release_threads

import os

from .quota import cpu_quota


cdef extern from "placement.h" nogil:
    int current_cpu "pk_current_cpu"()
    void leave_cpu "pk_leave_cpu"(int cpu)          # if the calling thread is on it; its affinity stays as it was
    int own_clock "pk_own_clock"()
    double cpu_seconds "pk_cpu_seconds"(int clock)  # 0 for a thread that has ended
    double others_cpu_seconds "pk_others_cpu_seconds"()
    int sched_yield()

OPENMP_VERSION = OPENMP

cdef enum:
    THREAD_FROM_NS = 10000  # a team that is awake costs about 2 microseconds a call
    MAX_CLOCKS = 1024

cdef bint size_is_forced = bool(os.environ.get("OMP_NUM_THREADS"))
cdef int quota = max(1, int(min(cpu_quota(), 1 << 20)))

# Using the team has a price that depends on the moment. A call pays it only if the call, together with those that
# ran back to back before it, is at least this many seconds of work.
cdef double TO_WAKE = 5e-5     # it has been idle for AWAKE_FOR, so its threads have stopped spinning
cdef double TO_INTRUDE = 1e-2  # the cores are taken, and its spinning would slow whoever has them
cdef double AWAKE_FOR = 3e-4
# This process's other threads, such as OpenBLAS's, show in its CPU time. Other processes show when the team has lost
# DEBT seconds more than it gained. Either are assumed to stay for REST: a pool that the team has crowded out of its
# core uses little CPU time, so one quiet look proves nothing.
cdef double LOOK_EVERY = 2e-3, BUSY_CORES = 0.1, DEBT = 2e-2, REST = 0.2

cdef double run_started = 0, run_lapses = 0, last_used = 0, debt = 0, rest_until = 0
cdef double looked_at = now(), others_worked = others_cpu_seconds()
cdef int[MAX_CLOCKS] clocks  # of the team's threads; each writes its own


cpdef int get_num_threads() except -1:
    """How many threads a large call may use. `threadpoolctl` and `OMP_NUM_THREADS` set it.

    Returns
    -------
    A number, 1 or more.

    Examples
    --------
    >>> with threadpoolctl.threadpool_limits(1):
    ...     pk.get_num_threads()
    1
    """
    # OpenMP counts the CPUs of the affinity mask as it is now.
    return omp_get_max_threads() if size_is_forced else min(omp_get_max_threads(), omp_get_num_procs(), quota)


cdef int size_for(double nanoseconds) except -1:
    # One thread or the whole team: libgomp rebuilds its threads when the size changes.
    if nanoseconds < THREAD_FROM_NS or omp_get_max_threads() == 1:
        return 1
    return get_num_threads()


cdef void look_at_others(double time, int threads) noexcept:
    global looked_at, others_worked, rest_until
    cdef double worked = 0
    cdef int thread
    for thread in range(1, min(threads, <int>MAX_CLOCKS)):
        worked -= cpu_seconds(clocks[thread])
    worked += others_cpu_seconds()
    # Cores that the team leaves free may be as busy as they like.
    if worked - others_worked > (time - looked_at) * (BUSY_CORES + max(omp_get_num_procs() - threads, 0)):
        rest_until = time + REST
    looked_at, others_worked = time, worked


cdef int begin(Team* team, double nanoseconds, Py_ssize_t shares) except -1:
    global run_started
    team.threads, team.start, team.own = size_for(nanoseconds) if shares > 1 else 1, 0, 0
    if team.threads == 1:
        return 0
    team.start = now()
    team.cpu, team.asleep = current_cpu(), team.start - last_used > AWAKE_FOR
    if team.start > run_lapses:
        run_started = team.start
    cdef double work = team.start - run_started + 1e-9 * nanoseconds
    if work < TO_INTRUDE and team.start - looked_at > LOOK_EVERY:
        look_at_others(team.start, team.threads)
    cdef double price = TO_INTRUDE if team.start < rest_until else TO_WAKE if team.asleep else 0
    if work < price and last_used:  # the first large call starts the team
        team.threads = 1
    return 0


cdef void end(const Team* team) noexcept:
    global debt, rest_until, run_started, run_lapses, last_used
    if team.start == 0:
        return
    cdef double finish = now(), took = finish - team.start
    cdef double lost = took - team.own * team.threads  # against one thread
    run_lapses = finish + took / 4 + 2e-5
    if team.threads > 1:
        last_used, debt = finish, min(max(debt + lost, 0), DEBT)
        if debt == DEBT:
            debt, run_started, rest_until = DEBT / 2, finish, finish + REST


# Linux often wakes a thread on its waker's CPU, where each of the two then spins through the other's turn, for
# milliseconds. So the caller gives way once, and a thread that finds itself there moves.

cdef void start_share(Team* team, int thread) noexcept nogil:
    if thread:
        leave_cpu(team.cpu)
        if thread < MAX_CLOCKS and clocks[thread] != own_clock():
            clocks[thread] = own_clock()
        return
    if team.asleep:
        sched_yield()
    team.own -= now()


cdef void finish_share(Team* team, int thread) noexcept nogil:
    if thread == 0:
        team.own += now()
        if team.asleep:
            sched_yield()


def _release_threads():
    release_threads()


# A child has none of its parent's threads, and libgomp would wait for them forever.
os.register_at_fork(before=_release_threads)
