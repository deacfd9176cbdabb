"""The numbers in pandas' objects. Nullable and Arrow columns become NumPy's types, with NaN for NA."""

from typing import Any

import numpy as np

from .._errors import UnsupportedError
from .classes import is_instance, is_subclass
from .meaning import declared


def is_pandas(kind: type) -> bool:
    labelled = is_subclass(kind, "pandas", "Series", "DataFrame", "Index")
    return labelled or is_subclass(kind, "pandas.api.extensions", "ExtensionArray")


def _nullable_type(dtype: object) -> np.dtype | None:
    """The NumPy type of a column of numbers that can hold NA."""
    plain = getattr(dtype, "numpy_dtype", None)
    return plain if plain is not None and plain.kind in "biuf" else None


def _column(column: Any) -> np.ndarray:
    dtype = _nullable_type(column.dtype)
    if dtype is None:
        return np.asarray(column)
    if not column.isna().any():
        return column.to_numpy(dtype)
    return column.to_numpy(dtype if dtype.kind == "f" else np.float64, na_value=np.nan)


def numbers_of(value: Any) -> np.ndarray:
    """A Series, DataFrame, Index or extension array as a NumPy array."""
    if not is_instance(value, "pandas", "DataFrame"):
        return _column(value)
    if not value.shape[1]:
        return np.empty(value.shape)  # without columns, pandas may say that the type is object
    dtypes = set(value.dtypes)
    if all(isinstance(dtype, np.dtype) for dtype in dtypes) and (len(dtypes) == 1 or np.dtype(bool) not in dtypes):
        return value.to_numpy()
    columns = [_column(column) for _, column in value.items()]
    return np.stack(columns).T if all(column.dtype.kind in "biuf" for column in columns) else value.to_numpy()


def _has_whole_numbers_and_na(value: Any) -> bool:
    if is_instance(value, "xarray", "DataArray", "Variable"):
        return not isinstance(value.dtype, np.dtype) and _has_whole_numbers_and_na(value.data)
    if is_instance(value, "pandas", "DataFrame"):
        nullable = [i for i, dtype in enumerate(value.dtypes) if not isinstance(dtype, np.dtype)]
        return any(_has_whole_numbers_and_na(value.iloc[:, i]) for i in nullable)
    if is_pandas(type(value)):
        dtype = getattr(value.dtype, "categories", value).dtype
        return dtype.kind in "biu" and bool(value.isna().any())
    return bool(declared(value, "null_count")) and str(getattr(value, "type", "")).startswith(("bool", "int", "uint"))


def refuse_na(value: object, name: str) -> None:
    """For a mask or a condition. As floats with NaN, a mask would be added and a condition would hold."""
    if _has_whole_numbers_and_na(value):
        raise UnsupportedError(f"{name} has NA, which is neither true nor false: fill it, as with {name}.fillna(False)")
