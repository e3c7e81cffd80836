"""Check one array of any accepted type, without reading it if it is lazy."""

import os
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from scipy import sparse

from ppca_dask.engine.matrix import is_dask
from ppca_dask.inputs.suspicions import unapplied
from ppca_dask.labels.frames import frame_values, is_frame
from ppca_dask.storage.limits import require_real

_LOAD_BYTES = 2**26  # a variable that xarray has not yet read is loaded if it is this small


def unlabelled(x: Any) -> Any:
    """A NumPy, SciPy sparse or Dask array, or a Reader, of real numbers, with NaN for missing."""
    if isinstance(x, str | os.PathLike) or _is_zarr(x, "Group"):
        raise TypeError(
            f"Expected an array, but received a {type(x).__name__}. Open a store with "
            "ppca_dask.open_data(path, variable) first."
        )
    if isinstance(x, list | tuple) and x and all(getattr(part, "ndim", 0) > 1 for part in x):
        if any(isinstance(part, xr.DataArray) for part in x):
            raise TypeError(
                f"Received a {type(x).__name__} of {len(x)} arrays, of which only some are "
                "labelled. To fit variables jointly, pass them all as DataArrays."
            )
        if len({part.shape for part in x}) > 1 or any(map(is_dask, x)):
            raise TypeError(
                f"Expected one array, but received a {type(x).__name__} of {len(x)}. "
                "Concatenate them: along the features to fit them jointly, or along the samples."
            )
    if is_frame(x):
        x = frame_values(x)
    lazy = is_dask(x) or _is_zarr(x, "Array")
    foreign = not lazy and hasattr(x, "chunks") and hasattr(x, "dtype")
    if hasattr(type(x), "ncattrs") or (foreign and unapplied(getattr(x, "attrs", {}))):
        raise TypeError(
            f"Received a {type(x).__name__} of an open file, whose missing values would be lost. "
            "Open the file with ppca_dask.open_data(path, variable) instead."
        )
    if not (lazy or foreign):
        x = _in_memory(x)
    elif x.ndim < 2:
        raise ValueError(
            f"Expected samples × features, but received an array of shape {x.shape}. "
            "Reshape your data with x[:, None] if it is a single feature."
        )
    require_real(x.dtype, "The data")
    if foreign:
        import dask.array

        return dask.array.from_array(x, name=False)  # HDF5 and the like are not read whole.
    if _is_zarr(x, "Array"):
        from ppca_dask.sources.zarr import unpacked_reader

        return unpacked_reader(x)
    return x


def _is_zarr(x: Any, kind: str) -> bool:
    return "zarr" in sys.modules and isinstance(x, getattr(sys.modules["zarr"], kind))


def values_of(array: xr.DataArray) -> Any:
    """A DataArray's values, in chunks if they are large and still in their file."""
    from ppca_dask.storage.xarray_internals import is_loaded

    what = "The data" if array.name is None else f"The variable {array.name!r}"
    require_real(array.dtype, what)
    if array.chunks is None and not is_loaded(array.variable) and array.nbytes > _LOAD_BYTES:
        import dask

        stored = array.encoding.get("preferred_chunks") or {}
        chunks = {
            dim: stored.get(dim, "auto" if dim == array.dims[0] else -1) for dim in array.dims
        }
        with dask.config.set({"array.chunk-size": "32MiB"}):
            array = array.chunk(chunks)
    if not isinstance(array.dtype, np.dtype):
        return array.data.to_numpy(np.float64, na_value=np.nan)  # One of pandas' nullable types.
    if array.chunks is not None:
        from ppca_dask.engine.stored import reader_of

        # A sparse matrix in memory has a reader only so that it can be labelled.
        if (held := getattr(reader_of(array.data), "in_memory", None)) is not None:
            return held
    values = array.data if array.chunks is not None else array.to_numpy()
    return _without_codes(values, array.attrs) if unapplied(array.attrs) else values


def _without_codes(values: Any, attrs: Mapping[Any, Any]) -> Any:
    """Apply `_FillValue` and `missing_value`, which changes nothing if that has been done."""
    from ppca_dask.sources.cf.unpacking import missing_values

    for code in missing_values(values.dtype, attrs) if values.dtype != bool else ():
        if is_dask(gaps := values == code) or gaps.any():
            values = np.where(gaps, np.nan, values)
    return values


def _in_memory(x: Any) -> Any:
    if type(x) is np.ndarray and x.dtype.kind in "biuf" and x.ndim > 1 and x.size:
        return x  # Checking it further would take a fifth of a small method's time.
    from sklearn.utils import check_array

    if isinstance(x, list | tuple) and any(map(np.ma.isMaskedArray, x)):
        x = np.ma.array(x)
    if isinstance(x, np.ma.MaskedArray) and x.dtype.kind in "biuf":
        return x if x.ndim > 1 else check_array(x.data)
    if isinstance(x, np.matrix):
        x = np.asarray(x)
    formats = ("csr", "csc") if sparse.issparse(x) else False
    return check_array(x, accept_sparse=formats, ensure_all_finite=False, allow_nd=True)
