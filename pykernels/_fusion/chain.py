"""A trace as one recipe: the real formulas of its steps, one after the other, rounded once at the end."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._arrays.quantized import per_channel
from .._arrays.types import FLOATS, SIZES, Given, fractional, promote
from .._ops.operation import operation
from .._programs.conversions import convert, load, store
from .._programs.elementwise import Comparison
from .._programs.graph import Graph, Value, constant
from .._programs.recipe import Recipe
from .tracing import Node

# How `describe` shows the operands of row operations that follow x. A causal mask is two operands.
SOFTMAX_OPTIONS = ("scale={}", "scale={}", "mask={}", "causal=True", "causal=True")
NORM_OPTIONS = ("weight={}", "bias={}", "eps={}")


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
        # What serves only as a parameter or a mask has no say in the types.
        typed = {last, *(arg for place in self.steps for arg in self._typed_args(place))}
        self.typed = [i for i, place in enumerate(self.operands) if place in typed]
        inputs = [reached(nodes, nodes[place].args[0] or 0) for place in rows]
        self.spans = tuple(sum(1 << i for i, place in enumerate(self.operands) if place in found) for found in inputs)

    def _typed_args(self, place: int) -> tuple[int | None, ...]:
        node = self.nodes[place]
        return node.args if node.what == "where" else node.args[: self._recipe(place).arity]

    def _recipe(self, place: int) -> Recipe:
        return operation(self.nodes[place].what).recipe

    def _comparison(self) -> Comparison | None:
        recipe = self.last in self.steps and self._recipe(self.last)
        return recipe if isinstance(recipe, Comparison) else None

    def data(self, givens: Sequence[Given | None]) -> list[Given]:
        return [given for i in self.typed if (given := givens[i])]

    def _promised_type(self, data: list[Given]) -> str:
        strong = [given for given in data if not given.weak]
        wide = any(fractional(given.dtype) == "float64" for given in strong if not given.quant)
        return "float64" if wide or not strong else "float32"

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
            data = recipe.data(givens)
            if recipe.name == "bias_add" and (quant := data[0].quant) and data[1].is_integer:  # it counts in x's steps
                step = np.asarray(per_channel(quant.scale, quant, data[0].ndim))
                operands[1] = graph.apply("multiply", operands[1], graph.capture(step, compute))
            values[place] = recipe.real(graph, *recipe.arrange(operands, givens))
            kinds[place] = recipe.natural(data)._replace(ndim=data[0].ndim)
        final = value(self.last)
        assert final
        return store(graph, graph.tile(final), result)

    def describe(self, names: Sequence[str]) -> list[str]:
        """The steps, as lines of Python."""
        known: dict[int | None, str] = {}
        for place, node in enumerate(self.nodes):
            if node.kind == "argument":
                known[place] = names[node.what]
            elif node.kind == "captured":
                known[place] = f"<{node.what.dtype} {node.what.shape}>"
            elif node.kind == "derived":
                known[place] = ", ".join(known[array] for array in node.what.arrays)
            else:
                known[place] = repr(node.what) if node.kind == "number" else f"t{sum(p < place for p in self.steps)}"
        lines = []
        for place in self.steps:
            node = self.nodes[place]
            args = (node.args[2], *node.args[:2]) if node.what == "where" else node.args
            shown = [known[arg] for arg in args if arg is not None]
            if self._recipe(place).along_axis:
                forms = SOFTMAX_OPTIONS if "softmax" in node.what else NORM_OPTIONS
                options = zip(forms, args[1:], strict=False)
                shown[1:] = dict.fromkeys(form.format(known[arg]) for form, arg in options if arg is not None)
            lines.append(f"{known[place]} = {node.what.partition(':')[0]}({', '.join(shown)})")
        return [*lines, f"return {known[self.last]}"]
