"""The operands that no layer takes."""

from __future__ import annotations

from .._arrays.foreign import refuse_units_and_masks
from .._errors import UnsupportedError
from .._frontends import pandas, tracing, xarray
from .._frontends.nodes import refuse


def refuse_unfit(value: object, name: str, outside_fuse: str) -> None:
    if tracing.takes(type(value)):
        raise refuse(f"contain {name}", outside_fuse)
    if pandas.takes(type(value)) or xarray.takes(type(value)):
        raise UnsupportedError(f"{name} does not line labels up: pass the array inside, as to_numpy() gives it")
    refuse_units_and_masks(value)
