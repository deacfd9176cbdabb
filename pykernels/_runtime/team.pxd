cdef struct Team:
    # One call's use of the team. Times are in seconds.
    int threads
    int granted    # how many of them OpenMP gave
    int cpu        # the calling thread's
    bint asleep    # the team probably has to be woken
    double start
    double own     # how long the calling thread worked, for each share that it did
    double began

cdef int size_for(double nanoseconds) except -1
cdef int begin(Team* team, double nanoseconds, Py_ssize_t shares) except -1
cdef void end(const Team* team) noexcept
# Each thread calls these around its work. `shares` is how much it did: 1 is an equal part.
cdef void start_share(Team* team, int thread) noexcept nogil
cdef void finish_share(Team* team, int thread, double shares) noexcept nogil
