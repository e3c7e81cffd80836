"""AnnData's matrices as a Dataset, labelled with its obs and var tables, wherever they are held."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from ppca_dask.engine.matrix import is_dask
from ppca_dask.engine.stored import lazy
from ppca_dask.labels.layout import COMPONENT, SECOND_COMPONENT
from ppca_dask.sources.cf.variables import Wanted, choose
from ppca_dask.sources.sparse_reader import InMemory
from ppca_dask.storage.limits import require_real
from ppca_dask.storage.reader import Reader


@dataclass(frozen=True)
class Table:
    index: np.ndarray
    columns: dict[str, np.ndarray]


@dataclass(frozen=True)
class Cells:
    """Readers or arrays by their paths, such as raw/X, and the tables that label them."""

    matrices: dict[str, Any]
    tables: dict[str, Table]

    def dataset(self) -> xr.Dataset:
        # Each of raw and obsm has columns of its own, which need a dimension of their own.
        apart = len({genes_of(path) or path for path in self.matrices}) > 1
        variables, tables = {}, {"obs": self.tables["obs"]}
        for path, values in self.matrices.items():
            genes, name = genes_of(path), _name(path)
            dim = "var" if genes else "feature"
            dim = f"{name}_{dim}" if apart and genes != "var" else dim
            variables[name] = (("obs", dim), lazy(values) if isinstance(values, Reader) else values)
            if genes:
                tables[dim] = self.tables[genes]
        coords: dict[str, Any] = {}
        dims = {dim for dims, _ in variables.values() for dim in dims}
        for dim, table in tables.items():
            coords[dim] = (dim, table.index)
            for key, values in table.columns.items():
                # Both tables often have a column such as n_counts.
                is_taken = key in (*coords, *dims, *variables, COMPONENT, SECOND_COMPONENT)
                coords[f"{dim}_{key}" if is_taken else key] = (dim, values)
        return xr.Dataset(variables, coords)


def genes_of(path: str) -> str | None:
    """The path of the table that labels a matrix's columns."""
    return None if path.startswith("obsm/") else "raw/var" if path == "raw/X" else "var"


def chosen(wanted: Wanted, paths: Mapping[str, str], name: str) -> list[str]:
    """The paths of X, or of the wanted matrices. `paths` has each beside its path in the store."""
    names = {path: _name(path) for path in paths}
    known = {alias: path for by in (paths, names) for path, alias in by.items()}
    known |= {path: path for path in paths}
    offered = [path if "." in key else key for path, key in names.items()]
    keys = choose(wanted or (["X"] if "X" in paths else None), offered, name, list(known))
    return [known[key] for key in keys]


def _name(path: str) -> str:
    """What to call an opened matrix. A store cannot hold a name with a slash."""
    layer = path.removeprefix("layers/")
    return (path if layer in ("X", "obs", "var") else layer).replace("/", ".")


def with_gaps(values: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """A column as a plain array, with NaN or "" where it is missing."""
    if not missing.any():
        return values
    return np.where(missing, "" if values.dtype.hasobject else np.nan, values)


def matrix_of(adata: Any, fitted: Any = None) -> xr.DataArray:
    """The matrix that is named as the fitted one was, if the object has it, and otherwise X."""
    wanted = [fitted] if fitted in map(_name, _paths(adata)) else None
    return next(iter(open_object(adata, wanted).values()))


def _paths(adata: Any) -> list[str]:
    """Those besides X. Only names are asked for: a view copies each matrix that it gives."""
    paths = [f"{to}/{key}" for to in ("layers", "obsm") for key in getattr(adata, to) if key]
    return paths + ["raw/X"] * (adata.raw is not None)


def open_object(adata: Any, wanted: Wanted) -> xr.Dataset:
    """Open X, or the wanted matrices, of an AnnData object. Nothing is copied."""
    paths = ["X"] * ((x := adata.X) is not None) + _paths(adata)
    matrices, tables = {}, {"obs": _table(adata.obs)}
    for path in chosen(wanted, {path: path for path in paths}, "The AnnData object"):
        folder, _, key = path.partition("/")
        values = (
            x if path == "X" else adata.raw.X if folder == "raw" else getattr(adata, folder)[key]
        )
        matrices[path] = _matrix(values, path)
        if genes := genes_of(path):
            tables[genes] = _table((adata.raw if folder == "raw" else adata).var)
    return Cells(matrices, tables).dataset()


def _matrix(values: Any, path: str) -> Any:
    if sparse.issparse(values):
        require_real(values.dtype, f"The matrix {path}")
        return InMemory(values)
    # What backs a matrix is opened anew, so that other threads and processes can read it.
    node = getattr(values, "group", values)
    if type(node).__module__.startswith("h5py"):
        from ppca_dask.sources.h5ad import backing

        return backing(node)
    if type(node).__module__.startswith("zarr"):
        from ppca_dask.sources.anndata_zarr import ZarrTree

        return ZarrTree().matrix(node, f"The matrix {path}")
    return values if is_dask(values) else np.asarray(values)


def _table(frame: Any) -> Table:
    frame = frame if isinstance(frame, pd.DataFrame) else frame.to_memory()
    return Table(_column(frame.index), {str(key): _column(frame[key]) for key in frame})


def _column(column: pd.Series | pd.Index) -> np.ndarray:
    values = np.asarray(column)
    if not values.dtype.hasobject:
        return values
    if pd.api.types.is_bool_dtype(column.dtype) or pd.api.types.is_numeric_dtype(column.dtype):
        return column.to_numpy(float, na_value=np.nan)
    return with_gaps(values, pd.isna(values))
