"""Open any supported source as lazy, labelled data."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, overload

import xarray as xr

from ppca_dask.sources.cf.variables import Wanted
from ppca_dask.sources.formats import format_of, function, named_like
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
        The variable to open, such as "sst", "ocean/sst" or AnnData's "raw/X". It is needed only
        if several could be the data.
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
        if _is_anndata(path):
            dataset = function("anndata:open_object")(path, wanted)
        elif files := _files(path, storage_options):
            dataset = _open_files(files, wanted, name)
        else:
            dataset = function("zarr:open_store")(path, wanted, name, storage_options)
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


def _open_files(files: list[Location], wanted: Wanted, name: str) -> xr.Dataset:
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
