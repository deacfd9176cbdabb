"""`attention`."""

from collections.abc import Sequence
from dataclasses import replace

from .._arrays.types import Type, accumulator_type
from .._call.arguments import Argument, Shape
from .._call.shapes import broadcast_shapes, fits_within
from .._drivers.attention import AttentionDriver
from .._drivers.layer import Driver
from .._errors import UnsupportedError
from .._programs.decoders import decoder
from .._runtime.targets import kernel_module
from .declared import Types
from .layer import MOST_ENTRIES, Layer, decoders
from .registry import function
from .softmax import CAUSAL, MASK

SCALE = Argument(
    "scale", "a number, or an array with one value a row; by default 1 / sqrt(head_dim)", None, "number or array",
    "per line", anchor=1 << 5,  # the accumulator, which follows the five operands
)  # fmt: skip


def _heads(shape: Shape) -> int:
    return shape[-3] if len(shape) > 2 else 1


def _disagreement(q: Shape, k: Shape, v: Shape) -> str | None:
    if min(map(len, (q, k, v))) < 2:
        return "each operand needs two axes at least"
    if q[-1] != k[-1]:
        return f"the last axis, head_dim, is {q[-1]} in q but {k[-1]} in k"
    if k[-2] != v[-2]:
        return f"axis -2, kv_len, is {k[-2]} in k but {v[-2]} in v"
    if _heads(k) != _heads(v):
        return f"axis -3, kv_heads, is {_heads(k)} in k but {_heads(v)} in v"
    if _heads(q) % _heads(k) if _heads(k) else _heads(q):
        return f"along axis -3, q's {_heads(q)} heads are no multiple of the {_heads(k)} of k and v"
    if max(q[-1], v[-1]) > MOST_ENTRIES:
        return f"head_dim and v_dim are limited to {MOST_ENTRIES}"
    return None


@function("attention", binds=False)
class Attention(Layer):
    """softmax(q @ k.mT, scale=scale, mask=mask, causal=causal) @ v, without the matrix of scores.

    Each run of heads // kv_heads heads shares one head of k and v. Leading axes broadcast, and the heads axis may be
    missing. A row with nothing kept gives zeros, and what a dropped key or value holds does not reach the result.

    >>> pk.attention(np.float32([[1], [1]]), np.float32([[2], [2]]), np.float32([[10], [20]]), causal=True)
    array([[10.],
           [15.]], dtype=float32)
    """

    arguments = (
        Argument("q", "the queries: (..., heads, q_len, head_dim)", fits="own", typed=True, is_like_result=True),
        Argument("k", "the keys: (..., kv_heads, kv_len, head_dim)", fits="own"),
        Argument("v", "the values: (..., kv_heads, kv_len, v_dim)", fits="own"),
    )
    keywords = (
        SCALE,
        replace(MASK, doc=f"it broadcasts to (..., heads, q_len, kv_len). {MASK.doc.capitalize()}", fits="own"),
        replace(CAUSAL, doc="query i keeps key j where j <= i + kv_len - q_len"),
    )
    returns = "An array of shape (..., heads, q_len, v_dim), with q's float type and q's order in memory."
    causal: bool

    def result_shape(self, q: Shape, k: Shape, v: Shape, scale: Shape | None, mask: Shape | None) -> Shape:
        try:
            problem, leading = _disagreement(q, k, v), broadcast_shapes([q[:-3], k[:-3], v[:-3]])
        except ValueError:
            problem = f"the leading axes, {q[:-3]}, {k[:-3]} and {v[:-3]}, do not broadcast"
        if problem:
            raise ValueError(
                f"{problem}. q, k and v have shapes {q}, {k} and {v}, and must be (..., heads, q_len, head_dim), "
                "(..., kv_heads, kv_len, head_dim) and (..., kv_heads, kv_len, v_dim)"
            )
        rows = (*leading, _heads(q), q[-2]) if max(map(len, (q, k, v))) > 2 else (q[-2],)
        if mask and not fits_within(mask, (*rows, k[-2])):
            raise ValueError(
                f"mask has shape {mask}, which does not broadcast to that of the scores, "
                f"(..., heads, q_len, kv_len) = {(*rows, k[-2])}"
            )
        return (*rows, v[-1])

    def uncut_axes(self, q: Shape, k: Shape, *others: object) -> Shape:
        return (-2, -1) if _heads(k) in (1, _heads(q)) else (-3, -2, -1)

    def driver(self, types: Types, results: Sequence[Type]) -> Driver:
        q, k, v, scale, mask, _ = types
        assert q and k and v
        if scale and scale.quant:
            raise UnsupportedError("scale cannot be quantized: pass dequantize(scale)")
        real = accumulator_type([q, k, v, *results])
        mask = Type("uint8") if mask and mask.dtype == "bool" else mask  # only its zeros matter
        of_mask = decoder(mask, real, "in order") if mask else None
        inputs = [*decoders([q, k, v], real), *decoders([scale], "float64"), of_mask]
        kernels = kernel_module(f"attention_{real}").KERNELS
        return AttentionDriver(inputs, real, kernels, self.causal, bool(mask and not mask.is_integer))
