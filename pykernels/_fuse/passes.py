"""Which passes over memory make a function's results, and what each pass computes.

A pass runs over one space, along one set of axes or none. What it cannot compute on its way, an earlier pass leaves in
memory: totals along other axes, steps on operands that are much smaller than the space, and steps where a long function
is cut. Anything else that two passes need is computed twice.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from .._arrays.types import FLOATS
from .expressions import MOST_OPERANDS, MOST_STEPS, Expression, Shape, arguments_of, fills, own_places, steps_along_axes
from .nodes import NUMBER, Node, Places

HOIST_FROM = 1 << 16  # elements of a space; below it, another pass costs more than it saves
RECENT_PASSES = 16  # among which a buffer seeks one to share, so that grouping takes linear time

Use = tuple[Expression, Places]


@dataclass(eq=False)
class Buffer:
    """An expression that goes into memory: a result, or else a temporary."""

    expression: Expression
    result: int | None
    space: Shape
    axes: Shape | None
    computed: dict[Use, None] = field(default_factory=dict)  # each after its arguments
    read: dict[Use, Buffer | None] = field(default_factory=dict)  # temporaries, and operands


@dataclass(eq=False)
class Pass:
    space: Shape
    axes: Shape | None
    buffers: list[Buffer]

    def takes(self, other: Pass | Buffer) -> bool:
        if self.space != other.space or self.axes != other.axes and None not in (self.axes, other.axes):
            return False
        buffers = [*self.buffers, *(other.buffers if isinstance(other, Pass) else [other])]
        arrays = len({use for buffer in buffers for use in buffer.read}) + len(buffers)
        return arrays <= MOST_OPERANDS and len({use for buffer in buffers for use in buffer.computed}) <= MOST_STEPS

    def add(self, buffers: Iterable[Buffer]) -> None:
        for buffer in buffers:
            self.buffers.append(buffer)
            self.axes = self.axes if buffer.axes is None else buffer.axes

    def needs(self, buffers: Sequence[Buffer]) -> bool:
        return any(read in buffers for buffer in self.buffers for read in buffer.read.values())


class Buffers:
    """Each comes after those that it reads. If `is_lazy`, a pass has at most one step along axes, which is its buffer.

    The `fresh` results are new arrays of the default type, so one that is a total needs no copy, only another shape.
    """

    def __init__(self, results: Mapping[int, Expression], fresh: Container[int], is_lazy: bool) -> None:
        self.is_lazy, self._unvisited = is_lazy, list[Buffer]()
        self._temporaries: dict[Expression, Buffer] = {}
        for place, expression in results.items():
            inner = expression
            while inner.kind == "view" and (kept := [d for d in inner.what if d is not None]) == sorted(kept):
                inner = inner.args[0]  # type: ignore[assignment]
            is_direct = inner.is_reduction and place in fresh and not is_lazy
            self._add(inner if is_direct else expression, place, is_direct)
        of_results = list(self._unvisited)
        while self._unvisited:
            self._visit(self._unvisited.pop())
        self.in_order = [*sorted(self._temporaries.values(), key=lambda each: each.expression.serial), *of_results]

    def _add(self, expression: Expression, result: int | None, may_be_total: bool) -> Buffer:
        if expression.axes is not None and (may_be_total or not expression.is_reduction):
            buffer = Buffer(expression, result, expression.space, expression.axes)
        else:
            along = [] if self.is_lazy else steps_along_axes(expression, expression.shape)
            buffer = Buffer(expression, result, expression.shape, along[0].axes if along else None)
        self._unvisited.append(buffer)
        return buffer

    def _temporary(self, expression: Expression) -> Buffer:
        if expression not in self._temporaries:
            self._temporaries[expression] = self._add(expression, None, True)
        return self._temporaries[expression]

    def _is_on_the_way(self, buffer: Buffer, expression: Expression, places: Places) -> bool:
        if expression is buffer.expression and expression.axes == buffer.axes and expression.space == buffer.space:
            return True
        return expression.axes == buffer.axes and fills(expression, places, buffer.space) and not self.is_lazy

    def _is_hoisted(self, buffer: Buffer, use: Use) -> bool:
        expression, size = use[0], math.prod(buffer.space)
        if size < HOIST_FROM or not 1 < math.prod(expression.shape) <= max(min(size // 2, HOIST_FROM), size // 8):
            return False
        # Flags and integers keep meanings that a temporary of reals would lose.
        return (expression.is_exact or expression.type.dtype in FLOATS) and not self._follows_totals(buffer, use)

    def _follows_totals(self, buffer: Buffer, root: Use) -> bool:
        """Whether it needs a total of this pass. It then runs once for each line."""
        seen, waiting = set(), [root]
        while waiting:
            use = waiting.pop()
            if use[0].axes is not None and self._is_on_the_way(buffer, *use):
                return True
            if use[0].axes is None and use not in seen and not use[0].is_cut:
                seen.add(use)
                waiting += filter(None, arguments_of(*use))
        return False

    def _is_made_earlier(self, buffer: Buffer, use: Use) -> bool:
        expression = use[0]
        if expression.is_cut and expression is not buffer.expression:
            return True
        if expression.kind != "step":
            return False
        return self._is_hoisted(buffer, use) if expression.axes is None else not self._is_on_the_way(buffer, *use)

    def _visit(self, buffer: Buffer) -> None:
        waiting = [((buffer.expression, own_places(buffer.expression.shape)), False)]
        while waiting:
            use, has_arguments = waiting.pop()
            expression = use[0]
            if has_arguments:
                buffer.computed[use] = None
            elif use in buffer.computed or use in buffer.read:
                continue
            elif expression.kind == "operand":
                buffer.read[use] = None
            elif self._is_made_earlier(buffer, use):
                buffer.read[use] = self._temporary(expression)
            else:
                args = list(arguments_of(*use))
                for argument, arg in zip(expression.what.operands if expression.axes else (), args, strict=False):
                    if arg and argument.fits == "per line" and arg[0].shape and arg[0].kind != "operand":
                        buffer.read[arg] = self._temporary(arg[0])  # a row operation takes these from memory
                waiting += [(use, True), *((arg, False) for arg in args[::-1] if arg)]


def grouped(buffers: Sequence[Buffer], is_lazy: bool, last: Sequence[int] = ()) -> list[Pass]:
    """The results in `last` are written only once all the temporaries have been made.

    The largest goes last, since one whose old values a later pass reads must be written to a copy first.
    """
    passes: list[Pass] = []
    made_in: dict[Buffer | None, int] = {None: -1}
    after_temporaries = 0
    written = sorted(
        (buffer for buffer in buffers if buffer.result in last), key=lambda buffer: math.prod(buffer.space)
    )
    for buffer in *sorted((b for b in buffers if b not in written), key=lambda b: b.result is not None), *written:
        earliest = max([*(made_in[read] + 1 for read in buffer.read.values()), after_temporaries * (buffer in written)])
        candidates = range(max(earliest, len(passes) - RECENT_PASSES), 0 if is_lazy else len(passes))
        made_in[buffer] = next((i for i in candidates if passes[i].takes(buffer)), len(passes))
        if made_in[buffer] == len(passes):
            passes.append(Pass(buffer.space, None, []))
        passes[made_in[buffer]].add([buffer])
        after_temporaries = len(passes) - 1 if buffer.result is None else after_temporaries
    for early in [] if is_lazy else passes[:-1]:  # a pass that nothing waits for joins a later one
        for later in passes[passes.index(early) + 1 :][:RECENT_PASSES]:
            if later.needs(early.buffers):
                break
            if later.takes(early):
                later.add(early.buffers)
                passes.remove(early)
                break
    return passes


def may_hoist(nodes: Sequence[Node]) -> bool:
    """Whether some step needs only some of the arrays, which may then be the smaller ones."""
    arrays: list[frozenset[int]] = []
    for place, node in enumerate(nodes):
        own = [place] if node.kind == "operand" and node.what != NUMBER else []
        arrays.append(frozenset(own).union(*(arrays[arg] for arg in node.args if arg is not None)))
    return any(node.args and own and own < arrays[-1] for node, own in zip(nodes, arrays, strict=True))
