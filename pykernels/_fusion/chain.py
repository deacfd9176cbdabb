"""A trace as one recipe: the real formulas of its steps, one after the other, rounded once at the end."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._arrays.types import FLOATS, SIZES, Given, fractional, promote
from .._ops.operation import operation
from .._programs.conversions import convert, load, store
from .._programs.elementwise import Comparison
from .._programs.graph import Graph, Value, constant
from .._programs.recipe import Recipe
from .tracing import Node


def reached(nodes: Sequence[Node], *places: int) -> list[int]:
    """These places and the operands of their steps, all the way down, in order."""
    found = set(places)
    for place in range(max(places), -1, -1):
        if place in found:
            found.update(arg for arg in nodes[place].args if arg is not None)
    return sorted(found)


class Chain(Recipe):
    """Its operands are the nodes at `operands`; numbers are built in."""

    name = "fuse"

    def __init__(self, nodes: list[Node], last: int) -> None:
        self.nodes, self.last = nodes, last
        used = reached(nodes, last)
        self.steps = [place for place in used if nodes[place].kind == "step"]
        self.operands = [place for place in used if nodes[place].kind not in ("step", "number")]
        rows = [place for place in self.steps if self._recipe(place).along_axis]
        self.along_axis = bool(rows)
        lines = [nodes[p].args[k] for p in rows for k in self._recipe(p).line_operands if k < len(nodes[p].args)]
        self.line_operands = [self.operands.index(place) for place in lines if place in self.operands]
        # Derived masks and scales are options, and have no say in the types.
        options = {nodes[p].args[k] for p in rows for k in self._recipe(p).raw_operands if k < len(nodes[p].args)}
        self.typed = [i for i, p in enumerate(self.operands) if not (nodes[p].kind == "derived" and p in options)]
        self.spans = tuple(
            sum(1 << i for i, operand in enumerate(self.operands) if operand in reached(nodes, nodes[place].args[0] or 0))
            for place in rows
        )

    def _recipe(self, place: int) -> Recipe:
        return operation(self.nodes[place].what).recipe

    def _comparison(self) -> Comparison | None:
        recipe = self.last in self.steps and self._recipe(self.last)
        return recipe if isinstance(recipe, Comparison) else None

    def data(self, givens: Sequence[Given | None]) -> list[Given]:
        return [given for i in self.typed if (given := givens[i])]

    def _promised_type(self, data: list[Given]) -> str:
        plain = (given for given in data if not given.weak and not given.quant)
        return "float64" if any(fractional(given.dtype) == "float64" for given in plain) else "float32"

    def natural(self, data: list[Given]) -> Given:
        if comparison := self._comparison():
            return comparison.natural(data)
        floats = [given for given in data if given.dtype in FLOATS and not given.weak]
        return Given(promote(floats) if floats else self._promised_type(data))

    def build(self, graph: Graph, result: Given) -> Value:
        data, compute = self.data(graph.givens), self._promised_type(self.data(graph.givens))
        if result.dtype == "float64" or any(given.quant and SIZES[given.dtype] > 2 for given in (*data, result)):
            compute = "float64"
        index = {place: i for i, place in enumerate(self.operands)}
        values: dict[int, Value] = {}
        # The type that each node would have unfused, which tells a mask that keeps from one that is added.
        kinds: dict[int | None, Given | None] = {None: None} | {place: graph.givens[i] for place, i in index.items()}

        def value(place: int | None, raw: bool = False) -> Value | None:
            if place is None or place in index and not kinds[place]:
                return None
            node = self.nodes[place]
            if node.kind == "number":
                kinds[place] = Given("float64", True, weak=(node.what * 0,) * 2)
                return constant(node.what, "float64" if raw else compute)
            if raw and place in index and not getattr(kinds[place], "quant", None):
                return graph.operand(index[place])
            if place not in values:
                values[place] = load(graph, index[place], compute)
            return values[place]

        for place in self.steps:
            recipe, args = self._recipe(place), self.nodes[place].args
            operands: list[Any] = [value(arg, k in recipe.raw_operands) for k, arg in enumerate(args)]
            givens = [kinds[arg] for arg in args]
            if place == self.last and (comparison := self._comparison()) and not result.quant:
                return convert(graph, comparison.flags(graph, *operands), result.dtype)
            values[place] = recipe.real(graph, *recipe.arrange(operands, givens))
            kinds[place] = recipe.natural(recipe.data(givens))
        final = value(self.last)
        assert final
        return store(graph, graph.tile(final), result)

    def describe(self, names: Sequence[str]) -> list[str]:
        """The steps, as lines of Python."""
        known: dict[int | None, str] = {None: "None"}
        for place, node in enumerate(self.nodes):
            if node.kind == "argument":
                known[place] = names[node.what]
            elif node.kind == "captured":
                known[place] = f"<{node.what.dtype} {node.what.shape}>"
            elif node.kind == "derived":
                known[place] = ", ".join(known[array] for array in node.what.arrays) or "<causal>"
            else:
                known[place] = repr(node.what) if node.kind == "number" else f"t{sum(p < place for p in self.steps)}"
        lines = []
        for place in self.steps:
            node = self.nodes[place]
            args = (node.args[2], *node.args[:2]) if node.what == "where" else node.args
            shown = ", ".join(known[arg] for arg in args if arg is not None)
            lines.append(f"{known[place]} = {node.what.partition(':')[0]}({shown})")
        return [*lines, f"return {known[self.last]}"]
