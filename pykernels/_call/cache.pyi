from collections.abc import Callable, Hashable
from typing import TypeVar

_Value = TypeVar("_Value")

def cached(key: Hashable, nbytes: int, make: Callable[[], _Value]) -> _Value: ...
