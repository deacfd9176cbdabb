"""How many threads a call gets. docs/threads.md gives the rules; the state below changes under the GIL."""
cimport cython

from pykernels._runtime.machine cimport (
    OPENMP, now, omp_get_max_threads, omp_get_num_procs, omp_get_num_threads, omp_get_thread_limit, release_threads,
)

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
    THREAD_FROM_NS = 10000  # a team that is awake costs 2 to 6 microseconds a call
    MAX_CLOCKS = 1024

# OpenMP reads the variable when it loads, perhaps for another library. A value set after that has no effect.
cdef bint size_is_forced = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip() == str(omp_get_max_threads())
cdef int quota = max(1, int(min(cpu_quota(), 1 << 20)))
cdef int usable_cpus = 1
cdef double counted_at = -1

# Using the team has a price that depends on the moment. A call pays it only if the call, together with those that
# ran back to back before it, is at least this many seconds of work.
cdef double TO_WAKE = 5e-5     # it has been idle for AWAKE_FOR, so its threads have stopped spinning
cdef double TO_INTRUDE = 1e-2  # the cores are taken, and its spinning would slow whoever has them
cdef double AWAKE_FOR = 3e-4
# This process's other threads, such as OpenBLAS's, show in its CPU time. Other processes show when the team has lost
# DEBT seconds more than it gained. Either are assumed to stay for REST: a pool that the team has crowded out of its
# core uses little CPU time, so one quiet look proves nothing.
cdef double LOOK_EVERY = 2e-3, BUSY_CORES = 0.1, DEBT = 2e-2, REST = 0.2


@cython.final
cdef class Policy:
    """Whether the team is worth its price. It reads no clock, so that tests can tell it any history."""

    cdef double run_started, run_lapses, last_used, debt, rest_until
    cdef readonly long long team_calls  # those that ran on more than one thread

    def forget(self):
        """The next large call is like the process's first, which gets the team."""
        self.run_started = self.run_lapses = self.last_used = self.debt = self.rest_until = 0

    cpdef bint is_asleep(self, double time) noexcept:
        return time - self.last_used > AWAKE_FOR

    cpdef double add_to_run(self, double time, double seconds) noexcept:
        """The work of a call that starts now, together with those back to back before it."""
        if time > self.run_lapses:
            self.run_started = time
        return time - self.run_started + seconds

    cpdef double price(self, double time) noexcept:
        """The least work that gets the team."""
        if not self.last_used:
            return 0
        return TO_INTRUDE if time < self.rest_until else TO_WAKE if self.is_asleep(time) else 0

    cpdef void note_others(self, double time, double busy_cores, int spare_cores) noexcept:
        # Cores that the team leaves free may be as busy as they like.
        if busy_cores > BUSY_CORES + max(spare_cores, 0):
            self.rest_until = time + REST

    cpdef void note_call(self, double start, double finish, int threads, double own) noexcept:
        """`own` is how long the calling thread took for one share."""
        cdef double took = finish - start
        cdef double lost = took - own * threads  # against one thread
        self.run_lapses = finish + took / 4 + 2e-5
        if threads > 1:
            self.team_calls += 1
            self.last_used, self.debt = finish, min(max(self.debt + lost, 0), DEBT)
            if self.debt == DEBT:
                self.debt, self.run_started, self.rest_until = DEBT / 2, finish, finish + REST


cdef Policy policy = Policy()
POLICY = policy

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
    return within_limits(omp_get_num_procs())  # the CPUs of the affinity mask as it is now


cdef int within_limits(int cpus) noexcept:
    cdef int allowed = min(omp_get_max_threads(), omp_get_thread_limit())
    return allowed if size_is_forced else min(allowed, cpus, quota)


cdef int size_for(double nanoseconds) except -1:
    # One thread or the whole team: libgomp rebuilds its threads when the size changes.
    global usable_cpus, counted_at
    if nanoseconds < THREAD_FROM_NS or omp_get_max_threads() == 1:
        return 1
    if now() - counted_at > LOOK_EVERY:  # counting takes a system call
        usable_cpus, counted_at = omp_get_num_procs(), now()
    return within_limits(usable_cpus)


cdef void look_at_others(double time, int threads) noexcept:
    global looked_at, others_worked
    cdef double worked = 0
    cdef int thread
    for thread in range(1, min(threads, <int>MAX_CLOCKS)):
        worked -= cpu_seconds(clocks[thread])
    worked += others_cpu_seconds()
    policy.note_others(time, (worked - others_worked) / (time - looked_at), omp_get_num_procs() - threads)
    looked_at, others_worked = time, worked


cdef int begin(Team* team, double nanoseconds, Py_ssize_t shares) except -1:
    team.threads, team.granted, team.start, team.own = size_for(nanoseconds) if shares > 1 else 1, 1, 0, 0
    if team.threads == 1:
        return 0
    team.start = now()
    team.cpu, team.asleep = current_cpu(), policy.is_asleep(team.start)
    cdef double work = policy.add_to_run(team.start, 1e-9 * nanoseconds)
    if work < TO_INTRUDE and team.start - looked_at > LOOK_EVERY:
        look_at_others(team.start, team.threads)
    if work < policy.price(team.start):
        team.threads = 1
    return 0


cdef void end(const Team* team) noexcept:
    if team.start:
        policy.note_call(team.start, now(), team.granted, team.own)


# Linux often wakes a thread on its waker's CPU, where each of the two then spins through the other's turn, for
# milliseconds. So the caller gives way once, and a thread that finds itself there moves.

cdef void start_share(Team* team, int thread) noexcept nogil:
    if thread:
        leave_cpu(team.cpu)
        if thread < MAX_CLOCKS and clocks[thread] != own_clock():
            clocks[thread] = own_clock()
        return
    team.granted = omp_get_num_threads()  # fewer than asked with OMP_DYNAMIC, or inside another team
    if team.asleep:
        sched_yield()
    team.began = now()


cdef void finish_share(Team* team, int thread, double shares) noexcept nogil:
    if thread == 0:
        team.own += (now() - team.began) / shares
        if team.asleep:
            sched_yield()


def _release_threads():
    release_threads()


# A child has none of its parent's threads, and libgomp would wait for them forever.
os.register_at_fork(before=_release_threads)
