"""The register machine: against NumPy's own bits, and against the kernels that it stands for."""

import itertools

import numpy as np
import pytest
import reference as ref
from memory import Fenced
from programs import fusing_everything
from samples import pick, random

import pykernels as pk
from pykernels._programs import lowering
from pykernels._runtime import targets

# Around a part, a block and a long row of every target.
WIDTHS = pick([1, 7, 16, 33, 64, 65, 96, 130, 256, 300, 577, 2048, 2113, 4200], [7, 64, 96, 300, 2113])
SHAPES = [(rows, width) for width in WIDTHS for rows in (1, 6, 19) if rows * width < pick(90_000, 6000)]
every_real = pytest.mark.parametrize("dtype", ["float32", "float64"])


def blend(x, y, z):
    t = x * y + z
    return np.where(t > y, (x - 2) / (t + z * 3), np.maximum(np.sqrt(abs(t)), y)) - x * z


def without_stretches(monkeypatch, call):
    with monkeypatch.context() as patch, targets.use(pk.target()):  # which forgets the programs, before and after
        patch.setattr(lowering, "with_stretches", lambda instructions, results: instructions)
        return call()


@every_real
def test_every_shape_and_broadcast_has_numpys_bits(dtype):
    fused = pk.fuse(blend)
    for shape in SHAPES:
        x, wider = random(shape, dtype), random((shape[0], shape[1] + 5), dtype, 3)
        others = [random(each, dtype, 1) for each in (shape, shape[1:], (shape[0], 1))] + [wider[:, 3:-2]]
        for y, z in itertools.combinations_with_replacement(others, 2):
            expected, own = blend(x, y, z), x.copy()
            ref.assert_equal(fused(x, y, z), expected)
            ref.assert_equal(fused(own, y, z, out=own), expected)
    assert pk.plan(fused, x, y, z).implementation.count("+") == 0


@every_real
@pytest.mark.parametrize("compare", [np.less, np.less_equal, np.equal, np.not_equal, np.greater, np.greater_equal])
def test_every_form_of_a_selection(dtype, compare):
    values = np.array([-np.inf, -1, -0.0, 0, 0.5, 1, 2, np.inf, np.nan], dtype)
    x, y = np.meshgrid(values, np.tile(values, 3))
    compared = ["x, y", "x, 1", "t, y", "0, t", "x - y, t"]
    for pair, chosen in itertools.product(compared, ["t, y", "t, 2", "x, t", "-1, t", "t, t", "t, x + 1", "x, y"]):
        formula = eval(f"lambda x, y: (t := x * y, where(compare({pair}), {chosen}) * 3)[1]", locals() | vars(np))
        with np.errstate(all="ignore"):
            ref.assert_equal(pk.fuse(formula)(x, y), formula(x, y), f"{pair}: {chosen}")


def test_a_selection_compares_before_an_operand_is_overwritten():
    def shift(x):
        was_negative = pk.identity(x < 0)
        moved = x + 5
        return np.where(was_negative, moved, 0), moved

    x = np.full(5000, -1, np.float32)
    chosen, _ = pk.fuse(shift)(x, out=(np.empty_like(x), x))
    assert (chosen == 4).all() and (x == 4).all()


@pytest.mark.parametrize("side", ["start", "end"])
def test_next_to_a_protected_page(side):
    fused = pk.fuse(lambda x, y: (blend(x, y, x), (x * y + 1).sum(-1)))
    memories = [Fenced(360_000) for _ in range(3)]
    for shape in SHAPES:
        x, y, out = map(Fenced.place, memories, (random(shape), random(shape[1:]), random(shape)), [side] * 3)
        fused(x, y, out=(out, None))
        ref.assert_equal(out, blend(x, y, x))
        memories[2].assert_rest_untouched()


def totals(x, y, axis):
    gaps = x * 2 - y
    return gaps.sum(axis), (gaps * y).sum(axis), gaps.max(axis), (gaps**2).sum(axis), gaps + 1, (x * x).sum(axis)


def totals_of_operands(x, y, axis):
    """No step lies between these, and the last but one waits for the first."""
    top = x.max(axis, keepdims=True)
    return top, x.min(axis), (x * x).sum(axis), ((x - top) ** 2).mean(axis), (x * y).sum(axis)


@every_real
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("totals", [totals, totals_of_operands])
def test_totals_have_the_bits_of_the_reducing_kernels(totals, dtype, axis, monkeypatch):
    long_lines = pick([(2, 70_001), (1500, 40)], [])
    operands = [(random(shape, dtype), random(shape[1:], dtype, 1)) for shape in [*SHAPES, *long_lines]]
    fused = pk.fuse(totals)
    expected = without_stretches(monkeypatch, lambda: [fused(x, y, axis) for x, y in operands])
    for (x, y), apart in zip(operands, expected, strict=True):
        reference = totals(ref.convert(x), ref.convert(y), axis)
        for got, same, exact in zip(fused(x, y, axis), apart, reference, strict=True):
            ref.assert_same_bits(got, same)
            ref.assert_within(got, exact, 1e-4 * x.shape[axis] + 1e-5 * abs(exact))


@pytest.mark.parametrize("dtype", "int8 uint8 int16 uint16 int32 uint32 int64 uint64".split())
def test_integers(dtype):
    def scramble(a, b, count):
        mixed = (a * b + 7) ^ (a >> count)
        return np.maximum(b - (mixed << count), a & b) | np.minimum(5 - mixed, b)

    with fusing_everything():
        for shape, count in zip(SHAPES, itertools.cycle([3, 0, 7, 64, 100])):
            a, b = random(shape, dtype), random(shape[1:], dtype, 1)
            ref.assert_equal(pk.jit(scramble)(a, b, count), scramble(a, b, count))


@pytest.mark.parametrize("stored", ["float16", "bfloat16", "int8", "uint16", pk.QuantType(np.uint8, 0.5, 120)], ids=str)
@pytest.mark.parametrize("result", ["float16", "bfloat16", pk.QuantType(np.int8, 0.5, 3)], ids=str)
def test_narrow_types_are_loaded_and_stored_as_by_their_own_kernels(stored, result, monkeypatch):
    fused = pk.fuse(lambda x, y: (pk.relu(x - y) * 3 - x, x * 2 < y))
    operands = [(random(shape, stored), random((shape[0], 1), stored, 1)) for shape in SHAPES[::2]]
    dtype = random(1, result).dtype, None
    expected = without_stretches(monkeypatch, lambda: [fused(*pair, dtype=dtype) for pair in operands])
    for pair, apart in zip(operands, expected, strict=True):
        for both in zip(fused(*pair, dtype=dtype), apart, strict=True):
            ref.assert_same_bits(*both)


def test_a_stretch_that_outgrows_the_machine_is_cut():
    def wide(*arrays):
        products = [a * (k + 0.5) for k, a in enumerate(arrays)]
        return sum(products) * sum(p * p for p in products[::-1])

    arrays = [random(300, seed=seed) for seed in range(20)]
    ref.assert_equal(pk.fuse(wide)(*arrays), wide(*arrays))
