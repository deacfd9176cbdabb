"""Other layouts of a convolution's weights. Each is made at the first call that needs it, and kept with the weights."""

from collections.abc import Callable
from functools import wraps
from math import prod
from typing import Any, TypeVar

import numpy as np

from .._arrays.quant_type import QuantType
from .._arrays.quantized import QuantizedArray
from .._arrays.types import FLOATS
from .._drivers.gemm import STRIP_OUTPUTS as STRIP
from .packed_weights import PackedWeights
from .panels import PANEL_OUTPUTS, TABLE

Layout = TypeVar("Layout")
Taps = tuple[tuple[int, ...], ...]  # the chosen ones along each axis of the window


def _kept(make: Callable[..., Layout]) -> Callable[..., Layout]:
    @wraps(make)
    def kept(weights: PackedWeights, *settings: Any) -> Layout:
        if (key := (make.__name__, *settings)) not in weights._layouts:
            with np.errstate(all="ignore"):
                weights._layouts.setdefault(key, make(weights, *settings))  # another thread's may be in use by now
        return weights._layouts[key]

    return kept


def _real_values(weights: PackedWeights) -> np.ndarray:
    return weights._rows(np.arange(len(weights)), is_wide=True)


def _scales_and_zero_points(weights: PackedWeights) -> tuple[np.ndarray, np.ndarray]:
    """Of each output of integer weights. The zero points are those of the stored unsigned bytes."""
    _panels, _group_scales, scales, zero_points, _totals = weights._parts()
    return scales.view(np.float32)[: len(weights)], zero_points[: len(weights)]


def _steps(weights: PackedWeights) -> np.ndarray:
    """The stored integers less their zero points, of weights that have no groups."""
    scales, _ = _scales_and_zero_points(weights)
    return np.rint(_real_values(weights).T / np.where(scales, scales, 1)).T


@_kept
def _converted(weights: PackedWeights, real: str, in_steps: bool) -> PackedWeights:
    return PackedWeights((_steps if in_steps else _real_values)(weights).astype(real))


def as_reals(weights: PackedWeights, real: str, in_steps: bool = False) -> PackedWeights:
    """In the storage `real`. `in_steps` omits their scales."""
    return weights if weights.storage == real else _converted(weights, real, in_steps)


@_kept
def in_whole_panels(weights: PackedWeights, groups: int) -> PackedWeights:
    """Each group repeats its last output until its last panel is full. The stored bytes are kept."""
    storage, (outputs, *others), group, is_plain, panels, group_scales, scales, zeros = weights._state()
    each = outputs // groups
    lanes = np.minimum(np.arange(each + -each % PANEL_OUTPUTS), each - 1)
    taken = (np.arange(0, outputs, each)[:, None] + lanes).reshape(-1, 1, PANEL_OUTPUTS)
    count = -(-outputs // PANEL_OUTPUTS)

    def moved(part: np.ndarray, lane_bytes: int) -> np.ndarray:
        items = part.view(f"u{lane_bytes}")
        rows = items.reshape(count, len(items) // (count * PANEL_OUTPUTS), PANEL_OUTPUTS)
        picked = rows[taken // PANEL_OUTPUTS, np.arange(rows.shape[1])[:, None], taken % PANEL_OUTPUTS]
        return picked.reshape(-1).view(np.uint8)

    info, padded = TABLE[storage], PackedWeights.__new__(PackedWeights)
    parts = moved(panels, info.lane_bytes), moved(group_scales, info.scale_bytes), moved(scales, 4), moved(zeros, 1)
    padded._copy(storage, (taken.size, *others), group, is_plain, *parts)
    return padded


@_kept
def transposed(weights: PackedWeights, groups: int, phases: frozenset[Taps], real: str) -> dict[Taps, PackedWeights]:
    """From (inputs, outputs / groups, *window), the weights of the plain convolution that each phase is.

    Integers stay so only if they share one scale, since a scale for each input would vary within a sum. Other integers
    become `real`.
    """
    inputs, outputs, *_ = weights.shape
    whole = _steps(weights) if weights._has_one_scale else _real_values(weights)

    def of_phase(taps: Taps) -> PackedWeights:
        values = np.empty((groups * outputs, 0, *[1] * len(taps)))
        if all(taps):
            values = whole[np.ix_(range(inputs), range(outputs), *taps)]
            values = values.reshape(groups, inputs // groups, outputs, *map(len, taps))
            values = values.swapaxes(1, 2).reshape(groups * outputs, inputs // groups, *map(len, taps))
        if not weights._has_one_scale:
            storage = weights.storage if weights.storage in FLOATS else real
            return PackedWeights(values, None if storage == "float64" else storage)
        scale, zero = next(zip(*_scales_and_zero_points(weights), strict=True), (1, 0))
        return PackedWeights(QuantizedArray((values + zero).astype(np.uint8), QuantType(np.uint8, scale or 1, zero)))

    return {taps: of_phase(taps) for taps in phases}


@_kept
def for_winograd(weights: PackedWeights, points: tuple[float, ...]) -> PackedWeights | None:
    """G g G' of 3 x 3 weights, as a matrix whose rows run through the strips, the points, and a strip's outputs.

    Row j of G holds the powers of point j, over its distances from the other points. Infinity is the last point.
    It is None where some value is beyond float32.
    """
    matrix = [[p**k / prod(p - q for q in points if q != p) for k in range(3)] for p in points] + [[0, 0, 1]]
    outputs, channels, *_ = weights.shape
    strips = np.zeros((-(-outputs // STRIP), len(matrix), len(matrix), STRIP, channels), np.float32)
    for strip, first in zip(strips, range(0, outputs, STRIP), strict=True):
        values = weights._rows(np.arange(first, min(first + STRIP, outputs)), is_wide=True).transpose(2, 3, 0, 1)
        strip[:, :, : values.shape[2]] = np.tensordot(matrix, np.tensordot(matrix, values, (1, 1)), (1, 1))
    return PackedWeights(strips.reshape(-1, channels)) if np.isfinite(strips).all() else None
