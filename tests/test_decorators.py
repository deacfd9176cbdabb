"""What `fuse` and `jit` both promise: the function runs at each call, and means what it means in plain Python."""

import itertools
import json
import math
import pickle
import sys
import threading
import types

import numpy as np
import pytest
from memory import peak_bytes
from numpy.testing import assert_allclose, assert_array_equal
from programs import fusing_everything
from samples import pick, random

import pykernels as pk
from pykernels._fuse import traces

pytestmark = pytest.mark.once
f32 = np.float32


@pytest.fixture(params=["fuse", "jit"])
def wrap(request):
    """Under `jit`, small arrays are fused too."""
    with fusing_everything():
        yield getattr(pk, request.param)


def assert_alike(wrap, function, *arguments):
    assert_allclose(wrap(function)(*arguments), function(*arguments), 1e-5)


# The function's state


def test_a_flag_and_an_attribute_that_change(wrap):
    class Norm:
        training, mean, bias = True, f32([10, 20]), None

        @wrap
        def __call__(self, x):
            centred = x - (x.mean(0) if self.training else self.mean)
            return centred if self.bias is None else centred + self.bias

    layer, x = Norm(), f32([[1, 2], [3, 6]])
    assert_array_equal(layer(x), x - x.mean(0))
    layer.training = False
    assert_array_equal(layer(x), x - [10, 20])
    layer.bias = f32([100, 200])
    assert_array_equal(layer(x), x + [90, 180])


@pytest.mark.parametrize("size", [2, 100_000])
def test_a_counter_and_a_running_mean(wrap, size):
    class RunningMean:
        def __init__(self):
            self.count, self.average = 0, np.zeros(size)

        @wrap
        def add(self, x):
            self.count += 1
            self.average += (x - self.average) / self.count

    samples, running = random((3, size), "float64"), RunningMean()
    for x in samples:
        running.add(x)
    assert_allclose(running.average, samples.mean(0), atol=1e-12)
    assert running.count == 3 and type(running.average) is np.ndarray


@pytest.mark.parametrize("size", [3, 100_000])
def test_momentum_that_starts_at_zero_decays_at_a_scheduled_rate(wrap, size):
    def step(state, w, g):
        state.v *= 0.9
        state.v += g
        w -= state.rate * state.v

    found = []
    for function in (wrap(step), step):
        state, w = types.SimpleNamespace(v=np.zeros(size)), np.ones(size)
        for state.rate in (0.1, 0.1, 0.01, 0.01):
            function(state, w, np.ones(size))
        found.append([state.v, w])
    assert_allclose(*found)


def test_scratch_that_numpy_clears_or_scales(wrap):
    scratch, w = np.zeros(3), np.ones(3)

    @wrap
    def twice(g):
        nonlocal scratch
        scratch[:] = 0
        scratch += g
        np.multiply(w, 0.5, out=w)
        return scratch * 2 + g * w

    assert [twice(np.ones(3))[0] for _ in range(3)] == [2.5, 2.25, 2.125]


def test_noise_is_fresh(wrap):
    def dropout(rng):
        return lambda x: x * (rng.random(x.shape) > 0.5)

    wrapped, plain = wrap(dropout(np.random.default_rng(0))), dropout(np.random.default_rng(0))
    for _ in range(3):
        assert_array_equal(wrapped(np.ones(1000)), plain(np.ones(1000)))


def test_state_that_no_dictionary_holds(wrap):
    local, table, index = threading.local(), np.arange(9.0).reshape(3, 3), np.array([0])
    function = lambda x: x * local.w + table[index[0]] + index  # noqa: E731
    wrapped = wrap(function)
    for local.w in (f32([1]), f32([5])):
        assert_array_equal(wrapped(np.ones(3)), function(np.ones(3)))
        index += 1


def test_another_threads_write_is_kept(wrap):
    table = np.zeros(4)

    def function(x):
        y = x * 2
        y += 1
        (writer := threading.Thread(target=table.fill, args=(7,))).start()
        writer.join()
        return y * table

    assert_array_equal([wrap(function)(np.ones(4)) / 3, table], 7)


@pytest.mark.parametrize("size", [3, 300_000])
@pytest.mark.parametrize("through", ["itself", "its base", "an older view", "a step"])
def test_a_captured_array_that_changes_after_its_use(wrap, size, through):
    base = np.ones(size + 1)
    buffer, view = base[1:], base[1:]

    def function(x):
        first = x * buffer
        if through == "a step":
            np.add(buffer, x * 9, out=buffer)
        else:
            {"itself": buffer, "its base": base, "an older view": view}[through][:] = 10
        return first + x * buffer

    if wrap is pk.fuse and size > 3 and through != "a step":
        with pytest.raises(pk.UnsupportedError, match="change a large captured array"):
            wrap(function)(np.ones(size))
    else:
        assert_array_equal(wrap(function)(np.ones(size)), 11)
    assert buffer.flags.writeable and base.flags.writeable


@pytest.mark.parametrize("decorate", [pk.fuse, pk.jit, lambda function: function], ids=["fuse", "jit", "plain"])
def test_an_activation_is_any_elementwise_callable_and_sees_a_rebound_array(decorate):
    weight, state = random((6, 4)), types.SimpleNamespace()
    activation = decorate(lambda y: pk.silu(y) * state.gate)
    for x, state.gate in zip(random((2, 3, 4), seed=1), random((2, 3, 6), seed=2), strict=True):
        y = x.astype(np.float64) @ weight.T
        assert_allclose(pk.dense(x, weight, activation=activation), y / (1 + np.exp(-y)) * state.gate, 1e-5, 1e-5)
        assert_allclose(pk.dense(x, weight, activation=np.tanh), np.tanh(y), 1e-5, 1e-5)


def test_state_outlives_an_exception(wrap):
    state = types.SimpleNamespace()

    def function(x):
        state.doubled = x * 2
        raise KeyError("half way")

    x = f32([1, 2])
    with pytest.raises(KeyError, match="half way"):
        wrap(function)(x)
    x += 1
    assert_array_equal(state.doubled, [2, 4])


# Python's and NumPy's meanings


def scaled_by_float(x, s):
    try:
        return x * float(s)
    except TypeError:
        return x


def in_a_loop(x, n, *, how="add", extra=None):
    for k in range(n):
        x = x + k if how == "add" else x * 2
    return x if extra is None else x + extra


X, TAPS = f32([-2, -1, 0, 1, 2, 3]), np.hanning(31)
MEANINGS = {
    "isinstance": (lambda x, s: x * s[:, None] if isinstance(s, np.ndarray) else x * s, np.eye(2) + 1, f32([1, 2])),
    "isinstance of numbers": (lambda x, n, s: x * isinstance(n, int) + isinstance(s, float), X, 2, 0.5),
    "a flag": (lambda x, double: x * 2 if double is True else x + 0, X, True),
    "float": (scaled_by_float, X, 3.0),
    "a size": (lambda x, n: x + np.zeros(n) + np.arange(n) * n + [0] * n, X, 6),
    "a range": (in_a_loop, X, 3),
    "math": (lambda x, d: x / math.sqrt(d) + len(f"{d:03d}") + {4: 1}[d] + len(json.dumps(int(d))), X, 4),
    "a NumPy scalar in a branch": (lambda x, n: x * 2 if n > 1 else x[: n + 1], X, np.int64(3)),
    "axes": (lambda x, axes: x.sum(axes), np.ones((2, 3, 4)), (0, 2)),
    "coefficients": (lambda x, c: sum(x * each for each in c), X, [1.0, 2.5]),
    "a type": (lambda x: x + np.ones(x.shape, (x * 2).dtype) * x.itemsize, X),
    "31 taps": (lambda x: sum(TAPS[k] * x[k : len(x) - 30 + k] for k in range(31)), random(1000, "float64")),
    "a comparison of numbers": (lambda x, t: np.where(~((x > 0) | (t > 5)), x, 9), X, 1.0),
    "isnan of a number": (lambda x, fill: np.where(~np.isnan(fill), fill, x), X, math.nan),
    "a ufunc of a number": (lambda x, dt: x * (1 - np.exp(-dt)), X, 1e-8),
    "a NumPy integer as an index": (lambda a: a[np.int64(1)] * 2, np.eye(2)),
    "33 axes": (lambda x: x - x.mean(-1, keepdims=True), X.reshape((1,) * 32 + (6,))),
    "clip of captured bytes": (lambda top: np.clip(np.uint8([0, 200]), -1, top), f32([100, 100])),
}


@pytest.mark.parametrize("name", MEANINGS)
def test_meanings(wrap, name):
    assert_alike(wrap, *MEANINGS[name])


def test_keywords(wrap):
    assert_array_equal(wrap(in_a_loop)(X, n=2, how="double", extra=X), X * 5)


def test_what_fuse_computes_from_numbers_stays_weak():
    for function in (lambda x, n: x * np.sqrt(2.0 / n), lambda x, n: x * pk.exp(n), lambda x, n: x + np.clip(n, 0, 1)):
        for n in (3, 0.5):
            got = pk.fuse(function)(X, n)
            assert got.dtype == f32 and np.allclose(got, function(X, n))


def test_an_update_keeps_its_shape(wrap):
    def function(a):
        total = a.sum(0)
        total += a
        return total

    with pytest.raises(ValueError, match="shape"):
        wrap(function)(np.ones((3, 4)))


def test_a_copy_and_an_update_keep_their_order(wrap):
    def step(x, total):
        old = x.copy()
        x *= 3
        total += old
        old -= 1
        return old

    x, total = np.arange(5.0), np.ones(5)
    assert_array_equal([wrap(step)(x, total), x, total], [np.arange(5) - 1, np.arange(5) * 3, np.arange(5) + 1])


def move(x):
    first = x[0]
    x += 10
    return first.copy()


def shift(a):
    a -= a.min()
    return a


RIGHT_OR_REFUSED = {
    "a tuple in an index": (lambda b: b[:, (0, 2)] * 2, np.arange(12, dtype=f32).reshape(3, 4)),
    "a matrix": (lambda a: a - a.mean(1), np.array([[1.0, 2], [3, 7]]).view(np.matrix)),
    "a matrix product": (lambda a: a * a, np.array([[1.0, 2], [3, 7]]).view(np.matrix)),
    "a view before an update": (move, np.eye(2)),
    "an integer reduction": (shift, np.uint8([5, 9])),
    "a ufunc with a known name": (np.frompyfunc(type("sign", (), {"__name__": "sign", "__call__": abs})(), 1, 1), X),
}


@pytest.mark.parametrize("name", RIGHT_OR_REFUSED)
def test_jit_gives_numpys_result_where_fuse_refuses(name):
    function, x = RIGHT_OR_REFUSED[name]
    with fusing_everything():
        assert_array_equal(pk.jit(function)(x.copy()), function(x.copy()))
    with pytest.raises(pk.UnsupportedError):
        pk.fuse(function)(x.copy())


def test_a_refusal_points_to_jit():
    with pytest.raises(pk.UnsupportedError, match="numpy.sort.*use jit"):
        pk.fuse(lambda x: np.sort(x))(X)


def test_a_function_in_a_class_whose_first_parameter_is_an_array_is_not_bound():
    class Model:
        @pk.fuse
        def scaled_sum(x, s):
            return x.sum(-1) * s

    assert Model().scaled_sum(f32([1, 2]), 2.0) == 6


def branches_on_a_number(x, n):
    return x * 2 if n > 1 else x + 0


def accumulates(x):
    total = np.zeros(6, f32)
    total += x
    return total * 2


def test_pickles_of_functions_whose_steps_are_not_fixed():
    copy = pickle.loads(pickle.dumps(pk.fuse(branches_on_a_number)))
    assert_array_equal([copy(X, 2), copy(X, 1)], [X * 2, X])
    copy = pickle.loads(pickle.dumps(pk.fuse(accumulates)))
    assert_array_equal([copy(X), copy(X)], [X * 2] * 2)
    with pytest.raises(pk.UnsupportedError, match="top level"):
        pickle.dumps(pk.fuse(lambda x, n: x * 2 if n > 1 else x))


# Long and wide functions


def iterated(x, count=1000):
    y = x
    for _ in range(count):
        y = y * 0.5 + x
    return y


def alternating(x):
    for _ in range(200):
        x = x - 0.5 * x.mean(0)
        x = x + 0.25 * x.max(1)[:, None] - 0.25 * x.min(1)[:, None]
    return x


def flags_and_counts(x):
    seen, count = x > 9, (x > 9) * 1
    for k in range(150):
        seen = seen | (x * k > 50)
        count = count + (x * k > 50)
    return np.where(seen & (x > 0), count, -1)


LONG = {
    "a thousand rounds": lambda x: iterated(x).sum(0),
    "past the first cut": lambda x: iterated(x, 3000),
    "alternating reductions": alternating,
    "flags and counts": flags_and_counts,
    "many arrays": lambda x: sum((x[k : k + 5] * np.full(7, k, f32) for k in range(60)), x[:5]),
    "many constants": lambda x: sum(range(300), x),
    "many results": lambda x: tuple(x * k + x for k in range(70)),
}


@pytest.mark.parametrize("name", LONG)
def test_long_functions_are_cut(wrap, name):
    x = random((70, 7), "float64", spread=1)
    assert_allclose(wrap(LONG[name])(x), LONG[name](x), 1e-9, 1e-9)


def test_a_cut_keeps_the_type_and_exact_integers():
    assert pk.fuse(lambda x: iterated(x, 1500))(np.ones(3, np.float16)).dtype == np.float16

    def count(total, x):
        for k in range(1500):
            total += x * k + 1

    total, x = np.int64([2**60, 1]), np.int64([2**40 + 1, 3])
    expected = total + x * sum(range(1500)) + 1500
    pk.fuse(count)(total, x)
    assert_array_equal(total, expected)


@pytest.mark.big
def test_memory_is_bounded_over_many_steps(wrap):
    wrapped, x = wrap(iterated), np.ones(10)
    wrapped(x, 10_000)
    assert peak_bytes(lambda: wrapped(x, pick(500_000, 50_000)), warms=False) < 8e6


def test_new_lengths_share_a_schedule(wrap, monkeypatch):
    made, schedule = [], traces.Schedule
    monkeypatch.setattr(traces, "Schedule", lambda *parts: made.append(None) or schedule(*parts))
    function = lambda x, y: (x - x.mean(0)) / x.std(1, ddof=1)[:, None] + y.var()  # noqa: E731
    for rows, length in itertools.product((300, 301, 500), (299, 300, 400)):
        x, y = random((rows, length), "float64"), random(length + 1, "float64")
        assert_allclose(wrap(function)(x, y), function(x, y), 1e-9)
    assert len(made) <= 4  # by which lengths are equal


NESTED = {
    "nearest": lambda a, b: ((a[:, None] - b[None]) ** 2).sum(-1).min(1),
    "along the first axis": lambda a, b: np.sqrt(((a[:, None] - b[None]) ** 2).sum(-1)).max(0),
    "over all": lambda a, b: np.exp(-abs(a[:, None] - b[None]).sum(-1)).mean(),
    "used twice": lambda a, b: (d := ((a[:, None] - b[None]) ** 2).sum(-1)).std(1) / d.max(1),
}


@pytest.mark.big
@pytest.mark.parametrize("name", NESTED)
def test_a_reduction_of_a_reduction_holds_no_matrix(wrap, name):
    a, b, wrapped = random((1501, 3), "float64"), random((1100, 3), "float64", 1), wrap(NESTED[name])
    assert_allclose(wrapped(a, b), NESTED[name](a, b), 1e-9)
    assert peak_bytes(lambda: wrapped(a, b), warms=False) < len(a) * len(b) * 8 / 4


def test_a_plan_counts_only_a_slab_and_out_may_be_an_operand():
    points = pk.Spec((45000, 3), f32)
    assert pk.plan(pk.fuse(NESTED["nearest"]), points, points).scratch_bytes < 1e7
    a = random((900, 3))
    expected = NESTED["nearest"](a, a + 1)
    assert_allclose(pk.fuse(lambda a: NESTED["nearest"](a, a + 1))(a, out=a[:, 0]), expected, 1e-5)


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")
def test_annotations_may_name_what_is_not_defined_yet(wrap):
    @wrap
    def double(x: Undefined) -> Undefined:  # noqa: F821
        return x * 2

    class Layer:
        @wrap
        def forward(self: Layer, x: Undefined):  # noqa: F821
            return x * 2

        @wrap
        def unnamed(layer, x: Undefined):  # noqa: F821
            return x * 2

        @wrap
        @staticmethod
        def static(x: Undefined):  # noqa: F821
            return x * 2

    x = random(5)
    for function in (double, pk.fuse(double), pk.jit(double), Layer().forward, Layer().unnamed, Layer.static):
        assert_array_equal(function(x), x * 2)
        assert "NameError" not in repr(function) and "not defined" not in repr(function)
    assert_array_equal(pickle.loads(pickle.dumps(pk.fuse(double)))(x), x * 2)
    assert_array_equal(pk.dense(x, np.eye(5, dtype=f32), activation=double), x * 2)


@pytest.mark.parametrize(
    ("function", "number", "factor"),
    [
        (np.reciprocal, 4, 0.25), (np.square, 2**32, 2.0**64), (lambda n: np.power(10, n), 30, 1e30),
        (lambda n: np.power(10, n), -3, 1e-3), (lambda n: len(range(np.power(n, 2))), 3, 9),
        (lambda w: w.sum() + w.T.max() + len(w.shape), 1.5, 3), (lambda v: v * 2, memoryview(f32([4])), 8),
    ],
)  # fmt: skip
def test_fuse_computes_real_values_from_arguments_that_are_no_arrays(function, number, factor):
    x = random(5)
    assert_allclose(pk.fuse(lambda x, n: x * function(n))(x, number), x * f32(factor), 1e-6, strict=True)


def test_a_variance_whose_sums_overflow_both_ways_is_infinite(wrap):
    x = np.random.default_rng(0).uniform(-3e38, 3e38, (500, 20)).astype(f32)
    x[7, 0], x[:2, 1] = np.nan, (np.inf, -np.inf)
    assert_array_equal(wrap(lambda x: x.var(0))(x), [np.nan] * 2 + [np.inf] * 18)
