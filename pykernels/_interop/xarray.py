"""xarray's objects. Operands line up by their dimensions' names, and `axis` may be a name."""

import sys
from typing import Any

import numpy as np

from .._arrays.foreign import as_array, is_instance, is_subclass
from .._call.call import Call, Description
from .._errors import UnsupportedError
from .containers import (
    anchors_of,
    dropped_axes,
    fitted_axes,
    indices_of,
    plain,
    reduced_axes,
    refuse_gaps,
    refuse_layers,
    taking,
)


def takes(kind: type) -> bool:
    return is_subclass(kind, "xarray", "DataArray", "Dataset", "Variable")


def _is_labelled(value: object) -> bool:
    return takes(type(value))


def _refuse_datasets(*values: object) -> None:
    if any(is_instance(value, "xarray", "Dataset") for value in values):
        raise UnsupportedError("with an axis or out=, pass a DataArray, not a Dataset: use dataset.map")


def _reordered(weight: Any, x: Any, dim: object, name: str) -> Any:
    """`weight` with x's coordinates along `dim`, where both have some."""
    wanted, given = (getattr(each, "indexes", {}).get(dim) for each in (x, weight))
    if wanted is None or given is None:
        return weight
    if given.nlevels == 1 or given.names == wanted.names:
        if given.equals(wanted):
            return weight
        if given.is_unique and np.array_equal(np.sort(picks := given.get_indexer(wanted)), np.arange(len(given))):
            return weight.isel({dim: picks})
    raise ValueError(f"{name} has other coordinates along {dim!r}: align it, or pass its .data to go by position")


def _weight_at(call: Call, index: int) -> Any:
    """The array inside a weight or bias, lined up with the axes that it runs along."""
    weight, arguments = call.operands[index], call.operation.operands
    name, axes = arguments[index].name, [d for d in fitted_axes(call, index) if d is not None]
    x = max(filter(_is_labelled, anchors_of(call, index)), key=np.ndim, default=None)
    if x is not None and axes and -min(axes) <= x.ndim:
        dims = tuple(x.dims[d] for d in axes)
    else:  # beside a plain array, a bias still lines up with the weight
        along = zip(arguments, call.operands, strict=True)
        x = next(each for argument, each in along if argument.fits == "along" and _is_labelled(each))
        dims = x.dims
    if set(weight.dims) == set(dims):
        for dim in dims:
            weight = _reordered(weight, x, dim, name)
        return weight.transpose(*dims).data
    if axes and (set(weight.dims) & set(x.dims) or getattr(weight, "indexes", None)):
        raise ValueError(
            f"{name} has the dimensions {weight.dims}, but must run along {dims}: rename them, or pass its .data "
            "to go by position"
        )
    return weight.data


def _memory_of(out: Any, dims: tuple[object, ...]) -> np.ndarray:
    """The array inside `out`, with these dimensions last."""
    memory, shared = as_array(out, writable=True), [out.dims.index(name) for name in dims if name in out.dims]
    return memory.transpose([d for d in range(out.ndim) if d not in shared] + shared)


def _positional(call: Call) -> Call:
    """With the axes as numbers, and weights and biases as the arrays inside."""
    refuse_layers(call)
    x, axis, arguments = call.operands[0], call.axis, call.operation.operands
    if call.operation.reduces or call.out is not None or any(argument.fits != "broadcast" for argument in arguments):
        _refuse_datasets(*call.operands, call.out)
    if _is_labelled(x):
        numbers = [
            x.get_axis_num(part) if isinstance(part, str) else part
            for part in (axis if isinstance(axis, tuple | list) else [axis])
        ]
        axis = tuple(numbers) if isinstance(axis, tuple | list) else numbers[0]
    call = call.replace(axis=axis)
    weights = [i for i in indices_of(call, _is_labelled) if arguments[i].fits == "along"]
    return call.replace(operands=[_weight_at(call, i) if i in weights else x for i, x in enumerate(call.operands)])


def _inside(labelled: Any, dims: tuple[object, ...]) -> Any:
    """Its array, with an axis for each of these dimensions."""
    return sys.modules["xarray"].Variable(labelled.dims, labelled.data).set_dims(dims).data


def _join_of(call: Call) -> str:
    """How coordinates that differ are joined."""
    is_exact = call.operation.reduces or call.out is not None
    return "exact" if is_exact else sys.modules["xarray"].get_options()["arithmetic_join"]


def _refuse_gaps(call: Call, indices: list[int]) -> None:
    """The join fills gaps with NaN, which a condition would take for true."""
    xarray, join = sys.modules["xarray"], _join_of(call)
    with_coords = [i for i in indices if hasattr(call.operands[i], "coords")]
    selectors = [i for i in with_coords if call.operation.operands[i].selects]
    if not selectors or join not in ("outer", "left", "right"):
        return
    joined = xarray.align(*(call.operands[i].coords.to_dataset() for i in with_coords), join=join, copy=False)[0]
    datasets = [call.operands[i] for i in indices if is_instance(call.operands[i], "xarray", "Dataset")]
    giving_variables = {"outer": datasets, "left": datasets[:1], "right": datasets[-1:]}[join]
    variables = {name for dataset in giving_variables for name in dataset.data_vars}
    for i in selectors:
        selector, name = call.operands[i], call.operation.operands[i].name
        if any(not joined.indexes[key].isin(index).all() for key, index in selector.indexes.items()):
            raise refuse_gaps(name)
        if is_instance(selector, "xarray", "Dataset") and (lacking := variables - set(selector.data_vars)):
            raise ValueError(f"{name} lacks the variables {sorted(map(str, lacking))} that others have: add them")


def describe(call: Call) -> Description:
    _refuse_datasets(*call.operands)
    xarray, call = sys.modules["xarray"], _positional(call)
    indices, operands = indices_of(call, _is_labelled), list(call.operands)
    dims = tuple(dict.fromkeys(name for i in indices for name in operands[i].dims))
    _refuse_gaps(call, indices)
    join = _join_of(call)
    with_coords = [i for i in indices if hasattr(operands[i], "coords")]
    aligned = dict(
        zip(with_coords, xarray.align(*(operands[i] for i in with_coords), join=join, copy=False), strict=True)
    )
    for i in indices:
        operands[i] = _inside(aligned.get(i, operands[i]), dims)
    return call.replace(operands=operands).describe()


def _check_scales(call: Call, dims: tuple[object, ...]) -> None:
    for argument, operand in zip(call.operation.operands, call.operands, strict=True):
        if argument.fits == "per line" and _is_labelled(operand):
            if varying := [dims[d] for d in reduced_axes(call) if operand.sizes.get(dims[d], 1) != 1]:
                raise ValueError(f"{argument.name} needs one value a row, but it varies along {varying[0]!r}")


def run(call: Call) -> Any:
    xarray, call = sys.modules["xarray"], _positional(call)
    indices = indices_of(call, _is_labelled)
    labelled = [call.operands[i] for i in indices]

    def labelled_result() -> Any:
        _refuse_gaps(call, indices)
        join = _join_of(call)
        return xarray.apply_ufunc(
            lambda *arrays: plain(taking(call, indices)(*arrays)),
            *labelled, join=join, dataset_join=join, dataset_fill_value=np.nan, dask="allowed", keep_attrs=True,
        )  # fmt: skip

    if not labelled:
        return call.run()
    if not call.operation.reduces and call.out is None:
        return labelled_result()
    x, dims = labelled[0], tuple(dict.fromkeys(name for other in labelled for name in other.dims))
    unnamed = max(map(np.ndim, call.operands)) - x.ndim  # axes that only a plain operand has
    dropped = dropped_axes(call)
    if call.operation.reduces:
        if len(dims) > x.ndim:
            raise ValueError(f"along an axis, the other operands may only have the dimensions {x.dims}, not {dims}")
        _check_scales(call, (None,) * unnamed + dims)
        if not unnamed and call.out is None and not dropped:
            return labelled_result()
    out = call.out
    xarray.align(*(other for other in (*labelled, out) if hasattr(other, "coords")), join="exact", copy=False)
    # Before `out` is looked at: `.data` brings a cached file into memory, where it can then change in place.
    arrays = [_inside(other, dims) for other in labelled]
    if _is_labelled(out):
        needed = [name for d, name in enumerate(dims, unnamed) if d not in dropped]
        if set(needed) - set(out.dims) and getattr(out, "indexes", None):
            raise ValueError(f"out has the dimensions {out.dims}, but the result has {tuple(needed)}: rename them")
        call = call.replace(out=_memory_of(out, dims))
    result = taking(call, indices)(*arrays)
    if out is not None or unnamed:
        return result if out is None else out
    lines = plain(result).squeeze(dropped) if call.keepdims else plain(result)
    return x.reduce(lambda *_, **__: lines, [dims[d] for d in dropped], keep_attrs=True, keepdims=call.keepdims)
