"""The order in memory that NumPy gives a step's result. It decides whether a later `reshape` is a view or a copy.

NumPy takes a vote among the operands of each step. A pass takes one among all of its own, which can come out otherwise.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .nodes import Method
from .tape import Tape


def _through(method: Method, x: Any) -> np.ndarray:
    places = method.places(x.ndim)
    kept = [d % x.ndim for d in places if d is not None]
    firsts = x.transpose(*kept, *(d for d in range(x.ndim) if d not in kept))[(..., *[0] * (x.ndim - len(kept)))]
    return np.expand_dims(firsts, [i for i, d in enumerate(places) if d is None])


def _stand_ins(tape: Tape) -> list[np.ndarray]:
    """For each value, an array that has its order, and at most two entries along each axis."""
    found: list[np.ndarray] = []
    for value in tape.values:
        corner: Any = (*[slice(2)] * len(value.shape), ...)
        if value.step is None:
            found.append(np.asarray(value.array)[corner])
        elif isinstance(value.step.what, Method):
            found.append(_through(value.step.what, found[tape.place_of(value.args[0])]))
        else:
            pairs = zip(value.step.what.operands, value.args, strict=False)
            voters = [found[tape.place_of(arg)] for argument, arg in pairs if arg and argument.fits == "broadcast"]
            types: Any = [*[None] * len(voters), bool]
            made: Any = np.nditer([*voters, None], ["refs_ok"], op_dtypes=types).operands[-1]
            found.append(made[(..., *(slice(length) for length in value.shape[len(value.shape) - made.ndim :]))])
    return found


def _order(array: np.ndarray) -> list[int]:
    """Its axes of several entries, from the slowest."""
    return sorted((d for d in range(array.ndim) if array.shape[d] > 1), key=lambda d: -abs(array.strides[d]))


def in_numpys_order(tape: Tape, places: Sequence[int], arrays: Sequence[Any]) -> list[Any]:
    """The computed values at these places, of which those in another order are copied."""
    stand_ins = _stand_ins(tape)
    return [
        array if array.ndim != like.ndim or _order(array) == _order(like) else _copied_like(array, like)
        for array, like in zip(arrays, (stand_ins[place] for place in places), strict=True)
    ]


def _copied_like(array: np.ndarray, like: np.ndarray) -> np.ndarray:
    copy = np.empty_like(like, array.dtype, shape=array.shape)
    copy[...] = array
    return copy
