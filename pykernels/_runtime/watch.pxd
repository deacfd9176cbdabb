# How a task that may take long learns of Ctrl-C. Between tasks, `parallel_for` looks by itself.

cdef struct Watch:
    bint (*look)(Watch* watch) noexcept nogil


cdef inline bint is_interrupted(Watch* watch) noexcept nogil:
    # Any thread may ask, every few microseconds or less often. Once it is true, what the call computes is not used.
    return watch.look(watch)
