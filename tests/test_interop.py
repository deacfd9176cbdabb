"""Other libraries' arrays: tensors are used in place, labels are kept, and Dask stays lazy."""

import subprocess
import sys

import numpy as np
import pytest
import reference as ref
from calls import Q8
from samples import random

import pykernels as pk

pytestmark = [pytest.mark.once, pytest.mark.big]

X, Y, ROW, SCALES = random((6, 40)), random((6, 40), seed=1), random(40, seed=2), random(6, seed=3, spread=1)
KEEP = random(40, "bool")
bias_gelu = pk.fuse(lambda b, x: pk.gelu(x + b))
attention = pk.fuse(lambda b, x, s: pk.softmax(pk.rms_norm(b + x, b), scale=s, causal=True))

# Each takes x, y, row, keep and scales, as the arrays above or as containers of them.
CALLS = {
    "activation": lambda x, *_: pk.leaky_relu(x, 0.2),
    "dtype": lambda x, *_: pk.cast(x, np.int8),
    "binary": lambda x, y, *_: pk.multiply(x, y),
    "broadcast": lambda x, y, row, *_: pk.subtract(x, row),
    "plain operands": lambda x, *_: pk.add(ROW, pk.power(x, 2)),
    "comparison": lambda x, *_: pk.less(0, x),
    "where": lambda x, y, row, keep, _: pk.where(keep, x, y),
    "clip": lambda x, y, *_: pk.clip(x, y),
    "bias_add": lambda x, y, row, *_: pk.bias_add(x, row),
    "bias_add down": lambda x, y, row, keep, scales: pk.bias_add(x, scales, axis=0),
    "softmax": lambda x, *_: pk.softmax(x, scale=0.5),
    "softmax down": lambda x, *_: pk.softmax(x, 0),
    "softmax of all": lambda x, *_: pk.log_softmax(x, None),
    "mask": lambda x, y, row, keep, _: pk.softmax(x, mask=keep),
    "float mask": lambda x, y, *_: pk.log_softmax(x, mask=y),
    "plain mask": lambda x, *_: pk.softmax(x, mask=KEEP, scale=SCALES),
    "scales": lambda x, y, row, keep, scales: pk.softmax(x, scale=scales),
    "causal": lambda x, *_: pk.softmax(x, causal=True),
    "causal down": lambda x, *_: pk.softmax(x, 0, causal=True),
    "backward": lambda x, y, *_: pk.softmax_backward(x, y),
    "layer_norm": lambda x, y, row, *_: pk.layer_norm(x, row, ROW),
    "rms_norm down": lambda x, y, row, keep, scales: pk.rms_norm(x, scales, axis=0),
    "norm of all": lambda x, y, *_: pk.layer_norm(x, y, axis=(0, 1)),
    "l2_normalize": lambda x, *_: pk.l2_normalize(x),
    "fused": lambda x, y, row, *_: bias_gelu(row, x),
    "fused rows": lambda x, y, row, keep, scales: attention(row, x, scales),
}
every_call = pytest.mark.parametrize("name", CALLS)
PLAIN = (X, Y, ROW, KEEP, SCALES)


def assert_close(got, expected):
    """Another layout may sum a row in another order."""
    got = np.asarray(got)
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-5)


def test_none_of_them_is_imported():
    code = """
import sys, numpy as np, pykernels as pk
pk.fuse(lambda x: pk.softmax(x, causal=True))([[1, 2], [3, 4]]), pk.layer_norm([1, 2], [3, 4]), pk.exp(np.float32(1))
print(*{"torch", "jax", "pandas", "xarray", "dask", "distributed", "scipy", "ml_dtypes"} & set(sys.modules))
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"


# Tensors


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@every_call
def test_tensors_give_numpy_arrays(name, torch):
    got = CALLS[name](*map(torch.from_numpy, PLAIN))
    assert type(got) is np.ndarray
    ref.assert_equal(got, CALLS[name](*PLAIN))


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16", "int8"])
def test_tensor_as_out(dtype, torch):
    whole = torch.tensor(X).to(getattr(torch, dtype))
    before, view = whole.clone(), whole.T[::2]
    assert pk.relu(view).dtype == dtype
    assert pk.relu(view, out=view) is view
    assert torch.equal(whole[:, ::2], before[:, ::2].relu()) and torch.equal(whole[:, 1::2], before[:, 1::2])


def test_tensors_are_not_copied(torch):
    stored = torch.zeros(5, dtype=torch.int8)
    assert pk.QuantizedArray(stored, Q8).data.ctypes.data == stored.data_ptr()
    ref.assert_equal(pk.identity(torch._neg_view(torch.tensor(X))), -X)


def test_refused_tensors(torch):
    for tensor, message in [
        (torch.ones(3, requires_grad=True), "detach"),
        (torch.nn.Parameter(torch.ones(3)), "detach"),
        (torch.ones(3, device="meta"), "meta"),
        (torch.ones(3).to_sparse(), "NumPy"),
        (torch.ones(3, dtype=torch.complex64), "complex"),
    ]:
        for call in (pk.exp, pk.softmax, lambda t: pk.exp(np.ones(3), out=t), lambda t: bias_gelu(t, 1.0)):
            with pytest.raises(pk.UnsupportedError, match=message):
                call(tensor)


def _tensors_that_are_not_their_memory(torch):
    from torch._subclasses import FakeTensorMode
    from torch.nn.attention.bias import causal_lower_right, causal_upper_left

    class Overriding(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, arguments=(), named=None):
            return super().__torch_function__(function, types, arguments, named)

    class Dispatching(torch.Tensor):
        __torch_function__ = torch._C._disabled_torch_function_impl

        @classmethod
        def __torch_dispatch__(cls, function, types, arguments=(), named=None):
            raise NotImplementedError

    plain, freed = torch.ones(4, 4), torch.ones(4, 4)
    freed.untyped_storage().resize_(0)
    return [
        causal_upper_left(4, 4), causal_lower_right(4, 4), plain.as_subclass(Overriding),
        plain.as_subclass(type("Heir", (Overriding,), {})), torch.Tensor._make_subclass(Dispatching, plain),
        torch.Tensor._make_wrapper_subclass(Dispatching, (4, 4)), FakeTensorMode().from_tensor(plain),
        torch.nn.UninitializedBuffer(), torch.nn.UninitializedParameter(requires_grad=False),
        torch._to_functional_tensor(plain), torch._efficientzerotensor(4, 4), freed,
    ]  # fmt: skip


SQUARE = random((4, 4))
TENSOR_ROLES = {
    "operand": pk.relu,
    "mask": lambda t: pk.attention(SQUARE, SQUARE, SQUARE, mask=t),
    "scale": lambda t: pk.softmax(np.stack([SQUARE] * 4), scale=t),
    "bound": lambda t: pk.clip(SQUARE, t),
    "pack": lambda t: pk.pack(t)[:],
    "weights": lambda t: pk.dense(SQUARE, t),
    "out": lambda t: np.asarray(pk.relu(SQUARE, out=t)),
    "fused": lambda t: pk.fuse(lambda x: x.T.sum(0))(t),
    "captured": lambda t: pk.fuse(lambda x: pk.add(x, t))(SQUARE),
    "updated": lambda t: np.asarray(pk.fuse(lambda x: x.__iadd__(1))(t)),
    "activation": lambda t: pk.dense(SQUARE, SQUARE, activation=lambda h: h + t),
    "plan": lambda t: pk.plan(pk.relu, t).shape,
    "calibrate": lambda t: pk.calibrate(t, np.int8).scale,
    "to_blocked": lambda t: pk.to_blocked(t).data,
    "beside Dask": lambda t: pk.add(pytest.importorskip("dask.array").ones(4), t).compute(scheduler="sync"),
}


@pytest.mark.parametrize("role", TENSOR_ROLES)
def test_a_tensor_whose_memory_is_not_its_values_is_refused(role, torch):
    for tensor in _tensors_that_are_not_their_memory(torch):
        with pytest.raises(pk.UnsupportedError, match="memory"):
            TENSOR_ROLES[role](tensor)


def test_such_a_tensor_is_refused_inside_a_list(torch):
    for tensor in _tensors_that_are_not_their_memory(torch):
        with pytest.raises(pk.UnsupportedError, match="memory"):
            pk.relu([tensor, tensor])


@pytest.mark.parametrize("role", TENSOR_ROLES)
def test_parameters_and_plain_subclasses_pass(role, torch):
    named = type("Named", (torch.Tensor,), {"label": "weights", "describe": lambda self: self.label})
    tagged = type("Tagged", (torch.nn.Parameter,), {})
    for wrap in (lambda t: t.as_subclass(named), lambda t: torch.nn.Parameter(t, False), lambda t: tagged(t, False)):
        np.testing.assert_array_equal(TENSOR_ROLES[role](wrap(torch.tensor(SQUARE))), TENSOR_ROLES[role](SQUARE.copy()))


class Producer:
    """Offers DLPack and nothing else."""

    def __init__(self, array, device=(1, 0)):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, lambda: device


def test_any_dlpack_producer():
    ref.assert_equal(pk.softmax(Producer(X.T)), pk.softmax(X.T))
    with pytest.raises(pk.UnsupportedError, match="device"):
        pk.exp(Producer(X, (2, 0)))
    with pytest.raises(pk.UnsupportedError, match="DLPack"):
        pk.exp(Producer(X.astype(X.dtype.newbyteorder())))


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.2.5", reason="from_dlpack gives read-only arrays")
def test_dlpack_producer_as_out():
    memory = np.zeros_like(X)
    out = Producer(memory)
    assert pk.exp(X, out=out) is out
    ref.assert_equal(memory, pk.exp(X))


def test_jax():
    pytest.importorskip("jax")
    # In a process of its own, since JAX's threads warn at each later fork.
    code = """
import jax.numpy as jnp, pykernels as pk
for dtype in ("float32", "bfloat16"):
    x = jnp.array([-1, 2], dtype)
    print(pk.relu(x).dtype, pk.relu(x).tolist())
    try:
        pk.relu(x, out=x)
    except (ValueError, pk.UnsupportedError):
        print(x.tolist())
"""
    lines = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.splitlines()
    assert lines == ["float32 [0.0, 2.0]", "[-1.0, 2.0]", "bfloat16 [0.0, 2.0]", "[-1.0, 2.0]"]


# xarray


@pytest.fixture
def xr():
    return pytest.importorskip("xarray")


@pytest.fixture
def labelled(xr):
    coords = {"row": list("abcdef"), "column": np.arange(40) * 10}
    dims = [("row", "column")] * 2 + [("column",)] * 2 + [("row",)]
    return [
        xr.DataArray(array.copy(), {d: coords[d] for d in names}, names, "x", {"unit": "m"})
        for array, names in zip(PLAIN, dims, strict=True)
    ]


@every_call
def test_xarray_keeps_labels(name, labelled, xr):
    got = CALLS[name](*labelled).transpose("row", "column")
    assert_close(got, CALLS[name](*PLAIN))
    xr.testing.assert_identical(got, labelled[0].copy(data=got.data))


def test_xarray_lines_up_by_name(labelled, xr):
    x, y, row, keep, scales = labelled
    assert_close(pk.add(x, y.T), X + Y)
    assert_close(pk.multiply(x, scales), X * SCALES[:, None])
    assert_close(pk.softmax(x.T, "column", mask=keep, scale=scales), pk.softmax(X, mask=KEEP, scale=SCALES).T)
    assert_close(pk.layer_norm(x, axis=("column", "row")), pk.layer_norm(X, axis=None))
    assert_close(pk.bias_add(x, scales, "row"), X + SCALES[:, None])
    assert attention(row, x, scales).dims == x.dims
    xr.testing.assert_equal(pk.add(x, y[2:]), x + y[2:])
    for call, message in [
        (lambda: pk.softmax(x, mask=keep[::-1]), "align"),
        (lambda: pk.softmax(x, scale=row), "one value a row"),
        (lambda: pk.softmax(row, mask=x), "broadcast"),
        (lambda: pk.softmax(row, mask=scales), "dimensions"),
        (lambda: pk.softmax(x, "time"), "time"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_xarray_logsumexp(labelled, xr):
    x, _, _, keep, _ = labelled
    expected = x.isel(column=0, drop=True).copy(data=pk.logsumexp(X, mask=KEEP))
    xr.testing.assert_identical(pk.logsumexp(x, "column", mask=keep), expected)
    kept = pk.logsumexp(x, 0, keepdims=True)
    assert (kept.dims, kept.shape, list(kept.coords)) == (x.dims, (1, 40), ["column"])
    assert pk.logsumexp(x, None).item() == pk.logsumexp(X, None)


def test_xarray_as_out(labelled):
    x, y, *_ = labelled
    out = y.T
    assert pk.exp(x, out=out) is out
    ref.assert_equal(y.data, pk.exp(X))
    assert pk.softmax(X, out=y) is y
    ref.assert_equal(y.data, pk.softmax(X))
    ref.assert_equal(pk.logsumexp(x, out=np.empty(6, np.float32)), pk.logsumexp(X))
    ref.assert_equal(pk.quantize(x, out=random(X.shape, Q8)), pk.quantize(X, Q8))


def test_datasets_and_variables(labelled, xr):
    x, _, row, *_ = labelled
    dataset = xr.Dataset({"a": x, "b": row})
    xr.testing.assert_equal(pk.relu(dataset), dataset.clip(0))
    xr.testing.assert_equal(bias_gelu(row, dataset)["b"], pk.gelu(2 * row))
    assert pk.logsumexp(x.variable).dims == ("row",)
    for call in (pk.softmax, pk.layer_norm, lambda d: attention(1.0, d, 1.0)):
        with pytest.raises(pk.UnsupportedError, match="dataset.map"):
            call(dataset)
    with pytest.raises(pk.UnsupportedError, match="shape of an xarray Dataset"):
        pk.fuse(lambda d: d / d.size)(dataset)
    with pytest.raises(pk.UnsupportedError, match="quantized"):
        pk.quantize(x, Q8)


# pandas


@pytest.fixture
def pd():
    return pytest.importorskip("pandas")


@pytest.fixture
def frames(pd):
    index, columns = pd.Index(list("fedcba"), name="row"), pd.Index(np.arange(40) * 10, name="column")
    return [
        *(pd.DataFrame(array, index, columns) for array in (X, Y)),
        *(pd.Series(array, columns, name="row") for array in (ROW, KEEP)),
        pd.Series(SCALES, index),
    ]


@every_call
def test_pandas_keeps_labels(name, frames, pd):
    got = CALLS[name](*frames)
    assert_close(got, CALLS[name](*PLAIN))
    for mine, theirs in zip(got.axes, frames[0].axes, strict=True):
        pd.testing.assert_index_equal(mine, theirs)


def test_pandas_lines_up_by_label(frames, pd):
    x, y, row, keep, _ = frames
    pd.testing.assert_frame_equal(pk.add(x, y.iloc[:1:-1, 3:]), x + y.iloc[:1:-1, 3:])
    pd.testing.assert_series_equal(pk.multiply(row, row[::-1]), row * row[::-1])
    pd.testing.assert_series_equal(pk.add(row, row.rename("other")), row + row.rename("other"))
    pd.testing.assert_frame_equal(pk.softmax(x, "columns", mask=(y > 0)[::-1]), pk.softmax(x, mask=Y > 0))
    with pytest.raises(ValueError, match="labels"):
        pk.softmax(x, mask=keep[1:])


def test_pandas_logsumexp_and_out(frames, pd):
    x, _, row, *_ = frames
    pd.testing.assert_series_equal(pk.logsumexp(x), pd.Series(pk.logsumexp(X), x.index))
    pd.testing.assert_series_equal(pk.logsumexp(x, "index"), pd.Series(pk.logsumexp(X, 0), x.columns))
    assert pk.logsumexp(row) == pk.logsumexp(ROW)
    ref.assert_equal(pk.exp(x, out=np.empty_like(X)), pk.exp(X))
    with pytest.raises(pk.UnsupportedError, match="out must be"):
        pk.exp(x, out=x)


# Dask


@pytest.fixture
def da():
    return pytest.importorskip("dask.array")


@pytest.fixture
def chunked(da):
    return [da.from_array(a, chunks) for a, chunks in zip(PLAIN, [(4, 15), (3, 40), 7, 40, 2], strict=True)]


def never(*args, **kwargs):
    raise AssertionError("a Dask array was computed")


@every_call
def test_dask_stays_lazy(name, chunked, da):
    with sys.modules["dask"].config.set(scheduler=never):
        got, expected = CALLS[name](*chunked), CALLS[name](*PLAIN)
    assert isinstance(got, da.Array) and (got.shape, got.dtype) == (expected.shape, expected.dtype)
    assert_close(got.compute(scheduler="sync"), expected)


def test_dask_rechunks_only_a_reduced_axis_and_keeps_chunks_small(da):
    x = da.zeros((10**4, 10**4), chunks=(1000, 1000), dtype=np.float32)
    assert pk.gelu(x).chunks == x.chunks
    assert pk.softmax(x).chunksize == (100, 10**4)
    whole_rows = x.rechunk((500, -1))
    assert pk.layer_norm(whole_rows).chunks == whole_rows.chunks


@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("axis", [0, 1, None])
def test_dask_logsumexp(axis, keepdims, chunked):
    got, expected = (pk.logsumexp(x, axis, mask=KEEP, keepdims=keepdims) for x in (chunked[0], X))
    assert got.shape == expected.shape
    assert_close(got.compute(scheduler="sync"), expected)


def test_dask_with_unknown_chunk_sizes(chunked):
    row = chunked[2]
    assert_close(pk.exp(row[row > 0]).compute(scheduler="sync"), pk.exp(ROW[ROW > 0]))
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        pk.softmax(row[row > 0])


def test_dask_refuses_at_once(chunked):
    x = chunked[0]
    for call, error, message in [
        (lambda: pk.tanh(x.astype(np.float16)), pk.UnsupportedError, "upcast"),
        (lambda: pk.add(x, SCALES), ValueError, "broadcast"),
        (lambda: pk.softmax(x, 2), np.exceptions.AxisError, "axis"),
        (lambda: pk.exp(x, out=np.empty_like(X)), pk.UnsupportedError, "store"),
        (lambda: pk.quantize(x, Q8), pk.UnsupportedError, "quantized"),
        (lambda: pk.add(x, random(40, Q8)), pk.UnsupportedError, "dequantize"),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_xarray_of_dask(labelled, da):
    x, *others = (array.chunk(dict.fromkeys(array.dims, 4)) for array in labelled)
    with sys.modules["dask"].config.set(scheduler=never):
        results = [CALLS[name](x, *others) for name in CALLS] + [pk.logsumexp(x, "row")]
    for got, expected in zip(results, [*(call(*PLAIN) for call in CALLS.values()), pk.logsumexp(X, 0)], strict=True):
        assert isinstance(got.data, da.Array)
        assert_close(got.transpose(..., "column").compute(scheduler="sync"), expected)


def test_on_a_cluster(chunked):
    distributed = pytest.importorskip("distributed")
    # With the dashboard off, the scheduler still serves HTTP, by default on every interface.
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": scheduler}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        results = client.gather(client.compute([call(*chunked) for call in CALLS.values()]))
        for got, call in zip(results, CALLS.values(), strict=True):
            assert_close(got, call(*PLAIN))
        ref.assert_equal(client.submit(pk.gelu, X).result(), pk.gelu(X))
        ref.assert_equal(client.submit(attention, ROW, X, 0.5).result(), attention(ROW, X, 0.5))
        ref.assert_equal(chunked[0].map_blocks(pk.fuse(lambda x: x * 2 + 1)).compute(), X * 2 + 1)


def _changed_later(kind, values):
    """An operand of this kind, and what changes its values."""
    values = np.array(values)
    if kind == "quantized":
        stored = (values * 10).astype(np.int8)
        return pk.QuantizedArray(stored, Q8), lambda: stored.fill(77)
    if kind == "list":
        items = values.tolist()
        return items, getattr(items, "reverse", lambda: None)
    return pytest.importorskip("torch").from_numpy(values) if kind == "tensor" else values, lambda: values.fill(77)


WEIGHT, LONG_ROW = random((6, 40), seed=4), random(100_000, seed=5)
ANY_KIND, NOT_QUANTIZED = ["array", "list", "tensor", "quantized"], ["array", "list", "tensor"]
# label: (a call on x and another operand, that operand's values, the kinds that it may be)
OTHER_OPERANDS = {
    "row": (pk.add, ROW, NOT_QUANTIZED),
    "0-d": (pk.add, ROW[0], NOT_QUANTIZED),
    "0-d bound": (pk.clip, ROW[0], NOT_QUANTIZED),
    "0-d mask": (lambda x, v: pk.logsumexp(x, mask=v), ROW[0], NOT_QUANTIZED),
    "scale": (lambda x, v: pk.softmax(x, scale=v), SCALES, NOT_QUANTIZED),
    "weight": (pk.layer_norm, ROW, NOT_QUANTIZED),
    "weights": (pk.dense, WEIGHT, ANY_KIND),
    "bias": (lambda x, v: pk.dense(x, WEIGHT, v), SCALES, ANY_KIND),
    "0-d residual": (lambda x, v: pk.dense(x, WEIGHT, residual=v), ROW[0], ANY_KIND),
    "activation": (lambda x, v: pk.dense(x, WEIGHT, activation=lambda h: pk.add(h, v)), SCALES, ANY_KIND),
    "0-d in an activation": (lambda x, v: pk.dense(x, WEIGHT, activation=lambda h: pk.add(h, v)), ROW[0], ANY_KIND),
    "keys": (lambda x, v: pk.attention(x, v, v), Y, NOT_QUANTIZED),
    "angles": (lambda x, v: pk.rope(x, v, v), ROW[:20], NOT_QUANTIZED),
    "fused": (pk.fuse(lambda x, v: (x * v).sum(0) + v), ROW, NOT_QUANTIZED),
    "0-d fused": (pk.fuse(lambda x, v: (x * v).sum(0) + v), ROW[0], NOT_QUANTIZED),
    "captured": (lambda x, v: pk.fuse(lambda y: y[:, :1] + v)(x), LONG_ROW, NOT_QUANTIZED),
}


@pytest.mark.parametrize(("name", "kind"), [(name, kind) for name, case in OTHER_OPERANDS.items() for kind in case[2]])
def test_dask_takes_the_values_that_other_operands_had_at_the_call(name, kind, chunked):
    call, values, _ = OTHER_OPERANDS[name]
    operand, change = _changed_later(kind, values)
    expected, lazy = call(X, operand), call(chunked[0], operand)
    change()
    np.testing.assert_allclose(lazy.compute(scheduler="sync"), expected, rtol=1e-4, atol=1e-4)


def test_dask_takes_the_axes_of_the_call(da):
    axes = [0]
    lazy = pk.softmax(da.from_array(X), axes)
    axes[0] = 1
    assert_close(lazy.compute(scheduler="sync"), pk.softmax(X, 0))
