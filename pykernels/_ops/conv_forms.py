"""Which form computes a convolution. The choice depends on shapes and types alone, so bits do not depend on threads."""

from collections.abc import Sequence
from math import prod

from .._drivers.conv import Phase
from .._runtime.targets import kernel_module
from .._weights.layouts import as_reals, for_winograd, in_whole_panels
from .._weights.packed_weights import PackedWeights
from .._weights.panels import PANEL_OUTPUTS
from .windows import Slide

SMALL_GROUP = 8  # inputs
MOST_EXACT_TERMS = 256  # products of 8-bit steps that float32 adds up exactly
MOST_WINOGRAD_CHANNELS = 2048  # beyond these its rounding errors near their bound

# Costs, in multiply-adds of the GEMM.
BYTE_COSTS = {24 << 20: 8, 1 << 19: 4, -1: 0}  # of weights over this size, which come from memory or the L3 cache
INPUT_POINT, SUM_POINT = 10, 10  # transforming one value
LEAST_GAIN = 1.15  # so that an error of these estimates cannot make Winograd's form the slower one


def _in_panels(count: int) -> int:
    return count + -count % PANEL_OUTPUTS


def _gemm_cost(rows: int, inputs: int, outputs: int, weight_bytes: int) -> int:
    """Fetching the weights overlaps with the products."""
    byte_cost = next(cost for size, cost in BYTE_COSTS.items() if weight_bytes > size)
    return max(rows * inputs * _in_panels(outputs), byte_cost * weight_bytes)


def _taps_inside(slide: Slide) -> int:
    """The number of (output, tap) pairs inside x, at a stride and a dilation of 1."""
    starts = [tap - slide.before for tap in range(slide.window)]
    return sum(len(range(max(start, 0), min(start + slide.outputs, slide.size))) for start in starts)


def _winograd_side(slides: Sequence[Slide], weights: PackedWeights, images: int) -> int:
    """The side of the fastest squares, or 0 where the direct form is as good."""
    outputs, channels, *window = weights.shape
    if window != [3, 3] or any(s.stride != 1 or s.dilation != 1 for s in slides):
        return 0
    if not 0 < channels <= MOST_WINOGRAD_CHANNELS or weights._is_for_one_call:
        return 0
    taps = images * prod(map(_taps_inside, slides))  # the direct form may skip the others
    costs = {0: _gemm_cost(taps, channels, outputs, weights.nbytes) / LEAST_GAIN}
    for side in (2, 4):
        squares, points = images * prod(-(-s.outputs // side) for s in slides), (side + 2) ** 2
        transforms = INPUT_POINT * _in_panels(channels) + SUM_POINT * _in_panels(outputs)
        products = _gemm_cost(squares, points * channels, outputs, 4 * points * channels * outputs)
        costs[side] = products + squares * points * transforms
    return min(costs, key=costs.__getitem__)


def choose_form(
    slides: Sequence[Slide], weights: PackedWeights, groups: int, sums: str, winograd: bool = False, images: int = 1
) -> Phase:
    """`sums` is "exact", or their type. `winograd` allows that form, whose cost depends on the number of `images`."""
    outputs, channels = len(weights) // groups, weights.shape[1]
    has_small_groups = groups > 1 and (channels == 1 or 0 < channels <= SMALL_GROUP and outputs < PANEL_OUTPUTS)
    if has_small_groups and (sums != "exact" or prod(weights.shape[1:]) <= MOST_EXACT_TERMS):
        reals = as_reals(weights, "float32", True) if sums == "exact" else as_reals(weights, sums)
        return Phase("channelwise", slides, weights, groups, reals)
    if groups > 1 and outputs % PANEL_OUTPUTS:
        return Phase("direct", slides, weights, groups, in_whole_panels(weights, groups))
    if winograd and groups == 1 and sums == "float32" and (side := _winograd_side(slides, weights, images)):
        if transformed := for_winograd(weights, kernel_module("winograd_float32").POINTS[side]):
            return Phase(f"winograd {side}x{side}", slides, as_reals(weights, sums), 1, transformed)
    return Phase("direct", slides, weights, groups, weights)
