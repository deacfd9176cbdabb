"""Arrays whose values are not known yet."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from .._errors import UnsupportedError
from .._stored import pickled, restores
from .quant_type import QuantType


class Placeholder:
    """Stands for an array or a number. Binding passes it on unread."""


@restores("Spec")
class Spec(Placeholder):
    """The shape and type of an operand that does not exist yet, for `plan`.

    Parameters
    ----------
    shape : a length, or one for each axis.
    dtype : a NumPy dtype or a `QuantType`.

    Examples
    --------
    >>> pk.plan(pk.relu, pk.Spec((2, 3), np.float32)).shape
    (2, 3)
    """

    __module__ = "pykernels"

    def __init__(self, shape: int | Iterable[int], dtype: DTypeLike | QuantType) -> None:
        self.shape = tuple(map(operator.index, shape if np.iterable(shape) else (shape,)))
        self.dtype = dtype if isinstance(dtype, QuantType) else np.dtype(dtype)
        if any(n < 0 for n in self.shape):
            raise ValueError(f"a shape cannot have a negative length, but is {self.shape}")
        if isinstance(dtype, QuantType):
            dtype._check_channels(self.shape)

    def _key(self) -> tuple[object, ...]:
        return self.shape, self.dtype if isinstance(self.dtype, QuantType) else self.dtype.name

    @staticmethod
    def _like(array: Any) -> Spec:
        """Of anything with a shape and a type. A length that is not known yet counts as 1."""
        return Spec([n if n == n else 1 for n in array.shape], array.dtype)

    def _transposed(self, order: list[int]) -> Spec:
        dtype = self.dtype
        if isinstance(dtype, QuantType) and dtype.axis is not None:
            dtype = dtype._of_channels(..., order.index(dtype.axis % len(order)))
        return Spec([self.shape[d] for d in order], dtype)

    def _reshaped(self, shape: tuple[int, ...]) -> Spec:
        """With axes of length 1 added."""
        return Spec(shape, QuantType(self.dtype.storage, 1.0) if isinstance(self.dtype, QuantType) else self.dtype)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spec) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __reduce__(self) -> tuple[Any, ...]:
        return pickled("Spec", self.shape, self.dtype)

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError(f"{self} has no values, so only plan takes it: pass an array")

    def __repr__(self) -> str:
        return f"Spec({self.shape}, {self.dtype})"
