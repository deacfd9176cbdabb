"""NumPy's functions as `fuse` records them. `jit` shares the reductions' parameters, and the tests for NaN and inf."""

import math
import operator
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from .members import method_named
from .nodes import Method, refuse
from .steps import axis_of, step_of
from .tape import Step

NO_VALUE = np._NoValue  # NumPy's own default, which a wrapper may pass on
# The parameters after `axis`, in NumPy's order.
SUMS, EXTREMES, SPREADS = ("dtype", "out", "keepdims"), ("out", "keepdims"), ("dtype", "out", "ddof", "keepdims")
PARAMETERS = {
    "sum": SUMS, "mean": SUMS, "var": SPREADS, "std": SPREADS, "max": EXTREMES, "min": EXTREMES, "any": EXTREMES,
    "all": EXTREMES, "prod": SUMS, "argmax": ("out",), "argmin": ("out",),
}  # fmt: skip
REDUCTIONS: dict[Any, str] = {np.amax: "max", np.amin: "min"} | {
    function: name for name in PARAMETERS for function in (getattr(np, name), method_named(name))
}
REAL_REDUCTIONS = {function: name for function, name in REDUCTIONS.items() if name not in ("prod", "argmax", "argmin")}
CLASSIFIERS: dict[Any, Callable[..., Any]] = {
    np.isnan: lambda x: x != x, np.isinf: lambda x: abs(x) == math.inf, np.isfinite: lambda x: abs(x) < math.inf,
}  # fmt: skip


def _size(a: Any, axis: int | None = None) -> int:
    return a.size if axis is None else a.shape[axis]


OF_SHAPES: dict[Any, Callable[..., Any]] = {np.shape: lambda a: a.shape, np.ndim: lambda a: a.ndim, np.size: _size}


def reduction_of(name: str, /, *given: Any, **named: Any) -> tuple[Method, dict[str, Any]]:
    """From the arguments after the array: the method, and those that it has no place for."""
    names = ("axis", *PARAMETERS[name], "initial", "where")
    if len(given) > len(names) or named.keys() & names[: len(given)]:
        raise TypeError(f"{name} takes ({', '.join(names)}), and each once")
    passed = dict(zip(names, given, strict=False)) | named
    rest = {key: value for key, value in passed.items() if value is not NO_VALUE}
    options: dict[str, object] = {
        "axis": axis_of(rest.pop("axis", None)),
        "keepdims": bool(rest.pop("keepdims", False)),
    }
    if "ddof" in names:
        options["ddof"] = float(rest.pop("ddof") if "ddof" in rest else rest.pop("correction", 0))
    return Method(name, tuple(options.items())), {key: value for key, value in rest.items() if value is not None}


def real_reduction(name: str, /, *given: Any, **named: Any) -> Step:
    method, rest = reduction_of(name, *given, **named)
    for key in rest:
        remedy = "pass it to the fused function" if key in ("dtype", "out") else "use np.where on its operand"
        raise refuse(f"give {name} {key}=", remedy)
    return step_of(method)


known_reduction = lru_cache(maxsize=256, typed=True)(real_reduction)


def clip(a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, **named: Any) -> Any:
    low, high = named.pop("min", a_min), named.pop("max", a_max)
    if out is not None or named:
        raise refuse(f"give clip {next(iter(named), 'out')}=", "use its result")
    raised = a if low is None else np.maximum(a, low)
    return +raised if high is None else np.minimum(raised, high)


# What `fuse` spells with other steps.
REAL_UFUNCS = CLASSIFIERS | {np.reciprocal: lambda x: np.divide(1, x)}
REAL_FUNCTIONS = OF_SHAPES | {method_named("copy"): operator.pos}
