# A reduction is four functions. Its *step* is a chunk kernel, which reduces the part of each line that lies in one
# tile. Where a line has no tile or several, the other three make its total, in double precision.
from libc.math cimport INFINITY


cdef struct Total:
    double value
    double lost  # what rounding took from `value`


cdef struct Reduction:
    Total (*start)() noexcept nogil
    void (*merge)(Total* total, double part) noexcept nogil
    double (*finish)(Total total) noexcept nogil


cdef inline Total start_max() noexcept nogil:
    return Total(-INFINITY, 0)


cdef inline void merge_max(Total* total, double part) noexcept nogil:
    total.value = part if part > total.value else total.value


cdef inline double finish_max(Total total) noexcept nogil:
    return total.value


cdef inline Total start_sum() noexcept nogil:
    return Total(0, 0)


cdef inline void merge_sum(Total* total, double part) noexcept nogil:
    # Knuth's two-sum.
    cdef double value = total.value + part
    cdef double added = value - total.value
    total.lost += (total.value - (value - added)) + (part - added)
    total.value = value


cdef inline double finish_sum(Total total) noexcept nogil:
    return total.value + (total.lost if total.lost == total.lost else 0)
