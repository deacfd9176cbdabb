"""A trace as one operation: its steps' formulas, one after the other, rounded once at the end."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from .._arrays.types import FLOATS, Type, fused_compute_type, promote
from .._call.arguments import Argument
from .._call.call import Call
from .._call.execute import TileOperation
from .._errors import UnsupportedError
from .._ops.declared import AnyType, allowed_type
from .._ops.formula import Operands, number_operand
from .._programs.conversions import load, store, wrap
from .._programs.graph import SCALAR, Graph, Operand, Value
from .nodes import Node, reached, refuse
from .tracing import Trace

PLAIN = Argument("operand", "")


def _kind_of(result: Type) -> str:
    return result.dtype if result.is_integer else "float64"


def counts_for_types(argument: Argument) -> bool:
    """What serves only as a parameter or a mask has no say in them."""
    return argument.typed or argument.takes == "array" and argument.default is not None


def default_float(typed: Sequence[Type]) -> Type:
    floats = [each for each in typed if each.dtype in FLOATS and not each.weak]
    plain = [Type("float32") if each.quant else each for each in typed]
    return Type(promote(floats) if floats else fused_compute_type(plain, []))


class Chain(TileOperation):
    """Its operands are the nodes at `sources`: arguments, captured arrays, and the steps that run `in_python`.

    Numbers are built in. A source of None is an operand that resolving makes. `updates` pairs each step that
    updates an array in place with that array's node.

    As a pass of a schedule it is told the `real` type to compute in, into how many `parts` to cut its lines, and
    whether its results are all new arrays.
    """

    name, fusable = "fuse", True

    def __init__(
        self, nodes: Sequence[Node], results: Sequence[int], in_python: frozenset[int],
        updates: Sequence[tuple[int, int]] = (), real: str = "", parts: int = 0, is_fresh: bool = False,
    ) -> None:  # fmt: skip
        self.nodes, self.results, self.in_python, self.updates = nodes, results, in_python, dict(updates)
        self.real, self.parts, self.is_fresh = real, parts, is_fresh
        self.steps = [p for p in reached(nodes, results, in_python) if nodes[p].kind == "step" and p not in in_python]
        self._index: dict[tuple[int | None, Argument], int] = {}
        self._anchors: dict[int | None, int] = {}  # the operands that each node's shape comes from
        self._typed: set[int] = set()
        if real and nodes[0].kind == "argument":  # the driver follows the first operand's order in memory
            self._operand(0, PLAIN)
        self._inputs = {place: self._connect(place) for place in self.steps}
        self._outputs = [self._operand(place, PLAIN, typed=True) for place in results]
        self.sources = [place for place, _ in self._index]
        self.first_argument = [i for i, place in enumerate(self.sources) if place == 0]
        shaping = [i for i, (_, argument) in enumerate(self._index) if argument.fits == "broadcast"]
        self.anchors = [  # for each result, the operands that give it its shape
            [i for i in shaping if i == index or self._anchors.get(place, 0) >> i & 1]
            for place, index in zip(results, self._outputs, strict=True)
        ]
        self.precedence = sorted(range(len(self.sources)), key=lambda i: self.sources[i] or 0)
        spans = [self._anchors[place] for place in self.steps if nodes[place].what.reduces]
        per_line = [place in self.steps and nodes[place].what.gives_one_value_a_line for place in results]
        self.merges_by = nodes[results[0]].what.merges_by if per_line == [True] else ""
        super().__init__([argument for _, argument in self._index], per_line, bool(spans), spans)

    def __reduce__(self) -> tuple[Any, ...]:
        settings = self.real, self.parts, self.is_fresh
        return Chain, (self.nodes, self.results, self.in_python, tuple(self.updates.items()), *settings)

    def _operand(self, place: int | None, argument: Argument, typed: bool = False) -> int | None:
        """The operand that holds this node, if it is one."""
        if place in self._anchors or place is not None and self.nodes[place].kind == "number":
            return None
        index = self._index.setdefault((place, argument), len(self._index))
        self._typed.update([index] * typed)
        return index

    def _connect(self, place: int) -> list[int | None]:
        node, inputs, anchor = self.nodes[place], [], 0
        must_line_up = node.axis != -1 and not self.real  # a schedule has done so
        for argument, arg in zip(node.what.operands, node.args, strict=True):
            # Only what cannot simply broadcast keeps its rule.
            keeps_rule = argument.maker or argument.fits == "per line" or argument.fits == "along" and must_line_up
            if (
                keeps_rule
                and argument.fits == "along"
                and (arg in self._anchors or self.nodes[arg or 0].kind == "number")
            ):
                raise refuse("compute a bias that it must reshape", "pass it as an argument, or use +")
            used = (
                replace(argument, anchor=anchor, axis=None if self.real else node.axis)
                if keeps_rule
                else replace(PLAIN, special=argument.special, name=argument.name, selects=True)
                if argument.selects
                else replace(PLAIN, special=argument.special)
            )
            index = None if arg is None and not argument.maker else self._operand(arg, used, counts_for_types(argument))
            inputs.append(index)
            if len(inputs) == 1 or not node.what.reduces:
                anchor |= self._anchors.get(arg, 0) if index is None else 1 << index
        self._anchors[place] = anchor
        return inputs

    def typed(self, types: Sequence[AnyType | None]) -> list[AnyType]:
        return [each for i in sorted(self._typed) if (each := types[i])]

    def _natural_type(self, place: int, types: Sequence[Type | None]) -> Type:
        if place in self.steps and self.nodes[place].what.gives_flags:
            unfused: dict[int | None, Type | None] = {None: None}
            for step in self.steps:
                _, formula, args, *_ = self.nodes[step]
                given = [
                    types[index] if index is not None else unfused[arg] if arg in unfused
                    else number_operand(self.nodes[arg or 0].what)
                    for arg, index in zip(args, self._inputs[step], strict=True)
                ]  # fmt: skip
                unfused[step] = formula.unfused_type(given)
            if unfused[place] == (flags := Type(self.nodes[place].what.flag_type)):
                return flags
        return default_float(self.typed(types))

    def _integer_targets(self, types: Sequence[Type | None]) -> dict[int, Type]:
        """The steps that update an array of integers, and its type."""
        found = {step: types[self.sources.index(target)] for step, target in self.updates.items() if step in self.steps}
        return {step: Type(each.dtype) for step, each in found.items() if each and each.is_integer}

    def natural_type(self, types: Sequence[Type | None], result: int = 0) -> Type:
        return self._integer_targets(types).get(self.results[result]) or self._natural_type(self.results[result], types)

    def result_types(
        self, call: Call, types: Sequence[Type | None], asked: Sequence[Type | None], explicit: Sequence[bool]
    ) -> list[Type]:
        if self.real:  # the schedule has applied the rules
            return [each or Type(self.real) for each in asked]
        natural = [self.natural_type(types, k) for k in range(len(self.results))]
        return [allowed_type(self.name, *parts) for parts in zip(natural, asked, explicit, strict=True)]

    def _run_steps(self, graph: Graph, operands: Operands, real: Type) -> list[Operand]:
        """The results, before they are rounded."""
        made: dict[int | None, Operand] = {}
        targets = self._integer_targets(operands)
        # Integers that go into an array of integers stay exact, and wrap, as in NumPy.
        exact = reached(self.nodes, list(targets)) if targets else []

        def operand(place: int | None, index: int | None, special: tuple[float, ...] = ()) -> Operand | None:
            if index is not None or place is None or place in made:
                return made.get(place) if index is None else operands[index]
            return number_operand(self.nodes[place].what, special)

        for place in self.steps:
            _, formula, args, *_ = self.nodes[place]
            given = list(map(operand, args, self._inputs[place], (argument.special for argument in formula.operands)))
            unfused = formula.unfused_type(given)
            if place in targets and not np.can_cast(_kind_of(unfused), targets[place].dtype, "same_kind"):
                raise UnsupportedError(
                    f"an array of {targets[place].dtype} cannot be updated in place with {unfused.dtype} values: "
                    f"pass a float array, or write a = a + b for a += b"
                )
            if place in exact and unfused.is_integer and not formula.reduces:
                value = formula.stored_result(graph, given, Type(unfused.dtype))
                dtype = targets.get(place, unfused).dtype
                value = value if dtype == "bool" else wrap(graph, value, dtype)
                made[place] = Operand(dtype, value.level == SCALAR, of_flags=unfused.of_flags, stored=value)
            else:
                made[place] = formula.as_step(graph, given, real)
        return [each for each in map(operand, self.results, self._outputs) if each]

    def as_step(self, graph: Graph, operands: Operands, real: Type) -> Operand:
        return self._run_steps(graph, operands, real)[0]

    def build(self, graph: Graph, results: Sequence[Type]) -> list[Value]:
        graph.line_parts, graph.has_new_results = self.parts, self.is_fresh
        # The row operations' kernels have their own ways.
        graph.spreads = all(not self.nodes[p].what.reduces or self.nodes[p].what.is_plain_reduction for p in self.steps)
        real = Type(self.real or fused_compute_type(self.typed(graph.types), results))
        finals = self._run_steps(graph, graph.operands(), real)
        values = [
            each.stored if each.is_real or each.is_integer and result.is_integer else load(graph, each, real.dtype)
            for each, result in zip(finals, results, strict=True)
        ]
        return [
            store(graph, value if is_line else graph.tile(value), result)
            for value, result, is_line in zip(values, results, self.per_line, strict=True)
        ]


@lru_cache(maxsize=256)
def _chain_spelled(spelling: tuple[str, ...], *parts: Any) -> Chain:
    return Chain(*parts)


def shared_chain(nodes: Sequence[Node], *parts: Any) -> Chain:
    """Equal nodes share a chain, and so its programs."""
    spelling = tuple(repr(node.what) for node in nodes if node.kind == "number")  # 0, 0.0 and -0.0 are equal
    return _chain_spelled(spelling, tuple(nodes), *parts)


def chain_of(trace: Trace, results: Sequence[int], in_python: frozenset[int]) -> Chain:
    return shared_chain(trace.nodes, tuple(results), in_python, tuple(trace.updates.items()))
