from pykernels._call.bind cimport Binder
from pykernels._call.call cimport Call, Operation
from pykernels._layers.made cimport Made


cdef class LayerFunction(Binder):
    cdef Binder declared  # it matches the arguments
    cdef Operation storing  # the output stage that only rounds

    cdef Call staged(self, Call given)
    cdef object lazy(self, Call given, described)
    cdef Call stored(self, Made made, Call given, dtype)
    cdef object as_operand(self, value, bint keeps_numbers)


cdef object type_of_out(out)
cdef bint asks_for_float64(Call given, dtype) except -1
