"""A trace as one operation: its steps' formulas, one after the other, rounded once at the end."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

from .._arrays.types import FLOATS, Type, fused_compute_type, promote
from .._call.arguments import Argument
from .._call.call import Call
from .._call.execute import TileOperation
from .._ops.declared import AnyType, allowed_type
from .._ops.formula import Operands, number_operand
from .._programs.conversions import load, store, wrap
from .._programs.graph import SCALAR, Graph, Operand, Value
from .nodes import Node, Spilled, reached, refuse

PLAIN = Argument("operand", "")
EXACT = "exact"  # in place of the type to compute in, where each step has its own


@cache
def _broadcasting(special: tuple[float, ...], selector: str) -> Argument:
    """`selector` is its name, if it selects."""
    return replace(PLAIN, special=special, name=selector or PLAIN.name, selects=bool(selector))


def counts_for_types(argument: Argument) -> bool:
    """What serves only as a parameter or a mask has no say in them."""
    return argument.typed or argument.takes == "array" and argument.default is not None


def default_float(typed: Sequence[Type]) -> Type:
    floats = [each for each in typed if each.dtype in FLOATS and not each.weak]
    plain = [Type("float32") if each.quant else each for each in typed]
    return Type(promote(floats) if floats else fused_compute_type(plain, []))


class Chain(TileOperation):
    """Its operands are the nodes at `sources`. A source of None is an operand that resolving makes.

    As a pass of a schedule it is told the `real` type to compute in, into how many `parts` to cut its lines, and
    whether its results are all new arrays.
    """

    name, fusable = "fuse", True

    def __init__(
        self, nodes: Sequence[Node], results: Sequence[int], real: str = "", parts: int = 0, is_fresh: bool = False
    ) -> None:
        self.nodes, self.results, self.real, self.parts, self.is_fresh = nodes, results, real, parts, is_fresh
        self.steps = [place for place in reached(nodes, results) if nodes[place].kind == "step"]
        self.warns = real != EXACT
        self._index: dict[tuple[int | None, Argument], int] = {}
        self._anchors: dict[int | None, int] = {}  # the operands that each node's shape comes from
        self._typed: set[int] = set()
        if real and nodes[0].kind == "operand":  # the driver follows the first operand's order in memory
            self._operand(0, PLAIN)
        self._inputs = {place: self._connect(place) for place in self.steps}
        self._outputs = [self._operand(place, PLAIN, typed=True) for place in results]
        self.sources = [place for place, _ in self._index]
        origins = [None if place is None else nodes[place].what for place in self.sources]
        positions = [origin if type(origin) is int and origin >= 0 else math.inf for origin in origins]
        self.first_argument = [i for i, position in enumerate(positions) if position == 0]
        self.precedence = sorted(range(len(positions)), key=positions.__getitem__)
        spans = [self._anchors[place] for place in self.steps if nodes[place].what.reduces]
        per_line = [place in self.steps and nodes[place].what.gives_one_value_a_line for place in results]
        self.merges_by = nodes[results[0]].what.merges_by if per_line == [True] else ""
        super().__init__([argument for _, argument in self._index], per_line, bool(spans), spans)

    def __reduce__(self) -> tuple[Any, ...]:
        return Chain, (self.nodes, self.results, self.real, self.parts, self.is_fresh)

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
            if keeps_rule and argument.fits == "along" and self.nodes[arg or 0].kind != "operand":
                raise refuse("compute a bias that it must reshape", "pass it as an argument, or use +")
            used = (
                replace(argument, anchor=anchor, axis=None if self.real else node.axis)
                if keeps_rule
                else _broadcasting(argument.special, argument.name if argument.selects else "")
            )
            index = None if arg is None and not argument.maker else self._operand(arg, used, counts_for_types(argument))
            inputs.append(index)
            if len(inputs) == 1 or not node.what.reduces:
                anchor |= self._anchors.get(arg, 0) if index is None else 1 << index
        self._anchors[place] = anchor
        return inputs

    def typed(self, types: Sequence[AnyType | None]) -> list[AnyType]:
        return [each for i in sorted(self._typed) if (each := types[i])]

    def natural_type(self, types: Sequence[Type | None], result: int = 0) -> Type:
        place = self.results[result]
        if self.nodes[place].target is not None and self.nodes[place].dtype:
            return Type(self.nodes[place].dtype)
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

        def operand(place: int | None, index: int | None, special: tuple[float, ...] = ()) -> Operand | None:
            if index is None:
                is_number = place is not None and place not in made
                return number_operand(self.nodes[place or 0].what, special) if is_number else made.get(place)
            given, origin = operands[index], place is not None and self.nodes[place].what
            if given and isinstance(origin, Spilled) and not given.is_integer:
                unfused = replace(origin.unfused, scalar=given.scalar)
                return Operand(**vars(unfused), stored=given.stored, is_real=True)
            return given

        for place in self.steps:
            _, formula, args, _, dtype, *_ = self.nodes[place]
            given = list(map(operand, args, self._inputs[place], (argument.special for argument in formula.operands)))
            if dtype:
                own = Type(dtype) if self.real == EXACT else formula.unfused_type(given)
                value = formula.stored_result(graph, given, Type(own.dtype))
                value = value if dtype in (own.dtype, "bool") else wrap(graph, value, dtype)
                made[place] = Operand(dtype, value.level == SCALAR, of_flags=own.of_flags, stored=value)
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
            each.stored if each.is_real or real.dtype == EXACT or each.is_integer and result.is_integer
            else load(graph, each, real.dtype)
            for each, result in zip(finals, results, strict=True)
        ]  # fmt: skip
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
