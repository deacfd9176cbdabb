"""pandas' objects. Operands line up by their labels, and `axis` may be "index" or "columns"."""

import sys
from typing import Any

import numpy as np

from .._arrays.columns import numbers_of
from .._arrays.foreign import is_instance, is_subclass
from .._call.call import Call, Description
from .containers import dropped_axes, fitted_axes, indices_of, plain, refuse_gaps, refuse_layers

AXES = {"index": 0, "columns": 1}
Picks = np.ndarray | None  # for each position in the result, one in the operand or -1 for a gap; None if nothing moves


def takes(kind: type) -> bool:
    return is_subclass(kind, "pandas", "Series", "DataFrame")


def _is_labelled(value: object) -> bool:
    return takes(type(value))


def _is_default(index: Any) -> bool:
    return is_instance(index, "pandas", "RangeIndex") and (index.start, index.step) == (0, 1)


def _join(left: Any, right: Any, how: str) -> tuple[Any, Picks, Picks]:
    if left.equals(right):
        return left, None, None
    try:
        return left.join(right, how=how, return_indexers=True)
    except (NotImplementedError, TypeError, ValueError) as error:
        raise ValueError(f"the operands' labels cannot be joined ({error}): align them, or pass to_numpy()") from error


def _matched(labels: Any, index: Any, name: str) -> Picks:
    """Where `index` has each of `labels`, which must not change."""
    if labels.equals(index):
        return None
    joined, *both = _join(labels, index, "left")
    left, right = (np.arange(len(joined)) if picks is None else picks for picks in both)
    if len(joined) != len(labels) or not np.array_equal(np.unique(right), np.arange(len(index))) or (left < 0).any():
        raise ValueError(
            f"{name} must have the labels of the other operands, each once, but has {index[:5].tolist()} against "
            f"{labels[:5].tolist()} (at most 5 shown): reindex it, or pass to_numpy() to go by position"
        )
    return right[np.argsort(left)]


def _picked(array: np.ndarray, picks: Picks, axis: int) -> np.ndarray:
    if picks is None:
        return array
    if array.flags.f_contiguous and not array.flags.c_contiguous:  # keep the memory order
        return _picked(array.T, picks, -1 - axis).T
    if (picks < 0).any():  # -1 then picks a NaN at the end
        shape = list(array.shape)
        shape[axis] = 1
        gap = np.full(shape, np.nan, np.float64 if array.dtype.kind in "biu" else array.dtype)
        array = np.concatenate([array, gap], axis)
    return array.take(picks, axis)


def _line_up(call: Call, indices: list[int], operands: list[Any]) -> dict[int, Any]:
    """Replace these operands by arrays, as pandas' arithmetic lines them up. Gives the labels by negative axis."""
    labels: dict[int, Any] = {}
    for count, i in enumerate(indices):
        argument, operands[i] = call.operation.operands[i], numbers_of(operands[i])
        for d, index in enumerate(call.operands[i].axes, -operands[i].ndim):
            if d not in labels:
                labels[d] = index
            elif call.operation.reduces or call.out is not None:
                operands[i] = _picked(operands[i], _matched(labels[d], index, argument.name), d)
            else:
                is_unique, (labels[d], earlier, own) = labels[d].is_unique, _join(labels[d], index, "outer")
                if not is_unique and earlier is not None and operands[i].ndim < len(labels):
                    raise ValueError("a Series cannot be joined to columns with duplicate labels: make them unique")
                for k, picks in [(k, earlier) for k in indices[:count] if operands[k].ndim >= -d] + [(i, own)]:
                    if call.operation.operands[k].selects and picks is not None and (picks < 0).any():
                        raise refuse_gaps(call.operation.operands[k].name)
                    operands[k] = _picked(operands[k], picks, d)
    return labels


def _on_arrays(call: Call) -> tuple[Call, list[Any], list[Any]]:
    """The call on the arrays inside, the labels of its axes, and the operands that gave them."""
    refuse_layers(call)
    if isinstance(call.axis, str) and _is_labelled(call.operands[0]):
        call = call.replace(axis=AXES.get(call.axis, call.axis))
    arguments, operands, indices = call.operation.operands, list(call.operands), indices_of(call, _is_labelled)
    fitted = [i for i in indices if arguments[i].fits in ("along", "per line")]
    # A DataFrame leads, and a Series lines up with its columns.
    indices = sorted((i for i in indices if i not in fitted), key=lambda i: -operands[i].ndim)
    labels = _line_up(call, indices, operands)
    known = dict(labels)
    for i in fitted:  # weights, biases and scales
        operands[i] = numbers_of(operands[i])
        for own, (d, index) in enumerate(zip(fitted_axes(call, i), call.operands[i].axes, strict=False)):
            if d is not None and not _is_default(index):
                operands[i] = _picked(operands[i], _matched(known.setdefault(d, index), index, arguments[i].name), own)
    return call.replace(operands=operands), [labels[d] for d in sorted(labels)], [call.operands[i] for i in indices]


def describe(call: Call) -> Description:
    return _on_arrays(call)[0].describe()


def run(call: Call) -> Any:
    pandas, (call, labels, labelled) = sys.modules["pandas"], _on_arrays(call)
    result = call.run()
    if not labelled or call.out is not None or is_instance(plain(result), "dask.array", "Array"):
        return result
    if not call.keepdims:
        labels = [index for d, index in enumerate(labels) if d not in dropped_axes(call)]
    if not labels or result.shape != tuple(map(len, labels)):
        return result
    if result.ndim == 2:
        return pandas.DataFrame(result, *labels, copy=False)
    named = labelled[:1] if call.operation.reduces else labelled
    names = {other.name if other.ndim == 1 else None for other in named}
    return pandas.Series(result, *labels, name=names.pop() if len(names) == 1 else None, copy=False)
