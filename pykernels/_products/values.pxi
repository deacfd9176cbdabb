# Part of a row as one vector. Common types are read where they lie.
from pykernels._chunks.access cimport BFLOAT16, FLOAT16, REAL, UINT8, Kind, likely, load_some
from pykernels._products.source cimport Row, Source
from pykernels._simd.simd cimport DOUBLE, LANES, load, real, vec

include "inputs.pxi"

cdef enum:
    MOST_LANES = 16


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


cdef inline vec load_values(
    const Source* x, Kind kind, const Row* row, Py_ssize_t first, Py_ssize_t left
) noexcept nogil:
    # `left` values remain, one at least. Lanes past them are zero.
    if likely(kind == REAL and left >= LANES):
        return load(row.data + first * sizeof(real))
    return load_converted(x, kind, row, first, min(left, <Py_ssize_t>LANES))
