"""Plans: validated once, run many times, with the results of a direct call."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import reference as ref
from calls import ELEMENTWISE, Q8, QU8, ROWWISE
from memory import LAYOUTS
from samples import pick, random, restore, stored

import pykernels as pk


@pytest.mark.parametrize("call", ELEMENTWISE + ROWWISE, ids=str)
def test_plan_describes_and_repeats_the_direct_call(call):
    operands = call.operands((5, 83))
    expected = call(*operands)
    for described in (operands, [pk.Spec(x.shape, x.dtype) for x in operands]):
        plan = pk.plan(call.function, *described, **call.options)
        assert isinstance(plan, pk.Plan)
        assert (plan.shape, plan.dtype) == (expected.shape, expected.dtype)
        assert isinstance(plan.implementation, str) and plan.implementation
        assert 1 <= plan.threads <= pk.get_num_threads() and plan.scratch_bytes >= 0
        first, out = plan(*operands), restore(expected, np.ones_like)
        assert plan(*operands, out=out) is out
        assert not np.shares_memory(stored(first), stored(plan(*operands)))
        ref.assert_same_bits(first, expected)
        ref.assert_same_bits(out, expected)


def test_one_plan_takes_any_layout_and_overlap():
    x, row = random((5, 83)), random(83, seed=1)
    plan = pk.plan(pk.subtract, x, row)
    for name, layout in LAYOUTS.items():
        ref.assert_equal(plan(layout(x), layout(row)), x - row, name)
    expected = x - x[0]
    ref.assert_equal(plan(x, x[0], out=x), expected)


def test_options_masks_and_scalars():
    x = random((2, 7, 37))
    plan = pk.plan(pk.softmax, pk.Spec(x.shape, np.float32), scale=0.3, causal=True, mask=pk.Spec((37,), bool))
    for seed in (1, 2):
        mask = random(37, "bool", seed)
        ref.assert_same_bits(plan(x, mask=mask), pk.softmax(x, scale=0.3, causal=True, mask=mask))
    ref.assert_equal(pk.plan(pk.multiply, x, 2.0)(x, 2.0), 2 * x)
    ref.assert_equal(pk.plan(pk.clip, x, lower=-1, upper=2)(x), np.clip(x, -1, 2))
    ref.assert_equal(pk.plan(pk.bias_add, x, pk.Spec((7,), np.float32), axis=1)(x, x[0, :, 0]), x + x[0, :, :1])


@pytest.mark.once
def test_planning_runs_and_allocates_nothing():
    assert pk.plan(pk.add, pk.Spec((2**20, 1), np.int8), pk.Spec((2**20,), np.float32)).shape == (2**20, 2**20)
    plan = pk.plan(pk.softmax, pk.Spec((2**30, 1000), Q8))
    assert 4 * 1000 <= plan.scratch_bytes <= plan.threads * 2**20


@pytest.mark.once
def test_another_shape_or_type_is_refused():
    x, mask = random((3, 5), Q8), random(5, "bool")
    plan = pk.plan(pk.softmax, x, mask=mask)
    for error, operand, options in [
        (ValueError, random((4, 5), Q8), {}),
        (ValueError, x[:1], {}),
        (ValueError, x, {"mask": mask[:4]}),
        (ValueError, x, {"out": random((4, 5), plan.dtype)}),
        (pk.UnsupportedError, x.data, {}),
        (pk.UnsupportedError, random((3, 5), QU8), {}),
        (pk.UnsupportedError, random((3, 5), pk.QuantType(np.int8, 1)), {}),
        (pk.UnsupportedError, x, {"mask": random(5)}),
        (pk.UnsupportedError, x, {"out": random((3, 5))}),
    ]:
        with pytest.raises(error):
            plan(operand, **{"mask": mask, **options})
    with pytest.raises(ValueError, match="mask"):
        pk.plan(pk.softmax, x, mask=pk.Spec((5,), bool))(x)
    ref.assert_same_bits(plan(x).data, plan(x, mask=mask).data)  # an array given at planning is the default
    with pytest.raises(TypeError):
        pk.plan(np.exp, x.data)
    with pytest.raises(TypeError):
        pk.exp(pk.Spec((3,), np.float32))


@pytest.mark.parametrize("function", [pk.softmax, pk.gelu], ids=["softmax", "gelu"])
def test_many_threads_share_one_plan(function):
    inputs = [random(pick((64, 1000), (4, 300)), Q8, seed) for seed in range(4)]
    plan, expected = pk.plan(function, inputs[0]), [function(x) for x in inputs]
    with ThreadPoolExecutor(4) as pool:
        for i, got in enumerate(pool.map(plan, inputs * pick(20, 2))):
            ref.assert_same_bits(got, expected[i % 4])


@pytest.mark.once
def test_settings_are_fixed_and_numbers_are_not():
    x = random((3, 5))
    for plan in (pk.plan(pk.logsumexp, x, np.int64(0), scale=0.5), pk.plan(pk.logsumexp, x, axis=[0], scale=0.5)):
        ref.assert_same_bits(plan(x), pk.logsumexp(x, 0, scale=0.5))
        ref.assert_same_bits(plan(x, scale=0.25), pk.logsumexp(x, 0, scale=0.25))
        with pytest.raises(ValueError, match="axis"):
            plan(x, axis=np.int64(1))
    ref.assert_equal(pk.plan(pk.add, x, (1, 2, 3, 4, 5))(x, (0, 0, 0, 0, 1)), x + [0, 0, 0, 0, 1])
    ref.assert_equal(pk.plan(pk.cast, x, "f2", out=pk.Spec(x.shape, "f2"))(x, "f2"), x.astype("f2"))
    ref.assert_equal(pk.plan(pk.softplus, x, pk.Spec((), "f4"))(x, np.float32(2)), pk.softplus(x, 2))
    with pytest.raises(pk.UnsupportedError, match="string"):
        pk.plan(pk.exp, pk.Spec(3, str))


@pytest.mark.parametrize("dtype", ["float32", "float64", Q8, pk.QuantType(np.int8, [0.1, 0.2, 0.4], axis=0)], ids=str)
@pytest.mark.parametrize("shape", [(), (3,), (1, 3), (3, 3)])
@pytest.mark.parametrize("function", [pk.relu, pk.fuse(lambda x: x * 2 + 1)], ids=["plain", "fused"])
def test_a_plan_keeps_the_shape_that_out_gave_it(function, shape, dtype):
    x, expected = random(shape), random((3, 3), dtype)
    function(x, out=expected)
    for out in (pk.Spec((3, 3), dtype), random((3, 3), dtype)):
        plan = pk.plan(function, x, out=out)
        for got in (plan(x), plan(x, out=None), pickle.loads(pickle.dumps(plan))(x)):
            assert got is not out and (got.shape, got.dtype) == (plan.shape, plan.dtype)
            ref.assert_same_bits(got, expected)


def _updates(x, y):
    x += 1
    y -= x.mean(0)


def _updates_and_returns(x, y):
    x += 1
    return y - x.mean(0)


def _read_only(array):
    array.flags.writeable = False
    return array


# Each takes two arrays to write to, and x.
WRITERS = {
    "one pass": lambda a, b, x: (pk.fuse(lambda x: (x + 1, x * 2)), [x], {"out": (a, b)}),
    "several passes": lambda a, b, x: (pk.fuse(lambda x: (x + 1, x - x.mean(0) - x.max())), [x], {"out": (a, b)}),
    "slabs": lambda a, b, x: (pk.fuse(lambda x: (x + 1, x - x.mean(1, keepdims=True))), [x], {"out": (a, b)}),
    "updates": lambda a, b, x: (pk.fuse(_updates), [a, b], {}),
    "update and out": lambda a, b, x: (pk.fuse(_updates_and_returns), [a, x], {"out": b}),
    "out and update": lambda a, b, x: (pk.fuse(_updates_and_returns), [b, x], {"out": a}),
}
UNWRITABLE = {
    "Spec": lambda x: pk.Spec(x.shape, x.dtype),
    "read-only": lambda x: _read_only(x.copy()),
    "broadcast": lambda x: np.lib.stride_tricks.as_strided(x.copy(), strides=(0, 4)),
    "shape": lambda x: x[:, :2].copy(),
    "complex": lambda x: x.astype(np.complex64),
}


@pytest.mark.parametrize("fault", UNWRITABLE)
@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("shape", [(4, 5), (600, 700)])
def test_a_refused_call_writes_no_result(shape, writer, fault):
    x, first = random(shape), np.zeros(shape, np.float32)
    function, operands, options = WRITERS[writer](first, x.copy(), x)
    plan = pk.plan(function, *operands, **options)
    _, operands, options = WRITERS[writer](first, UNWRITABLE[fault](x), x)
    for call in (function, plan):
        with pytest.raises((TypeError, ValueError)):
            call(*operands, **options)
        assert not first.any()
