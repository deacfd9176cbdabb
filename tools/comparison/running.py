"""Runs a script, and describes all that a user could see of its outcome."""

from __future__ import annotations

import hashlib
import operator
import pickle
import warnings
from typing import Any

import numpy as np

import pykernels as pk

from . import operands
from .drafts import FLOATS

Outcome = dict[str, str]


def _digest(*parts: bytes) -> str:
    return hashlib.sha1(b"".join(parts)).hexdigest()[:12]


def _unify_nans(x: np.ndarray) -> np.ndarray:
    """A NaN's sign and payload are not promised."""
    if x.dtype.name in FLOATS:
        with np.errstate(invalid="ignore"):
            x[np.isnan(x)] = np.nan
    return x


def _type(dtype: Any) -> str:
    if isinstance(dtype, tuple):
        return ", ".join(map(_type, dtype))
    if isinstance(dtype, pk.QuantType):
        exact = _digest(np.asarray(dtype.scale).tobytes(), np.asarray(dtype.zero_point).tobytes())
        return f"quantized {dtype.storage} along {dtype.axis} with scales {exact}"
    return repr(dtype)


def _describe(value: Any) -> Outcome:
    library = type(value).__module__.partition(".")[0]
    seen = {"class": f"{library}.{type(value).__name__}"}
    if isinstance(value, tuple):
        parts = [_describe(part) for part in value]
        aspects = dict.fromkeys(aspect for part in parts for aspect in part)
        return {aspect: "(" + "; ".join(part.get(aspect, "") for part in parts) + ")" for aspect in aspects}
    if isinstance(value, pk.QuantType):
        return seen | {"dtype": _type(value)}
    if isinstance(value, pk.PackedWeights):
        seen |= {"dtype": f"{value.storage} in groups of {value.group}", "nbytes": str(value.nbytes)}
        return _describe(value[:]) | seen | {"pickle": _digest(pickle.dumps(value, 4))}
    if not hasattr(value, "dtype") and library != "pandas":
        return seen | {"bits": repr(value)}
    seen["shape"] = str(tuple(value.shape))
    if isinstance(value, pk.QuantizedArray | pk.BlockedArray):
        return _describe(value.data) | seen | {"dtype": _type(value.dtype)}
    if library == "dask":
        seen |= {"chunks": str(value.chunks), "lazy dtype": _type(value.dtype)}
        return _describe(value.compute(scheduler="synchronous")) | seen
    if library == "torch":
        return seen  # A tensor is returned only as `out`, whose memory is compared.
    if library in ("pandas", "xarray"):
        labels = value.axes if library == "pandas" else (value.name, value.dims)
        return _describe(value.to_numpy()) | seen | {"labels": str(labels)}
    x = np.asarray(value)
    axes = sorted((d for d in range(x.ndim) if x.shape[d] > 1 and x.size), key=lambda d: -abs(x.strides[d]))
    return seen | {
        "dtype": _type(x.dtype),
        "order": f"{axes}{'' if x.flags.writeable else ', read-only'}",
        "bits": _digest(_unify_nans(x.copy()).tobytes()),
    }


def outcome(script: str, with_values: bool) -> Outcome:
    """The entries `message` and `values` are for reading, and are not to be compared."""
    names: dict[str, Any] = vars(operands) | {"operator": operator, "pickle": pickle}
    seen: Outcome = {"error": "none"}
    operands.made.clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            for line in script.splitlines():
                step = line.partition(" =")[0]
                exec(line, names)
            step, result = "the computed result", names["result"]
            seen |= _describe(result)
            same = [
                name for name, value in names.items() if value is result and name != "result" and result is not None
            ]
            seen["identity"] = " and ".join(same) or "new"
            if with_values:
                seen["values"] = repr(result)
        except Exception as error:
            seen |= {"error": f"{type(error).__name__} for {step}", "message": str(error)}
    if plan := names.get("plan"):
        seen |= {f"plan {name}": str(getattr(plan, name)) for name in ("shape", "threads", "scratch_bytes")}
        seen |= {"plan dtype": _type(plan.dtype), "plan implementation": plan.implementation}
    for view, _ in operands.made:
        _unify_nans(view)
    seen["memory"] = _digest(*(memory.tobytes() for _, memory in operands.made))
    seen["warnings"] = ", ".join(sorted({warning.category.__name__ for warning in caught})) or "none"
    return seen
