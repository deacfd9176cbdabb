"""`dense`: its sums are the first operand of a fused function, the output stage."""
cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject

from pykernels._arrays.panels cimport Packed
from pykernels._call.bind cimport Binder, items_of, make_quick_to_call
from pykernels._call.call cimport Call
from pykernels._call.views cimport has_shape, view_array
from pykernels._drivers.work cimport View
from pykernels._layers.sums cimport Sums

import numpy as np

from .._arrays.foreign import borrow
from .._arrays.quant_type import QuantType
from .._arrays.quantized import QuantizedArray
from .._arrays.spec import Spec
from .._arrays.types import fractional, numpy_dtype
from .._call.bind import Function
from .._errors import UnsupportedError
from .._frontends import dask, pandas, tracing, xarray
from .._frontends.fused import fuse
from .._frontends.plan import Plan
from .._ops.registry import FUNCTIONS, PUBLIC, docstring
from . import declaration
from .lazy import dense_on_dask
from .weights import pack

cnp.import_array()

cdef object FLOAT32 = np.dtype(np.float32), INT32 = np.dtype(np.int32)
cdef tuple DTYPE_AND_OUT = ("dtype", "out")
cdef Binder NO_ACTIVATION = Binder()


def _output_stage(activation, bint has_bias, bint has_residual):
    def output_stage(sums, *others):
        value = sums + others[0] if has_bias else sums
        value = value if activation is NO_ACTIVATION else activation(value)
        return value + others[len(others) - 1] if has_residual else value

    return fuse(output_stage)


cdef Binder stage_of(activation, bint has_bias, bint has_residual):
    # The stages live as long as their activation.
    if activation is None:
        activation = NO_ACTIVATION
    elif not isinstance(activation, Binder) or isinstance(activation, (Plan, Dense)):
        raise UnsupportedError(f"activation must be a pykernels function or a fused one, not {activation!r}: use fuse")
    cdef Binder owner = <Binder>activation
    cdef int which = 2 * has_bias + has_residual
    if owner.stages is None:
        owner.stages = [None] * 4
    if owner.stages[which] is None:
        owner.stages[which] = _output_stage(activation, has_bias, has_residual)
    return <Binder>owner.stages[which]


cdef inline bint is_ready(value) noexcept:
    return value is None or cnp.PyArray_CheckExact(value) or type(value) is QuantizedArray


cdef object as_operand(value, bint keeps_numbers):
    if is_ready(value) or isinstance(value, Spec) or keeps_numbers and type(value) in (int, float):
        return value
    if isinstance(value, QuantizedArray):
        return QuantizedArray(value.data, value.dtype)
    if tracing.takes(type(value)):
        raise tracing.refuse("contain dense", "call it outside, and pass the steps that follow it as activation=")
    if pandas.takes(type(value)) or xarray.takes(type(value)):
        raise UnsupportedError("dense does not line labels up: pass the array inside, as to_numpy() gives it")
    return Spec._like(value) if dask.takes(type(value)) else borrow(value)


cdef inline bint is_integer(value) except -1:
    return type(value) is int or type(value) is not float and getattr(value.dtype, "kind", "q") in "biu"


cdef object natural_type(x, Packed weights, bias, activation, residual):
    dtype = x.dtype
    if dtype is FLOAT32 or isinstance(dtype, QuantType):
        return FLOAT32
    if weights.is_plain_integer and all([each is None or is_integer(each) for each in (x, bias, residual)]):
        if activation is None or Plan(activation, Spec(1, INT32)).dtype == INT32:
            return INT32
    return numpy_dtype(fractional(dtype.name))


cdef bint needs_float64(dtype) except -1:
    if dtype is FLOAT32:
        return False
    storage = dtype.storage if isinstance(dtype, QuantType) else np.dtype(dtype)
    return storage.itemsize > (4 if storage.kind == "f" else 2)


cdef int require_fit(Sums sums, str name, value) except -1:
    cdef View view
    if cnp.PyArray_CheckExact(value):
        view_array(&view, <cnp.ndarray>value)
        if has_shape(&view, sums.view.shape, sums.view.ndim):
            return 0
    if value is not None:
        shape, whole = tuple(getattr(value, "shape", ())), sums.shape
        if len(shape) > len(whole) or any([n not in (1, full) for n, full in zip(shape[::-1], whole[::-1])]):
            raise ValueError(f"{name} has shape {shape}, which does not fit the layer's result, of shape {whole}")
    return 0


@cython.final
cdef class Dense(Binder):
    cdef Binder declared  # it matches the arguments

    def __init__(self):
        positional, keywords = declaration.POSITIONAL, declaration.KEYWORDS
        doc = docstring(declaration.TEXT, positional + keywords, declaration.RETURNS)
        self.declared = Function("dense", doc, positional, keywords, declaration.Declared)
        vars(self).update(vars(self.declared), arguments=self.declared.arguments)

    def __get__(self, instance, owner):
        return self

    def __reduce__(self):
        return self.declared.__reduce__()

    def __repr__(self):
        return repr(self.declared)

    cdef Call staged(self, Call given):
        x, weights, bias, activation, residual = given.operands
        x, bias, residual = as_operand(x, False), as_operand(bias, True), as_operand(residual, True)
        if not isinstance(weights, Packed):
            weights = as_operand(weights, False)
            if isinstance(weights, Spec):  # a plan depends on no weight's value
                quant = weights.dtype if isinstance(weights.dtype, QuantType) else None
                zeros = np.broadcast_to(np.zeros((), quant.storage if quant else weights.dtype), weights.shape)
                weights = QuantizedArray(zeros, quant) if quant else zeros
            weights = pack(weights)
        if not (<Packed>weights).panels.data:
            raise UnsupportedError("these PackedWeights were never filled: make them with pack")
        cdef Sums sums = Sums.__new__(Sums)
        sums.read_inputs(x, weights)
        cdef Py_ssize_t outputs = (<Packed>weights).panels.outputs
        if not (cnp.PyArray_CheckExact(bias) and cnp.PyArray_NDIM(bias) == 1 and cnp.PyArray_DIM(bias, 0) == outputs):
            if getattr(bias, "shape", ()) not in ((), (outputs,)):
                raise ValueError(f"bias has shape {bias.shape}, but must have one value an output: ({outputs},)")
        dtype, out = given.dtype, given.out
        require_fit(sums, "residual", residual)
        require_fit(sums, "out", out)
        if dtype is None:
            dtype = natural_type(x, weights, bias, activation, residual)
        asked = dtype
        if out is not None and given.dtype is None:
            asked = (out if is_ready(out) or isinstance(out, Spec) else borrow(out, True)).dtype
            dtype = asked if dtype is INT32 else None
        try:
            wide = needs_float64(asked)
        except TypeError:
            wide = False  # resolving refuses it
        sums.choose_kernel(given.operation.quantize_input, wide)
        if bias is not None and sums.has_byte_operands() and is_integer(bias):
            if not sums.is_exact():
                raise UnsupportedError(
                    "an integer bias counts in steps of both scales, so it needs one scale for each row of x and each "
                    "output: pass a float bias, or pack with group=None"
                )
            if not isinstance(bias, Spec):
                sums.step_bias = np.full(outputs, bias, np.float64)
                sums.layer.step_bias = <const double*>cnp.PyArray_DATA(sums.step_bias)
            bias = None
        cdef tuple values = (sums, *[each for each in (bias, residual) if each is not None], dtype, out)
        cdef Binder stage = stage_of(activation, bias is not None, residual is not None)
        cdef Call call = stage.bind(items_of(values), len(values) - 2, DTYPE_AND_OUT)
        if call.operation.reduces:
            raise UnsupportedError("activation must be elementwise: call a row operation on the layer's result")
        return call

    cdef Call bind(self, PyObject** values, Py_ssize_t count, tuple names):
        return self.staged(self.declared.bind(values, count, names))

    cdef object call(self, PyObject** values, Py_ssize_t count, tuple names):
        cdef Call given = self.declared.bind(values, count, names), call = self.staged(given)
        for operand in (given.operands[0], given.operands[1], given.operands[2], given.operands[4]):
            if is_ready(operand) or isinstance(operand, Packed):
                continue
            if dask.takes(type(operand)):
                return dense_on_dask(self, given, call.describe())
            if isinstance(operand, Spec):
                np.asarray(operand)  # it refuses
        return call.run()


make_quick_to_call(Dense)
FUNCTIONS["dense"] = Dense()
PUBLIC.append("dense")
