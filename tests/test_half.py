"""float16 and bfloat16: every input of every activation, and the five functions that refuse float16."""

import numpy as np
import pytest
import reference as ref
from reference import ACTIVATIONS, REFUSE_FLOAT16
from samples import HALVES, bit_patterns, random, repeated

import pykernels as pk


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_every_input(name):
    for dtype in HALVES:
        x = bit_patterns(dtype)
        got = ACTIVATIONS[name](x, **ref.upcast(name, dtype))
        assert got.dtype == dtype
        ACTIVATIONS[name].check(got, x)


@pytest.mark.big
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_long_input_has_the_bits_of_a_short_one(name):
    """Long 16-bit inputs go through a table."""
    for dtype in [*HALVES, "int16"]:
        x, options = bit_patterns(dtype), ref.upcast(name, dtype)
        short = ACTIVATIONS[name](x, **options)
        ref.assert_same_bits(ACTIVATIONS[name](np.tile(x, 17)[3:], **options), np.tile(short, 17)[3:], dtype)


@pytest.mark.big
def test_table_follows_parameters_result_type_and_layout():
    x = bit_patterns("float16")
    long = np.tile(x, 34)
    for options in [{"beta": 2}, {"beta": 3}, {"dtype": "float32"}, {"dtype": "float64"}, {"dtype": "int8"}]:
        ref.assert_same_bits(pk.swish(long[::-2], **options), np.tile(pk.swish(x, **options), 34)[::-2], str(options))


@pytest.mark.once
@pytest.mark.parametrize("name", sorted(REFUSE_FLOAT16))
def test_float16_is_refused_with_the_way_on(name):
    x = random(5, "float16")
    for options in [{}, {"upcast": False}, {"dtype": np.float16}, {"out": x}]:
        with pytest.raises(pk.UnsupportedError, match="upcast=True") as error:
            ACTIVATIONS[name](x, **options)
        assert "float16" in str(error.value) and "float32" in str(error.value)


@pytest.mark.parametrize("name", sorted(REFUSE_FLOAT16))
def test_upcast_rounds_the_float32_result_once(name):
    activation, x = ACTIVATIONS[name], bit_patterns("float16")
    ref.assert_equal(activation(x, upcast=True), ref.convert(activation(ref.convert(x, "float32")), "float16"), x)
    for dtype in ("float32", "float64", "bfloat16", "int8"):
        x = random(83, dtype)
        ref.assert_same_bits(activation(x, upcast=True), activation(x), dtype)


def test_intermediates_do_not_overflow():
    ref.assert_equal(pk.tanh(repeated([4, 5, 12], "float16"), upcast=True), repeated([0.99951171875, 1, 1], "float16"))
    ref.assert_equal(pk.hardswish(repeated(11648, "float16")), repeated(11648, "float16"))


def test_softmax_sum_does_not_stall():
    for dtype in HALVES:
        ref.assert_equal(pk.softmax(np.zeros(4096, dtype)), np.full(4096, 2.0**-12, dtype))
        ref.assert_equal(pk.softmax(np.zeros((4096, 2), dtype), axis=0), np.full((4096, 2), 2.0**-12, dtype))
