# The element types. A code is the type's index in NAMES of types.py. INT4 follows, which only packed weights have.

cdef enum:
    BOOL, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64, F16, F32, F64, BF16, INT4


cdef inline int item_size(int code) noexcept nogil:
    cdef const char* sizes = b"\1\1\2\4\10\1\2\4\10\2\4\10\2"
    return sizes[code]
