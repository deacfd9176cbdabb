"""The table of operations. A key is a name, and after a colon the option that selects a variant."""

from __future__ import annotations

from . import integers, norms, softmax
from .elementwise import (
    BiasAdd,
    Cast,
    Clip,
    Comparison,
    Dequantize,
    Elementwise,
    Identity,
    Quantize,
    Relu,
    Square,
    Sum,
    Where,
)
from .recipe import SIGNED_UNIT, UNIT, Recipe


def _elementwise() -> dict[str, Recipe]:
    plain: dict[str, Recipe] = {
        "identity": Identity("identity", integer=integers.unchanged, keeps=True),
        "cast": Cast("cast", integer=integers.unchanged, keeps=True),
        "quantize": Quantize("quantize", keeps=True),
        "dequantize": Dequantize("dequantize", sensitive=False),
        "abs": Elementwise("abs", "absolute", integer=integers.absolute, sensitive=False),
        "square": Elementwise("square", integer=integers.saturating_multiply, sensitive=False),
        "round": Elementwise("round", "rint", integer=integers.unchanged, sensitive=False),
        "relu": Relu("relu", integer=integers.relu, keeps=True),
        "clip": Clip("clip", integer=integers.clip, keeps=True),
        "sqrt": Elementwise("sqrt", "root"),
        "negative": Elementwise("negative"),
        "divide": Elementwise("divide", arity=2, sensitive=False),
        "power": Elementwise("power", arity=2, integer=integers.power),
        "power:2": Square("power", arity=2, integer=integers.power),
        "where": Where("where", arity=2, integer=integers.unchanged, sensitive=False, keeps_bool=True),
        "bias_add": BiasAdd("bias_add", "add", arity=2, integer=integers.saturating_sum("add"), sensitive=False),
    }
    for name in "linear leaky_relu hardswish hardsigmoid silu swish mish gelu_tanh exp log erf".split():
        plain[name] = Elementwise(name)
    for kernel in ("sigmoid", "tanh", "scaled_tanh", "softplus", "scaled_softplus", "elu", "gelu"):
        name = kernel.removeprefix("scaled_")
        ranges = {"sigmoid": UNIT, "tanh": SIGNED_UNIT}.get(name)
        plain[kernel] = Elementwise(name, kernel, ranges=ranges, refuses_half=True)
        plain[f"{kernel}:upcast"] = Elementwise(name, kernel, ranges=ranges)
    for name, kind, wrapping, saturating in (
        ("add", Sum, integers.wrapping("add"), integers.saturating_sum("add")),
        ("subtract", Sum, integers.wrapping("subtract"), integers.saturating_sum("subtract")),
        ("multiply", Elementwise, integers.wrapping("multiply"), integers.saturating_multiply),
        (
            "squared_difference",
            Elementwise,
            integers.wrapping("squared_difference"),
            integers.saturating_squared_difference,
        ),
        ("prelu", Elementwise, integers.wrapping_prelu, integers.saturating_prelu),
    ):
        for key, integer in ((name, wrapping), (f"{name}:saturate", saturating)):
            plain[key] = kind(name, arity=2, integer=integer, sensitive=name == "squared_difference")
    for name in ("maximum", "minimum"):
        plain[name] = Elementwise(name, arity=2, integer=integers.extreme(name), keeps=True)
    for kernel in ("divide_floor", "divide_trunc"):
        plain[kernel] = Elementwise("divide", kernel, arity=2, integer=integers.quotient(kernel))
    for name, kernel, swapped in (
        ("equal", "is_equal", False), ("not_equal", "is_not_equal", False),
        ("less", "is_less", False), ("less_equal", "is_less_equal", False),
        ("greater", "is_less", True), ("greater_equal", "is_less_equal", True),
    ):  # fmt: skip
        plain[name], plain[f"{name}:mask"] = (Comparison(name, kernel, swapped, mask) for mask in (False, True))
    return plain


RECIPES = _elementwise() | softmax.RECIPES | norms.RECIPES
