"""The list of chunk kernels. The build makes one kernel of each row for each target, and programs look rows up.

This file imports nothing of the package, because setup.py runs it.
"""

from typing import NamedTuple

SIGNED = ("int8", "int16", "int32", "int64")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
HALVES = ("float16", "bfloat16")
SMALL = ("uint8", "int8", "uint16", "int16")
COMPARISONS = ("is_equal", "is_not_equal", "is_less", "is_less_equal")
# The formulas that the register machine has too.
CHEAP_REALS = {
    *"identity absolute square relu rint negative root power_root linear clamp leaky_relu hardsigmoid degrees radians"
    " floor ceil trunc sign add subtract multiply divide maximum minimum squared_difference squared_gap prelu where"
    " nan_or_zero unpack pack".split(), *COMPARISONS,
}  # fmt: skip
CHEAP_INTEGERS = {
    *"add subtract multiply maximum minimum bitwise_and bitwise_or bitwise_xor left_shift right_shift".split(),
}


class Row(NamedTuple):
    """A formula from `math/` on these argument types.

    In the float modules `v` is the module's own type, and `u` is that type held in a register: a parameter, or a
    value that is the same along a row. A formula with an integer result leaves that in each lane's bits. A formula
    that gives a mask has the result `check`, which sends the tile to a fallback, or `flag`, which is stored as 0 or 1.
    """

    name: str
    arguments: tuple[str, ...]
    result: str
    cost: int = 2  # vector operations, roughly: it decides when to use threads and tables
    flush: bool = False  # runs with subnormals as zero, which the error bound allows and which is never slow
    shortcut: str = ""  # "formula guard": a cheaper formula with the same bits, for where the guard is clear
    reduces: str = ""  # as in `Graph.reduce`; the result is "v" if the terms are stored too
    then: str = ""  # a formula of the arguments and their total; it names the kernel, which needs whole lines
    prefetches: bool = False  # the next tile, as costly kernels do
    loop: str = ""  # a loop of its own, in place of a formula
    # Scalar kernels only.
    flags: str = ""  # "FLAG condition": the kernel returns the flag if the condition holds for some x0[i], x1[i]
    prepare: str = ""  # the last argument is a scalar, which the formula and a guard take after this function

    @property
    def is_cheap(self) -> bool:
        """Whether it can be a uop of the register machine, which has one narrow argument at most: the first."""
        first, *others = self.arguments
        if self.name in CHEAP_INTEGERS and first in (*SIGNED, *UNSIGNED):
            return True
        is_real = "v" in (first, self.result) and set(others) <= {"v", "u"} and others.count("v") < 3
        return self.name in CHEAP_REALS and is_real and self.reduces in ("", "sum", "max") and not self.then


def real_rows(single: bool) -> list[Row]:
    """The kernels of the float32 module, or of the float64 one."""

    def row(name: str, arguments: str, cost: int = 2, result: str = "v", **options: bool | str) -> Row:
        return Row(name, tuple(arguments), result, cost, **options)  # type: ignore[arg-type]

    rows = [
        *(row(name, "v") for name in ("identity", "absolute", "square", "relu", "rint", "negative")),
        row("root", "v", 8),
        row("power_root", "v", 8),
        row("linear", "vuu", 3),
        row("clamp", "vuu"),
        row("leaky_relu", "vu", 4),
        row("hardsigmoid", "vuu", 5),
        row("hardswish", "v", 5, flush=True),
        row("elu", "vu", 15, flush=True),
        row("sigmoid", "v", 15, flush=True),
        row("tanh", "v", 15, flush=True),
        row("scaled_tanh", "vuu", 19),
        row("softplus", "v", 25, flush=True),
        row("scaled_softplus", "vu", 30),
        row("silu", "v", 18, flush=True),
        row("swish", "vu", 22),
        row("mish", "v", 22, flush=True),
        row("gelu", "v", 28, flush=True),
        row("gelu_fast", "v", 17, flush=True),
        row("gelu_tanh", "v", 21, flush=True),
        row("exp", "v", 14, flush=True, shortcut="exp_moderate exp_is_extreme"),
        row("erf", "v", 25, flush=True),
        row("log", "v", 18, shortcut="log_normal log_is_special"),
        row("power", "vv", 65, shortcut="power_normal power_is_special"),
        *(row(name, "v", 20, shortcut=f"{name}_moderate angle_is_huge") for name in ("sin", "cos", "tan")),
        *(row(name, "v", 25) for name in ("arcsin", "arccos", "arctan", "sinh", "cosh")),
        *(row(name, "v", 3) for name in ("degrees", "radians", "floor", "ceil", "trunc", "sign")),
        row("exp2", "v", 12, flush=True),
        row("expm1", "v", 19),
        *(row(name, "v", 20, shortcut=f"{name}_normal not_positive_normal") for name in ("log2", "log10")),
        row("log1p", "v", 23, shortcut="log1p_moderate log1p_is_extreme"),
        row("log_expit", "v", 25, flush=True),
        row("logit", "v", 32, shortcut="logit_moderate logit_is_extreme"),
        *(row(name, "v", 33, flush=True) for name in ("erfc", "ndtr")),
        row("arctan2", "vv", 32),
        row("hypot", "vv", 20),
        row("logaddexp", "vv", 40),
        row("xlogy", "vv", 21, shortcut="xlogy_normal xlogy_is_special"),
        row("remainder", "vv", 22, shortcut="remainder_moderate quotient_is_extreme"),
        *(row(name, kinds) for name in ("add", "subtract", "multiply", "maximum", "minimum") for kinds in ("vv", "vu")),
        *(row(name, "vv", 3) for name in ("squared_difference", "prelu")),
        row("prelu", "vu", 3),
        row("divide", "vv", 6),
        row("divide_floor", "vv", 20, shortcut="divide_floor_moderate quotient_is_extreme"),
        row("divide_trunc", "vv", 12),
        row("where", "vvv"),
        *(row(name, "vvu", result=result) for name in COMPARISONS for result in ("v", "uint8")),
        # Along an axis.
        row("softmax", "vuu", 16, flush=True, reduces="sum", loop="softmax_lines"),
        row("identity", "v", 1, "", reduces="max"),
        row("identity", "v", 1, "v", reduces="max"),
        row("negative", "v", 2, "", reduces="max"),
        row("identity", "v", 1, "", reduces="sum"),
        row("nan_or_zero", "v", 2, "", reduces="sum"),
        row("identity", "vu", 3, "", reduces="across", loop="sum_across"),
        row("multiply", "vv", 2, "", reduces="sum"),
        row("multiply", "vv", 4, reduces="sum", then="softmax_gradient"),
        row("square", "v", 2, "", reduces="sum"),
        row("squared_difference", "vv", 3, "", reduces="sum"),
        row("squared_gap", "vu", 3, "", reduces="sum"),
        row("moments", "v", 3, "", reduces="sums"),
        row("moments_about", "vu", 4, "v", reduces="sums"),
        row("exp_gap", "vu", 14, "v", reduces="sum"),
        row("exp_scaled_gap", "vuuu", 16, "v", reduces="sum"),
        row("exp_others", "vu", 18, "", reduces="sums"),
        row("exp_scaled_others", "vuuu", 20, "", reduces="sums"),
        row("is_not_finite", "v", result="check"),
        *(row("is_unreliable", "vv", result=result) for result in ("check", "flag")),
        row("log_total", "vv", 9),
        row("padded_variance", "vvvv"),
        row("inverse_root", "v", 9),
        row("inverse_binade", "v", 8),
        row("add_mask", "vvv", 3),
        row("drop_unless", "vv"),
        *(row("log_share", kinds) for kinds in ("vvvv", "vuuu")),
        *(row("softmax_gradient", kinds) for kinds in ("vvv", "vvu")),
        row("log_softmax_gradient", "vvv", 17),
        *(row("standardize_affine", kinds, 3, prefetches=True) for kinds in ("vvvvv", "vvvuu")),
        *(row("rescale", kinds, prefetches=True) for kinds in ("vvv", "vvu")),
    ]
    if not single:
        return rows
    # Narrow types have their own kernel where the formula is too cheap to hide separate conversions.
    for half in HALVES:
        rows += [Row("identity", (half,), "v"), Row("identity", ("v",), half)]
        rows += [Row(name, (half, other), half, 4) for name in ("add", "multiply") for other in (half, "u")]
        rows += [Row("multiply", tuple(kinds), half, 3) for kinds in ("vv", "vu")]
    costly = [row for row in rows if row.name in ("sigmoid", "tanh", "silu", "gelu", "gelu_fast", "gelu_tanh")]
    rows += [row._replace(arguments=("float16",), result="float16", cost=row.cost + 2) for row in costly]
    for small in SMALL:
        rows += [Row("identity", (small,), "v"), Row("unpack", (small, "u", "u"), "v", 3)]
    rows += [row("pack", kinds, 8, small) for kinds in ("vuuuu", "vvvvv") for small in ("uint8", "int8", "uint16")]
    rows += [Row("pack_sum", (byte, byte, *"uuuu"), byte, 8) for byte in ("uint8", "int8")]
    return [*rows, Row("drop_unless", ("v", "uint8"), "v")]


def scalar_rows() -> list[Row]:
    """The kernels that are plain loops. Those that ignore the sign are listed for the unsigned types alone."""
    integers, words = (*SIGNED, *UNSIGNED, "wide"), (*UNSIGNED, "wide")
    rows = [Row(name, (t, t), t) for t in words for name in ("add", "subtract", "multiply", "squared_difference")]
    rows += [Row("power", (t, t), t, 60) for t in words]
    rows += [Row(name, (t, t, "uint8"), "uint8") for t in words for name in COMPARISONS[:2]]
    rows += [Row(name, (t, t, "uint8"), "uint8") for t in integers for name in COMPARISONS[2:]]
    rows += [Row(name, (t, t), t) for t in integers for name in ("maximum", "minimum")]
    rows += [Row(name, (t, t), t, 4) for t in integers for name in ("add_saturated", "subtract_saturated")]
    for name in ("divide_floor", "divide_trunc"):
        rows += [Row(name, (t, t), t, 20, flags="DIVIDED_BY_ZERO x1[i] == 0") for t in integers]
        by_number = Row(f"{name}_by", (), "", 12, flags="DIVIDED_BY_ZERO x1[0] == 0", prepare="as_divisor")
        shortcut = "divide_floor_by_two_or_more is_below_two" if name == "divide_floor" else ""
        rows += [by_number._replace(arguments=(t, t), result=t, shortcut=shortcut) for t in (*SIGNED, *UNSIGNED)]
    rows += [Row("keeps", (t,), "uint8", flags="SUSPECT_MASK x0[i] < -1") for t in (*SIGNED, "wide")]
    rows += [Row("as_exponent", (t,), t, flags="NEGATIVE_EXPONENT x0[i] < 0") for t in (*SIGNED, "wide")]
    rows += [Row("clamp", (t, t, t), t) for t in integers]
    for t in (*SIGNED, "wide"):
        rows += [Row("prelu", (t, t), t, 3), Row("absolute", (t,), t)]
    rows += [Row("multiply_far", ("wide", "wide"), "wide", 60), Row("keep_above", ("int16", "int16"), "int16")]
    rows += [Row("choose", (t, t, "uint8"), t) for t in UNSIGNED]
    rows += [Row(f"bitwise_{name}", (t, t), t) for name in ("and", "or", "xor") for t in UNSIGNED]
    rows += [Row("left_shift", (t, t), t, 4) for t in UNSIGNED]
    rows += [Row("right_shift", (t, t), t, 4) for t in (*SIGNED, *UNSIGNED)]
    rows += [Row("truncate", (real,), t) for real in ("float32", "float64") for t in ("int32", "int64")]  # C's cast
    rows += [Row("identity", ("int64",), "", 4, reduces=f"integer_{kind}") for kind in ("sum", "max", "product")]
    rows += [Row("identity", (real,), "", 20, reduces="product") for real in ("float32", "float64")]
    rows += [Row("swap_bytes", (t,), t) for t in UNSIGNED[1:]]
    rows += [Row("identity", (t,), word) for t in integers for word in (*words, "float32", "float64")]
    rows += [Row("round_double", ("float64",), t, 6) for t in integers]
    rows += [Row("round_float", ("float32",), "int32", 6), Row("round_to_odd", ("float64",), "float32", 8)]
    rows += [Row("round_in_order", ("float64",), "float32", 8)]
    rows += [Row("with_sticky_bit", (t,), "float64", 8) for t in ("int64", "uint64")]
    rows += [Row("identity", ("float32",), "float64"), Row("identity", ("float64",), "float32")]
    return rows + [Row("look_up", (index, "uint64"), entry, 6) for index in UNSIGNED[:2] for entry in UNSIGNED]


MODULES = {"float32": real_rows(True), "float64": real_rows(False), "scalar": scalar_rows()}
