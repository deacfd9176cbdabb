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
#define omp_get_num_threads() 1
#define omp_get_thread_limit() 1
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

enum { PK_ASKED = 1, PK_AVX2 = 2, PK_AVX_VNNI = 4, PK_AVX512 = 8, PK_AVX512_VBMI = 16, PK_AVX512_VNNI = 32 };

static inline int pk_all_set(unsigned word, unsigned bits) { return (word & bits) == bits; }

/* __builtin_cpu_supports reports nothing for a vendor that the compiler does not know, such as Hygon or Zhaoxin. */
static inline int pk_ask_cpu(void) {
    enum { saves_ymm = 0x06, saves_zmm = 0xe6, avx_vnni = 1 << 4, avx512_vbmi = 1 << 1, avx512_vnni = 1 << 11 };
    unsigned a, b, c, d, subleaves, saved, unused;
    if (!__get_cpuid(1, &a, &b, &c, &d) || !pk_all_set(c, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C)) return 0;
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(unused) : "c"(0)); /* the registers that the system saves */
    if (!pk_all_set(saved, saves_ymm) || !__get_cpuid_count(7, 0, &subleaves, &b, &c, &d) || !(b & bit_AVX2)) return 0;
    int found = PK_AVX2;
#ifdef __APPLE__
    saved |= saves_zmm; /* macOS turns these on at a thread's first use */
#endif
    if (pk_all_set(saved, saves_zmm) && pk_all_set(b, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL))
        found |= PK_AVX512 | (c & avx512_vbmi ? PK_AVX512_VBMI : 0) | (c & avx512_vnni ? PK_AVX512_VNNI : 0);
    if (subleaves && __get_cpuid_count(7, 1, &a, &b, &c, &d) && (a & avx_vnni)) found |= PK_AVX_VNNI;
    return found;
}

static inline int pk_cpu_has(int feature) {
    static int known; /* cpuid takes microseconds in a virtual machine */
    int found = __atomic_load_n(&known, __ATOMIC_RELAXED);
    if (!found) __atomic_store_n(&known, found = pk_ask_cpu() | PK_ASKED, __ATOMIC_RELAXED);
    return (found & feature) != 0;
}
#else
#define pk_cpu_has(feature) 0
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

#define pk_has_avx2() pk_cpu_has(PK_AVX2)
#define pk_has_avx_vnni() pk_cpu_has(PK_AVX_VNNI)
#ifdef PK_SIMDE /* a build for tests, whose avx512 target is made of AVX2 */
#define pk_has_avx512 pk_has_avx2
#else
#define pk_has_avx512() pk_cpu_has(PK_AVX512)
#endif
#define pk_has_avx512_vbmi() pk_cpu_has(PK_AVX512_VBMI)
#define pk_has_avx512_vnni() pk_cpu_has(PK_AVX512_VNNI)

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#include <sys/prctl.h>
static inline int pk_has_dotprod(void) { return getauxval(AT_HWCAP) >> 20 & 1; /* HWCAP_ASIMDDP */ }
static inline int pk_sve_bits(void) {
    int length = prctl(51 /* PR_SVE_GET_VL */, 0, 0, 0, 0);
    return length < 0 ? 0 : 8 * (length & 0xffff);
}
#else
#define pk_sve_bits() 0
#ifdef __ARM_FEATURE_DOTPROD /* part of the baseline, as on Apple's CPUs */
#define pk_has_dotprod() 1
#else
#define pk_has_dotprod() 0
#endif
#endif
