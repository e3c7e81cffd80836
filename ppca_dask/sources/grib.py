"""Open GRIB files, one or several, through cfgrib."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from traceback import clear_frames
from typing import Any

import numpy as np
import xarray as xr

from ppca_dask.sources.cf.files import open_files
from ppca_dask.sources.cf.variables import Catalogue, StoredVariable, Wanted
from ppca_dask.storage.chunk_grid import READ_CHUNK_BYTES, box_shape, grow_chunk, regular_chunks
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
    uses = Counter(name for name, _ in cubes)
    variables: dict[str, StoredVariable] = {}
    for name, cube in cubes:
        data = cube.variables.pop(name)
        path = f"{data.attributes['GRIB_typeOfLevel']}/" * (uses[name] > 1) + name
        while path in variables:
            path = path.replace("/", "_/")
        labels = {f"{path}.grid/{key}": value for key, value in cube.variables.items()}
        for key, value in labels.items():
            variables[key] = _stored(value, partial(_Labels, value.data), {})
        listed = {"coordinates": " ".join(f"/{key}" for key in labels)}
        variables[path] = _stored(data, partial(_GribReader, data.data, file), listed)
    institution = cubes[0][1].attributes.get("institution", "")
    yield Catalogue(file.name, variables, {"institution": institution})


def _cubes(file: Location) -> list[tuple[str, Any]]:
    """cfgrib's dataset of each variable, after the variable's name."""
    if not file.is_local:
        raise ValueError(f"{file.name} is GRIB, which is read from local files. Download it.")
    try:
        from cfgrib import dataset, messages
    except ImportError as error:
        raise ImportError(
            f"{file.name} is GRIB, which needs cfgrib: run `pip install 'ppca-dask[grib]'`."
        ) from error

    def split(index: Any) -> Iterator[tuple[str, Any]]:
        try:
            cube = dataset.open_from_index(index, errors="raise")
        except dataset.DatasetBuildError as error:
            for keys in error.args[2]:
                yield from split(index.subindex(keys))
            return
        name = next(k for k, v in cube.variables.items() if "GRIB_paramId" in v.attributes)
        grids = (index.subindex(md5GridSection=md5).first() for md5 in index["md5GridSection"])
        if index["md5GridSection"][1:] and len({_places(grid) for grid in grids}) > 1:
            raise ValueError(f"{name!r} is on several grids")
        yield name, cube

    problem = f"{file.name} is not a readable GRIB file ({{}}). Check that it is not truncated, "
    with _failing(ValueError, problem + "and that each variable in it has one grid."):
        index = dataset.open_fileindex(messages.FileStream(file.path, "raise"), indexpath="")
        return [
            cube for id in sorted(index["paramId"]) for cube in split(index.subindex(paramId=id))
        ]


def _places(message: Any) -> bytes:
    return np.round([message["latitudes"], message["longitudes"]], 3).tobytes()


@contextmanager
def _failing(kind: type[Exception], message: str) -> Iterator[None]:
    from eccodes import GribInternalError

    try:
        yield
    except (GribInternalError, EOFError, KeyError, OSError, ValueError) as error:
        # ecCodes keeps the file open for as long as any frame refers to it.
        clear_frames(error.__traceback__)
        raise kind(message.replace("{}", str(error))) from None


def _stored(variable: Any, reader: Callable[[], Reader], listed: dict[str, str]) -> StoredVariable:
    attrs = {k: v for k, v in variable.attributes.items() if k != "standard_name" or v != "unknown"}
    data = variable.data
    return StoredVariable(variable.dimensions, data.shape, data.dtype, attrs | listed, reader)


class _Labels(Reader):
    def __init__(self, values: np.ndarray) -> None:
        self._values, self.shape, self.dtype = values, values.shape, values.dtype
        self.chunks = regular_chunks(self.shape, self.shape)

    def read(self, box: Box) -> np.ndarray:
        return np.array(self._values[box])


class _GribReader(Reader):
    """A message is decoded whole, so no chunk cuts one. Where there is none, there is a gap."""

    def __init__(self, stored: Any, file: Location) -> None:
        self._file, self._offsets, self._missing = file, stored.field_id_index, stored.missing_value
        self.shape, self.dtype = stored.shape, np.dtype(stored.dtype)
        self._grid = self.shape[-stored.geo_ndim :]
        message = (1,) * (self.ndim - len(self._grid)) + self._grid
        self.chunks = regular_chunks(
            self.shape, grow_chunk(message, self.shape, self.dtype.itemsize, READ_CHUNK_BYTES)
        )

    def read(self, box: Box) -> np.ndarray:
        out, axes = np.full(box_shape(box), np.nan, self.dtype), self.ndim - len(self._grid)
        for at in np.ndindex(out.shape[:axes]):
            place = tuple(part.start + i for part, i in zip(box, at, strict=False))
            for number, offset in enumerate(self._offsets.get(place, ())):
                values = self._decoded(offset)[box[axes:]]
                if number and not np.array_equal(out[at], values, equal_nan=True):
                    raise ValueError(
                        f"{self._file.name} has several messages of one variable, time and level, "
                        "with different values. Keep one kind, with `grib_copy -w KEY=VALUE`."
                    )
                out[at] = values
        return out

    def _decoded(self, offset: Any) -> np.ndarray:
        from cfgrib import dataset, messages, xarray_plugin

        problem = f"Cannot read {self._file.name} ({{}}). Check that the file is whole, and that "
        with _failing(OSError, problem + "every worker can see it."):
            # Finding a message may switch a setting that all threads share.
            with xarray_plugin.ECCODES_LOCK:
                message = messages.FileStream(self._file.path)[offset]
            with nullcontext() if _has_threads() else xarray_plugin.ECCODES_LOCK:
                stored = dataset.get_values_in_order(message, self._grid)
            values = np.asarray(stored, self.dtype).reshape(self._grid)
        np.putmask(values, values == self._missing, np.nan)
        return values


@cache
def _has_threads() -> bool:
    from eccodes import CODES_FEATURES_ENABLED, codes_get_features

    return "_THREADS" in codes_get_features(CODES_FEATURES_ENABLED)
