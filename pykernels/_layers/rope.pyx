"""`rope`: its shapes, and the type that it computes in."""
cimport cython
from libc.stdint cimport uintptr_t
from libc.string cimport memcpy

from pykernels._arrays.codes cimport FLOAT32_CODE, FLOAT64_CODE
from pykernels._call.bind cimport make_quick_to_call
from pykernels._call.call cimport Call
from pykernels._call.views cimport shape_of
from pykernels._drivers.staged cimport Stage, drive_rope
from pykernels._drivers.work cimport MAX_DIMS
from pykernels._layers.layer cimport LayerFunction, asks_for_float64
from pykernels._layers.made cimport MOST_ENTRIES, Made, is_within, kernels_of, line_up
from pykernels._products.rope cimport Rope, Turn
from pykernels._products.source cimport Source

from functools import lru_cache

import numpy as np

from .._arrays.quant_type import QuantType
from .._arrays.types import Type, fractional, numpy_dtype, promote
from .declarations import ROPE
from .lazy import rope_on_dask

cdef object FLOAT32 = np.dtype(np.float32)


@lru_cache(maxsize=256)
def _promoted(*dtypes):
    return numpy_dtype(fractional(promote([Type(each.name) for each in dtypes])))


@cython.final
cdef class Turned(Made):
    cdef Rope rope
    cdef Turn turn

    cdef int read_operands(self, x, cos, sin) except -1:
        cdef Source* arrays = self.rope.arrays
        cdef Py_ssize_t[MAX_DIMS] wanted
        self.read(&arrays[0], x)
        self.read(&arrays[1], cos)
        self.read(&arrays[2], sin)
        cdef int k, ndim = arrays[0].ndim
        if not (ndim and arrays[1].ndim and arrays[2].ndim):
            raise ValueError(f"each of x, cos and sin needs an axis, but they have {(x.shape, cos.shape, sin.shape)}")
        cdef Py_ssize_t size = arrays[0].shape[ndim - 1], pairs = arrays[1].shape[arrays[1].ndim - 1]
        if pairs != arrays[2].shape[arrays[2].ndim - 1]:
            raise ValueError(f"cos has shape {cos.shape} and sin {sin.shape}, but their last axes must be equal")
        if 2 * pairs > size:
            raise ValueError(
                f"cos has {pairs} values along its last axis, one for each pair, but x of shape {x.shape} has only "
                f"{size // 2} pairs. If its halves repeat each other, pass the first."
            )
        if size > MOST_ENTRIES:
            raise ValueError(f"x has shape {x.shape}, but its last axis is limited to {MOST_ENTRIES}")
        memcpy(self.extents, arrays[0].shape, ndim * sizeof(Py_ssize_t))
        memcpy(wanted, arrays[0].shape, ndim * sizeof(Py_ssize_t))
        wanted[ndim - 1] = pairs
        for k in range(1, 3):
            if not is_within(&arrays[k], wanted, ndim):
                raise ValueError(
                    f"{'cos' if k == 1 else 'sin'} has shape {(cos if k == 1 else sin).shape}, but for x of shape "
                    f"{x.shape} it must broadcast to {shape_of(wanted, ndim)}"
                )
            line_up(&arrays[k], ndim)
        self.set_shape(ndim)
        return self.follow_order(&arrays[0])

    cdef int drive(self, Stage* stage) except -1:
        cdef int k
        if not stage.work.size:
            return 0
        for k in range(3):
            self.keep_apart(&self.rope.arrays[k], stage, k == 0)
        return drive_rope(&self.rope, self.turn, 8 if self.code == FLOAT64_CODE else 4, stage)


@cython.final
cdef class RopeFunction(LayerFunction):
    cdef Call staged(self, Call given):
        x, cos, sin = given.operands
        x, cos, sin = self.as_operand(x, False), self.as_operand(cos, False), self.as_operand(sin, False)
        cdef Turned turned = Turned.__new__(Turned)
        turned.read_operands(x, cos, sin)
        cdef Source* arrays = turned.rope.arrays
        dtype = FLOAT32
        if not arrays[0].code == arrays[1].code == arrays[2].code == FLOAT32_CODE:
            dtype = _promoted(*[FLOAT32 if isinstance(each.dtype, QuantType) else each.dtype for each in (x, cos, sin)])
        cdef bint wide = dtype.itemsize > 4 or asks_for_float64(given, dtype)
        turned.turn, turned.rope.interleaved = <Turn><uintptr_t>kernels_of("attention", wide).TURN, given.operation.flag
        turned.code, turned.driver = FLOAT64_CODE if wide else FLOAT32_CODE, "rope"
        return self.stored(turned, given, dtype)

    cdef object lazy(self, Call given, described):
        return rope_on_dask(self, given, described)


make_quick_to_call(RopeFunction)
RopeFunction(ROPE)
