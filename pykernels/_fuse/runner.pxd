cimport cython

from pykernels._call.call cimport Call, Operation


@cython.final
cdef class PassCall:
    cdef readonly Operation chain
    cdef readonly list sources, results, sums, dead
    cdef readonly tuple space
    cdef object axes, types
    cdef bint has_no_axes

    cpdef Call call(self, list values)
    cdef object out_from(self, list values)
    cpdef run(self, list values)


@cython.final
cdef class Runner:
    cdef readonly object schedule
    cdef readonly list passes, slots, shapes
    cdef readonly dict hazards

    cpdef list run(self, list operands, outs)


cpdef Runner runner_for(trace, tuple outputs, list operands, tuple asked, str mode)
