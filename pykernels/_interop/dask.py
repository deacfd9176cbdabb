"""Dask arrays. The result is lazy: a call on each block, with the shape and type that resolving gives."""

import math
import operator
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import accumulate, pairwise
from typing import Any, cast

import numpy as np
from numpy.typing import DTypeLike

from .._arrays.foreign import as_array, is_subclass
from .._arrays.quantized import QuantizedArray
from .._arrays.spec import Spec
from .._call.arguments import Argument, Shape
from .._call.call import Call, Description
from .._errors import UnsupportedError
from .._ops.layer import Layer
from .._ops.registry import FUNCTIONS
from .._ops.windows import Windowed
from .._weights.packed_weights import pack
from .containers import dropped_axes, plain, reduced_axes, taking
from .line_parts import OnParts


def takes(kind: type) -> bool:
    return is_subclass(kind, "dask.array", "Array")


def _require_known_sizes(call: Call, purpose: str) -> None:
    if any(takes(type(x)) and math.isnan(x.size) for x in call.operands):
        raise ValueError(f"{purpose} needs known chunk sizes: call x.compute_chunk_sizes() first")


def describe(call: Call) -> Description:
    _require_known_sizes(call, "a plan")
    return _described(call)


def _described(call: Call) -> Description:
    return call.replace(operands=[Spec._like(x) if takes(type(x)) else x for x in call.operands]).describe()


def _whole_lines(array: Any, reduced: Sequence[int]) -> Any:
    """`array` with one chunk along these axes, which count from the end. Its chunks grow no larger than they must."""
    chunks = {d: -1 if d - array.ndim in reduced else "auto" for d in range(array.ndim)}
    return array.rechunk(chunks, block_size_limit=max(array.dtype.itemsize * math.prod(array.chunksize), 1))


def _blockwise(call: Call, dtype: DTypeLike, collapsed: Sequence[int] = (), paired: bool = False) -> Any:
    """`call` on each block. The `collapsed` axes get one entry a block; `paired` results share a further axis."""
    da, indices = sys.modules["dask.array"], [i for i, x in enumerate(call.operands) if takes(type(x))]
    axes = tuple(range(max(call.operands[i].ndim for i in indices)))
    indexed = [part for i in indices for part in (call.operands[i], axes[len(axes) - call.operands[i].ndim :])]
    function, pair = taking(call, indices), {len(axes): 2} if paired else {}
    return da.blockwise(
        partial(_stacked, function) if paired else function, (*axes, *pair), *indexed, token=call.operation.name,
        adjust_chunks=dict.fromkeys(collapsed, 1), new_axes=pair, meta=np.empty((0,) * (len(axes) + paired), dtype),
    )  # fmt: skip


def _stacked(function: Callable[..., Any], *blocks: np.ndarray) -> np.ndarray:
    return np.stack(function(*blocks), -1)


def _merged(kind: str, parts: np.ndarray, axis: tuple[int, ...], keepdims: bool) -> np.ndarray:
    """A node of the tree: `kind` is a reduction, or the name of a function that merges its own results."""
    with np.errstate(all="ignore"):
        function = np.max if kind == "max" else np.sum if kind in ("sum", "sums") else FUNCTIONS[kind]
        return function(parts.astype(np.float64), axis=axis, keepdims=keepdims)


def _tree(kind: str, parts: Any, axes: tuple[int, ...]) -> Any:
    merge, meta = partial(_merged, kind), np.empty((0,) * parts.ndim)
    return sys.modules["dask.array"].reduction(parts, merge, merge, axes, True, np.float64, meta=meta)


def _by_totals(call: Call, dtype: np.dtype, length: int) -> Any:
    """A pass and a tree for each reduction."""
    whole, axes = call.operation, reduced_axes(call)
    totals: list[Any] = []
    first = OnParts(whole, dtype.name, length, [], False)
    _described(call.replace(operation=first, dtype=None))
    for count, kind in enumerate(first.reductions):
        operation = OnParts(whole, dtype.name, length, first.reductions[:count], False)
        on_parts = call.replace(operation=operation, operands=[*call.operands, *totals], dtype=None)
        merged = _tree(kind, _blockwise(on_parts, np.float64, axes, paired=True), axes)
        totals += [merged[..., k] for k in range(2 if kind == "sums" else 1)]
    last = OnParts(whole, dtype.name, length, first.reductions, True)
    result = _blockwise(call.replace(operation=last, operands=[*call.operands, *totals], dtype=None), dtype.name)
    return result.astype(dtype)  # the byte order


def _along_axes(call: Call, shape: tuple[int, ...], dtype: np.dtype) -> Any:
    axes, arrays = reduced_axes(call), [x for x in call.operands if takes(type(x))]
    dropped, ndim = dropped_axes(call), len(shape)
    split = [x for x in arrays if any(x.numblocks[d - ndim] > 1 for d in axes if ndim - d <= x.ndim)]
    if not split:
        return _blockwise(call, dtype, dropped)
    if kind := getattr(call.operation, "merges_by", ""):
        wide = "float64" in (dtype.name, _described(call.replace(dtype=None)).dtypes[0]) or dtype.kind in "iu"
        part_type = np.float64 if wide else np.float32
        merged = _tree(kind, _blockwise(call.replace(dtype=part_type), part_type, axes), axes)
        return FUNCTIONS["cast"](merged, dtype)
    _require_known_sizes(call, "an operation along an axis")
    sizes = [math.prod(x.chunksize) for x in split]
    length, operands = math.prod(shape[d] for d in axes), zip(call.operation.operands, call.operands, strict=True)
    # Limits count from the start of a line, and only short lines have them.
    if length > max(sizes) and not any(argument.fits == "made per line" and x is not None for argument, x in operands):
        return _by_totals(call, dtype, length)
    from_end = [d - ndim for d in axes]
    whole = [_whole_lines(x, from_end) if any(x is each for each in split) else x for x in call.operands]
    return _blockwise(call.replace(operands=whole), dtype, dropped)


def _plain_operand(operand: Any) -> Any:
    """The result must not see later changes to it. Dask copies the arrays that it wraps, which are those with axes."""
    if isinstance(operand, QuantizedArray):
        raise UnsupportedError("a QuantizedArray cannot be combined with a Dask array: dequantize it first")
    if operand is None or type(operand) in (int, float) or takes(type(operand)):
        return operand
    array = as_array(operand)
    return array if array.ndim else array.copy()


def _layer_operand(argument: Argument, operand: Any) -> Any:
    if argument.takes != "weights":
        is_shared = argument.fits == "along" or argument.fits == "broadcast" and getattr(operand, "ndim", 0) < 2
        if is_shared and isinstance(operand, QuantizedArray):
            return QuantizedArray(operand.data.copy(), operand.dtype)
        return _plain_operand(operand)
    if takes(type(operand)):
        raise UnsupportedError("a layer takes no Dask weights: compute them, and pack them once")
    return pack(operand)


@lru_cache(64)
def _with_settings(layer: Layer, **changes: object) -> Layer:
    return type(layer)(**layer.settings | changes)


def _in_parts(call: Call, layer: Windowed, shapes: Sequence[Shape]) -> Any:
    """A call for each chunk along the first spatial axis that is cut, on what its windows reach; or None."""
    (x, *others), window = call.operands, layer.window_of(*shapes)
    axes = layer.spatial_axes(x.shape, len(window))
    cut = [index for index, d in enumerate(axes) if takes(type(x)) and x.numblocks[d] > 1 and x.shape[d]]
    if not cut:
        return None
    axis, slides, parts = axes[cut[0]] - x.ndim, layer.slides(x.shape, window), []
    ends = {end * slides[cut[0]].outputs // x.shape[axis] for end in accumulate(x.chunks[axis], initial=0)}

    def sliced(array: Any, entries: slice) -> Any:
        return array[(..., entries, *[slice(None)] * (-1 - axis))]

    for first, stop in pairwise(sorted(ends)):
        entries, changes = layer.part(slides, cut[0], first, stop)
        rest = [
            sliced(each, slice(first, stop)) if getattr(each, "ndim", 0) >= -axis and each.shape[axis] > 1 else each
            for each in others
        ]
        operands = [sliced(x, entries).rechunk({axis: -1}), *rest]
        parts.append(_layer(call.replace(operation=_with_settings(layer, **changes), operands=operands)))
    return sys.modules["dask.array"].concatenate(parts, axis)


def _layer(call: Call) -> Any:
    """Each block holds the layer's uncut axes whole, and the other axes broadcast."""
    da, layer = sys.modules["dask.array"], cast(Layer, call.operation)
    call = call.replace(operands=list(map(_layer_operand, layer.operands, call.operands)))
    shapes = [getattr(x, "shape", ()) for x in call.operands[: layer.accumulator]]
    uncut = layer.uncut_axes(*shapes) if shapes[0] else ()  # resolving refuses an operand without axes
    for argument, own in zip(layer.operands, shapes, strict=False):
        if any(math.isnan(own[d]) for d in uncut if -d <= len(own)):
            raise ValueError(f"{argument.name} needs known chunk sizes: call compute_chunk_sizes() first")
    call = call.lined_up()
    (shape, *_), dtypes, *_ = _described(call)
    if isinstance(layer, Windowed) and (in_parts := _in_parts(call, layer, shapes)) is not None:
        return in_parts
    indices, indexed = [i for i, x in enumerate(call.operands) if hasattr(x, "shape")], []
    for i in indices:
        x = call.operands[i]
        if not (takes(type(x)) or isinstance(x, np.ndarray)):
            indexed += [sys.modules["dask"].delayed(x, pure=True), None]  # one entry of the graph, for all blocks
            continue
        own = [d for d in uncut if -d <= x.ndim]
        labels = [f"{d} of {i}" if d in own else str(d) for d in range(-x.ndim, 0)]
        indexed += [da.asarray(x).rechunk(dict.fromkeys(own, -1)), labels]
    metas = [np.empty((0,) * len(shape), plain(dtype)) for dtype in dtypes]
    blocks = da.blockwise(
        taking(call, indices), list(map(str, range(-len(shape), 0))), *indexed, concatenate=True, token=layer.name,
        new_axes={str(d): shape[d] for d in uncut}, meta=metas[0],
    )  # fmt: skip
    if len(metas) == 1:
        return blocks
    return tuple(blocks.map_blocks(operator.itemgetter(k), meta=meta) for k, meta in enumerate(metas))


def run(call: Call) -> Any:
    da = sys.modules["dask.array"]
    if call.out is not None:
        raise UnsupportedError("a Dask array gives a lazy result, so out= cannot be used: use dask.array.store")
    if call.operation.accumulator >= 0:
        return _layer(call)
    if isinstance(call.axis, list):
        call = call.replace(axis=tuple(call.axis))  # the caller may change a list
    operands = list(map(_plain_operand, call.operands))
    for argument, x in zip(call.operation.operands, operands, strict=True):
        if argument.maker or argument.fits == "per line" and np.ndim(x):
            _require_known_sizes(call, "causal=True" if argument.maker else argument.name)
    try:
        lined_up = call.replace(operands=operands, keepdims=True).lined_up()
    except ValueError:
        _require_known_sizes(call, "lining these operands up")
        raise
    (shape,), (dtype,), *_ = _described(lined_up)
    lined_up = lined_up.replace(operands=[da.asarray(x) if np.ndim(x) else x for x in lined_up.operands])
    if not call.operation.reduces:
        return _blockwise(lined_up, plain(dtype))
    result = _along_axes(lined_up, shape, plain(dtype))
    return result if call.keepdims else result.squeeze(dropped_axes(lined_up))
