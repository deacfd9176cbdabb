"""Rotary position embedding, against the same formula in NumPy."""

import numpy as np
import pytest
import reference as ref
from memory import LAYOUTS, OUT_LAYOUTS, Fenced
from samples import FLOATS, random

import pykernels as pk

both_pairings = pytest.mark.parametrize("interleaved", [False, True])


def formula(x, cos, sin, interleaved=False):
    n, turned = cos.shape[-1], x.copy()
    first, second = (
        (..., part) for part in (np.s_[: 2 * n : 2, 1 : 2 * n : 2] if interleaved else np.s_[:n, n : 2 * n])
    )
    turned[first], turned[second] = x[first] * cos - x[second] * sin, x[second] * cos + x[first] * sin
    return turned


def operands(shape, angles, dtype="float32"):
    return random(shape, dtype), random(angles, dtype, 1), random(angles, dtype, 2)


@both_pairings
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_length_next_to_a_protected_page(dtype, interleaved):
    fences = [Fenced() for _ in range(4)]
    for pairs in range(36):
        arrays = operands((3, 2 * pairs + pairs % 3 * 9), (3, pairs), dtype)
        x, cos, sin, out = (fence.place(each, "end") for fence, each in zip(fences, [*arrays, arrays[0]], strict=True))
        ref.assert_equal(pk.rope(x, cos, sin, interleaved=interleaved, out=out), formula(*arrays, interleaved))
        fences[-1].assert_rest_untouched()


@pytest.mark.parametrize(
    "shape, angles",
    [((8,), (4,)), ((2, 3, 70, 64), (70, 32)), ((2, 70, 3, 64), (2, 70, 1, 20)), ((5, 1, 8), (4,)), ((0, 8), (4,))],
)
def test_broadcasting(shape, angles):
    arrays = operands(shape, angles)
    ref.assert_equal(pk.rope(*arrays), formula(*arrays))


@both_pairings
@pytest.mark.parametrize("dtype", FLOATS)
def test_types(dtype, interleaved):
    x, cos, sin = operands((5, 70), (5, 33), dtype)
    computed = [each.astype(np.promote_types(dtype, "float32")) for each in (x, cos, sin)]
    ref.assert_equal(pk.rope(x, cos, sin, interleaved=interleaved), formula(*computed, interleaved).astype(dtype))
    assert pk.rope(x, *computed[1:]).dtype == computed[0].dtype
    assert pk.rope(x.astype(np.int8), cos.astype(np.float64), sin).dtype == np.float64


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_quantized(axis):
    x, cos, sin = operands((5, 40), (5, 20))
    q = pk.quantize(x, pk.calibrate(x, np.int8, axis=axis))
    ref.assert_equal(pk.rope(q, cos, sin), formula(pk.dequantize(q), cos, sin))
    ref.assert_steps(pk.rope(x, cos, sin, dtype=q.dtype), formula(*map(np.float64, (x, cos, sin))))


@both_pairings
def test_layouts_and_overlaps(interleaved):
    x, cos, sin = operands((3, 90, 50), (90, 24))
    expected = formula(x, cos, sin, interleaved)
    for name, place in LAYOUTS.items():
        ref.assert_equal(pk.rope(place(x), place(cos), place(sin), interleaved=interleaved), expected, name)
    for name, place in OUT_LAYOUTS.items():
        for index in (np.s_[...], np.s_[:, ::-1], np.s_[..., ::-1]):
            own = place(x)
            got = pk.rope(own, cos, sin, interleaved=interleaved, out=own[index])
            ref.assert_equal(got.astype(np.float32), expected, name)


def test_the_result_has_the_order_of_x():
    x, cos, sin = operands((7, 3, 8), (7, 4))
    assert pk.rope(x.swapaxes(0, 1), cos, sin).swapaxes(0, 1).flags.c_contiguous


def test_plan():
    arrays = operands((3, 8), (3, 4))
    plan = pk.plan(pk.rope, *(pk.Spec(x.shape, x.dtype) for x in arrays), interleaved=True)
    ref.assert_equal(plan(*arrays), formula(*arrays, True))


@pytest.mark.once
def test_dask():
    x, cos, sin = operands((4, 6, 8), (6, 4))
    lazy = pk.rope(pytest.importorskip("dask.array").from_array(x, 3), cos, sin)
    assert lazy.numblocks == (2, 2, 1)
    ref.assert_equal(lazy.compute(), formula(x, cos, sin))


@pytest.mark.once
@pytest.mark.parametrize(
    "shapes, message",
    [
        (((), (1,), (1,)), "needs an axis"),
        (((3, 8), (3, 8), (3, 8)), "only 4 pairs"),
        (((3, 8), (3, 4), (3, 1)), "must be equal"),
        (((3, 8), (3, 4), (2, 4)), r"sin has shape \(2, 4\).*\(3, 8\)"),
        (((8,), (3, 4), (3, 4)), "cos has shape"),
        (((65538,), (4,), (4,)), "limited to 65536"),
    ],
)
def test_refusals(shapes, message):
    with pytest.raises(ValueError, match=message):
        pk.rope(*map(np.ones, shapes))
