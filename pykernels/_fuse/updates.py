"""Runs a trace that updates arrays in place. Each updated array is the `out` of a further result."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._arrays.foreign import as_array, is_instance
from .._arrays.quantized import QuantizedArray
from .._arrays.spec import Spec
from .._call.call import Call, Description
from .._errors import UnsupportedError
from .chain import Chain, chain_of
from .nodes import reached
from .tracing import Trace

NUMBERS = (int, float, np.generic, type(None))


def _writable(target: Any) -> np.ndarray:
    try:
        memory = as_array(target, True)
    except UnsupportedError as error:
        raise UnsupportedError(
            f"this {type(target).__name__} cannot be updated in place, so write a = a + b for a += b ({error})"
        ) from error
    is_broadcast = memory.size and any(n > 1 and not s for n, s in zip(memory.shape, memory.strides, strict=True))
    if is_broadcast or not memory.flags.writeable:
        raise ValueError("an array that the function updates in place is read-only or broadcast: pass a copy of it")
    return memory


def _is_labelled(value: object) -> bool:
    return is_instance(value, "pandas", "Series", "DataFrame") or is_instance(value, "xarray", "DataArray", "Variable")


def memory_of(value: Any) -> Any:
    """The NumPy array inside an operand, or None where it is a number or lazy."""
    if type(value) is np.ndarray:
        return value
    if isinstance(value, (*NUMBERS, str, Spec)) or getattr(value, "dask", None) or getattr(value, "chunks", None):
        return None
    value = value.data if isinstance(value, QuantizedArray) else value
    return np.asarray(value) if _is_labelled(value) else as_array(value)


def overlaps(a: np.ndarray | None, b: np.ndarray | None) -> bool:
    return a is not None and b is not None and np.may_share_memory(a, b) and np.shares_memory(a, b)


def _call(chain: Chain, values: Sequence[Any], out: object, dtype: object = None) -> Call:
    return Call(chain, [None if place is None else values[place] for place in chain.sources], out, dtype)


def is_returned_itself(target: Any, out: object, dtype: object) -> bool:
    return (out is None or out is target) and (dtype is None or dtype == target.dtype)


class Targets:
    """The arrays that a trace updates."""

    def __init__(self, trace: Trace, in_python: frozenset[int]) -> None:
        # Passes read every operand as it was before the call. NumPy would read these after a target has changed.
        nodes, self.places, self.read_later = trace.nodes, list(trace.targets), []
        live = reached(nodes, trace.outputs, in_python)
        operands = {place for place in live if nodes[place].kind in ("argument", "captured")}
        for target, first in trace.targets.items():
            used = {*self.places, *trace.results, *(arg for step in live if step > first for arg in nodes[step].args)}
            self.read_later.append({trace.base_of(place) for place in used if place is not None} & operands - {target})

    def memories(self, values: Sequence[Any], outs: Sequence[object]) -> list[Any]:
        memories = [each if isinstance(each, Spec) else _writable(each) for each in (values[p] for p in self.places)]
        for memory, places in zip(memories, self.read_later, strict=True):
            others = [*outs, *(values[place] for place in places)]
            if not isinstance(memory, Spec) and any(overlaps(memory, memory_of(other)) for other in others):
                raise ValueError(
                    "an array that is updated in place shares memory with out=, or with an operand that is used "
                    "after the update: pass a copy of one of them"
                )
        return memories


class Updates:
    """For a trace that only broadcasts. Its methods take `values`, which has one for each node."""

    def __init__(self, trace: Trace, in_python: frozenset[int], scheduled: Any) -> None:
        self.trace, self.in_python, self.targets = trace, in_python, list(trace.targets)
        self.scheduled = scheduled  # for plain arrays of several shapes
        self.finals, self.checker = [trace.resolved(place) for place in self.targets], Targets(trace, in_python)
        self.whole, self.alone = self._chain(trace.outputs), {place: self._chain([place]) for place in trace.outputs}
        self.updated, self.returned = self._chain(self.finals), trace.returned[0] if trace.results else None

    @property
    def last(self) -> object:
        return self.scheduled.last

    def _chain(self, results: Sequence[int]) -> Chain:
        return chain_of(self.trace, results, self.in_python)

    def _check(self, values: Sequence[Any], out: object, dtype: object) -> list[Any]:
        """Returns the targets' memory."""
        if not self.trace.results and (out is not None or dtype is not None):
            raise UnsupportedError("this function returns None, so it takes no out= or dtype=: leave them away")
        return self.checker.memories(
            values, [] if self.returned is not None and out is values[self.returned] else [out]
        )

    def _returns_target(self, values: Sequence[Any], out: object, dtype: object) -> bool:
        if self.returned is None:
            return not self.trace.results
        return is_returned_itself(values[self.returned], out, dtype)

    def _fills(self, values: Sequence[Any], memories: list[Any], out: Any) -> bool:
        """Whether all results have one shape and no labels, so that one pass can make them."""
        shape, operands = memories[0].shape, _call(self.whole, values, None).operands
        if any(each.shape != shape for each in memories) or _is_labelled(out) or out is not None and out.shape != shape:
            return False
        shapes = [tuple(getattr(each, "shape", ())) for each in operands]
        if any(type(each) is not np.ndarray and not isinstance(each, NUMBERS) for each in operands):
            if any(_is_labelled(each) or hasattr(each, "dask") or isinstance(each, list | tuple) for each in operands):
                return False
        for anchors in self.whole.anchors:
            found = {shapes[i] for i in anchors} - {()} or {()}
            if found != {shape} and np.broadcast_shapes(*found) != shape:
                return False
        return True

    def _update(self, values: Sequence[Any], final: int, into: Any) -> Call:
        call = _call(self.alone[final], values, into)
        (shape,) = call.replace(out=None).describe().shapes
        if shape != tuple(into.shape) and not _is_labelled(into):
            raise ValueError(
                f"an array of shape {tuple(into.shape)} cannot be updated in place with values of shape {shape}: "
                f"write a = a + b for a += b"
            )
        return call

    def describe(self, values: Sequence[Any], out: object, dtype: object) -> Description:
        """Of what is returned. None has the shape None and the type None."""
        memories = self._check(values, out, dtype)
        found = [self._update(values, *pair).describe() for pair in zip(self.finals, memories, strict=True)]
        if not self.trace.results:
            return found[0]._replace(shapes=(None,), dtypes=(None,))  # type: ignore[arg-type]
        if self.returned is not None and self._returns_target(values, out, dtype):
            return found[self.targets.index(self.returned)]
        return _call(self.alone[self.trace.results[0]], values, out, dtype).describe()

    def run(self, values: Sequence[Any], out: Any, dtype: object) -> object:
        memories, results = self._check(values, out, dtype), self.trace.results
        is_extra = not self._returns_target(values, out, dtype)
        result = None if self.returned is None else values[self.returned]
        targets = [values[place] for place in self.targets]
        if (out is None or hasattr(out, "shape")) and self._fills(values, memories, out):
            if is_extra:
                return _call(self.whole, values, (out, *targets), (dtype, *[None] * len(targets))).run()[0]
            _call(self.updated, values, tuple(targets) if len(targets) > 1 else targets[0]).run()
            return result
        if self.scheduled.takes(values, out):
            return self.scheduled.run(values, out, dtype)
        # One pass for each result. The targets are written last, since every pass reads their old values.
        fresh = [t.copy() if _is_labelled(t) else np.empty_like(m) for t, m in zip(targets, memories, strict=True)]
        for final, into in zip(self.finals, fresh, strict=True):
            self._update(values, final, into).run()
        if is_extra:
            result = _call(self.alone[results[0]], values, out, dtype).run()
        for memory, new in zip(memories, fresh, strict=True):
            memory[...] = new
        return result
