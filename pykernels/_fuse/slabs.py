"""Passes that hand a large temporary on can run together, on one slab along some axis at a time.

So the nearest of many points is found without the whole matrix of their distances.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import runner
from .expressions import LARGE_TEMPORARY, Shape
from .passes import Buffer, Pass

SLAB = 1 << 16  # elements of a temporary, which then stays in the cache


def last_readers(passes: Sequence[Pass]) -> dict[Buffer, int]:
    return {read: i for i, one in enumerate(passes) for buffer in one.buffers for read in buffer.read.values() if read}


def _is_large(buffer: Buffer) -> bool:
    return buffer.result is None and math.prod(buffer.expression.shape) > LARGE_TEMPORARY


def _axes_from(passes: Sequence[Pass], axis: int) -> dict[Pass, int] | None:
    """The axis along which each pass is cut if the last is cut along this one. A pass without one must run before."""
    maker = {buffer: one for one in passes for buffer in one.buffers}
    reads = [
        (one, maker[read], places)
        for one in passes[::-1] for buffer in one.buffers for (_, places), read in buffer.read.items() if read in maker
    ]  # fmt: skip
    axes = {passes[-1]: axis}
    for reader, made, places in reads:
        if reader in axes and axes[reader] in places:
            axes.setdefault(made, places.index(axes[reader]))
    if any(made in axes and places[axes[made]] != axes.get(reader, -1) for reader, made, places in reads):
        return None
    for one, own in axes.items():
        if own in (one.axes or ()) or any(buffer.expression.is_across for buffer in one.buffers):
            return None
    return axes if any(_is_large(buffer) for one in axes if one is not passes[-1] for buffer in one.buffers) else None


def in_groups(passes: Sequence[Pass]) -> Iterator[Pass | dict[Pass, int]]:
    """The passes in order. Those that run in slabs come together, each with its axis."""
    last_read, start = last_readers(passes), 0
    while start < len(passes):
        stop, i = start + 1, start
        while i < stop:
            stop, i = max([stop, *(last_read[each] + 1 for each in passes[i].buffers if _is_large(each))]), i + 1
        group, start = passes[start:stop], stop
        found = (_axes_from(group, axis) for axis, length in enumerate(group[-1].space) if length > 1)
        axes = next(filter(None, found), {})
        yield from (one for one in group if one not in axes)
        if axes:
            yield {one: axes[one] for one in group if one in axes}


class Slabs(NamedTuple):
    passes: list[runner.PassCall]
    axes: list[int]
    length: int
    inner: dict[int, Shape]  # the slots of the temporaries that no other pass reads, and their whole shapes
    whole: dict[int, tuple[Shape, Shape, Any]]  # the other slots: the shape in the pass, the final shape, and the type

    @property
    def slab_length(self) -> int:
        return max(SLAB * self.length // max(map(math.prod, self.inner.values()), default=1), 1)

    def run(self, values: list[Any]) -> None:
        arrays = {
            slot: np.empty(shape, dtype) for slot, (shape, _, dtype) in self.whole.items() if values[slot] is None
        }
        for slot, array in arrays.items():
            values[slot] = array
        for start in range(0, self.length, self.slab_length):
            for one, axis in zip(self.passes, self.axes, strict=True):
                self._run_slab(one, values, (*[slice(None)] * axis, slice(start, start + self.slab_length)))
        for slot, array in arrays.items():
            values[slot] = array.reshape(self.whole[slot][1])
        for slot in (slot for one in self.passes for slot in one.dead):
            values[slot] = None

    def _run_slab(self, one: runner.PassCall, values: list[Any], key: tuple[slice, ...]) -> None:
        call = one.call(values)
        operands = [
            x[key] if source.shape and source.shape[len(key) - 1] > 1 and source.slot not in self.inner else x
            for source, x in zip(one.sources, call.operands, strict=True)
        ]
        outs = tuple(None if result.slot in self.inner else values[result.slot][key] for result in one.results)
        made = call.replace(operands=operands, out=outs if len(outs) > 1 else outs[0]).run()
        for result, value in zip(one.results, made if len(outs) > 1 else [made], strict=True):
            if result.slot in self.inner:
                values[result.slot] = value
