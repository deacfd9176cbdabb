"""The functions with which the scripts make their operands."""

from __future__ import annotations

from importlib import import_module
from typing import Any

import ml_dtypes
import numpy as np

import pykernels as pk

from .drafts import FLOATS, Shape

CANARY, MARGIN = 0xA5, 64

# These are the arrays of the running script, each writable and with all the bytes around it.
made: list[tuple[np.ndarray, np.ndarray]] = []


def _floats(rng: np.random.Generator, shape: Shape, dtype: np.dtype, values: str) -> np.ndarray:
    x, info = rng.normal(0, 1.5, shape), ml_dtypes.finfo(dtype)
    if values == "special":
        odd = [np.nan, np.inf, -np.inf, 0.0, -0.0, float(info.smallest_subnormal), float(info.tiny), float(info.max)]
        return np.where(rng.random(shape) < rng.choice([0.005, 0.2]), rng.choice(odd, shape), x)
    if values == "wide":
        return x * 2.0 ** (rng.uniform(-1, 0.7, shape) * min(info.maxexp, 140))
    if values in ("mask", "padding"):
        return np.where(_kept(rng, shape, values), x, -np.inf)
    return x.round() if values == "ties" else x


def _kept(rng: np.random.Generator, shape: Shape, values: str) -> np.ndarray:
    """Padding drops the end of each row, so that whole blocks of keys can be skipped."""
    if values == "padding" and shape:
        return np.arange(shape[-1]) < rng.integers(0, shape[-1] + 1, (*shape[:-1], 1))
    return np.asarray(rng.random(shape) < 0.7)


def _integers(rng: np.random.Generator, shape: Shape, dtype: np.dtype, values: str) -> np.ndarray:
    if dtype.kind == "b" or values in ("mask", "padding"):
        return _kept(rng, shape, values)
    info = np.iinfo(dtype)
    if values == "halfway":
        # These lie next to a tie of float32 or bfloat16, where rounding through float64 first gives another result.
        top = info.bits - 2
        return 2**top + 2 ** (top - rng.choice([8, 24], shape)) * rng.choice([1, 3], shape) + rng.integers(-1, 2, shape)
    low, high = (info.min, info.max) if values in ("full", "special") else (max(info.min, -9), 9)
    return rng.integers(low, high, shape, dtype, endpoint=True)


def _placed(shape: Shape, dtype: np.dtype, layout: str) -> np.ndarray:
    order = list(range(len(shape)))
    orders = {
        "fortran": order[::-1],
        "rotated": order[1:] + order[:1],
        "heads": order[:-3] + order[-3:-1][::-1] + order[-1:],
    }
    strides, step = (
        [0] * len(shape),
        {"strided": 2 * dtype.itemsize, "field": dtype.itemsize + 1}.get(layout, dtype.itemsize),
    )
    for axis in reversed(orders.get(layout, order)):
        strides[axis], step = step, step * (max(shape[axis], 1) + 3 * (layout == "padded"))
    memory = np.full(step + 2 * MARGIN, CANARY, np.uint8)
    if layout == "swapped" and dtype.name != "bfloat16":
        dtype = dtype.newbyteorder()
    view = np.ndarray(shape, dtype, memory, MARGIN + (layout == "unaligned"), strides)
    made.append((view, memory))
    return np.flip(view) if layout == "reversed" and shape else view[...]


def array(shape: Shape, name: str, values: str, layout: str, seed: int) -> np.ndarray:
    rng, dtype = np.random.default_rng(seed), np.dtype(name)
    own = tuple(min(n, 1) if layout == "broadcast" and rng.random() < 0.5 else n for n in shape)
    view = _placed(own, dtype, layout)
    with np.errstate(all="ignore"):
        view[...] = (_floats if name in FLOATS or dtype.kind == "c" else _integers)(rng, own, dtype, values)
    view.flags.writeable = layout != "readonly"
    return np.broadcast_to(view, shape) if layout == "broadcast" else view


def per_channel(storage: str, scale: float, zero: int, channels: int, axis: int) -> pk.QuantType:
    steps = np.arange(channels)
    return pk.QuantType(storage, scale * (1 + steps % 7 / 3), zero + steps % 3 * bool(zero), axis)


def tensor(x: np.ndarray) -> Any:
    torch = import_module("torch")
    return (
        torch.from_numpy(x.view(np.int16)).view(torch.bfloat16) if x.dtype.name == "bfloat16" else torch.from_numpy(x)
    )


def listed(x: np.ndarray) -> Any:
    return x.tolist()


def lazy(x: np.ndarray) -> Any:
    """Its first and last axes have two chunks."""
    chunks = [max(-(-n // 2) if d in (0, x.ndim - 1) else n, 1) for d, n in enumerate(x.shape)]
    return import_module("dask.array").from_array(x, tuple(chunks), name=False)


def labelled(x: np.ndarray) -> Any:
    return import_module("xarray").DataArray(x, name="scores")


def frame(x: np.ndarray) -> Any:
    pandas = import_module("pandas")
    return pandas.DataFrame(x) if x.ndim == 2 else pandas.Series(x.ravel())


def masked(x: np.ndarray) -> Any:
    return np.ma.masked_array(x, np.zeros(x.shape, bool))
