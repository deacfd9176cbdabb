"""pandas' objects. Operands line up by their labels, and `axis` may be "index" or "columns"."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from .._arrays.foreign import is_instance, is_subclass
from .._call.call import Call, Description
from .containers import dropped_axes, places_of, plain, taking

AXES = {"index": 0, "columns": 1}


def takes(kind: type) -> bool:
    return is_subclass(kind, "pandas", "Series", "DataFrame")


def _is_labelled(value: object) -> bool:
    return takes(type(value))


def _positional(call: Call) -> Call:
    """With the axis as a number, and weights, biases and scales as the arrays inside."""
    named = isinstance(call.axis, str) and _is_labelled(call.operands[0])
    operands = [
        x.to_numpy() if argument.fits in ("along", "per line") and _is_labelled(x) else x
        for argument, x in zip(call.operation.operands, call.operands, strict=True)
    ]
    return call.replace(axis=AXES.get(call.axis, call.axis) if named else call.axis, operands=operands)


def describe(call: Call) -> Description:
    call = _positional(call)
    return call.replace(operands=[x.to_numpy() if _is_labelled(x) else x for x in call.operands]).describe()


def run(call: Call) -> Any:
    pandas, call = sys.modules["pandas"], _positional(call)
    places = places_of(call, _is_labelled)
    labelled = [call.operands[i] for i in places]
    if not labelled:
        return call.run()
    # As in pandas' own arithmetic: labels are joined, and a Series lines up with a DataFrame's columns.
    first = max(labelled, key=np.ndim)
    labels = list(first.axes)
    for other in labelled:
        for d, index in enumerate(other.axes, first.ndim - other.ndim):
            if labels[d].equals(index):
                continue
            if not call.operation.reduces and call.out is None:
                labels[d] = labels[d].union(index)
            elif len(unshared := labels[d].symmetric_difference(index)):
                raise ValueError(f"with an axis or out=, labels must be the same, but an operand lacks {unshared[0]!r}")
    arrays = []
    for other in labelled:
        for d, index in enumerate(labels[first.ndim - other.ndim :]):
            other = other if other.axes[d].equals(index) else other.reindex(index, axis=d)
        arrays.append(other.to_numpy())
    result = taking(call, places)(*arrays)
    if call.out is not None or is_instance(plain(result), "dask.array", "Array"):
        return result
    if not call.keepdims:
        labels = [index for d, index in enumerate(labels) if d not in dropped_axes(call)]
    if not labels or result.shape != tuple(map(len, labels)):
        return result
    if result.ndim == 2:
        return pandas.DataFrame(result, *labels, copy=False)
    names = {other.name if other.ndim == 1 else None for other in ([first] if call.operation.reduces else labelled)}
    return pandas.Series(result, *labels, name=names.pop() if len(names) == 1 else None, copy=False)
