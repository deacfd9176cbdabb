"""The other ways into a call. These take a call by the class of an operand; an earlier one goes first."""

from .._call.call import FRONTENDS
from . import blocked, dask, pandas, tracing, xarray

FRONTENDS += [tracing, blocked, xarray, pandas, dask]
