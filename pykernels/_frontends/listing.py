"""A trace as plain calls of functions: to print, and to pickle."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._call.arguments import Argument
from .._errors import UnsupportedError
from .._ops.registry import FUNCTIONS
from .._stored import pickled, restores
from .tracing import Node, Trace, reached


def _says_nothing(argument: Argument, node: Node) -> bool:
    return node.kind == "number" and node.what in (argument.open, *{argument.default} & set(argument.special))


def lines_of(trace: Trace, names: Sequence[str]) -> list[str]:
    """The steps that count, as lines of Python."""
    shown: dict[int, str] = {}
    lines: list[str] = []
    for place in reached(trace.nodes, trace.results):
        kind, what, args, axis, _ = trace.nodes[place]
        if kind == "captured":
            shown[place] = f"<{trace.captured[what].dtype} {trace.captured[what].shape}>"
        elif kind != "step":
            shown[place] = names[what] if kind == "argument" else repr(what)
        else:
            parts = [
                shown[arg] if argument.default is Argument.default else f"{argument.name}={shown[arg]}"
                for argument, arg in zip(what.operands, args, strict=True)
                if arg is not None
                and (argument.default is Argument.default or not _says_nothing(argument, trace.nodes[arg]))
            ]
            defaults = {argument.name: argument.default for argument in FUNCTIONS[what.name].arguments} | {"axis": -1}
            parts += [
                f"{key}={value!r}" for key, value in {**what.settings, "axis": axis}.items() if value != defaults[key]
            ]
            shown[place] = f"t{len(lines)}"
            lines.append(f"{shown[place]} = {what.name}({', '.join(parts)})")
    return [*lines, f"return {', '.join(shown[place] for place in trace.results)}"]


class Steps(NamedTuple):
    """A trace in the stored form that docs/formats.md describes."""

    entries: list[tuple[Any, ...]]
    result: int


def steps_of(trace: Trace) -> Steps:
    entries: list[tuple[Any, ...]] = []
    for kind, what, args, axis, name in trace.nodes:
        if kind != "step":
            entries.append(
                (kind, what) if kind == "argument" else ("value", trace.captured[what] if kind == "captured" else what)
            )
        elif name:
            entries.append(("operator", name, args))
        else:
            places = {argument.name: arg for argument, arg in zip(what.operands, args, strict=True) if arg is not None}
            entries.append(("call", what.name, places, what.settings | ({} if axis == -1 else {"axis": axis})))
    return Steps(entries, trace.results[0])


@restores("Replay")
class Replay:
    """Stands in for a function that was pickled as its steps, for each number of arguments."""

    def __init__(self, steps: dict[int, tuple[Any, ...]]) -> None:
        self.steps = steps

    def __reduce__(self) -> tuple[Any, ...]:
        return pickled("Replay", {count: tuple(steps) for count, steps in self.steps.items()})

    def __call__(self, *arguments: object) -> object:
        if len(arguments) not in self.steps:
            raise UnsupportedError(
                f"this function was unpickled, and could not be fused for {len(arguments)} arguments"
            )
        entries, result = self.steps[len(arguments)]
        made: list[Any] = []
        for kind, what, *rest in entries:
            if kind == "operator":
                made.append(getattr(operator, what)(*(made[place] for place in rest[0])))
            elif kind == "call":
                made.append(FUNCTIONS[what](**{name: made[place] for name, place in rest[0].items()}, **rest[1]))
            else:
                made.append(arguments[what] if kind == "argument" else what)
        return made[result]
