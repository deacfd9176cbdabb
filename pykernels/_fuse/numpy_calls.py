"""NumPy's and SciPy's functions on a tracer, as pykernels' steps and as methods."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .._ops.registry import FUNCTIONS
from .nodes import refuse

REDUCTIONS = ("sum", "mean", "max", "min", "var", "std", "any", "all")
SAME_NAME = """
    add subtract multiply divide power negative remainder equal not_equal less less_equal greater greater_equal
    bitwise_and bitwise_or bitwise_xor invert logical_and logical_or logical_xor logical_not
    sqrt square sign floor ceil trunc minimum maximum exp exp2 expm1 log log2 log10 log1p logaddexp
    sin cos tan arcsin arccos arctan arctan2 hypot sinh cosh tanh degrees radians log_expit logit erf erfc ndtr xlogy
""".split()
RENAMED = {
    "absolute": "abs", "fabs": "abs", "rint": "round", "expit": "sigmoid", "deg2rad": "radians", "rad2deg": "degrees",
}  # fmt: skip


def _step(name: str, *operands: object, **settings: object) -> Any:
    return FUNCTIONS[name](*operands, **settings)


UFUNCS: dict[str, Callable[..., Any]] = {
    **{name: partial(_step, name) for name in SAME_NAME},
    **{name: partial(_step, own) for name, own in RENAMED.items()},
    "floor_divide": partial(_step, "divide", rounding="floor"),
    "reciprocal": partial(_step, "divide", 1),
    "clip": lambda *operands: clip(*operands),
    "positive": operator.pos,
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": lambda x: abs(x) < math.inf,
}


def axis_of(axis: Any) -> int | tuple[int, ...] | None:
    if isinstance(axis, tuple | list):
        return tuple(map(operator.index, axis))
    return None if axis is None else operator.index(axis)


def reduction(name: str) -> Callable[..., Any]:
    """With NumPy's parameters, in their order."""
    names = ("axis", *("dtype",) * (name in ("sum", "mean", "var", "std")), "out")
    names += ("ddof", "keepdims") if name in ("var", "std") else ("keepdims",)

    def method(a: Any, *given: Any, **named: Any) -> Any:
        if len(given) > len(names):
            raise refuse(f"give {name} more than {', '.join(names)}", "leave the rest away")
        options = dict(zip(names, given, strict=False)) | named
        taken: dict[str, object] = {"axis": axis_of(options.pop("axis", None))}
        taken["keepdims"] = bool(options.pop("keepdims", False))
        if "ddof" in names:
            taken["ddof"] = float(options.pop("ddof", options.pop("correction", 0)))
        for key in (key for key, value in options.items() if value is not None):
            remedy = "pass it to the fused function" if key in ("dtype", "out") else "use np.where on its operand"
            raise refuse(f"give {name} {key}=", remedy)
        return a._method(name, **taken)

    return method


def clip(a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, **named: Any) -> Any:
    low, high = named.pop("min", a_min), named.pop("max", a_max)
    if out is not None or named:
        raise refuse(f"give clip {next(iter(named), 'out')}=", "use its result")
    raised = a if low is None else np.maximum(a, low)
    return +raised if high is None else np.minimum(raised, high)


def _where(condition: Any, *choices: Any) -> Any:
    if len(choices) != 2:
        raise refuse("call numpy.where for indices", "give it the two values to choose from")
    return _step("where", condition, *choices)


def _size(a: Any, axis: int | None = None) -> int:
    return a.size if axis is None else a.shape[axis]


ARRAY_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{getattr(np, name): reduction(name) for name in REDUCTIONS},
    np.amax: reduction("max"), np.amin: reduction("min"), np.where: _where, np.clip: clip,
    np.shape: operator.attrgetter("shape"), np.ndim: operator.attrgetter("ndim"), np.size: _size,
}  # fmt: skip
