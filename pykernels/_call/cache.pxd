cdef object recall(key)
cdef object remember(key, value, Py_ssize_t nbytes)
