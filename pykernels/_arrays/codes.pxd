# Each type's place in NAMES of types.py.

cdef enum:
    BOOL_CODE, INT8_CODE, INT16_CODE, INT32_CODE, INT64_CODE, UINT8_CODE, UINT16_CODE, UINT32_CODE, UINT64_CODE
    FLOAT16_CODE, FLOAT32_CODE, FLOAT64_CODE, BFLOAT16_CODE


cdef inline int size_of_code(int code) noexcept nogil:
    return b"\1\1\2\4\10\1\2\4\10\2\4\10\2"[code]


cdef inline bint exceeds_float32(int code) noexcept nogil:
    return size_of_code(code) > 2 and code != FLOAT32_CODE
