"""`dense`: its sums are the first operand of a fused function, the output stage."""
cimport cython
cimport numpy as cnp

from pykernels._arrays.codes cimport exceeds_float32
from pykernels._arrays.panels cimport Packed
from pykernels._call.bind cimport Binder, items_of, make_quick_to_call
from pykernels._call.call cimport Call
from pykernels._call.resolve cimport type_code
from pykernels._layers.layer cimport LayerFunction, asks_for_float64, type_of_out
from pykernels._layers.made cimport float_type
from pykernels._layers.sums cimport Sums

import numpy as np

from .._arrays.quant_type import QuantType
from .._arrays.quantized import QuantizedArray
from .._arrays.spec import Spec
from .._errors import UnsupportedError
from .._frontends.fused import fuse
from .._frontends.plan import Plan
from .declarations import DENSE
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
    elif not isinstance(activation, Binder) or isinstance(activation, (Plan, LayerFunction)):
        raise UnsupportedError(f"activation must be a pykernels function or a fused one, not {activation!r}: use fuse")
    cdef Binder owner = <Binder>activation
    cdef int which = 2 * has_bias + has_residual
    if owner.stages is None:
        owner.stages = [None] * 4
    if owner.stages[which] is None:
        owner.stages[which] = _output_stage(activation, has_bias, has_residual)
    return <Binder>owner.stages[which]


cdef inline bint is_integer(value) except -1:
    if cnp.PyArray_CheckExact(value):
        return cnp.PyArray_ISINTEGER(value) or cnp.PyArray_ISBOOL(value)
    return type(value) is int or type(value) is not float and getattr(value.dtype, "kind", "q") in "biu"


cdef inline bint is_finer_than_float32(value) except -1:
    if value is None or type(value) is float:
        return False
    return type(value) is int or not isinstance(value.dtype, QuantType) and exceeds_float32(type_code(value.dtype) & 15)


cdef object natural_type(x, Packed weights, bias, activation, residual):
    if weights.is_plain_integer and all([each is None or is_integer(each) for each in (x, bias, residual)]):
        if activation is None or Plan(activation, Spec(1, INT32)).dtype == INT32:
            return INT32
    return float_type(x.dtype)


@cython.final
cdef class Dense(LayerFunction):
    cdef Call staged(self, Call given):
        x, weights, bias, activation, residual = given.operands
        x, bias, residual = self.as_operand(x, False), self.as_operand(bias, True), self.as_operand(residual, True)
        if not isinstance(weights, Packed):
            weights = self.as_operand(weights, False)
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
        sums.require_fit("residual", residual)
        sums.require_fit("out", out)
        if dtype is None:
            dtype = FLOAT32 if sums.layer.x.scales else natural_type(x, weights, bias, activation, residual)
        # Exact sums must stay so until what could cancel them has been added.
        stays_exact = sums.is_exact() and (
            is_finer_than_float32(residual) or is_finer_than_float32(bias) and not is_integer(bias)
        )
        sums.choose_kernel(given.operation.flag, stays_exact or asks_for_float64(given, dtype))
        if out is not None and given.dtype is None:
            dtype = type_of_out(out) if dtype is INT32 else None
        if bias is not None and sums.has_byte_operands() and is_integer(bias):
            if not sums.is_exact():
                raise UnsupportedError(
                    "an integer bias counts in steps of both scales, so it needs one scale for each row of x and each "
                    "output: pass a float bias, or pack with group=None"
                )
            if type(bias) is int and abs(bias) >> 63:
                raise ValueError(f"an integer bias must fit 64 bits, but has {bias.bit_length()}: pass a float")
            if not isinstance(bias, Spec):
                sums.held.append(steps := np.full(outputs, bias, np.float64))
                sums.layer.step_bias = <const double*>cnp.PyArray_DATA(steps)
            bias = None
        cdef tuple values = (sums, *[each for each in (bias, residual) if each is not None], dtype, out)
        cdef Binder stage = stage_of(activation, bias is not None, residual is not None)
        cdef Call call = stage.bind(items_of(values), len(values) - 2, DTYPE_AND_OUT)
        if call.operation.reduces:
            raise UnsupportedError("activation must be elementwise: call a row operation on the layer's result")
        return call

    cdef object lazy(self, Call given, described):
        return dense_on_dask(self, given, described)


make_quick_to_call(Dense)
Dense(DENSE)
