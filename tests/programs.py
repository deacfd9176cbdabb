"""Seeded random NumPy programs, and the strict comparison of `jit` of each with the program itself.

    python tests/programs.py FIRST_SEED COUNT

Values flow only through steps that NumPy and pykernels round alike, so all must be equal, and branches agree. Steps
that may differ in their last bits go to the list `near`, which is compared within a bound.
"""

import contextlib
import copy
import random
import re
import sys
import types
import warnings

import numpy as np

import pykernels as pk
from pykernels._fuse.jit_recorder import set_thresholds, with_arrays

TYPES = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16".split() + ["float32", "float64"] * 4
SHAPES = [(7,), (33,), (4, 5), (6, 6), (3, 20), (18, 17), (2, 3, 4), (3, 1, 5)]
LARGE_SHAPES = [(9000,), (100, 100), (300, 40), (10, 30, 32), (2000, 5)]
CHOICES = {
    "op": "+ - * / + - * // % & | ^ < <= > == !=".split(),
    "iop": "+= -= *= += -= /= //= %= &= |= ^= <<= >>=".split(),
    "number": """
        0 1 2 3 -1 7 100 300 0.5 -1.5 2.0 1e3 True np.float32(1.5) np.int16(3) np.uint8(2) np.float64(4) k n
    """.split(),
    "unary": """
        np.abs np.negative np.square np.sign np.floor np.ceil np.rint np.trunc np.isnan np.isinf np.isfinite np.invert
        np.logical_not np.positive np.sqrt np.copy np.ravel np.transpose np.squeeze np.zeros_like np.round
    """.split(),
    "binary": """
        np.add np.subtract np.multiply np.maximum np.minimum np.logical_and np.logical_or np.logical_xor np.left_shift
        np.right_shift np.floor_divide np.remainder np.greater_equal np.bitwise_xor
    """.split(),
    "unfused": [
        "np.sort({a})", "np.roll({a}, 1)", "np.flip({a})", "np.asarray({a})", "np.array({a})", "np.atleast_2d({a})",
        "np.broadcast_arrays({a}, {a})[0]", "np.maximum.accumulate({a} > 0)", "np.concatenate([{a}, {a}])[::2]",
        "np.split({a}, [1])[1]", "copy.deepcopy({a})", "{a}.view()", "{a}.flatten()", "np.divmod({a}, 3)[1]",
        "np.asarray(memoryview({a}))", "np.from_dlpack({a})", "np.stack(list({a}))", "{a}.real", "({a} + 1j).real",
    ],
    "key": """
        1: :-1 ::2 ::-1 0 -1 ...,0 ...,1: ...,:-1 None ...,None : ... :,None 1:-1 0,... 1:,1: :-1,:-1 ...,::-1 n%2:
    """.split(),
    "axis": ["0", "-1", "None", "-1, keepdims=True", "0, keepdims=True", "(0, -1)", "1"],
    "dtype": [f"np.{name}" for name in TYPES],
    "real": ["np.float32", "np.float64"],
    "extreme": "max min any all argmax argmin".split(),
    "smooth": "np.tanh np.arctan np.sin np.cos np.exp np.expm1 np.exp2 np.sinh".split(),
    "statistic": "np.sum np.mean np.var np.std np.nansum np.nanmean np.nanvar np.nanstd np.linalg.norm".split(),
    "test": ["state.count % 2", "flag", "k > 1", "({a} > 1).any()", "{a}.ndim > 1", "isinstance({a}, np.ndarray)"],
}  # fmt: skip
# {v} is a name to bind, {a} any array, {t} one that is used twice, and {x} an array or a number.
EXPRESSIONS = [
    *["{a} {op} {x}", "{x} {op} {a}", "({a} {op} {x}) {op} {a}"] * 5, *["{unary}({a})", "{binary}({a}, {x})"] * 3,
    *["{a}[{key}]", "{unfused}", "tame({a}).astype({dtype})", "np.where({a} > {number}, {x}, {x})"] * 3,
    "{a}", "{a}.T", "{a}.copy()", "{a}.reshape(-1)", "{t}.reshape({t}.shape[::-1])", "-{a}", "~{a}", "{a} ** 2",
    "{a} ** 0.5", "np.clip({a}, {number}, {number})", "{a}.clip(max={number})", "np.round({a}, 1)", "np.diff({a})",
    "{t}[1:] - {t}[:-1]", "np.where({a}, {a}, {a})", "{t}[{t} > 1]", "{a}.swapaxes(0, -1)", "{a} << 2", "{a} >> {a}",
    *["{a}.{extreme}({axis})", "whole({a}).sum({axis})", "({a} > 1).sum({axis})"] * 2, "np.nanmax({a}, {axis})",
    "tame({a}).astype({dtype}).astype(int).prod({axis})", "np.count_nonzero({a}, {axis})", "np.sign({a}).prod({axis})",
    "{t} - {t}.max(-1, keepdims=True)", "pk.relu({a})", "pk.maximum({a}, {x})", "inner({a}, {x})", "{a}.astype({real})",
]  # fmt: skip
EFFECTS = [
    *["{a} {iop} {x}", "{a}[{key}] {iop} {x}", "{a}[{key}] = {number}", "{t}[...] = tame({t} {op} {x})"] * 3,
    "{t}[1:] = tame({t}[:-1] * 2)", "{t}[1:] += {t}[:-1]", "{t}[{t} > {number}] = {number}", "{a}[{key}] = tame({a})",
    "{t} {iop} {t} {op} {x}", "{binary}({a}, {x}, out={a})", "{a}.fill(2)", "{a}.sort()", "np.copyto({a}, {a})",
    "np.asarray({a})[{key}] = 1", "{a}.flat[0] = 3", "state.kept = {a}", "state.w = {a} + 1", "state.count += 1",
    "state.w += 1", "state.w[0] = state.count", "state.w[...] = tame({a})", "log.append({a})", "log.append({a}.dtype)",
    "log.append(({t}.shape, {t}.size, isinstance({t}, np.ndarray)))", "log.append(str({a} > 1))",
    "log.append({a} is {a})", "log.append({a}.tolist())", "log.append(float({a}.max()))",
    "{a}.ndim > 32 or np.add.at({a}, [0, 0], 1)",  # NumPy itself crashes on more axes
    "near.append({smooth}(tame({a}).astype({real}) / 16))", "near.append({statistic}(tame({a}), axis={axis}))",
    "near.append(np.abs(tame({a}).astype({real})) ** 1.7)", "if state.count == 2: raise KeyError({a}.shape)",
]  # fmt: skip
HELPERS = """
def tame(x):
    "Numbers that every type holds, and no NaN."
    return np.clip(np.where(x == x, x, 0), 0, 100) if x.dtype.kind == "f" else x & 63

def whole(x):
    "Their sums are exact."
    return np.floor(tame(x)) if x.dtype.kind == "f" else x

inner = wrap(lambda a, b: a * 2 + b)
"""


def random_array(rng, shape, dtype, layout):
    if dtype.startswith("float"):
        x = (rng.normal(0, 3, shape) * rng.choice([1, 1, 50], shape)).astype(dtype)
        x[rng.random(shape) < 0.03 * rng.integers(2)] = rng.choice([np.nan, np.inf, 0])
    else:
        x = rng.integers(-9, 9, shape) if rng.integers(2) else rng.integers(-(2**63), 2**63, shape)
        x = x > 0 if dtype == "bool" else x.astype(dtype)
    if layout == "strided":
        return np.repeat(x, 2, -1)[..., ::2]
    x = np.asfortranarray(x) if layout == "fortran" else x
    x.flags.writeable = layout != "read-only"
    return x


class Program:
    def __init__(self, seed, is_large):
        self.seed, self.random = seed, random.Random(seed)
        shape = self.random.choice(LARGE_SHAPES if is_large else SHAPES)
        shapes = [shape, *self.random.choices([shape] * 4 + [shape[-1:], (*shape[:-1], 1), ()], k=2), shape]
        layouts = ["c"] * 12 + ["fortran", "strided", "read-only"]
        self.kinds = [(s, self.random.choice(TYPES), self.random.choice(layouts) if s else "c") for s in shapes]
        self.aliasing = self.random.choice([None] * 8 + [..., slice(None, None, -1), 0])
        self.names, self.scope = ["a", "b", "c", "state.w"], scope(lambda function: function)
        self.scope |= dict(zip(("a", "b", "c", "k", "n", "flag"), self.arguments(0), strict=True))
        self.scope |= {"state": self.state(), "log": [], "near": []}
        lines = [line for _ in range(self.random.randint(2, 14)) for line in self.statement(0)]
        returned = ", ".join(self.random.choices(self.names, k=self.random.randint(1, 4)))
        lines.append("return " + self.random.choice(["{}", "{}", "[{}]", "dict(all=({}))"]).format(returned))
        self.source = "def program(a, b, c, k, n, flag):\n" + "".join(f"    {line}\n" for line in lines)

    def arguments(self, call):
        rng = np.random.default_rng([self.seed, call])
        a, b, c = (random_array(rng, kind[0] or (1,), *kind[1:]).reshape(kind[0]) for kind in self.kinds[:3])
        return [
            a,
            b,
            c if self.aliasing is None else a if self.aliasing is ... else a[self.aliasing],
            0.5 + call,
            3 + call,
            call == 1,
        ]

    def state(self):
        return types.SimpleNamespace(
            w=random_array(np.random.default_rng(self.seed), *self.kinds[3]), count=0, kept=None
        )

    def filled(self, template, twice=None):
        def recent():
            return self.names[-1 - min(int(self.random.expovariate(0.3)), len(self.names) - 1)]

        def choice(match):
            kind = match[1] if match[1] != "x" else self.random.choice(["a", "number"])
            return twice if kind == "t" else recent() if kind == "a" else self.filled(self.random.choice(CHOICES[kind]))

        twice = twice or recent()
        return re.sub(r"{(\w+)}", choice, template)

    def statement(self, depth):
        kind = self.random.random()
        if kind < 0.15 and depth < 2:
            head = self.random.choice(
                [f"for _ in range({self.random.choice([2, 3, 40])}):" if not depth else "if n:", "if {test}:"]
            )
            head = self.filled(head)
            return [
                head,
                *(f"    {line}" for _ in range(self.random.randint(1, 3)) for line in self.statement(depth + 1)),
            ]
        for _ in range(8):
            # Inside a block, only a name that has a value is bound.
            is_new = not depth and self.random.random() < 0.8
            name = f"v{len(self.names)}" if is_new else self.random.choice([n for n in self.names if n != "state.w"])
            line = self.filled(
                self.random.choice(EFFECTS) if kind < 0.45 else f"{name} = {self.random.choice(EXPRESSIONS)}"
            )
            try:
                exec(line, self.scope)
            except Exception:
                if self.random.random() < 0.03:
                    return ["try:", f"    {line}", "except Exception as error:", "    log.append(type(error))"]
                continue
            if kind >= 0.45 and is_new and np.size(self.scope[name]) < 200_000:
                self.names.append(name)
            return [line]
        return ["pass"]


def scope(wrap):
    names = {"np": np, "pk": pk, "copy": copy, "wrap": wrap}
    exec(HELPERS, names)
    return names


def require_same(got, expected, where, may_be_lazy=False, bound=0):
    if may_be_lazy and type(got).__name__ == "LazyArray":
        assert isinstance(got, type(expected)), where
        got = np.asarray(got)
    assert type(got) is type(expected), f"{where}: {type(got)} for {type(expected)}"
    if isinstance(expected, dict):
        got, expected = list(got.items()), list(expected.items())
    if isinstance(expected, list | tuple) and not all(type(each) in (bool, int, float) for each in expected):
        assert len(got) == len(expected), where
        for i, pair in enumerate(zip(got, expected, strict=True)):
            require_same(*pair, f"{where}[{i}]", may_be_lazy, bound)
    elif isinstance(expected, np.ndarray | np.generic):
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape), f"{where}: {got!r} for {expected!r}"
        eps = bound * np.finfo(expected.dtype).eps if bound and expected.dtype.kind == "f" else 0
        is_close = np.allclose(got, expected, eps, eps, True) if eps else np.array_equal(got, expected, True)
        assert is_close, f"{where}: {got!r} for {expected!r}"
    else:
        is_numbers = isinstance(expected, list | tuple | float)
        assert np.array_equal(got, expected, True) if is_numbers else got == expected, (
            f"{where}: {got!r} for {expected!r}"
        )


def sharing(arrays):
    arrays = [x for x in arrays if isinstance(x, np.ndarray)]
    return [np.shares_memory(x, y) for i, x in enumerate(arrays) for y in arrays[:i]]


def orders(arrays):
    """Each one's axes of several entries, from the slowest in memory."""
    arrays = [x for x in arrays if isinstance(x, np.ndarray) and x.size]
    return [sorted(np.flatnonzero(np.greater(x.shape, 1)).tolist(), key=lambda d: -abs(x.strides[d])) for x in arrays]


def outcomes(program, wrap):
    """Of each call: what it returned or raised, its arguments, how arrays share and order memory, and the state."""
    names = scope(wrap) | {"state": program.state()}
    exec(program.source, names)
    function = wrap(names["program"])
    for call in range(3):
        names |= {"log": [], "near": []}
        arguments, raised = program.arguments(call), None
        try:
            result = function(*arguments)
        except Exception as error:
            result, raised = type(error), error
        if type(result) in (list, dict):  # these may hand out what an earlier call left in the state
            for key in list(result) if type(result) is dict else range(len(result)):
                result[key] = with_arrays(result[key]) if call else result[key]
        arrays = [*arguments, *(result if type(result) in (tuple, list) else [result])]
        memory = [sharing(arrays), orders(arrays)]
        yield [result, arguments, memory], [vars(names["state"]), names["log"]], names["near"], raised


@contextlib.contextmanager
def fusing_everything():
    before = set_thresholds(0, 0)
    try:
        yield
    finally:
        set_thresholds(*before)


def difference(program):
    pairs = zip(outcomes(program, pk.jit), outcomes(program, lambda function: function), strict=True)
    for call, (got, expected) in enumerate(pairs):
        try:
            require_same(got[0], expected[0], "result, arguments, memory")
            require_same(got[1], expected[1], "state, log", may_be_lazy=True)
            require_same(got[2], expected[2], "near", may_be_lazy=True, bound=2000)  # NumPy's own sums err that much
        except AssertionError as error:
            return f"call {call}, {error}\n{got[3]!r}, and in NumPy {expected[3]!r}"
    return None


def shorten(program):
    """Leaves out each line that the difference does not need."""
    lines = program.source.splitlines(keepends=True)
    for i in range(len(lines) - 1, 0, -1):
        program.source = "".join(lines[:i] + lines[i + 1 :])
        with contextlib.suppress(SyntaxError):
            lines = program.source.splitlines(keepends=True) if difference(program) else lines
    program.source = "".join(lines)


def check(seed):
    """Every eighth program has large arrays. The others run with the thresholds at zero, so that they are fused."""
    is_large = seed % 8 == 0
    with warnings.catch_warnings(action="ignore"), contextlib.nullcontext() if is_large else fusing_everything():
        program = Program(seed, is_large)
        if found := difference(program):
            shorten(program)
            raise AssertionError(f"seed {seed}: {program.kinds}\n{program.source}{difference(program) or found}")


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    failures = 0
    for seed in range(first, first + count):
        try:
            check(seed)
        except AssertionError as error:
            failures += 1
            print(error, end="\n\n", flush=True)
    print(f"{failures} of {count} programs differ")
    sys.exit(bool(failures))
