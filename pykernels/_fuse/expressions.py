"""A trace for operands of known shapes. Equal expressions are one object, and NumPy's reductions become totals."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np

from .._arrays.types import FLOATS, Type
from .._call.operands import type_of_number
from .._call.shapes import axes_of, broadcast_shapes, fits_within
from .._errors import UnsupportedError
from .._ops.registry import CLASSES
from .nodes import VIEWS, Node, Places, Spilled, reached

Shape = tuple[int, ...]
# A pass that reduces along rows can also sum down the columns, and so save a second pass, for rows of these lengths.
ACROSS_LENGTHS = range(16, 2**14 + 1)
# A step that would need more than this is cut off from its largest argument, which an earlier pass then makes. The
# drivers' own limits are a little higher, as an operand may be used in several ways and a step may be several kernels.
MOST_OPERANDS, MOST_STEPS = 36, 96
LARGE_TEMPORARY = 1 << 18  # elements


class Count(NamedTuple):
    """The number of elements along some axes, as an operand. With `ddof` it is count / (count - ddof)."""

    lengths: Shape
    ddof: float = 0


@dataclass(eq=False)
class Expression:
    """An operand is a node's place, or a `Count`. A view has `Places` in its one argument.

    A step with `axes` is a row operation or a total. Its `space` is the shape that it runs over.
    """

    kind: Literal["operand", "number", "step", "view"]
    what: Any
    shape: Shape
    type: Type  # that it would have unfused
    args: tuple[Expression | None, ...] = field(default=(), repr=False)
    axes: Shape | None = None
    space: Shape = ()
    is_exact: bool = False  # it is held in its type, and not as a real value
    origin: int = -1  # the place of the node that first needed it
    serial: int = 0  # each comes after its arguments
    is_cut: bool = False
    # What one pass would read and compute to make it.
    operands: frozenset[Expression] = field(default=frozenset(), repr=False)
    steps: frozenset[Expression] = field(default=frozenset(), repr=False)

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


@lru_cache(maxsize=1024)
def _unfused_type(operation: Any, *types: Type | None) -> Type:
    return operation.unfused_type(types)


def without_views(expression: Expression) -> Expression:
    while expression.kind == "view" and expression.args[0]:
        expression = expression.args[0]
    return expression


def own_places(shape: Shape) -> Places:
    return tuple(None if n == 1 else d for d, n in enumerate(shape))


def arguments_of(expression: Expression, places: Places) -> list[tuple[Expression, Places] | None]:
    """Its arguments, each with its places in the space in which `expression` has these."""
    if expression.kind == "view":
        found, (arg,) = dict(zip(expression.what, places, strict=True)), expression.args
        return [(arg, tuple(None if n == 1 else found[d] for d, n in enumerate(arg.shape))) if arg else None]
    whole = places if expression.axes is None else own_places(expression.space)
    return [(arg, _broadcast_places(arg.shape, whole)) if arg else None for arg in expression.args]


@lru_cache(maxsize=256)
def _broadcast_places(shape: Shape, whole: Places) -> Places:
    return tuple(None if n == 1 else whole[d] for d, n in enumerate(shape, -len(shape)))


def fills(expression: Expression, places: Places, space: Shape) -> bool:
    """Whether a step along axes runs over this very space, and is used where it was computed."""
    return expression.space == space and places == own_places(expression.shape) and not expression.is_across


def steps_along_axes(root: Expression, space: Shape) -> list[Expression]:
    """Those that a pass over this space, which has `root`'s axes, could compute on its way to `root`."""
    if all(each.axes is None for each in root.steps):
        return []
    found, seen, waiting = [], set(), [(root, own_places(root.shape))]
    while waiting:
        expression, places = entry = waiting.pop()
        if entry in seen or expression.axes is not None and not fills(expression, places, space):
            continue
        if expression.is_cut and expression is not root:
            continue
        seen.add(entry)
        found += [expression] * (expression.axes is not None)
        waiting += filter(None, arguments_of(expression, places))
    return sorted(found, key=lambda each: each.is_reduction)


def _measure(expression: Expression) -> None:
    """Fills in what it needs, and cuts off as many of its arguments as it must."""
    args = [arg for arg in expression.args if arg]
    while True:
        expression.operands = frozenset().union(*({arg} if arg.is_cut else arg.operands for arg in args))
        expression.steps = frozenset({expression}).union(*(arg.steps for arg in args if not arg.is_cut))
        if len(expression.operands) <= MOST_OPERANDS and len(expression.steps) <= MOST_STEPS:
            return
        uncut = (arg for arg in args if not arg.is_cut)
        max(uncut, key=lambda arg: len(arg.operands) * MOST_STEPS + len(arg.steps) * MOST_OPERANDS).is_cut = True


class Expressions:
    """`operands` has the shape and `Type` of each node that is one. If `is_exact`, each step has NumPy's type."""

    def __init__(
        self, nodes: Sequence[Node], operands: Mapping[int, tuple[Shape, Type]], is_exact: bool = False,
        shares_passes: bool = False,
    ) -> None:  # fmt: skip
        self.nodes, self.operands, self.is_exact, self.shares_passes = nodes, operands, is_exact, shares_passes
        self.of: dict[int | None, Any] = {None: None}
        self._known: dict[object, Expression] = {}
        self._row_spaces: set[Shape] = set()  # of the steps along the last axis
        # Integers that go into an array of integers stay exact, and wrap, as in NumPy.
        self.integer_updates = {
            place: operands[node.target][1].dtype for place, node in enumerate(nodes)
            if node.target is not None and operands[node.target][1].is_integer
        }  # fmt: skip
        self._before_updates = set(reached(nodes, list(self.integer_updates)))
        for place in range(len(nodes)):
            self._origin = place
            self.of[place] = self._of_node(place)

    def _of_node(self, place: int) -> Expression:
        kind, what, places, axis, dtype, types, _ = self.nodes[place]
        if kind == "operand":
            shape, own = self.operands[place]
            return self._one("operand", place, shape, what.unfused if isinstance(what, Spilled) else own)
        if kind == "number":
            return self.number(what.item() if isinstance(what, np.generic) else what)
        args = [self.of[arg] for arg in places]
        args = [self.astype(arg, each) for arg, each in zip(args, types, strict=True)] if types else args
        if kind == "method" and what.name in VIEWS:
            return self.view(args[0], what.places(len(args[0].shape)))
        if kind == "method":
            made = getattr(self, f"_{what.name}")(*args, **{k: v for k, v in what.options if k != "keepdims"})
            made = self.astype(made, dtype) if dtype else made
            kept = what.places(len(made.shape))
            return made if len(kept) == len(made.shape) else self.view(made, kept)
        made = self.step(what, args, axis)
        return self._kept_exact(made, self.integer_updates.get(place)) if place in self._before_updates else made

    def _kept_exact(self, step: Expression, target: str | None) -> Expression:
        if target and not np.can_cast(step.type.dtype if step.type.is_integer else "float64", target, "same_kind"):
            raise UnsupportedError(
                f"an array of {target} cannot be updated in place with {step.type.dtype} values: "
                f"pass a float array, or write a = a + b for a += b"
            )
        if not step.type.is_integer or step.what.reduces:
            return step
        dtype = Type(target or step.type.dtype, of_flags=step.type.of_flags)
        return self._one("step", step.what, step.shape, dtype, step.args, is_exact=True)

    def _one(
        self, kind: Any, what: Any, shape: Shape, dtype: Type, args: tuple[Expression | None, ...] = (),
        axes: Shape | None = None, space: Shape = (), is_exact: bool = False,
    ) -> Expression:  # fmt: skip
        identity = (what.name, *what.settings.items()) if kind == "step" else repr(what)  # 0, 0.0 and -0.0 are equal
        key = kind, identity, args, axes, is_exact and dtype.dtype
        if key not in self._known:
            made = Expression(kind, what, shape, dtype, args, axes, space, is_exact, self._origin, len(self._known))
            self._known[key] = made
            if kind == "operand":
                made.operands = frozenset({made})
            elif args:
                _measure(made)
            if axes == (len(space) - 1,):
                self._row_spaces.add(space)
        return self._known[key]

    def number(self, value: float) -> Expression:
        return self._one("number", value, (), type_of_number(value, ()))

    def _count(self, x: Expression, axis: Any, ddof: float = 0) -> Expression:
        lengths = tuple(x.shape[d] for d in axes_of(axis, len(x.shape)))
        return self._one("operand", Count(lengths, ddof), (), type_of_number(1.0, ()))

    def astype(self, x: Expression, dtype: str) -> Expression:
        is_ready = not dtype or x.type.dtype == dtype or x.kind == "number"
        return x if is_ready else self.step(formula("astype", to=dtype), [x])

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
        dtype = _unfused_type(what, *(arg and arg.type for arg in args))
        if not what.reduces:
            return self._one("step", what, space, dtype, tuple(args), is_exact=self.is_exact)
        if space != shape:
            raise ValueError(
                f"{what.name}'s other operands must broadcast to the shape of x, {shape}, but make {space}"
            )
        shape = tuple(1 if d in axes and what.gives_one_value_a_line else n for d, n in enumerate(space))
        return self._one("step", what, shape, dtype, tuple(args), tuple(sorted(axes)), space, self.is_exact)

    def apply(self, name: str, *args: Expression | float) -> Expression:
        return self.step(formula(name), [arg if isinstance(arg, Expression) else self.number(arg) for arg in args])

    def total(self, kind: str, x: Expression, axes: Shape) -> Expression:
        """It keeps the axes, with length 1."""
        axes = tuple(sorted(d for d in axes if x.shape[d] != 1))
        if not axes and kind != "count":
            return self.number(0) if kind == "nans" else x if self.is_exact else self.apply("multiply", x, 1.0)
        if inner := self._first_axes(x, axes):
            return self.total(kind, self.step(formula("reduce", kind=kind), [x], inner), axes)
        if kind == "sum" and self._can_share_row_pass(x.shape, axes):
            length, lines, last = x.shape[-1], math.prod(x.shape[:-1]), len(x.shape) - 1
            shape, dtype = (2 * parts_for(lines, length), length), x.type if self.is_exact else Type("float32")
            across = self._one("step", formula("sum_across"), shape, dtype, (x, None), (last,), x.shape, self.is_exact)
            return self.view(self.step(formula("reduce", kind=kind), [across], 0), (*[None] * last, 1))
        return self.step(formula("reduce", kind=kind), [x], axes)

    @staticmethod
    def _first_axes(x: Expression, axes: Shape) -> Shape:
        """Some of these axes, if a total along them is better made first."""
        inner = len(axes) > 1 and next((each.axes for each in steps_along_axes(x, x.shape) if each.axes), ())
        if inner and set(inner) < set(axes):  # that total can then share a pass with this step
            return inner
        is_of_all = len(axes) == len(x.shape) - x.shape.count(1)
        if is_of_all and any(each.is_reduction and math.prod(each.shape) > LARGE_TEMPORARY for each in x.steps):
            return axes[1:]  # the large temporary can then be made in slabs along the first axis
        return ()

    def _can_share_row_pass(self, shape: Shape, axes: Shape) -> bool:
        return (
            self.shares_passes and shape[-1] in ACROSS_LENGTHS and math.prod(shape[:-1]) >= 16
            and axes == tuple(d for d in range(len(shape) - 1) if shape[d] != 1) and shape in self._row_spaces
        )  # fmt: skip

    # NumPy's reductions. Each keeps its axes, with length 1.

    def _sum(self, x: Expression, axis: Any) -> Expression:
        inner = without_views(x)
        is_count = x.type.dtype == "bool" or not self.is_exact and inner.is_reduction and inner.type.is_integer
        kind = "count" if is_count else "integer_sum" if self.is_exact and x.type.is_integer else "sum"
        x = self.astype(x, "int64") if kind == "integer_sum" else x
        return self.total(kind, x, axes_of(axis, len(x.shape)))

    def _prod(self, x: Expression, axis: Any) -> Expression:
        if x.type.dtype in FLOATS:
            return self.total("product", x, axes_of(axis, len(x.shape)))
        return self.total("integer_product", self.astype(x, "int64"), axes_of(axis, len(x.shape)))

    def _mean(self, x: Expression, axis: Any) -> Expression:
        return self.apply("divide", self.total("sum", x, axes_of(axis, len(x.shape))), self._count(x, axis))

    def _var(self, x: Expression, axis: Any, ddof: float) -> Expression:
        # The mean is rounded, and the gaps' own mean says by how much, unless the mean has overflowed.
        mean = self._mean(x, axis)
        mean = self.apply("where", self.apply("equal", mean, mean), mean, math.inf)  # sums may overflow both ways
        gaps = self.apply("subtract", x, mean)
        squares, missed = self._mean(self.apply("square", gaps), axis), self.apply("square", self._mean(gaps, axis))
        missed = self.apply("where", self.apply("less", missed, math.inf), missed, 0.0)
        variance = self.apply("maximum", self.apply("subtract", squares, missed), 0.0)
        return self.apply("multiply", variance, self._count(x, axis, ddof)) if ddof else variance

    def _std(self, x: Expression, axis: Any, ddof: float) -> Expression:
        return self.apply("sqrt", self._var(x, axis, ddof))

    def _max(self, x: Expression, axis: Any, sign: int = 1) -> Expression:
        axes = axes_of(axis, len(x.shape))
        if not all(x.shape[d] for d in axes):
            raise ValueError(f"{'max' if sign > 0 else 'min'} has no value along an empty axis, of shape {x.shape}")
        if x.type.dtype == "bool":
            return (self._any if sign > 0 else self._all)(x, axis)
        if self.is_exact and x.type.is_integer:
            # Inverting all bits reverses the order, and inverting the first gives a uint64 the order of an int64.
            inverted = -(sign < 0) ^ -(2**63) * (x.type.dtype == "uint64")
            x = self.astype(x, "int64")
            top = self.total("integer_max", self.apply("bitwise_xor", x, inverted) if inverted else x, axes)
            return self.apply("bitwise_xor", top, inverted) if inverted else top
        top = self.total("max", x if sign > 0 else self.apply("negative", x), axes)
        top = top if sign > 0 else self.apply("negative", top)
        return self.apply("subtract", top, self.total("nans", x, axes))

    def _min(self, x: Expression, axis: Any) -> Expression:
        return self._max(x, axis, -1)

    def _any(self, x: Expression, axis: Any) -> Expression:
        flags = x if x.type.dtype == "bool" else self.apply("not_equal", x, 0)
        return self.apply("greater", self.total("max", flags, axes_of(axis, len(x.shape))), 0.0)

    def _all(self, x: Expression, axis: Any) -> Expression:
        return self.apply("logical_not", self._any(self.apply("logical_not", x), axis))


def parts_for(lines: int, length: int) -> int:
    """Into how many runs a pass with sums across cuts its lines: enough for threads, and for Ctrl-C."""
    return max(min(lines // 32, lines * length >> 15, 64), lines * length >> 24, 1)
