"""The one cache: of programs, schedules, byte tables and causal masks.

It is bounded in bytes, and holds no user's array.
"""
from collections import OrderedDict

cdef Py_ssize_t MOST_BYTES = 16 << 20, BYTES_AN_ENTRY = 512
cdef Py_ssize_t held_bytes = 0
cdef object entries = OrderedDict()  # oldest first


cdef object recall(key):
    """What was remembered, or None."""
    entry = (<dict>entries).get(key)
    return entry if entry is None else (<tuple>entry)[0]


cdef object remember(key, value, Py_ssize_t nbytes):
    global held_bytes
    nbytes += BYTES_AN_ENTRY
    if nbytes < MOST_BYTES // 4 and key not in entries:
        entries[key] = value, nbytes
        held_bytes += nbytes
        while held_bytes > MOST_BYTES:
            nbytes = entries.popitem(last=False)[1][1]
            held_bytes -= nbytes
    return value


def cached(key, Py_ssize_t nbytes, make):
    """What was remembered, or else what `make()` gives."""
    value = recall(key)
    return remember(key, make(), nbytes) if value is None else value
