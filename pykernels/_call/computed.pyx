"""An operand that is never in memory as a whole, such as a layer's sums."""


cdef class Computed:
    """Its own driver makes it a tile at a time, and runs the call's program on each tile."""

    cdef int run(self, Routine routine, Work* work, uint64_t places) except -1:
        raise NotImplementedError

    cdef tuple describe(self, Routine routine, Work* work):
        raise NotImplementedError
