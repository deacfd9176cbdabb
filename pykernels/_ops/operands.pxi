# Operands as views on memory, each with a code for everything about it that a program depends on.

cdef enum:
    SWAPPED = 16     # added to the type's place in NAMES
    ZERO_D = 32
    PYTHON_INT = 64  # + 2 * its place in INT_BITS + whether it is negative
    PYTHON_FLOAT = 96  # + its place in FLOAT_SIZES
    ABSENT = 127
    FOREIGN = 128

# The sizes at which a Python number stops fitting some type. Integers beyond the last are held as floats.
INT_BITS = (7, 8, 15, 16, 31, 32, 63, 64, 100)
FLOAT_SIZES = (0.0, 65520.0, 2.0**63, 3.39e38, float("inf"))

cdef int bfloat16_number = -1


cdef int dtype_code(cnp.dtype dtype) except -1:
    global bfloat16_number
    cdef Py_ssize_t size = dtype.itemsize
    cdef int rank = (size > 1) + (size > 2) + (size > 4), swapped = 0 if cnp.PyArray_ISNBO(dtype.byteorder) else SWAPPED
    if not cnp.PyTypeNum_ISUSERDEF(dtype.type_num) and size <= 8:
        if dtype.kind == b"f":
            return 8 + rank + swapped
        if dtype.kind == b"i" or dtype.kind == b"u":
            return (1 if dtype.kind == b"i" else 5) + rank + swapped
        if dtype.kind == b"b":
            return 0
    elif dtype.type_num == bfloat16_number or dtype.name == "bfloat16":
        bfloat16_number = dtype.type_num
        return 12 + swapped
    raise refuse_dtype(dtype)


cdef inline void view_array(View* view, cnp.ndarray array) noexcept:
    view.data, view.ndim = cnp.PyArray_BYTES(array), cnp.PyArray_NDIM(array)
    view.shape, view.strides = <Py_ssize_t*>cnp.PyArray_DIMS(array), <Py_ssize_t*>cnp.PyArray_STRIDES(array)
    view.aligned, view.dense = cnp.PyArray_ISALIGNED(array), cnp.PyArray_IS_C_CONTIGUOUS(array)


cdef int integer_code(number, char* held) except -1:
    cdef int overflow, place = 0, length
    cdef long long small = PyLong_AsLongLongAndOverflow(number, &overflow)
    cdef unsigned long long size = ~small if small < 0 else small
    if not overflow:
        (<long long*>held)[0] = small
        for length in (7, 8, 15, 16, 31, 32):
            place += size >> length != 0
        return PYTHON_INT + 2 * place + (small < 0)
    length = (~number if overflow < 0 else number).bit_length()
    place = 7 + (length > 64) + (length > 100)
    if length > 100:
        (<double*>held)[0] = number if length <= 1023 else overflow * DBL_MAX
    else:
        stored = number.to_bytes(16, "little", signed=True)
        memcpy(held, <const char*><bytes>stored, 16)
    return PYTHON_INT + 2 * place + (overflow < 0)


cdef inline int view_operand(View* view, operand, char* held) except -1:
    # `held` has room for a Python number.
    cdef double size
    if cnp.PyArray_CheckExact(operand):
        view_array(view, <cnp.ndarray>operand)
        return dtype_code((<cnp.ndarray>operand).descr) + (ZERO_D if view.ndim == 0 else 0)
    view[0] = View(held, 0, NULL, NULL, True, True)
    if operand is None:
        return ABSENT
    if PyFloat_CheckExact(operand):
        (<double*>held)[0] = <double>operand
        size = fabs(<double>operand)
        return PYTHON_FLOAT + ((size >= 65520) + (size >= 2.0**63) + (size >= 3.39e38) if size < INFINITY else 0)
    if PyLong_CheckExact(operand):
        return integer_code(operand, held)
    return FOREIGN


cdef object given_of(int code, quant, int ndim):
    if code == ABSENT:
        return None
    if code >= PYTHON_FLOAT:
        return Given("float64", True, weak=FLOAT_SIZES[code - PYTHON_FLOAT : code - PYTHON_FLOAT + 2])
    if code >= PYTHON_INT:
        place, negative = divmod(code - PYTHON_INT, 2)
        length = (*INT_BITS, 1024)[place]
        dtype = "int64" if length < 64 else "wide" if length <= 100 else "float64"
        return Given(dtype, True, weak=(-(1 << length), -1) if negative else (0, (1 << length) - 1))
    return Given(NAMES[code & 15], code & ZERO_D != 0, code & SWAPPED != 0, None, quant, ndim)


cdef tuple shape_of(const Py_ssize_t* shape, int ndim):
    return tuple([shape[d] for d in range(ndim)])


cdef int broadcast(Work* work, int count) except -1:
    cdef const View* view
    cdef Py_ssize_t* extent
    cdef double size = 1
    cdef int k, d
    work.ndim, work.size = 0, 1
    for k in range(count):
        work.ndim = max(work.ndim, work.view[k].ndim)
    for d in range(work.ndim):
        work.shape[d] = 1
    for k in range(count):
        view = &work.view[k]
        for d in range(view.ndim):
            extent = &work.shape[work.ndim - view.ndim + d]
            if extent[0] == 1:
                extent[0] = view.shape[d]
            elif view.shape[d] != 1 and view.shape[d] != extent[0]:
                shapes = [shape_of(work.view[k].shape, work.view[k].ndim) for k in range(count)]
                raise ValueError(
                    f"shapes {' and '.join(map(str, filter(None, shapes)))} cannot be broadcast together: "
                    "counted from the last, their axes must be equal or 1"
                )
    for d in range(work.ndim):
        work.size *= work.shape[d]
        size *= work.shape[d]
    if size > 2.0**59:
        raise MemoryError(f"a result of shape {shape_of(work.shape, work.ndim)} is too large to allocate")
    return 0


cdef uint64_t axis_bits(axis, int ndim) except? 0:
    cdef uint64_t bits = 0
    cdef int d
    if PyLong_CheckExact(axis) or not (axis is None or isinstance(axis, (tuple, list))):
        axis = PyNumber_Index(axis)
        if -ndim <= axis < ndim:
            return <uint64_t>1 << (<int>axis + ndim) % ndim
        if ndim or axis not in (0, -1):  # as in NumPy, a 0-d array takes these
            raise np.exceptions.AxisError(axis, ndim)
        return 0
    for d in range(ndim) if axis is None else normalize_axis_tuple(axis, ndim):
        bits |= <uint64_t>1 << d
    return bits
