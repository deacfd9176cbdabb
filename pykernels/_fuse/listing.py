"""A trace as lines of Python, and its passes as comments."""

from collections.abc import Mapping, Sequence
from typing import Any

from .._call.arguments import Argument
from .._ops.registry import FUNCTIONS
from .nodes import Method, Node
from .runner import Runner
from .slabs import Slabs


def settings_of(formula: Any, axis: object) -> dict[str, object]:
    return (
        formula.settings
        | ({} if axis == -1 else {"axis": axis})
        | ({"keepdims": True} if any(formula.per_line) else {})
    )


def _index_text(part: Any) -> str:
    if type(part) is tuple:
        return ":".join("" if each is None else str(each) for each in part).removesuffix(":")
    return "..." if part is ... else str(part)


def method_text(x: str, method: Method) -> str:
    options = dict(method.options)
    if method.name == "getitem":
        return f"{x}[{', '.join(map(_index_text, options['key']))}]"
    parts = [f"{key}={value!r}" for key, value in options.items() if value or key == "axis" and value is not None]
    return f"{method.name}({', '.join([x, *parts])})"


def _says_nothing(argument: Argument, text: str) -> bool:
    silent = (argument.open, *(each for each in argument.special if each == argument.default))
    return argument.default is not Argument.default and text in [repr(float(each)) for each in silent]


def _call_text(node: Node, shown: Mapping[Any, str]) -> str:
    kind, what, args, axis, *_ = node
    if kind == "method":
        return method_text(shown[args[0]], what)
    parts = [
        shown[arg] if argument.default is Argument.default else f"{argument.name}={shown[arg]}"
        for argument, arg in zip(what.operands, args, strict=True)
        if arg is not None and not _says_nothing(argument, shown[arg])
    ]
    defaults = {argument.name: argument.default for argument in FUNCTIONS[what.name].arguments} | {"axis": -1}
    settings = settings_of(what, axis)
    parts += [f"{key}={value!r}" for key, value in settings.items() if value != defaults[key] or key == "to"]
    return f"{what.name}({', '.join(parts)})"


def listed(nodes: Sequence[Node], leaves: Mapping[int, str]) -> tuple[list[str], dict[int, str]]:
    """The lines, and each node's name in them. A step that repeats an earlier one gets no line."""
    shown, calls = dict(leaves), dict[object, tuple[str, str]]()
    for place, node in enumerate(nodes):
        if node.args:
            call = _call_text(node, shown)
            unnamed = [arg for arg in node.args if arg is not None and shown[arg].startswith("<")]
            shown[place] = calls.setdefault((call, *unnamed), (f"t{len(calls)}", call))[0]
    return [f"{name} = {call}" for name, call in calls.values()], shown


def passes_of(runner: Runner, shown: Mapping[int, str]) -> list[str]:
    schedule, lines = runner.schedule, list[str]()
    for group, running in zip(schedule.groups, runner.passes, strict=True):
        in_slabs = isinstance(running, Slabs)
        for one, made in zip(group, running.passes, strict=True) if in_slabs else [(group, running)]:
            along = "" if one.axes is None else f" along axes {one.axes}"
            names = [
                f"part of {shown[buffer.expression.origin]}"
                if buffer.result is None
                else shown[schedule.outputs[buffer.result]]
                for buffer in one.buffers
            ]
            where = f"over {made.space}{along}{', in slabs' * in_slabs}"
            lines.append(f"# pass {len(lines) + 1}, {where}: {', '.join(dict.fromkeys(names))}")
    return lines
