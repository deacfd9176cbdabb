cdef struct Shift:
    # One call's use of the team. Times are in seconds.
    int threads
    int cpu        # the calling thread's
    bint asleep    # the team probably has to be woken
    double start
    double own     # how long the calling thread worked on its shares

cdef int size_for(double nanoseconds) except -1
cdef int begin(Shift* shift, double nanoseconds, Py_ssize_t shares) except -1
cdef void end(const Shift* shift) noexcept
# Each thread calls these around its share.
cdef void clock_in(Shift* shift, int thread) noexcept nogil
cdef void clock_out(Shift* shift, int thread) noexcept nogil
