"""Check one array of any accepted type, without reading it if it is lazy."""

import os
from typing import Any

import dask
import numpy as np
import xarray as xr
import zarr
from scipy import sparse
from sklearn.utils import check_array

from ppca_dask.engine import dask_arrays as da
from ppca_dask.inputs.suspicions import unapplied
from ppca_dask.labels.frames import frame_values, is_frame
from ppca_dask.sources.zarr import unpacked_reader
from ppca_dask.storage.limits import require_real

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
    if is_frame(x):
        x = frame_values(x)
    x = da.classic(x)
    foreign = (
        hasattr(x, "chunks") and hasattr(x, "dtype") and not isinstance(x, da.Array | zarr.Array)
    )
    if hasattr(type(x), "ncattrs") or (foreign and unapplied(getattr(x, "attrs", {}))):
        raise TypeError(
            f"Received a {type(x).__name__} of an open file, whose missing values would be lost. "
            "Open the file with ppca_dask.open_data(path, variable) instead."
        )
    if foreign:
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


def _in_memory(x: Any) -> Any:
    if isinstance(x, list | tuple) and any(map(np.ma.isMaskedArray, x)):
        x = np.ma.array(x)
    if isinstance(x, np.ma.MaskedArray) and x.dtype.kind in "biuf":
        return x if x.ndim > 1 else check_array(x.data)
    if isinstance(x, np.matrix):
        x = np.asarray(x)
    formats = ("csr", "csc") if sparse.issparse(x) else False
    return check_array(x, accept_sparse=formats, ensure_all_finite=False, allow_nd=True)
