"""How far a result is from the exact value, in the units of its bound."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tests.definitions import SAME_AS_NUMPY, Bound


class Worst(NamedTuple):
    error: float
    input: float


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
