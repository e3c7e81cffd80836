"""Results and models as NetCDF files, which are written in chunks and appear only when whole."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import xarray as xr

from ppca_dask.engine.resources import active_client
from ppca_dask.labels.attributes import all_named_by
from ppca_dask.labels.dimensions import time_dimensions
from ppca_dask.outputs.blockwise import chunk_shape, write_blocks
from ppca_dask.outputs.combining import gathered, with_covariance
from ppca_dask.outputs.conventions import as_given, conforming
from ppca_dask.outputs.store_encoding import restored, storable
from ppca_dask.sources.cf.cells import BOUNDING
from ppca_dask.sources.formats import format_of
from ppca_dask.sources.netcdf import catalogue
from ppca_dask.storage.atomic import atomic_file
from ppca_dask.storage.chunk_grid import Index, whole
from ppca_dask.storage.limits import check_loadable
from ppca_dask.storage.locations import (
    Location,
    PathLike,
    StorageOptions,
    hiding_credentials,
    locate,
    suffix_of,
)
from ppca_dask.storage.targets import KIND_ATTRIBUTE, check_file, check_object, is_file
from ppca_dask.storage.xarray_internals import NETCDF_LOCK

_TITLES = {"model": "Fitted model", "scores": "Scores", "imputed": "Filled data"}
_Opener = Callable[[], AbstractContextManager[Any]]


def is_netcdf(path: PathLike) -> bool:
    return suffix_of(path) in (".nc", ".nc4")


def write_netcdf(
    result: Any,
    path: PathLike,
    *,
    overwrite: bool = False,
    storage_options: StorageOptions = None,
) -> None:
    """Write a result as a NetCDF file that follows the CF conventions.

    The file has the bounds, grid mapping and cell measures of data that `open_data` opened.

    Parameters
    ----------
    result : DataArray, Dataset, several of them, or the scores of an unlabelled array
        What is lazy is computed as it is written, and is never held whole.
    path : str or path
        A local file or a URL. If the write fails, what was there stays.
    overwrite : bool
        Whether to replace a file that exists. A saved model is never replaced.
    storage_options : dict, optional
        Passed to fsspec when `path` is a URL.
    """
    if (dataset := gathered(result)) is None:
        dataset = with_covariance(result)
    sources = [array.encoding.get("source") for array in (dataset, *dataset.values())]
    write_file(dataset, path, "result", overwrite, storage_options, sources)


def check_netcdf(
    path: PathLike, kind: str, overwrite: bool, options: StorageOptions, inputs: Sequence[Any]
) -> None:
    """Raise unless a file of this kind may be written. Only a model replaces a model."""
    target = locate(path, options)
    with hiding_credentials(target.name, options):
        if target.is_local:
            check_file(path, overwrite=overwrite, inputs=inputs)
        else:
            check_object(target, overwrite, inputs)
        if is_file(target) and (found := _kind_of(target) == "model") != (kind == "model"):
            raise FileExistsError(
                f"{target.name} already exists and {'is' if found else 'is not'} a saved model, "
                "so it is never overwritten by this. Choose another path, or remove it yourself."
            )


def write_file(
    dataset: xr.Dataset,
    path: PathLike,
    kind: str,
    overwrite: bool,
    options: StorageOptions,
    inputs: Sequence[Any],
) -> None:
    check = partial(check_netcdf, path, kind, overwrite, options, inputs)
    check()
    # Time is the record dimension, along which NCO and CDO join files.
    records = {dim for x in dataset.values() for dim in time_dimensions(x) if dim in x.coords}
    dataset = storable(dataset, options).assign_attrs({KIND_ATTRIBUTE: kind})
    dataset = conforming(dataset, _TITLES.get(kind, "Results"), reversible=kind == "model")
    target = locate(path, options)
    if target.is_local:
        with atomic_file(path, overwrite=overwrite, inputs=inputs) as draft:
            _write(dataset, draft, records, target.name)
        return
    with TemporaryDirectory(prefix="ppca-dask-") as folder:
        _write(dataset, draft := Path(folder, "draft.nc"), records, target.name)
        check()
        with hiding_credentials(target.name, options):
            target.fs.put_file(str(draft), target.path)


def read_file(place: Location, kind: str) -> xr.Dataset:
    """Load a model's file, with every chunk checked."""
    if (form := format_of(place)).what != "NetCDF":
        raise ValueError(
            f"{place.name} is not a {kind} store: the file is {form.what}. Give the Zarr folder or "
            f"the NetCDF file that the {kind} was saved to, or a local zip of the folder's files."
        )
    with catalogue(place) as held:
        if held.attrs.get(KIND_ATTRIBUTE) != kind:
            raise ValueError(
                f"{place.name} is not a {kind} store: the file is NetCDF of something else. Give "
                f"the path of a saved {kind}."
            )
        sizes = (np.prod(v.shape, dtype=float) * v.dtype.itemsize for v in held.variables.values())
        check_loadable(sum(sizes), place.name)
        variables = {
            name: xr.Variable(v.dims, v.reader().read(whole(v.shape)), v.attrs)
            for name, v in held.variables.items()
        }
    try:
        return restored(*as_given(variables, held.attrs))
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"{place.name} is not a whole {kind}: {type(error).__name__}: {error}. Copy or save it "
            "again."
        ) from error


def _kind_of(file: Location) -> Any:
    with suppress(ValueError), catalogue(file) as held:
        return held.attrs.get(KIND_ATTRIBUTE)


def _write(dataset: xr.Dataset, file: Path, records: set[Any], name: str) -> None:
    import netCDF4

    lazy = [key for key, variable in dataset.variables.items() if variable.chunks is not None]
    client = active_client() if lazy else None
    with NETCDF_LOCK, _failures(name):
        root = netCDF4.Dataset(file, "w")
    held = partial(_held, root, name)
    try:
        with held():
            _define(root, dataset, records)
        _fill(dataset, [key for key in dataset.variables if not (client and key in lazy)], held)
    finally:
        with held():
            root.close()
    if client:
        from distributed import Lock

        _fill(dataset, lazy, partial(_reopened, os.fspath(file), Lock(file.name), name), client)


def _define(root: Any, dataset: xr.Dataset, records: set[Any]) -> None:
    root.setncatts(dataset.attrs)
    for dim, size in dataset.sizes.items():
        root.createDimension(dim, None if dim in records else size)
    # CF allows no missing labels, and so no value that stands for one.
    labels = {*dataset.dims, *all_named_by(dataset, *BOUNDING)}
    for name, variable in dataset.variables.items():
        is_text = variable.dtype == object
        stored = root.createVariable(
            name,
            str if is_text else variable.dtype.newbyteorder("="),
            variable.dims,
            chunksizes=chunk_shape(variable) or None,
            fletcher32=not is_text and variable.ndim > 0,
            fill_value=np.nan if variable.dtype.kind == "f" and name not in labels else None,
            chunk_cache=1,  # Each chunk is written once, whole.
        )
        stored.setncatts(variable.attrs)


def _fill(dataset: xr.Dataset, names: Sequence[Any], opened: _Opener, client: Any = None) -> None:
    variables = {name: dataset.variables[name] for name in names if dataset.variables[name].size}
    writes = [
        write_blocks(variable, partial(_put, opened, name, chunk_shape(variable)))
        for name, variable in variables.items()
    ]
    if lazy := [write for write in writes if write is not None]:
        import dask.threaded

        # An open file cannot be sent to another process.
        dask.compute(lazy, scheduler=None if client else dask.threaded.get)


def _put(opened: _Opener, name: str, shape: Index, index: Index, block: np.ndarray) -> None:
    axes = zip(index, shape, block.shape, strict=True)
    box = tuple(slice(at * step, at * step + size) for at, step, size in axes)
    with opened() as root:
        variable = root.variables[name]
        variable.set_auto_maskandscale(False)
        variable.set_auto_chartostring(False)
        variable[box or ...] = block


@contextmanager
def _held(root: Any, name: str) -> Iterator[Any]:
    with NETCDF_LOCK, _failures(name):
        # A task can outlive a failed write, and the library gives a closed file's id to the next.
        if not root.isopen():
            raise RuntimeError("the file is closed")
        yield root


@contextmanager
def _reopened(path: str, turn: Any, name: str) -> Iterator[Any]:
    """On a cluster the workers take turns, since HDF5 allows one writer."""
    import netCDF4

    with turn, NETCDF_LOCK, _failures(name):
        if not os.path.isfile(path):
            raise FileNotFoundError(
                f"The draft of {name} is not visible from this process. On a cluster, write "
                "NetCDF to a file system that every worker shares, or write a Zarr store."
            )
        with netCDF4.Dataset(path, "r+") as root:
            yield root


@contextmanager
def _failures(name: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise OSError(
            f"Cannot write {name} ({error}). Nothing was replaced. Check that the disk has room, "
            "and that NetCDF allows the variables' names."
        ) from error
