"""A bound call, and who takes it: its operation, or first the front end of an operand that is no NumPy array."""
cimport cython
cimport numpy as cnp
from cpython.float cimport PyFloat_CheckExact
from cpython.long cimport PyLong_CheckExact
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.math cimport NAN

from pykernels._weights.panels cimport Packed

from collections import namedtuple
from functools import lru_cache
from itertools import count
from typing import get_args

from .._arrays.blocked import BlockedArray
from .._arrays.columns import refuse_na
from .._arrays.foreign import borrower_of, refuse_units_and_masks
from .._arrays.quantized import QuantizedArray
from .._arrays.spec import Spec
from .._arrays.tensors import borrowed_view, note_write
from .._programs.lowering import require_room
from .arguments import Fits

cnp.import_array()


cdef extern from *:
    """
    #define pk_is_numpy_number(value) (PyArray_IsScalar(value, Number) || PyArray_IsScalar(value, Bool))
    """
    bint is_numpy_number "pk_is_numpy_number"(value)

Description = namedtuple("Description", "shapes dtypes implementation threads scratch_bytes")
# Modules with `takes(kind)`, `run(call)` and `describe(call)`. The first that takes some operand's class gets the call.
FRONTENDS = []

cdef object serials = count()
cdef type quantized_array = QuantizedArray
cdef tuple wrappers = (QuantizedArray, BlockedArray)


cdef class Operation:
    """What a call does. It has an `Argument` for each operand, and says of each result whether it has one value a line.

    If it `reduces`, it works on lines along the call's axes. Each of its `spans` is a set of operands, as bits, that
    together must fill those axes. A subclass sets a `name` for messages, and the `precedence` of its operands' labels.

    A layer has an operand that its driver computes. `accumulator` is the index of that, and -1 in other operations.
    If it sets an `innermost_axis`, a new result has C order with that axis moved last, whatever the operands' order.
    """

    def __init__(self, operands, per_line=(False,), reduces=False, spans=()):
        cdef Role* role
        require_room("arrays", len(operands) + len(per_line))
        self.operands, self.per_line, self.reduces, self.spans = tuple(operands), tuple(per_line), reduces, tuple(spans)
        PyMem_Free(self.roles)
        self.roles = <Role*>PyMem_Calloc(len(operands), sizeof(Role))
        if not self.roles:
            raise MemoryError
        self.count, self.results, self.serial = len(operands), len(per_line), next(serials)
        self.line_results = sum([is_line << i for i, is_line in enumerate(per_line)])
        self.accumulator, self.weights_at, self.has_fits, self.result_shapes = -1, -1, False, {}
        for k, argument in enumerate(operands):
            role = &self.roles[<int>k]
            role.fit, role.anchor = min(get_args(Fits).index(argument.fits), MADE), argument.anchor
            role.has_own_axis, role.is_weights = argument.axis is not None, argument.takes == "weights"
            role.is_strong = role.fit in (OWN, ROWS) or reduces and not spans and argument.typed
            role.is_like_result = role.fit == BROADCAST or argument.is_like_result
            role.is_read_again = argument.is_read_again
            self.has_fits |= role.fit != BROADCAST
            if role.fit == COMPUTED:
                self.accumulator = k
            if role.is_weights:
                self.weights_at = k
            role.last_float = NAN
            set_special(role, argument.special)

    def __dealloc__(self):
        PyMem_Free(self.roles)

    cdef object run(self, Call call):
        raise NotImplementedError

    cdef object describe(self, Call call):
        raise NotImplementedError

    cdef tuple line_up(self, Call call, tuple operands):
        raise NotImplementedError


@cython.final
@cython.freelist(4)
@cython.no_gc  # nothing that it holds can refer to it
cdef class Call:
    """An operation with its operands and settings. With several results, `out` is None or a tuple."""

    def __init__(
        self, Operation operation not None, operands, out=None, dtype=None, axis=-1, keepdims=True, is_lined_up=False
    ):
        self.operation, self.operands, self.out, self.dtype = operation, tuple(operands), out, dtype
        self.axis, self.keepdims, self.is_lined_up = axis, keepdims, is_lined_up
        if len(self.operands) != len(operation.operands):
            raise TypeError(f"{operation.name} has {len(operation.operands)} operands, not {len(self.operands)}")

    def _fields(self):
        names = "operation", "operands", "out", "dtype", "axis", "keepdims", "is_lined_up"
        return {name: getattr(self, name) for name in names}

    def __reduce__(self):
        return Call, tuple(self._fields().values())

    def replace(self, **changes):
        return Call(**self._fields() | changes)

    cpdef object run(self):
        """Resolve and execute."""
        for operand in self.operands:
            if not is_native(operand):
                return run_foreign(self)
        if not (self.out is None or is_native_out(self.out, self.operation.results)):
            return run_foreign(self)
        return self.operation.run(self)

    def describe(self):
        """Resolve alone: raise what `run` would, or give a `Description`. An operand may be a `Spec`."""
        return self.through_frontend(True)

    def lined_up(self):
        """This call with every operand shaped so that plain broadcasting lines it up. No operand is read."""
        shapes = [operand if is_native(operand) else Spec._like(operand) for operand in self.operands]
        operands = self.operation.line_up(self.replace(operands=shapes, out=None), self.operands)
        return self.replace(operands=operands, is_lined_up=True)

    cdef object hold(self, value):
        # Keeps alive what a view points to.
        self.held = [self.held, value]
        return value

    cdef object through_frontend(self, bint describing):
        cdef Py_ssize_t first = len(FRONTENDS), results = self.operation.results
        for k, operand in enumerate(self.operands):
            if is_native(operand):
                continue
            index, borrower = <tuple>_route_of(type(operand))
            first = min(first, <Py_ssize_t>index)
            if borrower is not borrowed_view and self.operation.operands[k].selects:
                refuse_na(operand, self.operation.operands[k].name)
        if results > 1 and self.out is not None and not (type(self.out) is tuple and len(self.out) == results):
            raise ValueError(f"{self.operation.name} has {results} results here, so out must be a tuple of as many")
        if first < len(FRONTENDS):
            refuse_units_and_masks((*self.operands, self.out))  # a front end takes the numbers out unchecked
            return FRONTENDS[first].describe(self) if describing else FRONTENDS[first].run(self)
        operands = tuple([as_native(operand, describing, False) for operand in self.operands])
        if results == 1 or self.out is None:
            out = as_native(self.out, describing, True)
        else:
            out = tuple([as_native(part, describing, True) for part in self.out])
        cdef Call call = new_call(self.operation, operands, out, self.dtype)
        call.axis, call.keepdims, call.is_lined_up = self.axis, self.keepdims, self.is_lined_up
        return self.operation.describe(call) if describing else with_outs(self.operation.run(call), self.out, results)


cdef class Deferred:
    """An operand that takes any call which it is part of, before a front end can."""

    cdef object take(self, Call call):
        raise NotImplementedError


cdef Call new_call(Operation operation, tuple operands, out, dtype):
    cdef Call call = Call.__new__(Call)
    call.operation, call.operands, call.out, call.dtype = operation, operands, out, dtype
    call.axis, call.keepdims = -1, True
    return call


cdef int set_special(Role* role, tuple special) except -1:
    if len(special) > MAX_SPECIAL:
        raise ValueError(f"an argument has over {MAX_SPECIAL} special values")
    role.specials = len(special)
    for i in range(role.specials):
        role.special[i] = special[i]
    return 0


cdef inline bint is_native(value) noexcept:
    return (
        cnp.PyArray_CheckExact(value) or value is None or PyFloat_CheckExact(value) or PyLong_CheckExact(value)
        or type(value) is quantized_array or is_numpy_number(value) or isinstance(value, Packed)
    )


cdef inline bint is_native_out(out, int results) noexcept:
    if results == 1:
        return cnp.PyArray_CheckExact(out)
    if type(out) is not tuple or len(<tuple>out) != results:
        return False
    for part in <tuple>out:
        if not (part is None or cnp.PyArray_CheckExact(part)):
            return False
    return True


cdef object as_native(value, bint describing, bint writable):
    if value is None or not writable and is_native(value) or describing and isinstance(value, Spec):
        return value
    if isinstance(value, quantized_array):
        return value if type(value) is quantized_array else QuantizedArray(value.data, value.dtype)
    return (<tuple>_route_of(type(value)))[1](value, writable)


cdef object run_foreign(Call call):
    for operand in call.operands:
        if isinstance(operand, Deferred):
            return (<Deferred>operand).take(call)
    try:
        result = call.through_frontend(False)
    except KeyboardInterrupt:  # unlike a refused call, this one may have written
        note_writes(call.out)
        raise
    note_writes(call.out)
    return result


cdef int note_writes(out) except -1:
    if type(out) is tuple:
        for part in out:
            note_writes(part)
    elif isinstance(out, wrappers):
        note_writes(out.data)
    elif out is not None:
        note_write(out)
    return 0


cdef object with_outs(result, out, Py_ssize_t results):
    # The caller gets back the very objects that it passed.
    if out is None or results == 1:
        return result if out is None else out
    return tuple([new if given is None else given for new, given in zip(result, out)])


@lru_cache(maxsize=256)
def _route_of(kind):
    """The index of the front end that takes this class, and what makes a NumPy array of it where none does."""
    indices = [index for index, frontend in enumerate(FRONTENDS) if frontend.takes(kind)]
    return min(indices, default=len(FRONTENDS)), borrower_of(kind)
