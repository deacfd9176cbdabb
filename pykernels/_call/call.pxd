cimport cython
from libc.stdint cimport uint8_t, uint64_t


cdef enum Fit:  # in the order of arguments.Fits
    BROADCAST, WITHIN, SAME, ALONG, PER_LINE, OWN, ROWS, COMPUTED, MADE

cdef enum:
    MAX_SPECIAL = 48


cdef struct Role:
    # What each call needs of an `Argument`.
    Fit fit
    uint64_t anchor
    bint has_own_axis
    bint is_strong  # a Python number counts as an array
    bint is_like_result
    bint is_read_again
    bint is_weights
    # The last Python float that it got, which is mostly its default, and what resolving made of that.
    double last_float
    uint8_t last_code, last_special
    int specials
    double special[MAX_SPECIAL]


cdef class Operation:
    cdef readonly tuple operands, per_line
    cdef readonly bint reduces
    cdef readonly int accumulator
    cdef public object innermost_axis
    cdef int count, results
    cdef int weights_at         # the operand that is packed weights, or -1
    cdef bint has_fits          # some operand does not simply broadcast
    cdef uint64_t line_results  # `per_line`, as bits
    cdef Role* roles
    cdef tuple spans
    cdef uint64_t serial
    cdef object last_program
    cdef dict result_shapes     # of a layer, by its operands' shapes

    cdef object run(self, Call call)
    cdef object describe(self, Call call)
    cdef tuple line_up(self, Call call, tuple operands)


@cython.final
cdef class Call:
    cdef readonly Operation operation
    cdef readonly tuple operands
    cdef readonly object out, dtype, axis
    cdef readonly bint keepdims, is_lined_up
    cdef list held

    cpdef object run(self)
    cdef object hold(self, value)
    cdef object through_frontend(self, bint describing)


cdef class Deferred:
    cdef object take(self, Call call)


cdef Call new_call(Operation operation, tuple operands, out, dtype)
cdef int set_special(Role* role, tuple special) except -1
