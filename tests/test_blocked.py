"""Blocked layouts: conversion, and the softmax family directly on that memory."""

import numpy as np
import pytest
import reference as ref
from memory import Fenced
from samples import FLOATS, pick, random

import pykernels as pk

every_block = pytest.mark.parametrize("block", [4, 8, 16])


def blocks(x, block, padding=0):
    """(N, C, ...) as (N, ceil(C / block), ..., block)."""
    padded = np.full((len(x), -(-x.shape[1] // block) * block, *x.shape[2:]), padding, x.dtype)
    padded[:, : x.shape[1]] = x
    return np.moveaxis(padded.reshape(len(x), -1, block, *x.shape[2:]), 2, -1).copy()


def wrapped(x, block, padding=np.nan):
    return pk.BlockedArray(blocks(x, block, padding), x.shape[1])


def check(name, got, block, exact, bound):
    assert isinstance(got, pk.BlockedArray)
    logical = pk.from_blocked(got)
    ref.assert_row_result(name, logical, exact, bound)
    ref.assert_equal(got.data, blocks(logical, block), "padding lanes come out zero")


@every_block
def test_round_trip(block):
    for dtype in ("float32", "float16", "int8"):
        for shape in pick([(2, 1, 3, 5), (2, 16, 3, 5), (2, 19, 3, 5), (3, 35, 7), (3, 5)], [(2, 19, 3, 2)]):
            x = random(shape, dtype)
            ref.assert_equal(pk.to_blocked(x, block).data, blocks(x, block))
            ref.assert_equal(pk.to_blocked(np.asfortranarray(x), block).data, blocks(x, block))
            ref.assert_equal(pk.from_blocked(wrapped(x, block, 99)), x)


@pytest.mark.once
def test_defaults_and_wrapping_without_a_copy():
    data = pk.to_blocked(random((2, 19, 3, 5))).data
    assert data.shape == (2, 2, 3, 5, 16)
    assert np.shares_memory(pk.BlockedArray(data, 19).data, data)


@pytest.mark.parametrize("axis", [0, 2, -1])
def test_another_blocked_axis(axis):
    x = random((5, 3, 11, 6))
    blocked = pk.to_blocked(x, 4, axis)
    ref.assert_equal(pk.from_blocked(pk.BlockedArray(blocked.data, x.shape[axis], axis)), x)
    for along in (axis, 1):
        got = pk.from_blocked(pk.softmax(blocked, along))
        ref.assert_row_result("softmax", got, *ref.softmax_family(x, along)["softmax"])


@every_block
@pytest.mark.parametrize("dtype", FLOATS)
def test_forward_and_backward_ignore_padding(block, dtype):
    for channels in pick([1, 3, block, block + 1, 35, 1000], [block + 3]):
        x, grad = (random((2, channels, 3, 7 if channels < 100 else 1), dtype, seed) for seed in (0, 1))
        for axis in pick([1, 0, 2, -1, (1, 2), None], [1, -1]):
            expected = ref.softmax_family(x, axis)
            for name, forward in ref.BACKWARD.items():
                y = getattr(pk, forward)(wrapped(x, block), axis)
                assert y.data.dtype == dtype
                check(forward, y, block, *expected[forward])
                y = pk.from_blocked(y)
                got = getattr(pk, name)(wrapped(grad, block), wrapped(y, block, np.inf), axis)
                check(name, got, block, *ref.backward(name, grad, y, axis))


@every_block
def test_out_in_place_and_next_to_a_protected_page(block):
    x, fence = random((2, 19, 3, 3)), Fenced()
    x[0, 4, 1, 1] = np.nan
    for name in ("softmax", "log_softmax"):
        for axis in (1, -1):
            expected = ref.softmax_family(x, axis, scale=0.3)[name]
            blocked = pk.BlockedArray(fence.place(blocks(x, block, 1e30), "end"), 19)
            for out in (wrapped(np.ones_like(x), block), blocked):
                assert getattr(pk, name)(blocked, axis, scale=0.3, out=out) is out
                check(name, out, block, *expected)
            fence.assert_rest_untouched()


@pytest.mark.parametrize("channels", [8, 11])
def test_masks_and_scales_have_the_logical_shape(channels):
    x = random((2, channels, 3, 7))
    options = {"mask": random(x.shape, "bool"), "scale": random((channels, 1, 1), seed=1), "causal": True}
    check("softmax", pk.softmax(wrapped(x, 4), **options), 4, *ref.softmax_family(x, **options)["softmax"])
    with pytest.raises(ValueError, match="mask has shape"):
        pk.softmax(wrapped(x, 4), mask=np.ones(5, bool))


@pytest.mark.once
@pytest.mark.parametrize("channels", [16, 19])
def test_planning_does_not_read_a_mask(channels):
    x = pk.BlockedArray(np.broadcast_to(np.float32(0), (2**30, -(-channels // 16), 9, 16)), channels)
    assert pk.plan(pk.softmax, x, 1, mask=pk.Spec(x.shape, bool)).shape == x.shape
