"""What every function promises about memory: layouts, out=, overlap, bounds and temporaries."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
import reference as ref
from calls import ELEMENTWISE, EVERY_FLOAT32, Q8, ROWWISE
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, mutually_broadcastable_shapes
from memory import LAYOUTS, OUT_LAYOUTS, Fenced
from samples import INTEGERS, pick, random, restore, stored
from threadpoolctl import ThreadpoolController

import pykernels as pk

NUMPY_TYPES = ["float16", "float32", "float64", *INTEGERS]
layouts, out_layouts = st.sampled_from(list(LAYOUTS)), st.sampled_from([None, *OUT_LAYOUTS])


def blank(like, layout="contiguous"):
    return restore(like, lambda data: OUT_LAYOUTS[layout](np.ones_like(data)))


def check_fenced(call, shapes):
    fences = [Fenced() for _ in range(len(call.types) + 1)]
    for shape in shapes:
        operands = call.operands(shape)
        expected = call(*operands)
        for side in ("start", "end"):
            arrays = zip([blank(expected), *operands], fences, strict=True)
            out, *placed = (restore(array, partial(fence.place, side=side)) for array, fence in arrays)
            ref.assert_same_bits(call(*placed, out=out), expected, f"{shape} at the {side}")
            fences[0].assert_rest_untouched()


@pytest.mark.parametrize("call", ELEMENTWISE + pick([c for c in EVERY_FLOAT32 if c not in ELEMENTWISE], []), ids=str)
def test_every_length_next_to_a_protected_page(call):
    check_fenced(call, pick(range(131), [0, 1, 83]))


@pytest.mark.parametrize("call", ROWWISE, ids=str)
def test_every_row_length_next_to_a_protected_page(call):
    lengths = pick(range(1, 131), [3, 83])
    check_fenced(call, [(rows, n) for n in lengths for rows in (1, 19 if n < 40 else 3)])


def test_broadcast_operands_next_to_a_protected_page():
    fence = Fenced()
    for n in pick(range(1, 70), [3, 37]):
        x, row, column, keep = random((19, n)), random(n, seed=1), random((19, 1), seed=2), random(n, "bool")
        for side in ("start", "end"):
            ref.assert_equal(pk.add(x, fence.place(row, side)), x + row)
            ref.assert_equal(pk.add(x, fence.place(column, side)), x + column)
            ref.assert_equal(pk.bias_add(x, fence.place(row, side)), x + row)
            ref.assert_equal(pk.exp(fence.place(x, side)[::-1, ::-2]), pk.exp(x)[::-1, ::-2])
            for mask in (keep, row):
                ref.assert_equal(pk.softmax(x, mask=fence.place(mask, side)), pk.softmax(x, mask=mask))


@pytest.mark.parametrize("call", ELEMENTWISE, ids=str)
def test_bits_do_not_depend_on_layout(call):
    for shape in pick([(), (3, 0, 2), (3, 5, 37), (700, 3), (2, 4500)], [(2, 3, 19)]):
        operands = call.operands(shape)
        expected = restore(call(*operands), np.asarray)
        for name, layout in LAYOUTS.items():
            ref.assert_same_bits(call(*(restore(x, layout) for x in operands)), expected, f"operands {name}")
        for name in OUT_LAYOUTS:
            out = blank(expected, name)
            assert call(*operands, out=out) is out
            ref.assert_same_bits(out, expected, f"out {name}")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_rows_in_any_layout(layout):
    for shape in pick([(3, 5, 37), (600, 2, 3), (2, 2, 4500)], [(2, 3, 19)]):
        x, grad, mask = (LAYOUTS[layout](random(shape, t, i)) for i, t in enumerate(["float32", "float32", "bool"]))
        for axis in pick([0, 1, 2, (0, 2), None], [0, 2]):
            ref.check_forward(x, axis=axis, mask=mask)
            y = blank(x, layout if layout in OUT_LAYOUTS else "contiguous")
            assert pk.softmax(x, axis, out=y) is y
            ref.assert_row_result("softmax", y.astype("float32"), *ref.softmax_family(x, axis)["softmax"])
            for name in ref.BACKWARD:
                ref.assert_row_result(name, getattr(pk, name)(grad, y, axis), *ref.backward(name, grad, y, axis))


@given(
    mutually_broadcastable_shapes(num_shapes=2, max_dims=4, min_side=0, max_side=9),
    st.sampled_from(["add", "subtract", "multiply", "maximum", "minimum", *ref.COMPARISONS]),
    st.tuples(*[st.sampled_from(NUMPY_TYPES)] * 2),
    st.tuples(layouts, layouts),
    out_layouts,
)
def test_two_operands_against_numpy(shapes, name, types, operand_layouts, out_layout):
    a, b = (LAYOUTS[operand_layouts[i]](random(shapes.input_shapes[i], types[i], i)) for i in range(2))
    expected = np.asarray(ref.quiet(getattr(np, name))(a, b))
    ref.assert_equal(getattr(pk, name)(a, b, out=out_layout and blank(expected, out_layout)), expected)


@given(array_shapes(max_dims=4, max_side=12), st.sampled_from(NUMPY_TYPES[:3]), layouts, st.data())
def test_softmax_over_any_axes(shape, dtype, layout, data):
    axis = tuple(data.draw(st.lists(st.integers(0, len(shape) - 1), min_size=1, unique=True)))
    mask_shape = [data.draw(st.sampled_from([1, n])) for n in shape]
    mask = data.draw(st.sampled_from([None, random(mask_shape, "bool")]))
    ref.check_forward(LAYOUTS[layout](random(shape, dtype)), axis=axis, mask=mask)


@pytest.mark.once
def test_anything_that_asarray_takes(tmp_path):
    mapped = np.memmap(tmp_path / "x", np.float32, "w+", shape=(3, 50))
    mapped[:] = random((3, 50))
    read_only = np.memmap(tmp_path / "x", np.float32, "r", shape=(3, 50))
    repeats = [np.broadcast_to(random(shape), (4, 50)) for shape in [(), 50, (4, 1)]]
    for x in [[[1.5, -2], [0, 3]], (1, 2), range(3), 2.5, np.float32(2), [], memoryview(b"abc"), read_only, *repeats]:
        ref.assert_equal(pk.exp(x), pk.exp(np.array(x)))
        ref.assert_equal(pk.add(x, x), np.add(x, x))
    for x in repeats:
        ref.check_forward(x)
    expected = np.maximum(np.array(mapped), 0)
    assert pk.relu(mapped, out=mapped) is mapped
    ref.assert_equal(read_only, expected)


@pytest.mark.once
@pytest.mark.parametrize("call", [call for call in ELEMENTWISE + ROWWISE if call.name != "logsumexp"], ids=str)
def test_new_result_keeps_the_memory_order(call):
    for layout in ("contiguous", "fortran", "rotated"):
        operands = [restore(x, LAYOUTS[layout]) for x in call.operands((3, 4, 5))]
        result, operand = stored(call(*operands)), stored(operands[0])
        assert result.strides == np.empty_like(operand, result.dtype).strides
        assert not np.shares_memory(result, operand)


@pytest.mark.parametrize("call", ELEMENTWISE + ROWWISE, ids=str)
def test_gaps_in_out_and_the_operands_are_untouched(call):
    for shape in pick([(19, 5), (5, 83)], [(3, 19)]):
        operands = call.operands(shape)
        expected = call(*operands)
        whole = restore(expected, lambda data: np.ones((*data.shape[:-1], 2 * data.shape[-1]), data.dtype))
        call(*operands, out=whole[..., ::2])
        assert (stored(whole)[..., 1::2] == 1).all()
        np.testing.assert_allclose(ref.real(whole[..., ::2]), ref.real(expected), rtol=1e-5, atol=1e-5)
        for operand, original in zip(operands, call.operands(shape), strict=True):
            ref.assert_same_bits(operand, original)


@pytest.mark.parametrize("call", ELEMENTWISE + ROWWISE, ids=str)
def test_out_may_be_an_operand(call):
    for shape in pick([(19, 5), (3, 83), (2, 5000), (900, 7)], [(3, 19)]):
        expected = call(*call.operands(shape))
        for i in range(len(call.types)):
            operands = call.operands(shape)
            if (operands[i].dtype, operands[i].shape) == (expected.dtype, expected.shape):
                ref.assert_same_bits(call(*operands, out=operands[i]), expected, f"operand {i}")


OVERLAPS = {
    "ahead": lambda x: (x.ravel()[:-1], x.ravel()[1:]),
    "behind": lambda x: (x.ravel()[1:], x.ravel()[:-1]),
    "next row": lambda x: (x[:-1], x[1:]),
    "reversed": lambda x: (x[::-1, ::-1], x),
    "transposed": lambda x: (x.T, x),
    "spread": lambda x: (x.ravel()[: x.size // 2], x.ravel()[::2]),
    "own row": lambda x: (np.broadcast_to(x[0], x.shape), x),
    "own element": lambda x: (np.broadcast_to(x[0, :1], x.shape), x),
    "narrower type": lambda x: (x.ravel().view(np.int8)[: x.size], x.ravel()),
}


@pytest.mark.parametrize("overlap", OVERLAPS)
def test_overlap_is_as_if_operands_were_copied(overlap):
    for function in [
        lambda a, out: pk.tanh(a, out=out),
        lambda a, out: pk.subtract(out, a, out=out),
        lambda a, out: pk.where(a > 0, a, out, out=out),
        lambda a, out: pk.softmax(a, out=out),
        lambda a, out: pk.softmax(out, mask=a, out=out),
        lambda a, out: pk.softmax_backward(out, a, out=out),
    ]:
        x = random(pick((200, 200), (18, 18)))
        expected = function(OVERLAPS[overlap](x.copy())[0], OVERLAPS[overlap](x.copy())[1])
        ref.assert_same_bits(function(*OVERLAPS[overlap](x)), expected)


def test_shifted_sum_in_place():
    x = np.ones(20_000, np.float32)
    pk.add(x[:-1], x[1:], out=x[1:])
    assert x[0] == 1 and (x[1:] == 2).all()


@pytest.fixture(scope="module")
def threads():
    return ThreadpoolController()


@pytest.mark.big
@pytest.mark.once
@pytest.mark.parametrize("call", ELEMENTWISE + ROWWISE, ids=str)
def test_no_temporary_as_large_as_an_operand(call, threads):
    operands = call.operands((1024, 2048))
    out = call(*operands)
    for layout in ("contiguous", "fortran", "unaligned", "swapped"):
        arranged = [restore(x, LAYOUTS[layout]) for x in operands]
        with threads.limit(limits=2):
            tracemalloc.start()
            try:
                call(*arranged, out=out)
                peak = tracemalloc.get_traced_memory()[1]
            finally:
                tracemalloc.stop()
        assert peak < min(stored(x).nbytes for x in operands), layout


@pytest.mark.big
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int8"])
def test_large_out_at_any_alignment(dtype):
    """Results of 32 MB and more are written with streaming stores, which need aligned addresses."""
    size = 2**25 // np.dtype(dtype).itemsize + 83
    period = random(1009, dtype)
    x = np.resize(period, size)
    for start in (0, 3):
        whole = np.ones(size + 8, dtype)
        out = whole[start : start + size]
        ref.assert_equal(pk.relu(x, out=out), np.resize(np.maximum(period, 0), size))
        ref.assert_equal(pk.add(x, x, out=out), np.resize(period + period, size))
        assert (whole[:start] == 1).all() and (whole[start + size :] == 1).all()


@pytest.mark.slow
@pytest.mark.big
def test_over_two_to_the_31_elements():
    x = np.full(2**31 + 5, -1, np.int8)
    x[-5:] = [-128, -2, 0, 3, 127]
    for function, body, end in [
        (pk.abs, 1, [127, 2, 0, 3, 127]),
        (lambda x, out: pk.add(x, 1, saturate=True, out=out), 2, [127, 3, 1, 4, 127]),
        (lambda x, out: pk.linear(x, -2, dtype=np.int8, out=out), -4, [-128, -6, -2, -8, -128]),
    ]:
        function(x, out=x)
        assert x[:-5].min() == x[:-5].max() == body and x[-5:].tolist() == end


@pytest.mark.slow
@pytest.mark.big
def test_softmax_over_two_to_the_31_elements():
    x = np.zeros((2**24 + 1, 128), np.int8)
    pk.softmax(pk.QuantizedArray(x, Q8), out=pk.QuantizedArray(x, pk.QuantType(np.int8, 1 / 256, -128)))
    assert x.min() == x.max() == -126
