"""A trace as plain calls of functions: to print, and to pickle."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._call.arguments import Argument
from .._errors import UnsupportedError
from .._ops.registry import FUNCTIONS
from .._stored import pickled, restores
from .nodes import Node, reached
from .schedule import Schedule
from .tracing import Trace, is_array


def _says_nothing(argument: Argument, node: Node) -> bool:
    return node.kind == "number" and node.what in (argument.open, *{argument.default} & set(argument.special))


def _call_of(trace: Trace, node: Node, shown: dict[int, str]) -> str:
    kind, what, args, axis, _ = node
    if kind == "method":
        x, options = shown[args[0] or 0], dict(what.options)
        if what.name == "getitem":
            return f"{x}[{', '.join(map(_index_text, options['key']))}]"
        parts = [f"{key}={value!r}" for key, value in options.items() if value or key == "axis" and value is not None]
        return f"{what.name}({', '.join([x, *parts])})"
    parts = [
        shown[arg] if argument.default is Argument.default else f"{argument.name}={shown[arg]}"
        for argument, arg in zip(what.operands, args, strict=True)
        if arg is not None and (argument.default is Argument.default or not _says_nothing(argument, trace.nodes[arg]))
    ]
    defaults = {argument.name: argument.default for argument in FUNCTIONS[what.name].arguments} | {"axis": -1}
    parts += [f"{key}={value!r}" for key, value in _settings_of(what, axis).items() if value != defaults[key]]
    return f"{what.name}({', '.join(parts)})"


def _settings_of(formula: Any, axis: object) -> dict[str, object]:
    return (
        formula.settings
        | ({} if axis == -1 else {"axis": axis})
        | ({"keepdims": True} if any(formula.per_line) else {})
    )


def _index_text(part: Any) -> str:
    if type(part) is tuple:
        return ":".join("" if each is None else str(each) for each in part).removesuffix(":")
    return "..." if part is ... else str(part)


def _listed(trace: Trace, names: Sequence[str]) -> tuple[list[str], dict[int, str]]:
    """The lines, and each node's name in them. A step that repeats an earlier one gets no line."""
    shown: dict[int, str] = {}
    calls: dict[object, tuple[str, str]] = {}
    for place in reached(trace.nodes, trace.outputs):
        kind, what, args, *_ = node = trace.nodes[place]
        if kind == "captured":
            array = trace.captured[what]
            shown[place] = f"<{getattr(array, 'dtype', type(array).__name__)} {tuple(getattr(array, 'shape', ()))}>"
        elif not args:
            shown[place] = names[what] if kind == "argument" else repr(what)
        else:
            call = _call_of(trace, node, shown)
            captured = [arg for arg in args if arg is not None and trace.nodes[arg].kind == "captured"]
            shown[place] = calls.setdefault((call, *captured), (f"t{len(calls)}", call))[0]
    lines = [f"{name} = {call}" for name, call in calls.values()]
    lines += [f"{shown[place]}[...] = {shown[trace.resolved(place)]}" for place in trace.targets]
    results = [
        result if target is None else target for result, target in zip(trace.results, trace.returned, strict=True)
    ]
    return [*lines, f"return {', '.join(shown[place] for place in results) or None}"], shown


def lines_of(trace: Trace, names: Sequence[str]) -> list[str]:
    """The steps that count, as lines of Python."""
    return _listed(trace, names)[0]


def passes_of(trace: Trace, names: Sequence[str], schedule: Schedule | None) -> list[str]:
    """The passes of the last call, as comments."""
    if schedule is None:
        return ["# the passes depend on the shapes, and show after a call" if trace.needs_schedule() else "# one pass"]
    shown, lines = _listed(trace, names)[1], []
    for number, one in enumerate(schedule.passes, 1):
        along = "" if one.axes is None else f" along axes {one.axes}"
        made = [
            f"part of {shown[buffer.expression.origin]}"
            if buffer.result is None
            else shown[trace.outputs[buffer.result]]
            for buffer in one.buffers
        ]
        lines.append(f"# pass {number}, over {one.space}{along}: {', '.join(dict.fromkeys(made))}")
    return lines


class Steps(NamedTuple):
    """A trace in the stored form that docs/formats.md describes."""

    entries: list[tuple[Any, ...]]
    result: int | tuple[int, ...] | None


def steps_of(trace: Trace) -> Steps:
    entries: list[tuple[Any, ...]] = []
    for place, node in enumerate(trace.nodes):
        kind, what, args, axis, name = trace.spelled.get(place, node)
        if not args:
            entries.append(
                (kind, what) if kind == "argument" else ("value", trace.captured[what] if kind == "captured" else what)
            )
        elif kind == "method":
            entries.append(("call", what.name, {"x": args[0]}, dict(what.options)))
        elif name:
            entries.append(("operator", name, args))
        else:
            places = {argument.name: arg for argument, arg in zip(what.operands, args, strict=True) if arg is not None}
            entries.append(("call", what.name, places, _settings_of(what, axis)))
    return Steps(entries, trace.spelled_results if trace.is_tuple else next(iter(trace.spelled_results), None))


@restores("Replay")
class Replay:
    """Stands in for a function that was pickled as its steps, for each number of arguments or each set of shapes."""

    def __init__(self, steps: dict[Any, tuple[Any, ...]]) -> None:
        self.steps = steps
        # All that the search for captured arrays needs to see.
        self.arrays = tuple(entry[1] for entries, _ in steps.values() for entry in entries if is_array(entry[1]))

    def __reduce__(self) -> tuple[Any, ...]:
        return pickled("Replay", {count: tuple(steps) for count, steps in self.steps.items()})

    def __call__(self, *arguments: Any) -> object:
        key: object = len(arguments)
        if key not in self.steps and any(type(each) is tuple for each in self.steps):
            key = tuple(np.shape(argument) for argument in arguments)
            if key not in self.steps:
                raise UnsupportedError(
                    f"this function reads shapes, and was pickled before it had met {key}: define it at the top level "
                    "of a module, so that it pickles by name"
                )
        if key not in self.steps:
            raise UnsupportedError(f"this function was unpickled, and could not be fused for {key} arguments")
        entries, result = self.steps[key]
        made: list[Any] = []
        for kind, what, *rest in entries:
            if kind == "operator":
                made.append(getattr(operator, what)(*(made[place] for place in rest[0])))
            elif kind == "call" and what not in FUNCTIONS:
                made.append(made[rest[0]["x"]]._method(what, **rest[1]))
            elif kind == "call":
                made.append(FUNCTIONS[what](**{name: made[place] for name, place in rest[0].items()}, **rest[1]))
            else:
                made.append(arguments[what] if kind == "argument" else what)
        return tuple(made[p] for p in result) if type(result) is tuple else None if result is None else made[result]
