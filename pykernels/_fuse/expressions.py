"""A trace for operands of known shapes. Equal expressions are one object, and NumPy's reductions become totals."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal

import numpy as np

from .._arrays.types import Type
from .._call.operands import type_of_number
from .._call.shapes import axes_of, broadcast_shapes, fits_within
from .._ops.registry import CLASSES
from .nodes import Node, index_of, reached

Shape = tuple[int, ...]
Places = tuple[int | None, ...]  # for each axis of a value, that of another; None where its length is 1
# A pass that reduces along rows can also sum down the columns, and so save a second pass, for rows of these lengths.
ACROSS_LENGTHS = range(16, 2**14 + 1)


@dataclass(eq=False)
class Expression:
    """An operand is a node's place and the views taken of it. A view has `Places` in its one argument.

    A step with `axes` is a row operation or a total. Its `space` is the shape that it runs over.
    """

    kind: Literal["operand", "number", "step", "view"]
    what: Any
    shape: Shape
    type: Type  # that it would have unfused
    args: tuple[Expression | None, ...] = field(default=(), repr=False)
    axes: Shape | None = None
    space: Shape = ()
    origin: int = -1  # the place of the node that first needed it

    @property
    def is_reduction(self) -> bool:
        return self.axes is not None and self.what.gives_one_value_a_line

    @property
    def is_across(self) -> bool:
        return self.axes is not None and self.what.sums_across


@cache
def formula(name: str, **settings: object) -> Any:
    declared = *CLASSES[name].arguments, *CLASSES[name].keywords
    return CLASSES[name](**{each.name: each.default for each in declared if each.is_setting} | settings)


def without_views(expression: Expression) -> Expression:
    return without_views(expression.args[0]) if expression.kind == "view" and expression.args[0] else expression


def own_places(shape: Shape) -> Places:
    return tuple(None if n == 1 else d for d, n in enumerate(shape))


def arguments_of(expression: Expression, places: Places) -> Iterator[tuple[Expression, Places] | None]:
    """Its arguments, each with its places in the space in which `expression` has these."""
    for arg in expression.args:
        if arg is None:
            yield None
        elif expression.kind == "view":
            found = dict(zip(expression.what, places, strict=True))
            yield arg, tuple(None if n == 1 else found[d] for d, n in enumerate(arg.shape))
        else:
            whole = places if expression.axes is None else own_places(expression.space)
            yield arg, tuple(None if n == 1 else whole[d] for d, n in enumerate(arg.shape, -len(arg.shape)))


def fills(expression: Expression, places: Places, space: Shape) -> bool:
    """Whether a step along axes runs over this very space, and is used where it was computed."""
    return expression.space == space and places == own_places(expression.shape) and not expression.is_across


def steps_along_axes(root: Expression, space: Shape) -> list[Expression]:
    """Those that a pass over this space, which has `root`'s axes, could compute on its way to `root`."""
    found, seen, waiting = [], set(), [(root, own_places(root.shape))]
    while waiting:
        expression, places = entry = waiting.pop()
        if entry in seen or expression.axes is not None and not fills(expression, places, space):
            continue
        seen.add(entry)
        found += [expression] * (expression.axes is not None)
        waiting += filter(None, arguments_of(expression, places))
    return sorted(found, key=lambda each: each.is_reduction)


class Expressions:
    """`describe(place)` gives the shape and `Type` of a node that is an operand, and None for any other."""

    def __init__(
        self, nodes: Sequence[Node], describe: Callable[[int], tuple[Shape, Type] | None], shares_passes: bool = False
    ) -> None:
        self.nodes, self.describe, self.shares_passes = nodes, describe, shares_passes
        self.of: dict[int | None, Any] = {None: None}
        self._known: dict[object, Expression] = {}
        self._origin = -1

    def build(self, places: Sequence[int], stops: frozenset[int] = frozenset()) -> list[Expression]:
        for place in reached(self.nodes, places, stops):
            if place not in self.of:
                self._origin = place
                self.of[place] = self._of_node(place)
        return [self.of[place] for place in places]

    def _of_node(self, place: int) -> Expression:
        kind, what, args, axis, _ = self.nodes[place]
        if described := self.describe(place):
            return self._one("operand", (place, ()), *described)
        if kind == "number":
            return self.number(what)
        if kind == "method":
            return getattr(self, f"_{what.name}")(self.of[args[0]], **dict(what.options))
        return self.step(what, [self.of[arg] for arg in args], axis)

    def _one(self, kind: Any, what: Any, shape: Shape, dtype: Type, *rest: Any) -> Expression:
        identity = (what.name, *what.settings.items()) if kind == "step" else repr(what)  # 0, 0.0 and -0.0 are equal
        made = Expression(kind, what, shape, dtype, *rest, origin=self._origin)  # type: ignore[misc]
        return self._known.setdefault((kind, identity, *rest), made)

    def number(self, value: float) -> Expression:
        return self._one("number", value, (), type_of_number(value, ()))

    def view(self, x: Expression, places: Places) -> Expression:
        if places == tuple(range(len(x.shape))):
            return x
        return self._one("view", places, tuple(1 if d is None else x.shape[d] for d in places), x.type, (x,))

    def _along(self, x: Expression, axes: Shape, shape: Shape, name: str) -> Expression:
        """`x`, which has the lengths of these axes of `shape`, lined up with them."""
        if x.shape != (wanted := tuple(shape[d] for d in axes)):
            raise ValueError(
                f"{name} has shape {x.shape}, but along axes {axes} of {shape} it must have shape {wanted}"
            )
        return self.view(x, tuple(axes.index(d) if d in axes else None for d in range(len(shape))))

    def step(self, what: Any, args: list[Any], axis: Any = -1) -> Expression:
        args = args + [None] * (len(what.operands) - len(args))
        shape = args[0].shape
        axes = axes_of(axis, len(shape)) if what.reduces or axis != -1 else ()
        for k, (argument, arg) in enumerate(zip(what.operands, args, strict=True)):
            if arg and argument.fits == "along" and axis != -1:
                args[k] = self._along(arg, axes, shape, argument.name)
            elif arg and argument.fits == "per line":
                kept = tuple(d for d in range(len(shape)) if d not in axes)
                lines = tuple(n if d in kept else 1 for d, n in enumerate(shape))
                if not fits_within(arg.shape, lines):
                    args[k] = self._along(arg, kept, shape, f"{argument.name}, with one value a row,")
        space = broadcast_shapes([arg.shape for arg in args if arg])
        dtype = what.unfused_type([arg and arg.type for arg in args])
        if not what.reduces:
            return self._one("step", what, space, dtype, tuple(args))
        if space != shape:
            raise ValueError(
                f"{what.name}'s other operands must broadcast to the shape of x, {shape}, but make {space}"
            )
        shape = tuple(1 if d in axes and what.gives_one_value_a_line else n for d, n in enumerate(space))
        return self._one("step", what, shape, dtype, tuple(args), tuple(sorted(axes)), space)

    def apply(self, name: str, *args: Expression | float) -> Expression:
        return self.step(formula(name), [arg if isinstance(arg, Expression) else self.number(arg) for arg in args])

    def total(self, kind: str, x: Expression, axes: Shape) -> Expression:
        """It keeps the axes, with length 1."""
        axes = tuple(sorted(d for d in axes if x.shape[d] != 1))
        if not axes and kind != "count":
            return self.number(0) if kind == "nans" else self.apply("multiply", x, 1.0)
        inner = next((each.axes for each in steps_along_axes(x, x.shape) if each.axes), None)
        if inner and set(inner) < set(axes):  # the first total can then share a pass with that step
            return self.total(kind, self.step(formula("reduce", kind=kind), [x], inner), axes)
        if kind == "sum" and self._can_share_row_pass(x.shape, axes):
            length, lines = x.shape[-1], math.prod(x.shape[:-1])
            across = self._one("step", formula("sum_across"), x.shape, x.type, (x, None), (len(x.shape) - 1,), x.shape)
            across.shape, across.type = (2 * parts_for(lines, length), length), Type("float32")
            return self.view(self.step(formula("reduce", kind=kind), [across], 0), (*[None] * (len(x.shape) - 1), 1))
        return self.step(formula("reduce", kind=kind), [x], axes)

    def _can_share_row_pass(self, shape: Shape, axes: Shape) -> bool:
        last = len(shape) - 1
        return (
            self.shares_passes and shape[-1] in ACROSS_LENGTHS and math.prod(shape[:-1]) >= 16
            and axes == tuple(d for d in range(last) if shape[d] != 1)
            and any(each.space == shape and each.axes == (last,) for each in self._known.values())
        )  # fmt: skip

    # The methods.

    def _getitem(self, x: Expression, key: tuple[Any, ...]) -> Expression:
        shape = np.broadcast_to(False, x.shape)[index_of(key)].shape
        if x.kind == "operand":
            return self._one("operand", (x.what[0], (*x.what[1], key)), shape, x.type)
        whole, axes = len(x.shape) - sum(type(part) is tuple for part in key), iter(range(len(x.shape)))
        places = [
            None if part is None else next(axes) for part in key for _ in range(whole if part is ... else 1)
        ]  # fmt: skip
        return self.view(x, (*places, *axes))

    def _transpose(self, x: Expression) -> Expression:
        if x.kind == "operand":
            return self._one("operand", (x.what[0], (*x.what[1], "T")), x.shape[::-1], x.type)
        return self.view(x, tuple(range(len(x.shape)))[::-1])

    def _squeeze(self, x: Expression, axis: Any, keepdims: bool = False) -> Expression:
        dropped = () if keepdims else axes_of(axis, len(x.shape))
        return self.view(x, tuple(d for d in range(len(x.shape)) if d not in dropped))

    def _sum(self, x: Expression, axis: Any, keepdims: bool) -> Expression:
        inner = without_views(x)
        kind = "count" if x.type.dtype == "bool" or inner.is_reduction and inner.type.is_integer else "sum"
        return self._squeeze(self.total(kind, x, axes_of(axis, len(x.shape))), axis, keepdims)

    @staticmethod
    def _count(x: Expression, axis: Any) -> float:
        return float(math.prod(x.shape[d] for d in axes_of(axis, len(x.shape))))

    def _mean(self, x: Expression, axis: Any, keepdims: bool) -> Expression:
        total = self.total("sum", x, axes_of(axis, len(x.shape)))
        return self._squeeze(self.apply("divide", total, self._count(x, axis)), axis, keepdims)

    def _var(self, x: Expression, axis: Any, keepdims: bool, ddof: float) -> Expression:
        # The mean is rounded, and the gaps' own mean says by how much.
        gaps, count = self.apply("subtract", x, self._mean(x, axis, True)), self._count(x, axis)
        squares, missed = self._mean(self.apply("square", gaps), axis, True), self._mean(gaps, axis, True)
        variance = self.apply("maximum", self.apply("subtract", squares, self.apply("square", missed)), 0.0)
        if ddof:
            variance = self.apply("multiply", variance, count / (count - ddof) if count > ddof else math.inf)
        return self._squeeze(variance, axis, keepdims)

    def _std(self, x: Expression, axis: Any, keepdims: bool, ddof: float) -> Expression:
        return self.apply("sqrt", self._var(x, axis, keepdims, ddof))

    def _max(self, x: Expression, axis: Any, keepdims: bool, sign: int = 1) -> Expression:
        if not self._count(x, axis):
            raise ValueError(f"{'max' if sign > 0 else 'min'} has no value along an empty axis, of shape {x.shape}")
        if x.type.dtype == "bool":
            return (self._any if sign > 0 else self._all)(x, axis, keepdims)
        axes = axes_of(axis, len(x.shape))
        top = self.total("max", x if sign > 0 else self.apply("negative", x), axes)
        top = top if sign > 0 else self.apply("negative", top)
        return self._squeeze(self.apply("subtract", top, self.total("nans", x, axes)), axis, keepdims)

    def _min(self, x: Expression, axis: Any, keepdims: bool) -> Expression:
        return self._max(x, axis, keepdims, -1)

    def _any(self, x: Expression, axis: Any, keepdims: bool) -> Expression:
        flags = x if x.type.dtype == "bool" else self.apply("not_equal", x, 0)
        top = self.total("max", flags, axes_of(axis, len(x.shape)))
        return self._squeeze(self.apply("greater", top, 0.0), axis, keepdims)

    def _all(self, x: Expression, axis: Any, keepdims: bool) -> Expression:
        return self.apply("logical_not", self._any(self.apply("logical_not", x), axis, keepdims))


def parts_for(lines: int, length: int) -> int:
    """Into how many runs a pass with sums across cuts its lines: enough for threads, and for Ctrl-C."""
    return max(min(lines // 32, lines * length >> 15, 64), lines * length >> 24, 1)
