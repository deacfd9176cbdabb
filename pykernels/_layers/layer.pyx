"""A layer's public function. It turns its call into that of an output stage, whose first operand is `Computed`."""
cimport numpy as cnp
from cpython.object cimport PyObject

from pykernels._arrays.panels cimport Packed
from pykernels._arrays.scales cimport Scales
from pykernels._call.bind cimport make_quick_to_call
from pykernels._call.call cimport new_call

from functools import partial

import numpy as np

from .._arrays.foreign import borrow
from .._arrays.quantized import QuantizedArray
from .._arrays.spec import Spec
from .._call.bind import Function
from .._frontends import dask
from .._ops.activations import Identity
from .._ops.registry import FUNCTIONS, PUBLIC, docstring
from .declarations import Declared
from .operands import refuse_unfit

cnp.import_array()

cdef object FLOAT32 = np.dtype(np.float32)
cdef type quantized_array = QuantizedArray


cdef inline bint is_ready(value) noexcept:
    return value is None or cnp.PyArray_CheckExact(value) or type(value) is quantized_array


cdef object type_of_out(out):
    if type(out) is quantized_array:
        return out._dtype
    return (out if is_ready(out) or isinstance(out, (Spec, QuantizedArray)) else borrow(out, True)).dtype


cdef bint asks_for_float64(Call given, dtype) except -1:
    """Whether the result, which by default has `dtype`, is too fine for float32."""
    if given.dtype is not None:
        dtype = given.dtype
    elif given.out is not None:
        dtype = type_of_out(given.out)
    if dtype is FLOAT32:
        return False
    cdef cnp.dtype storage
    try:
        storage = (<Scales>dtype).storage if isinstance(dtype, Scales) else np.dtype(dtype)
    except TypeError:
        return False  # resolving refuses it
    return storage.itemsize > (4 if storage.kind == b"f" else 2)


cdef class LayerFunction(Binder):
    def __init__(self, declaration):
        name, text, returns, positional, keywords, self.outside_fuse = declaration
        doc = docstring(text, positional + keywords, returns)
        self.declared = Function(name, doc, positional, keywords, partial(Declared, declaration))
        vars(self).update(vars(self.declared), arguments=self.declared.arguments)
        self.storing = Identity(name=name)
        FUNCTIONS[name] = self
        PUBLIC.append(name)

    def __get__(self, instance, owner):
        return self

    def __reduce__(self):
        return self.declared.__reduce__()

    def __repr__(self):
        return repr(self.declared)

    cdef Call staged(self, Call given):
        raise NotImplementedError

    cdef object lazy(self, Call given, described):
        raise NotImplementedError

    cdef Call stored(self, Made made, Call given, dtype):
        """The call that makes the result, which by default has `dtype`."""
        made.require_fit("out", given.out)
        return new_call(self.storing, (made,), given.out, dtype if given.dtype is given.out is None else given.dtype)

    cdef object as_operand(self, value, bint keeps_numbers):
        """None, an array, a `QuantizedArray`, or a `Spec`, which also stands for a Dask array."""
        if is_ready(value) or keeps_numbers and type(value) in (int, float) or isinstance(value, Spec):
            return value
        if isinstance(value, QuantizedArray):
            return QuantizedArray(value.data, value.dtype)
        refuse_unfit(value, self.__name__, self.outside_fuse)
        return Spec._like(value) if dask.takes(type(value)) else borrow(value)

    cdef Call bind(self, PyObject** values, Py_ssize_t count, tuple names):
        return self.staged(self.declared.bind(values, count, names))

    cdef object call(self, PyObject** values, Py_ssize_t count, tuple names):
        cdef Call given = self.declared.bind(values, count, names), call = self.staged(given)
        cdef bint is_lazy = False
        for operand in given.operands:
            if is_ready(operand) or type(operand) is float or isinstance(operand, (Packed, Binder)):
                continue
            if isinstance(operand, Spec):
                np.asarray(operand)  # it refuses
            is_lazy |= dask.takes(type(operand))
        return self.lazy(given, call.describe()) if is_lazy else call.run()


make_quick_to_call(LayerFunction)
