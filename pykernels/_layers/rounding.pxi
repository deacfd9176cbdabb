# Rounding a strip to 8 or 4 bits. A group is read several times, so one of any length needs only a piece of scratch.

cdef enum:
    TRIALS = 10
    SHORT_TRIALS = 7  # the rest seldom win in a group of one block

# How many steps from zero a group's largest weight may be put. Over 8 it is clipped, which gives the rest finer steps.
cdef float[TRIALS] REACHES = [8, 7, 7.35, 7.7, 8.3, 8.65, 9.1, 6.5, 10, 11.5]
cdef double ROUNDER = 1.5 * 2.0**23  # adding it leaves a whole number in a float's low bits
cdef double LARGEST_NIBBLE_SCALE = (2 - 2.0**-7) * 2.0**124  # a bfloat16, and eight steps of it are finite


cdef struct Strip:
    const Source* source
    Scratch* scratch
    Py_ssize_t row
    Py_ssize_t first  # the input at which the piece in scratch starts
    bint unfit


cdef inline const float* block_at(Strip* strip, Py_ssize_t start) noexcept nogil:
    if not strip.first <= start < strip.first + PIECE:
        strip.first = start
        strip.unfit |= read_strip(
            strip.source, strip.row, start, False, strip.scratch, <char*>strip.scratch.lanes, 4 * STRIP
        )
    return strip.scratch.lanes + (start - strip.first) * STRIP


cdef inline vec one_for_zero(vec x) noexcept nogil:
    return select(equal(x, splat(0)), splat(1), x)


cdef vec extreme_of(Strip* strip, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    """The weight furthest from zero, with its sign."""
    cdef vec x, least = splat(0), most = splat(0)
    cdef const float* block
    cdef Py_ssize_t start, i
    for start from first <= start < stop by BLOCK:
        block = block_at(strip, start)
        for i in range(min(<Py_ssize_t>BLOCK, stop - start)):
            x = load(block + i * STRIP)
            least, most = smaller(least, x), larger(most, x)
    return select(less(most, -least), least, most)


cdef vec byte_scale(vec size) noexcept nogil:
    cdef vec scale = size / splat(127), reach = scale * splat(127)
    # A subnormal scale can fall short by many steps, and 127 of the largest would overflow.
    cdef vec raised = select(less(reach, size), from_bits(bits(scale) + 1), scale)
    scale = select(less(scale, splat(FLT_MIN)), raised, scale)
    return select(less(splat(FLT_MAX), reach), from_bits(bits(scale) - 1), scale)


cdef inline vec nibble_steps(vec x) noexcept nogil:
    return smaller(larger(x, splat(-8)), splat(7)) + splat(ROUNDER) - splat(ROUNDER)


cdef vec nibble_scale(Strip* strip, Py_ssize_t first, Py_ssize_t stop, vec unit, bint is_brain) noexcept nogil:
    """Rounds at each reach, refits the scale by least squares, and keeps the one that loses least as it is stored.

    The sums count in `unit`, the size of the extreme weight, so that they neither overflow nor underflow.
    """
    cdef vec[TRIALS] products, squares
    cdef vec[BLOCK] values
    cdef vec reach, early, late, product, square, scale, gain, fitted
    cdef vec best = splat(0), best_gain = splat(0), limit = splat(LARGEST_NIBBLE_SCALE)
    cdef const float* block
    cdef Py_ssize_t start, count, trial, i, trials = TRIALS if stop - first > BLOCK else SHORT_TRIALS
    for trial in range(trials):
        products[trial] = squares[trial] = splat(0)
    for start from first <= start < stop by BLOCK:
        block, count = block_at(strip, start), min(<Py_ssize_t>BLOCK, stop - start)
        for i in range(count):
            values[i] = load(block + i * STRIP) / unit
        for trial in range(trials):
            reach, product, square = splat(REACHES[trial]), splat(0), splat(0)
            for i in range(0, count, 2):  # in pairs, which halves the chain of additions
                early, late = nibble_steps(values[i] * reach), nibble_steps(values[i + 1] * reach)
                product += early * values[i] + late * values[i + 1]
                square += early * early + late * late
            products[trial] += product
            squares[trial] += square
    for trial in range(trials):
        scale = smaller(limit, larger(-limit, products[trial] / one_for_zero(squares[trial]) * unit))
        if is_brain:
            scale = from_bits(to_brain(scale) << 16)
        fitted = scale / unit
        gain = fitted * (products[trial] + products[trial] - fitted * squares[trial])  # how far the squared error falls
        best, best_gain = select(less(best_gain, gain), scale, best), larger(gain, best_gain)
    return best


cdef inline ivec stored(const float* at, vec scale, double least, double most, vec rounder) noexcept nogil:
    return bits(smaller(larger(load(at) / scale, splat(least)), splat(most)) + rounder) & 255


cdef void write_group(const Panels* panels, Strip* strip, Py_ssize_t first, Py_ssize_t stop, vec scale) noexcept nogil:
    cdef vec rounder = splat(ROUNDER + middle(panels))
    cdef uint8_t* to = lane_at(panels, strip.row, first)
    cdef const float* block
    cdef Py_ssize_t start, j
    cdef ivec early, late
    for start from first <= start < stop by INPUT_MULTIPLE:
        block, early, late = block_at(strip, start), isplat(0), isplat(0)
        if panels.storage == BYTES:
            for j in range(3, -1, -1):
                early = early << 8 | stored(block + j * STRIP, scale, -127, 127, rounder)
                late = late << 8 | stored(block + (j + 4) * STRIP, scale, -127, 127, rounder)
            store(to, from_bits(early))
            store(to + STEP_BYTES, from_bits(late))
            to += 2 * STEP_BYTES
        else:
            for j in range(3, -1, -1):
                early = early << 8 | stored(block + j * STRIP, scale, -8, 7, rounder)
                late = late << 8 | stored(block + (j + 4) * STRIP, scale, -8, 7, rounder)
            store(to, from_bits(early | late << 4))
            to += STEP_BYTES


cdef bint round_strip(const Panels* panels, const Source* source, Py_ssize_t row, Scratch* scratch) noexcept nogil:
    """Returns whether some weight is not finite."""
    cdef Strip strip = Strip(source, scratch, row, -PIECE, False)
    cdef Py_ssize_t stop, first = 0, inputs = padded(panels.inputs)
    cdef float* row_scales = <float*>panels.scale + row
    cdef vec extreme, scale
    store(row_scales, splat(1))
    memset(<uint8_t*>panels.zero + row, middle(panels), STRIP)
    while first < inputs:
        stop = min(first + panels.group, inputs) if panels.group else inputs
        extreme = extreme_of(&strip, first, stop)
        if panels.storage == BYTES:
            scale = byte_scale(absolute(extreme))
        elif panels.group:  # the sign puts the extreme on the side that has eight steps
            scale = nibble_scale(&strip, first, stop, one_for_zero(-extreme), True)
        else:  # an output's scale is positive, as in a QuantType
            scale = nibble_scale(&strip, first, stop, one_for_zero(absolute(extreme)), False)
        write_group(panels, &strip, first, stop, one_for_zero(scale))
        if not panels.group:
            store(row_scales, one_for_zero(scale))
        elif panels.storage == BYTES:
            store(group_scale_at(panels, row, first), scale)
        else:
            narrow16(group_scale_at(panels, row, first), bits(scale) >> 16)
        first = stop
    return strip.unfit
