# The real values of a packed row.

ctypedef fused Real:
    float
    double


cdef void unpack_floats(const Panels* panels, const uint8_t* lane, Py_ssize_t count, Real* out) noexcept nogil:
    cdef uint16_t[STRIP] halves
    cdef float[STRIP] values
    cdef Py_ssize_t i, j
    if panels.storage == SINGLE:
        for i in range(count):
            out[i] = (<const float*>lane)[i * PANEL]
    elif panels.storage == DOUBLE:
        for i in range(count):
            out[i] = <Real>(<const double*>lane)[i * PANEL]
    elif panels.storage == BRAIN:
        for i in range(count):
            out[i] = from_brain((<const uint16_t*>lane)[(i >> 1) * 2 * PANEL + (i & 1)])
    else:
        for i from 0 <= i < count by STRIP:
            for j in range(STRIP):
                halves[j] = (<const uint16_t*>lane)[(i + j) * PANEL]
            store(values, load_half(halves))
            for j in range(min(<Py_ssize_t>STRIP, count - i)):
                out[i + j] = values[j]


cdef void unpack(const Panels* panels, Py_ssize_t row, Py_ssize_t first, Py_ssize_t count, Real* out) noexcept nogil:
    """`first` is the start of a block."""
    cdef const uint8_t* lane = lane_at(panels, row, first)
    cdef Py_ssize_t start, i
    cdef Real scale
    cdef int zero
    if not is_integer(panels):
        unpack_floats(panels, lane, count, out)
        return
    scale, zero = panels.scale[row], panels.zero[row]
    for start from 0 <= start < count by BLOCK:
        if panels.group:
            scale = group_scale(panels, group_scale_at(panels, row, first + start), 0)
        if panels.storage == BYTES:
            for i in range(start, min(start + BLOCK, count)):
                out[i] = (lane[(i >> 2) * STEP_BYTES + (i & 3)] - zero) * scale
        else:
            for i in range(start, min(start + BLOCK, count)):
                out[i] = ((lane[(i >> 3) * STEP_BYTES + (i & 3)] >> (i & 4) & 15) - zero) * scale
