from collections.abc import Callable
from typing import Any, final

import numpy as np
from typing_extensions import disjoint_base

from .._call.bind import Binder
from .._call.call import Description
from .lazy import LazyArray, Recorder
from .outs import Job
from .runner import Runner
from .tape import Step, Tape, Traced
from .traces import Trace

@disjoint_base
class FuseRecorder(Recorder):
    arguments: list[LazyArray]
    updated: list[LazyArray]
    captures: Any
    written: list[Any] | None
    has_matrix: bool
    has_read_shapes: bool
    has_options: bool
    is_dry: bool
    is_logging: bool
    def lazy_argument(self, given: Any, value: Traced, is_given: bool) -> LazyArray: ...
    def run(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any: ...
    def value_of(self, operand: Any) -> Traced: ...
    def record(self, step: Step, operands: tuple[Any, ...], has_gaps: bool = False) -> LazyArray: ...
    def apply(self, ufunc: np.ufunc, operands: tuple[Any, ...]) -> Any: ...

@final
class Ending:
    tape: Tape
    trace: Trace
    is_tuple: bool
    outs: list[Any]
    dtypes: list[Any]
    targets: list[Any]
    kept: list[Any]
    def job(self) -> Job: ...
    def fresh_result(self, value: Traced) -> int | None: ...
    def describe(self) -> Description: ...
    def run(self) -> list[Any]: ...

def ending_of(value: Traced, dtype: Any = None, target: Any = None) -> Ending: ...

@final
class Shown:
    trace: Any
    runner: Runner | None
    keywords: tuple[str, ...] | None
    outputs: tuple[int, ...]
    count: int
    leaves: list[Any]
    kept: list[int | None]

@disjoint_base
class FusedCall(Binder):
    _function: Any
    _recorder_class: type[FuseRecorder]
    _shown: Shown
    def _record_dry(self, values: tuple[Any, ...], count: int, names: tuple[str, ...] | None) -> Ending: ...
