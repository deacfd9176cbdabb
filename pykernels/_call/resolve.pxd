cimport numpy as cnp

from pykernels._call.call cimport Call
from pykernels._call.program cimport Program
from pykernels._call.resolved cimport Resolved


cdef Program resolve(Call call, Resolved* resolved)
cdef tuple placed_operands(Call call, tuple operands)
cdef int type_code(cnp.dtype dtype) except -1
