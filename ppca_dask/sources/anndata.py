"""Open a matrix of an AnnData Zarr store, labelled with its obs and var tables."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr
import zarr

from ppca_dask.engine.stored import lazy
from ppca_dask.labels.layout import COMPONENT, SECOND_COMPONENT
from ppca_dask.sources.cf.variables import Wanted, choose
from ppca_dask.sources.sparse_reader import SparseReader
from ppca_dask.storage.reader import Reader
from ppca_dask.storage.zarr.fetch import describe
from ppca_dask.storage.zarr.nodes import Children, Node, members, named_members
from ppca_dask.storage.zarr.reader import ZarrReader

_COMPRESSED_AXIS = {"csr_matrix": 0, "csc_matrix": 1}
_MOST_STORED_ZEROS = 1000  # in a row, as the values or the indices of a sparse matrix


def is_anndata(group: zarr.Group) -> bool:
    return group.attrs.get("encoding-type") == "anndata"


def open_anndata(group: zarr.Group, wanted: Wanted, name: str) -> xr.Dataset:
    """Open X, or the wanted matrices: a layer by its name, and any by its path, such as raw/X."""
    root = named_members(group, ("X", "layers", "raw", "obsm", "obs", "var"))
    matrices = _matrices(root, wanted or ())
    names = {path: _name(path) for path in matrices}
    # A path to a matrix's own folder comes as it is stored.
    folders = {path: getattr(node, "path", path) for path, node in matrices.items()}
    stored = {f.removeprefix(group.path).lstrip("/"): path for path, f in folders.items()}
    paths = stored | {key: path for path, key in names.items()} | {path: path for path in matrices}
    offered = [path if "." in key else key for path, key in names.items()]
    keys = choose(wanted or (["X"] if "X" in matrices else None), offered, name, list(paths))
    chosen = [paths[key] for key in keys]
    readers = {path: _reader(matrices[path], f"{path} of {name}") for path in chosen}

    # Each of raw and obsm has columns of its own, which need a dimension of their own.
    columns = {path: path if path.startswith(("raw/", "obsm/")) else "" for path in readers}
    apart = len(set(columns.values())) > 1
    variables, tables = {}, {"obs": root.get("obs")}
    for path, reader in readers.items():
        dim = "feature" if path.startswith("obsm/") else "var"
        dim = f"{names[path]}_{dim}" if apart and columns[path] else dim
        variables[names[path]] = (("obs", dim), lazy(reader))
        if not path.startswith("obsm/"):
            tables[dim] = _part(root["raw"], "var") if path == "raw/X" else root.get("var")
    dataset = xr.Dataset(variables)

    coords: dict[str, Any] = {}
    for dim, table in tables.items():
        index, labels = _table(table, dataset.sizes[dim], f"{dim} of {name}")
        coords[dim] = (dim, index)
        for key, values in labels.items():
            # Both tables often have a column such as n_counts.
            is_taken = key in (*coords, *dataset.dims, *variables, COMPONENT, SECOND_COMPONENT)
            coords[f"{dim}_{key}" if is_taken else key] = (dim, values)
    return dataset.assign_coords(coords)


def _matrices(root: Children, wanted: Iterable[str]) -> Children:
    """Every matrix, by its path."""
    found = {"X": root["X"]} if "X" in root else {}
    for folder in ("layers", "raw", "obsm"):
        if not isinstance(group := root.get(folder), zarr.Group):
            continue
        keys: Any = group.attrs.get("dict:keys")
        if folder == "raw":
            items = named_members(group, ["X"])
        elif keys is None:
            asked = (key.removeprefix(f"{folder}/").removeprefix(f"{folder}.") for key in wanted)
            items = members(group)
            items |= named_members(group, set(asked) - set(items))
        else:
            numbered = {f"item_{i}": key for i, key in enumerate(keys)}
            items = {numbered[item]: node for item, node in named_members(group, numbered).items()}
        found |= {f"{folder}/{key}": node for key, node in items.items()}
    return {
        path: node
        for path, node in found.items()
        if isinstance(node, ValueError) or node.attrs.get("encoding-type") != "null"
    }


def _name(path: str) -> str:
    """What to call an opened matrix. A store cannot hold a name with a slash."""
    layer = path.removeprefix("layers/")
    return (path if layer in ("X", "obs", "var") else layer).replace("/", ".")


def _reader(node: Node | ValueError, what: str) -> Reader:
    if isinstance(node, ValueError):
        raise node
    if isinstance(node, zarr.Array) and node.ndim == 2:
        return ZarrReader(node)
    attrs: Any = node.attrs
    axis = _COMPRESSED_AXIS.get(attrs.get("encoding-type"))
    if axis is None or len(attrs.get("shape", ())) != 2:
        raise ValueError(
            f"{what} is not a dense, CSR or CSC matrix (its encoding is "
            f"{attrs.get('encoding-type')!r}). Store it as one."
        )
    data, indices = (
        ZarrReader(_part(node, key), most_absent=_MOST_STORED_ZEROS) for key in ("data", "indices")
    )
    indptr = ZarrReader(_part(node, "indptr"))
    return SparseReader(data, indices, indptr, tuple(attrs["shape"]), axis, what)


def _part(group: Any, key: str) -> Any:
    """A child that the encoding calls for. It is found by name, which needs no listing."""
    part = named_members(group, [key]).get(key)
    if isinstance(part, ValueError):
        raise part
    if part is None:
        raise ValueError(
            f"{describe(group.store_path)} has lost its {key!r}. Restore or rewrite the store."
        )
    return part


def _table(node: Any, length: int, what: str) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """A table's index and columns."""
    attrs: Any = node.attrs if isinstance(node, zarr.Group) else {}
    if "df:columns" in attrs:
        keys = {f"column_{i}": key for i, key in enumerate(attrs["df:columns"])}
        index = None if attrs.get("df:index") is None else f"column_{attrs['df:index']}"
        keys.pop(str(index), None)
    elif "_index" in attrs:
        keys, index = {key: key for key in attrs.get("column-order", ())}, attrs["_index"]
    else:
        raise ValueError(f"The table {what} is missing or damaged. Restore or rewrite the store.")

    def column(key: str) -> np.ndarray:
        if (values := _values(_part(node, key))).shape != (length,):
            raise ValueError(
                f"The table {what} has a column of shape {values.shape}, but the matrix calls for "
                f"{length:,} rows. Restore or rewrite the store."
            )
        return values

    labels = {key: column(stored) for stored, key in keys.items()}
    return np.arange(length) if index is None else column(index), labels


def _values(node: Node) -> np.ndarray:
    """A column as a plain array, with NaN or "" where a categorical or nullable one is missing."""
    if isinstance(node, zarr.Array):
        return ZarrReader(node).labels()
    if node.attrs.get("encoding-type") == "categorical":
        codes, categories = (_values(_part(node, key)) for key in ("codes", "categories"))
        if codes.max(initial=-1) >= len(categories):
            raise ValueError(
                f"{describe(node.store_path)} has codes beyond its {len(categories):,} "
                "categories. Restore or rewrite the store."
            )
        missing = codes < 0
        values = np.zeros(codes.shape, categories.dtype)
        values[~missing] = categories[codes[~missing]]
    else:
        values, missing = (_values(_part(node, key)) for key in ("values", "mask"))
    if not missing.any():
        return values
    return np.where(missing, "" if values.dtype.hasobject else np.nan, values)
