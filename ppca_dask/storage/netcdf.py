"""Read NetCDF and HDF5 files, which are open only while they are read."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from mmap import ACCESS_READ, mmap
from typing import Any

import numpy as np

from ppca_dask.storage import netcdf3
from ppca_dask.storage.chunk_grid import READ_CHUNK_BYTES, box_shape, grow_chunk, regular_chunks
from ppca_dask.storage.limits import check_stored
from ppca_dask.storage.locations import Location, hiding_credentials
from ppca_dask.storage.reader import Box, Chunks, Reader
from ppca_dask.storage.xarray_internals import NETCDF_LOCK


class NetcdfFile:
    """A file that is opened anew for each use: an open one is locked, and costs megabytes."""

    def __init__(self, place: Location) -> None:
        self.place = place
        self._held: Any = None

    @contextmanager
    def held(self) -> Iterator[Any]:
        """Keep the file open for a series of reads, before any other thread knows of it."""
        with self.opened() as self._held:
            try:
                yield self._held
            finally:
                self._held = None

    @contextmanager
    def opened(self) -> Iterator[Any]:
        """The root group, with netCDF4's interface."""
        if self._held is not None:
            yield self._held
            return
        with ExitStack() as stack:
            stream = stack.enter_context(self.place.open())
            if (magic := stream.read(4)) in netcdf3.MAGIC:
                self._check_classic(stream, magic)
            # The C libraries are not thread-safe, and xarray may be using them too.
            stack.enter_context(NETCDF_LOCK)
            try:
                root = stack.enter_context(self._root(stream))
            except (OSError, ValueError) as error:
                raise self._unreadable(error) from None
            yield root

    def values(self, path: str, box: Box) -> Any:
        """A variable's values, as they are stored."""
        with self.opened() as root, ExitStack() as stack:
            if not self.place.is_local:
                return root[path][box]
            if root[path].dtype is str:
                # HDF5 shares one file between all who have it open, and crashes once one of
                # them has read text and closed it. A mapped file is ours alone.
                stream = stack.enter_context(self.place.open())
                mapped = stack.enter_context(mmap(stream.fileno(), 0, access=ACCESS_READ))
                root = stack.enter_context(_local("mapped", mapped))
            variable = root[path]
            variable.set_auto_maskandscale(False)
            variable.set_auto_chartostring(False)
            return variable[box]

    def inflated(self, path: str, shape: tuple[int, ...], box: Box) -> np.ndarray | None:
        """Compressed values, which many threads can inflate; None if the library must read them."""
        if self._held is not None:
            return None
        from ppca_dask.storage import hdf5

        # h5py and NetCDF may share one HDF5.
        with NETCDF_LOCK, hdf5.opened(self.place) as file:
            # A variable may be stored shorter than its unlimited dimension.
            if getattr(dataset := file.get(path), "shape", None) != shape:
                return None
            return hdf5.read_box(dataset, box, _unlocked)

    def _root(self, stream: Any) -> Any:
        if self.place.is_local:
            return _local(self.place.path)
        # The NetCDF library reads local files only.
        try:
            from h5netcdf import legacyapi
        except ImportError:
            raise ImportError(
                f"Reading {self.place.name} needs h5netcdf: run `pip install 'ppca-dask[s3]'`."
            ) from None

        return legacyapi.Dataset(stream, "r", phony_dims="sort")

    def _check_classic(self, stream: Any, magic: bytes) -> None:
        if not self.place.is_local:
            raise ValueError(
                f"{self.place.name} is NetCDF-3, which cannot be read in parts from a URL. "
                "Download it, or convert it to NetCDF-4 or Zarr."
            )
        try:
            needed = netcdf3.required_length(stream, magic)
        except (EOFError, LookupError, OSError, ValueError):
            raise self._unreadable("its header is truncated or damaged") from None
        if (size := stream.seek(0, 2)) < needed:
            raise OSError(
                f"{self.place.name} is truncated: it has {size:,} bytes, but its variables end "
                f"at byte {needed:,}. Copy or download it again."
            )

    def _unreadable(self, reason: object) -> ValueError:
        return ValueError(
            f"{self.place.name} is not a readable NetCDF file ({reason}). Check that it is NetCDF "
            "or HDF5, that it is not truncated, and that no program is writing it."
        )


@contextmanager
def _unlocked() -> Iterator[None]:
    NETCDF_LOCK.release()
    try:
        yield
    finally:
        NETCDF_LOCK.acquire()


def _local(path: str, memory: mmap | None = None) -> Any:
    import netCDF4  # Only here, since it loads HDF5.

    return netCDF4.Dataset(path, memory=memory)


class NetcdfReader(Reader):
    """A variable's stored values, in whole multiples of the file's own chunks."""

    def __init__(self, file: NetcdfFile, path: str) -> None:
        self._file, self._path = file, path
        with file.opened() as root:
            variable = root[path]
            self.shape, self.dtype, unit = variable.shape, dtype_of(variable), variable.chunking()
            is_field = self.ndim > 1 and self.dtype.kind in "iuf"
            self._deflated = is_field and (variable.filters() or {}).get("zlib")
        # A contiguous variable is cut along its first dimension, unless one step is too large.
        self._unit = unit if isinstance(unit, list | tuple) else (1,) * self.ndim

    @cached_property
    def chunks(self) -> Chunks:  # type: ignore[override]
        chunk_shape = grow_chunk(self._unit, self.shape, self.dtype.itemsize, READ_CHUNK_BYTES)
        check_stored(self.shape, chunk_shape, self.dtype.itemsize, f"The {self._what}")
        return regular_chunks(self.shape, chunk_shape)

    @property
    def _what(self) -> str:
        return f"variable {self._path!r} of {self._file.place.name}"

    def read(self, box: Box) -> np.ndarray:
        values = self._file.inflated(self._path, self.shape, box) if self._deflated else None
        if values is not None:
            return values
        try:
            with hiding_credentials(self._file.place.name, None):
                values = np.require(self._file.values(self._path, box), self.dtype, "W")
            if values.shape != box_shape(box):
                raise OSError("it has changed since it was opened")
        except (RuntimeError, OSError, LookupError) as error:
            raise OSError(
                f"Cannot read the {self._what} ({error}). Check that the file is whole, and that "
                "every worker can see it."
            ) from None
        return values


def dtype_of(variable: Any) -> np.dtype[Any]:
    """The type of a variable's values once they are read. Those of varying length are objects."""
    if variable.dtype is str or type(variable.datatype).__name__ == "VLType":
        return np.dtype(object)
    return np.dtype(variable.dtype).newbyteorder("=")
