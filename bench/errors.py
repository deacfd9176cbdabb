"""How far a result is from the exact value, in the units of its bound."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Bound(NamedTuple):
    limit: float
    unit_name: str
    unit: Callable[[np.ndarray, np.ndarray, np.finfo], np.ndarray]  # of the input, the exact value and the type


class Worst(NamedTuple):
    error: float
    input: float


def ulp(x: np.ndarray, exact: np.ndarray, kind: np.finfo) -> np.ndarray:
    size = np.clip(np.abs(exact), kind.tiny, kind.max)
    if size.dtype == np.float64:  # masking the mantissa off is far quicker than frexp
        return (size.view(np.int64) & (0x7FF << 52)).view(np.float64) * kind.eps
    return np.ldexp(size.dtype.type(kind.eps), np.frexp(size)[1] - 1)


SAME_AS_NUMPY = Bound(0, "ULP of NumPy", ulp)


def errors(bound: Bound, x: np.ndarray, y: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """The error of each result `y`. It is never NaN: a wrong NaN or infinity is infinitely wrong."""
    kind = np.finfo(y.dtype)
    distance, size, unit = np.abs(y - exact), np.abs(exact), bound.unit(x, exact, kind)
    error = distance / unit
    if kind.tiny <= size.min() and size.max() <= kind.max and np.isfinite(error.max()):
        return error
    rounded = exact.astype(y.dtype)
    error[np.isnan(error) | np.isinf(rounded)] = np.inf
    error[((y == rounded) & (np.isinf(y) | np.isinf(x))) | (np.isnan(y) & np.isnan(exact))] = 0
    if bound is not SAME_AS_NUMPY:
        error[(size < kind.tiny) & (distance <= kind.tiny)] = 0
    return error


def worst(bound: Bound, x: np.ndarray, y: np.ndarray, exact: np.ndarray) -> Worst:
    error = errors(bound, x, y, exact)
    place = error.argmax()
    return Worst(float(error[place]), float(x[place]))
