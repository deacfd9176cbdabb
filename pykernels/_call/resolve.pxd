from pykernels._call.call cimport Call
from pykernels._call.program cimport Program
from pykernels._call.resolved cimport Resolved


cdef Program resolve(Call call, Resolved* resolved)
cdef tuple lined_up_operands(Call call, tuple operands)
