# The elementwise loop. All arguments but `call` are constants, so each kernel is this loop around its formula.
from libc.stdint cimport uintptr_t

from pykernels._arrays.codes cimport INT8, UINT8
from pykernels._kernels.chunks.access cimport (
    CHECK, REAL, UNIFORM, Formula, Kind, likely, load_some, prefetch_ahead, prefetch_next, size_of, store_as,
    store_some, unlikely,
)
from pykernels._kernels.chunks.call cimport CHECK_FAILED, MAX_ARGUMENTS, STREAMS, KernelCall
from pykernels._kernels.simd.simd cimport (
    LANES, any_lane, bits, either, first_lanes, keep, mask, not_equal, real, repeat_item, saturate8x4, splat, stream,
    vec,
)


cdef enum:
    ALIGN_FROM = 32  # vectors in a row, from which aligning the stores repays a partial vector


cdef struct Arguments:
    # Where each argument's current row is.
    const char* start[MAX_ARGUMENTS]
    Py_ssize_t moving[MAX_ARGUMENTS]  # all ones; or zero where a row has one value, which `start` then repeats
    vec uniform[MAX_ARGUMENTS]
    const char* next_row[MAX_ARGUMENTS]
    Py_ssize_t pitch[MAX_ARGUMENTS]

# The template writes these three for each list of argument types, as one call of the function below for each argument.
# A loop over all the types that an argument might have would take the compiler twice as long.
ctypedef void (*Open)(Arguments* args, const KernelCall* call) noexcept nogil
ctypedef void (*Advance)(Arguments* args, vec* repeated) noexcept nogil
ctypedef void (*Load)(const Arguments* args, vec* x, Py_ssize_t done, int vector, Py_ssize_t count) noexcept nogil

ctypedef mask (*Guard)(const vec* x) noexcept nogil


cdef inline void open_argument(int k, Arguments* args, const KernelCall* call) noexcept nogil:
    args.next_row[k], args.pitch[k], args.moving[k] = call.arg[k].data, call.arg[k].pitch, -call.arg[k].stride


cdef inline void advance_argument(int k, Kind kind, Arguments* args, vec* repeated) noexcept nogil:
    args.start[k] = args.next_row[k]
    if kind == UNIFORM:
        args.uniform[k] = splat((<const real*>args.start[k])[0])
    elif unlikely(not args.moving[k]):
        repeated += 4 * k
        if kind == REAL:
            repeated[0] = repeated[1] = repeated[2] = repeated[3] = splat((<const real*>args.start[k])[0])
        else:
            repeat_item(<char*>repeated, args.start[k], size_of(kind), 4 * LANES * size_of(kind))
        args.start[k] = <const char*>repeated
    args.next_row[k] += args.pitch[k]


cdef inline vec load_argument(
    int k, Kind kind, const Arguments* args, Py_ssize_t done, int vector, Py_ssize_t count
) noexcept nogil:
    if kind == UNIFORM:
        return args.uniform[k]
    return load_some(kind, args.start[k] + ((done & args.moving[k]) + vector * LANES) * size_of(kind), count)


cdef inline void store_four(char* out, vec a, vec b, vec c, vec d, Kind result, bint streaming) noexcept nogil:
    cdef Py_ssize_t size = LANES * size_of(result)
    if result == UINT8 or result == INT8:
        saturate8x4(out, bits(a), bits(b), bits(c), bits(d), result == INT8)
    elif unlikely(streaming):
        stream(out, a)
        stream(out + size, b)
        stream(out + 2 * size, c)
        stream(out + 3 * size, d)
    else:
        store_as(result, out, a)
        store_as(result, out + size, b)
        store_as(result, out + 2 * size, c)
        store_as(result, out + 3 * size, d)


cdef inline int map_rows(
    const KernelCall* call, Open open_all, Advance advance, Load load, Kind result,
    Formula formula, Formula shortcut, Guard guard, bint costly,
) noexcept nogil:
    # `shortcut` gives the bits of `formula` wherever `guard`, if there is one, is clear.
    cdef Arguments args
    cdef vec[MAX_ARGUMENTS] a, b, c, d
    cdef vec[4 * MAX_ARGUMENTS] repeated
    cdef const char* ahead[2]
    cdef char* out = call.out.data
    cdef Py_ssize_t row, done, count, singly_until, rows = call.rows, width = call.width, pitch = call.out.pitch
    cdef bint aligns = result == REAL and width >= ALIGN_FROM * LANES, streaming = aligns and call.stream
    cdef uintptr_t misaligned = 63 if streaming else sizeof(vec) - 1 if aligns else 0
    cdef Py_ssize_t fetched = 0, next_stride = call.next_stride
    cdef const char* streams[STREAMS]
    cdef int status = 0
    for row in range(STREAMS):  # a copy, which no store can change
        streams[row] = call.next[row]
    open_all(&args, call)
    for row in range(rows):
        advance(&args, repeated)
        ahead[0] = call.ahead[0].data + row * call.ahead[0].pitch
        ahead[1] = call.ahead[1].data + row * call.ahead[1].pitch
        done = 0
        singly_until = width if result == CHECK else (-<uintptr_t>out & misaligned) // sizeof(real)
        while True:
            while unlikely(done < singly_until):
                count = min(singly_until - done, <Py_ssize_t>LANES)
                load(&args, a, done, 0, count)
                if result == CHECK:
                    status |= CHECK_FAILED * any_lane(not_equal(keep(first_lanes(count), formula(a)), splat(0)))
                else:
                    store_some(result, out + done * size_of(result), formula(a), count)
                done += count
            while done <= width - 4 * LANES:
                load(&args, a, done, 0, LANES)
                load(&args, b, done, 1, LANES)
                load(&args, c, done, 2, LANES)
                load(&args, d, done, 3, LANES)
                if guard != NULL and unlikely(any_lane(either(either(guard(a), guard(b)), either(guard(c), guard(d))))):
                    break
                if next_stride:
                    prefetch_next(streams, fetched)
                    fetched += next_stride
                elif costly:
                    prefetch_ahead(ahead, done * sizeof(real))
                store_four(
                    out + done * size_of(result), shortcut(a), shortcut(b), shortcut(c), shortcut(d), result, streaming
                )
                done += 4 * LANES
            if likely(done == width):
                break
            singly_until = min(done + 4 * LANES, width)
        out += pitch
    return status
