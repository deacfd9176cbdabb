# What an integer panel needs once its weights and scales are in place.


cdef void clear_padding(const Panels* panels, Py_ssize_t top) noexcept nogil:
    cdef Py_ssize_t column, lane
    cdef uint8_t* byte
    cdef uint8_t kept
    for column in range(panels.inputs, padded(panels.inputs)):
        byte = lane_at(panels, top, column) + column % 4
        kept = 0 if panels.storage == BYTES else 0x0f if column & 4 else 0xf0
        for lane in range(PANEL):
            byte[4 * lane] &= kept


cdef inline ivec block_sum(Storage storage, const uint8_t* lanes, Py_ssize_t steps) noexcept nogil:
    """Each lane's sum of stored numbers. Within a block, 16 bits hold it."""
    cdef ivec word, sums = isplat(0)
    cdef Py_ssize_t step
    for step in range(steps):
        word = bits(load(lanes + step * STEP_BYTES))
        if storage == NIBBLES:
            word = (word & 0x0f0f0f0f) + (word >> 4 & 0x0f0f0f0f)
        sums += (word & 0x00ff00ff) + (word >> 8 & 0x00ff00ff)
    return (sums & 0xffff) + (sums >> 16)


cdef void add_totals(const Panels* panels, Py_ssize_t top) noexcept nogil:
    cdef double* total = <double*>panels.total + top
    cdef const uint8_t* lanes
    cdef int32_t[PANEL] sums
    cdef Py_ssize_t start, count, steps
    cdef int lane
    clear_padding(panels, top)
    if panels.group:
        return
    memset(total, 0, PANEL * sizeof(double))
    for start from 0 <= start < panels.inputs by BLOCK:
        count, lanes = min(<Py_ssize_t>BLOCK, panels.inputs - start), lane_at(panels, top, start)
        steps = padded(count) // inputs_a_step(panels.storage)
        for lane from 0 <= lane < PANEL by STRIP:
            store(&sums[lane], from_bits(block_sum(panels.storage, lanes + 4 * lane, steps)))
        for lane in range(PANEL):
            total[lane] += sums[lane] - count * panels.zero[top + lane]


cdef bint has_zero_points(const Panels* panels) noexcept nogil:
    cdef Py_ssize_t row
    for row in range(panels.outputs if is_integer(panels) else 0):
        if panels.zero[row] != middle(panels):
            return True
    return False
