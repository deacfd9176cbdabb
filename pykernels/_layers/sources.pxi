# Reading weights of any type and layout, a piece at a time.

cdef enum:
    PIECE = 256  # inputs


cdef struct Source:
    Py_ssize_t outputs
    Py_ssize_t inputs
    const Panels* packed  # if not NULL, the rest is unused
    const char* data
    Py_ssize_t row_stride
    Py_ssize_t column_stride
    int element
    int size
    bint swapped
    const float* scale    # NULL unless it is quantized
    const int64_t* zero
    bint by_row           # whether each row has its own scale and zero
    bint by_column


cdef struct Scratch:
    float lanes[PIECE * STRIP]  # [input][lane]
    float rows[STRIP * PIECE]   # [lane][input]
    double wide[PIECE]
    uint64_t raw[PIECE]


ctypedef fused Number:
    int8_t
    int16_t
    int32_t
    uint8_t
    uint16_t
    uint32_t


cdef inline void copy_items(char* to, const char* item, Py_ssize_t stride, Py_ssize_t count, int size) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        memcpy(to + i * size, item + i * stride, size)


cdef void gather(const Source* source, Py_ssize_t row, Py_ssize_t first, Py_ssize_t count, char* to) noexcept nogil:
    """The elements side by side in native order, padded with zeros."""
    cdef Py_ssize_t i, j, stride = source.column_stride, size = source.size
    cdef const char* item = source.data + row * source.row_stride + first * stride
    if source.swapped:
        for j in range(size):
            for i in range(count):
                to[i * size + j] = item[i * stride + size - 1 - j]
    elif stride == size:
        memcpy(to, item, count * size)
    elif size == 1:  # a constant size makes each copy one instruction
        copy_items(to, item, stride, count, 1)
    elif size == 2:
        copy_items(to, item, stride, count, 2)
    elif size == 4:
        copy_items(to, item, stride, count, 4)
    else:
        copy_items(to, item, stride, count, 8)
    memset(to + count * size, 0, (padded(count) - count) * size)


cdef inline void widen(Number* items, Py_ssize_t count, double* out) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        out[i] = items[i]


cdef inline double sticky(uint64_t size) noexcept nogil:
    """Bits that a double lacks leave a trace in a higher one, so that the next rounding is the only one."""
    return <double>((size >> 11 | (size & 2047 != 0)) << 11 if size >> 53 else size)


cdef void read_integers(int element, uint64_t* raw, Py_ssize_t count, double* out) noexcept nogil:
    cdef Py_ssize_t i
    if element == INT8_CODE:
        widen(<int8_t*>raw, count, out)
    elif element == INT16_CODE:
        widen(<int16_t*>raw, count, out)
    elif element == INT32_CODE:
        widen(<int32_t*>raw, count, out)
    elif element == UINT8_CODE:
        widen(<uint8_t*>raw, count, out)
    elif element == UINT16_CODE:
        widen(<uint16_t*>raw, count, out)
    elif element == UINT32_CODE:
        widen(<uint32_t*>raw, count, out)
    elif element == BOOL_CODE:
        for i in range(count):
            out[i] = (<uint8_t*>raw)[i] != 0
    else:
        for i in range(count):
            out[i] = -sticky(~raw[i] + 1) if element == INT64_CODE and raw[i] >> 63 else sticky(raw[i])


cdef void read_wide(
    const Source* source, Py_ssize_t row, Py_ssize_t first, Py_ssize_t count, Scratch* scratch
) noexcept nogil:
    """Real values into `scratch.wide`, of any source but an array of float32 or narrower floats."""
    cdef double* out = scratch.wide
    cdef Py_ssize_t i, channel
    if source.packed:
        unpack(source.packed, row, first, count, out)
    elif source.element == FLOAT64_CODE:
        gather(source, row, first, count, <char*>out)
    else:
        gather(source, row, first, count, <char*>scratch.raw)
        read_integers(source.element, scratch.raw, count, out)
        if source.scale:
            for i in range(count):
                channel = first + i if source.by_column else row * source.by_row
                out[i] = (out[i] - source.zero[channel]) * source.scale[channel]


cdef inline float rounded_to_odd(double value) noexcept nogil:
    """Rounding this to a narrower type gives what rounding `value` would."""
    cdef float near = <float>value
    cdef uint32_t word = 0
    memcpy(&word, &near, 4)
    word = (word - (fabs(near) > fabs(value))) | (near != value)
    memcpy(&near, &word, 4)
    return near


cdef void read_floats(
    const Source* source, Py_ssize_t row, Py_ssize_t first, Py_ssize_t count, bint to_odd, Scratch* scratch, float* out
) noexcept nogil:
    """Real values, padded with zeros."""
    cdef uint16_t* halves = <uint16_t*>scratch.raw
    cdef Py_ssize_t i
    if row >= source.outputs:
        memset(out, 0, padded(count) * 4)
    elif source.element == FLOAT32_CODE:
        gather(source, row, first, count, <char*>out)
    elif source.element == FLOAT16_CODE or source.element == BFLOAT16_CODE:
        gather(source, row, first, count, <char*>halves)
        for i from 0 <= i < padded(count) by STRIP:
            if source.element == FLOAT16_CODE:
                store(out + i, load_half(halves + i))
            else:
                store(out + i, from_bits(widen_u16(halves + i) << 16))
    else:
        read_wide(source, row, first, count, scratch)
        for i in range(count):
            out[i] = rounded_to_odd(scratch.wide[i]) if to_odd else <float>scratch.wide[i]
        memset(out + count, 0, (padded(count) - count) * 4)


cdef inline ivec fault(const char* floats) noexcept nogil:
    """Zero where they are finite, and NaN's bits elsewhere."""
    return bits(load(floats) - load(floats))


cdef bint read_strip(
    const Source* source, Py_ssize_t row, Py_ssize_t first, bint to_odd, Scratch* scratch, char* to, Py_ssize_t pitch
) noexcept nogil:
    """A piece of a strip as one vector for each input, `pitch` bytes apart. Returns whether it has NaN or inf."""
    cdef Py_ssize_t i, count = min(<Py_ssize_t>PIECE, source.inputs - first), whole = padded(count)
    cdef Py_ssize_t row_stride = source.row_stride, column_stride = source.column_stride
    cdef const char* corner = source.data + row * row_stride + first * column_stride
    cdef const char* item
    cdef ivec faults = isplat(0)
    if not (
        source.element == FLOAT32_CODE and not source.swapped and count == whole and row + STRIP <= source.outputs
        and (column_stride == 4 or row_stride == 4)
    ):
        for i in range(STRIP):
            read_floats(source, row + i, first, count, to_odd, scratch, scratch.rows + i * PIECE)
        corner, row_stride, column_stride = <const char*>scratch.rows, 4 * PIECE, 4
    if column_stride == 4:
        for i from 0 <= i < whole by STRIP:
            item = corner + 4 * i
            faults |= fault(item) | fault(item + row_stride)
            faults |= fault(item + 2 * row_stride) | fault(item + 3 * row_stride)
            transpose4(to + i * pitch, pitch, item, row_stride)
    else:
        for i in range(whole):
            item = corner + i * column_stride
            faults |= fault(item)
            store(to + i * pitch, load(item))
    return any_lane(not_equal(from_bits(faults), splat(0)))
