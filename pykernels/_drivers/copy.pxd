cdef void copy_items(char* to, const char* source, Py_ssize_t stride, Py_ssize_t count, Py_ssize_t size) noexcept nogil
cdef void copy_box(
    char* tile, char* array, const Py_ssize_t* strides, const Py_ssize_t* extent, int ndim, Py_ssize_t size, bint inward
) noexcept nogil
