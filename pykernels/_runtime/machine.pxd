from libc.stdint cimport uint64_t


cdef extern from "machine.h" nogil:
    enum:
        OPENMP "PK_OPENMP"
    int omp_get_max_threads()
    int omp_get_num_procs()
    int omp_get_num_threads()
    int omp_get_thread_limit()
    int release_threads "pk_release_threads"()
    double now "pk_now"()

    # The calling thread's floating-point mode.
    const uint64_t MODE_DEFAULT "PK_MODE_DEFAULT"
    const uint64_t MODE_FLUSH "PK_MODE_FLUSH"
    const uint64_t MODE_CONTROL "PK_MODE_CONTROL"
    uint64_t get_mode "pk_get_mode"()
    void set_mode "pk_set_mode"(uint64_t mode)

    bint has_avx2 "pk_has_avx2"()
    bint has_avx512 "pk_has_avx512"()
    bint has_avx_vnni "pk_has_avx_vnni"()        # implies avx2
    bint has_avx512_vnni "pk_has_avx512_vnni"()  # implies avx512
    bint has_dotprod "pk_has_dotprod"()
    int sve_bits "pk_sve_bits"()


cdef inline void want_mode(uint64_t* mode, bint flush) noexcept nogil:
    # Every thread sets its own mode, so results do not depend on what other libraries left there.
    cdef uint64_t wanted = MODE_FLUSH if flush else MODE_DEFAULT
    if mode[0] & MODE_CONTROL != wanted:
        mode[0] = wanted | mode[0] & ~MODE_CONTROL
        set_mode(mode[0])


cdef inline void restore_mode(uint64_t mode) noexcept nogil:
    if get_mode() != mode:
        set_mode(mode)
