"""Plans: check a call once, and run it many times."""
cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject, PyTypeObject
from cpython.tuple cimport PyTuple_New

from pykernels._arrays.axes cimport MAX_DIMS
from pykernels._call.bind cimport Binder, count_of, fill, find_name, items_of, make_quick_to_call
from pykernels._drivers.views cimport has_shape, view_array
from pykernels._drivers.work cimport View

import sys

import numpy as np

from .._arrays.blocked import BlockedArray
from .._arrays.foreign import borrow
from .._arrays.quant_type import QuantType
from .._arrays.quantized import QuantizedArray
from .._arrays.spec import Spec
from .._errors import UnsupportedError
from .._stored import pickled, restores
from .._weights.panels import Packed

cnp.import_array()

cdef tuple PLAIN = (type(None), bool, int, float, str)
cdef object MISSING = object()


cdef tuple signature_of(value):
    # What must stay the same from one run to the next: the type, the shape and the blocking.
    if type(value) in PLAIN:
        return "None" if value is None else f"a Python {type(value).__name__}", (), ""
    if isinstance(value, Packed):
        kind = f" in groups of {value.group}" if value.group else " as plain integers" * value.is_plain_integer
        return f"weights packed as {value.storage}", value.shape, "", kind
    if not (isinstance(value, (Spec, BlockedArray, QuantizedArray)) or hasattr(value, "dask")):
        value = borrow(value)
    blocking = f" in blocks of {value.block} along axis {value.axis}" if isinstance(value, BlockedArray) else ""
    return value.dtype if isinstance(value.dtype, QuantType) else value.dtype.name, value.shape, blocking


@cython.final
cdef class Expected:
    """An argument whose value may change between runs."""

    cdef str name
    cdef tuple signature
    cdef object passed  # the class or the dtype that last passed the whole check
    cdef int ndim
    cdef Py_ssize_t[MAX_DIMS] shape

    def __init__(self, name, signature):
        self.name, self.signature = name, signature

    cdef inline int require(self, value) except -1:
        cdef View view
        if type(value) is self.passed:
            return 0
        if cnp.PyArray_CheckExact(value) and (<cnp.ndarray>value).descr is self.passed:
            view_array(&view, <cnp.ndarray>value)
            if has_shape(&view, self.shape, self.ndim):
                return 0
        return self.compare(value)

    cdef int compare(self, value) except -1:
        given, planned = signature_of(value)[: len(self.signature)], self.signature
        if given[0] != planned[0]:
            raise UnsupportedError(f"{self.name} is {given[0]}, but the plan is for {planned[0]}: make another plan")
        if given != planned:
            shapes = ["".join(map(str, signature[1:])) for signature in (given, planned)]
            raise ValueError(f"{self.name} has shape {shapes[0]}, but the plan is for {shapes[1]}: make another plan")
        if type(value) in PLAIN or cnp.PyArray_CheckExact(value):
            self.passed = type(value) if type(value) in PLAIN else value.dtype
            self.ndim = len(planned[1])
            for d, extent in enumerate(planned[1]):
                self.shape[d] = extent
        return 0


cdef object frozen(setting):
    # The caller may change a list later.
    return tuple([frozen(part) for part in setting]) if type(setting) in (list, tuple) else setting


cdef bint is_same(key, value, setting) except -1:
    if value is None or setting is None or value is setting:
        return value is setting
    if key == "dtype" and not (isinstance(value, QuantType) or isinstance(setting, (QuantType, tuple))):
        return bool(np.dtype(setting) == value)
    return np.array_equal(value, setting) or isinstance(value, (tuple, list)) and frozen(value) == setting


cdef object describe(Binder function, tuple operands, dict options):
    values = (*operands, *options.values())
    if hasattr(function, "_describe"):  # a fused function, which may be more than one `Call`
        return function._describe(values, len(operands), tuple(options))
    return function.bind(items_of(values), len(operands), tuple(options)).describe()


cdef bint needs_out_for(tuple shape, Binder function, list keys, dict planned) except -1:
    # Whether the planned arguments, which lack `out`, give another shape. The `keys` are passed by position.
    options = {key: value for key, value in planned.items() if key not in keys}
    try:
        return describe(function, tuple([planned[key] for key in keys]), options).shapes != (shape,)
    except ValueError:  # the type needs that shape, as one with a scale for each of its rows does
        return True


cdef object new_result(tuple shape, dtype):
    if isinstance(dtype, QuantType):
        return QuantizedArray(np.empty(shape, dtype.storage), dtype)
    return np.empty(shape, dtype)


cdef class Plan(Binder):
    """Plan(function, *operands, **options)
--

A checked call, made by `plan`. Call it with the operands, from any number of threads at once.

It has the result's `shape` and `dtype`, the `implementation` (target, driver and kernels), and the most `threads`
and `scratch_bytes` that a run on contiguous arrays takes.

Parameters
----------
function, operands, options : as for `plan`.

Examples
--------
>>> pk.Plan(pk.relu, pk.Spec(3, np.int8)).dtype
dtype('int8')
    """

    cdef Binder function
    cdef tuple state
    # One entry for each planned argument, and last for `out`. The first `positional` are passed on by position.
    cdef tuple keys, names, names_without_out, expected, defaults
    cdef Py_ssize_t positional
    cdef bint makes_out  # for a call that passes none, since the operands alone would give a smaller result

    def __init__(self, function, *operands, **options):
        if not isinstance(function, Binder) or isinstance(function, Plan):
            raise UnsupportedError(f"plan takes one of the kernels, or a fused function, not {function!r}")
        found = describe(function, operands, options)
        shape, dtype = (found.shapes, found.dtypes) if len(found.shapes) > 1 else (found.shapes[0], found.dtypes[0])
        # Arguments go by name, and a fused function's positional ones by their position.
        arguments = getattr(function, "arguments", ())
        keys = [arguments[i].name if arguments else f"operand {i}" for i in range(len(operands))]
        planned = dict(zip(keys, operands)) | options
        out, makes_out = planned.pop("out", None), False
        if out is not None:
            planned["dtype"] = dtype
            makes_out = type(out) is not tuple and needs_out_for(shape, function, keys, planned)
        settings = {"dtype", *[argument.name for argument in arguments if not argument.is_operand]}
        settings -= {argument.name for argument in arguments if argument.takes == "activation"}  # it may change
        signatures = {key: signature_of(value) for key, value in planned.items() if key not in settings}
        defaults = {
            key: frozen(value) if key in settings else value for key, value in planned.items()
            if key in settings or type(value) in PLAIN or key in options and not isinstance(value, Spec)
        }
        self._set_up(function, keys, signatures, defaults, shape, dtype, *found[2:], makes_out)

    def _set_up(
        self, function, keys, signatures, defaults, shape, dtype, implementation, threads, scratch_bytes,
        makes_out=False,
    ):
        costs = implementation, threads, scratch_bytes
        self.state = function, keys, signatures, defaults, shape, dtype, *costs, makes_out
        self.makes_out = makes_out
        self.function, self.positional, self.shape, self.dtype = function, len(keys), shape, dtype
        self.implementation, self.threads, self.scratch_bytes = costs
        self.keys = tuple(map(sys.intern, dict.fromkeys([*keys, *signatures, *defaults, "out"])))
        self.names = self.keys[self.positional :]
        self.names_without_out = self.names[: len(self.names) - 1] or None
        self.defaults = tuple([defaults.get(key, None if key == "out" else MISSING) for key in self.keys])
        results = zip(shape, dtype) if type(dtype) is tuple else [] if shape is None else [(shape, dtype)]
        outs = tuple([Expected("out", signature_of(Spec(*result))[:2]) for result in results])
        expected = {key: Expected(key, signature) for key, signature in signatures.items()} | {"out": outs}
        self.expected = tuple(map(expected.get, self.keys))

    def __reduce__(self):
        return pickled("Plan", *self.state)

    def __setstate__(self, state):  # format 1
        keys = "_function _keys _signatures _defaults shape dtype implementation threads scratch_bytes"
        self._set_up(*map(state.get, keys.split()))

    def __repr__(self):
        return f"Plan({self.implementation!r}, shape={self.shape}, dtype={self.dtype}, threads={self.threads})"

    cdef int check(self, Py_ssize_t index, key, value) except -1:
        expected = None if index < 0 else self.expected[index]
        if type(expected) is Expected:
            (<Expected>expected).require(value)
        elif expected is None:
            if not is_same(key, value, None if index < 0 else self.defaults[index]):
                planned = f"without {key}=" if index < 0 else f"for {key}={self.defaults[index]!r}"
                raise ValueError(f"this plan was made {planned}: make another plan")
        elif not expected and value is not None:
            raise UnsupportedError("this plan's function returns None, so it takes no out=: leave it away")
        elif len(<tuple>expected) == 1:
            return 0 if value is None else (<Expected>(<tuple>expected)[0]).require(value)
        elif type(value) is tuple:
            for each, out in zip(expected, value):
                if out is not None:
                    (<Expected>each).require(out)
        return 0

    cdef object call(self, PyObject** values, Py_ssize_t count, tuple names):
        if self.function is None:
            raise UnsupportedError("this Plan was never set up: make one with plan")
        cdef Py_ssize_t i, index, total = len(self.keys)
        if names is None and count == self.positional == total - 1:  # nothing to merge
            for i in range(count):
                if type(self.expected[i]) is Expected:
                    (<Expected>self.expected[i]).require(<object>values[i])
                else:
                    self.check(i, self.keys[i], <object>values[i])
            return self.function.call(values, count, None)
        cdef tuple merged = PyTuple_New(total)
        cdef PyObject** items = items_of(merged)
        for i in range(count + count_of(names)):
            index = i if i < count else find_name(self.keys, names[i - count])
            if count > self.positional or index >= 0 and items[index]:
                keys = ", ".join(self.keys[: self.positional])
                raise UnsupportedError(f"this plan takes ({keys}) by position, and each argument once")
            self.check(index, self.keys[i] if i < count else names[i - count], <object>values[i])
            if index >= 0:
                fill(merged, index, <object>values[i])
        for i in range(count, total):
            if not items[i]:
                if self.defaults[i] is MISSING:
                    raise ValueError(f"this plan was made with {self.keys[i]}, which each call must pass")
                fill(merged, i, self.defaults[i])
        if self.makes_out and items[total - 1] == <PyObject*>None:
            merged = (*merged[: total - 1], new_result(self.shape, self.dtype))
            items = items_of(merged)
        names = self.names_without_out if items[total - 1] == <PyObject*>None else self.names
        return self.function.call(items, self.positional, names)


make_quick_to_call(Plan)
(<PyTypeObject*>Plan).tp_name = "pykernels.Plan"


@restores("Plan")
def _restore_plan(*state):
    restored = Plan.__new__(Plan)
    restored._set_up(*state)
    return restored


def plan(function, *operands, **options):
    """Check `function(*operands, **options)` without running it: raise what the call would, or return a `Plan`.

    Parameters
    ----------
    function : one of the kernels, which is any function that has `out=` and `top_k`; or a fused function.
    operands : its positional arguments. An array may be given as a `Spec`.
    options : its keyword arguments; `mask` and `out` may be a `Spec` too.

    Returns
    -------
    A `Plan`, which runs when it is called with the operands.

    Examples
    --------
    >>> planned = pk.plan(pk.softmax, pk.Spec((1, 2), np.float32), scale=0.5)
    >>> planned(np.float32([[3, 3]]))
    array([[0.5, 0.5]], dtype=float32)
    """
    return Plan(function, *operands, **options)
