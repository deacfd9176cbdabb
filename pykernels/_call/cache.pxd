cdef object recall(key)
cdef object remember(key, value, Py_ssize_t nbytes)


cdef inline object keep(dict cache, key, value, Py_ssize_t most):
    # For the small caches that one function or operation owns. The oldest entry makes room.
    if len(cache) >= most and key not in cache:
        cache.pop(next(iter(cache)), None)
    cache[key] = value
    return value
