"""The one path that every call takes: check the operands, find the program for their types, run it."""
cimport cython
cimport numpy as cnp
from cpython.float cimport PyFloat_CheckExact
from cpython.long cimport PyLong_AsLongLongAndOverflow, PyLong_CheckExact
from cpython.number cimport PyNumber_Index
from cpython.object cimport PyTypeObject
from cpython.ref cimport Py_INCREF
from libc.float cimport DBL_MAX
from libc.math cimport INFINITY, fabs
from libc.stdint cimport uint64_t
from libc.string cimport memcmp, memcpy

from pykernels._chunks.call cimport DIVIDED_BY_ZERO
from pykernels._drivers.engine cimport (
    LINE,
    MAX_DIMS,
    MAX_OPERANDS,
    SCALAR,
    TILE,
    Code,
    Routine,
    Scalar,
    Slot,
    View,
    Work,
    broadcast_strides,
    order_axes,
)

import warnings

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from .._arrays.foreign import as_array
from .._arrays.quantized import QuantizedArray, QuantType, check_channels
from .._arrays.types import NAMES, SIZES, Given, numpy_dtype, refuse_dtype, unsigned
from .._drivers.engine import OPERAND_LIMIT
from .._errors import UnsupportedError
from .._programs.catalog import RECIPES
from .._programs.elementwise import LookUp
from .._programs.graph import Graph
from .._programs.lowering import lower
from .._runtime.targets import on_change, target
from .containers import call_on_containers, is_container
from .protocols import Probe, Symbol

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    object PyArray_NewFromDescr(
        PyTypeObject* kind, cnp.dtype dtype, int ndim, Py_ssize_t* shape, Py_ssize_t* strides, void* data, int flags,
        void* parent,
    )

include "operands.pxi"
include "results.pxi"
include "program.pxi"

cdef enum:
    MAX_PROGRAMS = 256  # for each operation: every new quantization makes one

cdef unsigned long generation = 1
cdef type quantized_array = QuantizedArray


@on_change.append
def _forget_programs():
    global generation
    generation += 1


@cython.final
cdef class Operation:
    """A recipe, and the programs that were built from it.

    `spans` has a set of operands, as bits, for each reduction in a fused function: one of them must fill the last axis.
    """

    def __init__(self, recipe, key="", spans=None):
        self.recipe, self.key, self.along_axis, self.spans = recipe, key, recipe.along_axis, spans

    def __call__(self, operands, out=None, dtype=None, axis=-1, squeezed=False):
        return self.call(tuple(operands), out, dtype, axis, squeezed)

    def __reduce__(self):
        return (operation, (self.key,)) if self.key else (Operation, (self.recipe, "", self.spans))

    cdef object program_for(self, const unsigned char* codes, int count, list quants, const Work* work):
        # `codes` and `quants` have the operands', the result's, and `codes` then whether dtype= was given.
        cdef uint64_t packed = 0
        cdef int k
        if self.generation != generation:
            self.programs, self.last_codes, self.generation = {}, 0, generation
        if count <= 6 and quants is None:
            for k in range(count + 2):
                packed = packed << 8 | codes[k] + 1
            if packed == self.last_codes:
                return self.last_program
            key = packed
        else:  # a channel axis counts from the front, so its place depends on the number of axes
            key = (codes[: count + 2], quants and (*quants, work.ndim, *[work.view[k].ndim for k in range(count)]))
        program = self.programs.get(key)
        if program is None:
            givens = [given_of(codes[k], quants and quants[k], work.view[k].ndim) for k in range(count)]
            asked = given_of(codes[count], quants and quants[count], 0)
            result = self.recipe.result(givens, asked, codes[count + 1])
            ndim = work.ndim - (work.squeezed and bin(work.reduced).count("1"))
            if result.quant and result.quant.axis is not None:
                if work.squeezed or self.recipe.name == "logsumexp":
                    raise UnsupportedError("logsumexp cannot quantize its result per channel: call quantize on it")
                if asked is None and result.quant.axis >= 0:  # it follows its operand, to which broadcasting adds axes
                    quant = result.quant
                    axis = quant.axis + ndim - givens[0].ndim
                    result = result._replace(quant=QuantType(quant.storage, quant.scale, quant.zero_point, axis))
            program = Program(self.recipe, givens, result._replace(ndim=ndim))
            if len(self.programs) >= MAX_PROGRAMS:
                self.programs = {}
            self.programs[key] = program
        self.last_codes, self.last_program = packed, program
        return program

    cdef int check_spans(self, const Work* work, int count) except -1:
        # Broadcasting may not repeat an operand along a line: that would change its sum.
        cdef const View* view = &work.view[0]
        cdef uint64_t full = 0, span
        cdef int k
        if self.spans is None:
            if view.ndim != work.ndim or view.ndim and memcmp(view.shape, work.shape, work.ndim * sizeof(Py_ssize_t)):
                raise ValueError(
                    f"the other operands of {self.recipe.name} must broadcast to the shape of the first, "
                    f"{shape_of(view.shape, view.ndim)}, but together they have shape {shape_of(work.shape, work.ndim)}"
                )
            return 0
        for k in range(count):
            view = &work.view[k]
            if not work.ndim or (view.shape[view.ndim - 1] if view.ndim else 1) == work.shape[work.ndim - 1]:
                full |= <uint64_t>1 << k
        for span in self.spans:
            if not span & full:
                raise ValueError(
                    f"a row operation in a fused function must span the result's last axis, of length "
                    f"{work.shape[work.ndim - 1]}; call it apart, and pass its result in"
                )
        return 0

    cdef object call_foreign(self, tuple operands, out, dtype, axis, bint squeezed):
        for operand in operands:
            if isinstance(operand, Symbol):
                return operand.record(self, operands, out, dtype, axis)
        if any(map(is_container, operands)) and not isinstance(out, Probe):
            return call_on_containers(self, operands, out, dtype, axis, squeezed)
        return self.call(tuple([as_operand(operand) for operand in operands]), out, dtype, axis, squeezed)

    cdef object call(self, tuple operands, out, dtype, axis=-1, bint squeezed=False):
        cdef Work work
        cdef Scalar[MAX_OPERANDS] numbers
        cdef unsigned char[MAX_OPERANDS + 2] codes
        cdef Py_ssize_t[MAX_DIMS] shape
        cdef int k, ndim, voters, count = len(operands)
        cdef list quants = None
        cdef cnp.ndarray array = None
        cdef bint probing = False
        if count >= MAX_OPERANDS:
            raise UnsupportedError(f"{self.recipe.name} has over {OPERAND_LIMIT} arrays; fuse it in parts")
        for k in range(count):
            operand = operands[k]
            if type(operand) is quantized_array:
                quants = quants or [None] * (count + 1)
                operand, quants[k] = operand._data, operand._dtype
            codes[k] = view_operand(&work.view[k], operand, <char*>numbers[k])
            if codes[k] == FOREIGN:
                return self.call_foreign(operands, out, dtype, axis, squeezed)
            if codes[k] == ABSENT and (k == 0 or not self.along_axis):
                raise UnsupportedError(f"{self.recipe.name} takes arrays and numbers, not None")

        asked = None
        if cnp.PyArray_CheckExact(out):
            array, asked = <cnp.ndarray>out, (<cnp.ndarray>out).descr
        elif out is not None:
            if isinstance(out, Probe):
                probing, out = True, out.out
            if isinstance(out, quantized_array):
                array, asked = out._data, out._dtype
            elif out is not None:
                array = as_array(out, True)
                asked = array.descr
        if dtype is not None:
            asked = requested_type(dtype, asked)
        codes[count], codes[count + 1] = ABSENT, dtype is not None
        if asked is not None and not cnp.PyArray_DescrCheck(asked):
            quants = quants or [None] * (count + 1)
            quants[count], asked = asked, asked.storage
        if asked is not None:
            codes[count] = dtype_code(<cnp.dtype>asked if array is None else array.descr)

        if array is not None and not self.along_axis:  # as in NumPy, the operands may broadcast to `out`
            view_array(&work.view[count], array)
        broadcast(&work, count + (array is not None and not self.along_axis))
        work.reduced, work.squeezed, work.may_stream = 0, squeezed, array is not None
        if self.along_axis:
            self.check_spans(&work, count)
            work.reduced = axis_bits(axis, work.ndim)
        cdef Program program = <Program>self.program_for(codes, count, quants, &work)
        cdef const Code* code = &program.routine.code
        ndim = result_axes(&work, program.reduces, work.shape, 1, shape)
        if program.quant is not None and program.quant.axis is not None:
            check_channels(program.quant, shape_of(shape, ndim))
        for k in range(count, code.result):
            view_array(&work.view[k], program.captured[k - count])
        if array is not None:
            view_array(&work.view[code.result], array)
            check_out(array, &work.view[code.result], shape, ndim)
        if probing:
            return describe(program, &work, count, shape, ndim, array)
        if program.precheck is not None and work.size:
            program.precheck(operands)

        if array is None:
            voters = 1 if self.along_axis and self.spans is None else count  # a mask has no say in the memory order
            array = allocate(&work, voters, program.reduces, program.storage, shape, ndim)
            view_array(&work.view[code.result], array)
        elif work.size:
            _copies = keep_apart(&work, code, operands, array)
        if program.run(&work) & DIVIDED_BY_ZERO:
            warnings.warn("divide by zero encountered in divide; those results are 0", RuntimeWarning, stacklevel=1)
        if out is not None:
            return out
        if program.quant is not None:
            return QuantizedArray(array, program.quant)
        return array if ndim else array[()]


cdef object requested_type(dtype, of_out):
    if not isinstance(dtype, QuantType):
        try:
            dtype = np.dtype(dtype)
        except TypeError as error:
            raise UnsupportedError(f"dtype must be a NumPy dtype or a QuantType, not {dtype!r}") from error
    if of_out is not None and (isinstance(dtype, QuantType) != isinstance(of_out, QuantType) or dtype != of_out):
        if isinstance(dtype, QuantType) or isinstance(of_out, QuantType) or dtype != of_out.newbyteorder():
            raise UnsupportedError(f"dtype is {dtype} but out is {of_out}: make them agree, or pass only out")
    return dtype


cdef tuple describe(Program program, Work* work, int count, Py_ssize_t* shape, int ndim, out):
    cdef Py_ssize_t[MAX_DIMS] strides
    cdef Py_ssize_t stride = program.storage.itemsize
    cdef int d
    if out is None:
        for d in range(ndim - 1, -1, -1):
            strides[d] = stride
            stride *= shape[d]
        work.view[program.routine.code.result] = View(NULL, ndim, shape, &strides[0], True, True)
    return shape_of(shape, ndim), program.quant or program.storage, *program.describe(work)


def as_operand(value):
    """What `call` takes directly: None, a Python number, a NumPy array or a QuantizedArray."""
    if value is None or type(value) in (int, float, quantized_array):
        return value
    return QuantizedArray(value.data, value.dtype) if isinstance(value, quantized_array) else as_array(value)


cdef dict operations = {key: Operation(recipe, key) for key, recipe in RECIPES.items()}


cpdef Operation operation(str key):
    return operations[key]
