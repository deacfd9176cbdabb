# Calls shorter than this, by estimate, stay on the calling thread: waking a team costs a few microseconds.
cdef enum:
    THREAD_FROM_NS = 20000


cdef struct Shift:
    # One call's use of the team. Times are in seconds.
    int threads
    double start
    double own  # how long the calling thread worked on its share

cdef int size_for(double nanoseconds) except -1
cdef int begin(Shift* shift, double nanoseconds) except -1
cdef void end(const Shift* shift) noexcept
