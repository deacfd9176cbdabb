"""The `Step` for an operation, a method, or one of NumPy's and SciPy's ufuncs."""

import operator
import sys
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from .._arrays.types import TYPE_NAMES, Type
from .expressions import formula
from .nodes import Method
from .tape import Step

# A ufunc's name, and that of its operation.
ON_REALS = {
    name: name for name in """
    add subtract multiply divide power negative remainder equal not_equal less less_equal greater greater_equal
    bitwise_and bitwise_or bitwise_xor invert logical_and logical_or logical_xor logical_not
    sqrt square sign floor ceil trunc minimum maximum exp exp2 expm1 log log2 log10 log1p logaddexp
    sin cos tan arcsin arccos arctan arctan2 hypot sinh cosh tanh degrees radians log_expit logit erf erfc ndtr xlogy
    """.split()
} | {
    "absolute": "abs", "fabs": "abs", "rint": "round", "expit": "sigmoid", "deg2rad": "radians", "rad2deg": "degrees",
    "floor_divide": "divide",
}  # fmt: skip
# Where `jit` needs another operation, by the kind of the operands' type.
ON_INTEGERS = {
    "negative": "integer_negative", "absolute": "integer_abs", "square": "integer_square", "sign": "integer_sign",
    "left_shift": "left_shift", "right_shift": "right_shift",
}  # fmt: skip
ON_BOOLS = {"add": "logical_or", "maximum": "logical_or", "multiply": "logical_and", "minimum": "logical_and"}
BY_KIND = {"f": ON_REALS, "i": ON_REALS | ON_INTEGERS, "u": ON_REALS | ON_INTEGERS, "b": ON_REALS | ON_BOOLS}
WEAK_INT, WEAK_FLOAT = (int,), (float,)  # in a key, where `int` itself would equal a dtype


class Loop(NamedTuple):
    """What a ufunc does."""

    step: Step
    defaults: tuple[Any, ...]  # the operation's further operands
    dtypes: tuple[np.dtype, ...] = ()  # under `jit`, what NumPy converts the operands to


@lru_cache(maxsize=4096)
def step_of(what: Any, axis: Any = -1, types: tuple[str, ...] = (), dtype: np.dtype | None = None) -> Step:
    """`what` is a `Formula` or a `Method`. With a `dtype` it is a step of `jit`."""
    if isinstance(what, Method):
        return Step(what, axis, types, dtype, what.numpy_cost, 1, what)
    fitting = ("broadcast", "within", "same", *["along"] * (axis == -1))
    shaping = sum(1 << k for k, argument in enumerate(what.operands) if argument.fits in fitting)
    lines = Method("sum", (("axis", axis), ("keepdims", True))) if what.gives_one_value_a_line else None
    return Step(what, axis, types, dtype, what.numpy_cost, shaping, lines)


def axis_of(axis: Any) -> int | tuple[int, ...] | None:
    if isinstance(axis, tuple | list):
        return tuple(map(operator.index, axis))
    return None if axis is None else operator.index(axis)


def name_of(ufunc: np.ufunc) -> str:
    """Its full name, if it is NumPy's or SciPy's own. Another library's may have the name of one of those."""
    for module in ("numpy", "scipy.special"):
        if getattr(sys.modules.get(module), ufunc.__name__, None) is ufunc:
            return f"{module}.{ufunc.__name__}"
    return f"the ufunc {ufunc.__name__}"


def _operation(ufunc: np.ufunc, names: dict[str, str]) -> Any:
    name = name_of(ufunc).rpartition(".")[2]
    settings = {"rounding": "floor"} if name == "floor_divide" else {}
    return formula(names[name], **settings) if name in names else None


def _defaults(operation: Any, given: int) -> tuple[Any, ...]:
    return tuple(argument.checked(argument.default) for argument in operation.operands[given:])


def real_loop(ufunc: np.ufunc) -> Loop | None:
    """Under `fuse`."""
    operation = _operation(ufunc, ON_REALS)
    return operation and Loop(step_of(operation), _defaults(operation, ufunc.nin))


def is_fusable(dtype: np.dtype) -> bool:
    return dtype in TYPE_NAMES and dtype.metadata is None


def conversion(source: np.dtype, dtype: np.dtype) -> Step | None:
    """NumPy's `astype`."""
    if not (is_fusable(source) and is_fusable(dtype)) or source.kind == "f" and dtype == np.uint64:
        return None
    return step_of(formula("astype", to=TYPE_NAMES[dtype]), -1, (), dtype)


def exact_loop(ufunc: np.ufunc, *types: Any) -> Loop | None:
    """Under `jit`, for operands of these dtypes, WEAK_INT or WEAK_FLOAT."""
    types = tuple(each[0] if type(each) is tuple else each for each in types)
    if ufunc.nout != 1 or not all(isinstance(each, type) or is_fusable(each) for each in types):
        return None
    try:
        *dtypes, result = ufunc.resolve_dtypes((*types, None))
    except TypeError:
        return None
    operation = all(map(is_fusable, (*dtypes, result))) and _operation(ufunc, BY_KIND[dtypes[0].kind])
    if not operation:
        return None
    names, defaults = [TYPE_NAMES[each] for each in dtypes], _defaults(operation, ufunc.nin)
    if operation.natural_type([*map(Type, names), *[None] * len(defaults)]).dtype != TYPE_NAMES[result]:
        return None
    return Loop(step_of(operation, -1, (*names, *[""] * len(defaults)), result), defaults, tuple(dtypes))
