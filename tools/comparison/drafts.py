"""A call as data, the random choices that all functions share, and the call's text as a short script."""

from __future__ import annotations

import math
import random
from dataclasses import dataclass, field, replace
from typing import TypeVar

Item = TypeVar("Item")
Shape = tuple[int, ...]

FLOATS = ("float32", "float64", "float16", "bfloat16")
BYTES = ("int8", "uint8")
INTEGERS = (*BYTES, "int16", "uint16", "int32", "uint32", "int64", "uint64")
STORAGES = (*BYTES, *BYTES, "int16", "uint16", "int32")
TENSOR_LAYOUTS = ("c", "fortran", "rotated", "heads", "strided", "padded")
OUT_LAYOUTS = (*TENSOR_LAYOUTS, "reversed", "unaligned", "field", "swapped")
LAYOUTS = (*OUT_LAYOUTS, "broadcast", "readonly")


@dataclass(frozen=True)
class Type:
    """An element type. It is quantized if it has `quant`, the text of its `QuantType`."""

    name: str
    quant: str = ""
    axis: int | None = None

    @property
    def is_float(self) -> bool:
        return self.name in FLOATS

    def __str__(self) -> str:
        return self.quant or repr(self.name)


@dataclass(frozen=True)
class Array:
    shape: Shape
    type: Type
    seed: int
    values: str = "normal"
    layout: str = "c"
    wrap: str = "{}"  # This makes the argument of the array, as `pk.pack({})` or `tensor({})` do.
    view: str = ""  # With this text, the array lies in memory that the script has made already.

    @property
    def is_bare(self) -> bool:
        return self.wrap == "{}"

    @property
    def spec(self) -> str:
        return f"pk.Spec({self.shape}, {self.type})"

    def __str__(self) -> str:
        text = self.view or f"array({self.shape}, {self.type.name!r}, {self.values!r}, {self.layout!r}, {self.seed})"
        return self.wrap.format(f"pk.QuantizedArray({text}, {self.type})" if self.type.quant else text)


@dataclass
class Draft:
    """A valid call. An argument that is no `Array` is its own text."""

    name: str
    positional: dict[str, Array | str]
    keywords: dict[str, Array | str] = field(default_factory=dict)
    shape: Shape | None = None  # This is the result's, and None where the function takes no `out=`.
    function: str = ""  # By default it is `pk.<name>`.
    before: list[str] = field(default_factory=list)
    faults: dict[str, list[Array | str]] = field(default_factory=dict)  # Each value is wrong for that argument.
    containers: tuple[str, ...] = ("tensor", "listed", "lazy")  # The operands may be given as these.
    refused: tuple[str, ...] = ("masked",)
    result_types: tuple[str, ...] = ()  # If there are any, the result can have only these types.
    plans: bool = True

    @property
    def arguments(self) -> dict[str, Array | str]:
        return self.positional | self.keywords

    @property
    def operands(self) -> dict[str, Array]:
        return {name: each for name, each in self.arguments.items() if isinstance(each, Array) and name != "out"}

    def put(self, name: str, value: Array | str) -> None:
        (self.positional if name in self.positional else self.keywords)[name] = value


class Draw(random.Random):
    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def one(self, *items: Item) -> Item:
        return self.choice(items)

    def some(self, probability: float, **options: Array | str) -> dict[str, Array | str]:
        return {name: value for name, value in options.items() if self.chance(probability)}

    def axis(self, ndim: int) -> int:
        return self.randrange(-ndim, ndim)

    def leading(self, *counts: int) -> Shape:
        """One of these numbers of short axes, which are seldom empty."""
        return tuple(0 if self.chance(0.02) else self.one(1, 2, 2, 3, 5) for _ in range(self.choice(counts)))

    def length(self, *usual: int, long: int) -> int:
        return 0 if self.chance(0.015) else long if self.chance(0.05) else self.choice(usual)

    def within(self, shape: Shape) -> Shape:
        """A shape that broadcasts to `shape`."""
        if self.chance(0.5):
            return shape
        return tuple(1 if self.chance(0.3) else n for n in shape[self.randint(0, len(shape)) :])

    def quantized(self, shape: Shape, storages: tuple[str, ...] = STORAGES, axes: Shape | None = None) -> Type:
        """One scale, or one for each channel along one of `axes`, which by default are all."""
        storage = self.choice(storages)
        scale = self.one(0.02, 0.05, 0.125, 0.7) / {"int16": 64, "uint16": 64, "int32": 2**20}.get(storage, 1)
        zero = self.one(0, 120, 128) if storage[0] == "u" else self.one(0, 0, -3, 11)
        axes = tuple(d for d in (range(-len(shape), len(shape)) if axes is None else axes) if shape[d])
        if not axes or self.chance(0.5):
            return Type(storage, f"pk.QuantType({storage!r}, {scale}, {zero})")
        axis = self.choice(axes)
        return Type(storage, f"per_channel({storage!r}, {scale}, {zero}, {shape[axis]}, axis={axis})", axis)

    def plain(self) -> Type:
        return Type(self.choice(self.one(("float32",), FLOATS, FLOATS, (*INTEGERS, "bool"))))

    def type(self, shape: Shape) -> Type:
        return self.quantized(shape) if self.chance(0.2) else self.plain()

    def array(self, shape: Shape, kind: Type | None = None, values: str = "") -> Array:
        kind = kind or self.type(shape)
        if not values and kind.is_float:
            values = self.one(*["normal"] * 7, "special", "wide")
        values = values or ("full" if kind.quant or self.chance(0.4) else "normal")
        return Array(shape, kind, self.randrange(1000), values, "c" if self.chance(0.5) else self.choice(LAYOUTS))

    def beside(self, other: Array, shape: Shape) -> Array:
        """An operand that has the other's type more often than not, as in real programs."""
        return self.array(shape, other.type if other.type.axis is None and self.chance(0.6) else None)

    def number(self) -> str:
        return self.one("2", "-3", "0", "0.3", "-1.7", "True", "np.float32(0.3)", "np.float64(0.1)", "np.int16(7)")


def choose_result(draw: Draw, draft: Draft) -> None:
    """Adds `dtype=`, `out=`, both or neither."""
    if draft.shape is None or "dtype" in draft.arguments or draw.chance(0.45):
        return
    kind = Type(draw.choice(draft.result_types)) if draft.result_types else draw.type(draft.shape)
    if kind.name == "bool" and not draft.result_types or kind.axis is not None and draft.name == "logsumexp":
        kind = Type("int32")
    if draw.chance(0.3):
        draft.put("dtype", str(kind))
        return
    out = replace(draw.array(draft.shape, kind), layout=draw.one("c", draw.choice(OUT_LAYOUTS)))
    shared = [
        (name, each)
        for name, each in draft.operands.items()
        if each.is_bare and each.type.axis is None and each.type.name != "bool" and each.shape
    ]
    if shared and not draft.result_types and draw.chance(0.45):
        name, operand = draw.choice([pair for pair in shared if pair[1].shape == draft.shape] or shared)
        out = _overlapping(draw, draft, name, operand, draft.shape)
    draft.put("out", out)
    if not (out.type.is_float or out.type.quant) or draw.chance(0.1):
        draft.put("dtype", str(out.type))


def _overlapping(draw: Draw, draft: Draft, name: str, operand: Array, shape: Shape) -> Array:
    if operand.shape == shape and draw.chance(0.7):
        draft.put(name, replace(operand, layout=operand.layout if operand.layout in OUT_LAYOUTS else "c"))
        view = name + ".data" * bool(operand.type.quant) + draw.one("", "", "", "[::-1]", "[..., ::-1]")
        return replace(operand, view=view)
    size = math.prod(operand.shape) + math.prod(shape) + 8
    draft.before.append(f"memory = {Array((size,), Type(operand.type.name), operand.seed, operand.values)}")
    first, second = (f"memory[{draw.one(0, 1, 8)}:][:{math.prod(s)}].reshape({s})" for s in (operand.shape, shape))
    draft.put(name, replace(operand, view=first, layout="c"))
    return replace(operand, shape=shape, view=second, layout="c")


def choose_container(draw: Draw, draft: Draft) -> None:
    """Gives some of the plain arrays as another library's, where that is valid."""
    if not draft.containers or draw.chance(0.75):
        return
    container, arguments = draw.choice(draft.containers), draft.arguments
    arrays = {name: each for name, each in arguments.items() if isinstance(each, Array)}
    if container != "tensor" and ("out" in arguments or any(each.type.quant for each in arrays.values())):
        return
    if container not in ("tensor", "listed") and "Quant" in str(arguments).replace("per_channel", "Quant"):
        return
    if any(each.view for each in arrays.values()):
        return
    for place, (name, each) in enumerate(arrays.items()):
        if not each.is_bare or each.type.quant or place and draw.chance(0.5):
            continue
        if container == "tensor":
            each = replace(each, layout=draw.choice(TENSOR_LAYOUTS))
        elif container == "listed":
            if name == "weights" or not 0 < math.prod(each.shape) < 5000 or each.type.name == "uint64":
                continue
        elif container == "lazy":
            if name == "weights":
                continue
        elif place or not _takes_labels(each, draft):
            continue
        draft.put(name, replace(each, wrap=f"{container}({{}})"))


def _takes_labels(array: Array, draft: Draft) -> bool:
    """Labelled axes do not broadcast, and pandas holds neither every type nor more than two axes."""
    is_usual = array.type.name not in FLOATS[2:] and array.layout != "swapped"
    return is_usual and 0 < len(array.shape) < 3 and draft.shape in (None, array.shape)


def add_fault(draw: Draw, draft: Draft) -> str:
    """Makes one argument wrong, and returns its name."""
    out = draft.keywords.get("out")
    faults: dict[str, list[Array | str]] = {}
    for name, each in draft.operands.items():
        if each.view or isinstance(out, Array) and out.view.startswith(name):
            continue
        plain = replace(each, type=Type(each.type.name), wrap="{}", layout="c")
        faults[name] = [
            draw.one("None", "'text'", each.spec, "[[1.0], [2.0, 3.0]]"),
            replace(plain, wrap=f"{{}}.astype({draw.one('complex', 'object', 'np.longdouble')})"),
            replace(plain, wrap=f"{draw.choice(draft.refused)}({{}})"),
            *_misshapen(draw, each),
            *_misshapen(draw, each),
        ]
    if draft.shape is not None and not any("lazy" in each.wrap for each in draft.operands.values()):
        if isinstance(out, Array):
            own = replace(out, view="", wrap="{}")
            plain = replace(own, type=Type(own.type.name))
            faults["out"] = [replace(own, layout="readonly"), replace(plain, wrap="listed({})"), *_misshapen(draw, own)]
            faults["dtype"] = [repr("float32" if out.type.name == "float64" else "float64")]
        else:
            faults["dtype"] = ["'complex64'", "'no type'", "object", "3", "per_channel('int8', 0.1, 0, 77, axis=-1)"]
            if "dtype" not in draft.arguments:
                faults["out"] = [Array(draft.shape, Type(draw.one("int16", "bool", "complex64")), 0)]
    for name, values in draft.faults.items():
        faults[name] = faults.get(name, []) + values
    name = draw.choice(list(faults)) if faults and draw.chance(0.97) else "unknown"
    draft.put(name, draw.choice(faults.get(name, ["1"])))
    return name


def _misshapen(draw: Draw, array: Array) -> list[Array]:
    """The array with one axis too long, or with the wrong number of axes."""
    array = replace(array, type=array.type if array.type.axis is None else Type(array.type.name))
    if not array.shape or draw.chance(0.2):
        return [replace(array, shape=draw.one((), (7,), (7, 1, 1, 1, 1, *array.shape)))]
    axis = draw.randrange(len(array.shape))
    return [replace(array, shape=tuple(n + 2 * (d == axis) for d, n in enumerate(array.shape)))]


def script(draw: Draw, draft: Draft, valid: Draft) -> str:
    """Statements, one a line, that leave `result`, and `plan` where the call goes through one.

    `valid` is the draft before its fault. Some plans are made for it, so that the fault is the run's.
    """
    arrays = {name: each for name, each in draft.arguments.items() if isinstance(each, Array)}
    in_order = sorted(arrays, key=lambda name: name == "out")  # It may be a view of an operand.
    lines = [*draft.before, *(f"{name} = {arrays[name]}" for name in in_order)]
    function = draft.function or f"pk.{draft.name}"

    def listing(call: Draft, specs: float) -> str:
        def text(name: str, value: Array | str) -> str:
            if isinstance(value, Array) and value.is_bare and draw.chance(specs):
                return value.spec
            return name if value is arrays.get(name) else str(value)

        named = [f"{name}={text(name, value)}" for name, value in call.keywords.items()]
        return ", ".join([*(text(name, value) for name, value in call.positional.items()), *named])

    if not (draft.plans and draw.chance(0.25)):
        return "\n".join([*lines, f"result = {function}({listing(draft, 0)})"])
    planned = draw.one(draft, draft, valid)
    lines.append(f"plan = pk.plan({function}, {listing(planned, draw.one(0, 0.5, 1))})")
    lines += ["plan = pickle.loads(pickle.dumps(plan))"] * draw.chance(0.1)
    passed = {
        name: each for name, each in draft.keywords.items() if name in arrays or each != planned.keywords.get(name)
    }
    return "\n".join([*lines, f"result = plan({listing(replace(draft, keywords=passed), 0)})"])
