"""A trace for operands of given types and shapes, as a call of a `Chain` for each pass."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._arrays.quant_type import QuantType
from .._arrays.types import FLOATS, NAMES, TYPE_NAMES, Quantization, Type, fused_compute_type, numpy_dtype, refuse_dtype
from .._call.operands import type_of_number
from .._ops.declared import allowed_type
from . import runner
from .chain import EXACT, Chain, counts_for_types, default_float, shared_chain
from .expressions import Count, Expression, Expressions, Shape, arguments_of, own_places, without_views
from .nodes import CAPTURED, VIEWS, Node, Places, Spilled
from .passes import Buffer, Buffers, Pass, Use, grouped
from .slabs import Slabs, in_groups, last_readers


class Asked(NamedTuple):
    """A result's type, from `dtype=` if it `is_explicit`, and else from the array that it is written to."""

    dtype: Any
    is_explicit: bool = False
    is_update: bool = False


class Source(NamedTuple):
    """How a pass gets one of its operands, as a view that plain broadcasting lines up with its space."""

    slot: int
    order: Shape | None = None  # of its axes, if that changes
    key: tuple[Any, ...] | None = None  # the index that then lines it up
    shape: Shape = ()
    is_address: bool = False


class Result(NamedTuple):
    slot: int
    shape: Shape | None  # None if it is not wanted
    dtype: Any


def type_of(value: Any) -> Type:
    if type(value) in (int, float):
        return type_of_number(value, ())
    dtype = getattr(value, "dtype", value)
    if isinstance(dtype, QuantType):
        return Type(dtype.storage.name, quant=Quantization(-1, -1))
    if (name := TYPE_NAMES.get(dtype) or np.dtype(dtype).name) not in NAMES:
        raise refuse_dtype(np.dtype(dtype))
    return Type(name)


def _source_of(slot: int, places: Places, space: Shape, may_be_scalar: bool) -> Source:
    held = [d for d, place in enumerate(places) if place is not None]
    if not places or not held and may_be_scalar:
        return Source(slot, None, (*[0] * len(places), ...) if places else None)
    order = (*(d for d in range(len(places)) if d not in held), *sorted(held, key=places.__getitem__))  # type: ignore[arg-type]
    shape = tuple(n if d in places else 1 for d, n in enumerate(space))
    if len(places) == len(space) and all(places[d] == d for d in held):
        return Source(slot, None, None, shape)
    index = (*[0] * (len(places) - len(held)), *(slice(None) if d in places else None for d in range(len(space))), ...)
    return Source(slot, None if order == tuple(range(len(places))) else order, index, shape)


class Schedule:
    """`mode` is "real" under `fuse`, "exact" under `jit`, and "lazy" for Dask, where a pass has one result."""

    def __init__(
        self, nodes: Sequence[Node], outputs: Sequence[int], operands: Mapping[int, tuple[Shape, Type]],
        asked: Sequence[Asked | None], mode: str,
    ) -> None:  # fmt: skip
        self.outputs, self.is_lazy, self.is_fresh = outputs, mode == "lazy", not any(asked)
        made = Expressions(nodes, operands, mode == "exact", shares_passes=not self.is_lazy)
        self.results: list[Expression] = [made.of[place] for place in outputs]
        self.real, types = EXACT, [each.type for each in self.results]
        if mode != "exact":
            typed = {place: operands[place][1] for place in _typed_places(nodes, outputs) if place in operands}
            self.real = fused_compute_type(list(typed.values()), [type_of(each.dtype) for each in asked if each])
            self.default_float = default_float([_as_typed(nodes[place], each) for place, each in typed.items()])
            types = [
                each.type if place in made.integer_updates else self._natural_type(each)
                for place, each in zip(outputs, self.results, strict=True)
            ]
        for natural, each in zip(types, asked, strict=True):
            if each and not each.is_update:
                allowed_type("fuse", natural, type_of(each.dtype), each.is_explicit)
        self.dtypes = [each.dtype if each else numpy_dtype(own.dtype) for own, each in zip(types, asked, strict=True)]
        fresh = [i for i, each in enumerate(asked) if not each]
        buffers = Buffers(dict(enumerate(self.results)), fresh, self.is_lazy).in_order
        self.passes = grouped(buffers, self.is_lazy, [i for i, each in enumerate(asked) if each and each.is_update])
        is_plain = not self.is_lazy and not any(isinstance(dtype, QuantType) for dtype in self.dtypes)
        self.groups = list(in_groups(self.passes)) if is_plain else self.passes

        # The tape's slots end with a None. The counts, the temporaries and the results follow.
        self.none = len(nodes)
        reads = (use[0].what for buffer in buffers for use, read in buffer.read.items() if not read)
        self.counts = list(dict.fromkeys(what for what in reads if isinstance(what, Count)))
        self.slots: dict[object, int] = {each: i for i, each in enumerate([*self.counts, *buffers], self.none + 1)}
        self.chains = {one: self._chain_of(one) for one in self.passes}

    def _natural_type(self, result: Expression) -> Type:
        result = without_views(result)
        if result.kind == "step" and result.type.is_integer:
            if result.is_reduction or result.what.gives_flags and result.type.dtype == result.what.flag_type:
                return result.type
        return self.default_float

    def _dtype(self, buffer: Buffer) -> Any:
        if buffer.result is not None:
            return self.dtypes[buffer.result]
        inner = without_views(buffer.expression)
        is_count = inner.is_reduction and inner.type.is_integer and not inner.is_across
        return numpy_dtype(inner.type.dtype if inner.is_exact or is_count or self.real == EXACT else self.real)

    def _chain_of(self, one: Pass) -> tuple[Chain, list[Source]]:
        nodes: list[Node] = []
        sources: dict[int | None, Source] = {None: Source(self.none)}
        places: dict[Use | None, int | None] = {None: None}

        def add(node: Node, source: Source | None = None) -> int:
            sources.update({len(nodes): source} if source else {})
            nodes.append(node)
            return len(nodes) - 1

        reads = {use: temporary for buffer in one.buffers for use, temporary in buffer.read.items()}
        for use in sorted(reads, key=lambda use: -math.prod(use[0].shape)):  # the largest sets the order of the axes
            read, temporary = use[0], reads[use]
            slot = self.slots[temporary or read.what] if temporary or isinstance(read.what, Count) else read.what
            may_be_scalar = bool(temporary) and math.prod(one.space) != 1 and not self.is_lazy
            is_spilled = self.real != EXACT and read.type.is_integer and not read.type.weak
            origin = Spilled(replace(read.type, scalar=False)) if is_spilled else CAPTURED
            places[use] = add(Node("operand", origin), _source_of(slot, use[1], one.space, may_be_scalar))
        for use in _in_order(one):
            each, args = use[0], [places[arg] for arg in arguments_of(*use)]
            if each.is_across:
                sums = next(buffer for buffer in one.buffers if buffer.expression is each)
                args[1] = add(Node("operand", CAPTURED), Source(self.slots[sums], is_address=True))
            axis, dtype = -1 if each.axes is None else each.axes, each.type.dtype if each.is_exact else ""
            places[use] = args[0] if each.kind == "view" else add(Node(each.kind, each.what, tuple(args), axis, dtype))
        results = tuple(places[buffer.expression, own_places(buffer.expression.shape)] for buffer in one.buffers)
        parts = next((buffer.expression.shape[0] // 2 for buffer in one.buffers if _is_across(buffer)), 0)
        chain = shared_chain(nodes, results, self.real, parts, self.is_fresh)
        return chain, [sources[place] for place in chain.sources]

    def runner_with(self, lengths: Mapping[int, int]) -> runner.Runner:
        """For operands whose axes have these lengths in place of those that it was made for."""

        def actual(shape: Shape) -> Shape:
            return tuple(lengths.get(n, n) for n in shape)

        last_read = last_readers([one for group in self.groups for one in _members(group)])
        passes: list[Any] = []
        hazards: dict[int, set[int]] = {}
        done = 0
        for group in self.groups:
            members = _members(group)
            dead = [self.slots[buffer] for buffer, i in last_read.items() if done <= i < done + len(members)]
            made = [self._runner_pass(one, actual, dead * (one is members[-1])) for one in members]
            done += len(members)
            buffers = [buffer for one in members for buffer in one.buffers]
            written = {buffer.result: set[int]() for buffer in buffers if buffer.result is not None}
            if isinstance(group, dict):
                hazards |= written  # its later slabs still read the operands
                inner = {self.slots[b]: actual(b.expression.shape) for b in buffers if self.slots[b] in dead}
                whole = {
                    self.slots[b]: (actual(b.expression.shape), actual(self._shape(b)), self._dtype(b))
                    for b in buffers if self.slots[b] not in dead
                }  # fmt: skip
                length = actual(members[-1].space)[group[members[-1]]]
                passes.append(Slabs(made, list(group.values()), length, inner, whole))
            else:
                passes += made
            for places in hazards.values():
                places.update(source.slot for one in made for source in one.sources if source.slot < self.none)
            hazards = written | hazards
        slots: list[Any] = [_counted(actual(count.lengths), count.ddof) for count in self.counts]
        slots += [None] * (len(self.slots) - len(slots))
        shapes = [actual(each.shape) for each in self.results]
        return runner.Runner(self, passes, slots, shapes, {i: places for i, places in hazards.items() if places})

    def _shape(self, buffer: Buffer) -> Shape:
        return (buffer.expression if buffer.result is None else self.results[buffer.result]).shape

    def _runner_pass(self, one: Pass, actual: Callable[[Shape], Shape], dead: list[int]) -> runner.PassCall:
        chain, sources = self.chains[one]
        results = [
            Result(self.none, None, self._dtype(buffer)) if _is_across(buffer)
            else Result(self.slots[buffer], actual(self._shape(buffer)), self._dtype(buffer))
            for buffer in one.buffers
        ]  # fmt: skip
        sums = [(self.slots[b], actual(b.expression.shape), self._dtype(b)) for b in one.buffers if _is_across(b)]
        sources = [source._replace(shape=actual(source.shape)) for source in sources]
        return runner.PassCall(chain, actual(one.space), one.axes, sources, results, sums, dead)


def _members(group: Pass | dict[Pass, int]) -> list[Pass]:
    return list(group) if isinstance(group, dict) else [group]


def _counted(lengths: Shape, ddof: float) -> float:
    count = float(math.prod(lengths))
    return count if not ddof else count / (count - ddof) if count > ddof else math.inf


def _as_typed(node: Node, held: Type) -> Type:
    return (
        Type(node.what.default_float) if isinstance(node.what, Spilled) and node.what.default_float in FLOATS else held
    )


def _is_across(buffer: Buffer) -> bool:
    return buffer.expression.is_across


def _in_order(one: Pass) -> list[Use]:
    """Sums across go first, so that a result can be written by its own last step. But a tile that fails a row
    operation's check is run again, and must not have been added by then."""
    read = {use for buffer in one.buffers for use in buffer.read}
    uses = dict.fromkeys(use for buffer in sorted(one.buffers, key=_is_across, reverse=True) for use in buffer.computed)
    has_checks = any(each.axes is not None and not each.what.is_plain_reduction for each, _ in uses)
    return sorted((use for use in uses if use not in read), key=lambda use: has_checks and use[0].is_across)


def _typed_places(nodes: Sequence[Node], outputs: Sequence[int]) -> list[int]:
    """The nodes whose values are used as more than a parameter or a mask."""
    found = set[Any](outputs)
    for place, (kind, what, args, *_) in reversed(list(enumerate(nodes))):
        if kind == "step":
            found.update(arg for argument, arg in zip(what.operands, args, strict=True) if counts_for_types(argument))
        elif kind == "method" and (place in found or what.name not in VIEWS):
            found.update(args)
    return sorted(found - {None})
