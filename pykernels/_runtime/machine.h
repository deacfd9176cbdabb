/* What the kernels need from the CPU, the clock and OpenMP. Compiled for the baseline, so it runs anywhere. */
#pragma once
#include <stdint.h>
#include <time.h>

#ifdef _OPENMP
#include <omp.h>
#define PK_OPENMP _OPENMP
#define pk_release_threads() omp_pause_resource_all(omp_pause_soft)
#else
#define PK_OPENMP 0
#define omp_get_max_threads() 1
#define omp_get_num_procs() 1
#define pk_release_threads() 0
#endif

static inline double pk_now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + 1e-9 * t.tv_nsec;
}

#if defined(__x86_64__)
#include <cpuid.h>
#define PK_MODE_DEFAULT 0x1f80
#define PK_MODE_FLUSH 0x9fc0
#define PK_MODE_CONTROL 0xffc0 /* the rest are sticky flags */
static inline uint64_t pk_get_mode(void) { uint32_t m; __asm__ volatile("stmxcsr %0" : "=m"(m)); return m; }
static inline void pk_set_mode(uint64_t mode) { uint32_t m = mode; __asm__ volatile("ldmxcsr %0" : : "m"(m) : "memory"); }

static inline int pk_has_avx2(void) {
    unsigned a, b, c = 0, d;
    __get_cpuid(1, &a, &b, &c, &d);
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && (c & bit_F16C);
}
static inline int pk_has_avx512(void) {
    return pk_has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw")
        && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}
#else
#define pk_has_avx2() 0
#define pk_has_avx512() 0
#define PK_MODE_DEFAULT 0
#define PK_MODE_FLUSH (1 << 24)
#define PK_MODE_CONTROL (~(uint64_t)0)
#if defined(__aarch64__)
static inline uint64_t pk_get_mode(void) { uint64_t m; __asm__ volatile("mrs %0, fpcr" : "=r"(m)); return m; }
static inline void pk_set_mode(uint64_t m) { __asm__ volatile("msr fpcr, %0" : : "r"(m) : "memory"); }
#else
#define pk_get_mode() 0
#define pk_set_mode(m) (void)(m)
#endif
#endif

#if defined(__aarch64__) && defined(__linux__)
#include <sys/prctl.h>
static inline int pk_sve_bits(void) {
    int length = prctl(51 /* PR_SVE_GET_VL */, 0, 0, 0, 0);
    return length < 0 ? 0 : 8 * (length & 0xffff);
}
#else
#define pk_sve_bits() 0
#endif
