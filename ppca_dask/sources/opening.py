"""Open any supported source as lazy, labelled data."""

from __future__ import annotations

import os
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, overload

import xarray as xr

from ppca_dask.labels.dimensions import time_dimensions
from ppca_dask.sources.cf.variables import Wanted
from ppca_dask.sources.formats import Opened, format_of, function, named_like
from ppca_dask.storage.locations import (
    Location,
    PathLike,
    StorageOptions,
    hiding_credentials,
    is_url,
    is_web,
    local_path,
    locate,
    matching_files,
)
from ppca_dask.storage.redaction import redact

if TYPE_CHECKING:
    import zarr
    from zarr.abc.store import Store

    Source = PathLike | Store | zarr.Array | zarr.Group | Sequence[PathLike]

FILE_ATTRS = "file_attrs"
"""In a variable's `encoding`: the attributes of its file, some of which outputs inherit."""


@overload
def open_data(
    path: Source, variable: str | None = None, storage_options: StorageOptions = None
) -> xr.DataArray: ...
@overload
def open_data(
    path: Source, variable: list[str] | tuple[str, ...], storage_options: StorageOptions = None
) -> xr.Dataset | list[xr.DataArray]: ...
def open_data(
    path: Source,
    variable: str | list[str] | tuple[str, ...] | None = None,
    storage_options: StorageOptions = None,
) -> xr.DataArray | xr.Dataset | list[xr.DataArray]:
    """Open a store or files as lazy, labelled data. Values are read only when needed.

    Parameters
    ----------
    path : str, path-like, list of paths, zarr store or AnnData
        A Zarr array or group, VCF Zarr or AnnData Zarr. Or files, as one, a glob or a list:
        NetCDF, GRIB, PLINK's .bed or .pgen, .h5ad, Cell Ranger's .h5, CSV, TSV or Parquet.
        It may be a URL.
    variable : str or list of str, optional
        The variable to open, such as "sst", "ocean/sst" or AnnData's "raw/X", or the columns of
        a table. It is needed only if several could be the data.
    storage_options : dict, optional
        Passed to fsspec when `path` is a URL.

    Returns
    -------
    xarray.DataArray, or xarray.Dataset if `variable` is a list
        Unpacked values, with NaN where they are missing. Genotypes give dosages (samples,
        variants), AnnData gives (obs, var), and a table or an array without dimension names
        gives (sample, feature). Variables whose grids differ, under the same names of
        dimensions, come as a list of DataArrays, which a model takes as it does a Dataset.

    Examples
    --------
    >>> import numpy as np, zarr
    >>> store = zarr.storage.MemoryStore()
    >>> _ = zarr.create_array(store, data=np.ones((6, 3)), chunks=(2, 3))
    >>> dict(open_data(store).sizes)
    {'sample': 6, 'feature': 3}
    """
    parts = open_parts(path, variable, storage_options)
    if len(parts) == 1 and isinstance(variable, list | tuple):
        return parts[0]
    arrays = [array for part in parts for array in part.values()]
    if len(parts) == 1:
        return arrays[0]
    times = [array[dim] for array in arrays for dim in time_dimensions(array)]
    for time, other in pairwise(times):
        if time.name == other.name and not time.variable.equals(other.variable):
            raise ValueError(
                f"The variables {variable} cannot be combined, since their coordinate "
                f"{time.name!r} differs. Open each by itself, and select the times that they share."
            )
    return arrays


def open_parts(path: Source, variable: Any, storage_options: StorageOptions) -> list[xr.Dataset]:
    """One Dataset, or one for each variable if their labels differ."""
    wanted = _wanted(variable)
    names = _names(path)
    name = names[0] if len(names) == 1 else f"{names[0]} to {names[-1]}"
    with hiding_credentials(name, storage_options):
        if _is_anndata(path):
            opened = function("anndata:open_object")(path, wanted)
        elif files := _files(path, storage_options):
            opened = _open_files(files, wanted, name)
        else:
            opened = function("zarr:open_store")(path, wanted, name, storage_options)
    parts = opened if isinstance(opened, list) else [opened]
    for part in parts:
        part.encoding["source"] = names if isinstance(path, list | tuple) else name
        for key in part.data_vars:
            part.variables[key].encoding.update(part.encoding, **{FILE_ATTRS: part.attrs})
    return parts


def _wanted(variable: Any) -> Wanted:
    if variable is None:
        return None
    names = list(variable) if isinstance(variable, list | tuple) else [variable]
    if not names or not all(isinstance(name, str) and name for name in names):
        raise ValueError(f"variable must be a name or a list of names, but received {variable!r}.")
    return list(dict.fromkeys(names))


def _is_anndata(path: Any) -> bool:
    return hasattr(path, "obs_names") and hasattr(path, "var_names")


def _names(path: Any) -> list[str]:
    """What to call each part of the source: absolute, and without credentials."""
    if _is_anndata(path):
        return _names(path.filename) if path.isbacked else ["the AnnData object"]
    if not isinstance(path, str | os.PathLike | list | tuple):
        return [function("zarr:name_of")(path)]
    paths = path if isinstance(path, list | tuple) else [path]
    if not paths or not all(isinstance(p, str | os.PathLike) and os.fspath(p) for p in paths):
        received = repr(path) if isinstance(path, str) or not paths else type(path).__name__
        raise TypeError(
            f"path must be a path, a URL or a list of them, but received {received}. Arrays in "
            "memory need no opening: pass them to fit."
        )
    return [redact(p) if is_url(p) else str(local_path(p)) for p in paths]


def _files(path: Source, storage_options: StorageOptions) -> list[Location]:
    """The files that `path` names; none if it is a Zarr store."""
    if isinstance(path, list | tuple):
        return [file for entry in path for file in _listed(locate(entry, storage_options))]
    # References take long to load, and are always Zarr.
    if not isinstance(path, str | os.PathLike) or os.fspath(path).startswith("reference:"):
        return []
    place = locate(path, storage_options)
    # A web server may answer for a folder as it does for a file.
    if is_web(place.path):
        return [place] if named_like(place) else []
    if place.fs.isfile(place.path):
        return [] if place.is_local and place.name.endswith(".zip") else [place]
    return _matches(place) or _fileset(place)


def _fileset(place: Location) -> list[Location]:
    """PLINK's users name a set of files by what their names share."""
    if not place.is_local or place.fs.exists(place.path):
        return []
    members = (Location(place.fs, place.path + end, place.name + end) for end in (".pgen", ".bed"))
    found = [file for file in members if file.fs.isfile(file.path)]
    if len(found) > 1:
        raise ValueError(f"There are both {found[0].name} and {found[1].name}. Name one in full.")
    return found


def _listed(place: Location) -> list[Location]:
    """The files for one entry of a list, in which brackets alone make no pattern."""
    if is_web(place.path) or place.fs.isfile(place.path):
        return [place]
    if {"*", "?"} & set(place.path) and (files := _matches(place)):
        return files
    if not place.fs.exists(place.path):
        raise FileNotFoundError(f"{place.name} does not exist. Check the path.")
    raise ValueError(
        f"Only files can be combined, and {place.name} is a folder. For Zarr, open each store "
        "and join them with xarray.concat."
    )


def _matches(place: Location) -> list[Location]:
    if (files := matching_files(place)) == []:
        raise FileNotFoundError(
            f"No file matches {place.name}. Check the pattern, in which [[] stands for a bracket; "
            "a Zarr store must be named in full."
        )
    return files or []


def _open_files(files: list[Location], wanted: Wanted, name: str) -> Opened:
    opener = _opener(files[0])
    try:
        return function(opener)(files, wanted, name)
    except (OSError, ValueError):
        # Only after a failure, since each look at a remote file costs a request.
        for file in files[1:]:
            if _opener(file) != opener:
                raise ValueError(
                    f"{files[0].name} and {file.name} differ in format. Open each by itself."
                ) from None
        raise


def _opener(file: Location) -> str:
    form = format_of(file)
    if form.opener is None:
        raise ValueError(f"Cannot open {file.name}: it is {form.what}. {form.advice}") from None
    return form.opener
