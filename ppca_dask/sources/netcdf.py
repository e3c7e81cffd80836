"""Open NetCDF files, one or several."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from ppca_dask.labels.dimensions import named_as_time
from ppca_dask.sources.cf.times import is_time
from ppca_dask.sources.cf.variables import Catalogue, StoredVariable, Wanted, choose
from ppca_dask.storage.chunk_grid import grow_chunk, regular_chunks
from ppca_dask.storage.limits import check_geometry
from ppca_dask.storage.locations import Location
from ppca_dask.storage.reader import Box, Reader

_UNWRITTEN = {
    **{f"i{size}": 1 + (size == 8) - 2 ** (8 * size - 1) for size in (2, 4, 8)},
    **{f"u{size}": 2 ** (8 * size) - 1 - (size == 8) for size in (2, 4, 8)},
    **dict.fromkeys(("f2", "f4", "f8"), 9.969209968386869e36),
}
_CLASSIC_MAGIC = b"CDF"


class NetcdfReader(Reader):
    """A NetCDF variable's stored values, in whole multiples of the file's own chunks."""

    def __init__(self, variable: xr.Variable, what: str) -> None:
        self._variable, self._what = variable, what
        self.shape = variable.shape
        self.dtype = variable.dtype.newbyteorder("=")
        itemsize = self.dtype.itemsize
        # A contiguous variable is cut along its first dimension, unless one step is too large.
        unit = variable.encoding.get("chunksizes") or (1,) * variable.ndim
        chunk_shape = grow_chunk(unit, self.shape, itemsize)
        check_geometry(self.shape, chunk_shape, itemsize, what)
        self.chunks = regular_chunks(self.shape, chunk_shape)

    def read(self, box: Box) -> np.ndarray:
        try:
            values = self._variable[box].values
        except (RuntimeError, OSError) as error:
            raise OSError(
                f"Cannot read {self._what} ({error}). Check that the file is whole, and that "
                "every worker can see it."
            ) from None
        return np.require(values, None if values.dtype.kind in "OU" else self.dtype, "W")


def open_netcdf(files: Sequence[Location], wanted: Wanted, name: str) -> xr.Dataset:
    """Open variables of the files, which are put in order by their coordinates."""
    catalogues = [_catalogue(file) for file in files]
    if len(catalogues) == 1:
        return catalogues[0].open(wanted)
    candidates = sorted({key for catalogue in catalogues for key in catalogue.candidates()})
    known = sorted({key for catalogue in catalogues for key in catalogue.variables})
    names = choose(wanted, candidates, name, known)
    parts = [
        catalogue.open(held)
        for catalogue in catalogues
        if (held := [key for key in names if key in catalogue.variables])
    ]
    if not set(names) & set(candidates) and _repeated(parts):
        return parts[0]
    for key in names:
        _check_units(key, [part[key] for part in parts if key in part], name)
    try:
        return _combine(parts)[names]
    except (ValueError, TypeError) as error:
        raise ValueError(
            f"The {len(parts)} files of {name} cannot be combined by their coordinates ({error}). "
            "They must share one grid and one calendar, and must not overlap."
        ) from None


def _repeated(parts: list[xr.Dataset]) -> bool:
    """Whether every file holds the same values, as it does for cell areas or a land mask."""
    first, *rest = parts
    # Labels first, so that a variable that runs through the files is not read.
    return all(part.coords.equals(first.coords) for part in rest) and all(map(first.equals, rest))


def _check_units(key: str, parts: list[xr.DataArray], name: str) -> None:
    units = {str(part.attrs["units"]).strip() for part in parts if "units" in part.attrs}
    if len(units) > 1:
        raise ValueError(
            f"The files of {name} hold {key!r} in different units: {sorted(units)}. Convert them, "
            "or if these are spellings of one unit, open each and join them with xarray.concat."
        )


def _combine(parts: list[xr.Dataset]) -> xr.Dataset:
    for key in set.intersection(*(set(part.coords) for part in parts)):
        labels = [part[key].variable for part in parts]
        if len({label.attrs["units"] for label in labels if is_time(label)}) > 1:
            raise ValueError(f"{key!r} has units that differ and cannot be decoded")
        # Files of one step each often keep their date as a scalar.
        is_date = "since" in labels[0].encoding.get("units", "") or is_time(labels[0])
        lacks_steps = not any(map(named_as_time, parts[0].dims))
        is_scalar = not any(label.ndim for label in labels)
        if is_date and is_scalar and lacks_steps and not labels[0].equals(labels[-1]):
            parts = [part.expand_dims(key) for part in parts]
    combined = xr.combine_by_coords(
        parts,
        data_vars="all",
        coords="different",
        compat="equals",
        join="exact",
        combine_attrs="drop_conflicts",
    )
    assert isinstance(combined, xr.Dataset)
    for dim, index in combined.indexes.items():
        if index.has_duplicates and not any(
            p.indexes[dim].has_duplicates for p in parts if dim in p
        ):
            raise ValueError(f"{index[index.duplicated()][0]} is in two of them")
    return combined


def _catalogue(file: Location) -> Catalogue:
    with file.fs.open(file.path) as stream:
        is_classic = stream.read(3) == _CLASSIC_MAGIC
    if is_classic and not file.is_local:
        raise ValueError(
            f"{file.name} is NetCDF-3, which cannot be read in parts from a URL. Download it, or "
            "convert it to NetCDF-4 or Zarr."
        )
    # The NetCDF library reads local files only.
    engine = "netcdf4" if file.is_local else "h5netcdf"
    try:
        dataset = xr.open_dataset(
            file.path if file.is_local else file.fs.open(file.path),
            engine=engine,
            decode_cf=False,
            cache=False,
            create_default_indexes=False,
        )
    except (OSError, ValueError, IndexError) as error:
        raise ValueError(
            f"{file.name} is not a readable NetCDF file ({error}). Give a NetCDF file or a Zarr "
            "store; convert a VCF with bio2zarr, and an .h5ad file with AnnData's write_zarr."
        ) from None
    if file.is_local:
        # It is reopened on demand. A handle left open would stop others from rewriting the file.
        dataset.close()
    if is_classic:
        _refuse_truncated(dataset, file)
    variables = {
        str(key): _variable(variable, f"the variable {key!r} of {file.name}")
        for key, variable in dataset.variables.items()
    }
    return Catalogue(file.name, variables, dataset.attrs)


def _refuse_truncated(dataset: xr.Dataset, file: Location) -> None:
    """The NetCDF library reads zeros beyond the end of a classic file, and says nothing."""
    needed = sum(prod(v.shape) * v.dtype.itemsize for v in dataset.variables.values())
    if (size := file.fs.size(file.path)) < needed:
        raise OSError(
            f"{file.name} is truncated: it has {size:,} bytes, but its variables need "
            f"{needed:,}. Copy or download it again."
        )


def _variable(variable: xr.Variable, what: str) -> StoredVariable:
    attrs: dict[str, Any] = dict(variable.attrs)
    dtype = variable.dtype
    # What the NetCDF library leaves in unwritten and masked entries. Bytes have none to spare.
    if dtype.kind in "iuf" and dtype.itemsize > 1 and "_Unsigned" not in attrs:
        attrs.setdefault("_FillValue", _UNWRITTEN[f"{dtype.kind}{dtype.itemsize}"])
    dims = tuple(map(str, variable.dims))
    reader = partial(NetcdfReader, variable, what)
    return StoredVariable(dims, variable.shape, variable.dtype, attrs, reader)
