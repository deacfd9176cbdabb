"""Convolutions and pools by their definitions, a tap at a time, and seeded geometries for them. Channels are last."""

import itertools

import numpy as np
from memory import LAYOUTS


def for_each_axis(value, count):
    return value if isinstance(value, tuple) else (value,) * count


def taps_of(x, window, stride=1, padding=0, dilation=1, ceil_mode=False, fill=0, beyond=0):
    """Each tap, with what it reads for every output. `fill` is the padding, and `beyond` what lies after that."""
    count = len(window)
    stride, dilation = for_each_axis(stride, count), for_each_axis(dilation, count)
    outputs, first = [], x.ndim - 1 - count
    for d, (size, w, s, gap) in enumerate(zip(x.shape[first:-1], window, stride, dilation, strict=True)):
        reach, pad = (w - 1) * gap + 1, for_each_axis(padding, count)[d]
        if isinstance(pad, str):
            total = max((-(-size // s) - 1) * s + reach - size, 0) if pad == "same" else 0
            pad = total // 2, total - total // 2
        before, after = for_each_axis(pad, 2)
        n = (size + before + after - reach + (s - 1) * ceil_mode) // s + 1
        outputs.append(n - (ceil_mode and (size + before + after - reach) % s > 0 and (n - 1) * s >= size + before))
        x = np.pad(
            x, [(before, after) if axis == first + d else (0, 0) for axis in range(x.ndim)], constant_values=fill
        )
    x = np.pad(x, [*[(0, 0)] * first, *((0, s) for s in stride), (0, 0)], constant_values=beyond)
    for tap in itertools.product(*map(range, window)):
        index = [
            slice(t * gap, t * gap + n * s, s) for t, gap, n, s in zip(tap, dilation, outputs, stride, strict=True)
        ]
        yield tap, x[(..., *index, slice(None))]


def _products(pixels, matrix):
    """`matrix` is (groups, outputs, channels)."""
    grouped = pixels.reshape(*pixels.shape[:-1], len(matrix), matrix.shape[2])
    with np.errstate(all="ignore"):
        sums = np.einsum("...gc,goc->...go", grouped, matrix)
    return sums.reshape(*pixels.shape[:-1], len(matrix) * matrix.shape[1])


def conv(x, weight, groups=1, **geometry):
    weight = weight.reshape(groups, len(weight) // groups, *weight.shape[1:])
    with np.errstate(all="ignore"):
        return sum(_products(pixels, weight[(..., *tap)]) for tap, pixels in taps_of(x, weight.shape[3:], **geometry))


def conv_transpose(x, weight, groups=1, stride=1, padding=0, dilation=1, output_padding=0):
    window, count = weight.shape[2:], weight.ndim - 2
    stride, padding, dilation, more = (
        for_each_axis(each, count) for each in (stride, padding, dilation, output_padding)
    )
    sizes = x.shape[-1 - count : -1]
    whole = [
        (n - 1) * s + (w - 1) * d + 1 + m for n, s, w, d, m in zip(sizes, stride, window, dilation, more, strict=True)
    ]
    out = np.zeros((*x.shape[: -1 - count], *whole, weight.shape[1] * groups), x.dtype)
    weight = weight.reshape(groups, len(weight) // groups, *weight.shape[1:]).swapaxes(1, 2)
    for tap in itertools.product(*map(range, window)):
        index = [
            slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, n, s in zip(tap, dilation, sizes, stride, strict=True)
        ]
        out[(..., *index, slice(None))] += _products(x, weight[(..., *tap)])
    kept = [
        slice(for_each_axis(pad, 2)[0], n - for_each_axis(pad, 2)[1]) for pad, n in zip(padding, whole, strict=True)
    ]
    return out[(..., *kept, slice(None))]


def max_pool(x, window, stride=None, **geometry):
    least = -np.inf if x.dtype.kind == "f" else x.min(initial=0)
    return np.max(
        [pixels for _, pixels in taps_of(x, window, stride or window, **geometry, fill=least, beyond=least)], 0
    )


def avg_pool(x, window, stride=None, count_padding=False, **geometry):
    def total(values, fill):
        return sum(pixels for _, pixels in taps_of(values, window, stride or window, **geometry, fill=fill))

    with np.errstate(all="ignore"):
        return total(x, 0) / total(np.ones_like(x), int(count_padding))


def draw_geometry(rng, count=None):
    """The spatial shape, a window that fits it, and the options."""
    count = count or int(rng.choice([1, 2, 2, 2, 3]))

    def draw(*choices):
        return tuple(int(rng.choice(choices)) for _ in range(count))

    window = draw(1, 2, 3, 3, 3, *([4, 5, 7] if count < 3 else []), *([11, 70] if count == 1 else []))
    options = {"stride": draw(1, 1, 1, 2, 2, 3, 9), "dilation": draw(1, 1, 1, 1, 2, 5)}
    options["padding"] = (
        tuple(zip(draw(0, 1, 2, 4), draw(0, 1, 3), strict=True)) if rng.random() < 0.7 else ((0, 0),) * count
    )
    extra = rng.integers(0, [300, 30, 7][count - 1], count)
    reaches = [
        (w - 1) * d + 1 - sum(p) for w, d, p in zip(window, options["dilation"], options["padding"], strict=True)
    ]
    if rng.random() < 0.15:
        options["padding"] = "same"
    return tuple(int(max(reach, 1) + more) for reach, more in zip(reaches, extra, strict=True)), window, options


def draw_batch(rng):
    return [(), (1,), (1,), (3,), (2, 1, 2)][rng.integers(5)]


def draw_placement(rng, count):
    """A channel axis, and what lays channels-last values out for it."""
    axis = int(rng.choice([-1, -1, -1 - count]))
    layout = LAYOUTS[rng.choice(list(LAYOUTS)) if rng.random() < 0.3 else "contiguous"]
    return axis, lambda array: layout(np.moveaxis(array, -1, axis))
