from collections.abc import Sequence
from typing import Any

from .._programs.recipe import Recipe

class Operation:
    recipe: Recipe
    key: str
    def __init__(self, recipe: Recipe, key: str = "", spans: tuple[int, ...] | None = None) -> None: ...
    def __call__(
        self, operands: Sequence[Any], out: Any = None, dtype: Any = None, axis: Any = -1, squeezed: bool = False
    ) -> Any: ...

def as_operand(value: Any) -> Any: ...
def operation(key: str) -> Operation: ...
