"""The operands of `fuse` that are no plain NumPy arrays."""

import array
import math
from functools import lru_cache
from typing import Any, NoReturn

import numpy as np

from .._arrays.blocked import BlockedArray
from .._arrays.foreign import as_array, borrow, refuse_units_and_masks
from .._arrays.meaning import redefines_operations
from .._arrays.quantized import QuantizedArray
from .._arrays.spec import Placeholder, Spec
from .._errors import UnsupportedError
from .._interop import dask, pandas, xarray
from .nodes import CAPTURED, Method, Spilled
from .tape import Traced, leaf, may_overlap


class NeedsArguments(UnsupportedError):
    """The function ran without arguments, to be pickled or printed, and asked what only those can tell."""


class Unknown(Placeholder):
    """An array that is not there. Reading it gives the reason."""

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name) if name.startswith("_") else NeedsArguments(self.reason)

    def __array__(self, *arguments: Any, **named: Any) -> NoReturn:
        raise NeedsArguments(self.reason)


@lru_cache(maxsize=256)
def is_array_class(kind: type) -> bool:
    return hasattr(kind, "__array__") or hasattr(kind, "__dlpack__") or issubclass(kind, QuantizedArray | BlockedArray)


def is_array(value: object) -> bool:
    kind: type = type(value)
    return is_array_class(kind)


def is_array_argument(value: Any) -> bool:
    """Also a list of numbers. A tuple of integers is more likely a shape or some axes."""
    if not isinstance(value, list | tuple):
        return is_array(value) or isinstance(value, Placeholder | memoryview | array.array)
    first, depth = value, 0
    while isinstance(first, list | tuple) and first and depth < 64:
        first, depth = first[0], depth + 1
    is_of_integers = isinstance(value, tuple) and all(isinstance(each, int | np.integer) for each in value)
    return isinstance(first, int | float | np.number | np.bool_) and not is_of_integers


def has_own_meaning(value: object) -> bool:
    """Whether its axes line up by labels or lie in blocks, or its methods differ from an array's."""
    kind = type(value)
    return xarray.takes(kind) or pandas.takes(kind) or issubclass(kind, BlockedArray | np.matrix)


def as_leaf(value: Any, label: int | Spilled = CAPTURED) -> Traced:
    if value is None:
        raise UnsupportedError("a step of a fused function takes arrays and numbers, not None")
    if type(value) is np.ndarray or isinstance(value, np.generic):
        return leaf(value, label)
    kind: type = type(value)
    if redefines_operations(kind):
        refuse_units_and_masks(value)  # it may not even have a shape
    if has_own_meaning(value) or isinstance(value, Placeholder) and not isinstance(value, Spec):
        return leaf(value, label, None)
    if not (is_array(value) and hasattr(value, "shape")):
        return leaf(as_array(value), label)
    return leaf(value, label, None if math.isnan(sum(value.shape)) else tuple(value.shape))


def as_scheduled(value: Any) -> Any:
    """In a form that can be indexed and transposed as an array is."""
    if value is None or type(value) in (int, float, np.ndarray) or isinstance(value, Spec | QuantizedArray):
        return value
    if has_own_meaning(value):
        raise UnsupportedError(
            f"a fused function with reductions, views or several results does not take a {type(value).__name__}, "
            "whose own methods mean something else: pass the array inside, as to_numpy() or from_blocked gives it"
        )
    if not dask.takes(type(value)):
        return borrow(value)
    refuse_units_and_masks(value)
    if math.isnan(value.size):
        raise ValueError("this fused function needs known chunk sizes: call x.compute_chunk_sizes() first")
    return value


def viewed(value: Any, method: Method) -> Any:
    if isinstance(value, Unknown):
        return value
    if isinstance(value, Spec):
        return value._reshaped(method.apply(np.broadcast_to(False, value.shape)).shape)
    is_own = dask.takes(type(value)) or isinstance(value, QuantizedArray) or has_own_meaning(value)
    return method.apply(as_scheduled(value) if is_own else as_array(value))


def memory_of(value: Any) -> np.ndarray | None:
    """The NumPy array inside an operand, or None where it is a number or lazy."""
    if type(value) is np.ndarray:
        return value
    if not is_array(value) or isinstance(value, np.generic | Placeholder) or not hasattr(value, "shape"):
        return None
    if getattr(value, "dask", None) or getattr(value, "chunks", None):
        return None
    value = value.data if isinstance(value, QuantizedArray | BlockedArray) else value
    return np.asarray(value) if has_own_meaning(value) else borrow(value)


def overlaps(a: np.ndarray | None, b: np.ndarray | None) -> bool:
    return a is not None and b is not None and may_overlap(a, b) and np.shares_memory(a, b)


def as_target(target: Any) -> Any:
    """The memory of an array that is updated in place."""
    if isinstance(target, Spec):
        return target
    try:
        memory = as_array(target, True)
    except UnsupportedError as error:
        raise UnsupportedError(
            f"this {type(target).__name__} cannot be updated in place, so write a = a + b for a += b ({error})"
        ) from error
    is_broadcast = memory.size and any(n > 1 and not s for n, s in zip(memory.shape, memory.strides, strict=True))
    if is_broadcast or not memory.flags.writeable:
        raise ValueError("an array that the function updates in place is read-only or broadcast: pass a copy of it")
    return memory


def refuse_shared_memory() -> ValueError:
    return ValueError(
        "an array that is updated in place shares memory with out=, or with an operand that is used after the update: "
        "pass a copy of one of them"
    )


def refuse_update_shape(target: tuple[int, ...], values: tuple[int, ...]) -> ValueError:
    return ValueError(
        f"an array of shape {target} cannot be updated in place with values of shape {values}: "
        "write a = a + b for a += b"
    )
