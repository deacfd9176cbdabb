from collections.abc import Sequence
from typing import Any, final

import numpy as np

from .nodes import Method, Node

@final
class Step:
    def __init__(
        self, what: Any, axis: Any, types: tuple[str, ...], dtype: np.dtype | None, cost: int, shaping: int,
        axes_rule: Method | None,
    ) -> None: ...  # fmt: skip
    what: Any
    axis: Any
    types: tuple[str, ...]
    dtype: np.dtype | None
    cost: int

@final
class Traced:
    step: Any
    args: tuple[Any, ...]
    array: Any
    label: Any
    shape: Any
    dtype: Any
    size: int
    cost: int
    is_ordered: bool
    is_given: bool
    origin: Any
    def become(self, array: Any, label: Any) -> None: ...

@final
class Tape:
    def __init__(self, roots: list[Traced]) -> None: ...
    values: list[Traced]
    outputs: tuple[int, ...]
    arrays: list[Any]
    def nodes(self) -> list[Node]: ...
    def reading(self, array: np.ndarray) -> list[bool]: ...
    def place_of(self, value: Traced) -> int: ...

def leaf(array: Any, label: Any, shape: tuple[int, ...] | None = ...) -> Traced: ...
def applied(step: Step, args: Sequence[Traced | None]) -> Traced: ...
def may_overlap(a: np.ndarray, b: np.ndarray) -> bool: ...
def set_writable(array: np.ndarray, is_writable: bool) -> None: ...
