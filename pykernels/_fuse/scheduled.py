"""Runs a trace whose passes depend on its operands' shapes. It keeps a schedule for each of the last few."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._arrays.blocked import BlockedArray
from .._arrays.foreign import as_array, borrow, refuse_units_and_masks
from .._arrays.quantized import QuantizedArray
from .._arrays.spec import Spec
from .._arrays.tensors import note_write
from .._call.call import Description
from .._errors import UnsupportedError
from .._interop import dask, pandas, xarray
from .nodes import reached
from .schedule import SKIPPED, Schedule
from .tracing import Trace
from .updates import Targets, is_returned_itself

MOST_SCHEDULES = 32
NUMBERS = frozenset({int, float})
PLAIN = NUMBERS | {np.ndarray}


def _as_operand(value: Any) -> Any:
    kind = type(value)
    if kind in NUMBERS or isinstance(value, Spec | QuantizedArray):
        return value
    if xarray.takes(kind) or pandas.takes(kind) or isinstance(value, BlockedArray):
        raise UnsupportedError(
            f"a fused function with reductions, views or several results does not take a {kind.__name__}, whose own "
            "methods mean something else: pass the array inside, as to_numpy() or from_blocked gives it"
        )
    if not dask.takes(kind):
        return borrow(value)
    refuse_units_and_masks(value)
    if math.isnan(value.size):
        raise ValueError("this fused function needs known chunk sizes: call x.compute_chunk_sizes() first")
    return value


def _as_out(out: Any) -> Any:
    if out is None or type(out) is np.ndarray or isinstance(out, Spec | QuantizedArray):
        return out
    return as_array(out, True)


class Scheduled:
    """Its methods take `values`, which has one for each node."""

    def __init__(self, trace: Trace, in_python: frozenset[int]) -> None:
        self.trace, self.in_python, self.targets = trace, in_python, Targets(trace, in_python)
        self.places = [
            place for place in reached(trace.nodes, (*trace.outputs, *trace.targets), in_python)
            if place in in_python or trace.nodes[place].kind in ("argument", "captured")
        ]  # fmt: skip
        self.schedules: dict[object, Schedule] = {}
        self.last: Schedule | None = None

    def _spread(self, name: str, given: Any) -> list[Any]:
        """`out` or `dtype`, for each result."""
        count = len(self.trace.results)
        if given is not None and not count:
            raise UnsupportedError("this function returns None, so it takes no out= or dtype=: leave them away")
        if given is None or not self.trace.is_tuple or name == "dtype" and type(given) is not tuple:
            return [given] * count
        if type(given) is not tuple or len(given) != count:
            raise ValueError(f"this function has {count} results, so {name} must be a tuple of as many")
        return list(given)

    def schedule_for(self, operands: dict[int, Any], asked: Sequence[Any], is_lazy: bool = False) -> Schedule:
        kinds = [type(each) if type(each) in NUMBERS else (each.shape, each.dtype) for each in operands.values()]
        key = *kinds, *asked, is_lazy
        if (schedule := self.schedules.get(key)) is None:
            schedule = Schedule(self.trace, self.in_python, operands, asked, is_lazy)
            for old in list(self.schedules)[: 1 - MOST_SCHEDULES]:
                self.schedules.pop(old, None)
            self.schedules[key] = schedule
        self.last = schedule
        return schedule

    def _bound(
        self, values: Sequence[Any], out: Any, dtype: Any
    ) -> tuple[Schedule, dict[int, Any], list[Any], list[Any]]:
        operands = {p: values[p] if type(values[p]) is np.ndarray else _as_operand(values[p]) for p in self.places}
        given = self._spread("out", out)
        outs, dtypes = list(map(_as_out, given)), self._spread("dtype", dtype)
        if self.trace.targets:
            for i, place in enumerate(self.trace.returned):
                if place is not None and is_returned_itself(values[place], given[i], dtypes[i]):
                    outs[i] = SKIPPED
            outs += self.targets.memories(values, [each for each in outs if each is not SKIPPED])
            dtypes += [None] * len(self.trace.targets)
        asked = [SKIPPED if pair[0] is SKIPPED else _asked_type(*pair) for pair in zip(outs, dtypes, strict=True)]
        schedule = self.schedule_for(operands, asked, any(dask.takes(type(each)) for each in operands.values()))
        return schedule, operands, outs, schedule.checked_types(outs, dtypes, len(self.trace.results))

    def takes(self, values: Sequence[Any], out: Any) -> bool:
        """Whether all is plain, and there is no `out` that the result could broadcast to."""
        return out is None and all(type(values[p]) in PLAIN or isinstance(values[p], np.generic) for p in self.places)

    def saves_work(self, values: Sequence[Any], out: Any, dtype: Any) -> bool:
        """Whether a function that could run in one pass has steps to hoist."""
        operands = {place: values[place] for place in self.places}
        try:
            schedule = self.schedule_for(operands, [_asked_type(out, dtype)])
        except ValueError:  # in one pass, a norm's weight may broadcast further; or resolving says what is wrong
            return False
        return len(schedule.passes) > 1 and (out is None or out.shape == schedule.results[0].shape)

    def describe(self, values: Sequence[Any], out: Any, dtype: Any) -> Description:
        schedule, operands, outs, dtypes = self._bound(values, out, dtype)
        found, kept = schedule.describe(operands, outs, dtypes), self._kept(values, outs)
        shapes: Any = found.shapes[: len(kept)] or (None,)
        types: Any = [new if old is None else old.dtype for old, new in zip(kept, found.dtypes, strict=False)] or [None]
        return found._replace(shapes=shapes, dtypes=tuple(types))

    def _kept(self, values: Sequence[Any], outs: Sequence[Any]) -> list[Any]:
        """For each result, the updated array that it is itself, if any."""
        places = zip(self.trace.returned, outs, strict=False)
        return [values[place] if out is SKIPPED and place is not None else None for place, out in places]

    def run(self, values: Sequence[Any], out: Any, dtype: Any) -> Any:
        if out is None and dtype is None and not self.trace.targets:  # the usual call, in far less time
            operands = {place: values[place] for place in self.places}
            if PLAIN.issuperset(map(type, operands.values())):
                made = self.schedule_for(operands, [None] * len(self.trace.results)).run_passes(operands)
                return tuple(made) if self.trace.is_tuple else made[0]
        schedule, operands, outs, dtypes = self._bound(values, out, dtype)
        kept = self._kept(values, outs)
        given = [old if own is None else own for own, old in zip(self._spread("out", out), kept, strict=True)]
        for operand in operands.values():
            if isinstance(operand, Spec):
                np.asarray(operand)  # it refuses
        made = schedule.run(operands, outs, dtypes)
        for written in (*given, *(values[place] for place in self.trace.targets)):
            if written is not None:
                note_write(written.data if isinstance(written, QuantizedArray) else written)
        results = [new if old is None else old for new, old in zip(made, given, strict=False)]
        return tuple(results) if self.trace.is_tuple else results[0] if results else None


def _asked_type(out: Any, dtype: Any) -> Any:
    """As far as it decides the type to compute in."""
    given = getattr(out, "dtype", None) if dtype is None else dtype
    if given is None or hasattr(given, "storage"):
        return given
    try:
        return np.dtype(given)
    except TypeError:
        return np.dtype(np.float32)  # resolving refuses it
