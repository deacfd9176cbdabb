from typing import Any, final

from .._call.call import Call, Operation

@final
class PassCall:
    def __init__(
        self, chain: Operation, space: tuple[int, ...], axes: tuple[int, ...] | None, sources: list[Any],
        results: list[Any], sums: list[Any], dead: list[int],
    ) -> None: ...  # fmt: skip
    chain: Operation
    space: tuple[int, ...]
    sources: list[Any]
    results: list[Any]
    sums: list[Any]
    dead: list[int]
    def call(self, values: list[Any]) -> Call: ...
    def run(self, values: list[Any]) -> None: ...

@final
class Runner:
    def __init__(
        self, schedule: Any, passes: list[Any], slots: list[Any], shapes: list[tuple[int, ...]],
        hazards: dict[int, set[int]],
    ) -> None: ...  # fmt: skip
    schedule: Any
    passes: list[Any]
    slots: list[Any]
    shapes: list[tuple[int, ...]]
    hazards: dict[int, set[int]]
    def run(self, operands: list[Any], outs: list[Any] | None) -> list[Any]: ...

def runner_for(
    trace: Any, outputs: tuple[int, ...], operands: list[Any], asked: tuple[Any, ...], mode: str
) -> Runner: ...
