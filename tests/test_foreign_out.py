"""A write through `out=` arrives or is refused, and using a tensor leaves it as it was."""

import numpy as np
import pytest
from calls import Q8

import pykernels as pk

pytestmark = [pytest.mark.once, pytest.mark.big]


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize(
    "use",
    [
        pk.relu,
        lambda t: pk.relu(t, out=t),
        lambda t: pk.leaky_relu(t, t[0]),
        lambda t: pk.fuse(lambda x: x * 2)(t),
        lambda t: pk.plan(pk.relu, t)(t),
        lambda t: pk.calibrate(t, np.int8),
        lambda t: pk.QuantType(np.int8, t, axis=0),
        lambda t: pk.softmax(pk.to_blocked(t, axis=0), mask=t),
    ],
)
def test_a_tensor_can_still_grow(use, torch):
    tensor = torch.ones(4)
    use(tensor)
    tensor.resize_(400)


def test_a_tensor_that_is_kept_cannot_move(torch):
    tensor = torch.ones(4, dtype=torch.int8)
    kept = pk.QuantizedArray(tensor, Q8)
    with pytest.raises(RuntimeError, match="resiz"):
        tensor.resize_(400)
    assert kept.data.tolist() == [1] * 4


@pytest.mark.parametrize(
    ("dtype", "write"),
    [
        ("float32", lambda t: pk.relu(t, out=t)),
        ("float32", lambda t: pk.fuse(lambda x: x * 2)(np.ones(4), out=t[0])),
        ("float32", lambda t: pk.softmax(pk.BlockedArray(t, 4, 0), out=pk.BlockedArray(t, 4, 0))),
        ("int8", lambda t: pk.quantize(np.ones(4), out=pk.QuantizedArray(t, Q8)[0])),
    ],
)
def test_autograd_notices_a_write(dtype, write, torch):
    tensor = torch.ones(1, 4, dtype=getattr(torch, dtype))
    loss = (torch.ones(4, requires_grad=True) * tensor).sum()
    pk.relu(tensor)
    with pytest.raises(ValueError, match="shape"):
        pk.relu(np.ones(3, dtype), out=tensor)
    loss.backward(retain_graph=True)
    write(tensor)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def test_unusual_tensors(torch):
    with torch.inference_mode():
        tensor = -torch.ones(2)
    assert pk.relu(tensor, out=tensor).tolist() == [0, 0]
    assert pk.relu(torch.ones(0, 3)).shape == (0, 3)
    with pytest.raises(pk.UnsupportedError, match="negated"):
        pk.relu(np.ones(2), out=torch.ones(2, dtype=torch.complex64).conj().imag)
    freed = torch.ones(8)[2:]
    freed.untyped_storage().resize_(0)
    with pytest.raises(pk.UnsupportedError, match="memory"):
        pk.relu(freed)


def test_a_producer_that_would_copy():
    class Copying:
        def __dlpack_device__(self):
            return 1, 0

        def __dlpack__(self, copy=None, **options):
            if copy is False:
                raise BufferError("only as a copy")
            return np.ones(2).__dlpack__(**options)

    assert pk.relu(Copying()).tolist() == [1, 1]
    with pytest.raises(pk.UnsupportedError, match="DLPack"):
        pk.relu(np.ones(2), out=Copying())


@pytest.mark.parametrize("cache", [False, True])
def test_xarray_on_file(cache, tmp_path):
    xr, _ = pytest.importorskip("xarray"), pytest.importorskip("h5netcdf")
    array = xr.DataArray([-1.0, 2], {"x": [-3.0, 4]}, name="v")
    array.to_netcdf(tmp_path / "v.nc", engine="h5netcdf")
    with xr.open_dataarray(tmp_path / "v.nc", engine="h5netcdf", cache=cache) as lazy:
        for x in (array, array.data):
            for out in (lazy, lazy[:], lazy.variable, array.x):
                with pytest.raises(pk.UnsupportedError, match="load|coordinate"):
                    pk.relu(x, out=out)
        assert pk.relu(lazy, out=lazy if cache else lazy.load()).values.tolist() == [0, 2]
