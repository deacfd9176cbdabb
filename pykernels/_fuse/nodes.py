"""What a trace is a list of."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from .._errors import UnsupportedError


class Method(NamedTuple):
    """A reduction or a view. Unlike a step, what it does depends on its operand's shape."""

    name: str
    options: tuple[tuple[str, Any], ...]


class Node(NamedTuple):
    kind: Literal["argument", "captured", "number", "step", "method", "copy"]
    what: Any  # its place among the arguments or the captured arrays, the number, the `Formula` or the `Method`
    args: tuple[int | None, ...] = ()  # its operands, as places in the list of nodes
    axis: int | tuple[int, ...] | None = -1
    operator: str = ""  # the Python operator that made the step; among Python numbers it keeps its own meaning


def refuse(what: str, remedy: str) -> UnsupportedError:
    return UnsupportedError(f"a fused function cannot {what}: {remedy}")


def reached(nodes: Sequence[Node], places: Sequence[int], stops: frozenset[int] = frozenset()) -> list[int]:
    """These places and the operands of their steps, all the way down or to the `stops`, in order."""
    found = set(places)
    for place in range(max(places), -1, -1):
        if place in found and place not in stops:
            found.update(arg for arg in nodes[place].args if arg is not None)
    return sorted(found)


def needs_shapes(node: Node) -> bool:
    """Whether it cannot run in one pass with all that broadcasts."""
    if node.kind == "step" and node.what.reduces:
        return node.axis != -1 or node.what.gives_one_value_a_line
    return node.kind == "method"


def held_key(key: object) -> tuple[Any, ...]:
    """An index in a form that hashes: a slice is its three fields."""
    parts = key if type(key) is tuple else (key,)
    return tuple((part.start, part.stop, part.step) if isinstance(part, slice) else part for part in parts)


def index_of(key: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(slice(*part) if type(part) is tuple else part for part in key)
