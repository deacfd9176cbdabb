# Softmax of whole lines in one kernel, and mostly without a pass for the maximum.
#
# A term is 2^(c x + LIFT - k), where c is the scale times log2(e), and k is any whole number that keeps the line's
# total in range. A power of two changes no bit of the result, so k is first guessed from the line's first entry.
from libc.math cimport INFINITY

from pykernels._kernels.chunks.access cimport REAL, load_some, prefetch_ahead, store_some, unlikely
from pykernels._kernels.chunks.call cimport KernelCall
from pykernels._kernels.chunks.reduce cimport BLOCK, Sum, close_block, empty_sum, settle
from pykernels._kernels.math.constants cimport by_width, clamp, power_of_two, rounder
from pykernels._kernels.math.exponential cimport exp2_near_zero
from pykernels._kernels.simd.simd cimport (
    BIAS, LANES, absolute, any_lane, first_lanes, fma, fma_exact, keep, larger, less, load, max_lanes, not_equal,
    prefetch, real, rint, select, splat, store, sum_lanes, vec,
)


cdef enum:
    LIFT = 32
    MOST_K = 1 << 16  # beyond it, the low word of c would push the reduced argument out of its range


cdef struct Line:
    # One row, or up to LANES columns: `full` whole vectors, and then partial ones of `count` lanes.
    const char* x
    char* out
    Py_ssize_t stride
    Py_ssize_t out_stride
    Py_ssize_t full
    Py_ssize_t vectors
    Py_ssize_t count


cdef struct Exponent:
    vec high  # the two words of c
    vec low
    vec inverse
    vec rounder  # with LIFT - k
    vec floor    # the x whose term is zero
    vec ceiling  # and infinite


cdef inline void set_shift(Exponent* e, vec k) noexcept nogil:
    e.rounder = rounder(BIAS + LIFT) - k
    e.floor, e.ceiling = (k - splat(LIFT + BIAS)) * e.inverse, (k + splat(BIAS + 1 - LIFT)) * e.inverse


cdef inline vec term(const Exponent* e, vec x) noexcept nogil:
    # The product enters the reduction unrounded.
    x = clamp(x, e.floor, e.ceiling)
    cdef vec shifted = fma(x, e.high, e.rounder)
    return exp2_near_zero(fma(x, e.low, fma_exact(x, e.high, e.rounder - shifted))) * power_of_two(shifted)


cdef inline vec store_terms(
    const Line* line, const char* x, Py_ssize_t stride, const Exponent* e, const char** ahead, Py_ssize_t ahead_pitch,
    bint columns,
) noexcept nogil:
    # Returns their total, in every lane of a row.
    cdef Py_ssize_t at = 0, stop, out_stride = line.out_stride
    cdef char* out = line.out
    cdef Sum total = empty_sum(False)
    cdef vec a, b, c, d
    cdef int k
    while True:
        stop = min(at + 4 * BLOCK, line.full)
        while at + 4 <= stop:
            a, b = term(e, load(x + at * stride)), term(e, load(x + (at + 1) * stride))
            c, d = term(e, load(x + (at + 2) * stride)), term(e, load(x + (at + 3) * stride))
            if columns:
                for k in range(4):
                    prefetch(ahead[0] + (at + k) * ahead_pitch)
                    prefetch(ahead[1] + (at + k) * out_stride)
            else:
                prefetch_ahead(ahead, at * sizeof(vec))
            store(out + at * out_stride, a)
            store(out + (at + 1) * out_stride, b)
            store(out + (at + 2) * out_stride, c)
            store(out + (at + 3) * out_stride, d)
            total.block = total.block + ((a + b) + (c + d))
            at += 4
        stop = min(at + 4, line.vectors) if at + 4 > line.full else at
        while at < min(stop, line.full):
            a = term(e, load(x + at * stride))
            store(out + at * out_stride, a)
            total.block, at = total.block + a, at + 1
        while at < stop:
            a = term(e, load_some(REAL, x + at * stride, line.count))
            store_some(REAL, out + at * out_stride, a, line.count)
            total.block, at = total.block + keep(first_lanes(line.count), a), at + 1
        if at == line.vectors:
            break
        close_block(&total)
    a = settle(&total)
    return select(first_lanes(line.count), a, splat(1)) if columns else splat(sum_lanes(a))


cdef inline vec largest_of(const Line* line, bint columns) noexcept nogil:
    cdef vec top = splat(-INFINITY), other = top, last
    cdef Py_ssize_t at
    for at in range(0, line.full - 1, 2):
        top, other = larger(top, load(line.x + at * line.stride)), larger(other, load(line.x + (at + 1) * line.stride))
    for at in range(line.full & ~1, line.vectors):
        if at < line.full:
            top = larger(top, load(line.x + at * line.stride))
        else:
            last = load_some(REAL, line.x + at * line.stride, line.count)
            top = select(first_lanes(line.count), larger(top, last), top)
    return larger(top, other) if columns else splat(max_lanes(larger(top, other)))


cdef inline void rescale_line(
    const Line* line, const char* x, Py_ssize_t stride, vec by, bint subtracts
) noexcept nogil:
    cdef Py_ssize_t at, out_stride = line.out_stride
    cdef char* out = line.out
    cdef vec a, b
    for at in range(0, line.full - 1, 2):
        a, b = load(x + at * stride), load(x + (at + 1) * stride)
        store(out + at * out_stride, a - by if subtracts else a * by)
        store(out + (at + 1) * out_stride, b - by if subtracts else b * by)
    for at in range(line.full & ~1, line.vectors):
        a = load_some(REAL, x + at * stride, LANES if at < line.full else line.count)
        store_some(
            REAL, out + at * out_stride, a - by if subtracts else a * by, LANES if at < line.full else line.count
        )


cdef inline vec line_terms(
    const KernelCall* call, const Line* line, Exponent* e, bint* guesses, const char** ahead, bint columns
) noexcept nogil:
    # Returns the total. After one wrong guess, the call's other lines go straight to their maximum.
    cdef const char* x = line.x
    cdef Py_ssize_t stride = line.stride
    cdef vec top, k, total
    while True:
        if guesses[0]:
            k = rint((load_some(REAL, x, line.count) if columns else splat((<const real*>x)[0])) * e.high)
            k = keep(less(absolute(k), splat(MOST_K // 2)), k)
        else:
            top = largest_of(line, columns)
            k = rint(top * e.high)
            top, k = select(less(absolute(k), splat(MOST_K)), splat(0), top), keep(less(absolute(k), splat(MOST_K)), k)
            if unlikely(any_lane(not_equal(top, splat(0)))):
                rescale_line(line, x, stride, top, True)
                x, stride = line.out, line.out_stride
        set_shift(e, k)
        total = store_terms(line, x, stride, e, ahead, call.ahead[0].pitch, columns)
        if not (guesses[0] and any_lane(not_equal(total, clamp(total, splat(1), by_width(1e36, 1e300))))):
            break
        guesses[0] = False
    return total


cdef inline void each_line(const KernelCall* call, bint columns) noexcept nogil:
    cdef Line line, earlier
    cdef Exponent e
    cdef const char* ahead[2]
    cdef Py_ssize_t at, at_once = LANES if columns else 1, lines = call.width if columns else call.rows
    cdef bint guesses = call.arg[0].data != call.out.data  # a second try needs x
    cdef vec total, factor = splat(0)
    e.high, e.low = splat((<const real*>call.arg[1].data)[0]), splat((<const real*>call.arg[2].data)[0])
    e.inverse = splat(1) / e.high
    line.stride = call.arg[0].pitch if columns else sizeof(vec)
    line.out_stride = call.out.pitch if columns else sizeof(vec)
    line.full, line.count = <size_t>call.width // LANES, <size_t>call.width % LANES
    line.vectors = call.rows if columns else line.full + (line.count > 0)
    earlier, at = line, 0
    while True:
        if at < lines:
            line.x = call.arg[0].data + at * (sizeof(real) if columns else call.arg[0].pitch)
            line.out = call.out.data + at * (sizeof(real) if columns else call.out.pitch)
            if columns:
                line.count = min(lines - at, <Py_ssize_t>LANES)
                line.full = line.vectors if line.count == LANES else 0
                ahead[0], ahead[1] = line.x + 128, line.out + 128
            else:
                ahead[0] = call.ahead[0].data + at * call.ahead[0].pitch
                ahead[1] = call.ahead[1].data + at * call.ahead[1].pitch
            total = line_terms(call, &line, &e, &guesses, ahead, columns)
        if at:  # one line late, so that the sum and the division of a short one hold nothing up
            rescale_line(&earlier, earlier.out, earlier.out_stride, factor, False)
        if at >= lines:
            return
        earlier, factor, at = line, splat(1) / total, at + at_once


cdef inline int softmax_lines(const KernelCall* call) noexcept nogil:
    if call.columns:
        each_line(call, True)
    else:
        each_line(call, False)
    return 0
