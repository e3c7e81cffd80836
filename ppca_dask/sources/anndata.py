"""Open a matrix of an AnnData Zarr store, labelled with its obs and var tables."""

import zlib
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
import zarr

from ppca_dask.engine.stored import lazy
from ppca_dask.labels.layout import COMPONENT, SECOND_COMPONENT
from ppca_dask.sources.cf.variables import Wanted, choose
from ppca_dask.sources.sparse_reader import SparseReader
from ppca_dask.storage.limits import check_labels
from ppca_dask.storage.reader import Reader
from ppca_dask.storage.zarr.nodes import Node, find_node, members
from ppca_dask.storage.zarr.reader import ZarrReader

_DIMS = ("obs", "var")
_COMPRESSED_AXIS = {"csr_matrix": 0, "csc_matrix": 1}
_MOST_STORED_ZEROS = 1000  # in a row, as the values or the indices of a sparse matrix


def is_anndata(group: zarr.Group) -> bool:
    return group.attrs.get("encoding-type") == "anndata"


def open_anndata(group: zarr.Group, wanted: Wanted, name: str) -> xr.Dataset:
    """Open X, or the layers that are wanted, as (obs, var)."""
    children = members(group)
    layers = children.get("layers")
    matrices = dict(members(layers)) if isinstance(layers, zarr.Group) else {}
    if "X" in children:
        matrices = {"X": children["X"], **matrices}
    if wanted is None and "X" in matrices:
        wanted = ["X"]
    wanted = wanted and [key.removeprefix("layers/") for key in wanted]
    keys = choose(wanted, list(matrices), name, list(matrices))
    readers = {key: _reader(matrices[key], f"{key} of {name}") for key in keys}

    coords: dict[str, Any] = {}
    for axis, dim in enumerate(_DIMS):
        table = _table(children.get(dim), readers[keys[0]].shape[axis], f"{dim} of {name}")
        coords[dim] = (dim, _column(table.index))
        for column in table.columns:
            # Both tables often have a column such as n_counts.
            is_taken = column in (*coords, *_DIMS, *keys, COMPONENT, SECOND_COMPONENT)
            coords[f"{dim}_{column}" if is_taken else column] = (dim, _column(table[column]))
    return xr.Dataset({key: (_DIMS, lazy(reader)) for key, reader in readers.items()}, coords)


def _reader(node: Node | ValueError, what: str) -> Reader:
    if isinstance(node, ValueError):
        raise node
    if isinstance(node, zarr.Array) and node.ndim == 2:
        return ZarrReader(node)
    attrs: Any = node.attrs
    parts = [find_node(node.store_path / key) for key in ("data", "indices", "indptr")]
    arrays = [part for part in parts if isinstance(part, zarr.Array)]
    axis = _COMPRESSED_AXIS.get(attrs.get("encoding-type"))
    if axis is None or len(arrays) != 3 or len(attrs.get("shape", ())) != 2:
        raise ValueError(
            f"{what} is not a whole dense, CSR or CSC matrix (its encoding is "
            f"{attrs.get('encoding-type')!r}). Write it again with AnnData's write_zarr."
        )
    data, indices = (ZarrReader(array, most_absent=_MOST_STORED_ZEROS) for array in arrays[:2])
    indptr = ZarrReader(arrays[2])
    return SparseReader(data, indices, indptr, tuple(attrs["shape"]), axis, what)


def _table(node: Node | ValueError | None, length: int, what: str) -> pd.DataFrame:
    try:
        from anndata.io import read_elem
    except ImportError as error:
        raise ImportError(
            "Opening an AnnData store needs the anndata package. "
            "Run `pip install 'ppca-dask[anndata]'`."
        ) from error
    if not isinstance(node, zarr.Group):
        raise ValueError(f"The table {what} is missing or damaged. Restore or rewrite the store.")
    _check_arrays(node)
    try:
        table: Any = read_elem(node)
    except (RuntimeError, ValueError, KeyError, EOFError, zlib.error) as error:
        raise OSError(
            f"Cannot read the table {what} ({type(error).__name__}: {error}). It is corrupt or "
            "incomplete: restore or rewrite the store."
        ) from error
    if len(table) != length:
        raise ValueError(
            f"The table {what} has {len(table):,} rows, but the matrix calls for {length:,}. "
            "Restore or rewrite the store."
        )
    return table


def _check_arrays(group: zarr.Group) -> None:
    """Apply the reader's limits to arrays that anndata is about to load."""
    for node in members(group).values():
        if isinstance(node, ValueError):
            raise node
        if isinstance(node, zarr.Group):
            _check_arrays(node)
        else:
            check_labels(node.shape, node.dtype.itemsize, ZarrReader(node).name)


def _column(column: pd.Series | pd.Index) -> np.ndarray:
    """Categorical and nullable columns as plain arrays, which xarray can index and store."""
    if isinstance(column.dtype, np.dtype):
        return column.to_numpy()
    is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
    dtype = column.dtype.categories.dtype if is_categorical else column.dtype
    if not pd.api.types.is_numeric_dtype(dtype):
        return column.astype(object).to_numpy(na_value="")
    if column.hasnans:
        return column.astype("Float64").to_numpy(np.float64, na_value=np.nan)
    return np.asarray(column.astype(getattr(dtype, "numpy_dtype", dtype)))
