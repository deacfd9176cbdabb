from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple, final

import numpy as np
from typing_extensions import disjoint_base

from .._arrays.quant_type import QuantType
from .arguments import Argument

FRONTENDS: list[ModuleType]

class Description(NamedTuple):
    shapes: tuple[tuple[int, ...], ...]
    dtypes: tuple[np.dtype | QuantType, ...]
    implementation: str
    threads: int
    scratch_bytes: int

@disjoint_base
class Operation:
    name: str
    precedence: list[int]
    innermost_axis: int | None
    @property
    def operands(self) -> tuple[Argument, ...]: ...
    @property
    def per_line(self) -> tuple[bool, ...]: ...
    @property
    def accumulator(self) -> int: ...
    @property
    def reduces(self) -> bool: ...
    def __init__(
        self, operands: Sequence[Argument], per_line: Sequence[bool] = ..., reduces: bool = False,
        spans: Sequence[int] = ...,
    ) -> None: ...  # fmt: skip

@final
class Call:
    operation: Operation
    operands: tuple[Any, ...]
    out: Any
    dtype: Any
    axis: Any
    keepdims: bool
    is_lined_up: bool
    def __init__(
        self, operation: Operation, operands: Sequence[object], out: object = None, dtype: object = None,
        axis: object = -1, keepdims: bool = True, is_lined_up: bool = False,
    ) -> None: ...  # fmt: skip
    def replace(self, **changes: object) -> Call: ...
    def run(self) -> Any: ...
    def describe(self) -> Description: ...
    def lined_up(self) -> Call: ...

@disjoint_base
class Deferred: ...
