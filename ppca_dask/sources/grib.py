"""Open GRIB files, one or several, through cfgrib."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np
import xarray as xr

from ppca_dask.sources.cf.files import open_files
from ppca_dask.sources.cf.variables import Catalogue, StoredVariable, Wanted
from ppca_dask.storage.chunk_grid import READ_CHUNK_BYTES, grow_chunk, regular_chunks
from ppca_dask.storage.locations import Location
from ppca_dask.storage.reader import Box, Reader


def open_grib(files: Sequence[Location], wanted: Wanted, name: str) -> list[xr.Dataset]:
    return [_on_time(dataset) for dataset in open_files(_catalogue, files, wanted, name)]


def _on_time(dataset: xr.Dataset) -> xr.Dataset:
    """Analyses run along `time`, whether a file holds one of them or many."""
    times = [dataset.variables.get(name) for name in ("time", "valid_time")]
    if times[0] is None or not times[0].equals(times[1]):
        return dataset
    times[0].attrs.update(standard_name="time", long_name="time")
    return dataset.swap_dims(valid_time="time") if "valid_time" in dataset.dims else dataset


@contextmanager
def _catalogue(file: Location) -> Iterator[Catalogue]:
    """Each variable has its coordinates in a group of its own, since their levels may differ."""
    cubes = _cubes(file)
    arrays = [array for cube in cubes for array in cube.values()]
    uses = Counter(array.name for array in arrays)
    variables: dict[str, StoredVariable] = {}
    for array in arrays:
        path = f"{array.attrs['GRIB_typeOfLevel']}/" * (uses[array.name] > 1) + str(array.name)
        while path in variables:
            path = path.replace("/", "_/")
        labels = {f"{path}.grid/{key}": c.variable for key, c in array.coords.items()}
        variables |= {key: _stored(variable, file, {}) for key, variable in labels.items()}
        listed = {"coordinates": " ".join(f"/{key}" for key in labels)}
        variables[path] = _stored(array.variable, file, listed)
    yield Catalogue(file.name, variables, {"institution": cubes[0].attrs.get("institution", "")})


def _cubes(file: Location) -> list[xr.Dataset]:
    if not file.is_local:
        raise ValueError(f"{file.name} is GRIB, which is read from local files. Download it.")
    try:
        from cfgrib.xarray_store import open_variable_datasets
        from eccodes import GribInternalError
    except ImportError as error:
        raise ImportError(
            f"{file.name} is GRIB, which needs cfgrib: run `pip install 'ppca-dask[grib]'`."
        ) from error
    # cfgrib scans a file once for each variable, unless it may keep an index.
    with TemporaryDirectory(prefix="ppca-dask-") as folder:
        options = {"indexpath": f"{folder}/{{short_hash}}.idx", "errors": "raise"}
        try:
            return open_variable_datasets(
                file.path, options, decode_times=False, decode_timedelta=False, cache=False
            )
        except (GribInternalError, EOFError, KeyError, ValueError) as error:
            raise ValueError(
                f"{file.name} is not a readable GRIB file ({error}). Check that it is not "
                "truncated, and that each variable in it has one grid."
            ) from error


def _stored(variable: xr.Variable, file: Location, listed: dict[str, str]) -> StoredVariable:
    attrs = {k: v for k, v in variable.attrs.items() if (k, str(v)) != ("standard_name", "unknown")}
    dims, reader = tuple(map(str, variable.dims)), partial(_GribReader, variable, file.name)
    return StoredVariable(dims, variable.shape, variable.dtype, attrs | listed, reader)


class _GribReader(Reader):
    """A message is decoded whole, so no chunk cuts one."""

    def __init__(self, variable: xr.Variable, name: str) -> None:
        self._variable, self._name = variable, name
        self.shape, self.dtype = variable.shape, variable.dtype
        grid = self.shape[-1 if "values" in variable.dims else -2 :]
        message = (1,) * (self.ndim - len(grid)) + grid
        self.chunks = regular_chunks(
            self.shape, grow_chunk(message, self.shape, self.dtype.itemsize, READ_CHUNK_BYTES)
        )

    def read(self, box: Box) -> np.ndarray:
        from eccodes import GribInternalError

        try:
            return np.array(self._variable[box].values)
        except (GribInternalError, EOFError, OSError) as error:
            raise OSError(
                f"Cannot read {self._name} ({error}). Check that the file is whole, and that every "
                "worker can see it."
            ) from None
