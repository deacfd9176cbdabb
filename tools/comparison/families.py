"""A random valid call of each public function, with the faults that are peculiar to it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from .drafts import (
    BYTES,
    FLOATS,
    INTEGERS,
    STORAGES,
    Array,
    Draft,
    Draw,
    Shape,
    Type,
    add_fault,
    choose_container,
    choose_result,
    script,
)

Values = list[Array | str]

FAULTY_SHARE = 0.15
LABELLED = ("labelled", "frame")
EVERY_CONTAINER = ("tensor", "listed", "lazy", *LABELLED)
NO_FLAG: Values = ["'yes'", "None", "2", "np.ones(2, bool)"]
NO_AXIS: Values = ["9", "-9", "1.5", "'rows'", "(0, 0)"]
NO_PARAMETER: Values = ["np.nan", "np.inf", "'text'", "np.ones(77)", "1j"]
COMPARISONS = ("equal", "not_equal", "greater", "greater_equal", "less", "less_equal")
SATURATING = ("add", "subtract", "multiply", "squared_difference", "prelu")
NEED_UPCAST = ("tanh", "sigmoid", "softplus", "elu", "gelu")
PARAMETERS = {
    **dict.fromkeys("identity abs square sqrt exp log erf round relu sigmoid silu hardswish mish gelu".split(), ""),
    **dict.fromkeys(["linear", "tanh", "hardsigmoid"], "alpha beta"),
    **dict.fromkeys(["leaky_relu", "elu"], "alpha"),
    **dict.fromkeys(["softplus", "swish"], "beta"),
    "bounded_relu": "upper",
}


def _flag(draw: Draw) -> str:
    return draw.one("True", "True", "True", "np.True_", "False")


def _weight(draw: Draw, shape: Shape) -> tuple[Array, str]:
    """A weight and the further arguments of a `pack` that takes it."""
    if draw.chance(0.45):
        kind = draw.one(Type(draw.choice(FLOATS)), Type(draw.choice(BYTES)), draw.quantized(shape, BYTES, (0, -2)))
        return draw.array(shape, kind, "normal" if kind.is_float else "full"), ""
    storage, kind = draw.one("float32", "float16", "bfloat16", "int8", "int8", "int4", "int4"), draw.type(shape)
    group = draw.one("", ", group=None", ", group=None", ", group=64", ", group=96") if "int" in storage else ""
    values = "full" if kind.quant or not kind.is_float and storage != "float16" and draw.chance(0.5) else "normal"
    return draw.array(shape, kind, values), f", {storage!r}{group}"


def dense(draw: Draw) -> Draft:
    inputs = draw.length(1, 5, 8, 31, 32, 33, 64, 96, 130, 300, long=4200)
    outputs = inputs if inputs < 200 and draw.chance(0.25) else draw.length(1, 3, 15, 16, 17, 33, 48, 100, long=400)
    rows = (*draw.leading(0, 0, 1), draw.one(7, 13, 40, 150)) if draw.chance(0.3) else draw.leading(0, 1, 1, 2, 3, 4)
    shape, x = (*rows, outputs), draw.array((*rows, inputs))
    if draw.chance(0.25):
        x = draw.array(x.shape, draw.one(Type(draw.choice(BYTES)), draw.quantized(x.shape, BYTES)))
    weights, packing = _weight(draw, (outputs, inputs))
    draft = Draft("dense", {"x": x, "weights": weights}, shape=shape, refused=("masked", *LABELLED))
    if packing or draw.chance(0.6):
        draft.put("weights", replace(weights, wrap=f"pk.pack({{}}{packing})"))
    if draw.chance(0.6):
        has_groups = "int" in packing and "None" not in packing
        counts_no_step = x.type.name in BYTES and (has_groups or x.type.axis in (-1, len(rows)))
        bias = draw.array(draw.one((outputs,), (outputs,), (outputs,), ()))
        if counts_no_step:
            draft.faults["bias"] = ["3", Array((outputs,), Type("int32"), 0)]
            bias = bias if bias.type.quant else replace(bias, type=Type(draw.choice(FLOATS)), values="normal")
        number = "0.3" if counts_no_step else draw.one(draw.number(), draw.number(), "2**40 + 1")
        draft.positional["bias"] = number if draw.chance(0.2) else bias
    if draw.chance(0.35):
        draft.put("residual", draw.number() if draw.chance(0.15) else draw.beside(x, draw.within(shape)))
    if draw.chance(0.5):
        draft.put("activation", _activation(draw, draft, shape))
    draft.keywords |= draw.some(0.3, quantize_input=_flag(draw))
    draft.faults["quantize_input"] = NO_FLAG
    draft.faults["activation"] = [
        *("np.tanh", "'relu'", "pk.softmax", "pk.add", "pk.dense", "pk.plan(pk.relu, np.ones(3))", "pk.top_k"),
        *("pk.fuse(lambda y: y - y.max(-1, keepdims=True))", "pk.fuse(lambda y: (y, y + 1))"),
        "pk.fuse(lambda y: y * np.ones(77))",
    ]
    draft.faults["weights"] = [
        Array(weights.shape, Type("int32"), 0),
        Array(weights.shape, Type("float32"), 0, "special"),
        Array(weights.shape, Type("float32"), 0, wrap="lazy({})"),
    ]
    return draft


def _activation(draw: Draw, draft: Draft, shape: Shape) -> str:
    if draw.chance(0.55):
        return f"pk.{draw.choice(list(PARAMETERS))}"
    if draw.chance(0.3):
        draft.result_types = ("uint8", "float32") + ("bool",) * ("residual" not in draft.keywords)
        return f"pk.fuse(lambda y: {draw.one('y > 0.5', 'pk.less_equal(y, 2)', '(y > -1) & (y != 3)')})"
    if draw.chance(0.3):
        return "pk.fuse(lambda y: " + draw.one("pk.gelu(y, 'tanh')", "pk.clip(y, -2, 5) * 3", "y * y - 1") + ")"
    captured = draw.array(draw.within(shape))
    draft.before.append(f"captured = {captured}")
    if len(captured.shape) > 1 or captured.type.quant:
        draft.containers = ("tensor", "listed")
    return "pk.fuse(lambda y: " + draw.one("pk.prelu(y, captured)", "pk.silu(y) * captured", "y - captured") + ")"


def _softmax_options(draw: Draw, draft: Draft, scores: Shape, per_row: Shape) -> None:
    if draw.chance(0.45):
        mask = draw.within(scores)
        kind = draw.one(Type("bool"), Type(draw.choice(FLOATS)), draw.type(mask))
        draft.put("mask", draw.array(mask, kind, "" if kind.quant else draw.one("mask", "mask", "padding")))
    if draw.chance(0.25):
        draft.put("scale", draw.one("0.125", "0.3", "-0.5", "0.0", "2", "np.float32(0.3)", "np.float64(0.1)"))
    elif draw.chance(0.25):
        draft.put("scale", draw.array(per_row, draw.plain(), "normal"))
    draft.faults |= {"causal": NO_FLAG, "scale": [*NO_PARAMETER, draw.array((), draw.quantized(()))]}


def attention(draw: Draw) -> Draft:
    rows, columns = draw.length(1, 1, 2, 3, 5, 9, 17, 70, long=140), draw.length(1, 4, 9, 33, 64, 65, 150, long=2500)
    size = draw.length(1, 3, 8, 16, 20, 32, 64, long=130)
    width = size if draw.chance(0.7) else draw.length(1, 5, 16, 40, long=130)
    batch = draw.leading(0, 0, 1, 2) if rows * columns < 3000 else ()
    shared = (draw.one(1, 2, 3),) if batch or draw.chance(0.8) else ()
    heads = tuple(n * draw.one(1, 1, 2, 3) for n in shared)
    full = draw.choice("qqkv")  # One operand has all the leading axes, so that the result has them.
    fronts = {name: batch if name == full else draw.within(batch) for name in "qkv"}
    q = draw.array((*fronts["q"], *heads, rows, size))
    if shared == (1,) and not fronts["k"] and not fronts["v"] and draw.chance(0.5):
        shared = ()
    k, v = (
        draw.beside(q, (*fronts["k"], *shared, columns, size)),
        draw.beside(q, (*fronts["v"], *shared, columns, width)),
    )
    front = (*batch, *heads, rows)
    draft = Draft("attention", {"q": q, "k": k, "v": v}, shape=(*front, width), refused=("masked", *LABELLED))
    _softmax_options(draw, draft, (*front, columns), draw.one(front, draw.within((*front, 1))))
    draft.keywords |= draw.some(0.4, causal=_flag(draw))
    return draft


def rope(draw: Draw) -> Draft:
    size, rows = draw.length(2, 3, 8, 16, 33, 64, 128, long=1100), draw.leading(0, 1, 2, 3)
    rows += (draw.one(20, 300),) * draw.chance(0.15)
    pairs = size // 2 if draw.chance(0.7) else draw.randint(0, size // 2)
    x = draw.array((*rows, size))
    cos = draw.beside(x, (*draw.within(rows), pairs))
    sin = draw.beside(cos, cos.shape if draw.chance(0.7) else (*draw.within(rows), pairs))
    options = draw.some(0.5, interleaved=_flag(draw))
    faults = {"interleaved": NO_FLAG}
    return Draft(
        "rope", {"x": x, "cos": cos, "sin": sin}, options, x.shape, faults=faults, refused=("masked", *LABELLED)
    )


def top_k(draw: Draw) -> Draft:
    length = draw.length(1, 2, 7, 33, 100, 1000, long=270_000)
    others = draw.leading(0, 1, 1, 2, 3) if length < 2000 else draw.one((), (2,))
    axis = draw.randint(0, len(others))
    shape = (*others[:axis], length, *others[axis:])
    x = draw.array(shape, values=draw.one("", "", "special", "ties"))
    k = min(length, draw.one(0, 1, 1, 2, 5, 5, 40, 1000))
    options = {} if axis == len(others) and draw.chance(0.7) else {"axis": str(axis - draw.one(0, len(shape)))}
    faults: dict[str, Values] = {"k": ["-1", str(length + 1), "1.0", "None"], "axis": [*NO_AXIS, "None"]}
    positional: dict[str, Array | str] = {"x": x, "k": draw.one(str(k), f"np.int32({k})")}
    return Draft(
        "top_k", positional, dict(options), faults=faults, refused=("masked", *LABELLED), plans=draw.chance(0.03)
    )


def _packed(draw: Draw) -> Array:
    shape = draw.length(1, 3, 16, 17, 50, long=300), draw.length(1, 7, 32, 33, 96, 130, long=1100)
    weight, packing = _weight(draw, shape)
    return replace(weight, wrap=f"pk.pack({{}}{packing})")


def pack(draw: Draw) -> Draft:
    packed = _packed(draw)
    weight, packing = _weight(draw, packed.shape)
    if weight.type.name in ("float32", "float64", "bfloat16") and "'float16'" not in packing:
        weight = replace(weight, values=draw.one("normal", "wide", "ties"))
    elif packing and "'float16'" not in packing and draw.chance(0.3):
        weight = draw.array(weight.shape, Type(draw.one("int64", "uint64", "int32")), "halfway")
    if draw.chance(0.15) and (packed.values == "normal" or "'float16'" not in packing):
        weight = packed
    storage, _, group = packing.removeprefix(", ").partition(", group=")
    if storage not in ("", "'int4'") and draw.chance(0.2):
        storage = f"np.dtype({storage})"
    draft = Draft("pack", {"weight": weight, "storage": storage or "None"}, {"group": group} if group else {})
    draft.function, draft.plans = draw.one("pk.pack", "pk.pack", "pk.PackedWeights"), draw.chance(0.03)
    draft.containers = EVERY_CONTAINER if storage else ("tensor", "lazy")
    draft.faults = {
        "storage": ["'int16'", "'float64'", "'int3'", "4", "pk.QuantType('int8', 0.1)"],
        "group": ["0", "48", "-32", "32.0", "2**31", "'all'"],
        "weight": [Array(weight.shape, Type("float64"), 0, "special")],
    }
    return draft


def lookup(draw: Draw) -> Draft:
    weights = _packed(draw)
    rows, ids = weights.shape[0], draw.leading(0, 1, 1, 2)
    keys: Values = ["slice(None)", "slice(1, None, 2)", "slice(None, None, -3)", "...", "[]"]
    keys.append(draw.array((rows,), Type("bool")))
    if rows:
        picks = replace(draw.array(ids, Type(draw.choice(INTEGERS)), "full"), wrap=f"{{}} % {min(rows, 100)}")
        keys += [str(draw.axis(rows)), str([draw.axis(rows) for _ in range(3)]), *[picks] * 4]
    faults: dict[str, Values] = {"ids": [str(rows), f"[{-rows - 1}]", "(0, 0)", "0.0", "np.uint64([2**64 - 1])"]}
    draft = Draft("lookup", {"ids": draw.choice(keys)}, faults=faults, containers=(), plans=False)
    draft.before, draft.function = [f"weights = {weights}"], "weights.__getitem__"
    return draft


def _operand(draw: Draw, *counts: int) -> Array:
    shape = [*draw.leading(*counts), draw.length(1, 3, 16, 37, 83, 300, long=20_000)]
    if draw.chance(0.3):
        draw.shuffle(shape)
    return draw.array(tuple(shape))


def activation(draw: Draw) -> Draft:
    name, x = draw.choice([*PARAMETERS, "clip"]), draw.array(()) if draw.chance(0.05) else _operand(draw, 0, 1, 2, 3)
    draft = Draft(name, {"x": x}, shape=x.shape, containers=EVERY_CONTAINER)
    for parameter in PARAMETERS.get(name, "").split():
        draft.keywords |= draw.some(0.5, **{parameter: draw.one("0.3", "2", "1.5", "np.float32(0.7)")})
        draft.faults[parameter] = NO_PARAMETER
    if name == "clip":
        draft.containers = ("tensor", "lazy")
        for bound, number in (("lower", draw.one("-1", "-0.5", "-np.inf")), ("upper", draw.one("2", "2.5", "np.inf"))):
            value = number if draw.chance(0.5) else draw.beside(x, draw.within(x.shape))
            draft.keywords |= draw.some(0.7, **{bound: value})
    if name == "gelu":
        draft.keywords |= draw.some(0.6, approximate=repr(draw.one("none", "tanh", "fast")))
        draft.faults["approximate"] = ["'exact'", "True"]
    if name in NEED_UPCAST and (x.type.name == "float16" or draw.chance(0.1)):
        draft.put("upcast", "True")
        draft.faults["upcast"] = ["False", *NO_FLAG]
    return draft


def binary(draw: Draw) -> Draft:
    name = draw.one(*SATURATING, *SATURATING, *COMPARISONS, "maximum", "minimum", "divide", "divide", "power", "where")
    a = _operand(draw, 0, 1, 2, 3)
    b: Array | str = draw.beside(a, draw.within(a.shape))
    if draw.chance(0.2):
        b = draw.number() if a.type.is_float or a.type.quant else draw.one("2", "0.3", "np.int16(7)")
    if name == "power" and isinstance(b, Array) and not b.type.is_float:
        b = replace(b, values="mask")
    pair = {"a": a, "b": b} if name == "power" or draw.chance(0.7) else {"a": b, "b": a}
    draft = Draft(name, pair, shape=a.shape, containers=EVERY_CONTAINER)
    if name == "where":
        draft.positional = {"condition": draw.array(draw.within(a.shape), draw.one(Type("bool"), draw.plain())), **pair}
    elif name in SATURATING:
        draft.keywords, draft.faults = draw.some(0.4, saturate=_flag(draw)), {"saturate": NO_FLAG}
    elif name in COMPARISONS:
        draft.keywords, draft.faults = draw.some(0.3, as_mask="True"), {"as_mask": NO_FLAG}
        draft.result_types = ("uint8",) if draft.keywords else ("bool",)
    elif name == "divide":
        draft.keywords, draft.faults = draw.some(0.5, rounding=draw.one("'floor'", "'trunc'")), {"rounding": ["'up'"]}
    return draft


def bias_add(draw: Draw) -> Draft:
    x = _operand(draw, 0, 1, 2, 3)
    axis = draw.axis(len(x.shape))
    kind = Type(draw.choice(FLOATS if x.type.is_float else INTEGERS))
    bias = draw.array((x.shape[axis],), x.type if x.type.axis is None and draw.chance(0.5) else kind)
    return Draft("bias_add", {"x": x, "bias": bias}, {"axis": str(axis)}, x.shape, faults={"axis": NO_AXIS})


def conversion(draw: Draw) -> Draft:
    name, x = draw.one("cast", "quantize", "dequantize"), _operand(draw, 0, 1, 2)
    if name == "quantize":
        return Draft(name, {"x": x, "dtype": str(draw.quantized(x.shape))}, shape=x.shape)
    if name == "cast":
        return Draft(name, {"x": draw.array(x.shape, draw.plain()), "dtype": str(draw.plain())}, shape=x.shape)
    return Draft(name, {"q": draw.array(x.shape, draw.quantized(x.shape))}, shape=x.shape, result_types=FLOATS)


def along_axes(draw: Draw) -> Draft:
    name = draw.one(*["softmax", "log_softmax", "logsumexp", "layer_norm"] * 2, "rms_norm", "l2_normalize", "backward")
    x = _operand(draw, 0, 1, 1, 2, 3)
    ndim = len(x.shape)
    axis = draw.one(-1, -1, draw.axis(ndim), tuple(sorted(draw.sample(range(ndim), draw.randint(1, ndim)))), None)
    axes = range(ndim) if axis is None else axis if isinstance(axis, tuple) else [axis % ndim]
    draft = Draft(name, {"x": x}, {"axis": str(axis)}, x.shape, faults={"axis": NO_AXIS}, containers=EVERY_CONTAINER)
    if name == "backward":
        draft.name, draft.positional["y"] = (
            draw.one("softmax_backward", "log_softmax_backward"),
            draw.beside(x, x.shape),
        )
    elif "norm" in name:
        for parameter in {"layer_norm": ["weight", "bias"], "rms_norm": ["weight"]}.get(name, []):
            draft.keywords |= draw.some(0.6, **{parameter: draw.beside(x, tuple(x.shape[d] for d in axes))})
        draft.keywords |= draw.some(0.3, eps=draw.one("1e-3", "0.0", "1e-12"))
        draft.faults["eps"] = ["-1.0", *NO_PARAMETER]
    else:
        kept = tuple(1 if d in axes else n for d, n in enumerate(x.shape))
        _softmax_options(draw, draft, x.shape, draw.within(kept))
        draft.keywords |= draw.some(0.4 * (ndim > 1 and axis == -1), causal=_flag(draw))
        if name == "logsumexp":
            draft.keywords |= draw.some(0.4, keepdims="True")
            draft.shape = (
                kept if "keepdims" in draft.keywords else tuple(n for d, n in enumerate(kept) if d not in axes)
            )
    return draft


def blocked(draw: Draw) -> Draft:
    shape = (draw.one(1, 2), draw.one(3, 8, 16, 20, 37), *draw.leading(0, 1, 2))
    x = draw.array(shape, draw.quantized(shape, axes=()) if draw.chance(0.2) else draw.plain())
    block = draw.one(4, 8, 16)
    name = draw.one("to_blocked", "from_blocked", "softmax", "log_softmax", "softmax_backward", "log_softmax_backward")
    if name == "to_blocked":
        faults: dict[str, Values] = {"block": ["5", "8.0"], "axis": NO_AXIS}
        return Draft(
            name, {"x": x, "block": str(block), "axis": str(draw.axis(len(shape)))}, faults=faults, plans=False
        )
    x = replace(x, wrap=f"pk.to_blocked({{}}, {block})")
    if name == "from_blocked":
        return Draft(name, {"x": x}, plans=False)
    draft = Draft(name, {"x": x}, {"axis": str(draw.one(1, draw.axis(len(shape))))}, faults={"axis": NO_AXIS})
    draft.containers = ()
    if "backward" in name:
        draft.positional["y"] = replace(x, seed=x.seed + 1)
    else:
        draft.keywords |= draw.some(0.4, mask=draw.array(draw.within(shape), Type("bool")), scale="0.3")
    draft.keywords |= draw.some(0.3, out=replace(x, type=Type(draw.choice(FLOATS)), values="normal"))
    return draft


def calibrate(draw: Draw) -> Draft:
    x = replace(_operand(draw, 0, 1, 2), values="normal")
    axes = [d for d, n in enumerate(x.shape) if n]
    options = draw.some(0.5, symmetric="True", axis=str(draw.choice(axes) if axes else None))
    faults: dict[str, Values] = {"storage": ["'float32'", "'int64'"], "axis": NO_AXIS}
    return Draft("calibrate", {"x": x, "storage": repr(draw.choice(STORAGES))}, options, faults=faults, plans=False)


STEPS = [
    *("({} + {})", "({} - {})", "({} * {})", "({} / {})", "({} % {})", "({} * 0.7)", "({} ** 2)", "(1 - {})"),
    *(
        "np.maximum({}, {})",
        "np.where({} > 0, {}, 0.5)",
        "np.hypot({}, {})",
        "np.arctan2({}, {})",
        "np.clip({}, -1, 2)",
    ),
    *(f"np.{name}({{}})" for name in "sqrt abs floor sign exp expm1 log1p log2 sin cos tan arctan sinh tanh".split()),
    *(f"pk.{name}({{}})" for name in "gelu silu relu sigmoid erf softplus hardswish".split()),
]
ROW_STEPS = [
    *("pk.softmax({})", "pk.layer_norm({})", "pk.rms_norm({})", "pk.log_softmax({}, 0)"),
    *(f"(a - {{}}.{name}({axis}, keepdims=True))" for name in ("sum", "mean", "max", "std") for axis in (0, -1, None)),
]


def _formula(draw: Draw, names: list[str], depth: int) -> str:
    """An expression with the shape of `a`, which has no empty axis."""
    if not depth:
        return "pk.identity(a)"
    step, first = draw.choice(ROW_STEPS if draw.chance(0.15) else STEPS), _formula(draw, names, depth - 1)
    return step.format(first, draw.choice(names) if draw.chance(0.7) else _formula(draw, names, depth - 1))


def fused(draw: Draw) -> Draft:
    a = draw.array(tuple(n or 1 for n in _operand(draw, 0, 1, 1, 2).shape))
    operands = {"a": a} | {name: draw.beside(a, draw.within(a.shape)) for name in "bc"[: draw.randint(0, 2)]}
    draft = Draft("fuse", {**operands}, shape=a.shape, function="fused")
    names = list(operands)
    if draw.chance(0.3):
        draft.before.append(f"captured = {draw.array(draw.within(a.shape), draw.plain())}")
        names.append("captured")
    body, ending = _formula(draw, names, draw.randint(1, 4)), draw.random()
    if ending < 0.15:
        axis = draw.axis(len(a.shape))
        body = f"{body}.{draw.one('sum', 'mean', 'min', 'var')}({axis})"
        draft.shape = tuple(n for d, n in enumerate(a.shape) if d != axis % len(a.shape))
    elif ending < 0.3:
        body, draft.shape = f"({body}, {_formula(draw, names, 2)}{draw.one('', ' > 0', '.sum()')})", None
    elif ending < 0.4:
        body, draft.shape, draft.containers = f"operator.iadd(a, {body})", None, ()
        draft.put("a", Array(a.shape, Type(draw.choice(FLOATS)), a.seed, layout=draw.one("c", "strided", "fortran")))
    function = f"pk.fuse(lambda {', '.join(operands)}: {body})"
    draft.before.append(f"fused = {function}")
    return draft


# The numbers are each family's share of the calls, in percent.
FAMILIES: dict[Callable[[Draw], Draft], float] = {
    **{dense: 27, attention: 14, rope: 7, top_k: 5, pack: 5, lookup: 2},
    **{activation: 9, binary: 9, bias_add: 1.5, conversion: 2.5, along_axes: 8, blocked: 2, calibrate: 1, fused: 7},
}


class Case(NamedTuple):
    name: str
    fault: str  # This names the argument that was made wrong, if one was.
    script: str


def case(seed: int, index: int) -> Case:
    draw = Draw(f"{seed} {index}")
    (family,) = draw.choices(list(FAMILIES), list(FAMILIES.values()))
    draft = family(draw)
    choose_result(draw, draft)
    choose_container(draw, draft)
    valid = replace(draft, positional={**draft.positional}, keywords={**draft.keywords})
    fault = add_fault(draw, draft) if draw.chance(FAULTY_SHARE) else ""
    return Case(draft.name, fault, script(draw, draft, valid))
