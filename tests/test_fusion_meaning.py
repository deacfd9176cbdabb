"""A fused function means what the Python function means: captured values, methods, updates in place, and numbers."""

import dataclasses
import functools
import gc
import operator
import pickle
import types
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pykernels as pk

pytestmark = pytest.mark.once
f32 = np.float32
X = f32([1, -2, 3])
GLOBAL = f32([1, 2, 3])


def copied(value):
    return pickle.loads(pickle.dumps(value))


# Captured values

USES = {
    "itself": lambda x, w: x * w,
    "arithmetic": lambda x, w: x * (1 - w),
    "view": lambda x, w: x * w[::-1].T,
    "element": lambda x, w: x * w[0],
    "kernel": lambda x, w: x * pk.exp(w),
    "fused": lambda x, w: x * pk.fuse(lambda v: v + 1)(w),
    "float": lambda x, w: x * w * float(w[0]),
    "branch": lambda x, w: x * w if w[0] > 0.6 else x + w,
    "parameter": lambda x, w: pk.leaky_relu(x * w, w[0, ...]),
}


@pytest.mark.parametrize("size", [3, 100_000])
@pytest.mark.parametrize("name", USES)
def test_captured_arrays_are_read_at_each_call(name, size):
    x, w, use = np.resize(X, size), np.full(size, 0.5, f32), USES[name]
    fused = pk.fuse(lambda x: use(x, w))
    for _ in range(2):
        assert_allclose(fused(x), use(x, w), rtol=1e-6)
        w += 0.25
        assert_allclose(fused(x), use(x, w), rtol=1e-6)
        w = w * 2


def test_every_path_to_an_array_is_followed(monkeypatch):
    class Holder:
        shared = f32(2) * X

        @property
        def doubled(self):
            return self.hidden * 2

    def helper(x):
        return x + GLOBAL

    holder, params, layers = Holder(), {"w": X + 1}, [types.SimpleNamespace(w=X + 2)]
    holder.hidden, inner, part = X + 3, pk.fuse(lambda x: x * params["w"]), functools.partial(operator.add, X + 4)

    def function(x):
        return part(inner(helper(x))) + holder.shared + holder.doubled + sum(x * layer.w for layer in layers)

    fused = pk.fuse(function)
    for change in [
        lambda: None,
        lambda: monkeypatch.setitem(globals(), "GLOBAL", X * 5),
        lambda: params.update(w=X * 6),
        lambda: setattr(Holder, "shared", X * 7),
        lambda: setattr(holder, "shared", X * 8),
        lambda: setattr(holder, "hidden", X * 9),
        lambda: layers.append(types.SimpleNamespace(w=X)),
        lambda: operator.setitem(layers, 0, types.SimpleNamespace(w=X * 3)),
        lambda: part.args[0].fill(1),
    ]:
        change()
        assert_array_equal(fused(X), function(X))


def test_captured_tensors_and_subclasses(tmp_path):
    tensor, mapped = pytest.importorskip("torch").ones(3), np.memmap(tmp_path / "total", f32, "w+", shape=3)

    def function(x, total=mapped):
        total += x * tensor
        return tensor - total

    fused = pk.fuse(function)
    assert_array_equal(fused(X), 1 - X)
    tensor.mul_(2)
    assert_array_equal([fused(X), mapped], [2 - 3 * X, 3 * X])


def test_a_captured_number_is_read_at_each_call():
    factor = 2
    fused = pk.fuse(lambda x: x * factor)
    fused(X)
    factor = 3
    assert_array_equal(fused(X), X * 3)


def test_captured_labels_line_up():
    pd, xr = pytest.importorskip("pandas"), pytest.importorskip("xarray")
    price, cost = pd.Series([1.0, 2], ["a", "b"]), pd.Series([10.0, 20], ["b", "a"])
    assert pk.fuse(lambda x: x - cost)(price).equals(price - cost)
    assert pk.fuse(lambda x: cost - x)(price).equals(cost - price)
    assert pk.fuse(lambda x: cost * 2 < x)(price * 30).to_dict() == {"a": False, "b": True}
    a, b = xr.DataArray([[1.0, 2], [3, 4]], dims=("i", "j")), xr.DataArray([10.0, 20], dims="i")
    assert pk.fuse(lambda x: x - b)(a).equals(a - b)
    with pytest.raises(pk.UnsupportedError):
        pk.fuse(lambda x: b - x)(a)


def test_captured_dask_arrays_stay_lazy():
    da = pytest.importorskip("dask.array")
    lazy = da.from_array(X, 2)
    for function in (lambda x: x - lazy, lambda x: lazy * 2 - x):
        got = pk.fuse(function)(X * 3)
        assert isinstance(got, da.Array)
        assert_array_equal(got.compute(), function(X * 3).compute())


# Methods


@dataclasses.dataclass  # unhashable
class Layer:
    bias: np.ndarray
    gain: float = 2.0
    unbound = pk.fuse(lambda x: x + 1)

    @pk.fuse
    def forward(self, x):
        return pk.relu(x + self.bias) * self.gain

    @pk.fuse
    def renamed(this, x):
        return x + this.bias

    @classmethod
    @pk.fuse
    def of_class(cls, x):
        return x * cls.gain

    @staticmethod
    @pk.fuse
    def static(x):
        return x * 3

    @pk.fuse
    def track(self, x):
        self.bias += (x - self.bias) * 0.5
        return x - self.bias

    def plain(self, x):
        return x - self.bias


def test_methods():
    for layer in (Layer(X + 1), Layer(X * 2, 3.0)):
        expected = np.maximum(X + layer.bias, 0) * layer.gain
        for method in (
            layer.forward, copied(layer.forward), pk.plan(layer.forward, X), functools.partial(Layer.forward, layer),
            pk.fuse(lambda x, layer=layer: layer.forward(x)), functools.partial(copied(Layer.forward), layer),
        ):  # fmt: skip
            assert_array_equal(method(X), expected)
        assert_array_equal(layer.renamed(x=X), X + layer.bias)
        assert_array_equal(pk.fuse(layer.plain)(X), X - layer.bias)
        assert_array_equal([layer.unbound(X), layer.of_class(X), layer.static(X)], [X + 1, X * 2, X * 3])
        layer.bias = X * 0
        assert_array_equal(layer.forward(X), np.maximum(X, 0) * layer.gain)


def test_a_method_keeps_no_instance_alive():
    layer = Layer(X + 1)
    layer.forward(X)
    watched = weakref.ref(layer), weakref.ref(layer.bias)
    del layer
    gc.collect()
    assert [each() for each in watched] == [None, None]


def test_methods_of_classes_with_slots():
    class Slotted:
        __slots__ = ("gain",)

        @pk.fuse
        def forward(self, x):
            return x * self.gain

    for gain in (2, 3, X):
        instance = Slotted()
        instance.gain = gain
        assert_array_equal(instance.forward(X), X * gain)


# Updates in place


def accumulate(total, x):
    total += x
    return total * 2


def aliased(total, x):
    alias, before = total, +total
    total *= x
    total -= 1
    return alias + before


def itself(total, x):
    total /= x
    return total


def nothing(total, x):
    total += x * x


def both(a, b):
    a **= 2
    b -= a
    a += b


def temporary(a, b):
    t = alias = a * 2
    t += b
    local = np.zeros(3, f32)
    local += alias
    return local


@pytest.mark.parametrize("function", [accumulate, aliased, itself, nothing, both, temporary])
@pytest.mark.parametrize("way", ["called", "pickled", "nested", "planned"])
def test_updates(function, way):
    fused = pk.fuse(function)
    ways = {
        "called": lambda: fused, "pickled": lambda: copied(copied(fused)), "planned": lambda: pk.plan(fused, X, +X),
        "nested": lambda: pk.fuse(lambda a, b: fused(a, b)),
    }  # fmt: skip
    fused_call, got, expected = ways[way](), [X.copy(), f32([2, 4, 8])], [X.copy(), f32([2, 4, 8])]
    for _ in range(2):
        result = fused_call(*got)
        assert_array_equal(result, function(*expected))
        assert_array_equal(got, expected)
        assert (result is got[0]) == (function is itself)


@pytest.mark.parametrize("function", [accumulate, aliased])
def test_scalars_are_rebound(function):
    for fused in (pk.fuse(function), copied(pk.fuse(function))):
        for number in (3, 2.5, f32(2)):
            assert_array_equal(fused(number, X), function(number, X))


def test_updates_with_out_and_dtype():
    for function in (accumulate, itself):
        total, expected, out = X.copy(), X.copy(), np.empty(3)
        assert pk.fuse(function)(total, 2, out=out) is out
        assert_array_equal([out, total], [function(expected, 2), expected])
        assert pk.fuse(function)(total, 2, dtype=np.float16).dtype == np.float16
        assert total.dtype == f32


def test_updates_of_other_shapes_than_the_result():
    def function(step, big, x):
        step += 1
        big *= step
        return x * step

    step, big = np.array(1), np.ones((2, 3), f32)
    assert_array_equal(pk.fuse(function)(step, big, X), X * 2)
    assert (step, big.tolist()) == (2, [[2] * 3] * 2)


def test_updates_of_integers_are_exact():
    def count(total, x):
        total += x > 0
        total *= 3

    for start in (np.int64([2**60 + 1, 5, -7]), np.int8([100, 1, 2]), np.uint8([200, 1, 2])):
        got, expected = start.copy(), start.copy()
        pk.fuse(count)(got, X), count(expected, X)
        assert_array_equal(got, expected)
    total = np.int32([1, 2, 3])
    assert_array_equal([pk.fuse(accumulate)(total, np.int64([1, 1, 1])), total], [[4, 6, 8], [2, 3, 4]])


def test_updates_of_captured_arrays():
    layer = Layer(bias := np.zeros(3, f32))
    for share in (0.5, 0.75):
        assert_array_equal(layer.track(X), X * (1 - share))
        assert layer.bias is bias
        assert_array_equal(bias, X * share)
    assert_array_equal(copied(layer.track)(X), X * 0.125)


def scales_its_state(state, x):
    state.w *= 2
    return x * state.w


def rebinds_its_state(state, x):
    state.w = state.w + x
    return state.w


def reads_its_state_after_an_update(state, x):
    state.w += x
    return x + state.w * 2


def keeps_a_copy(state, x):
    before, state.w = state.w, x.copy()
    x += 1
    return before * x


def keeps_totals(state, x):
    state.w = 0.5 * state.w + x.mean() * x


@pytest.mark.parametrize("size", [3, 100_000])
@pytest.mark.parametrize(
    "function", [scales_its_state, rebinds_its_state, reads_its_state_after_an_update, keeps_a_copy, keeps_totals]
)
def test_state_changes_as_in_plain_python(function, size):
    fused, (got, expected) = pk.fuse(function), (types.SimpleNamespace(w=np.resize(X, size)) for _ in range(2))
    for k in range(3):
        x, y = np.resize(X + k, size), np.resize(X + k, size)
        result, exact = fused(got, x), function(expected, y)
        assert_allclose([got.w, x], [expected.w, y], 1e-6)
        assert result is exact is None or np.allclose(result, exact, 1e-6)


def test_refused_updates_write_nothing():
    a, integers = X.copy(), np.int32([1, 2, 3])
    for function, arguments, options, message in [
        (both, (a, np.broadcast_to(X, 3)), {}, "read-only"),
        (accumulate, (a, np.ones((2, 3), f32)), {}, "shape"),
        (accumulate, (a, X), {"out": np.empty(4, f32)}, "shape|broadcast"),
        (both, (a, integers), {}, "int32"),
        (itself, (integers, 2), {}, "int32"),
        (both, (a, a), {}, "shares memory"),
        (lambda t, x: accumulate(t, 1) + x, (a, a[::-1]), {}, "shares memory"),
        (accumulate, (a, X), {"out": a}, "shares memory"),
        (nothing, (a, X), {"out": X.copy()}, "None"),
        (accumulate, ([1.0, 2, 3], X), {}, "list"),
    ]:
        with pytest.raises((ValueError, pk.UnsupportedError), match=message):
            pk.fuse(function)(*arguments, **options)
        assert_array_equal([a, integers], [X, [1, 2, 3]])


def test_overlap_that_numpy_would_read_first():
    a = X.copy()
    pk.fuse(nothing)(a, a[::-1])
    assert_array_equal(a, X + X[::-1] ** 2)


def test_updates_of_other_libraries_arrays():
    torch, pd, xr, da = map(pytest.importorskip, ("torch", "pandas", "xarray", "dask.array"))
    fused = pk.fuse(accumulate)
    for total in (torch.ones(3), xr.DataArray(np.ones(3, f32), dims="i")):
        assert_array_equal([fused(total, X), total], [2 * X + 2, X + 1])
    a, b = xr.DataArray(np.zeros((2, 2)), dims=("i", "j")), xr.DataArray([1.0, 2], dims="i")
    assert_array_equal([fused(a, b) / 2, a], [[[1, 1], [2, 2]]] * 2)
    for total in (pd.Series(X), da.ones(3)):
        with pytest.raises(pk.UnsupportedError, match="in place"):
            fused(total, X)


# Python numbers


@pytest.mark.parametrize(
    "function",
    [
        lambda x, a, b: x * (1 - 1 / a**b), lambda x, a, b: x * (a // b) + a % b, lambda x, a, b: x * (-a // 2 % b),
        lambda x, a, b: x * (10**20 * a + 1 - 10**20 * a), lambda x, a, b: x * ((a > b) + (7 % a == 0)),
    ],
)  # fmt: skip
def test_arithmetic_among_numbers_is_pythons(function):
    for fused in (pk.fuse(function), copied(pk.fuse(function))):
        for a, b in [(7, 2), (-7, 2), (1.000001, 3), (True, 2.5)]:
            assert_allclose(fused(X, a, b), function(X, a, b), rtol=1e-6)


def test_corners_of_numbers():
    with pytest.raises(ZeroDivisionError):
        pk.fuse(lambda x, n: x * (1 // n))(X, 0)
    for function in (lambda x: x // 2, lambda x: 2 % x):
        with np.errstate(all="ignore"):
            assert_array_equal(pk.fuse(function)(X), function(X))
    assert "remainder(n, 2)" in repr(pk.fuse(lambda x, n: x * (n % 2)))


def test_comparisons_are_exact():
    for x, number in [(np.float16([0.1]), 0.1), (np.array([2**53 + 1]), 2**53), (np.uint8([255]), -1), (X, 1e30)]:
        for compare in (operator.eq, operator.gt, operator.le):
            assert_array_equal(pk.fuse(lambda x, n, f=compare: f(x, n))(x, number), compare(x, number))
            assert_array_equal(pk.fuse(lambda x, f=compare, n=number: f(x, n))(x), compare(x, number))


def test_parameters_that_are_numbers_are_checked():
    fused = pk.fuse(lambda x, eps: pk.rms_norm(x, eps=eps) + pk.layer_norm(x, eps=1 - eps))
    fused(X, 0)
    for eps in (-1, 2.0, np.nan):
        with pytest.raises(ValueError, match="eps"):
            fused(X, eps)


@pytest.mark.once
@pytest.mark.big
@pytest.mark.parametrize("name", ["iadd", "isub", "imul", "itruediv", "ipow"])
def test_a_captured_tensor_is_updated_in_place(name):
    tensor, x, update = pytest.importorskip("torch").full((2,), 3.0), np.float32([1, 2]), getattr(operator, name)

    def function(x):
        update(tensor, x)
        return tensor - x

    expected = update(np.float32([3, 3]), x)
    np.testing.assert_allclose(pk.fuse(function)(x), expected - x, rtol=1e-6)
    np.testing.assert_allclose(tensor.numpy(), expected, rtol=1e-6)
