# Prefetching that is spread over all of a tile's kernels. Without it, the kernels that touch memory wait for one array
# at a time, and memory is idle during the others. Four streams run through the next tile, as fast as the kernels go.
from pykernels._kernels.chunks.call cimport STREAMS, KernelCall


cdef enum:
    MOST_RANGES = 16


cdef struct Prefetcher:
    const char* starts[MOST_RANGES]  # of the next tile's arrays; the streams take STREAMS at a time
    int count, taken
    int item_bytes                  # of the widest array
    Py_ssize_t range_bytes, done
    float pace                      # bytes of each stream for an item, if one instruction did it all
    float speedup                   # above 1 where only some of the instructions run


cdef inline void add_array(Prefetcher* p, const char* next_tile, int size) noexcept nogil:
    if p.count < MOST_RANGES:
        p.starts[p.count], p.count = next_tile, p.count + 1
        p.item_bytes = max(p.item_bytes, size)


cdef inline void start_prefetching(Prefetcher* p, Py_ssize_t items) noexcept nogil:
    # One or two arrays are cut, so that no stream is idle.
    cdef int i, arrays = p.count, cuts = 4 if arrays == 1 else 2 if arrays == 2 else 1
    p.range_bytes, p.taken, p.done = items * p.item_bytes >> cuts // 2, 0, 0
    p.count = arrays + STREAMS - 1 & -STREAMS
    for i in range(arrays, p.count):
        p.starts[i] = p.starts[i - arrays] + p.range_bytes if cuts > 1 else p.starts[i - 1]
    p.pace = p.speedup * p.item_bytes * p.count / (STREAMS * cuts)


cdef inline void take_share(Prefetcher* p, KernelCall* call, float share, int items_a_turn) noexcept nogil:
    cdef int i
    if p.done >= p.range_bytes:
        p.taken, p.done = p.taken + STREAMS, 0
    if p.taken < p.count:
        for i in range(STREAMS):
            call.next[i] = p.starts[p.taken + i] + p.done
        call.next_stride = <int>(p.pace * share * items_a_turn) + 1
        p.done += <Py_ssize_t>(p.pace * share * call.rows * call.width) + 1
