"""What convolutions and pools share: their settings, and how a window slides along each spatial axis."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

from .._call.arguments import Argument, Shape
from .._call.shapes import axes_of
from .._errors import UnsupportedError
from .layer import Layer

MOST_SETTING = 2**31 - 1
MOST_INPUTS = 2**22  # of one output, which a thread holds at once
MOST_RESULT = 2**59

IMAGES = Argument("x", "an array, plain or quantized: (..., *spatial, channels), or see `axis`", fits="own", typed=True)
STRIDE = Argument("stride", "the window's step: a number, or a tuple with one for each spatial axis", 1, "sizes")
PADDING = Argument(
    "padding",
    'a number; a tuple with a number or (before, after) for each spatial axis; "valid"; or "same"',
    0,
    "sizes",
)
DILATION = Argument("dilation", "the distance between the window's taps, given as the stride is", 1, "sizes")
CHANNEL_AXIS = Argument("axis", "that of the channels: the last, or the one before the spatial axes", -1, "integer")


class Slide(NamedTuple):
    """_kernels/windows/call.pxd describes it."""

    size: int
    window: int
    stride: int
    dilation: int
    before: int
    after: int
    outputs: int
    first_output: int = 0
    spacing: int = 1

    @property
    def reach(self) -> int:
        return (self.window - 1) * self.dilation + 1


class Part(NamedTuple):
    """Some outputs along a spatial axis are the whole result for these entries of x, with these settings changed."""

    entries: slice
    settings: dict[str, Any]


def _checked(name: str, number: Any, least: int) -> int:
    if type(number) is not int:
        raise UnsupportedError(f"{name} must be made of whole numbers, not {number!r}")
    if not least <= number <= MOST_SETTING:
        raise ValueError(f"{name} must be from {least} to 2**31 - 1, not {number}")
    return number


def _for_each_axis(name: str, value: Any, count: int) -> tuple[Any, ...]:
    if not isinstance(value, tuple):
        return (value,) * count
    if len(value) != count:
        raise ValueError(f"{name} is {value}, but the window has {count} axes: pass one number, or one for each axis")
    return value


def sizes(name: str, value: Any, count: int, least: int = 1) -> Shape:
    return tuple(_checked(name, each, least) for each in _for_each_axis(name, value, count))


def paddings(value: Any, count: int) -> list[tuple[int, int]]:
    pairs = [each if isinstance(each, tuple) else (each, each) for each in _for_each_axis("padding", value, count)]
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError(f"padding is {value}, but each axis takes a number or (before, after)")
    return [(_checked("padding", before, 0), _checked("padding", after, 0)) for before, after in pairs]


def with_entry(values: Sequence[Any], index: int, value: Any) -> tuple[Any, ...]:
    return (*values[:index], value, *values[index + 1 :])


class Windowed(Layer):
    """A subclass gives the `window_of` its operands' shapes, and uses `slides` and `shape_with` for its result's."""

    stride: Any
    padding: Any
    dilation: Any
    axis: int
    ceil_mode = False

    def window_of(self, *shapes: Any) -> Shape:
        raise NotImplementedError

    def spatial_axes(self, x: Shape, count: int) -> range:
        if len(x) <= count:
            raise ValueError(f"x has shape {x}, but needs {count} spatial axes, as the window has, and one of channels")
        (axis,), batch = axes_of((self.axis,), len(x)), len(x) - count - 1
        if axis not in (batch, len(x) - 1):
            raise ValueError(
                f"axis is {self.axis}, but x of shape {x}, under a window of {count} axes, can have its channels only "
                f"last (axis=-1) or before the spatial axes (axis={batch})"
            )
        return range(batch + (axis == batch), len(x) - (axis != batch))

    def layout_hint(self, x: Shape, count: int) -> str:
        if self.axis % len(x) == len(x) - 1:
            return f"If x has its channels first, as in NCHW, pass axis={len(x) - count - 1}."
        return "If x has its channels last, as in NHWC, omit axis."

    def slides(self, x: Shape, window: Shape) -> tuple[Slide, ...]:
        count = len(window)
        lengths = [x[d] for d in self.spatial_axes(x, count)]
        settings = {"window": window, "stride": self.stride, "dilation": self.dilation}
        columns = [sizes(name, value, count) for name, value in settings.items()]
        slides = [Slide(size, w, s, d, 0, 0, 0) for size, w, s, d in zip(lengths, *columns, strict=True)]
        slides = list(map(self.padded, slides, self.paddings(slides)))
        if any(slide.outputs < 1 for slide in slides):
            raise ValueError(self.misfit(x, slides))
        return tuple(slides)

    def paddings(self, slides: Sequence[Slide]) -> list[tuple[int, int]]:
        if not isinstance(self.padding, str):
            return paddings(self.padding, len(slides))
        if self.padding not in ("valid", "same"):
            raise ValueError(f'padding must be numbers, "valid" or "same", not {self.padding!r}')
        totals = [max((s.size - 1) // s.stride * s.stride + s.reach - s.size, 0) for s in slides]
        return paddings(tuple((n // 2, n - n // 2) for n in totals) if self.padding == "same" else 0, len(slides))

    def padded(self, slide: Slide, padding: tuple[int, int]) -> Slide:
        before, after = padding
        room = slide.size + before + after - slide.reach
        outputs = room // slide.stride + 1
        if self.ceil_mode and room % slide.stride and outputs * slide.stride < slide.size + before:
            outputs += 1  # one more window, which hangs over the end, but does not start in the padding there
        return slide._replace(before=before, after=after, outputs=outputs)

    def misfit(self, x: Shape, slides: Sequence[Slide]) -> str:
        reach, padded = tuple(s.reach for s in slides), tuple(s.size + s.before + s.after for s in slides)
        return (
            f"the window reaches over {reach} entries, but x of shape {x} has only {padded} with its padding: pad "
            f"more, or take a smaller window or dilation. {self.layout_hint(x, len(slides))}"
        )

    def shape_with(self, x: Shape, slides: Sequence[Slide], channels: int) -> Shape:
        shape = list(with_entry(x, self.axis % len(x), channels))
        for d, slide in zip(self.spatial_axes(x, len(slides)), slides, strict=True):
            shape[d] = slide.outputs
        if prod(filter(None, shape)) > MOST_RESULT:
            raise ValueError(f"the result would have the shape {tuple(shape)}, and the limit is 2**59 entries")
        return tuple(shape)

    def uncut_axes(self, *shapes: Any) -> Shape:
        return tuple(range(-len(self.window_of(*shapes)) - 1, 0))

    def part(self, slides: Sequence[Slide], index: int, first: int, stop: int) -> Part:
        """For the outputs from `first` to `stop` along the spatial axis of this index."""
        slide = slides[index]
        start = first * slide.stride - slide.before
        end = min((stop - 1) * slide.stride - slide.before + slide.reach, slide.size + slide.after)
        low, high = (min(max(entry, 0), slide.size) for entry in (start, end))
        before = min(max(-start, 0), end - start)
        padding = with_entry(
            [(s.before, s.after) for s in slides], index, (before, end - start - before - (high - low))
        )
        return Part(slice(low, high), {"padding": padding})
