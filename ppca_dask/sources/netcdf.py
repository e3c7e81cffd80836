"""Open NetCDF and HDF5 files, one or several."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ppca_dask.labels.dimensions import named_as_time
from ppca_dask.sources.cf.fields import Field, as_dataset, tells_time
from ppca_dask.sources.cf.joining import MisfitError, agreed, join
from ppca_dask.sources.cf.times import decode_together
from ppca_dask.sources.cf.variables import Catalogue, StoredVariable, Wanted, choose, descriptive
from ppca_dask.storage.locations import Location
from ppca_dask.storage.netcdf import NetcdfFile, NetcdfReader, dtype_of

_UNWRITTEN = {
    **{f"i{size}": 1 + (size == 8) - 2 ** (8 * size - 1) for size in (2, 4, 8)},
    **{f"u{size}": 2 ** (8 * size) - 1 - (size == 8) for size in (2, 4, 8)},
    **dict.fromkeys(("f2", "f4", "f8"), 9.969209968386869e36),
}
_START = "time_coverage_start"


def open_netcdf(files: Sequence[Location], wanted: Wanted, name: str) -> xr.Dataset:
    """Open variables of the files, which are put in order by their coordinates."""
    wanted = wanted and [path.lstrip("/") for path in wanted]
    if len(files) == 1:
        with _catalogue(files[0]) as catalogue:
            names = choose(wanted, catalogue.candidates(), catalogue.name, [*catalogue.variables])
            fields = catalogue.fields(names)
        return as_dataset(fields, descriptive(catalogue.attrs))
    parts: dict[str, list[Field]] = defaultdict(list)
    candidates, known, attrs, others = set[str](), set[str](), {}, list[Field]()
    for file in sorted(files, key=lambda file: file.path):
        with _catalogue(file) as catalogue:
            data = catalogue.candidates()
            fields = catalogue.fields([k for k in wanted or data[:1] if k in catalogue.variables])
            if not fields:
                others += catalogue.fields(data[:1]).values()
        attrs[file.name] = descriptive(catalogue.attrs)
        candidates.update(data)
        known.update(catalogue.variables)
        for key, field in fields.items():
            if parts[key]:
                _share_labels(parts[key][-1], field)
            parts[key].append(field)
    fields = {}
    for key in choose(wanted, sorted(candidates), name, sorted(known)):
        if key not in candidates and (static := _repeated(key, parts[key])):
            fields[key] = static
            continue
        try:
            fields[key] = join(key, [_dated(part, attrs[part.source]) for part in parts[key]])
            _check_spared(key, fields[key], [_dated(part, attrs[part.source]) for part in others])
        except MisfitError as error:
            raise ValueError(f"The files of {name} cannot be combined: {error}.") from None
    sources = sorted({part.source for key in fields for part in parts[key]})
    return as_dataset(fields, agreed(attrs[source] for source in sources))


def _check_spared(key: str, whole: Field, others: Sequence[Field]) -> None:
    """A file of other variables is passed over, unless it may be a part under another name."""
    covered = _extent(whole)
    for other in others:
        for axis, labels in _extent(other).items():
            if not labels.isin(covered.get(axis, labels)).all():
                raise MisfitError(
                    f"{other.source} has no variable {key!r}, and covers a {axis!r} that the "
                    "files with it do not. Rename its variable, or leave the file out"
                )


def _extent(field: Field) -> dict[str, pd.Index]:
    """The labels along each dimension. Time has many names, and may be a scalar."""
    found = {}
    for key in sorted(field.coords, key=lambda key: (key in field.dims, key == "time")):
        labels = field.coords[key]
        if key in field.dims or key in ("time", "valid_time"):
            values = decode_together([labels])[0].values.ravel()
            if tells_time(key, labels):
                found["time"] = pd.Index(values)
            else:
                found[key] = pd.Index(values.astype("f4") if values.dtype.kind == "f" else values)
    return found


def _share_labels(previous: Field, field: Field) -> None:
    """Hold one copy of a grid that every file repeats."""
    for key, labels in field.coords.items():
        old = previous.coords.get(key)
        if old is not None and old.dtype == labels.dtype and labels.equals(old):
            labels.data = old.data


def _dated(field: Field, attrs: Mapping[str, Any]) -> Field:
    """Give a field with no time of its own the one at which its file says that it starts."""
    steps = [dim for dim in field.dims if named_as_time(dim)]
    if _START not in attrs or any(tells_time(*item) for item in field.coords.items()):
        return field
    if any(field.reader.shape[field.dims.index(dim)] != 1 for dim in steps):
        return field
    try:
        start = pd.Timestamp(str(attrs[_START])).as_unit("ms").asm8.astype(np.int64)
    except ValueError:
        raise ValueError(
            f"{field.source} has no time variable, and its {_START}, {attrs[_START]!r}, is not a "
            "date. Correct it."
        ) from None
    time = xr.Variable((), start, {"units": "milliseconds since 1970-01-01"}).set_dims(steps[:1])
    return replace(field, coords={**field.coords, (*steps, "time")[0]: time})


def _repeated(key: str, parts: Sequence[Field]) -> Field | None:
    """What every file holds alike, as it does cell areas or a land mask."""
    # Scalar coordinates, such as the time, are those of the data beside it.
    bare = [replace(p, coords={k: v for k, v in p.coords.items() if v.ndim}) for p in parts]
    opened = (as_dataset({key: part}, {}) for part in bare)
    first = next(opened)
    # Labels first, so that a variable that runs through the files is not read.
    alike = all(part.coords.equals(first.coords) and part.equals(first) for part in opened)
    return bare[0] if alike else None


@contextmanager
def _catalogue(place: Location) -> Iterator[Catalogue]:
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
