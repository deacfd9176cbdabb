"""Labels line up as their own library would line them up, or the call is refused. NA is NaN."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import random

import pykernels as pk

pytestmark = [pytest.mark.once, pytest.mark.big]

pd = pytest.importorskip("pandas")
X, W = random((3, 3), "float64"), np.array([1.0, 2, 4])
FRAME = pd.DataFrame(X, list("pqr"), list("abc"))
LEVELS = pd.MultiIndex.from_product([[1, 2], [1, 2]], names=["shop", "day"])
INDEXES = [
    LEVELS, LEVELS.swaplevel(), LEVELS[::-1], LEVELS[1:], LEVELS.set_names(["day", "till"]),
    pd.Index([2, 1], name="day"), pd.Index([3, 1], name="shop"), pd.Index([1, 1, 2]), pd.Index([2, 1, 1, 5]),
    pd.RangeIndex(3), pd.Index([], dtype=int),
]  # fmt: skip


@pytest.mark.parametrize(("left", "right"), list(itertools.product(INDEXES, repeat=2)))
def test_joins_are_those_of_pandas(left, right):
    a, b = pd.Series(np.arange(len(left)) + 1.0, left), pd.Series(np.arange(len(right)) * 10, right)
    for x, y in [(a, b), (a.to_frame(), b.to_frame()), (a.to_frame().T, b), (a, b.to_frame().T)]:
        try:
            expected = x - y
        except (ValueError, TypeError, NotImplementedError):
            with pytest.raises(ValueError, match="labels"):
                pk.subtract(x, y)
        else:
            same = pd.testing.assert_series_equal if expected.ndim == 1 else pd.testing.assert_frame_equal
            same(pk.subtract(x, y), expected, check_dtype=False)


def test_a_mask_lines_up_by_level():
    x = pd.Series([1.0, 2, 3, 4], LEVELS)
    for mask in ((x > 2).swaplevel(), pd.Series([True, False], pd.Index([2, 1], name="shop"))):
        assert_allclose(pk.softmax(x, mask=mask), pk.softmax(x.values, mask=x.values > 2))
    with pytest.raises(ValueError, match="labels"):
        pk.softmax(FRAME, mask=pd.Series(True, list("aabc")))
    with pytest.raises(ValueError, match="condition lacks"):
        pk.where(pd.Series([0, 1], list("ab")), FRAME, 0)


@pytest.mark.parametrize(
    ("call", "labels"),
    [
        (pk.rms_norm, "abc"),
        (pk.bias_add, "abc"),
        (lambda x, w: pk.layer_norm(x, w, w, axis=0), "pqr"),
        (lambda x, w: pk.softmax(x, scale=w), "pqr"),
        (lambda x, w: pk.softmax(x, 0, scale=w), "abc"),
    ],
)
def test_pandas_weights_go_by_label(call, labels):
    for weight in (pd.Series(W, list(labels)).iloc[[1, 2, 0]], pd.Series(W)):
        assert_allclose(call(FRAME, weight), call(X, W))
    with pytest.raises(ValueError, match="labels"):
        call(FRAME, pd.Series(W, list("xyz")))


def test_xarray_weights_go_by_label():
    xr = pytest.importorskip("xarray")
    x = xr.DataArray(X, {"row": list("pqr"), "column": list("abc")})
    weight = xr.DataArray(W, {"column": list("abc")})
    for call in (pk.rms_norm, pk.bias_add):
        for each in (weight[[1, 2, 0]], xr.DataArray(W), weight.variable):
            assert_allclose(call(x, each), call(X, W))
        for each in (weight.rename(column="row"), weight.rename(column="z"), weight.assign_coords(column=list("abd"))):
            with pytest.raises(ValueError, match="position"):
                call(x, each)
    assert_allclose(pk.layer_norm(x, x.T[::-1], axis=("row", "column")), pk.layer_norm(X, X, axis=(0, 1)))


@pytest.mark.parametrize("backend", ["numpy_nullable", "pyarrow"])
def test_na_is_nan(backend):
    pytest.importorskip("pyarrow" if backend == "pyarrow" else "pandas")
    frame = pd.DataFrame({"f": [-1.5, None], "i": [3, None], "b": [True, None]}).convert_dtypes(dtype_backend=backend)
    assert_array_equal(pk.relu(frame), [[0, 3, 1], [np.nan] * 3])
    assert pk.relu(frame.i[:1]).dtype == np.int64
    assert pk.calibrate(frame[:1], np.int8) == pk.calibrate([-1.5, 3], np.int8)
    for name, wrap in itertools.product("ib", [pd.Series, pd.Index, pd.array, lambda column: column.to_frame().T]):
        column = wrap(frame[name])
        assert_array_equal(np.ravel(pk.multiply(column, 0)), [0, np.nan])
        for call in (lambda m: pk.softmax(np.ones((1, 2)), mask=m), lambda m: pk.where(m, 1, 2)):
            with pytest.raises(pk.UnsupportedError, match="fillna"):
                call(column)


def test_na_in_other_containers():
    xr, pa = pytest.importorskip("xarray"), pytest.importorskip("pyarrow")
    for column in (xr.DataArray(pd.array([1, None], "Int64")), pa.array([1, None])):
        assert_array_equal(pk.relu(column), [1, np.nan])
    with pytest.raises(pk.UnsupportedError, match="NA"):
        pk.softmax(np.ones(2), mask=pa.array([1, None]))


@pytest.mark.parametrize("empty", [pd.DataFrame(np.ones((2, 0)), ["a", "b"]), pd.DataFrame(index=["a", "b"])])
def test_empty_logsumexp(empty):
    pd.testing.assert_series_equal(pk.logsumexp(empty), pd.Series(-np.inf, empty.index))
    assert pk.logsumexp(empty, "index").shape == (0,)


def test_a_plan_lines_labels_up_as_the_call_does():
    xr = pytest.importorskip("xarray")
    y = xr.DataArray(np.ones((2, 3)), dims=("a", "b"), coords={"b": [1, 2, 3]})
    assert pk.plan(pk.add, y, y.T[1:]).shape == pk.add(y, y.T[1:]).shape == (2, 2)


def test_a_fused_condition_with_na_is_refused():
    pd = pytest.importorskip("pandas")
    with pytest.raises((pk.UnsupportedError, ValueError), match="NA"):
        pk.fuse(lambda keep, x: pk.where(keep, x, 0))(pd.Series([True, None], dtype="boolean"), pd.Series([1.0, 2.0]))


JOINS = ["inner", "outer", "left", "right"]
SELECTIONS = {
    "where": lambda keep, a: pk.where(keep, a, 0),
    "fused": pk.fuse(lambda keep, a: np.where(keep, a, 0)),
    "or": pk.fuse(lambda keep, a: np.where(np.logical_or(a > 9, keep), a, 0)),
    "not": pk.fuse(lambda keep, a: np.where(np.logical_not(keep), 0, a)),
}


@pytest.mark.parametrize("name", SELECTIONS)
@pytest.mark.parametrize("is_outer", [True, False])
def test_a_gap_in_a_condition_is_refused(is_outer, name):
    xr, select = pytest.importorskip("xarray"), SELECTIONS[name]
    keep, a = xr.DataArray([False, True], {"x": [0, 1]}), xr.DataArray([1.0, 2, 3], {"x": [0, 1, 2]})
    pairs = [(keep, a), (keep.astype(float), a), (keep, a.to_dataset(name="v")), (keep.to_series(), a.to_series())]
    # In `where` the values count as the left operands, and in a fused function the first argument does.
    with xr.set_options(arithmetic_join="outer" if is_outer else "left" if name == "where" else "right"):
        for pair in pairs:
            with pytest.raises(ValueError, match="condition lacks labels"):
                select(*pair)
        with pytest.raises(ValueError, match="condition lacks labels"):
            pk.plan(pk.where, keep, a, 0) if name == "where" else pk.plan(select, keep, a)


def test_a_condition_without_gaps_is_joined():
    xr = pytest.importorskip("xarray")
    keep, a = xr.DataArray([False, True, True], {"x": [0, 1, 2]}), xr.DataArray([1.0, 2], {"x": [0, 1]})
    for join, expected in zip(JOINS, [[0, 2], [0, 2, np.nan], [0, 2], [0, 2, np.nan]], strict=True):
        with xr.set_options(arithmetic_join=join):
            assert_array_equal(pk.where(keep, a, 0), expected)


@pytest.mark.parametrize("join", JOINS)
def test_datasets_are_joined_as_by_xarrays_operators(join):
    xr = pytest.importorskip("xarray")
    a = xr.Dataset({"u": ("x", [-1.0, 2]), "v": ("x", [3.0, 4])}, {"x": [0, 1]})
    b = xr.Dataset({"v": ("x", [5.0, 7]), "w": ("x", [6.0, 8])}, {"x": [1, 2]})
    with xr.set_options(arithmetic_join=join):
        xr.testing.assert_equal(pk.relu(a), a.clip(0))
        for left, right in [(a, b), (a, b.v)]:
            xr.testing.assert_equal(pk.subtract(left, right), left - right)
        if join in ("outer", "left"):
            with pytest.raises(ValueError, match=r"condition lacks the variables \['v'\]"):
                pk.where(a[["u"]] > 0, a, 0)
