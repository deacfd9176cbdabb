# Part of a row as one vector. Common types are read where they lie.
from pykernels._arrays.codes cimport BFLOAT16_CODE, FLOAT16_CODE, FLOAT32_CODE, FLOAT64_CODE, UINT8_CODE
from pykernels._chunks.access cimport BFLOAT16, FLOAT16, NOTHING, REAL, UINT8, Kind, likely, load_some
from pykernels._products.source cimport Row, Source
from pykernels._simd.simd cimport DOUBLE, LANES, load, real, vec

include "inputs.pxi"

cdef enum:
    MOST_LANES = 16


cdef inline Kind kind_in_place(const Source* x) noexcept nogil:
    # NOTHING if its rows need `read_reals`.
    if x.scales or x.swapped or not x.aligned or x.strides[x.ndim - 1] != size_of_code(x.code):
        return NOTHING
    if DOUBLE or x.code == FLOAT32_CODE:
        return REAL if x.code == (FLOAT64_CODE if DOUBLE else FLOAT32_CODE) else NOTHING
    if x.code == UINT8_CODE:
        return UINT8
    return FLOAT16 if x.code == FLOAT16_CODE else BFLOAT16 if x.code == BFLOAT16_CODE else NOTHING


cdef vec load_converted(const Source* x, Kind kind, const Row* row, Py_ssize_t first, int count) noexcept nogil:
    cdef real[MOST_LANES] values
    if kind == REAL:
        return load_some(REAL, row.data + first * sizeof(real), count)
    if not DOUBLE and kind == FLOAT16:
        return load_some(FLOAT16, row.data + first * 2, count)
    if not DOUBLE and kind == BFLOAT16:
        return load_some(BFLOAT16, row.data + first * 2, count)
    if not DOUBLE and kind == UINT8:
        return load_some(UINT8, row.data + first, count)
    read_reals(x, row, first, count, LANES, values)
    return load(values)


cdef inline vec load_values(const Source* x, Kind kind, const Row* row, Py_ssize_t first, Py_ssize_t left) noexcept nogil:
    # `left` values remain, one at least. Lanes past them are zero.
    if likely(kind == REAL and left >= LANES):
        return load(row.data + first * sizeof(real))
    return load_converted(x, kind, row, first, min(left, <Py_ssize_t>LANES))
