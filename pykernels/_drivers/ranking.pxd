# A stable radix sort, largest key first, which stops once the first k entries are known.
from libc.stdint cimport uint64_t
from libc.string cimport memcpy, memset

from pykernels._runtime.watch cimport Watch, is_interrupted


cdef extern from * nogil:
    int leading_zeros "__builtin_clzll"(uint64_t word)


cdef enum:
    MOST_DIGIT_BITS = 12
    FEW_ENTRIES = 16          # are put in order by insertion
    WATCHED_ENTRIES = 1 << 16  # pass between two looks for Ctrl-C


cdef struct Entry:
    uint64_t key
    Py_ssize_t index


cdef struct Ranking:
    Entry* spare        # room for as many entries as are ranked
    Py_ssize_t* starts  # room for one for each digit
    Watch* watch


cdef inline bint stops_at(Watch* watch, Py_ssize_t i) noexcept nogil:
    return i & WATCHED_ENTRIES - 1 == WATCHED_ENTRIES - 1 and is_interrupted(watch)


cdef inline int bit_length(uint64_t x) noexcept nogil:
    return 64 - leading_zeros(x)


cdef inline int digit_bits(Py_ssize_t count) noexcept nogil:
    return min(bit_length(count), <int>MOST_DIGIT_BITS)


cdef inline void insert_each(Entry* entries, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i, hole
    cdef Entry entry
    for i in range(1, count):
        entry, hole = entries[i], i
        while hole and entries[hole - 1].key < entry.key:
            entries[hole], hole = entries[hole - 1], hole - 1
        entries[hole] = entry


cdef inline void move_by_digit(
    const Ranking* ranking, const Entry* entries, Entry* to, Py_ssize_t count, uint64_t top, int shift, size_t digits,
    size_t mask,
) noexcept nogil:
    # In the order of these bits of each key's distance from `top`. Each digit's start then holds its end.
    cdef Py_ssize_t* starts = ranking.starts
    cdef Py_ssize_t i, first, total = 0
    cdef size_t digit
    memset(starts, 0, digits * sizeof(Py_ssize_t))
    for first from 0 <= first < count by WATCHED_ENTRIES:
        if first and is_interrupted(ranking.watch):
            return
        for i in range(first, min(first + WATCHED_ENTRIES, count)):
            starts[top - entries[i].key >> shift & mask] += 1
    for digit in range(digits):
        starts[digit], total = total, total + starts[digit]
    for first from 0 <= first < count by WATCHED_ENTRIES:
        if first and is_interrupted(ranking.watch):
            return
        for i in range(first, min(first + WATCHED_ENTRIES, count)):
            digit = top - entries[i].key >> shift & mask
            to[starts[digit]], starts[digit] = entries[i], starts[digit] + 1


cdef inline void sort_from_last_digit(
    const Ranking* ranking, Entry* entries, Py_ssize_t count, uint64_t top, int bits
) noexcept nogil:
    # For keys that differ in few bits. It has no branch that depends on them.
    cdef int i, most = min(digit_bits(count), 11), passes = (bits + most - 1) // most
    cdef int width = (bits + passes - 1) // passes
    cdef Entry* source = entries
    cdef Entry* to = ranking.spare
    for i in range(passes):
        move_by_digit(ranking, source, to, count, top, i * width, 1 << width, (1 << width) - 1)
        source, to = to, source
    if source != entries:
        memcpy(entries, source, count * sizeof(Entry))


cdef inline void rank(
    const Ranking* ranking, Entry* entries, Py_ssize_t count, Py_ssize_t k, bint sorts
) noexcept nogil:
    # Moves the k largest entries to the front, and their least to index k - 1. If it `sorts`, all k are in order.
    # A digit is the leading bits of a key's distance from the largest, so each level takes five bits or more off that.
    cdef uint64_t top = 0, least = <uint64_t>-1
    cdef Py_ssize_t i, start, stop
    cdef size_t digit
    cdef Py_ssize_t* starts = ranking.starts
    cdef Entry* spare = ranking.spare
    if count <= FEW_ENTRIES:
        insert_each(entries, count)
        return
    for i in range(count):
        top, least = max(top, entries[i].key), min(least, entries[i].key)
    if top == least:
        return
    if sorts and 128 <= count <= min(WATCHED_ENTRIES, 2 * k) and bit_length(top - least) <= 32:
        sort_from_last_digit(ranking, entries, count, top, bit_length(top - least))
        return
    cdef int shift = max(bit_length(top - least) - digit_bits(count), 0)
    move_by_digit(ranking, entries, spare, count, top, shift, (top - least >> shift) + 1, <size_t>-1)
    if count > WATCHED_ENTRIES and is_interrupted(ranking.watch):
        return
    stop = starts[top - spare[k - 1].key >> shift]
    for i in range(stop):
        entries[i] = spare[i]
        if stops_at(ranking.watch, i):
            return
    if not sorts:
        digit = top - entries[k - 1].key >> shift
        start = starts[digit - 1] if digit else 0
        rank(ranking, entries + start, stop - start, k - start, False)
        return
    # Runs of one digit that are long get the next level, and one insertion sort then does all the short ones.
    start = 0
    while start + FEW_ENTRIES < stop and shift:
        digit, i = top - entries[start].key >> shift, start + FEW_ENTRIES
        if top - entries[i].key >> shift != digit:
            start += 1
            continue
        while i < stop and top - entries[i].key >> shift == digit:
            i += 1
        rank(ranking, entries + start, i - start, min(k, i) - start, True)
        if count > WATCHED_ENTRIES and is_interrupted(ranking.watch):
            return
        start, stop = i, stop if i <= k else k
    insert_each(entries, stop)
