"""Open NetCDF and HDF5 files, one or several."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import xarray as xr

from ppca_dask.sources.cf.files import open_files
from ppca_dask.sources.cf.variables import Catalogue, StoredVariable, Wanted
from ppca_dask.storage.locations import Location
from ppca_dask.storage.netcdf import NetcdfFile, NetcdfReader, dtype_of

_UNWRITTEN = {
    **{f"i{size}": 1 + (size == 8) - 2 ** (8 * size - 1) for size in (2, 4, 8)},
    **{f"u{size}": 2 ** (8 * size) - 1 - (size == 8) for size in (2, 4, 8)},
    **dict.fromkeys(("f2", "f4", "f8"), 9.969209968386869e36),
}


def open_netcdf(files: Sequence[Location], wanted: Wanted, name: str) -> list[xr.Dataset]:
    return open_files(catalogue, files, wanted, name)


@contextmanager
def catalogue(place: Location) -> Iterator[Catalogue]:
    """The variables of every group, while the file is open for their labels to be read."""
    file = NetcdfFile(place)
    with file.held() as root:
        yield Catalogue(place.name, dict(_variables(file, root, "")), _attributes(root))


def _variables(file: NetcdfFile, group: Any, prefix: str) -> Iterator[tuple[str, StoredVariable]]:
    for key, variable in group.variables.items():
        attrs, dtype = _attributes(variable), dtype_of(variable)
        # What the NetCDF library leaves in unwritten and masked entries. Bytes have none to spare.
        if dtype.kind in "iuf" and dtype.itemsize > 1 and "_Unsigned" not in attrs:
            attrs.setdefault("_FillValue", _UNWRITTEN[f"{dtype.kind}{dtype.itemsize}"])
        reader = partial(NetcdfReader, file, prefix + key)
        yield (
            prefix + key,
            StoredVariable(variable.dimensions, variable.shape, dtype, attrs, reader),
        )
    for key, inner in group.groups.items():
        yield from _variables(file, inner, f"{prefix}{key}/")


def _attributes(node: Any) -> dict[str, Any]:
    attrs = {key: node.getncattr(key) for key in node.ncattrs()}
    return {k: v.decode(errors="replace") if isinstance(v, bytes) else v for k, v in attrs.items()}
