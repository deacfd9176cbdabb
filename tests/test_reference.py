"""The references agree with each other, and the assertions catch what they are there to catch."""

import numpy as np
import pytest
import reference as ref
from reference import ACTIVATIONS
from samples import hard_floats, pick, random
from scipy import special

pytestmark = pytest.mark.once


@pytest.mark.big
@pytest.mark.parametrize("name", [name for name, activation in ACTIVATIONS.items() if activation.precise])
def test_float64_formulas_agree_with_mpmath(name):
    activation, x = ACTIVATIONS[name], ref.convert(hard_floats("float32", 32))
    rough = activation.exact(x)
    exact, _ = ref.precisely(activation.precise, rough, x)
    np.testing.assert_allclose(rough, exact, rtol=1e-11, atol=1e-15 if name == "hardsigmoid" else 1e-60)


def test_softmax_family_agrees_with_scipy():
    x = random((4, 5, 6))
    for axis in pick([0, -1, (0, 2), None], [0]):
        for name, (exact, _) in ref.softmax_family(x, axis).items():
            np.testing.assert_allclose(exact, getattr(special, name)(ref.real(x), axis), rtol=1e-12, atol=1e-14)


def test_bounds_are_tight():
    eps, tiny = ref.limits("float32")
    for got, exact in [(1 + 4 * eps, 1), (0, tiny / 2), (np.inf, 1e39), (np.nan, np.nan), (-np.inf, -np.inf)]:
        ref.assert_ulp(np.float32([got]), [exact], 4)
    for got, exact in [(1 + 5 * eps, 1), (0, tiny), (np.inf, 1e38), (np.nan, 1), (1, np.nan), (3e38, np.inf)]:
        with pytest.raises(AssertionError, match="1 of 1 wrong"):
            ref.assert_ulp(np.float32([got]), [exact], 4)
    ref.assert_steps(np.int8([2, 3, 127, 0]), np.array([2.501, 2.499, 1e9, np.nan]))
    with pytest.raises(AssertionError):
        ref.assert_steps(np.int8([2]), np.array([2.503]))
    with pytest.raises(AssertionError):
        ref.assert_same_bits(np.float32([0]), np.float32([-0.0]))
