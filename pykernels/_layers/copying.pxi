# Filling a panel where no scale has to be chosen. Those that can meet an unfit value return whether they did.

cdef double HALF_OVERFLOW = 65520, BRAIN_OVERFLOW = (2 - 2.0**-8) * 2.0**127  # these round to infinity


cdef inline ivec to_brain(vec x) noexcept nogil:
    """Ties to even."""
    return (bits(x) + 0x7fff + (bits(x) >> 16 & 1)) >> 16


cdef bint narrow(Storage storage, const float* lanes, Py_ssize_t count, uint8_t* to) noexcept nogil:
    cdef vec early, late, most = splat(0)
    cdef Py_ssize_t i
    for i in range(0, count, 2):
        early, late = load(lanes + i * STRIP), load(lanes + (i + 1) * STRIP)
        most = larger(most, larger(absolute(early), absolute(late)))
        if storage == BRAIN:
            store(to + i * 2 * PANEL, from_bits(to_brain(early) | to_brain(late) << 16))
        else:
            store_half(to + i * 2 * PANEL, early)
            store_half(to + (i + 1) * 2 * PANEL, late)
    return max_lanes(most) >= (BRAIN_OVERFLOW if storage == BRAIN else HALF_OVERFLOW)


cdef bint copy_floats(const Panels* panels, const Source* source, Py_ssize_t top, Scratch* scratch) noexcept nogil:
    cdef Py_ssize_t first, count, row
    cdef uint8_t* to
    cdef bint unfit = False
    for first from 0 <= first < panels.inputs by PIECE:
        count = padded(min(<Py_ssize_t>PIECE, panels.inputs - first))
        for row from top <= row < top + PANEL by STRIP:
            to = lane_at(panels, row, first)
            if panels.storage == SINGLE:
                unfit |= read_strip(source, row, first, False, scratch, <char*>to, STEP_BYTES)
            else:
                unfit |= read_strip(source, row, first, True, scratch, <char*>scratch.lanes, 4 * STRIP)
                unfit |= narrow(panels.storage, scratch.lanes, count, to)
    return unfit


cdef bint copy_doubles(const Panels* panels, const Source* source, Py_ssize_t top, Scratch* scratch) noexcept nogil:
    cdef Py_ssize_t first, count, row, i
    cdef double* to
    cdef bint unfit = False
    for first from 0 <= first < panels.inputs by PIECE:
        count = min(<Py_ssize_t>PIECE, panels.inputs - first)
        for row in range(top, top + PANEL):
            if row < panels.outputs:
                gather(source, row, first, count, <char*>scratch.wide)
            else:
                memset(scratch.wide, 0, sizeof(scratch.wide))
            to = <double*>lane_at(panels, row, first)
            for i in range(padded(count)):
                to[i * PANEL] = scratch.wide[i]
                unfit |= not fabs(scratch.wide[i]) <= DBL_MAX
    return unfit


cdef void copy_bytes(const Panels* panels, const Source* source, Py_ssize_t top, Scratch* scratch) noexcept nogil:
    cdef uint32_t offset = 128 if source.element == INT8_CODE else 0  # adding it flips the top bit
    cdef ivec flip = isplat(offset * 0x01010101)
    cdef char* rows = <char*>scratch.rows
    cdef Py_ssize_t first, count, row, i
    cdef uint8_t* to
    for first from 0 <= first < panels.inputs by PIECE:
        count = min(<Py_ssize_t>PIECE, panels.inputs - first)
        for row from top <= row < top + PANEL by STRIP:
            for i in range(STRIP):
                if row + i < panels.outputs:
                    gather(source, row + i, first, count, rows + i * PIECE)
                else:
                    memset(rows + i * PIECE, 128 - offset, PIECE)
            for i from 0 <= i < count by 4 * STRIP:
                transpose4(<char*>(scratch.lanes + i), 4 * STRIP, rows + i, PIECE)
            to = lane_at(panels, row, first)
            for i in range(padded(count) // 4):
                store(to + i * STEP_BYTES, from_bits(bits(load(scratch.lanes + i * STRIP)) ^ flip))
    for row in range(top, top + PANEL):
        (<float*>panels.scale)[row], (<uint8_t*>panels.zero)[row] = 1, offset if row < panels.outputs else 128
        if source.scale and row < panels.outputs:
            (<float*>panels.scale)[row] = source.scale[row * source.by_row]
            (<uint8_t*>panels.zero)[row] = <uint8_t>(source.zero[row * source.by_row] + offset)
