"""Operands as views on memory, each with the `Traits` that a program depends on."""
from cpython.float cimport PyFloat_CheckExact
from cpython.long cimport PyLong_AsLongLongAndOverflow, PyLong_CheckExact
from libc.float cimport DBL_MAX
from libc.math cimport INFINITY, fabs, isfinite
from libc.string cimport memcpy

from pykernels._arrays.codes cimport BF16, BOOL, F16, INT8, UINT8
from pykernels._arrays.scales cimport Scales
from pykernels._call.call cimport set_special
from pykernels._drivers.code cimport Scalar
from pykernels._weights.panels cimport Packed

import math

import numpy as np

from .._arrays.quantized import QuantizedArray
from .._arrays.types import FLOAT32_REACH, NAMES, Quantization, Type, refuse_dtype
from .._errors import UnsupportedError
from .._weights.packed_weights import as_packed

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    void PyArray_ScalarAsCtype(scalar, void* held)

cdef enum:  # some bits of `Traits.quantization`
    QUANTIZED = 1
    PER_CHANNEL = 2
    ALONG_SUMS = 128

# The sizes at which a Python number stops fitting some type. Integers beyond the last are held as floats.
INT_BITS = (7, 8, 15, 16, 31, 32, 63, 64, 100)
FLOAT_SIZES = (0.0, 65520.0, 2.0**63, FLOAT32_REACH, math.inf)

cdef double float32_reach = FLOAT32_REACH
cdef int bfloat16_number = 0
cdef type quantized_array = QuantizedArray


cdef int find_code(cnp.dtype dtype) except -1:
    global bfloat16_number
    cdef Py_ssize_t size = dtype.itemsize
    cdef int rank = (size > 1) + (size > 2) + (size > 4), swapped = 0 if cnp.PyArray_ISNBO(dtype.byteorder) else SWAPPED
    if cnp.PyTypeNum_ISUSERDEF(dtype.type_num):
        if dtype.type_num == bfloat16_number or dtype.name == "bfloat16":
            bfloat16_number = dtype.type_num
            return BF16 + swapped
    elif dtype.type_num >= 0 and size <= 8:  # types of NumPy's new kind all have the number -1
        if dtype.kind == b"f":
            return F16 - 1 + rank + swapped
        if dtype.kind == b"i" or dtype.kind == b"u":
            return (INT8 if dtype.kind == b"i" else UINT8) + rank + swapped
        if dtype.kind == b"b":
            return BOOL
    raise refuse_dtype(dtype)


cdef int integer_code(number, char* held) except -1:
    cdef int overflow, index = 0, length
    cdef long long small = PyLong_AsLongLongAndOverflow(number, &overflow)
    cdef unsigned long long size = ~small if small < 0 else small
    if not overflow:
        (<long long*>held)[0] = small
        for length in (7, 8, 15, 16, 31, 32):
            index += size >> length != 0
        return PYTHON_INT + 2 * index + (small < 0)
    length = (~number if overflow < 0 else number).bit_length()
    if length > 100:
        (<double*>held)[0] = number if length <= 1023 else overflow * DBL_MAX
        return HUGE_INT + (overflow < 0)
    stored = number.to_bytes(16, "little", signed=True)
    memcpy(held, <const char*><bytes>stored, 16)
    return PYTHON_INT + 2 * (7 + (length > 64)) + (overflow < 0)


cdef inline int number_code(number, char* held) except -1:
    cdef double size
    if PyFloat_CheckExact(number):
        (<double*>held)[0], size = <double>number, fabs(<double>number)
        return PYTHON_FLOAT + ((size >= 65520) + (size >= 2.0**63) + (size >= float32_reach) if size < INFINITY else 0)
    if PyLong_CheckExact(number):
        return integer_code(number, held)
    cdef int code = dtype_code(cnp.PyArray_DescrFromScalar(number))
    PyArray_ScalarAsCtype(number, held)
    return code + ZERO_D


cdef int special_class(number, int code, const Role* role) except -1:
    cdef double value = INFINITY if HUGE_INT <= code < PYTHON_FLOAT else <double>number
    cdef int i, index = 1
    for i in range(role.specials):
        if value < role.special[i]:
            break
        index += 1 + (value > role.special[i])
    return index if isfinite(value) else 0


cdef int view_spec(Resolved* resolved, int k, spec, Call call) except -1:
    # It is described as a C-contiguous array would be.
    dtype = spec.dtype
    if isinstance(dtype, Scales):
        resolved.scales[k], dtype = <PyObject*>dtype, dtype.storage
    cdef int code = dtype_code(dtype), ndim = len(spec.shape)
    strides = [dtype.itemsize * math.prod(spec.shape[d:]) for d in range(ndim + 1)]
    if ndim > 64 or max(*strides, *spec.shape, 0) >> 63:
        raise ValueError(f"no array can be as large as {spec}: NumPy's limits are 64 axes and 2^63 bytes")
    cdef Py_ssize_t* numbers = <Py_ssize_t*>cnp.PyArray_DATA(call.hold(np.array([*spec.shape, *strides], np.intp)))
    resolved.work.view[k] = View(NULL, ndim, numbers, numbers + ndim + 1, 0, True, True)
    return code


cdef int view_other(Resolved* resolved, int k, value, Call call) except -1:
    cdef int code
    if type(value) is quantized_array:
        scales, code = <Scales?>value._dtype, view_plain(resolved, k, <cnp.ndarray?>value._data)
        resolved.scales[k] = <PyObject*>scales
        if (code ^ dtype_code(scales.storage)) & 15:
            raise ValueError(f"the data of this QuantizedArray was changed to {value.data.dtype}: wrap it in a new one")
        return code
    if PyFloat_CheckExact(value) or PyLong_CheckExact(value) or isinstance(value, cnp.generic):
        return number_code(value, <char*>resolved.number[k])
    if isinstance(value, Packed):
        np.asarray(value)  # it refuses, and says where such weights belong
    return view_spec(resolved, k, value, call) + ZERO_D * (not value.shape)


cdef int read_weights(Resolved* resolved, int k, value, Call call) except -1:
    # To a program, all integer storages are int8. Where they have scales, they count as quantized.
    cdef Packed packed = value if isinstance(value, Packed) else call.hold(as_packed(value))
    if not packed.panels.data:
        raise UnsupportedError("these PackedWeights were never filled: make them with pack")
    resolved.weights, resolved.array[k], resolved.scales[k] = &packed.panels, NULL, NULL
    resolved.work.view[k] = View(NULL, packed.panels.ndim, &packed.panels.shape[0], NULL, 0, True, True)
    cdef bint is_integer = packed.panels.storage.zero
    resolved.key.traits[k] = Traits(INT8 if is_integer else packed.panels.storage.code, 0, 0, 0, k, k, 0, 0)
    if is_integer and not packed.is_plain_integer:
        resolved.key.traits[k].quantization = (
            QUANTIZED | PER_CHANNEL * (not packed.panels.has_one_scale) | ALONG_SUMS * (packed.panels.group != 0)
        )
    return 0


cdef inline int float64_below(Scales scales, double step) noexcept:
    # float32 may err by 2^-22 of the largest real value, which is `error` steps of a result with this step. The bounds
    # allow an 8-bit result 0.002 steps of that, and a wider one 0.05. Returns the least size of result that it suits.
    cdef double error = scales.most * ((1ULL << 8 * scales.storage.itemsize) - 1) / step * 2.0**-22
    return 16 if error > 0.05 else 2 if error > 0.002 else 0


cdef int read_quantization(Resolved* resolved, int k) except -1:
    # The earlier arrays' is known.
    cdef Scales other, scales = <Scales>resolved.scales[k]
    cdef Traits* traits = &resolved.key.traits[k]
    cdef bint varies = scales.least != scales.most, same_axis
    cdef double step = INFINITY
    cdef int j
    traits.quantization = (  # in the order of `Quantization`'s flags
        QUANTIZED | (scales.axis is not None) << 1 | (scales.channels == 1) << 2 | varies << 3 | scales.zero_varies << 4
        | scales.has_zero_point << 5 | (1e-15 < scales.least and scales.most < 1e15) << 6
        | ALONG_SUMS * (resolved.weights != NULL and 0 <= resolved.channel_axis[k] < resolved.weights.ndim - 1)
    )
    traits.owner = traits.scale_owner = k
    for j in range(k - 1, -1, -1):
        if resolved.scales[j]:
            other, same_axis = <Scales>resolved.scales[j], resolved.channel_axis[j] == resolved.channel_axis[k]
            if same_axis and scales.equals(other):
                traits.owner = j
            if same_axis and scales.scales == other.scales if varies else other.least == other.most == scales.least:
                traits.scale_owner = j
    for j in range(resolved.operands, resolved.operands + resolved.results):
        step = min(step, (<Scales>resolved.scales[j]).least if resolved.scales[j] else 1)
    traits.float64_below_own = float64_below(scales, scales.least)
    traits.float64_below_other = float64_below(scales, step)
    return 0


cdef object type_of(Traits traits, tuple special):
    cdef int code = traits.code
    if code == ABSENT:
        return None
    ends = (-math.inf, *special, math.inf)
    between = (ends[traits.special // 2], ends[(traits.special + 1) // 2]) if traits.special else None
    if code >= PYTHON_FLOAT:
        return Type("float64", True, weak=FLOAT_SIZES[code - PYTHON_FLOAT : code - PYTHON_FLOAT + 2], between=between)
    if code >= PYTHON_INT:
        index, negative = divmod(code - PYTHON_INT, 2)
        length = (*INT_BITS, 1024)[index]
        dtype = "int64" if length < 64 else "wide" if length <= 100 else "float64"
        return Type(dtype, True, weak=(-(1 << length), -1) if negative else (0, (1 << length) - 1), between=between)
    flags = [traits.quantization >> bit & 1 == 1 for bit in range(1, 8)]
    quant = Quantization(traits.owner, traits.scale_owner, *flags, traits.float64_below_own, traits.float64_below_other)
    quant = quant if traits.quantization else None
    return Type(NAMES[code & 15], code & ZERO_D != 0, code & SWAPPED != 0, None, quant, between)


def type_of_number(number, tuple special):
    """The `Type` that a call gives to a Python number."""
    cdef Scalar held
    cdef Role role
    cdef int code = number_code(number, <char*>held)
    set_special(&role, special)
    return type_of(Traits(code, special_class(number, code, &role) if special else 0, 0, 0, 0, 0, 0, 0), special)
