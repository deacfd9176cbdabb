"""xarray, pandas and Dask objects: a call runs on the arrays inside, and its result is wrapped alike."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from .._arrays.foreign import as_array, is_instance
from .._arrays.quantized import QuantizedArray, QuantType
from .._errors import UnsupportedError
from .protocols import Probe, phantom


def _is_xarray(value: object) -> bool:
    return is_instance(value, "xarray", "DataArray", "Dataset", "Variable")


def _is_pandas(value: object) -> bool:
    return is_instance(value, "pandas", "Series", "DataFrame")


def _is_dask(value: object) -> bool:
    return is_instance(value, "dask.array", "Array")


def is_container(value: object) -> bool:
    return _is_xarray(value) or _is_pandas(value) or _is_dask(value)


def positional_axis(x: Any, axis: Any) -> Any:
    """`axis`, with xarray's dimension names as numbers."""
    if not _is_xarray(x):
        return axis
    if not hasattr(x, "get_axis_num"):
        raise UnsupportedError("an operation along an axis takes a DataArray, not a Dataset: use dataset.map")
    if isinstance(axis, tuple | list):
        return tuple(positional_axis(x, part) for part in axis)
    return x.get_axis_num(axis) if isinstance(axis, str) else axis


def bare(value: Any) -> Any:
    """The array inside a labelled one."""
    return value.data if _is_xarray(value) else value.to_numpy() if _is_pandas(value) else value


def _with_arrays(run: Callable[..., Any], operands: Sequence[Any], places: Sequence[int], *arrays: Any) -> Any:
    replaced = dict(zip(places, arrays, strict=True))
    return run([replaced.get(i, operand) for i, operand in enumerate(operands)])


def _taking(run: Callable[..., Any], operands: Sequence[Any], wanted: Callable[[Any], bool]) -> tuple[Any, list[Any]]:
    """The wanted operands, and `run` as a function of those alone. It pickles, so workers can be sent it."""
    places = [i for i, operand in enumerate(operands) if wanted(operand)]
    others = [None if i in places else operand for i, operand in enumerate(operands)]
    return partial(_with_arrays, run, others, places), [operands[i] for i in places]


def _plain(result: Any) -> Any:
    if isinstance(result, QuantizedArray | QuantType):
        raise UnsupportedError(
            "xarray, pandas and Dask objects cannot hold a quantized result: pass the NumPy array inside, "
            "or ask for a plain dtype"
        )
    return result


def _on_xarray(run: Callable[..., Any], operands: Sequence[Any], dropped: Sequence[int]) -> Any:
    function, labelled = _taking(run, operands, _is_xarray)
    if not dropped:
        return sys.modules["xarray"].apply_ufunc(
            lambda *arrays: _plain(function(*arrays)), *labelled, dask="allowed", keep_attrs=True
        )
    x = labelled[0]
    if x is not operands[0]:
        return function(*map(bare, labelled))
    sys.modules["xarray"].align(*(other for other in labelled if hasattr(other, "coords")), join="exact", copy=False)
    result = _plain(function(*(getattr(other, "variable", other).set_dims(x.dims).data for other in labelled)))
    return x.reduce(lambda *_, **__: result, [x.dims[d] for d in dropped], keep_attrs=True, keepdims=result.ndim == x.ndim)


def _on_pandas(run: Callable[..., Any], operands: Sequence[Any], dropped: Sequence[int]) -> Any:
    pandas = sys.modules["pandas"]
    function, labelled = _taking(run, operands, _is_pandas)
    # As in pandas' own arithmetic: labels are joined, and a Series lines up with a DataFrame's columns.
    first = max(labelled, key=lambda other: other.ndim)
    labels = list(first.axes)
    for other in labelled:
        for d, index in enumerate(other.axes, first.ndim - other.ndim):
            labels[d] = labels[d] if labels[d].equals(index) else labels[d].union(index)
    arrays = []
    for other in labelled:
        for d, index in enumerate(labels[first.ndim - other.ndim :]):
            other = other if other.axes[d].equals(index) else other.reindex(index, axis=d)
        arrays.append(other.to_numpy())
    result = _plain(function(*arrays))
    if result.ndim < len(labels):
        labels = [index for d, index in enumerate(labels) if d not in dropped]
    if not labels or result.shape != tuple(map(len, labels)):
        return result
    if result.ndim == 1:
        return pandas.Series(result, *labels, name=first.name if first.ndim == 1 else None, copy=False)
    return pandas.DataFrame(result, *labels, copy=False)


def _on_dask(run: partial[Any], operands: Sequence[Any], reduced: Sequence[int]) -> Any:
    da = sys.modules["dask.array"]
    if any(isinstance(operand, QuantizedArray) for operand in operands):
        raise UnsupportedError("a QuantizedArray cannot be combined with a Dask array: dequantize it first")
    operands = [
        operand if operand is None or type(operand) in (int, float) or _is_dask(operand) else as_array(operand)
        for operand in operands
    ]
    known = [phantom(tuple(1 if n != n else n for n in x.shape), x.dtype) if _is_dask(x) else x for x in operands]
    shape, dtype, *_ = run(known, out=Probe(), squeezed=False)
    ndim = len(shape)
    function, arrays = _taking(partial(run, squeezed=False), operands, lambda x: _is_dask(x) or np.ndim(x) > 0)
    indexed = []
    for array in map(da.asarray, arrays):
        axes = range(ndim - array.ndim, ndim)
        if any(array.numblocks[own] > 1 for own, d in enumerate(axes) if d in reduced):
            limit = max(array.dtype.itemsize * np.prod(array.chunksize), 1)  # chunks grow no larger than they must
            array = array.rechunk({own: -1 if d in reduced else "auto" for own, d in enumerate(axes)}, block_size_limit=limit)
        indexed += [array, tuple(axes)]
    sizes = {d: shape[d] for d in reduced}
    result = da.blockwise(
        function, tuple(range(ndim)), *indexed, adjust_chunks=sizes, meta=np.empty((0,) * ndim, _plain(dtype))
    )
    return result.squeeze(tuple(reduced)) if run.keywords["squeezed"] else result


def call_on_containers(operation: Any, operands: Sequence[Any], out: Any, dtype: Any, axis: Any, squeezed: bool) -> Any:
    run = partial(operation, dtype=dtype, axis=axis, squeezed=squeezed)
    reduced: Sequence[int] = ()
    if operation.recipe.along_axis:
        ndim = max(getattr(operand, "ndim", 0) for operand in operands)
        reduced = range(ndim) if axis is None else normalize_axis_tuple(axis, ndim)
    dropped = reduced if operation.recipe.name == "logsumexp" else ()
    if out is not None:
        if any(_is_dask(bare(operand)) for operand in operands):
            raise UnsupportedError("a Dask array gives a lazy result, so out= cannot be used: use dask.array.store")
        run = partial(_into, run, out)
    if any(map(_is_xarray, operands)):
        result = _on_xarray(run, operands, dropped)
    elif any(map(_is_pandas, operands)):
        result = _on_pandas(run, operands, dropped)
    else:
        result = _on_dask(run, operands, reduced)
    return result if out is None else out


def _into(run: Callable[..., Any], out: Any, operands: Sequence[Any]) -> np.ndarray:
    out = out.data if _is_xarray(out) else out
    run(operands, out=out)
    return out.data if isinstance(out, QuantizedArray) else as_array(out, True)
