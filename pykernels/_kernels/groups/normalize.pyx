"""group_norm's second pass. Each entry is read before it is written, so the result may be x."""
from libc.stdint cimport uintptr_t

from pykernels._kernels.chunks.access cimport REAL, for_each, load_some, store_some
from pykernels._kernels.groups.call cimport Normalizing
from pykernels._kernels.simd.simd cimport LANES, fma, load, real, splat, vec


cdef inline void take_number(int k, vec* numbers, const Normalizing* call, Py_ssize_t at, bint is_one) noexcept nogil:
    numbers[k] = splat((<const real*>call.numbers[k])[0]) if is_one else load(call.numbers[k] + at)


cdef inline void take_affine(int k, vec* affine, const Normalizing* call, Py_ssize_t at, int count) noexcept nogil:
    affine[k] = load_some(REAL, call.affine[k].data + at, count)


cdef inline void normalize_vector(
    int r, const Normalizing* call, const vec* numbers, const vec* affine, Py_ssize_t at, int count
) noexcept nogil:
    cdef vec deviation = fma(load_some(REAL, call.x.data + r * call.x.pitch + at, count), numbers[0], -numbers[1])
    cdef vec result = fma(fma(deviation, numbers[2], numbers[3]), affine[0], affine[1])
    store_some(REAL, call.out.data + r * call.out.pitch + at, result, count)


cdef inline void normalize_rows(Normalizing* call, int rows, bint has_one_group, bint by_columns) noexcept nogil:
    # The last three are constants. `by_columns` says how the weight and the bias vary.
    cdef vec[4] numbers
    cdef vec[2] affine
    cdef Py_ssize_t at, whole = (call.width & -LANES) * sizeof(real)
    cdef int k, rest = call.width & LANES - 1
    for_each(4, take_number, &numbers[0], call, 0, True)
    while call.rows >= rows:
        for k in range(2):
            affine[k] = splat((<const real*>call.affine[k].data)[0])
        for at from 0 <= at < whole by sizeof(vec):
            for_each(4 * (not has_one_group), take_number, &numbers[0], call, at, False)
            for_each(2 * by_columns, take_affine, &affine[0], call, at, LANES)
            for_each(rows, normalize_vector, call, &numbers[0], &affine[0], at, LANES)
        if rest:
            for_each(4 * (not has_one_group), take_number, &numbers[0], call, whole, False)
            for_each(2 * by_columns, take_affine, &affine[0], call, whole, rest)
            for_each(rows, normalize_vector, call, &numbers[0], &affine[0], whole, rest)
        for k in range(2):
            call.affine[k].data += rows * call.affine[k].pitch
        call.rows, call.x.data = call.rows - rows, call.x.data + rows * call.x.pitch
        call.out.data += rows * call.out.pitch


cdef void normalize(const Normalizing* given) noexcept nogil:
    cdef Normalizing call = given[0]  # a copy, which no store can change
    if not call.has_one_group:
        normalize_rows(&call, 4, False, True)
        normalize_rows(&call, 1, False, True)
    elif call.affine[0].stride:
        normalize_rows(&call, 1, True, True)
    else:
        normalize_rows(&call, 1, True, False)


KERNEL = <uintptr_t>normalize
