"""`conv` and `conv_transpose`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from math import gcd, prod
from typing import Any

from .._arrays.types import Type
from .._call.arguments import Argument, Shape
from .._drivers.conv import ConvDriver, ConvKernels, Phase
from .._drivers.layer import Driver
from .._runtime.targets import kernel_module
from .._weights.layouts import transposed
from .._weights.packed_weights import PackedWeights
from .conv_forms import choose_form
from .declared import Types
from .registry import function
from .weighted import BIAS, EPILOGUE, OWN_OPERANDS, RESULT_TYPE, Weighted
from .windows import (
    CHANNEL_AXIS,
    DILATION,
    IMAGES,
    MOST_INPUTS,
    PADDING,
    STRIDE,
    Part,
    Slide,
    Windowed,
    sizes,
    with_entry,
)

MOST_PHASES = 2**16
GROUPS = Argument(
    "groups", "into how many runs the channels and the outputs are cut; a run reads only its own", 1, "integer"
)


def _weights_argument(layout: str) -> Argument:
    doc = f"`PackedWeights`, or an array {layout}, which is then packed at each call"
    return Argument("weights", doc, takes="weights", fits="own")


class Convolution(Windowed, Weighted):
    returns = f"An array with x's order of axes, and channels-last in memory.\n{RESULT_TYPE}"
    layout: str
    groups: int

    def __init__(self, **settings: Any) -> None:
        bias = replace(BIAS, fits="along", anchor=1 << OWN_OPERANDS - 1, axis=settings["axis"])
        self.arguments = (*self.arguments[:2], bias)
        super().__init__(**settings)
        self.innermost_axis = self.axis

    def channels_and_outputs(self, weights: Shape) -> tuple[int, int]:
        raise NotImplementedError

    def phases(self, sums: str, x: Shape, weights: PackedWeights) -> Iterator[Phase]:
        raise NotImplementedError

    def window_of(self, x: Shape, weights: Shape, *others: object) -> Shape:
        if len(weights) < 3 or 0 in weights[2:]:
            raise ValueError(
                f"the weights have shape {weights}, but must be {self.layout}, with a window of 1 to 3 axes that is "
                "not empty. For a matrix, call dense."
            )
        return weights[2:]

    def result_shape(self, x: Shape, weights: Shape, *others: Shape | None) -> Shape:
        window = self.window_of(x, weights)
        self.spatial_axes(x, len(window))
        if not 0 < self.groups < 2**31 or weights[0] % self.groups:
            raise ValueError(
                f"groups is {self.groups}, but must be from 1 to 2**31 - 1, and divide the first axis of the weights. "
                f"They have shape {weights}, which is {self.layout}."
            )
        channels, outputs = self.channels_and_outputs(weights)
        if x[self.axis] != channels:
            hint = self.layout_hint(x, len(window))
            if channels and x[self.axis] % channels == 0 and self.groups == 1 and x[-len(window) - 1] != channels:
                hint = f"If the layer has groups, pass groups=. {hint}"
            raise ValueError(
                f"x has shape {x}, with {x[self.axis]} channels along axis {self.axis}, but weights of shape {weights} "
                f"take {channels} with groups={self.groups}. They are {self.layout}. {hint}"
            )
        if max(channels // self.groups, 1) * prod(window) > MOST_INPUTS:
            raise ValueError(
                f"weights of shape {weights} pass the limit of 2**22 inputs for an output: cut the layer up"
            )
        return self.shape_with(x, self.slides(x, window), outputs)

    def driver(self, types: Types, results: Sequence[Type]) -> Driver:
        products = self.products("conv", types, results)
        sums = "exact" if products.is_int8 else products.accumulator_type
        channelwise = kernel_module("channelwise_float64" if sums == "float64" else "channelwise_float32")
        kernels = ConvKernels(
            channelwise.KERNEL, channelwise.SCALE_EXACT_SUMS, kernel_module("winograd_float32").KERNEL,
            kernel_module("gemm_float32").MULTIPLY,
        )  # fmt: skip
        return ConvDriver(*products, kernels, partial(self.phases, sums), self.axis)


@function("conv", binds=False)
class Conv(Convolution):
    """activation(convolution + bias + addend) + residual, over one to three spatial axes, as in PyTorch. Padding is 0.

    Types, exact 8-bit sums and an integer bias are as in `dense`.

    >>> pk.conv(np.float32([[1], [2], [4]]), np.float32([[[-1, 1]]]), padding=((1, 0),))
    array([[1.],
           [1.],
           [2.]], dtype=float32)
    """

    layout = "(outputs, channels / groups, *window)"
    one_scale_a_sum = "one scale for each image of x and each output: pass a float bias, or pack with group=None"
    arguments = IMAGES, _weights_argument(layout), BIAS
    keywords = (
        STRIDE, PADDING, DILATION, GROUPS, CHANNEL_AXIS, *EPILOGUE,
        Argument("winograd", "allow Winograd's algorithm where it is faster. It rounds more", False, "flag"),
    )  # fmt: skip
    winograd: bool

    def channels_and_outputs(self, weights: Shape) -> tuple[int, int]:
        return weights[1] * self.groups, weights[0]

    def phases(self, sums: str, x: Shape, weights: PackedWeights) -> Iterator[Phase]:
        images = prod(x[: len(x) - len(weights.shape) + 1])
        yield choose_form(self.slides(x, weights.shape[2:]), weights, self.groups, sums, self.winograd, images)


def _phases_along(slide: Slide) -> Iterator[tuple[Slide, tuple[int, ...]]]:
    """Outputs a stride apart have the same taps. They are a plain convolution, with those taps in reverse."""
    common = gcd(slide.stride, slide.dilation)
    period, dilation = slide.stride // common, slide.dilation // common
    first_taps = {(tap * slide.dilation - slide.before) % slide.stride: tap for tap in range(min(period, slide.window))}
    for phase in range(min(slide.stride, slide.outputs)):
        taps = tuple(range(first_taps.get(phase, slide.window), slide.window, period)[::-1])
        before = (taps[0] * slide.dilation - slide.before - phase) // slide.stride if taps else 0
        outputs = len(range(phase, slide.outputs, slide.stride))
        yield Slide(slide.size, len(taps) or 1, 1, dilation, before, 0, outputs, phase, slide.stride), taps


@function("conv_transpose", binds=False)
class ConvTranspose(Convolution):
    """The transpose of `conv`, as in PyTorch: each entry of x adds its products to a window of the result.

    8-bit sums are exact where the weights have one scale.

    >>> pk.conv_transpose(np.float32([[1], [2]]), np.float32([[[1, 10]]]), stride=2)
    array([[ 1.],
           [10.],
           [ 2.],
           [20.]], dtype=float32)
    """

    layout = "(channels, outputs / groups, *window)"
    one_scale_a_sum = "one scale for each image of x, and one for all the weights: pass a float bias"
    arguments = IMAGES, _weights_argument(layout), BIAS
    keywords = (
        STRIDE,
        replace(PADDING, doc="what is cut off the result: a number, or for each axis one or (before, after)"),
        Argument("output_padding", "entries added after the result's end, given as the stride is", 0, "sizes"),
        DILATION, GROUPS, CHANNEL_AXIS, *EPILOGUE,
    )  # fmt: skip
    output_padding: Any

    def channels_and_outputs(self, weights: Shape) -> tuple[int, int]:
        return weights[0], weights[1] * self.groups

    def has_exact_sums(self, x: Type, weights: Type) -> bool:
        return super().has_exact_sums(x, weights) and not (weights.quant and weights.quant.per_channel)

    def paddings(self, slides: Sequence[Slide]) -> list[tuple[int, int]]:
        """The output padding is taken off the padding after."""
        if isinstance(self.padding, str):
            raise ValueError(f"conv_transpose takes its padding as numbers, not {self.padding!r}")
        added = sizes("output_padding", self.output_padding, len(slides), 0)
        if any(more >= max(s.stride, s.dilation) for more, s in zip(added, slides, strict=True)):
            raise ValueError(f"output_padding is {added}, but must be less than the stride or the dilation")
        if prod(s.stride for s in slides) > MOST_PHASES:
            raise ValueError(f"stride is {self.stride}, and the limit on its product is 2**16: go in two steps")
        return [(before, after - more) for (before, after), more in zip(super().paddings(slides), added, strict=True)]

    def padded(self, slide: Slide, padding: tuple[int, int]) -> Slide:
        outputs = (slide.size - 1) * slide.stride + slide.reach - sum(padding) if slide.size else 0
        return slide._replace(before=padding[0], after=padding[1], outputs=outputs)

    def misfit(self, x: Shape, slides: Sequence[Slide]) -> str:
        return (
            f"x of shape {x} would give {tuple(s.outputs for s in slides)} outputs, and each axis needs one at least: "
            "pass less padding, which is cut off the result, and an x that is not empty"
        )

    def phases(self, sums: str, x: Shape, weights: PackedWeights) -> Iterator[Phase]:
        phases = [
            tuple(zip(*each, strict=True)) for each in product(*map(_phases_along, self.slides(x, weights.shape[2:])))
        ]
        of_taps = transposed(weights, self.groups, frozenset(taps for _, taps in phases), sums)
        for slides, taps in phases:
            if all(taps):
                yield choose_form(slides, of_taps[taps], self.groups, sums)
            else:  # only the epilogue reaches these outputs
                yield choose_form([slide._replace(window=1) for slide in slides], of_taps[taps], 1, sums)

    def part(self, slides: Sequence[Slide], index: int, first: int, stop: int) -> Part:
        slide = slides[index]
        first, stop = first + slide.before, stop + slide.before  # in the result before it is cut
        low = min(max(first - slide.reach + 1, 0) // slide.stride, slide.size - 1)
        high = min((stop - 1) // slide.stride + 1, slide.size)
        own = first - low * slide.stride, (high - 1) * slide.stride + slide.reach - stop
        pairs = with_entry([(s.before, s.after) for s in slides], index, own)
        padding = tuple((before, max(after, 0)) for before, after in pairs)
        return Part(
            slice(low, high), {"padding": padding, "output_padding": tuple(max(-after, 0) for _, after in pairs)}
        )
