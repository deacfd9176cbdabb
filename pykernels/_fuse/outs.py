"""Runs or describes a tape of `fuse` with any operands, `out=` and `dtype=`. Plain arrays have a quicker way."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._arrays.foreign import as_array, borrow
from .._arrays.quant_type import QuantType
from .._arrays.quantized import QuantizedArray
from .._arrays.spec import Spec
from .._arrays.tensors import note_write
from .._call.call import Call, Description
from .._errors import UnsupportedError
from .._interop import dask
from .operands import (
    as_scheduled,
    as_target,
    has_own_meaning,
    memory_of,
    overlaps,
    refuse_shared_memory,
    refuse_update_shape,
)
from .runner import Runner, runner_for
from .slabs import Slabs
from .tape import Tape
from .traces import Trace


def spread(name: str, given: Any, count: int, is_tuple: bool) -> list[Any]:
    """`out` or `dtype`, for each result."""
    if given is not None and not count:
        raise UnsupportedError("this function returns None, so it takes no out= or dtype=: leave them away")
    if given is None or not is_tuple or name == "dtype" and type(given) is not tuple:
        return [given] * count
    if type(given) is not tuple or len(given) != count:
        raise ValueError(f"this function has {count} results, so {name} must be a tuple of as many")
    return list(given)


def _as_dtype(dtype: Any) -> Any:
    try:
        return dtype if isinstance(dtype, QuantType) else np.dtype(dtype)
    except TypeError as error:
        raise UnsupportedError(f"dtype must be a NumPy dtype or a QuantType, not {dtype!r}") from error


def described(runner: Runner, operands: list[Any], outs: Sequence[Any]) -> Description:
    """Raises what running would."""
    values, found, held = [*operands, *runner.slots], [], 0
    first = len(values) - len(outs)
    values[first:], dtypes = outs, list(runner.schedule.dtypes)
    for group in runner.passes:
        for one in group.passes if isinstance(group, Slabs) else [group]:
            for slot, shape, dtype in one.sums:
                values[slot] = Spec(shape, dtype)
                held += math.prod(shape) * dtype.itemsize
            found.append(one.call(values).describe())
            for (slot, shape, stored), dtype in zip(one.results, found[-1].dtypes, strict=True):
                if slot >= first:
                    dtypes[slot - first] = dtype
                elif shape is not None:
                    values[slot], is_inner = Spec(shape, dtype), isinstance(group, Slabs) and slot in group.inner
                    share = min(group.slab_length / group.length, 1) if is_inner else 1
                    held += int(math.prod(shape) * stored.itemsize * share)
    return Description(
        tuple(runner.shapes), tuple(dtypes), "; ".join(each.implementation for each in found),
        max(each.threads for each in found), held + max(each.scratch_bytes for each in found),
    )  # fmt: skip


def run_staged(runner: Runner, operands: list[Any], outs: Sequence[Any]) -> list[Any]:
    """A result whose memory a later pass still reads goes to a new array first."""
    staged = list(outs)
    for i, places in runner.hazards.items():
        memory = memory_of(outs[i])
        if memory is not None and any(overlaps(memory, memory_of(operands[place])) for place in places):
            fresh = np.empty_like(memory)
            staged[i] = QuantizedArray(fresh, outs[i].dtype) if isinstance(outs[i], QuantizedArray) else fresh
    results = runner.run(operands, staged)
    for out, fresh in zip(outs, staged, strict=True):
        if fresh is not out:
            memory_of(out)[...] = memory_of(fresh)  # type: ignore[index]
    return results


class Job(NamedTuple):
    """The tape's outputs are first the results, with `outs` and `dtypes`, and then the new values of the `targets`."""

    tape: Tape
    trace: Trace
    outs: list[Any]
    dtypes: list[Any]
    targets: list[Any]
    is_tuple: bool

    def _memories(self) -> list[Any]:
        memories = list(map(as_target, self.targets))
        written = list(map(memory_of, [*self.outs, *memories]))
        for i, memory in enumerate(written):
            if any(overlaps(memory, other) for other in written[:i]):
                same = ValueError("two results would be written to the same memory: pass separate arrays")
                raise same if i < len(self.outs) else refuse_shared_memory()
        return memories

    def _needs_chains(self) -> bool:
        """Whether each output needs a call of its own, which lines labels up and lets `out` broadcast."""
        if self.is_tuple or not self.trace.is_elementwise:
            return False
        shapes = [self.tape.values[place].shape for place in self.tape.outputs]
        pairs = zip([*self.outs, *self.targets], shapes, strict=True)
        return any(
            shape is None or out is not None and (has_own_meaning(out) or getattr(out, "shape", shape) != shape)
            for out, shape in pairs
        )

    def _call(self, output: int, out: Any, dtype: Any = None) -> Call:
        chain = self.trace.long_chain(self.tape.outputs[output], self.tape.arrays)
        return Call(chain, [None if place is None else self.tape.arrays[place] for place in chain.sources], out, dtype)

    def _update(self, target: int, into: Any) -> Call:
        call = self._call(len(self.outs) + target, into)
        (shape,) = call.replace(out=None).describe().shapes
        if shape != tuple(into.shape) and not has_own_meaning(into):
            raise refuse_update_shape(tuple(into.shape), shape)
        return call

    def _run_chains(self) -> list[Any]:
        # The targets are written last, since every call reads their old values.
        memories, fresh = self._memories(), []
        for i, (target, memory) in enumerate(zip(self.targets, memories, strict=True)):
            fresh.append(self._update(i, target.copy() if has_own_meaning(target) else np.empty_like(memory)).run())
        results = [self._call(i, *pair).run() for i, pair in enumerate(zip(self.outs, self.dtypes, strict=True))]
        for memory, new in zip(memories, fresh, strict=True):
            memory[...] = new
        return results

    def scheduled(self) -> tuple[Runner, list[Any], list[Any]]:
        """The runner, its operands and its outs."""
        operands = list(map(as_scheduled, self.tape.arrays))
        outs = [
            out if out is None or isinstance(out, Spec | QuantizedArray) else as_array(out, True) for out in self.outs
        ]
        asked: list[Any] = [
            (_as_dtype(dtype), True) if dtype is not None else None if out is None else (out.dtype,)
            for out, dtype in zip(outs, self.dtypes, strict=True)
        ]
        memories = self._memories()
        asked += [(memory.dtype, False, True) for memory in memories]
        is_lazy = any(dask.takes(type(each)) for each in operands)
        if is_lazy and any(out is not None for out in (*outs, *memories)):
            raise UnsupportedError("a Dask array gives a lazy result, so nothing can be written: return the values")
        runner = runner_for(self.trace, self.tape.outputs, operands, tuple(asked), "lazy" if is_lazy else "real")
        for i, (out, shape) in enumerate(zip([*outs, *memories], runner.shapes, strict=True)):
            if out is not None and tuple(out.shape) != shape:
                wrong = ValueError(f"out has shape {tuple(out.shape)}, but the result has shape {shape}")
                raise wrong if i < len(outs) else refuse_update_shape(tuple(out.shape), shape)
        return runner, operands, [*outs, *memories]

    def describe(self) -> Description:
        """Of the results and then the targets."""
        if not self._needs_chains():
            return described(*self.scheduled())
        found = [self._call(i, *pair).describe() for i, pair in enumerate(zip(self.outs, self.dtypes, strict=True))]
        found += [self._update(i, memory).describe() for i, memory in enumerate(self._memories())]
        return found[0]._replace(shapes=sum((e.shapes for e in found), ()), dtypes=sum((e.dtypes for e in found), ()))

    def run(self) -> tuple[list[Any], Runner | None]:
        runner = None
        for operand in (*self.tape.arrays, *self.outs):
            if isinstance(operand, Spec):
                borrow(operand)  # it refuses
        if self._needs_chains():
            results = self._run_chains()
        else:
            runner, operands, outs = self.scheduled()
            if len(runner.schedule.passes) > 1 and any(out is not None for out in outs):
                described(runner, operands, outs)  # whatever is refused, is so before anything is written
            results = run_staged(runner, operands, outs)
        for written in (*self.outs, *self.targets):
            if written is not None:
                note_write(written.data if isinstance(written, QuantizedArray) else written)
        return [new if out is None else out for new, out in zip(results, self.outs, strict=False)], runner
