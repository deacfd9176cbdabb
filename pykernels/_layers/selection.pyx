"""The largest entries of each line, by a heap whose root is the least so far."""
cimport numpy as cnp
from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from pykernels._arrays.codes cimport (
    BFLOAT16_CODE, BOOL_CODE, FLOAT16_CODE, FLOAT32_CODE, INT8_CODE, INT64_CODE, size_of_code,
)
from pykernels._call.resolve cimport type_code
from pykernels._drivers cimport parallel
from pykernels._drivers.work cimport MAX_DIMS
from pykernels._runtime.machine cimport get_mode, restore_mode, want_mode
from pykernels._simd.simd cimport LANES, any_lane, either, less, load, mask, not_equal, splat, vec

cnp.import_array()

cdef enum:
    PIECE = 1 << 18  # steps of a line between two chances for Ctrl-C


cdef struct Entry:
    uint64_t key
    Py_ssize_t index


cdef struct Job:
    # x, the values and the indices; the lines run along the last axis.
    char* data[3]
    Py_ssize_t strides[3][MAX_DIMS]
    Py_ssize_t shape[MAX_DIMS]
    int last, code, size
    bint swapped
    uint64_t sign, infinity
    Py_ssize_t length, k, pieces


cdef inline uint64_t key_at(const Job* job, const char* p) noexcept nogil:
    # Keys are in the order of the values. Both zeros get one, and every NaN the largest.
    cdef uint64_t word = 0, size
    cdef uint32_t word32
    cdef uint16_t word16
    cdef int i
    if job.swapped or job.size == 1:
        for i in range(job.size):
            word = word << 8 | <uint8_t>p[i]
    elif job.size == 4:
        memcpy(&word32, p, 4)
        word = word32
    elif job.size == 2:
        memcpy(&word16, p, 2)
        word = word16
    else:
        memcpy(&word, p, 8)
    if not job.infinity:
        return word != 0 if job.code == BOOL_CODE else word ^ job.sign
    size = word & ~job.sign
    return <uint64_t>-1 if size > job.infinity else job.sign - size if word & job.sign else job.sign + size


cdef inline bint is_behind(Entry a, Entry b) noexcept nogil:
    return (a.key < b.key) | (a.key == b.key) & (a.index > b.index)


cdef void lift(Entry* heap, Py_ssize_t place, Entry entry) noexcept nogil:
    while place and is_behind(entry, heap[(place - 1) >> 1]):
        heap[place], place = heap[(place - 1) >> 1], (place - 1) >> 1
    heap[place] = entry


cdef void replace_root(Entry* heap, Py_ssize_t count, Entry entry) noexcept nogil:
    # Most entries end near the leaves, so the hole goes all the way down first.
    cdef Py_ssize_t place = 0, child = 1
    while child < count:
        child += child + 1 < count and is_behind(heap[child + 1], heap[child])
        heap[place], place, child = heap[child], child, 2 * child + 1
    lift(heap, place, entry)


cdef inline mask may_exceed(const char* p, vec least) noexcept nogil:
    return either(less(least, load(p)), not_equal(load(p), load(p)))


cdef inline Py_ssize_t skip_small(const char* x, Py_ssize_t i, Py_ssize_t stop, Py_ssize_t least_index) noexcept nogil:
    # In a contiguous float32 line.
    cdef float least
    memcpy(&least, x + 4 * least_index, 4)
    while i + 2 * LANES <= stop:
        if any_lane(either(may_exceed(x + 4 * i, splat(least)), may_exceed(x + 4 * (i + LANES), splat(least)))):
            break
        i += 2 * LANES
    return i


cdef void select_piece(const Job* job, char** lines, Py_ssize_t first, Entry* heap) noexcept nogil:
    # A line takes a step for each entry, and then one for each result.
    cdef Py_ssize_t i = first, place, stride = job.strides[0][job.last], stop = min(first + PIECE, job.length), until
    cdef bint skips = job.code == FLOAT32_CODE and stride == 4 and not job.swapped and not <size_t>lines[0] % 4
    cdef uint64_t key
    while i < min(job.k, stop):
        lift(heap, i, Entry(key_at(job, lines[0] + i * stride), i))
        i += 1
    while i < stop:
        i = skip_small(lines[0], i, stop, heap[0].index) if skips else i
        until = min(i + 2 * LANES, stop) if skips else stop
        while i < until:
            key = key_at(job, lines[0] + i * stride)
            if key > heap[0].key:
                replace_root(heap, job.k, Entry(key, i))
            i += 1
    for i in range(max(first, job.length), min(first + PIECE, job.length + job.k)):
        place = job.length + job.k - 1 - i
        memcpy(lines[1] + place * job.strides[1][job.last], lines[0] + heap[0].index * stride, job.size)
        (<Py_ssize_t*>(lines[2] + place * job.strides[2][job.last]))[0] = heap[0].index
        replace_root(heap, place, heap[place])


cdef int select_lines(void* given, Py_ssize_t first, Py_ssize_t stop, uint8_t[::1] scratch) noexcept nogil:
    cdef const Job* job = <const Job*>given
    cdef char* lines[3]
    cdef Py_ssize_t task, rest, index
    cdef uint64_t mode = get_mode(), before = mode
    cdef int a, d
    want_mode(&mode, False)
    for task in range(first, stop):
        memcpy(lines, job.data, sizeof(lines))
        rest = task // job.pieces
        for d in range(job.last - 1, -1, -1):
            index, rest = rest % job.shape[d], rest // job.shape[d]
            for a in range(3):
                lines[a] += index * job.strides[a][d]
        select_piece(job, lines, task % job.pieces * PIECE, <Entry*>&scratch[0])
    restore_mode(before)
    return 0


def select(cnp.ndarray x not None, cnp.ndarray values not None, cnp.ndarray indices not None, int axis):
    """Fills the last two, which have x's shape but for k entries along the axis, and x's type and `intp`."""
    cdef Job job
    cdef parallel.Parallel threads
    cdef cnp.ndarray array
    cdef int a, d, code = type_code(x.descr), fraction_bits
    job.last, job.code, job.swapped, job.size = x.ndim - 1, code & 15, code > 15, size_of_code(code & 15)
    for a, array in enumerate((x, values, indices)):
        job.data[a] = cnp.PyArray_BYTES(array)
        for d in range(x.ndim):
            job.strides[a][job.last if d == axis else d - (d > axis)] = array.strides[d]
            job.shape[job.last if d == axis else d - (d > axis)] = x.shape[d]
    job.sign = <uint64_t>(INT8_CODE <= job.code <= INT64_CODE or job.code >= FLOAT16_CODE) << 8 * job.size - 1
    fraction_bits = 7 if job.code == BFLOAT16_CODE else 10 if job.size == 2 else 23 if job.size == 4 else 52
    job.infinity = (job.sign - 1) >> fraction_bits << fraction_bits if job.code >= FLOAT16_CODE else 0
    job.length, job.k = x.shape[axis], values.shape[axis]
    job.pieces = (job.length + job.k + PIECE - 1) // PIECE
    if not cnp.PyArray_SIZE(values):
        return
    cdef Py_ssize_t lines = cnp.PyArray_SIZE(values) // job.k
    cdef double nanoseconds = lines * (0.5 * job.length + 50.0 * job.k)
    parallel.begin(&threads, nanoseconds, lines if job.pieces == 1 else 1)  # a line's pieces share one heap
    try:
        parallel.reserve(&threads, job.k * sizeof(Entry) + 63 & -64, 0)
        parallel.run_releasing(&threads, select_lines, &job, lines * job.pieces, nanoseconds)
    finally:
        parallel.end(&threads)
