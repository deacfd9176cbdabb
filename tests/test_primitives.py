"""Holds each primitive to its rule in simd.pxd. A small library is compiled from the target's header for that."""

import ctypes
import itertools
import os
import re
import runpy
import shlex
import shutil
import subprocess
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pykernels as pk

SIMD = Path(__file__).parents[1] / "pykernels" / "_kernels" / "simd"
COMPILER = shlex.split(os.environ.get("CC", "cc"))
pytestmark = [
    pytest.mark.skipif(not shutil.which(COMPILER[0]), reason="needs a C compiler"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]

# Each statement runs once for each row of the operands a, b and c. A, B and C are the rows as vectors.
PRELUDE = """
#include "lanes.h"
#define A pk_load(a)
#define B pk_load(b)
#define C pk_load(c)
#define GIVE(x) pk_store(out, x)
#define FLAGS(m) GIVE(pk_select(m, pk_splat(1), pk_splat(0)))
#define SET(x) pk_not_equal(x, pk_splat(0))
const int lanes = PK_LANES, constants[] = {PK_DOUBLE, PK_FRACTION_BITS, PK_BIAS, PK_FUSED};
"""
FUNCTION = """
void run_%s(char *out, char *a, char *b, char *c, ptrdiff_t n, ptrdiff_t rows, const ptrdiff_t *pitch) {
    for (; rows--; out += pitch[0], a += pitch[1], b += pitch[2], c += pitch[3]) { %s; }
}
"""
COMPARISONS = {"less": np.less, "less_equal": np.less_equal, "equal": np.equal, "not_equal": np.not_equal}
WIDENED = {"widen_u8": np.uint8, "widen_i8": np.int8, "widen_u16": np.uint16, "widen_i16": np.int16}
STATEMENTS = {
    **{name: f"FLAGS(pk_{name}(A, B))" for name in COMPARISONS},
    **{name: f"GIVE(pk_{name}(A))" for name in ("abs", "sqrt", "rint", "exponent_of", "significand_of")},
    **{name: f"GIVE(pk_{name}(A, B))" for name in ("larger", "smaller", "cap")},
    **{name: f"GIVE(pk_{name}(A, B, C))" for name in ("fma", "fma_exact", "ldexp")},
    "off_whole": "GIVE(pk_off_whole(A))",
    **{name: f"GIVE(pk_{name}(A, B))" for name in ("by_two_to", "by_two_to_floor")},
    "reciprocal_estimate": "GIVE(pk_reciprocal_estimate(A))",
    **{name: f"*(pk_real *)out = pk_{name}(A)" for name in ("sum_lanes", "max_lanes")},
    **{name: f"GIVE(pk_from_bits(pk_{name}(a)))" for name in WIDENED},
    "splat": "GIVE(pk_splat(*(pk_real *)a))",
    "isplat": "GIVE(pk_from_bits(pk_isplat(*(pk_word *)a)))",
    "store": "pk_store(out, pk_from_bits(pk_bits(pk_load(a))))",
    "stream": "pk_real y[PK_LANES] __attribute__((aligned(64))); pk_stream(y, A); pk_fence(); GIVE(pk_load(y))",
    "load_first": "GIVE(pk_load_first(a, n))",
    "store_first": "pk_store_first(out, A, n)",
    "copy_few": "pk_copy_few(out, a, n)",
    "either": "FLAGS(pk_either(SET(A), SET(B)))",
    "first_lanes": "FLAGS(pk_first_lanes(n))",
    "any": "*out = pk_any(SET(A)) != 0",
    "select": "GIVE(pk_select(SET(A), B, C))",
    "keep": "GIVE(pk_keep(SET(A), B))",
    "saturate8": "pk_saturate8(out, pk_bits(A), n)",
    "saturate8x4": "pk_saturate8x4(out, pk_bits(A), pk_bits(B), pk_bits(C), pk_bits(A), n)",
    "narrow16": "pk_narrow16(out, pk_bits(A))",
    "to_real": "GIVE(pk_to_real(pk_bits(A)))",
    "signed_nibble": "GIVE(pk_signed_nibble(pk_bits(A)))",
    "table_entry": "GIVE(pk_table_entry((float *)b, pk_bits(A)))",
    "load_half": "GIVE(pk_load_half(a))",
    "store_half": "pk_store_half(out, A)",
    "lookup_bytes": "*(ptrdiff_t *)c = pk_lookup_bytes((uint8_t *)out, (uint8_t *)a, n, (uint8_t *)b)",
    "repeat_item": "pk_repeat_item(out, a, n, 32)",
    "transpose4": "pk_transpose4(out, 20, a, 24)",
}
UNTOUCHED = 0xA5


class Primitives:
    def __init__(self, target, dtype, folder):
        self.dtype, self.info = np.dtype(dtype), np.finfo(dtype)
        self.word = np.dtype(f"i{self.dtype.itemsize}")
        build = runpy.run_path(str(SIMD / "flags.py"))
        header, flags = build["TARGETS"][target]
        source, library = folder / "primitives.c", folder / "primitives.so"
        source.write_text(PRELUDE + "".join(FUNCTION % item for item in STATEMENTS.items()))
        flags = [*build["FLAGS"], *flags, f"-I{SIMD}", f"-I{SIMD.parents[1] / '_runtime'}", "-shared", "-fPIC"]
        flags += [f'-DPK_TARGET_HEADER="{header}"', f"-DPK_BITS={self.info.bits}"]
        subprocess.run([*COMPILER, *flags, source, "-o", library], check=True)
        self.library = ctypes.CDLL(str(library))
        self.lanes = ctypes.c_int.in_dll(self.library, "lanes").value
        *self.constants, self.fused = (ctypes.c_int * 4).in_dll(self.library, "constants")

    def run(self, name, *operands, n=0, dtype=None, width=None):
        """The `width` items that the statement writes for each row. It must write nothing beside them."""
        dtype = np.dtype(dtype or self.dtype)
        nbytes = dtype.itemsize * (self.lanes if width is None else width)
        whole = np.full((len(operands[0]), 72 + nbytes + 64), UNTOUCHED, np.uint8)
        arrays = [whole[:, 72:], *(operands * 3)[:3]]
        pitches = (ctypes.c_ssize_t * 4)(*(x.strides[0] for x in arrays))
        pointers = [ctypes.c_void_p(x.ctypes.data) for x in arrays]
        getattr(self.library, f"run_{name}")(*pointers, ctypes.c_ssize_t(n), ctypes.c_ssize_t(len(whole)), pitches)
        assert (whole[:, :72] == UNTOUCHED).all() and (whole[:, -64:] == UNTOUCHED).all(), name
        return whole[:, 72:-64].copy().view(dtype)

    def rows(self, values, dtype=None):
        """The values, repeated to fill whole vectors."""
        values = np.asarray(values, dtype or self.dtype)
        return np.resize(values, (-(-values.size // self.lanes), self.lanes))

    def edges(self):
        info, whole = self.info, 2.0**self.info.nmant
        sizes = [0, info.smallest_subnormal, info.tiny, 0.5 - info.epsneg / 2, 0.5, 1, 1 + info.eps, 1.5, 2.5, 3]
        sizes += [whole / 2 + 0.5, whole - 0.5, whole, whole + 1, 2 * whole - 1, 2.0**31, 2.0**63, info.max, np.inf]
        return [*sizes, *(-self.dtype.type(size) for size in sizes), np.nan, -np.nan]

    def pairs(self):
        return [self.rows(values) for values in zip(*itertools.product(self.edges(), repeat=2), strict=True)]

    def patterns(self):
        """Rows that are zero in no lane, every lane, one lane, or all but one."""
        one = np.eye(self.lanes, dtype=self.dtype)
        return np.vstack([one[:1] * 0, one[:1] * 0 + 1, one, 1 - one])


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    libraries = {}

    def find(*key):
        if key not in libraries:
            libraries[key] = Primitives(*key, tmp_path_factory.mktemp("primitives"))
        return libraries[key]

    return find


@pytest.fixture(params=["float32", "float64"])
def simd(compiled, target, request):
    return compiled(target, request.param)


@pytest.fixture
def single(compiled, target):
    return compiled(target, "float32")


def assert_same(actual, expected):
    """Zeros keep their sign; any NaN stands for any other."""
    expected = np.broadcast_to(expected, actual.shape)
    assert_array_equal(actual, expected)
    assert_array_equal(np.signbit(actual)[actual == 0], np.signbit(expected)[actual == 0])


@pytest.mark.once
def test_no_primitive_is_left_out():
    declared = set(re.findall(r'"(pk_\w+)"\(', (SIMD / "simd.pxd").read_text()))
    assert declared <= set(re.findall(r"pk_\w+", " ".join(STATEMENTS.values())))


def test_constants(simd):
    assert simd.constants == [simd.dtype == np.float64, simd.info.nmant, simd.info.maxexp - 1]


def test_moves(simd):
    x = simd.rows(simd.edges())
    for name in ("store", "stream"):
        assert simd.run(name, x).tobytes() == x.tobytes()
    column = np.array(simd.edges(), simd.dtype)[:, None]
    assert_same(simd.run("splat", column), column)
    assert (simd.run("isplat", column, dtype=simd.word) == column.view(simd.word)).all()


def test_parts_of_a_vector(simd):
    x = simd.rows(simd.edges())
    for n in range(simd.lanes):
        first = np.arange(simd.lanes) < n
        assert_same(simd.run("first_lanes", x, n=n), first)
        assert_same(simd.run("load_first", x, n=n), np.where(first, x, 0))
        assert_same(simd.run("store_first", x, n=n, width=n), x[:, :n])
    for n in range(x[0].nbytes):
        assert_array_equal(simd.run("copy_few", x, n=n, dtype=np.uint8, width=n), x.view(np.uint8)[:, :n])


def test_comparisons_and_masks(simd):
    a, b = simd.pairs()
    for name, compare in COMPARISONS.items():
        assert_array_equal(simd.run(name, a, b), compare(a, b), name)
    assert_array_equal(simd.run("either", a, b), (a != 0) | (b != 0))
    assert_array_equal(simd.run("any", simd.patterns(), dtype=bool, width=1)[:, 0], simd.patterns().any(axis=1))
    for flags in (np.resize(simd.patterns(), a.shape), 1 - np.resize(simd.patterns(), a.shape)):
        assert_same(simd.run("select", flags, a, b), np.where(flags, a, b))
        assert_same(simd.run("keep", flags, a), np.where(flags, a, 0))


def test_functions_of_one_vector(simd):
    x = simd.rows([*simd.edges(), *np.arange(-9, 9, 0.25)])
    for name in ("abs", "sqrt", "rint"):
        assert_same(simd.run(name, x), getattr(np, name)(x))


@pytest.mark.parametrize("name", ["larger", "smaller", "cap"])
def test_limits(simd, name):
    limit, x = simd.pairs()
    result, expected = simd.run(name, limit, x), (np.maximum if name == "larger" else np.minimum)(limit, x)
    ruled = limit > 0 if name == "cap" else np.full(x.shape, True)
    either = np.isnan(x) if name == "cap" else np.isnan(limit)
    assert_array_equal(result[ruled & ~either], expected[ruled & ~either])
    assert (np.isnan(result) | (result == limit) | (result == x))[ruled & either].all()


def test_fma(simd):
    a, b = np.random.default_rng(0).uniform(-2, 2, (2, 8, simd.lanes)).astype(simd.dtype)
    product = a * b
    exact = np.frompyfunc(lambda x, y, z: float(Fraction(x) * Fraction(y) - Fraction(z)), 3, 1)
    lost = exact(a, b, product).astype(simd.dtype)
    assert_array_equal(simd.run("fma_exact", a, b, -product), lost)
    result = simd.run("fma", a, b, -product)
    assert ((result == lost) | ((result == 0) & (not simd.fused))).all()
    # These products are exact, so there is one right answer.
    special = [0.0, -0.0, 1, -2, np.inf, -np.inf, np.nan]
    a, b, c = (simd.rows(values) for values in zip(*itertools.product(special, repeat=3), strict=True))
    assert_same(simd.run("fma", a, b, c), a * b + c)
    assert_array_equal(simd.run("fma_exact", a, b, c), a * b + c)


def test_powers_of_two(simd):
    y = simd.rows([0, -0.25, 0.5, 1.5, -2.5, 3.75, 100.125, -120.875, 127])
    rest = simd.run("off_whole", y)
    assert (abs(rest) <= 0.5).all() and ((y - rest) % 1 == 0).all()
    assert_same(
        simd.run("by_two_to", np.full_like(y, 0.75), y), np.ldexp(y.dtype.type(0.75), (y - rest).astype(np.int32))
    )


def test_ldexp(simd):
    bias = simd.info.maxexp - 1
    n = simd.rows(np.arange(-bias, bias + 2))
    shifted = n + simd.dtype.type(bias + 1.5 * 2.0**simd.info.nmant)
    for value in (0.7, 1 - simd.info.epsneg, 1, 1.42):
        x = np.full_like(n, value)
        assert_same(simd.run("ldexp", x, n, shifted), np.where(n == -bias, 0, np.ldexp(x, n.astype(np.int32))))
    assert np.isnan(simd.run("ldexp", simd.rows([np.nan]))).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_what_is_built_on_ldexp_reaches_zero(dtype):
    assert_array_equal(pk.power(np.full(40, 0.5, dtype), dtype([[np.inf], [5000]])), 0)
    assert_array_equal(pk.exp(dtype([-np.inf, -5000])), 0)
    assert pk.log_softmax_backward(dtype([1e30, 0]), dtype([0, -np.inf]))[1] == 0


def test_across_lanes(simd):
    for value in simd.edges():
        x = np.where(simd.patterns()[1:], simd.dtype.type(value), simd.dtype.type(-np.inf))
        largest = simd.run("max_lanes", x, width=1)[:, 0]
        assert ((largest == value) | (np.isnan(value) & ~np.isfinite(largest))).all()
        x = np.where(np.eye(simd.lanes), simd.dtype.type(value), simd.dtype.type(0))
        assert_array_equal(simd.run("sum_lanes", x, width=1), simd.dtype.type(value))
    assert simd.run("sum_lanes", simd.rows(2.0 ** np.arange(simd.lanes)), width=1) == 2**simd.lanes - 1
    # Pairwise, only the small term that is paired with the 1 is lost; in order, all of them would be.
    x = np.where(np.eye(simd.lanes), 1, simd.info.eps / 2).astype(simd.dtype)
    assert_array_equal(simd.run("sum_lanes", x, width=1), 1 + (simd.lanes // 2 - 1) * simd.info.eps)


WORDS = [*range(-300, 300), *(sign * 2**k + step for sign in (1, -1) for k in (15, 16, 24, 30) for step in (-1, 0, 1))]
WORDS += [2**24 + 3, 2**31 - 1, -(2**31)]


@pytest.mark.parametrize("byte", [np.uint8, np.int8])
def test_saturate(simd, byte):
    limits, signed = np.iinfo(byte), byte is np.int8
    a = simd.rows(WORDS if simd.dtype == np.float32 else range(limits.max + 1), simd.word)
    b, c = np.roll(a, 7), np.roll(a, 101)
    assert_array_equal(simd.run("saturate8", a, n=signed, dtype=byte), a.clip(limits.min, limits.max))
    four = simd.run("saturate8x4", a, b, c, n=signed, dtype=byte, width=4 * simd.lanes)
    assert_array_equal(four, np.hstack([a, b, c, a]).clip(limits.min, limits.max))


def test_integer_conversions(single):
    words = single.rows(WORDS, np.int32)
    assert_array_equal(single.run("narrow16", words, dtype=np.uint16), words.astype(np.uint16))
    assert_same(single.run("to_real", words), words.astype(np.float32))
    for name, narrow in WIDENED.items():
        x = words.astype(narrow)
        assert_array_equal(single.run(name, x, dtype=np.int32), x, name)


@pytest.fixture
def lookups(single, target):
    if target != "avx512":
        pytest.skip("this target has no table in a register")
    return single


def test_tables_in_registers(lookups):
    words, table = lookups.rows([*WORDS, *range(64)], np.int32), np.arange(32, dtype=np.float32) + 0.5
    assert_array_equal(lookups.run("signed_nibble", words), (words & 15) - 8)
    assert_array_equal(lookups.run("table_entry", words, np.tile(table, (len(words), 1))), table[words & 31])


def test_exponent_and_significand(lookups):
    x = lookups.rows(lookups.edges())
    exponent = np.floor(np.log2(abs(x), dtype=np.float64))
    significand = np.where((x == 0) | np.isinf(x), np.copysign(1, x), x / 2**exponent)
    assert_array_equal(lookups.run("exponent_of", x), exponent)
    assert_array_equal(lookups.run("significand_of", x), np.where(x < 0, np.nan, significand))


def test_by_two_to_floor(lookups):
    y = lookups.rows([0, -1 / 32, 31 / 32, 1, -126, -144.5, -200, 127.5, 128])
    expected = np.ldexp(np.float32(1.5), np.floor(y).astype(np.int32))
    assert_array_equal(lookups.run("by_two_to_floor", np.full_like(y, 1.5), y), expected)


def test_reciprocal_estimate(lookups):
    x = lookups.rows([*np.linspace(1, 2, 5000), *(2.0**126 * (1 - np.arange(2000) * 2.0**-24))])
    estimate = lookups.run("reciprocal_estimate", x).astype(np.float64)
    assert (abs(estimate * x - 1) < 2**-14).all() and (estimate >= lookups.info.tiny).all()


def test_halves(single):
    halves = single.rows(np.arange(2**16), np.uint16).view(np.float16)
    x = halves.astype(np.float32)
    assert_same(single.run("load_half", halves), x)
    finite = np.append(x.ravel()[:0x7C00], np.float32(65536))
    ties = (finite[:-1] + finite[1:]) / 2
    near = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    x = single.rows(np.concatenate([x.ravel(), near, -near, single.edges()]))
    assert_same(single.run("store_half", x, dtype=np.float16), x.astype(np.float16))


def test_lookup_bytes(simd):
    table, done = np.random.default_rng(0).permutation(256).astype(np.uint8)[None], np.zeros((1, 1), np.intp)
    x = (np.arange(600) * 7 // 2).astype(np.uint8)[None]
    for n in (0, 1, 15, 16, 31, 32, 63, 64, 65, 600):
        result = simd.run("lookup_bytes", x, table, done, n=n, dtype=np.uint8, width=n)[0]
        count = done.item()
        assert 0 <= count <= n and (result[count:] == UNTOUCHED).all()
        assert_array_equal(result[:count], table[0, x[0, :count]])


@pytest.mark.parametrize("size", [1, 2, 4, 8, 16])
def test_repeat_item(single, size):
    item = np.arange(1, 17, dtype=np.uint8)
    result = single.run("repeat_item", item.reshape(1, -1), n=size, dtype=np.uint8, width=40)
    assert_array_equal(result.ravel(), [*np.resize(item[:size], 32), *[UNTOUCHED] * 8])


def test_transpose4(single):
    x = np.resize(np.float32(single.edges()[-24:]), (4, 6)).view(np.uint32)
    x[0, 1] = 0x7F800001  # a signalling NaN, which arithmetic would change
    result = single.run("transpose4", x.reshape(1, -1), dtype=np.uint32, width=20).reshape(4, 5)
    assert_array_equal(result[:, :4], x[:, :4].T)
    assert (result[:, 4].copy().view(np.uint8) == UNTOUCHED).all()
