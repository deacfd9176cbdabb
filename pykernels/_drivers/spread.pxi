# Prefetching that is spread over all of a tile's steps. Without it, the steps that touch memory wait for it one array
# at a time, and it lies idle during the others. Four streams run through the next tile, as fast as the steps go.
from pykernels._chunks.call cimport STREAMS, Call


cdef enum:
    MOST_PIECES = 16
    SPREAD_FROM_BYTES = 1 << 20  # less is probably in the L2 cache


cdef struct Spread:
    const char* piece[MOST_PIECES]  # of the next tile's arrays; the streams take STREAMS at a time
    int count, taken
    int item_bytes                  # of the widest array
    Py_ssize_t piece_bytes, done
    float pace                      # bytes of each stream for an item, if one step did it all
    float haste                     # above 1 where only some of the steps run


cdef inline void add_array(Spread* spread, const char* next_tile, int size) noexcept nogil:
    if spread.count < MOST_PIECES:
        spread.piece[spread.count], spread.count = next_tile, spread.count + 1
        spread.item_bytes = max(spread.item_bytes, size)


cdef inline void start_spread(Spread* spread, Py_ssize_t items) noexcept nogil:
    # One or two arrays are cut, so that no stream is idle.
    cdef int i, arrays = spread.count, cuts = 4 if arrays == 1 else 2 if arrays == 2 else 1
    spread.piece_bytes, spread.taken, spread.done = items * spread.item_bytes >> cuts // 2, 0, 0
    spread.count = arrays + STREAMS - 1 & -STREAMS
    for i in range(arrays, spread.count):
        spread.piece[i] = spread.piece[i - arrays] + spread.piece_bytes if cuts > 1 else spread.piece[i - 1]
    spread.pace = spread.haste * spread.item_bytes * spread.count / (STREAMS * cuts)


cdef inline void take_share(Spread* spread, Call* call, float share, int items_a_turn) noexcept nogil:
    cdef int i
    if spread.done >= spread.piece_bytes:
        spread.taken, spread.done = spread.taken + STREAMS, 0
    if spread.taken < spread.count:
        for i in range(STREAMS):
            call.next[i] = spread.piece[spread.taken + i] + spread.done
        call.next_step = <int>(spread.pace * share * items_a_turn) + 1
        spread.done += <Py_ssize_t>(spread.pace * share * call.rows * call.width) + 1
