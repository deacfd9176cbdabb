"""NumPy's functions as `jit` records them. Each gives NotImplemented where NumPy must run the call itself."""

import math
import operator
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from .._arrays.types import TYPE_NAMES
from .._call.shapes import broadcast_shapes
from .expressions import formula
from .jit_recorder import JitRecorder, converted
from .lazy import LazyArray
from .members import method_named
from .nodes import Method
from .numpy_calls import CLASSIFIERS, OF_SHAPES, REDUCTIONS, reduction_of
from .steps import is_fusable, step_of
from .tape import Step, Traced

LONGEST_ARGMAX = 1 << 12  # NumPy is quicker on longer lines than the pass that it would save
LONGEST_PRODUCT = 1 << 10  # of floats; a longer one would be made in parts, which may overflow where NumPy's does not


def _result(recorder: JitRecorder, value: Traced | None) -> Any:
    return NotImplemented if value is None else recorder.result(value)


def _is_float(x: Any) -> bool:
    """NumPy rounds a float16 at each step of a reduction, which only it can do alike."""
    return x.dtype.char in "fd"


def _is_pending(x: Any) -> bool:
    return isinstance(x, LazyArray) and x._value().step is not None


def astype(recorder: Any, x: Any, dtype: Any, *rest: Any, copy: Any = True, **options: Any) -> Any:
    if rest or options or not (recorder.takes(x) and x.size and x.ndim):
        return NotImplemented
    if x.dtype == np.dtype(dtype) and not copy:
        return x
    return _result(recorder, converted(recorder.value_of(x), np.dtype(dtype)))


def copy(recorder: Any, x: Any, *rest: Any, **options: Any) -> Any:
    if not (rest or options) and _is_pending(x) and x._value().is_ordered:
        return astype(recorder, x, x.dtype)
    return recorder.wrapped(recorder.unwrapped(x).copy(*rest, **options))


@cache
def _step_of_where(dtype: np.dtype) -> Step:
    return step_of(formula("where"), -1, ("", TYPE_NAMES[dtype], TYPE_NAMES[dtype]), dtype)


def where_step(recorder: JitRecorder, condition: Any, a: Any, b: Any) -> Traced | None:
    operands = condition, a, b
    if a is None or b is None or not (type(condition) in (LazyArray, np.ndarray) and recorder.takes(*operands)):
        return None
    dtype = np.result_type(getattr(a, "dtype", a), getattr(b, "dtype", b))
    value = recorder.step(_step_of_where(dtype), operands, (dtype,) * 3) if is_fusable(dtype) else None
    return value if value and value.shape else None  # NumPy's would be an array without axes, and not a scalar


def where(recorder: Any, *operands: Any) -> Any:
    return _result(recorder, where_step(recorder, *operands)) if len(operands) == 3 else NotImplemented


def clip(recorder: Any, a: Any, *bounds: Any, **named: Any) -> Any:
    if not named.keys() <= {"min", "max"} or (len(bounds) != 2 if not named else bounds):
        return NotImplemented
    low, high = bounds or (named.get("min"), named.get("max"))
    given = [x for x in (a, low, high) if x is not None]
    if len(given) == 1 or not (isinstance(a, LazyArray) and recorder.takes(*given)):
        return NotImplemented
    dtype = np.result_type(*(getattr(x, "dtype", x) for x in given))
    try:
        low, high = (dtype.type(x) if type(x) in (int, float) else x for x in (low, high))
        broadcast_shapes([np.shape(x) for x in given])
    except (OverflowError, ValueError):
        return NotImplemented
    a = a if a.dtype == dtype else a.astype(dtype)
    if len(given) == 3 and np.ndim(low) == np.ndim(high) == 0:  # NumPy then keeps the sign of a's zero
        return np.minimum(high, np.maximum(low, a))
    raised = a if low is None else np.maximum(a, low)
    return raised if high is None else np.minimum(raised, high)


def round_(recorder: Any, a: Any, decimals: Any = 0, out: Any = None) -> Any:
    if out is not None or type(decimals) is not int or abs(decimals) > 22 or not (recorder.takes(a) and _is_float(a)):
        return NotImplemented
    if decimals and not recorder.value_of(a).is_ordered:  # NumPy then has a rule of its own for the result's order
        return NotImplemented
    power = 10.0 ** abs(decimals)
    return np.rint(a * power) / power if decimals > 0 else np.rint(a / power) * power if decimals else np.rint(a)


def diff(recorder: Any, a: Any, n: Any = 1, axis: Any = -1, *rest: Any, **options: Any) -> Any:
    is_plain = type(n) is type(axis) is int and not (rest or options) and isinstance(a, LazyArray) and recorder.takes(a)
    if not (is_plain and n > 0 and -a.ndim <= axis < a.ndim):
        return NotImplemented
    before, subtract = (slice(None),) * (axis % a.ndim), np.not_equal if a.dtype == bool else np.subtract
    for _ in range(n):
        a = subtract(a[(*before, slice(1, None))], a[(*before, slice(None, -1))])
    return a


def outer(recorder: Any, a: Any, b: Any) -> Any:
    is_plain = all(type(x) in (np.ndarray, LazyArray) and x.ndim == 1 for x in (a, b))
    return a[:, None] * b if is_plain else NotImplemented


# Reductions.


@cache
def _reduced_type(name: str, dtype: np.dtype) -> np.dtype:
    return getattr(np.ones(1, dtype), name)().dtype


def _parsed(recorder: JitRecorder, name: str, a: Any, given: Any, named: Any) -> tuple[Method, Any] | None:
    """The reduction and its `dtype=`, if it has no other option and is along axes that it has."""
    if not (isinstance(a, LazyArray) and recorder.is_worth_fusing((a,))):
        return None
    value = a._value()
    if not (value.size and value.shape and TYPE_NAMES.get(value.dtype, "float16") != "float16"):
        return None
    try:
        return _known(name, len(value.shape), value.dtype, *given, **named)
    except (TypeError, ValueError):
        return None


@lru_cache(maxsize=256, typed=True)
def _known(name: str, ndim: int, own: np.dtype, /, *given: Any, **named: Any) -> tuple[Method, Any] | None:
    axis = given[0] if given else named.get("axis")
    if not all(isinstance(d, int | np.integer) and not isinstance(d, bool) for d in _as_tuple(axis)):
        return None
    method, rest = reduction_of(name, *given, **named)
    method.places(ndim)  # it checks the axes
    dtype = np.dtype(rest.pop("dtype")) if "dtype" in rest and name in ("sum", "mean", "var", "std") else None
    is_wider = dtype is None or dtype in (np.float32, np.float64) and np.can_cast(own, dtype)
    return (method, dtype) if is_wider and not rest else None


def _as_tuple(axis: Any) -> tuple[Any, ...]:
    return () if axis is None else axis if type(axis) is tuple else (axis,)


def _length(a: Any, axis: Any) -> int:
    return a.size if axis is None else math.prod(a.shape[d] for d in _as_tuple(axis))


def reduce(name: str, recorder: Any, a: Any, *given: Any, **named: Any) -> Any:
    if not (parsed := _parsed(recorder, name, a, given, named)):
        return NotImplemented
    (method, dtype), axis = parsed, dict(parsed[0].options)["axis"]
    dtype, is_mean = _reduced_type(name, a.dtype) if dtype is None else dtype, name in ("mean", "var", "std")
    # On an array in memory, NumPy's own loops for these are as quick as a pass.
    is_level = not is_mean and (not _is_float(a) or name != "sum" and axis is None)
    if is_level and not _is_pending(a) or name == "prod" and _is_float(a) and _length(a, axis) > LONGEST_PRODUCT:
        return NotImplemented
    step = step_of(method, -1, (TYPE_NAMES[dtype] if dtype.kind == "f" else "",), dtype)
    return _result(recorder, recorder.step(step, (a,)))


def index_of_extreme(name: str, recorder: Any, a: Any, *given: Any, **named: Any) -> Any:
    parsed = _is_pending(a) and _parsed(recorder, name, a, given, named)
    axis, keepdims = dict(parsed[0].options).values() if parsed else (None, False)
    if type(axis) is not int or a.shape[axis] > LONGEST_ARGMAX or a.ndim == 1:
        return NotImplemented
    is_extreme = a == getattr(a, name.removeprefix("arg"))(axis, keepdims=True)
    is_extreme = (
        is_extreme | (a != a) if _is_float(a) else is_extreme
    )  # the first NaN wins, and the extreme is NaN then
    indices = np.arange(a.shape[axis], dtype=np.float32).reshape(-1, *[1] * (a.ndim - 1 - axis % a.ndim))
    return np.where(is_extreme, indices, np.float32(np.inf)).min(axis, keepdims=keepdims).astype(np.intp)


def skipping_nan(name: str, recorder: Any, a: Any, *given: Any, **named: Any) -> Any:
    parsed = _parsed(recorder, name, a, given, named)
    if not parsed or parsed[1] is not None or not _is_float(a):
        return NotImplemented
    options = dict(parsed[0].options)
    ddof, is_there = options.pop("ddof", 0), a == a
    if name in ("sum", "prod"):
        return getattr(np.where(is_there, a, name == "prod"), name)(**options)
    with np.errstate(all="ignore"):
        if name in ("max", "min"):
            extreme = getattr(np.where(is_there, a, -np.inf if name == "max" else np.inf), name)(**options)
            return _unless(~is_there.any(**options), extreme)
        kept = options if name == "mean" else options | {"keepdims": True}
        mean = np.where(is_there, a, 0).sum(**kept) / is_there.sum(**kept).astype(a.dtype)
        if name == "mean":
            return mean
        freedom = (is_there.sum(**options) - ddof).astype(a.dtype)
        variance = _unless(freedom <= 0, np.square(np.where(is_there, a - mean, 0)).sum(**options) / freedom)
        return variance if name == "var" else np.sqrt(variance)


def _unless(is_empty: Any, values: Any) -> Any:
    result = np.where(is_empty, np.nan, values)
    return result if result.ndim else result[()]


def norm(recorder: Any, x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    if not (_parsed(recorder, "sum", x, (axis,), {}) and _is_float(x)):
        return NotImplemented
    is_of_vectors = type(axis) is int or axis is None and (x.ndim == 1 or ord is None)
    if not is_of_vectors or ord not in (None, 1, 2, np.inf):
        return NotImplemented
    if ord in (1, np.inf):
        return abs(x).sum(axis, keepdims=keepdims) if ord == 1 else abs(x).max(axis, keepdims=keepdims)
    return np.sqrt(np.square(x).sum(axis, keepdims=keepdims))


def count_nonzero(recorder: Any, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    if axis is None or not (_is_pending(a) and _parsed(recorder, "sum", a, (axis,), {})):
        return NotImplemented
    return (a if a.dtype == bool else a != 0).sum(axis, keepdims=keepdims)


# Views, and what needs only a shape.


def viewed(function: Callable[..., Any], recorder: Any, a: Any, *given: Any, **named: Any) -> Any:
    """`function` adds, drops or reorders axes, or reshapes. What it does to a small stand-in says which."""
    if not isinstance(a, LazyArray) or any(isinstance(each, LazyArray) for each in (*given, *named.values())):
        return NotImplemented
    if not _is_pending(a):
        result = function(array := recorder.array_of(a), *given, **named)
        return a if result is array else recorder.wrapped(result)
    if function in TRANSPOSES:
        strides = function(np.lib.stride_tricks.as_strided(np.empty(1, bool), a.shape, range(a.ndim)), *given, **named)
        return recorder.view(a, Method("transpose", (("axes", strides.strides),)))
    if named or function in (np.reshape, np.ravel, method_named("ravel")) and len(given) > (function is np.reshape):
        return NotImplemented
    return recorder.view(a, Method("reshape", (("shape", function(np.broadcast_to(False, a.shape), *given).shape),)))


def attribute(recorder: Any, a: Any, name: str) -> Any:
    if name in ("T", "mT"):
        return viewed(np.transpose if name == "T" else np.matrix_transpose, recorder, a)
    if name == "real" and a.dtype.kind != "c":
        return a
    return recorder.wrapped(getattr(recorder.array_of(a), name)) if name in ("real", "imag") else NotImplemented


def like(function: Callable[..., Any], recorder: Any, a: Any, *given: Any, **named: Any) -> Any:
    if not isinstance(a, LazyArray) or any(isinstance(each, LazyArray) for each in (*given, *named.values())):
        return NotImplemented
    is_known = _is_pending(a) and a._value().is_ordered
    return recorder.wrapped(function(np.empty(a.shape, a.dtype) if is_known else recorder.array_of(a), *given, **named))


def _without_recorder(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda recorder, *arguments, **named: function(*arguments, **named)


TRANSPOSES: tuple[Any, ...] = (
    np.transpose, np.swapaxes, np.moveaxis, np.matrix_transpose, method_named("transpose"), method_named("swapaxes"),
)  # fmt: skip
RESHAPES: tuple[Any, ...] = (
    np.reshape, np.ravel, np.squeeze, np.expand_dims, *map(method_named, ("reshape", "ravel", "squeeze")),
)  # fmt: skip
EXACT_UFUNCS = CLASSIFIERS | {np.reciprocal: partial(operator.truediv, 1)}  # on floats
WITH_STEPS: dict[Any, Callable[..., Any]] = {
    **{f: partial(index_of_extreme if "arg" in name else reduce, name) for f, name in REDUCTIONS.items()},
    **{getattr(np, f"nan{name}"): partial(skipping_nan, name) for name in "sum prod mean var std max min".split()},
    **dict.fromkeys((np.round, np.around, method_named("round")), round_),
    np.astype: astype, method_named("astype"): astype, np.clip: clip, method_named("clip"): clip, np.where: where,
    np.diff: diff, np.outer: outer, np.linalg.norm: norm, np.count_nonzero: count_nonzero,
}  # fmt: skip
# These are asked at any size, since they leave the steps that wait alone.
WITHOUT_STEPS: dict[Any, Callable[..., Any]] = {
    **{function: partial(viewed, function) for function in (*TRANSPOSES, *RESHAPES)},
    **{function: partial(like, function) for function in (np.empty_like, np.zeros_like, np.ones_like, np.full_like)},
    **{function: _without_recorder(own) for function, own in OF_SHAPES.items()},
    method_named("copy"): copy, getattr: attribute,
}  # fmt: skip
