"""The softmax family."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._arrays.types import Type, compute_type
from .._call.arguments import AXIS, KEEPDIMS, Argument, Shape, X
from .._errors import UnsupportedError
from .._kernels.chunks.table import SIGNED
from .._programs.conversions import convert, load, load_steps, nonzero
from .._programs.graph import TILE, Graph, Operand, Value, constant
from .._programs.kernels import is_tuned_natively
from .declared import Types
from .formula import IN_RANGE, LOG_UNIT, UNIT, Formula, Operands
from .registry import function

TINY_SCALE, HUGE_SCALE = 2.0**-60, 2.0**63  # beyond these, a scale has no second word in float32
# Rows of these lengths are run whole and untransposed, so a kernel can stop at each row's limit.
LIMITED_ROWS = range(32, 2**18 + 1)


def _takes_limits(shape: Shape, axes: Shape) -> bool:
    return axes == (len(shape) - 1,) and shape[-1] in LIMITED_ROWS and shape[-2] <= shape[-1]


def _triangle(shape: Shape, axes: Shape) -> np.ndarray | None:
    """The causal mask, as a view on one value for each diagonal."""
    if len(shape) < 2:
        raise ValueError(f"causal=True works over the last two axes, but x has shape {shape}")
    rows, columns = shape[-2:]
    if not columns:
        return None
    return np.ndarray((rows, columns), bool, np.arange(rows + columns) <= columns, rows, (-1, 1))


def _triangle_unless_limits(shape: Shape, axes: Shape) -> np.ndarray | None:
    return None if len(shape) > 1 and _takes_limits(shape, axes) else _triangle(shape, axes)


def _limits(shape: Shape, axes: Shape) -> np.ndarray | None:
    rows, columns = shape[-2:]
    return np.arange(columns - rows + 1, columns + 1, dtype=np.float32)[:, None] if _takes_limits(shape, axes) else None


SCALE = Argument(
    "scale", "the factor of x: a number, or an array with one value a row", 1.0, "number or array", "per line",
    special=(-HUGE_SCALE, TINY_SCALE, 1.0, HUGE_SCALE),
)  # fmt: skip
MASK = Argument(
    "mask", "a bool or integer mask keeps where it is not zero. A float one is added after scaling, and drops at -inf",
    None, fits="within", selects=True,
)  # fmt: skip
CAUSAL = Argument("causal", "keep column j of row i where j <= i + columns - rows", False, "flag")
TRIANGLE = Argument("triangle", "the causal mask", None, fits="made", maker=_triangle_unless_limits)
LIMITS = Argument("limits", "in its place, how many entries each row keeps", None, fits="made per line", maker=_limits)
IN_BLOCK = Argument("in_block", "zero in the padding lanes of a blocked array, if lines cross them", None, raw=True)
VALID = Argument("valid", "zero in those lanes", None, raw=True)


def _where(graph: Graph, condition: Value | None, a: Value | float, b: Value | float) -> Value:
    return graph.apply("where", condition, a, b) if condition else a  # type: ignore[return-value]


def _clear_padding(graph: Graph, value: Value, valid: Operand | None) -> Value:
    return _where(graph, load(graph, valid, value.dtype), value, 0) if valid else value


def _keeps(graph: Graph, mask: Operand) -> Value:
    """A byte that is zero where the mask is. For signed integers its kernel also spots one meant to be added."""
    if mask.dtype not in (*SIGNED, "wide"):
        return nonzero(graph, mask.stored)
    return graph.apply("keeps", convert(graph, mask.stored, "int32") if mask.is_real else mask.stored, result="uint8")


def _narrow(graph: Graph, scale: Value, compute: str, positive: bool = True) -> Value:
    """A float64 scale as `compute`, kept from inf and, if `positive`, from 0: their product would be NaN."""
    info = np.finfo(compute)
    low = float(info.tiny if positive else -info.max)
    return convert(graph, graph.apply("clamp", scale, low, float(info.max)), compute)


def _two_words(graph: Graph, scale: Value, compute: str) -> list[Value]:
    high = _narrow(graph, graph.apply("multiply", scale, 1 - 2.0**-12), compute)
    return [high, _narrow(graph, graph.apply("subtract", scale, convert(graph, high, "float64")), compute)]


def _binary_scale(graph: Graph, scale: Operand, compute: str) -> list[Value]:
    """scale * log2(e) in two words."""
    log2e, log2e_rest = 1.4426950408889634, 2.0355273740931033e-17
    if scale.known == 1:
        first = float(np.array(log2e, compute))
        return [constant(first, compute), constant(log2e - first + log2e_rest, compute)]
    value = load(graph, scale, "float64")
    high = convert(graph, graph.apply("multiply", value, log2e), compute)
    rest = graph.apply("linear", value, log2e, graph.apply("negative", convert(graph, high, "float64")))
    return [high, convert(graph, graph.apply("linear", value, log2e_rest, rest), compute)]


def _split_scale(graph: Graph, scale: Value) -> tuple[Value, Value]:
    """Any scale as a factor for x, which is exact or, if the scale is not finite, NaN; and a positive rest.

    The factor has the sign. It also shrinks x where the scale would, so that x - max cannot overflow.
    """
    size = graph.apply("absolute", scale)
    rest = graph.apply("multiply", size, graph.apply("inverse_binade", graph.apply("clamp", size, TINY_SCALE, 1)))
    factor = graph.apply("divide", scale, rest)
    return _where(graph, scale, factor, 0), _where(graph, scale, rest, 1)


def _drop(graph: Graph, x: Value, keeps: Sequence[Value]) -> Value:
    for keep in keeps:
        x = graph.apply("drop_unless", x, keep if x.dtype == "float32" else convert(graph, keep, x.dtype))
    return x


def _within_float32(graph: Graph, x: Value, mask: Value, keeps: Sequence[Value], limits: Value | None) -> list[Value]:
    """x and a float64 mask, as float32. A line whose largest mask entry is beyond that range is shifted by it.

    Such an entry absorbs any x in the rounded sum, so x then counts as zero.
    """
    mask = _drop(graph, graph.tile(mask), keeps)
    has_weight = convert(graph, graph.apply("is_not_equal", x, -np.inf, 1), "float64")
    (top,) = graph.reduce("max", "identity", graph.tile(_where(graph, has_weight, mask, -np.inf)), limits=limits)
    size = graph.apply("absolute", top)
    finite_top = _where(graph, graph.apply("is_less", size, np.inf, 1), top, 0)
    shift = _where(graph, graph.apply("is_less", float(np.finfo(np.float32).max), size, 1), finite_top, 0)
    absorbed = graph.apply("multiply", x, convert(graph, graph.apply("is_equal", shift, 0, 1), "float32"))
    x = _where(graph, graph.apply("is_equal", x, -np.inf, 1), x, absorbed)
    return [x, convert(graph, _where(graph, has_weight, graph.apply("subtract", mask, shift), mask), "float32")]


def _keeping_nan(graph: Graph, x: Value, addend: Value, mask: Value) -> Value:
    """A finite entry of a float64 mask may narrow to an `addend` of -inf, which must not drop a NaN or +inf of x."""
    is_dropped = convert(graph, graph.apply("is_equal", mask, -np.inf, 1), "float32")
    return _where(graph, graph.apply("is_less", x, np.inf, 1), addend, _where(graph, is_dropped, addend, 0))


class Logits(NamedTuple):
    x: Value  # with what is dropped at -inf
    factor: Value | float  # the positive scale that is still to apply
    words: list[Value]  # none if that is 1; else two numbers whose sum it is, to twice the precision
    keeps: list[Value]  # masks that keep where they are not zero
    addend: Value | None  # a float mask, which x includes
    limits: Value | None

    def alive(self, graph: Graph, top: Value) -> Value | None:
        """For each line, whether a mask leaves anything of it. The fast path only checks that it does."""
        if not (self.keeps or self.addend):
            return None
        if graph.fallback == 0:
            graph.check("is_not_finite", top)
            return None
        kept = self.addend and graph.apply("is_not_equal", self.addend, -np.inf, 1)
        for keep in self.keeps:
            kept = _where(graph, convert(graph, keep, top.dtype), kept or 1, 0)
        assert kept
        return graph.reduce("max", "identity", graph.tile(kept), limits=self.limits)[0]

    def log_total(self, graph: Graph, top: Value) -> Value:
        kernel = "exp_scaled_others" if self.words else "exp_others"
        return graph.apply("log_total", *graph.reduce("sums", kernel, self.x, top, *self.words, limits=self.limits))


class OnBlocked(Formula):
    along_axis, padded = True, False

    @cached_property
    def on_padded(self) -> Formula | None:
        """The same on a blocked array's memory; see _interop/blocked.py."""
        return None if self.gives_one_value_a_line else type(self)(**self.settings, padded=True)

    def further_operands(self) -> Sequence[Argument]:
        return (IN_BLOCK, VALID) if self.padded else ()


class Forward(OnBlocked):
    """A subclass writes `formula` on `Logits`."""

    arguments, sensitive = (X, AXIS), False
    keywords: tuple[Argument, ...] = SCALE, MASK, CAUSAL
    returns = IN_RANGE
    keeps_scale_positive = True
    causal: bool

    def further_operands(self) -> Sequence[Argument]:
        causal = [replace(TRIANGLE, maker=_triangle)] if self.padded else [TRIANGLE, LIMITS]
        return *causal * self.causal, *super().further_operands()

    @staticmethod
    def _in_steps(x: Type, mask: Type | None) -> bool:
        """Stored integers are exact as floats, so one scale for all of them is better applied to their differences."""
        return bool(x.quant and not x.quant.per_channel and (not mask or mask.is_integer))

    def compute_type(self, types: Types, result: Type) -> str:
        (x,), scale, mask = self.typed(types), *types[1:3]
        low, high = scale and scale.between or (0, 0)
        if low >= HUGE_SCALE or high <= -HUGE_SCALE or x.quant and not self._in_steps(x, mask):
            return "float64"
        return compute_type([replace(x, quant=None)], result)

    def _scale(self, graph: Graph, scale: Operand, step: Value | None) -> Value | None:
        if scale.as_held().quant:
            raise UnsupportedError("scale cannot be quantized: pass dequantize(scale)")
        if scale.stored.level == TILE:
            raise UnsupportedError("in a fused function, scale must be a scalar, an argument or a captured array")
        value = load(graph, scale, "float64")
        return step if value.known == 1 else graph.apply("multiply", value, step) if step else value

    def evaluate(self, graph: Graph, operands: Operands, compute: str, weak_as: str = "") -> Value:
        named = {argument.name: operand for argument, operand in zip(self.operands, operands, strict=True) if operand}
        stored, mask = named["x"].as_held(), named.get("mask")
        step = graph.part(stored.quant, "scale", "float64") if stored.quant and self._in_steps(stored, mask) else None
        x = graph.tile((load_steps if step else load)(graph, stored, compute))
        scale, between = self._scale(graph, named["scale"], step), named["scale"].between
        added = named.pop("mask") if mask and not mask.is_integer else None
        keeps = [_keeps(graph, named[name]) for name in ("mask", "triangle", "in_block") if name in named]
        limits, addend = named["limits"].stored if "limits" in named else None, None
        if added:
            addend = load(graph, added, compute)
            narrows = added.stored.dtype == "float64" != compute
            if narrows and not graph.fallback:
                graph.check("is_not_finite", *graph.reduce("sum", "identity", x, limits=limits))
            elif narrows:
                if not self.gives_one_value_a_line:
                    x, addend = _within_float32(graph, x, added.stored, keeps, limits)
                addend = _keeping_nan(graph, x, addend, added.stored)
            x, scale = graph.apply("add_mask", x, addend, _narrow(graph, scale, compute, False) if scale else 1), None
        elif scale and not (between and between[0] >= TINY_SCALE):
            factor, scale = _split_scale(graph, scale)
            x = graph.apply("multiply", x, convert(graph, factor, compute))
        x = _drop(graph, x, keeps)
        rest = _narrow(graph, scale, compute, self.keeps_scale_positive) if scale else 1
        logits = Logits(x, rest, _two_words(graph, scale, compute) if scale else [], keeps, addend, limits)
        graph.flush = True
        result = self.formula(graph, logits)
        graph.flush = False
        return _clear_padding(graph, result, named.get("valid"))


@function("softmax")
class Softmax(Forward):
    """exp(scale * x), divided by its sum along the axis. A row with nothing kept gives zeros.

    >>> pk.softmax(np.float32([[1, 2, 3]]), mask=[True, True, False])
    array([[0.26894143, 0.73105854, 0.        ]], dtype=float32)
    """

    ranges = UNIT

    def evaluate(self, graph: Graph, operands: Operands, compute: str, weak_as: str = "") -> Value:
        x, scale, *masks = operands
        assert x and scale
        is_plain = not (any(masks) or x.as_held().quant) and is_tuned_natively()
        if not (
            is_plain and scale.between and TINY_SCALE <= scale.between[0] < HUGE_SCALE and graph.may_use_whole_lines()
        ):
            return super().evaluate(graph, operands, compute, weak_as)
        words = _binary_scale(graph, scale, compute)
        return graph.reduce("sum", "softmax", graph.tile(load(graph, x, compute)), *words, store=True)[1]

    def formula(self, graph: Graph, logits: Logits) -> Value:
        (top,) = graph.reduce("max", "identity", logits.x, limits=logits.limits)
        alive, kernel = logits.alive(graph, top), "exp_scaled_gap" if logits.words else "exp_gap"
        top = _where(graph, alive, top, 0)
        total, terms = graph.reduce("sum", kernel, logits.x, top, *logits.words, store=True, limits=logits.limits)
        return graph.apply("multiply", terms, graph.apply("divide", 1, _where(graph, alive, total, 1)))


@function("log_softmax")
class LogSoftmax(Forward):
    """The logarithm of `softmax`. What is dropped gives -inf.

    >>> pk.log_softmax(np.float32([[1, 2, 3]]))
    array([[-2.4076061, -1.407606 , -0.407606 ]], dtype=float32)
    """

    ranges = LOG_UNIT

    def formula(self, graph: Graph, logits: Logits) -> Value:
        top, *trimmed = graph.reduce("max", "identity", logits.x, limits=logits.limits, store=bool(logits.limits))
        alive = logits.alive(graph, top)
        top = _where(graph, alive, top, 0)
        total = _where(graph, alive, logits.log_total(graph, top), 0)
        return graph.apply("log_share", *(trimmed or [logits.x]), top, logits.factor, total)


@function("logsumexp")
class LogSumExp(Forward):
    """log(sum(exp(scale * x))) along the axis.

    >>> pk.logsumexp(np.float32([[1, 2, 3]]))
    array([3.4076061], dtype=float32)
    """

    keywords = *Forward.keywords, KEEPDIMS
    returns = "A float array of x's shape without the axes."
    gives_one_value_a_line, merges_by, keeps_scale_positive = True, "logsumexp", False

    def formula(self, graph: Graph, logits: Logits) -> Value:
        x, limits = logits.x, logits.limits
        (top,) = graph.reduce("max", "identity", x, limits=limits)
        if graph.fallback == 0:
            graph.check("is_not_finite", top)
        result = graph.apply("add", graph.apply("multiply", top, logits.factor), logits.log_total(graph, top))
        if graph.fallback == 0:
            return result
        (nans,) = graph.reduce("sum", "identity", graph.apply("is_not_equal", x, x, 1), limits=limits)
        infinite = graph.apply("is_equal", graph.apply("absolute", top), np.inf, 1)
        return _where(graph, nans, np.nan, _where(graph, infinite, top, result))


class Backward(OnBlocked):
    arguments = (
        replace(X, name="grad", doc="the gradient for the forward result"),
        replace(X, name="y", doc="the forward result, of the same shape", fits="same"),
        AXIS,
    )
    returns, fusable = (
        "The gradient for the forward input: an array of grad's shape and the promoted float type.",
        False,
    )

    def gradient(self, graph: Graph, grad: Value, y: Value) -> Value:
        raise NotImplementedError

    def formula(self, graph: Graph, grad: Value, y: Value, valid: Operand | None = None, **_: object) -> Value:
        grad, y = (_clear_padding(graph, graph.tile(value), valid) for value in (grad, y))
        return _clear_padding(graph, self.gradient(graph, grad, y), valid)


@function("softmax_backward")
class SoftmaxBackward(Backward):
    """y * (grad - sum(grad * y)), where y is the result of `softmax`.

    >>> pk.softmax_backward(np.float32([1, 0]), np.float32([0.5, 0.5]))
    array([ 0.25, -0.25], dtype=float32)
    """

    def gradient(self, graph: Graph, grad: Value, y: Value) -> Value:
        if graph.may_use_whole_lines():
            return graph.reduce("sum", "softmax_gradient", grad, y, store=True)[1]
        return graph.apply("softmax_gradient", grad, y, *graph.reduce("sum", "multiply", grad, y))


@function("log_softmax_backward")
class LogSoftmaxBackward(Backward):
    """grad - exp(y) * sum(grad), where y is the result of `log_softmax`.

    >>> pk.log_softmax_backward(np.float32([1, 0]), np.log(np.float32([0.5, 0.5])))
    array([ 0.5, -0.5], dtype=float32)
    """

    def gradient(self, graph: Graph, grad: Value, y: Value) -> Value:
        return graph.apply("log_softmax_gradient", grad, y, *graph.reduce("sum", "identity", grad))
