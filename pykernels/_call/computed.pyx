"""An operand that is never in memory as a whole, such as a layer's sums."""


cdef class Computed:
    """Its own driver makes it a tile at a time, and runs the call's program on each tile."""

    cdef int drive(self, Stage* stage) except -1:
        """Returns the kernels' flags."""
        raise NotImplementedError
