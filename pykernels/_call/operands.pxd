cimport numpy as cnp
from cpython.object cimport PyObject

from pykernels._arrays.codes cimport F32
from pykernels._call.call cimport Call, Role
from pykernels._call.resolved cimport Resolved, Traits
from pykernels._drivers.views cimport view_array
from pykernels._drivers.work cimport View


# What `Traits.code` may be, besides the code of a type.
cdef enum:
    SWAPPED = 16       # added to the type's code
    ZERO_D = 32
    PYTHON_INT = 64    # + 2 * its index in INT_BITS + whether it is negative
    HUGE_INT = 82
    PYTHON_FLOAT = 96  # + its index in FLOAT_SIZES
    ABSENT = 127


cdef int find_code(cnp.dtype dtype) except -1
cdef int view_other(Resolved* resolved, int k, value, Call call) except -1
cdef int read_weights(Resolved* resolved, int k, value, Call call) except -1
cdef int special_class(number, int code, const Role* role) except -1
cdef int read_quantization(Resolved* resolved, int k) except -1
cdef object type_of(Traits traits, tuple special)


cdef inline int dtype_code(cnp.dtype dtype) except -1:
    return F32 if dtype.type_num == cnp.NPY_FLOAT32 and cnp.PyArray_ISNBO(dtype.byteorder) else find_code(dtype)


cdef inline int view_plain(Resolved* resolved, int k, cnp.ndarray array) except -1:
    view_array(&resolved.work.view[k], array)
    resolved.array[k] = <PyObject*>array
    return dtype_code(array.descr) + ZERO_D * (cnp.PyArray_NDIM(array) == 0)


cdef inline int read_array(Resolved* resolved, int k, value, Call call) except -1:
    # Fills in all that is known of array k before the shapes are.
    cdef int code
    resolved.array[k] = resolved.scales[k] = NULL
    if cnp.PyArray_CheckExact(value):
        code = view_plain(resolved, k, <cnp.ndarray>value)
    else:
        resolved.work.view[k] = View(<char*>resolved.number[k], 0, NULL, NULL, 0, True, True)
        code = ABSENT if value is None else view_other(resolved, k, value, call)
    resolved.key.traits[k] = Traits(code, 0, 0, 0, 0, 0, 0, 0)
    return 0


cdef inline void read_known_float(Resolved* resolved, int k, double number, const Role* role) noexcept:
    resolved.array[k] = resolved.scales[k] = NULL
    resolved.work.view[k] = View(<char*>resolved.number[k], 0, NULL, NULL, 0, True, True)
    resolved.key.traits[k] = Traits(role.last_code, role.last_special, 0, 0, 0, 0, 0, 0)
    (<double*>resolved.number[k])[0] = number
