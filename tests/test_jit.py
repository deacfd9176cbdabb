"""`jit` against the function itself."""

import collections
import copy
import dataclasses
import hashlib
import io
import itertools
import operator
import pickle
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import programs
import pytest
import scipy.linalg
import scipy.ndimage
import scipy.sparse
import scipy.special
import scipy.stats
from numpy.testing import assert_array_equal
from programs import fusing_everything, require_same
from samples import pick, random

import pykernels as pk

once = pytest.mark.once
INTEGERS = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64".split()
FLOATS = ["float16", "float32", "float64"]


def outcome(function, arguments):
    arguments = copy.deepcopy(arguments)
    try:
        with warnings.catch_warnings(action="ignore"):
            return [function(*arguments), list(arguments)]
    except Exception as error:
        return [type(error), list(arguments)]


def check(function, *arguments, bound=0, is_fused=False):
    """Returns what `print` shows."""
    jitted = pk.jit(function)
    require_same(outcome(jitted, arguments), outcome(function, arguments), "outcome", bound=bound)
    assert not is_fused or "NumPy ran" not in str(jitted) and "# pass" in str(jitted), str(jitted)
    return str(jitted)


def corners(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype in FLOATS:
        return np.array([0, 1, -1, 0.5, -2.5, 3, 100, 1000.7, np.inf, -np.inf, np.nan], dtype)
    info = np.iinfo(dtype)
    numbers = [0, 1, 2, 3, 7, 8, 63, 64, -1, -3, info.min, info.min + 1, info.max - 1, info.max]
    return np.uint64([n % 2**64 for n in numbers]).astype(dtype)


@pytest.mark.parametrize("seed", range(0, pick(1600, 100), 20))
def test_random_programs(seed):
    for each in range(seed, seed + 20):
        programs.check(each)


@pytest.mark.parametrize("seed", [103943, 110465, 128423])
def test_programs_that_turn_on_a_zeros_sign_or_the_order_in_memory(seed):
    programs.check(seed)


BINARY = [
    *operator.attrgetter(*"add sub mul truediv floordiv mod and_ or_ xor lshift rshift lt ge eq".split())(operator),
    np.maximum, np.minimum, np.logical_and, np.logical_xor, lambda a, b: np.where(a, a, b),
]  # fmt: skip


@pytest.mark.parametrize("first", INTEGERS + FLOATS)
def test_steps_on_two_types_are_numpys(first):
    a = corners(first)[:, None]
    with fusing_everything():
        for second, function in itertools.product(pick(INTEGERS + FLOATS, [first, "int16"]), BINARY):
            check(function, a, corners(second))
        for number, function in itertools.product(
            (3, -3, 0, 300, 2**63, 0.1, True, np.int8(-2)), pick(BINARY, BINARY[4:6])
        ):
            check(function, a, number)
            check(function, number, a)


@pytest.mark.parametrize("dtype", INTEGERS + FLOATS)
def test_steps_on_one_type_are_numpys(dtype):
    x = corners(dtype)
    functions = [np.abs, np.negative, np.sign, np.square, np.invert, np.logical_not, np.floor, np.reciprocal, np.isinf]
    functions += [lambda x, n=n: x**n for n in (0, 1, 2, -1, 0.5)] + [
        lambda x: np.round(x, 1),
        lambda x: np.round(x, -1),
    ]
    with fusing_everything():
        for function in functions:
            check(function, x)
        for other in INTEGERS + FLOATS:
            fitting = np.array([0, 0.9, 1.5, 127.99], dtype) if dtype in FLOATS and other in INTEGERS else x
            check(lambda x, other=other: x.astype(other), fitting, is_fused=other != "uint64")


REDUCTIONS = "sum prod max min any all argmax argmin mean var std".split()


@pytest.mark.parametrize("dtype", pick(INTEGERS + FLOATS, ["bool", "int8", "uint64", "float32"]))
def test_reductions_are_numpys(dtype):
    for shape, axis in [
        ((9, 33), 0),
        ((9, 33), 1),
        ((3, 4, 5), (0, 2)),
        *pick([((300_001,), 0), ((40_000, 3), 0)], []),
    ]:
        x = random(shape, dtype, spread=1) if dtype in FLOATS else random(shape, dtype) | (dtype != "bool")
        for name in REDUCTIONS:
            with fusing_everything():  # the step before it keeps the reduction from going to NumPy
                check(lambda x, name=name, axis=axis: getattr(np.maximum(x, x), name)(axis), x, bound=4000)


@pytest.mark.parametrize("name", ["nansum", "nanprod", "nanmean", "nanvar", "nanstd", "nanmax", "nanmin", "argmax"])
def test_reductions_with_nan(name):
    x = random((7, 40), "float64", spread=1)
    x[0], x[1, ::3], x[2, 5], x[3, 7] = np.nan, np.nan, np.inf, -np.inf
    with fusing_everything():
        for axis in (0, 1):
            check(lambda x, axis=axis: getattr(np, name)(x * 1, axis), x, bound=100, is_fused=True)


def stencil(u, v):
    v[1:-1] = 0.25 * (u[2:] + u[:-2])
    u[1:-1] += v[2:] - u[:-2]


def masked(u, v):
    u[u > v] = 0
    y = u * 2
    y[y < 0] = 1
    return y


FUSED = {
    "a hash": lambda u, v: (u.astype(np.int32).astype(np.uint32) * np.uint32(2654435761) >> 7) % 1024,
    "assignments to slices": stencil,
    "a mask as a target": masked,
    "slices of steps": lambda u, v: np.diff(u * v, axis=0) + (u + 1)[1:],
    "a reshape": lambda u, v: (u * v).reshape(-1, 10).max(1),
    "transposes": lambda u, v: (u * 2).T + (v + 1).swapaxes(0, 1),
    "round and clip": lambda u, v: np.round(u, 2) + np.clip(v, -1, 1),
    "a norm": lambda u, v: u / np.linalg.norm(u - v, axis=1, keepdims=True),
    "argmin": lambda u, v: abs(u - v).argmin(1),
    "a product": lambda u, v: (u / 4).prod(1),
    "SciPy's ufuncs": lambda u, v: scipy.special.expit(u) + scipy.special.erf(v),
    "pykernels' functions": lambda u, v: pk.softmax(pk.gelu(u) + v, 0) + pk.logsumexp(v)[:, None],
    "a nested function": lambda u, v: pk.jit(lambda a: a * 2)(u + v) + 1,
}


@pytest.mark.parametrize("name", FUSED)
def test_what_is_fused(name):
    check(FUSED[name], random((120, 100), spread=1), random((120, 100), seed=1, spread=1), bound=100, is_fused=True)


Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass
class Holder:
    held: object


def shuffled(x):
    np.random.default_rng(0).shuffle(x)
    np.random.RandomState(0).shuffle(x)
    x[0], x[1] = x[1], x[0]  # in Python this loses a row


def written_by_an_iterator(x):
    doubled = x * 2
    with np.nditer(x, op_flags=["readwrite"]) as elements:
        next(elements)[...] = 1
    return doubled + x


def reshaped_in_place(x):
    y = x * 2
    z = y + 1
    y.shape = (-1,)
    return y + 1, z


def saved(x):
    np.save(file := io.BytesIO(), x * 2)
    return file.getvalue()


def in_threads(x):
    with ThreadPoolExecutor(3) as pool:
        return np.stack(list(pool.map(lambda k: (x * k - x).max(0), range(6))))


def raises_half_way(x):
    x += 1
    y = x * 2
    x[0] = y[1]
    return y + np.ones(3)


def divides_by_zero(x):
    with np.errstate(all="raise"):
        return 1 / (x - x)


AS_AN_ARRAY = {
    "shuffle": shuffled,
    "nditer": written_by_an_iterator,
    "shape": reshaped_in_place,
    "save": saved,
    "threads": in_threads,
    "an exception": raises_half_way,
    "errstate": divides_by_zero,
    "buffer": lambda x: (hashlib.md5(x * 2).hexdigest(), np.frombuffer(x * 2) + 1, memoryview(x * 2).shape),
    "DLPack": lambda x: np.from_dlpack(x * 2),
    "pickle": lambda x: [pickle.loads(pickle.dumps(x * 2, protocol)) for protocol in (4, 5)] + [copy.copy(x + 1)],
    "printing": lambda x: (repr(x * 2), str(x + 1), f"{x * 3}"),
    "iteration": lambda x: (tuple(x * 2)[3], next(reversed(x * 2)), max((x * 2)[0]), 0.5 in x * 2),
    "flags": lambda x: ((x * 2).flags.c_contiguous, (x.T * 2).flags.f_contiguous, (x * 2).strides, (x * 2).nbytes),
    "a truth value": lambda x: bool(x > 0),
    "a hash": hash,
    "a missing attribute": lambda x: (x * 2).values,
    "None": lambda x: x * 2 == None,  # noqa: E711
    "other types": lambda x: (
        (x * 9).astype("m8[s]").astype(int),
        abs(x + 1j),
        x.astype(">f8") * 2,
        x.view(np.int64) >> 3,
    ),
    "containers": lambda x: (Pair(x * 2, [x + 1]), {"key": (x * 3, 1)}),
    "linear algebra": lambda x: (scipy.linalg.solve(x + 1, x[0] * 2), np.linalg.svd(x * 2).S * 2, (x * 2) @ x),
    "an output of SciPy's": lambda x: (x * 3, scipy.ndimage.uniform_filter(x * 2, 3, output=x))[0],
    "sparse": lambda x: scipy.sparse.csr_array(x * (x > 0.9)) @ (x * 2),
    "statistics": lambda x: scipy.stats.rankdata(x * 2),
    "masked": lambda x: (x * 2 + np.ma.masked_greater(np.eye(100), 0.5)).filled(0),
    "callbacks": lambda x: np.piecewise(x, [x > 0.5], [lambda t: t * 2, 1]),
    "windows": lambda x: np.lib.stride_tricks.sliding_window_view(x * 2, 3, 0).max(-1),
    "layers": lambda x: (pk.dense(x * 2, x, activation=pk.relu) + 1, pk.top_k(x * 2, 3), pk.relu(x * 2, out=x)),
    "a fused function": lambda x: pk.fuse(lambda a: a * 2 + x)(x + 1),
}


@once
@pytest.mark.parametrize("name", AS_AN_ARRAY)
def test_a_lazy_array_acts_as_an_array(name):
    check(AS_AN_ARRAY[name], np.random.default_rng(0).random((100, 100)))


@once
def test_other_libraries_inside_and_as_arguments():
    pd, torch, x = pytest.importorskip("pandas"), pytest.importorskip("torch"), random((100, 100), "float64")
    check(lambda x: operator.iadd(pd.DataFrame(np.ones((100, 100))), x * 2).to_numpy(), x)
    check(lambda x: (pd.Series((x * 2).ravel()).cummax().to_numpy(), torch.as_tensor(x * 2).numpy()), x)
    for other in (pd.DataFrame(x), x.view(np.matrix), torch.from_numpy(x)):
        assert pk.jit(lambda a, b: (type(a), type(b)))(x, other) == (np.ndarray, type(other))
    with pytest.raises(TypeError, match="pass np.asarray"):
        pk.jit(lambda x: torch.from_numpy(x))(x)


@once
def test_results_are_arrays_and_other_survivors_act_as_arrays():
    x, holder, kept = random(10_000), Holder(None), []

    def function(holder, x):
        holder.held = [x * 3]
        kept.append(x * 2)
        return Holder(x + 1), x

    result, same = pk.jit(function)(holder, x)
    assert type(result.held) is type(holder.held[0]) is np.ndarray and same is x
    expected = x * 2
    x += 1
    kept[0] += 1
    assert isinstance(kept[0], np.ndarray) and type(kept[0] * 2) is np.ndarray
    assert_array_equal(pk.jit(lambda y: y - 1)(kept[0]), expected + 1 - 1)


def test_integer_powers_mind_only_the_exponents_sign():
    a = np.arange(10_000) - 5000
    check(lambda b: (-1) ** b, a > 0)
    check(lambda a, c: [(a - c) ** n for n in (0, 2, 17)], a, a[::-1])
    check(lambda a, c, k: (a - c) ** k + (a + c) ** (a > 0), a, a[::-1], a.astype(np.uint8), is_fused=True)
    check(lambda a, c: (a * a) ** c, a, a[::-1])


@once
def test_floating_point_errors():
    jitted, x = pk.jit(lambda x: (1 / x, x.astype(int) // 0)), np.zeros(10_000)
    with warnings.catch_warnings(action="error"):
        assert np.isinf(jitted(x)[0]).all()
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        jitted(x)


@once
def test_print_shows_what_was_fused_and_what_numpy_ran():
    @pk.jit
    def drawdown(x):
        return np.cumsum(x * 2) - x

    drawdown(np.ones(100_000))
    assert str(drawdown).splitlines() == [
        "jit drawdown:",
        "    fused:",
        "        t0 = multiply(a0, <number>)",
        "        # pass 1, over (100000,): t0",
        "    NumPy ran numpy.cumsum",
        "    fused:",
        "        t0 = subtract(a0, a1)",
        "        # pass 1, over (100000,): t0",
    ]
    drawdown(np.ones(3))
    assert "NumPy ran it all" in str(drawdown)


@once
def test_a_loop_over_elements_is_left_to_numpy_from_the_second_call():
    @pk.jit
    def trace(a):
        return type(a), sum(np.tanh(a[i, i]) for i in range(len(a)))

    assert [trace(np.eye(100))[0] is np.ndarray for _ in range(2)] == [False, True]


@once
def test_a_costly_value_that_is_needed_twice_is_stored_from_the_second_call():
    @pk.jit
    def softmax(x):
        e = np.exp(np.tanh(x))
        return e / e.sum()

    results = [softmax(random(100_003)) for _ in range(2)]
    assert str(softmax).count("exp(") == 1
    assert_array_equal(*results)


@pk.jit
def doubled(x):
    """Has a name."""
    return x * 2


@once
def test_the_object():
    class Layer:
        gain = 3

        @pk.jit
        def method(self, x):
            return x * self.gain

        @pk.jit
        @classmethod
        def of_class(cls, x):
            return x * cls.gain

    x = np.ones(10_000)
    assert_array_equal([Layer().method(x), Layer.of_class(x=x), next(pk.jit(lambda x: (yield x * 3))(x))], 3)
    assert (doubled.__name__, doubled.__doc__, pk.jit(doubled)) == ("doubled", "Has a name.", doubled)
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    assert_array_equal(pickle.loads(pickle.dumps(pk.jit(np.square)))(x * 3), 9)
    for call in (lambda: pk.jit(3), lambda: pk.plan(doubled, x)):
        with pytest.raises(pk.UnsupportedError):
            call()


@once
def test_several_threads_call_one_function():
    function = lambda x, k: np.where(x > 0, x * k, x - x.max(0))  # noqa: E731
    jitted, xs = pk.jit(function), [random((200 + k, 100), seed=k) for k in range(40)]
    with ThreadPoolExecutor(4) as pool:
        for k, got in enumerate(pool.map(jitted, xs, range(40))):
            assert_array_equal(got, function(xs[k], k))


def _view_after_its_root_moved_on(u):
    doubled = u * 2
    flux = doubled + 1
    right = flux[1:]
    before = right.sum()
    doubled[0]
    u += 1
    return right.sum() - before, right


def _threads_inside(x):
    y = np.rint(x) * 2

    def band(k):
        y[k::8] = y[k::8] * 3 + np.rint(x[k::8]).max()
        return y[k::8].sum()

    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(band, range(8))), y + 1


def _shuffles(x):
    pair = x.reshape(2, -1) * 2
    for seed in range(4):
        np.random.default_rng(seed).shuffle(pair)
        pair = pair + 1
    return pair


def _writes_through_windows(x):
    windows = np.lib.stride_tricks.sliding_window_view(x, 2, 0, writeable=True)
    earlier = x * 2
    windows[0] = 7
    return earlier


def _small_calls_while_a_step_waits(x):
    row = x[0]
    waiting, total = x * row, row.sum(0, keepdims=True)
    row.clip(0, 1, row)
    also_waiting = x * row
    row.round(-1, out=row)
    return waiting + total, also_waiting, row.clip(0, 1)


def _view_before(change):
    def function(x):
        base = x * 2
        views = base[1:], base.T
        change(base)
        return [(view.copy(), view.flags.writeable) for view in views]

    return function


UNUSUAL = {
    "views before a new shape": _view_before(lambda base: setattr(base, "shape", (-1,))),
    "views before a new type": _view_before(lambda base: setattr(base, "dtype", np.int64)),
    "views before a new flag": _view_before(lambda base: base.setflags(write=False)),
    "a view after its root moved on": _view_after_its_root_moved_on,
    "threads inside": _threads_inside,
    "a shuffle of two computed rows": _shuffles,
    "a write through windows": _writes_through_windows,
    "small calls while a step waits": _small_calls_while_a_step_waits,
    "a deque": lambda x: np.stack(collections.deque([x * 2, x + 1])),
    "a named tuple": lambda x: np.concatenate(collections.namedtuple("Pair", "a b")(x * 2, x + 1)),
    "like=": lambda x: np.zeros(3, like=x * 2),
    "NumPy's own default": lambda x: (x * 2).sum(0, keepdims=False) + np.max(x * 2, 0, keepdims=np._NoValue),
    "over 32 axes": lambda x: x[:1, :99].reshape(99, *[1] * 40) + x[0, :99],
}


@once
@pytest.mark.parametrize("name", UNUSUAL)
def test_unusual_programs(name):
    check(UNUSUAL[name], np.rint(random((400, 100), "float64")))


@dataclasses.dataclass(slots=True, frozen=True)
class Slotted:
    y: np.ndarray


@once
@pytest.mark.parametrize(
    ("hold", "take"),
    [
        (Slotted, lambda held: held.y),
        (lambda y: collections.OrderedDict(y=y), lambda held: held["y"]),
        (lambda y: type("Listed", (list,), {})([y]), lambda held: held[0]),
        (lambda y: type("Paired", (tuple,), {})([y, 1]), lambda held: held[0]),
    ],
)
def test_a_result_holds_real_arrays(hold, take):
    x = random(20_000)
    got = take(pk.jit(lambda x: hold(x * 2))(x))
    assert type(got) is np.ndarray
    assert_array_equal(got, x * 2)


@once
def test_what_was_kept_before_an_exit_has_its_values():
    x, kept = random(20_000), []
    with pytest.raises(SystemExit):
        pk.jit(lambda x: (kept.append(x * 2), sys.exit()))(x)
    assert_array_equal(kept[0], x * 2)
