from libc.stdint cimport uint64_t


cdef extern from "machine.h" nogil:
    enum:
        OPENMP "PK_OPENMP"
    int omp_get_max_threads()
    int omp_get_num_procs()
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
    int sve_bits "pk_sve_bits"()
