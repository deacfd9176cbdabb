"""`max_pool` and `avg_pool`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from math import prod
from typing import Any

from .._arrays.types import Type, compute_type
from .._call.arguments import Argument, Shape
from .._drivers.channelwise import PoolDriver
from .._drivers.layer import Driver
from .._programs.decoders import decoder
from .._runtime.targets import kernel_module
from .declared import Types
from .registry import function
from .windows import CHANNEL_AXIS, DILATION, IMAGES, MOST_INPUTS, PADDING, STRIDE, Slide, Windowed


def _has_empty_window(slide: Slide) -> bool:
    """Whether all the taps of some window are padding."""
    last_start = (slide.outputs - 1) * slide.stride - slide.before
    if slide.before >= slide.reach or last_start >= slide.size:
        return True
    # Taps further apart than x is long can step over it. The starts' remainders repeat, or one is beyond x.
    starts = range(-slide.before, min(last_start + 1, 0), slide.stride)[: slide.size + 1]
    return slide.dilation > slide.size and any(start % slide.dilation >= slide.size for start in starts)


class Pool(Windowed):
    arguments = (
        replace(IMAGES, is_like_result=True, is_read_again=True),
        Argument("window", "a tuple with a size for each of one to three spatial axes", takes="sizes"),
    )
    keywords: tuple[Argument, ...] = (
        replace(STRIDE, doc=f"{STRIDE.doc}. By default it is the window", default=None),
        PADDING,
        DILATION,
        Argument("ceil_mode", "keep a last window that hangs over the padded end", False, "flag"),
        CHANNEL_AXIS,
    )
    window: Any
    count_padding = False

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings | {"stride": settings["window" if settings["stride"] is None else "stride"]})

    def window_of(self, *shapes: Any) -> Shape:
        if not (isinstance(self.window, tuple) and 1 <= len(self.window) <= 3):
            raise ValueError(
                f"window must be a tuple with a size for each of 1 to 3 spatial axes, as (2, 2) is, not {self.window!r}"
            )
        return self.window

    def result_shape(self, x: Shape) -> Shape:
        slides = self.slides(x, self.window_of())
        if prod(self.window) > MOST_INPUTS:
            raise ValueError(f"the window is {self.window}, and the limit is 2**22 taps: pool in two steps")
        if not self.count_padding and any(map(_has_empty_window, slides)):
            raise ValueError(f"on x of shape {x}, some window of {self.window} holds nothing but padding: pad less")
        return self.shape_with(x, slides, x[self.axis])

    def pool_driver(self, reduction: str, x: Type, result: Type, accumulator: str) -> Driver:
        kernel = kernel_module("pools_float32" if accumulator == "float32" else "pools_float64").KERNEL
        slides_for = lru_cache(64)(partial(self.slides, window=self.window))
        keeps_scales = bool(result.quant and result.quant is x.quant)
        return PoolDriver(reduction, decoder(x, accumulator), accumulator, kernel, slides_for, self.axis, keeps_scales)


@function("max_pool")
class MaxPool(Pool):
    """The largest entry of each window, channel by channel. Padding never wins, and NaN does.

    >>> pk.max_pool(np.float32([[1], [4], [3], [2]]), (2,))
    array([[4.],
           [3.]], dtype=float32)
    """

    returns = "An array with x's type and order of axes, and one entry a window along the spatial axes."

    def natural_type(self, types: Types) -> Type:
        (x,) = self.typed(types)
        return Type(x.dtype, quant=x.quant)

    def driver(self, types: Types, results: Sequence[Type]) -> Driver:
        (x,), (result,) = self.typed(types), results
        if x.dtype in ("int64", "uint64") and not result.quant:  # float64 would round them
            return self.pool_driver(f"{'un' * (x.dtype == 'uint64')}signed maximum", x, result, x.dtype)
        return self.pool_driver("maximum", x, result, compute_type([x], result))


@function("avg_pool")
class AvgPool(Pool):
    """The mean of each window, channel by channel.

    >>> pk.avg_pool(np.float32([[1], [4], [3], [2]]), (2,))
    array([[2.5],
           [2.5]], dtype=float32)
    """

    keywords = (*Pool.keywords, Argument("count_padding", "padding counts in the divisor", False, "flag"))
    returns = (
        "An array with x's float or quantized type and order of axes, and one entry a window along the spatial axes."
    )

    def natural_type(self, types: Types) -> Type:
        (x,) = self.typed(types)
        return Type(x.dtype, quant=x.quant) if x.quant else super().natural_type(types)

    def driver(self, types: Types, results: Sequence[Type]) -> Driver:
        (x,), (result,) = self.typed(types), results
        return self.pool_driver(
            "mean with padding" if self.count_padding else "mean", x, result, compute_type([x], result)
        )
