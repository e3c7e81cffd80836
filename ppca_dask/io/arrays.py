"""Check one array of any accepted type, without reading it if it is lazy."""

import os
from typing import Any

import dask
import numpy as np
import pandas as pd
import xarray as xr
import zarr
from scipy import sparse
from sklearn.utils import check_array

from ppca_dask.engine import dask_arrays as da
from ppca_dask.io.zarr_source import unpacked_reader

_LOAD_BYTES = 2**26  # a variable that xarray has not yet read is loaded if it is this small


def unlabelled(x: Any) -> Any:
    """A NumPy, SciPy sparse or Dask array, or a Reader, of real numbers, with NaN for missing."""
    if isinstance(x, str | os.PathLike | zarr.Group):
        raise TypeError(
            f"Expected an array, but received a {type(x).__name__}. Open a store with "
            "ppca_dask.open_data(path, variable) first."
        )
    if hasattr(x, "obs_names") and hasattr(x, "X"):
        raise TypeError(
            "Expected an array, but received an AnnData object. Pass its X or one of its layers, "
            "or open its store with ppca_dask.open_data(path)."
        )
    if hasattr(x, "to_dask_array"):
        x = x.astype(np.float64).to_dask_array()
    x = da.classic(x)
    if hasattr(x, "chunks") and hasattr(x, "dtype") and not isinstance(x, da.Array | zarr.Array):
        x = da.from_array(x, name=False)  # HDF5 and the like, which must not be read whole.
    if isinstance(x, da.Array | zarr.Array):
        if x.ndim < 2:
            raise ValueError(
                f"Expected samples × features, but received an array of shape {x.shape}. "
                "Reshape your data with x[:, None] if it is a single feature."
            )
    else:
        x = _in_memory(x)
    require_real(x.dtype, "The data")
    return unpacked_reader(x) if isinstance(x, zarr.Array) else x


def column_names(x: Any) -> tuple[str, ...] | None:
    named = isinstance(x, pd.DataFrame) and all(isinstance(name, str) for name in x.columns)
    return tuple(x.columns) if named else None


def values_of(array: xr.DataArray) -> Any:
    """A DataArray's values, in chunks if they are large and still in their file."""
    what = "The data" if array.name is None else f"The variable {array.name!r}"
    require_real(array.dtype, what)
    if array.chunks is None and not array.variable._in_memory and array.nbytes > _LOAD_BYTES:
        stored = array.encoding.get("preferred_chunks") or {}
        chunks = {
            dim: stored.get(dim, "auto" if dim == array.dims[0] else -1) for dim in array.dims
        }
        with dask.config.set({"array.chunk-size": "32MiB"}):
            array = array.chunk(chunks)
    if not isinstance(array.dtype, np.dtype):
        return array.data.to_numpy(np.float64, na_value=np.nan)  # One of pandas' nullable types.
    return da.classic(array.data) if array.chunks is not None else array.to_numpy()


def require_real(dtype: Any, what: str) -> None:
    if getattr(dtype, "kind", None) not in tuple("biuf"):
        raise ValueError(
            f"{what} holds values of type {dtype}, but must hold real numbers. "
            "Convert it, or leave it out."
        )


def _numeric_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """With columns of objects or categories turned into numbers, if that is what they hold."""
    numbers = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty")
    others = [at for at, dtype in enumerate(frame.dtypes) if dtype.kind not in "biuf"]
    columns = {at: frame.iloc[:, at].astype(object) for at in others}
    wrong = [at for at in others if pd.api.types.infer_dtype(columns[at].dropna()) not in numbers]
    if wrong:
        raise ValueError(
            f"The columns {frame.columns[wrong[:10]].tolist()} must hold real numbers, but hold "
            f"{frame.dtypes.iloc[wrong[0]]} values. Convert them, drop them, or move them to the "
            "index."
        )
    frame = frame.copy(deep=False)
    frame.columns = pd.RangeIndex(frame.shape[1])  # scikit-learn refuses repeated names.
    for at, column in columns.items():
        frame.isetitem(at, column.to_numpy(np.float64, na_value=np.nan))
    return frame


def _in_memory(x: Any) -> Any:
    if isinstance(x, pd.DataFrame):
        x = _numeric_columns(x)
    elif isinstance(x, np.ma.MaskedArray) and x.dtype.kind in "biuf":
        return x if x.ndim > 1 else check_array(x.data)
    elif isinstance(x, np.matrix):
        x = np.asarray(x)
    formats = ("csr", "csc") if sparse.issparse(x) else False
    return check_array(x, accept_sparse=formats, ensure_all_finite=False, allow_nd=True)
