/* Where the team's threads run, and whether the process's other threads are busy. Only Linux tells. */
#pragma once

#ifdef __linux__
#include <pthread.h>
#include <sched.h>
#include <time.h>

#define pk_current_cpu sched_getcpu

static inline void pk_leave_cpu(int cpu) {
    cpu_set_t allowed, others;
    if (cpu < 0 || sched_getcpu() != cpu || sched_getaffinity(0, sizeof allowed, &allowed)) return;
    others = allowed;
    CPU_CLR(cpu, &others);
    if (!sched_setaffinity(0, sizeof others, &others)) sched_setaffinity(0, sizeof allowed, &allowed);
}

static inline int pk_own_clock(void) {
    clockid_t clock;
    return pthread_getcpuclockid(pthread_self(), &clock) ? 0 : clock;
}

static inline double pk_cpu_seconds(int clock) {
    struct timespec t;
    return clock && !clock_gettime(clock, &t) ? t.tv_sec + 1e-9 * t.tv_nsec : 0;
}
#define pk_others_cpu_seconds() (pk_cpu_seconds(CLOCK_PROCESS_CPUTIME_ID) - pk_cpu_seconds(CLOCK_THREAD_CPUTIME_ID))
#else
#include <sched.h>
#define pk_current_cpu() -1
#define pk_leave_cpu(cpu) (void)(cpu)
#define pk_own_clock() 0
#define pk_cpu_seconds(clock) 0.0
#define pk_others_cpu_seconds() 0.0
#endif
