"""Conversion between plain types."""

import numpy as np
import pytest
import reference as ref
from samples import FLOATS, HALVES, INTEGERS, bit_patterns, extremes, pick, random

import pykernels as pk


def values(dtype):
    """Bit patterns, extremes, and the numbers next to each integer type's limits and to rounding ties."""
    common = [bit_patterns(dtype, pick(2**12, 2**5)), extremes(dtype)]
    if dtype in INTEGERS:
        edges = [sign * 2**bits + d for bits in (7, 8, 15, 16, 31, 32, 63) for d in (-1, 0, 1) for sign in (1, -1)]
        return np.concatenate([*common, ref.saturate(np.array([*edges, 2**60 + 2**36 + 1], object), dtype)])
    edges = np.add.outer(2.0 ** np.array([0, 1, 7, 8, 15, 16, 23, 31, 32, 52, 63, 64]), [-1.5, -1, -0.5, 0, 0.5])
    edges = np.append(edges, [0.49999997, 0.49999999999999994, 2**31 - 128, 2**63 - 1024, 65519.99, 65520])
    return np.concatenate([*common, ref.convert([*edges, *-edges], dtype), random(83, dtype, spread=100)])


@pytest.mark.parametrize("source", FLOATS + INTEGERS)
def test_to_floats_as_numpy(source):
    for result in FLOATS:
        x = values(source)
        if result == "bfloat16":  # ml_dtypes rounds twice from wider types, so it is no judge of those
            x = x[ref.convert(x, "float32") == x] if source not in HALVES else x
        ref.assert_equal(pk.cast(x, result), ref.convert(x if x.itemsize > 2 else ref.convert(x), result), x)


@pytest.mark.parametrize("source", FLOATS + INTEGERS)
def test_to_integers_rounds_and_saturates(source):
    x = values(source)
    for result in INTEGERS:
        expected = ref.saturate(x.astype(object), result) if source in INTEGERS else ref.round_to_integers(x, result)
        ref.assert_equal(pk.cast(x, result), expected, x)


@pytest.mark.parametrize("half", HALVES)
def test_every_half_and_every_tie_between_two(half):
    x = bit_patterns(half)
    for wide in ("float32", "float64"):
        ref.assert_equal(pk.cast(x, wide), ref.convert(x, wide), x)
    following = (x.view(np.uint16) + np.uint16(1)).view(half)
    for wide in ["float32", "float64"] if half == "float16" else ["float32"]:
        with np.errstate(all="ignore"):
            ties = ((ref.real(x) + ref.real(following)) / 2).astype(wide)
            near = np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
        ref.assert_equal(pk.cast(near, half), ref.convert(near, half), near)


@pytest.mark.parametrize("half", HALVES)
def test_nan_stays_nan_whatever_its_payload(half):
    x = np.tile(np.uint32([0x7F800001, 0x7FFFFFFF, 0xFF800001, 0xFFFFFFFF, 0x7FC00000]), 17).view(np.float32)
    assert np.isnan(ref.real(pk.cast(x, half))).all()


def test_from_bool():
    x = random(83, "bool")
    for result in FLOATS + INTEGERS:
        ref.assert_equal(pk.cast(x, result), x.astype(result), result)


@pytest.mark.once
def test_the_same_type_gives_a_copy():
    x = random(83)
    assert not np.shares_memory(pk.cast(x, np.float32), x)
