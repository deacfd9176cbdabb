"""The driver of `top_k`: the largest entries of each line.

Entries above a threshold are gathered as candidates. Whenever their room is full, the k largest stay, and the least of
those is the new threshold. Candidates with equal keys stay in the order of their indices.
"""
cimport cython
from libc.math cimport sqrt
from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from pykernels._arrays.axes cimport MAX_DIMS
from pykernels._arrays.codes cimport F32, F64, INT64, item_size
from pykernels._arrays.scales cimport Scales
from pykernels._drivers cimport parallel
from pykernels._drivers.decode cimport Decoder
from pykernels._drivers.layer cimport Driver, LayerCall
from pykernels._drivers.ranking cimport Entry, Ranking, digit_bits, rank, stops_at
from pykernels._drivers.work cimport View
from pykernels._kernels.input cimport Input, Row, decode_row, first_row, moved
from pykernels._kernels.simd.simd cimport LANES, any_lane, either, less, load, mask, not_equal, splat, vec
from pykernels._runtime.watch cimport Watch


cdef enum:
    CHUNK = 512  # keys that are decoded at a time
    FEWEST_SPARE = 32  # candidates beyond k
    MOST_SAMPLED = 2048
    SCANNED_KEYS = 64  # at a time
    LEAST_FLOAT_KEY = 0x00800000  # that of -inf in float32


cdef struct Job:
    # All arrays have the axis of the lines last.
    Input keys, values  # x, as it is compared and as it is returned
    int key_code        # float32, float64, int64 or uint64
    char* results[2]    # the values and the indices
    Py_ssize_t strides[2][MAX_DIMS]
    Py_ssize_t length, k
    Py_ssize_t room     # for candidates
    Watch* watch


cdef struct Candidates:
    Entry* entries
    Py_ssize_t count
    Py_ssize_t since    # the index at which the room was last emptied
    Row row
    uint64_t least      # a key below this cannot be among the k largest
    bint is_closed      # nor can any other that comes later
    Ranking ranking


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


cdef inline mask may_exceed(const char* p, vec below) noexcept nogil:
    return either(less(below, load(p)), not_equal(load(p), load(p)))


cdef inline Py_ssize_t skip_small(const char* x, Py_ssize_t i, Py_ssize_t stop, vec below) noexcept nogil:
    # Among float32 keys.
    while i + 4 * LANES <= stop:
        if any_lane(either(
            either(may_exceed(x + 4 * i, below), may_exceed(x + 4 * (i + LANES), below)),
            either(may_exceed(x + 4 * (i + 2 * LANES), below), may_exceed(x + 4 * (i + 3 * LANES), below)),
        )):
            break
        i += 4 * LANES
    return i


cdef inline void copy_value(const Input* x, Row row, Py_ssize_t index, char* to) noexcept nogil:
    if x.is_real and x.code == F32:
        memcpy(to, row.data + index * 4, 4)
    elif x.is_real:
        memcpy(to, row.data + index * item_size(x.code), item_size(x.code))
    else:
        decode_row(x, row, index, 1, to)


cdef uint64_t nth_of_sample(
    const Job* job, Candidates* best, Py_ssize_t first, Py_ssize_t count, Py_ssize_t nth
) noexcept nogil:
    # The nth largest key of `count` entries from `first` on, or 0. The sample lies in the candidates' free room.
    cdef Entry* sample = best.entries + best.count
    cdef uint64_t key
    cdef Py_ssize_t i
    if count <= nth:
        return 0
    cdef Py_ssize_t step = (job.length - first) // count
    for i in range(count):
        copy_value(&job.keys, best.row, job.length - 1 - i * step, <char*>&key)
        sample[i].key = key_at(job.key_code, <char*>&key, 0)
    rank(&best.ranking, sample, count, nth, False)
    return sample[nth - 1].key


cdef uint64_t guessed_threshold(const Job* job, Candidates* best) noexcept nogil:
    # One that k entries reach in all but about one line of a thousand: three standard deviations below the expected.
    cdef Py_ssize_t count = min(job.room, job.length // 32, <Py_ssize_t>MOST_SAMPLED)
    cdef double expected = <double>job.k * count / job.length
    if job.k < FEWEST_SPARE or not job.keys.is_real:
        return 0
    return nth_of_sample(job, best, 0, count, <Py_ssize_t>(expected + 3 * sqrt(expected) + 2))


cdef void keep_largest(const Job* job, Candidates* best, Py_ssize_t index) noexcept nogil:
    # The line has been read up to `index`.
    cdef Py_ssize_t count
    cdef bint is_rising = best.since and 4 * (best.count - job.k) > 3 * (index - best.since)
    rank(&best.ranking, best.entries, best.count, job.k, False)
    cdef uint64_t last = best.entries[job.k - 1].key
    best.count, best.since, best.least, best.is_closed = job.k, index, max(best.least, last + 1), last == <uint64_t>-1
    if is_rising:  # nearly every entry was taken, which only a look ahead can end
        count = min(job.room - job.k, (job.length - index) // 4)
        best.least = max(best.least, nth_of_sample(job, best, index, count, job.k))


cdef inline Py_ssize_t add_candidate(
    Entry* entries, Py_ssize_t held, uint64_t key, Py_ssize_t index, uint64_t least
) noexcept nogil:
    # Returns how many there are now. It has no branch, which would often be mispredicted.
    entries[held] = Entry(key, index)
    return held + (key >= least)


cdef inline void offer_as(
    int code, const Job* job, const char* keys, Py_ssize_t first, Py_ssize_t count, Candidates* best
) noexcept nogil:
    # `keys` are those of a line from index `first` on.
    cdef Py_ssize_t i = 0, j, until, held, found
    cdef Py_ssize_t[SCANNED_KEYS] chosen
    cdef float below
    cdef Entry* entries = best.entries
    cdef uint64_t least
    while i < count and not best.is_closed:
        held, least = best.count, best.least
        if code == F32 and least > LEAST_FLOAT_KEY:
            below = float_of_key(min(least - 1, 0xffffffffU))
            i = skip_small(keys, i, count, splat(below))
            until, found = min(i + SCANNED_KEYS, count, i + job.room - held), 0
            for j in range(i, until):  # a comparison of floats takes far less than making a key
                chosen[found] = j
                found += not (<const float*>keys)[j] <= below
            for j in range(found):
                held = add_candidate(entries, held, key_at(code, keys, chosen[j]), first + chosen[j], least)
        else:
            until = min(count, i + job.room - held)
            for j in range(i, until):
                held = add_candidate(entries, held, key_at(code, keys, j), first + j, least)
        i = until
        best.count = held
        if held > job.room - FEWEST_SPARE // 4 and job.room < job.length:
            keep_largest(job, best, first + i)


cdef void offer(const Job* job, const char* keys, Py_ssize_t first, Py_ssize_t count, Candidates* best) noexcept nogil:
    if job.key_code == F32:
        offer_as(F32, job, keys, first, count, best)
    elif job.key_code == F64:
        offer_as(F64, job, keys, first, count, best)
    else:
        offer_as(job.key_code, job, keys, first, count, best)


cdef bint gather(const Job* job, Candidates* best, uint64_t least) noexcept nogil:
    # False if it was interrupted.
    cdef Py_ssize_t i, count
    cdef uint64_t[CHUNK] keys
    cdef Row row = best.row
    best.count, best.since, best.least, best.is_closed = 0, 0, least, False
    for i from 0 <= i < job.length by CHUNK:
        count = min(job.length - i, <Py_ssize_t>CHUNK)
        if job.keys.is_real:
            offer(job, row.data + i * item_size(job.key_code), i, count, best)
        else:
            decode_row(&job.keys, row, i, count, keys)
            offer(job, <const char*>keys, i, count, best)
        if stops_at(job.watch, i + CHUNK - 1):
            return False
    return True


cdef void select_line(const Job* job, Row row, char** results, Candidates* best) noexcept nogil:
    cdef Py_ssize_t i, last = job.keys.ndim - 1
    best.row, best.count = row, 0
    if not gather(job, best, guessed_threshold(job, best)) or best.count < job.k and not gather(job, best, 0):
        return
    rank(&best.ranking, best.entries, best.count, job.k, True)
    for i in range(job.k):
        if stops_at(job.watch, i):
            return
        copy_value(&job.values, row, best.entries[i].index, results[0] + i * job.strides[0][last])
        (<Py_ssize_t*>(results[1] + i * job.strides[1][last]))[0] = best.entries[i].index


cdef int select_lines(void* given, Py_ssize_t first, Py_ssize_t stop, uint8_t[::1] scratch) noexcept nogil:
    cdef const Job* job = <const Job*>given
    cdef char* results[2]
    cdef Row row
    cdef Py_ssize_t task, rest, index
    cdef int d
    cdef Candidates best
    best.entries = <Entry*>&scratch[0]
    best.ranking = Ranking(best.entries + job.room, <Py_ssize_t*>(best.entries + 2 * job.room), job.watch)
    for task in range(first, stop):
        row, results[0], results[1], rest = first_row(&job.keys), job.results[0], job.results[1], task
        for d in range(job.keys.ndim - 2, -1, -1):
            index, rest = rest % job.keys.shape[d], rest // job.keys.shape[d]
            row = moved(&job.keys, row, d, index)
            results[0], results[1] = results[0] + index * job.strides[0][d], results[1] + index * job.strides[1][d]
        select_line(job, row, results, &best)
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
        job.room = min(3 * job.k + FEWEST_SPARE, job.length)
        return 0

    cdef int drive(self, LayerCall* call) except -1:
        cdef Job job
        self.read_operands(&job, call)
        cdef Py_ssize_t lines = call.work.size // job.k
        cdef Py_ssize_t scratch_bytes = 2 * job.room * sizeof(Entry) + (sizeof(Py_ssize_t) << digit_bits(job.room))
        job.watch = &call.threads.watch
        cdef double nanoseconds = lines * (0.5 * job.length + 15.0 * job.k)
        return parallel.run_tasks(&call.threads, select_lines, &job, lines, nanoseconds, scratch_bytes + 63 & -64)
