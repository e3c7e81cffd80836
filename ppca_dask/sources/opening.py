"""Open any supported source as lazy, labelled data."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any, overload

import xarray as xr
import zarr
from zarr.abc.store import Store
from zarr.storage import StorePath

from ppca_dask.sources.anndata import is_anndata, open_anndata
from ppca_dask.sources.cf.variables import Wanted
from ppca_dask.sources.netcdf import open_netcdf
from ppca_dask.sources.vcf import is_vcf, open_vcf
from ppca_dask.sources.zarr import open_array, open_group
from ppca_dask.storage.locations import (
    Location,
    PathLike,
    StorageOptions,
    hiding_credentials,
    is_url,
    local_path,
    locate,
)
from ppca_dask.storage.redaction import redact
from ppca_dask.storage.zarr.fetch import anchor, describe
from ppca_dask.storage.zarr.nodes import Node, find_node, store_at

Source = PathLike | Store | zarr.Array | zarr.Group | Sequence[PathLike]

_PATTERN = re.compile(r"[*?\[]")
_NETCDF_SUFFIXES = (".nc", ".nc4", ".cdf", ".netcdf")
_UNNAMED = "data"


@overload
def open_data(
    path: Source, variable: str | None = None, storage_options: StorageOptions = None
) -> xr.DataArray: ...
@overload
def open_data(
    path: Source, variable: list[str] | tuple[str, ...], storage_options: StorageOptions = None
) -> xr.Dataset: ...
def open_data(
    path: Source,
    variable: str | list[str] | tuple[str, ...] | None = None,
    storage_options: StorageOptions = None,
) -> xr.DataArray | xr.Dataset:
    """Open a store or files as lazy, labelled data. Only metadata and labels are read.

    Parameters
    ----------
    path : str, path-like, zarr store or list of paths
        A Zarr array or group, VCF Zarr or AnnData Zarr; or NetCDF, as a file, a glob or a list
        of files, which are combined by their coordinates. It may be a URL.
    variable : str or list of str, optional
        The variable to open, or the layer of an AnnData store. It is needed only if several
        could be the data.
    storage_options : dict, optional
        Passed to fsspec when `path` is a URL.

    Returns
    -------
    xarray.DataArray, or xarray.Dataset if `variable` is a list
        Unpacked values, with NaN where they are missing. VCF Zarr gives dosages
        (samples, variants), AnnData gives (obs, var), and an array without dimension names
        gives (sample, feature).

    Examples
    --------
    >>> import numpy as np, zarr
    >>> store = zarr.storage.MemoryStore()
    >>> _ = zarr.create_array(store, data=np.ones((6, 3)), chunks=(2, 3))
    >>> dict(open_data(store).sizes)
    {'sample': 6, 'feature': 3}
    """
    wanted = _wanted(variable)
    names = _names(path)
    name = names[0] if len(names) == 1 else f"{names[0]} to {names[-1]}"
    with hiding_credentials(name, storage_options):
        if files := _netcdf_files(path, storage_options):
            dataset = open_netcdf(files, wanted, name)
        else:
            dataset = _open_zarr(path, wanted, name, storage_options)
    source = names if isinstance(path, list | tuple) else name
    dataset.encoding["source"] = source
    for key in dataset.data_vars:
        dataset.variables[key].encoding["source"] = source
    return dataset if isinstance(variable, list | tuple) else dataset[next(iter(dataset))]


def _wanted(variable: Any) -> Wanted:
    if variable is None:
        return None
    names = list(variable) if isinstance(variable, list | tuple) else [variable]
    if not names or not all(isinstance(name, str) and name for name in names):
        raise ValueError(f"variable must be a name or a list of names, but received {variable!r}.")
    return list(dict.fromkeys(names))


def _names(path: Any) -> list[str]:
    """What to call each part of the source: absolute, and without credentials."""
    if isinstance(path, Store | zarr.Array | zarr.Group):
        location = StorePath(path) if isinstance(path, Store) else path.store_path
        anchor(location.store)
        return [describe(location)]
    paths = path if isinstance(path, list | tuple) else [path]
    if not paths or not all(isinstance(p, str | os.PathLike) and os.fspath(p) for p in paths):
        received = repr(path) if isinstance(path, str) or not paths else type(path).__name__
        raise TypeError(
            "path must be a path, a URL, a Zarr store or a list of NetCDF files, but received "
            f"{received}. Arrays in memory need no opening: pass them to fit."
        )
    return [redact(p) if is_url(p) else str(local_path(p)) for p in paths]


def _netcdf_files(path: Source, storage_options: StorageOptions) -> list[Location]:
    """The files that `path` names; none if it is a Zarr store."""
    if isinstance(path, list | tuple):
        found = [_netcdf_files(entry, storage_options) for entry in path]
        if not all(found):
            raise ValueError(
                f"Only NetCDF files can be combined, and {redact(path[found.index([])])} is not "
                "one. Check the path, or open each store and join them with xarray.concat."
            )
        return [file for files in found for file in files]
    if not isinstance(path, str | os.PathLike):
        return []
    place = locate(path, storage_options)
    suffix = PurePosixPath(place.name).suffix
    # A web server may answer for a folder as it does for a file.
    if place.name.startswith(("http://", "https://")):
        return [place] if suffix in _NETCDF_SUFFIXES else []
    if place.fs.isfile(place.path):
        return [] if suffix == ".zip" else [place]
    if not _PATTERN.search(place.name) or place.fs.exists(place.path):
        return []
    matches = place.fs.glob(place.path, detail=True)
    files = sorted(match for match, info in matches.items() if info["type"] != "directory")
    if not files:
        raise FileNotFoundError(
            f"No NetCDF file matches {place.name}. Check the pattern; a Zarr store must be named "
            "in full."
        )
    return [
        replace(place, path=file, name=file if place.is_local else place.fs.unstrip_protocol(file))
        for file in files
    ]


def _open_zarr(
    path: Source, wanted: Wanted, name: str, storage_options: StorageOptions
) -> xr.Dataset:
    node = _node_at(path, storage_options)
    if node is None:
        raise FileNotFoundError(
            f"There is no Zarr array or group at {name}. Check the path; for a folder of NetCDF "
            "files, give a pattern such as folder/*.nc."
        )
    # An array, or a sparse matrix, has its labels in the group that holds it.
    if isinstance(node, zarr.Array) or ("shape" in node.attrs and "encoding-type" in node.attrs):
        return _open_member(node, path, wanted, name, storage_options)
    return _open_group(node, wanted, name)


def _open_group(group: zarr.Group, wanted: Wanted, name: str) -> xr.Dataset:
    if is_anndata(group):
        return open_anndata(group, wanted, name)
    if is_vcf(group):
        return open_vcf(group, wanted, name)
    folders = {key.rpartition("/")[0] for key in wanted or ()}
    if wanted and len(folders) == 1 and (folder := folders.pop()):
        inner = find_node(group.store_path / folder)
        if isinstance(inner, zarr.Group):
            return _open_group(inner, [key.rpartition("/")[2] for key in wanted], name)
    return open_group(group, wanted, name)


def _open_member(
    node: Node, path: Source, wanted: Wanted, name: str, storage_options: StorageOptions
) -> xr.Dataset:
    parts = PurePosixPath(name).parts
    depth = 2 if parts[-2:-1] == ("layers",) and "encoding-type" in node.attrs else 1
    key = "/".join(parts[-depth:])
    parent = _ancestor(path, depth, storage_options)
    if isinstance(parent, zarr.Group) and wanted in (None, [key], [parts[-1]]):
        return _open_group(parent, [key], name.removesuffix(f"/{key}"))
    if isinstance(node, zarr.Array) and parent is None and len(wanted or ()) <= 1:
        return open_array(node, wanted[0] if wanted else _UNNAMED, name)
    raise ValueError(
        f"{name} is one array of a store. To open {wanted or 'it'}, give the path of the store."
    )


def _node_at(path: Source, storage_options: StorageOptions) -> Node | None:
    if isinstance(path, zarr.Array):
        return path
    if isinstance(path, zarr.Group):
        return find_node(path.store_path)
    assert isinstance(path, str | os.PathLike | Store)
    return find_node(store_at(path, storage_options))


def _ancestor(path: Source, depth: int, storage_options: StorageOptions) -> Node | None:
    """The group `depth` levels above a node, if there is one that may be read."""
    if isinstance(path, zarr.Array | zarr.Group):
        parts = PurePosixPath(path.path).parts
        above = StorePath(path.store, "/".join(parts[:-depth]))
        return find_node(above) if len(parts) >= depth else None
    if not isinstance(path, str | os.PathLike):
        return None
    text = os.fspath(path) if is_url(path) else local_path(path).as_posix()
    parent = text.rstrip("/").rsplit("/", depth)[0]
    if not parent or parent.endswith(":/"):
        return None
    try:
        return find_node(store_at(parent, storage_options))
    except OSError:
        # Permission to read an array need not extend to what lies above it.
        return None
