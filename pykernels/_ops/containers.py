"""xarray, pandas and Dask objects: a call runs on the arrays inside, and its result is wrapped alike."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from .._arrays.foreign import as_array, is_instance
from .._arrays.quantized import QuantizedArray, QuantType
from .._errors import UnsupportedError
from .protocols import Probe, phantom

PANDAS_AXES = {"index": 0, "columns": 1}


def _is_xarray(value: object) -> bool:
    return is_instance(value, "xarray", "DataArray", "Dataset", "Variable")


def _is_pandas(value: object) -> bool:
    return is_instance(value, "pandas", "Series", "DataFrame")


def _is_dask(value: object) -> bool:
    return is_instance(value, "dask.array", "Array")


def is_container(value: object) -> bool:
    return _is_xarray(value) or _is_pandas(value) or _is_dask(value)


def _refuse_dataset(value: object) -> None:
    if is_instance(value, "xarray", "Dataset"):
        raise UnsupportedError("with an axis or out=, pass a DataArray, not a Dataset: use dataset.map")


def positional_axis(x: Any, axis: Any) -> Any:
    """`axis`, with xarray's and pandas' names as numbers."""
    if isinstance(axis, str) and _is_pandas(x):
        return PANDAS_AXES.get(axis, axis)
    if not _is_xarray(x):
        return axis
    _refuse_dataset(x)
    if isinstance(axis, tuple | list):
        return tuple(positional_axis(x, part) for part in axis)
    return x.get_axis_num(axis) if isinstance(axis, str) else axis


def bare(value: Any) -> Any:
    """The array inside a labelled one."""
    return value.data if _is_xarray(value) else value.to_numpy() if _is_pandas(value) else value


def common_shape(arrays: Sequence[Any]) -> tuple[int, ...]:
    """The shape that these broadcast to. xarray objects line up by name with the first that has the most axes."""
    if all(type(array) is np.ndarray and array.shape == arrays[0].shape for array in arrays):
        return arrays[0].shape if arrays else ()
    for array in arrays:
        _refuse_dataset(array)
    leader = max(arrays, key=np.ndim)
    shapes = [array.shape for array in arrays if array is leader or not (_is_xarray(array) and _is_xarray(leader))]
    return np.broadcast_shapes(*shapes) if len(set(shapes)) > 1 else leader.shape


class Call(NamedTuple):
    """All of a call but its operands. It pickles, so workers can be sent it."""

    operation: Any
    out: Any
    dtype: Any
    axis: Any
    squeezed: bool
    reduced: tuple[int, ...]

    @property
    def along_axis(self) -> bool:
        return self.operation.recipe.along_axis

    @property
    def dropped(self) -> tuple[int, ...]:
        """The axes that the result lacks, or has with length 1."""
        return self.reduced if self.operation.recipe.name == "logsumexp" else ()

    def __call__(self, operands: Sequence[Any]) -> Any:
        return self.operation(operands, self.out, self.dtype, self.axis, self.squeezed)


def _with_arrays(call: Call, operands: Sequence[Any], places: Sequence[int], *arrays: Any) -> Any:
    replaced = dict(zip(places, arrays, strict=True))
    return call([replaced.get(i, operand) for i, operand in enumerate(operands)])


def _taking(call: Call, operands: Sequence[Any], wanted: Callable[[Any], bool]) -> tuple[Any, list[Any]]:
    """`call` as a function of the wanted operands alone, and those. Along an axis, one with the most axes leads."""
    places = [i for i, operand in enumerate(operands) if wanted(operand)]
    if call.along_axis:
        places.sort(key=lambda i: -np.ndim(operands[i]))
    others = [None if i in places else operand for i, operand in enumerate(operands)]
    return partial(_with_arrays, call, others, places), [operands[i] for i in places]


def _plain(result: Any) -> Any:
    if isinstance(result, QuantizedArray | QuantType):
        raise UnsupportedError(
            "xarray, pandas and Dask objects cannot hold a quantized result: pass the NumPy array inside, "
            "or ask for a plain dtype"
        )
    return result


def _check_scales(call: Call, operands: Sequence[Any], dims: Sequence[Any]) -> None:
    for i in call.operation.recipe.line_operands:
        if i < len(operands) and _is_xarray(operands[i]):
            if varying := [dims[d] for d in call.reduced if operands[i].sizes.get(dims[d], 1) != 1]:
                raise ValueError(f"scale needs one value a row, but it varies along {varying[0]!r}")


def _on_xarray(call: Call, operands: Sequence[Any]) -> Any:
    xarray = sys.modules["xarray"]
    function, labelled = _taking(call, operands, _is_xarray)

    def labelled_result(join: str) -> Any:
        return xarray.apply_ufunc(
            lambda *arrays: _plain(function(*arrays)),
            *labelled, join=join, dataset_join=join, dask="allowed", keep_attrs=True,
        )  # fmt: skip

    if not call.along_axis and call.out is None:
        return labelled_result(xarray.get_options()["arithmetic_join"])
    for other in labelled:
        _refuse_dataset(other)
    x, dims = labelled[0], tuple(dict.fromkeys(name for other in labelled for name in other.dims))
    covers = x.ndim == max(map(np.ndim, operands))  # else a plain operand has axes that no name stands for
    if call.along_axis:
        if len(dims) > x.ndim:
            raise ValueError(f"along an axis, the other operands may only have the dimensions {x.dims}, not {dims}")
        _check_scales(call, operands, (None,) * (max(map(np.ndim, operands)) - x.ndim) + dims)
        if covers and call.out is None and not call.dropped:
            return labelled_result("exact")
    xarray.align(*(other for other in (*labelled, call.out) if hasattr(other, "coords")), join="exact", copy=False)
    if _is_xarray(call.out):
        _refuse_dataset(call.out)
        out = call.out.transpose(..., *(name for name in dims if name in call.out.dims))
        function, _ = _taking(call._replace(out=out), operands, _is_xarray)
    result = function(*(getattr(other, "variable", other).set_dims(dims).data for other in labelled))
    if call.out is not None or not covers:
        return result
    lines = _plain(result) if call.squeezed else _plain(result).squeeze(call.dropped)
    names = [dims[d] for d in call.dropped]
    return x.reduce(lambda *_, **__: lines, names, keep_attrs=True, keepdims=not call.squeezed)


def _on_pandas(call: Call, operands: Sequence[Any]) -> Any:
    pandas = sys.modules["pandas"]
    function, labelled = _taking(call, operands, _is_pandas)
    # As in pandas' own arithmetic: labels are joined, and a Series lines up with a DataFrame's columns.
    first = max(labelled, key=np.ndim)
    labels = list(first.axes)
    for other in labelled:
        for d, index in enumerate(other.axes, first.ndim - other.ndim):
            if labels[d].equals(index):
                continue
            if not call.along_axis and call.out is None:
                labels[d] = labels[d].union(index)
            elif len(unshared := labels[d].symmetric_difference(index)):
                raise ValueError(f"with an axis or out=, labels must be the same, but an operand lacks {unshared[0]!r}")
    arrays = []
    for other in labelled:
        for d, index in enumerate(labels[first.ndim - other.ndim :]):
            other = other if other.axes[d].equals(index) else other.reindex(index, axis=d)
        arrays.append(other.to_numpy())
    result = function(*arrays)
    if call.out is not None or _is_dask(_plain(result)):
        return result
    if call.squeezed:
        labels = [index for d, index in enumerate(labels) if d not in call.dropped]
    if not labels or result.shape != tuple(map(len, labels)):
        return result
    if result.ndim == 2:
        return pandas.DataFrame(result, *labels, copy=False)
    names = {other.name if other.ndim == 1 else None for other in ([first] if call.along_axis else labelled)}
    return pandas.Series(result, *labels, name=names.pop() if len(names) == 1 else None, copy=False)


def _whole_lines(array: Any, axes: Sequence[int], reduced: Sequence[int]) -> Any:
    """`array`, whose axes are `axes` of the result, with one chunk along those that are reduced."""
    if all(array.numblocks[own] == 1 for own, d in enumerate(axes) if d in reduced):
        return array
    chunks = {own: -1 if d in reduced else "auto" for own, d in enumerate(axes)}
    size = array.dtype.itemsize * math.prod(array.chunksize)  # chunks grow no larger than they must
    if math.isnan(size):
        raise ValueError("an operation along an axis needs known chunk sizes: call x.compute_chunk_sizes() first")
    return array.rechunk(chunks, block_size_limit=max(size, 1))


def _on_dask(call: Call, operands: Sequence[Any]) -> Any:
    da = sys.modules["dask.array"]
    if call.out is not None:
        raise UnsupportedError("a Dask array gives a lazy result, so out= cannot be used: use dask.array.store")
    if any(isinstance(operand, QuantizedArray) for operand in operands):
        raise UnsupportedError("a QuantizedArray cannot be combined with a Dask array: dequantize it first")
    operands = [
        operand if operand is None or type(operand) in (int, float) or _is_dask(operand) else as_array(operand)
        for operand in operands
    ]
    known = [phantom(tuple(1 if n != n else n for n in x.shape), x.dtype) if _is_dask(x) else x for x in operands]
    on_block = call._replace(squeezed=False)
    shape, dtype, *_ = on_block._replace(out=Probe())(known)
    function, arrays = _taking(on_block, operands, lambda x: _is_dask(x) or np.ndim(x) > 0)
    indexed = []
    for array in map(da.asarray, arrays):
        axes = tuple(range(len(shape) - array.ndim, len(shape)))
        indexed += [_whole_lines(array, axes, call.reduced), axes]
    result = da.blockwise(
        function, tuple(range(len(shape))), *indexed, token=call.operation.recipe.name,
        adjust_chunks=dict.fromkeys(call.dropped, 1), meta=np.empty((0,) * len(shape), _plain(dtype)),
    )  # fmt: skip
    return result.squeeze(call.dropped) if call.squeezed else result


def call_on_containers(operation: Any, operands: Sequence[Any], out: Any, dtype: Any, axis: Any, squeezed: bool) -> Any:
    reduced: tuple[int, ...] = ()
    if operation.recipe.along_axis:
        for operand in operands:
            _refuse_dataset(operand)
        ndim = max(map(np.ndim, operands))
        every = axis is None or not ndim and axis in (0, -1)
        reduced = tuple(range(ndim)) if every else normalize_axis_tuple(axis, ndim)
    call = Call(operation, out, dtype, axis, squeezed, reduced)
    run = _on_xarray if any(map(_is_xarray, operands)) else _on_pandas if any(map(_is_pandas, operands)) else _on_dask
    result = run(call, operands)
    return result if out is None else out
