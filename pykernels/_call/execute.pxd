cimport numpy as cnp

from pykernels._call.call cimport Call, Operation
from pykernels._call.program cimport Program
from pykernels._call.resolved cimport Resolved


cdef class TileOperation(Operation):
    pass
