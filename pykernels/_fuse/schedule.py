"""A trace for one set of shapes and types, as a call of a `Chain` for each pass."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._arrays.quant_type import QuantType
from .._arrays.quantized import QuantizedArray
from .._arrays.spec import Spec
from .._arrays.types import NAMES, Quantization, Type, fused_compute_type, numpy_dtype, refuse_dtype
from .._call.call import Call, Description
from .._call.operands import type_of_number
from .._errors import UnsupportedError
from .._ops.declared import allowed_type
from .chain import Chain, counts_for_types, default_float, shared_chain
from .expressions import Expression, Expressions, Shape, arguments_of, own_places, without_views
from .nodes import Node, reached
from .passes import Buffer, Buffers, Pass, Use, grouped
from .sources import Source, fetch, source_of
from .tracing import Trace
from .updates import memory_of, overlaps

SKIPPED = "skipped"  # in place of the type and the `out` of a result that is an updated array itself


def type_of(value: Any) -> Type:
    if type(value) in (int, float):
        return type_of_number(value, ())
    dtype = getattr(value, "dtype", value)
    if isinstance(dtype, QuantType):
        return Type(dtype.storage.name, quant=Quantization(-1, -1))
    if (name := np.dtype(dtype).name) not in NAMES:
        raise refuse_dtype(np.dtype(dtype))
    return Type(name)


class Prepared(NamedTuple):
    chain: Chain
    sources: list[Source | None]
    axes: Shape | int
    buffers: list[Buffer]
    places_read: set[int]
    types: tuple[Any, ...]  # of the buffers, by default
    shapes: list[Shape]
    across: list[Buffer]


class Schedule:
    """`operands` has the value of each node that is one. `asked` has a type or None for each of the trace's outputs."""

    def __init__(
        self, trace: Trace, in_python: frozenset[int], operands: dict[int, Any], asked: Sequence[Any], is_lazy: bool
    ) -> None:
        types = {place: type_of(value) for place, value in operands.items()}
        described = {place: (tuple(getattr(value, "shape", ())), types[place]) for place, value in operands.items()}
        made = Expressions(trace.nodes, described.get, shares_passes=not is_lazy)
        self.results, self.is_lazy = made.build(trace.outputs, in_python), is_lazy
        self.updates = {made.of[step]: made.of[target] for step, target in trace.updates.items() if step in made.of}
        typed = [types[place] for place in _typed_places(trace, in_python) if place in types]
        self.real = fused_compute_type(
            typed, [type_of(each) for each in asked if each is not None and each is not SKIPPED]
        )
        self.types = [self._natural_type(each, typed) for each in self.results]
        self.dtypes = [numpy_dtype(each.dtype) for each in self.types]
        self.is_fresh = all(each is None for each in asked)
        wanted = {i: each for i, each in enumerate(self.results) if asked[i] is not SKIPPED}
        buffers = Buffers(wanted, [i for i in wanted if asked[i] is None], is_lazy).in_order
        targets = range(len(trace.results), len(trace.outputs))
        self.passes = grouped(buffers, is_lazy, targets)
        self.prepared = list(map(self._prepare, self.passes))

    @staticmethod
    def _natural_type(result: Expression, typed: list[Type]) -> Type:
        result = without_views(result)
        if result.kind == "step" and result.type.is_integer:
            if result.is_reduction or result.what.gives_flags and result.type.dtype == result.what.flag_type:
                return result.type
        return default_float(typed)

    def _prepare(self, one: Pass) -> Prepared:
        nodes: list[Node] = []
        sources: list[Source | None] = []
        places: dict[Use | None, int | None] = {None: None}

        def add(node: Node, source: Source | None = None) -> int:
            nodes.append(node)
            sources.append(source)
            return len(nodes) - 1

        reads = {use: temporary for buffer in one.buffers for use, temporary in buffer.read.items()}
        for use in sorted(reads, key=lambda use: -math.prod(use[0].shape)):  # the largest sets the order of the axes
            source = source_of(*use, reads[use] or use[0].what[0], one.space, self.is_lazy)
            places[use] = add(Node("argument", len(nodes)), source)
        for use in _in_order(one):
            kind, what, args = use[0].kind, use[0].what, [places[arg] for arg in arguments_of(*use)]
            if use[0].is_across:
                sums = next(buffer for buffer in one.buffers if buffer.expression is use[0])
                args[1] = add(Node("argument", len(nodes)), Source(sums, (), None, None, (), True))
            axis = -1 if use[0].axes is None else use[0].axes
            places[use] = args[0] if kind == "view" else add(Node(kind, what, tuple(args), axis))  # type: ignore[arg-type]
        at = {use[0]: place for use, place in places.items() if use}
        results = tuple(places[buffer.expression, own_places(buffer.expression.shape)] for buffer in one.buffers)
        updates = tuple((at[step], at[target]) for step, target in self.updates.items() if step in at and target in at)
        parts = next((buffer.expression.shape[0] // 2 for buffer in one.buffers if _is_across(buffer)), 0)
        chain = shared_chain(nodes, results, frozenset(), updates, self.real, parts, self.is_fresh)
        ordered = [None if place is None else sources[place] for place in chain.sources]
        read = {source.origin for source in ordered if source and isinstance(source.origin, int)}
        axes = one.axes if any(source and source.shape for source in ordered) else ()  # scalars bring none
        return Prepared(
            chain, ordered, -1 if axes is None else axes, one.buffers, read,
            tuple(self._temporary_type(b) if b.result is None else self.dtypes[b.result] for b in one.buffers),
            [(each.expression if each.result is None else self.results[each.result]).shape for each in one.buffers],
            list(filter(_is_across, one.buffers)),
        )  # fmt: skip

    def _temporary_type(self, buffer: Buffer) -> np.dtype:
        is_count = buffer.expression.is_reduction and buffer.expression.type.is_integer
        return numpy_dtype("int64" if is_count else self.real)

    def _result_type(self, place: int, out: Any, dtype: Any, is_target: bool) -> Any:
        """What the pass is asked for, once the rules for the whole function's result allow it."""
        if out is SKIPPED or dtype is None and out is None:
            return self.dtypes[place]
        if not is_target:
            try:
                asked = type_of(out if dtype is None else dtype)
            except TypeError:
                return dtype  # resolving refuses it
            allowed_type("fuse", self.types[place], asked, dtype is not None)
        return out.dtype if dtype is None else dtype

    @staticmethod
    def _call(one: Prepared, values: dict[Any, Any], outs: Sequence[Any], dtypes: Sequence[Any]) -> Call:
        given, types = None, one.types
        if outs:
            given = tuple([None if buffer.result is None else outs[buffer.result] for buffer in one.buffers])
            types = tuple(
                [own if b.result is None else dtypes[b.result] for b, own in zip(one.buffers, types, strict=True)]
            )
            if one.axes == () and not any(source and source.shape for source in one.sources):
                given = tuple(map(_without_axes, given))
        operands = [source and fetch(source, values) for source in one.sources]
        if len(types) == 1:
            return Call(one.chain, operands, given and given[0], types[0], one.axes)
        return Call(one.chain, operands, given, types, one.axes)

    def checked_types(self, outs: Sequence[Any], dtypes: Sequence[Any], returned: int) -> list[Any]:
        """The first `returned` results are returned, and the rest update arrays."""
        for place, (out, result) in enumerate(zip(outs, self.results, strict=True)):
            if out is None or out is SKIPPED or tuple(out.shape) == result.shape:
                continue
            if place < returned:
                raise ValueError(f"out has shape {tuple(out.shape)}, but the result has shape {result.shape}")
            raise ValueError(
                f"an array of shape {tuple(out.shape)} cannot be updated in place with values of shape {result.shape}: "
                f"write a = a + b for a += b"
            )
        return [self._result_type(i, *pair, i >= returned) for i, pair in enumerate(zip(outs, dtypes, strict=True))]

    def describe(self, operands: dict[int, Any], outs: Sequence[Any], dtypes: Sequence[Any]) -> Description:
        values: dict[Any, Any] = dict(operands)
        found, types, held = [], list(dtypes), 0
        for one in self.prepared:
            for buffer in (buffer for buffer in one.buffers if buffer.result is None):
                values[buffer] = Spec(
                    buffer.expression.shape, np.uint64 if _is_across(buffer) else self._temporary_type(buffer)
                )
                held += math.prod(buffer.expression.shape) * self._temporary_type(buffer).itemsize
            found.append(self._call(one, values, outs, dtypes).describe())
            for buffer, dtype in zip(one.buffers, found[-1].dtypes, strict=True):
                if buffer.result is not None:
                    types[buffer.result] = dtype
                elif _is_across(buffer):
                    values[buffer] = Spec(buffer.expression.shape, dtype)
        return Description(
            tuple(each.shape for each in self.results), tuple(types), "; ".join(each.implementation for each in found),
            max(each.threads for each in found), held + max(each.scratch_bytes for each in found),
        )  # fmt: skip

    def _staged(self, operands: dict[int, Any], outs: Sequence[Any]) -> list[Any]:
        """The `outs`, but a new array for one whose memory a later pass still reads."""
        memories = [memory_of(out) for out in outs]
        for i, memory in enumerate(memories):
            if any(overlaps(memory, other) for other in memories[:i]):
                raise ValueError("two results would be written to the same memory: pass separate arrays")
        staged = list(outs)
        for i, one in enumerate(self.prepared[:-1]):
            read = [memory_of(operands[place]) for later in self.prepared[i + 1 :] for place in later.places_read]
            for place in (buffer.result for buffer in one.buffers if buffer.result is not None):
                if any(overlaps(memories[place], memory) for memory in read):
                    fresh, out = np.empty_like(memories[place]), outs[place]
                    staged[place] = QuantizedArray(fresh, out.dtype) if isinstance(out, QuantizedArray) else fresh
        return staged

    def run_passes(self, values: dict[Any, Any], outs: Sequence[Any] = (), dtypes: Sequence[Any] = ()) -> list[Any]:
        """The temporaries join the operands in `values`. Without `outs`, results are new and of the default type."""
        results: list[Any] = [None] * len(self.results)
        for one in self.prepared:
            sums = {buffer: np.zeros(buffer.expression.shape, self.real) for buffer in one.across}
            values.update(sums)
            made = self._call(one, values, outs, dtypes).run()
            for buffer, value, shape in zip(
                one.buffers, made if len(one.buffers) > 1 else [made], one.shapes, strict=True
            ):
                if buffer in sums:
                    continue
                if value.shape != shape:  # only by axes of length 1
                    value = value.reshape(shape)[()]
                if buffer.result is None:
                    values[buffer] = value
                else:
                    results[buffer.result] = value
        return results

    def run(self, operands: dict[int, Any], outs: Sequence[Any], dtypes: Sequence[Any]) -> list[Any]:
        staged = outs
        if any(out is not None for out in outs):
            if self.is_lazy:
                raise UnsupportedError("a Dask array gives a lazy result, so nothing can be written: return the values")
            if len(self.prepared) > 1:
                self.describe(operands, outs, dtypes)  # whatever is refused, is so before anything is written
                staged = self._staged(operands, outs)
        results = self.run_passes(dict(operands), staged, dtypes)
        for out, fresh in zip(outs, staged, strict=True):
            if fresh is not out:
                memory_of(out)[...] = memory_of(fresh)
        return results


def _without_axes(out: Any) -> Any:
    """An `out` of one element, for a pass whose operands are all scalars."""
    return out if out is None else Spec((), out.dtype) if isinstance(out, Spec) else out[(*[0] * out.ndim, ...)]


def _is_across(buffer: Buffer) -> bool:
    return buffer.expression.is_across


def _in_order(one: Pass) -> list[Use]:
    """Sums across go first, so that a result can be written by its own last step. But a tile that fails a row
    operation's check is run again, and must not have been added by then."""
    read = {use for buffer in one.buffers for use in buffer.read}
    uses = dict.fromkeys(use for buffer in sorted(one.buffers, key=_is_across, reverse=True) for use in buffer.computed)
    has_checks = any(each.axes is not None and not each.what.is_plain_reduction for each, _ in uses)
    return sorted((use for use in uses if use not in read), key=lambda use: has_checks and use[0].is_across)


def _typed_places(trace: Trace, in_python: frozenset[int]) -> list[int]:
    """The nodes whose values are used as more than a parameter or a mask."""
    found = set[Any](trace.outputs)
    for place in reversed(reached(trace.nodes, trace.outputs, in_python)):
        kind, what, args, *_ = trace.nodes[place]
        if kind == "step" and place not in in_python:
            found.update(arg for argument, arg in zip(what.operands, args, strict=True) if counts_for_types(argument))
        elif kind == "method" and (place in found or what.name not in ("getitem", "transpose")):
            found.update(args)
    return sorted(found - {None})
