"""The driver of `top_k`: the largest entries of each line, by a heap whose root is the least so far."""
cimport cython
from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from pykernels._arrays.axes cimport MAX_DIMS
from pykernels._arrays.codes cimport F32, F64, INT64, item_size
from pykernels._arrays.scales cimport Scales
from pykernels._drivers cimport parallel
from pykernels._drivers.decode cimport Decoder
from pykernels._drivers.layer cimport Driver, LayerCall
from pykernels._drivers.work cimport View
from pykernels._kernels.input cimport Input, Row, decode_row, first_row, moved
from pykernels._kernels.simd.simd cimport LANES, any_lane, either, less, load, mask, not_equal, splat, vec


cdef enum:
    # A line's entries are read, and then its results are written. A task does this many of either, and Ctrl-C is
    # looked for between tasks.
    TASK_ENTRIES = 1 << 18
    CHUNK = 512  # keys that are decoded at a time


cdef struct Entry:
    uint64_t key
    Py_ssize_t index


cdef struct Job:
    # All arrays have the axis of the lines last.
    Input keys, values  # x, as it is compared and as it is returned
    int key_code        # float32, float64, int64 or uint64
    char* results[2]    # the values and the indices
    Py_ssize_t strides[2][MAX_DIMS]
    Py_ssize_t length, k, parts


cdef inline uint64_t float_key(uint64_t word, uint64_t sign, uint64_t infinity) noexcept nogil:
    # Both zeros get the same, and every NaN the largest.
    cdef uint64_t size = word & ~sign
    return 2 * sign - 1 if size > infinity else sign - size if word & sign else sign + size


cdef inline float float_of_key(uint32_t key) noexcept nogil:
    cdef uint32_t word = key ^ 0x80000000U if key >> 31 else -key
    cdef float value = 0
    memcpy(&value, &word, 4)
    return value


cdef inline uint64_t key_at(int code, const char* keys, Py_ssize_t i) noexcept nogil:
    # An unsigned integer, in the order of the values.
    if code == F32:
        return float_key((<const uint32_t*>keys)[i], 0x80000000U, 0x7f800000)
    if code == F64:
        return float_key((<const uint64_t*>keys)[i], 0x8000000000000000ULL, 0x7ff0000000000000ULL)
    return (<const uint64_t*>keys)[i] ^ <uint64_t>(code == INT64) << 63


cdef inline bint is_behind(Entry a, Entry b) noexcept nogil:
    return (a.key < b.key) | (a.key == b.key) & (a.index > b.index)


cdef void lift(Entry* heap, Py_ssize_t hole, Entry entry) noexcept nogil:
    while hole and is_behind(entry, heap[(hole - 1) >> 1]):
        heap[hole], hole = heap[(hole - 1) >> 1], (hole - 1) >> 1
    heap[hole] = entry


cdef void replace_root(Entry* heap, Py_ssize_t count, Entry entry) noexcept nogil:
    # Most entries end near the leaves, so the hole goes all the way down first.
    cdef Py_ssize_t hole = 0, child = 1
    while child < count:
        child += child + 1 < count and is_behind(heap[child + 1], heap[child])
        heap[hole], hole, child = heap[child], child, 2 * child + 1
    lift(heap, hole, entry)


cdef inline mask may_exceed(const char* p, vec least) noexcept nogil:
    return either(less(least, load(p)), not_equal(load(p), load(p)))


cdef inline Py_ssize_t skip_small(const char* x, Py_ssize_t i, Py_ssize_t stop, vec least) noexcept nogil:
    # Among float32 keys.
    while i + 2 * LANES <= stop:
        if any_lane(either(may_exceed(x + 4 * i, least), may_exceed(x + 4 * (i + LANES), least))):
            break
        i += 2 * LANES
    return i


cdef void offer(const Job* job, const char* keys, Py_ssize_t first, Py_ssize_t count, Entry* heap) noexcept nogil:
    # `keys` are those of a line from index `first` on.
    cdef Py_ssize_t i = 0, until = count
    cdef int code = job.key_code
    cdef uint64_t key
    while i < min(job.k - first, count):
        lift(heap, first + i, Entry(key_at(code, keys, i), first + i))
        i += 1
    while i < count:
        if code == F32:
            i = skip_small(keys, i, count, splat(float_of_key(heap[0].key)))
            until = min(i + 2 * LANES, count)
        while i < until:
            key = key_at(code, keys, i)
            if key > heap[0].key:
                replace_root(heap, job.k, Entry(key, first + i))
            i += 1


cdef inline void copy_value(const Input* x, Row row, Py_ssize_t index, char* to) noexcept nogil:
    if x.is_real:
        memcpy(to, row.data + index * item_size(x.code), item_size(x.code))
    else:
        decode_row(x, row, index, 1, to)


cdef void select_part(const Job* job, Row row, char** results, Py_ssize_t first, Entry* heap) noexcept nogil:
    cdef Py_ssize_t i, rank, count, stop = min(first + TASK_ENTRIES, job.length), last = job.keys.ndim - 1
    cdef uint64_t[CHUNK] keys
    if job.keys.is_real:
        offer(job, row.data + first * item_size(job.key_code), first, stop - first, heap)
    else:
        for i from first <= i < stop by CHUNK:
            count = min(stop - i, <Py_ssize_t>CHUNK)
            decode_row(&job.keys, row, i, count, keys)
            offer(job, <const char*>keys, i, count, heap)
    for i in range(max(first, job.length), min(first + TASK_ENTRIES, job.length + job.k)):
        rank = job.length + job.k - 1 - i
        copy_value(&job.values, row, heap[0].index, results[0] + rank * job.strides[0][last])
        (<Py_ssize_t*>(results[1] + rank * job.strides[1][last]))[0] = heap[0].index
        replace_root(heap, rank, heap[rank])


cdef int select_lines(void* given, Py_ssize_t first, Py_ssize_t stop, uint8_t[::1] scratch) noexcept nogil:
    cdef const Job* job = <const Job*>given
    cdef char* results[2]
    cdef Row row
    cdef Py_ssize_t task, rest, index
    cdef int d
    for task in range(first, stop):
        row, results[0], results[1], rest = first_row(&job.keys), job.results[0], job.results[1], task // job.parts
        for d in range(job.keys.ndim - 2, -1, -1):
            index, rest = rest % job.keys.shape[d], rest // job.keys.shape[d]
            row = moved(&job.keys, row, d, index)
            results[0], results[1] = results[0] + index * job.strides[0][d], results[1] + index * job.strides[1][d]
        select_part(job, row, results, task % job.parts * TASK_ENTRIES, <Entry*>&scratch[0])
    return 0


cdef inline int moved_last(int d, int axis, int ndim) noexcept:
    # Where axis d is, once `axis` has been moved to the end.
    return ndim - 1 if d == axis else d - (d > axis)


@cython.final
cdef class TopKDriver(Driver):
    """`keys` decodes x to a type that keeps all its values apart, and `values` to the result's type."""

    cdef Decoder keys, values
    cdef int axis

    def __init__(self, Decoder keys not None, Decoder values not None, int axis):
        super().__init__("top_k", [keys], "")
        self.keys, self.values, self.axis = keys, values, axis

    cdef int read_operands(self, Job* job, const LayerCall* call) except -1:
        cdef View x = call.work.view[0]
        cdef Py_ssize_t[MAX_DIMS] shape, strides
        cdef int d, k, ndim = x.ndim, axis = (self.axis + ndim) % ndim, channel_axis = -1
        for d in range(ndim):
            shape[moved_last(d, axis, ndim)], strides[moved_last(d, axis, ndim)] = x.shape[d], x.strides[d]
            for k in range(2):
                job.results[k] = call.work.view[call.first_result + k].data
                job.strides[k][moved_last(d, axis, ndim)] = call.work.view[call.first_result + k].strides[d]
        x.shape, x.strides = shape, strides
        scales = <Scales>call.scales[0] if call.scales[0] else None
        if scales is not None and scales.axis is not None:
            channel_axis = ndim - 1 - moved_last(ndim - 1 - call.channel_axis[0], axis, ndim)
        # Entries of different scales tie where they are returned as equal.
        cdef Decoder keys = self.values if channel_axis == 0 else self.keys
        keys.open(&job.keys, &x, ndim, scales, channel_axis)
        self.values.open(&job.values, &x, ndim, scales, channel_axis)
        job.key_code, job.length, job.k = keys.real_code, shape[ndim - 1], call.work.shape[axis]
        job.parts = (job.length + job.k + TASK_ENTRIES - 1) // TASK_ENTRIES
        return 0

    cdef int drive(self, LayerCall* call) except -1:
        cdef Job job
        self.read_operands(&job, call)
        cdef Py_ssize_t lines = call.work.size // job.k
        cdef double nanoseconds = lines * (0.5 * job.length + 50.0 * job.k)
        parallel.begin(&call.threads, nanoseconds, lines if job.parts == 1 else 1)  # a line's parts share one heap
        parallel.reserve(&call.threads, job.k * sizeof(Entry) + 63 & -64, 0)
        return parallel.run_releasing(&call.threads, select_lines, &job, lines * job.parts, nanoseconds)
