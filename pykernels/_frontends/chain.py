"""A trace as one operation: its steps' formulas, one after the other, rounded once at the end."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from .._arrays.types import FLOATS, SIZES, Type, fractional, promote
from .._call.arguments import Argument
from .._call.call import Call
from .._call.execute import TileOperation
from .._ops.comparisons import Comparison
from .._ops.formula import allowed_type, number_operand
from .._programs.conversions import load, store
from .._programs.graph import SCALAR, Graph, Operand, Value
from .tracing import Node, reached, refuse

PLAIN = Argument("operand", "")


class Chain(TileOperation):
    """Its operands are the nodes at `sources`: arguments, captured arrays, and the steps that Python has `worked_out`.

    Numbers are built in. A source of None is an operand that resolving makes.
    """

    name = "fuse"

    def __init__(self, nodes: Sequence[Node], results: Sequence[int], worked_out: frozenset[int]) -> None:
        self.nodes, self.results, self.worked_out = nodes, results, worked_out
        self.steps = [p for p in reached(nodes, results, worked_out) if nodes[p].kind == "step" and p not in worked_out]
        self._index: dict[tuple[int | None, Argument], int] = {}
        self._anchors: dict[int | None, int] = {}  # the operands that each node's shape comes from
        self._typed: set[int] = set()  # what serves only as a parameter or a mask has no say in the types
        self._inputs = {place: self._connect(place) for place in self.steps}
        self._outputs = [self._operand(place, PLAIN, typed=True) for place in results]
        self.sources = [place for place, _ in self._index]
        self.precedence = sorted(range(len(self.sources)), key=lambda i: self.sources[i] or 0)
        spans = [self._anchors[place] for place in self.steps if nodes[place].what.reduces]
        super().__init__([argument for _, argument in self._index], [False] * len(results), bool(spans), spans)

    def __reduce__(self) -> tuple[Any, ...]:
        return Chain, (self.nodes, self.results, self.worked_out)

    def _operand(self, place: int | None, argument: Argument, typed: bool = False) -> int | None:
        """The operand that holds this node, if it is one."""
        if place in self._anchors or place is not None and self.nodes[place].kind == "number":
            return None
        index = self._index.setdefault((place, argument), len(self._index))
        self._typed.update([index] * typed)
        return index

    def _connect(self, place: int) -> list[int | None]:
        node, inputs, anchor = self.nodes[place], [], 0
        for argument, arg in zip(node.what.operands, node.args, strict=True):
            # Only what cannot simply broadcast keeps its rule.
            keeps_rule = argument.maker or argument.fits == "per line" or argument.fits == "along" and node.axis != -1
            if (
                keeps_rule
                and argument.fits == "along"
                and (arg in self._anchors or self.nodes[arg or 0].kind == "number")
            ):
                raise refuse("compute a bias that it must reshape", "pass it as an argument, or use +")
            used = (
                replace(argument, anchor=anchor, axis=node.axis)
                if keeps_rule
                else replace(PLAIN, special=argument.special)
            )
            typed = argument.typed or argument.takes == "array" and argument.default is not None
            index = None if arg is None and not argument.maker else self._operand(arg, used, typed)
            inputs.append(index)
            if len(inputs) == 1 or not node.what.reduces:
                anchor |= self._anchors.get(arg, 0) if index is None else 1 << index
        self._anchors[place] = anchor
        return inputs

    def _typed_of(self, types: Sequence[Type | None]) -> list[Type]:
        return [each for i in sorted(self._typed) if (each := types[i])]

    @staticmethod
    def _promised_type(typed: list[Type]) -> str:
        strong = [each for each in typed if not each.weak]
        wide = any(fractional(each.dtype) == "float64" for each in strong if not each.quant)
        return "float64" if wide or not strong else "float32"

    def _natural_type(self, place: int, typed: list[Type]) -> Type:
        if place in self.steps and isinstance(self.nodes[place].what, Comparison):
            return self.nodes[place].what.natural_type(())
        floats = [each for each in typed if each.dtype in FLOATS and not each.weak]
        return Type(promote(floats) if floats else self._promised_type(typed))

    def result_types(
        self, call: Call, types: Sequence[Type | None], asked: Sequence[Type | None], explicit: Sequence[bool]
    ) -> list[Type]:
        natural = [self._natural_type(place, self._typed_of(types)) for place in self.results]
        return [allowed_type(self.name, *parts) for parts in zip(natural, asked, explicit, strict=True)]

    def build(self, graph: Graph, results: Sequence[Type]) -> list[Value]:
        operands, typed = graph.operands(), self._typed_of(graph.types)
        wide = any(each.dtype == "float64" for each in results) or any(
            e.quant and SIZES[e.dtype] > 2 for e in (*typed, *results)
        )
        real = Type("float64" if wide else self._promised_type(typed))
        made: dict[int | None, Operand] = {}

        def operand(place: int | None, index: int | None, special: tuple[float, ...] = ()) -> Operand | None:
            if index is not None or place is None or place in made:
                return made.get(place) if index is None else operands[index]
            return number_operand(self.nodes[place].what, special)

        def as_real(each: Operand | None) -> Type | None:
            return real if each and (each.is_real or each.is_integer and not each.weak) else each

        for place in self.steps:
            _, formula, args, *_ = self.nodes[place]
            given = list(map(operand, args, self._inputs[place], (argument.special for argument in formula.operands)))
            # A step is computed as its plain function would be, on real values, and never more narrowly than the whole.
            value = formula.evaluate(graph, given, formula.compute_type(list(map(as_real, given)), real))
            unfused = formula.natural_type(given)
            made[place] = Operand(unfused.dtype, value.level == SCALAR, quant=unfused.quant, stored=value, is_real=True)
        finals = [each for each in map(operand, self.results, self._outputs) if each]
        values = [each.stored if each.is_real else load(graph, each, real.dtype) for each in finals]
        return [store(graph, graph.tile(value), result) for value, result in zip(values, results, strict=True)]
