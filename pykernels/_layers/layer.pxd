from pykernels._call.bind cimport Binder
from pykernels._call.call cimport Call


cdef class LayerFunction(Binder):
    cdef Binder declared  # it matches the arguments

    cdef Call staged(self, Call given)
    cdef object lazy(self, Call given, described)
    cdef object as_operand(self, value, bint keeps_numbers)


cdef object type_of_out(out)
cdef bint asks_for_float64(Call given, dtype) except -1
