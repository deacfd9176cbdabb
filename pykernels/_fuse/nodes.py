"""What a trace is a list of."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from .._arrays.types import Type
from .._call.shapes import axes_of
from .._errors import UnsupportedError
from .._ops.formula import Formula

Places = tuple[int | None, ...]  # for each axis of a value, that of another; None where its length is 1
# Where an operand comes from, unless it is an argument, which has its position.
CAPTURED, NUMBER = -1, -2
VIEWS = ("getitem", "transpose", "squeeze", "reshape")
METHOD_COSTS = dict.fromkeys(VIEWS, 0) | dict(max=1, min=1, any=1, all=1, sum=2, mean=2, var=7, std=7)
WHOLE = (None, None, None)  # the slice `:`, as `held_key` has it


class Spilled(NamedTuple):
    """An operand that holds the real values of an earlier step of `fuse`."""

    unfused: Type  # what later steps take it for
    default_float: str = ""  # the result type that its own operands called for


class Method(NamedTuple):
    """A reduction or a view. Unlike a step, what it does depends on its operand's shape."""

    name: str
    options: tuple[tuple[str, Any], ...] = ()

    @property
    def numpy_cost(self) -> int:
        return METHOD_COSTS.get(self.name, Formula.numpy_cost)

    @property
    def reorders(self) -> bool:
        return self.name == "transpose"

    @property
    def keeps_elements(self) -> bool:
        """Whether it is a view that only adds, drops or reorders axes."""
        if self.name == "getitem":
            return all(part in (None, ..., WHOLE) for part in dict(self.options)["key"])
        return self.name in ("transpose", "squeeze")

    def places(self, ndim: int) -> Places:
        """Of its result's axes in its operand, if it is a reduction or keeps the elements."""
        options = dict(self.options)
        if self.name == "transpose":
            return options.get("axes") or tuple(range(ndim))[::-1]
        if self.name == "getitem":
            key, axes = options["key"], iter(range(ndim))
            self.apply(np.empty((0,) * ndim))  # for NumPy's errors
            skipped = ndim - key.count(WHOLE)
            places = [
                None if part is None else next(axes) for part in key for _ in range(skipped if part is ... else 1)
            ]
            return *places, *axes
        dropped, keepdims = axes_of(options["axis"], ndim), options.get("keepdims")
        return tuple(None if d in dropped else d for d in range(ndim) if keepdims or d not in dropped)

    def apply(self, x: Any) -> Any:
        options = dict(self.options)
        if self.name == "getitem":
            return x[tuple(slice(*part) if type(part) is tuple else part for part in options["key"])]
        if self.name == "transpose" and not options:
            return x.T
        if self.name == "reshape":
            return x.reshape(options["shape"])
        return getattr(np, self.name)(x, **options)


class Node(NamedTuple):
    kind: Literal["operand", "number", "step", "method"]
    what: Any  # where the operand comes from, the number that is built in, the `Formula` or the `Method`
    args: tuple[int | None, ...] = ()  # its operands, as places in the list of nodes
    axis: int | tuple[int, ...] | None = -1
    dtype: str = ""  # if set, the step gives this type as NumPy would, and not a real value
    types: tuple[str, ...] = ()  # what its operands are first converted to
    target: int | None = None  # the operand that it updates in place


def refuse(what: str, remedy: str) -> UnsupportedError:
    return UnsupportedError(f"a fused function cannot {what}: {remedy}; or use jit, which runs any NumPy code")


def reached(nodes: Sequence[Node], places: Sequence[int]) -> list[int]:
    """These places and the operands of their steps, all the way down, in order."""
    found = set(places)
    for place in range(max(places, default=-1), -1, -1):
        if place in found:
            found.update(arg for arg in nodes[place].args if arg is not None)
    return sorted(found)


def needs_shapes(node: Node) -> bool:
    """Whether it cannot run in one pass with all that broadcasts."""
    if node.kind == "step" and node.what.reduces:
        return node.axis != -1 or node.what.gives_one_value_a_line
    return node.kind == "method"


def held_key(key: object) -> tuple[Any, ...] | None:
    """A basic index in a form that hashes: a slice is its three fields. None for any other index."""

    def whole_number(part: Any) -> int | None:
        if isinstance(part, bool) or not (part is None or isinstance(part, int | np.integer)):
            raise TypeError
        return None if part is None else int(part)

    try:
        return tuple(
            part if part is ... else
            tuple(map(whole_number, (part.start, part.stop, part.step))) if type(part) is slice else whole_number(part)
            for part in (key if type(key) is tuple else (key,))
        )  # fmt: skip
    except TypeError:
        return None
