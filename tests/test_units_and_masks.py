"""Arrays with units or a mask are refused, whichever library carries them and whichever argument they come in."""

import warnings
from collections import deque

import numpy as np
import pytest
from calls import Q8

import pykernels as pk

pytestmark = [pytest.mark.once, pytest.mark.big]

X, need = np.array([1.0, 2, 3, 4]), pytest.importorskip


class WithUnits(np.ndarray):
    """As unyt and quantities have them."""

    units = "km"


def masked_tensor(x):
    torch = need("torch")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it is a prototype
        return torch.masked.masked_tensor(torch.tensor(x), torch.tensor(x > 1))


CARRIERS = {
    "subclass": lambda x: x.view(WithUnits),
    "numpy.ma": lambda x: np.ma.array(x, mask=x > 1),
    "astropy": lambda x: x * need("astropy.units").km,
    "percent": lambda x: x * need("astropy.units").percent,
    "Masked": lambda x: need("astropy.utils.masked").Masked(x, x > 1),
    "NDData with a mask": lambda x: need("astropy.nddata").NDDataArray(x, mask=np.asarray(x > 1)),
    "NDData with a unit": lambda x: need("astropy.nddata").NDData(x, unit="m"),
    "Column": lambda x: need("astropy.table").Column(np.atleast_1d(x), unit="m"),
    "MaskedColumn": lambda x: need("astropy.table").MaskedColumn(np.atleast_1d(x)),
    "pint": lambda x: need("pint").Quantity(x, "km"),
    "mask in pint": lambda x: need("pint").Quantity(np.ma.array(x, mask=x > 1)),
    "MaskedTensor": masked_tensor,
    "list": lambda x: [(x * need("astropy.units").km,)],
    "masked in a list": lambda x: [1.0, 2.0, np.ma.masked, 4.0],
    "xarray": lambda x: need("xarray").DataArray(need("pint").Quantity(x, "km")),
    "Dataset": lambda x: need("xarray").DataArray(need("pint").Quantity(x, "km")).to_dataset(name="v"),
    "pandas": lambda x: need("pandas").Series(np.atleast_1d(x) * need("astropy.units").km, copy=False),
    "Dask": lambda x: need("dask.array").ma.masked_greater(need("dask.array").from_array(np.atleast_1d(x)), 1),
}
ARGUMENTS = {
    "operand": lambda v: pk.add(X, v),
    "fused": lambda v: pk.fuse(lambda a, b: a + b)(X, v),
    "parameter": lambda v: pk.leaky_relu(X, v),
    "bound": lambda v: pk.clip(X, v),
    "scale": lambda v: pk.softmax(X, scale=v),
    "mask": lambda v: pk.softmax(X, mask=v),
    "weight": lambda v: pk.rms_norm(X, v),
    "out": lambda v: pk.relu(X, out=v),
    "QuantType": lambda v: pk.QuantType(np.int8, v, axis=0),
    "QuantizedArray": lambda v: pk.QuantizedArray(v, Q8),
    "calibrate": lambda v: pk.calibrate(v, np.int8),
    "to_blocked": lambda v: pk.to_blocked(v, axis=0),
    "plan": lambda v: pk.plan(pk.relu, v),
    "planned": lambda v: pk.plan(pk.relu, pk.Spec(getattr(v, "shape", 4), X.dtype))(v),
}


@pytest.mark.parametrize("x", [X, np.array(2.0)], ids=["array", "scalar"])
@pytest.mark.parametrize("carrier", CARRIERS)
def test_refused_in_every_argument(carrier, x):
    value = CARRIERS[carrier](x.copy())
    for call in ARGUMENTS.values():
        with pytest.raises(pk.UnsupportedError, match="units|mask"):
            call(value)


BARE = {
    "dimensionless astropy": lambda: X * need("astropy.units").one,
    "dimensionless pint": lambda: need("pint").Quantity(X),
    "Column": lambda: need("astropy.table").Column(X),
    "NDData": lambda: need("astropy.nddata").NDDataArray(X),
    "label": lambda: need("pandas").Series(X, ["unit", "units", "mask", "magnitude"]),
    "column": lambda: need("pandas").DataFrame([X], columns=["unit", "units", "mask", "magnitude"]),
    "attrs": lambda: need("xarray").DataArray(X, attrs={"units": "m", "mask": 1}),
    "matrix": lambda: X[None].view(np.matrix),
    "memmap": lambda: X.view(np.memmap),
    "deque": lambda: deque(X),
}


@pytest.mark.parametrize("name", BARE)
def test_bare_numbers_pass(name):
    assert np.ravel(pk.square(BARE[name]())).tolist() == [1, 4, 9, 16]
    assert pk.calibrate(BARE[name](), np.int8) == pk.calibrate(X, np.int8)


def test_a_list_that_holds_itself():
    endless = []
    endless += [endless, endless]
    with pytest.raises(ValueError, match="nested"):
        pk.relu(endless)


def test_a_new_style_dtype_is_not_taken_for_another():
    with pytest.raises(pk.UnsupportedError, match="astype"):
        pk.relu(X.astype(need("numpy_quaddtype").QuadPrecDType()))


MASKED_SCALARS = {
    "hidden": lambda da: da.from_array(np.ma.array(2.0, mask=True)),
    "shown": lambda da: da.from_array(np.ma.array(2.0, mask=False)),
    "entry": lambda da: da.from_array(np.ma.array(X, mask=X > 1))[2],
    "computed": lambda da: da.from_array(np.ma.array(X, mask=X > 1))[2] * 2,
    "total": lambda da: da.from_array(np.ma.array(X, mask=True)).sum() + 1,
    "undeclared": lambda da: da.ones(()).map_blocks(np.ma.masked_greater, 0, meta=np.empty(())),
}
LAZY_ARGUMENTS = {
    "alone": pk.relu,
    "softmax": lambda v: pk.softmax(v, None),
    "residual": lambda v: pk.dense(X[None], np.eye(4), residual=v),
    "activation": lambda v: pk.dense(X[None], np.eye(4), activation=lambda h: h + v),
    "attention": lambda v: pk.attention(X[None], X[None], X[None], mask=v),
    "reduced": lambda v: pk.fuse(lambda a, b: (a + b).sum())(X, v),
    "viewed": lambda v: pk.fuse(lambda a, b: (a + b[None]).sum())(X, v),
    **{name: call for name, call in ARGUMENTS.items() if name not in ("plan", "out", "weight")},
}


@pytest.mark.parametrize("argument", ARGUMENTS)
@pytest.mark.parametrize("scalar", ["hidden", "shown", "entry"])
def test_a_masked_dask_array_without_axes_is_refused_at_the_call(scalar, argument):
    with pytest.raises(pk.UnsupportedError, match="mask"):
        ARGUMENTS[argument](MASKED_SCALARS[scalar](need("dask.array")))


@pytest.mark.parametrize("argument", LAZY_ARGUMENTS)
@pytest.mark.parametrize("scalar", MASKED_SCALARS)
def test_a_masked_dask_array_without_axes_is_refused(scalar, argument):
    """Where Dask does not know of the mask, it shows only when the result is computed."""
    value = MASKED_SCALARS[scalar](need("dask.array"))
    with pytest.raises(pk.UnsupportedError, match="mask"):
        LAZY_ARGUMENTS[argument](value).compute(scheduler="sync")
