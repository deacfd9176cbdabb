"""A trace as plain calls of functions: to print, and to pickle."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._call.arguments import Argument
from .._errors import UnsupportedError
from .._ops.registry import FUNCTIONS
from .._stored import pickled, restores
from .tracing import AMONG_NUMBERS, Node, Trace, is_array, reached


def _says_nothing(argument: Argument, node: Node) -> bool:
    return node.kind == "number" and node.what in (argument.open, *{argument.default} & set(argument.special))


def lines_of(trace: Trace, names: Sequence[str]) -> list[str]:
    """The steps that count, as lines of Python."""
    shown: dict[int, str] = {}
    lines: list[str] = []
    for place in reached(trace.nodes, trace.outputs):
        kind, what, args, axis, name = trace.nodes[place]
        if kind == "captured":
            array = trace.captured[what]
            shown[place] = f"<{getattr(array, 'dtype', type(array).__name__)} {tuple(getattr(array, 'shape', ()))}>"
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
            call = (
                f" {AMONG_NUMBERS[name]} ".join(parts) if name in AMONG_NUMBERS else f"{what.name}({', '.join(parts)})"
            )
            lines.append(f"{shown[place]} = {call}")
    lines += [f"{shown[place]}[...] = {shown[trace.resolved(place)]}" for place in trace.targets]
    results = trace.results if trace.returned is None else [trace.returned]
    return [*lines, f"return {', '.join(shown[place] for place in results) or None}"]


class Steps(NamedTuple):
    """A trace in the stored form that docs/formats.md describes."""

    entries: list[tuple[Any, ...]]
    result: int | None


def steps_of(trace: Trace) -> Steps:
    entries: list[tuple[Any, ...]] = []
    for place, node in enumerate(trace.nodes):
        kind, what, args, axis, name = trace.spelled.get(place, node)
        if not args:
            entries.append(
                (kind, what) if kind == "argument" else ("value", trace.captured[what] if kind == "captured" else what)
            )
        elif name:
            entries.append(("operator", name, args))
        else:
            places = {argument.name: arg for argument, arg in zip(what.operands, args, strict=True) if arg is not None}
            entries.append(("call", what.name, places, what.settings | ({} if axis == -1 else {"axis": axis})))
    return Steps(entries, trace.spelled_result)


@restores("Replay")
class Replay:
    """Stands in for a function that was pickled as its steps, for each number of arguments."""

    def __init__(self, steps: dict[int, tuple[Any, ...]]) -> None:
        self.steps = steps
        # All that the search for captured arrays needs to see.
        self.arrays = tuple(entry[1] for entries, _ in steps.values() for entry in entries if is_array(entry[1]))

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
        return None if result is None else made[result]
