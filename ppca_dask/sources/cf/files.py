"""Open the variables of one file or of many, whatever their format."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ppca_dask.labels.dimensions import named_as_time
from ppca_dask.sources.cf.fields import Field, as_datasets, tells_time
from ppca_dask.sources.cf.joining import MisfitError, agreed, join
from ppca_dask.sources.cf.times import decode_together
from ppca_dask.sources.cf.variables import Catalogue, Seen, Wanted, choose, descriptive
from ppca_dask.storage.locations import Location

Opener = Callable[[Location], AbstractContextManager[Catalogue]]

_START = "time_coverage_start"


def open_files(
    catalogue_of: Opener, files: Sequence[Location], wanted: Wanted, name: str
) -> list[xr.Dataset]:
    """Open variables of the files, which are put in order by their coordinates."""
    wanted = wanted and [path.lstrip("/") for path in wanted]
    if len(files) == 1:
        with catalogue_of(files[0]) as catalogue:
            names = choose(wanted, catalogue.candidates(), catalogue.name, [*catalogue.variables])
            fields = catalogue.fields(names)
        return as_datasets(fields, descriptive(catalogue.attrs))
    parts: dict[str, list[Field]] = defaultdict(list)
    candidates, known, attrs, others = set[str](), set[str](), {}, list[Field]()
    seen: Seen = {}
    for file in sorted(files, key=lambda file: file.path):
        with catalogue_of(file) as catalogue:
            data = catalogue.candidates()
            held = [key for key in wanted or data[:1] if key in catalogue.variables]
            fields = catalogue.fields(held, seen)
            if not fields:
                others += catalogue.fields(data[:1], seen).values()
        attrs[file.name] = descriptive(catalogue.attrs)
        candidates.update(data)
        known.update(catalogue.variables)
        for key, field in fields.items():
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
    return as_datasets(fields, agreed(attrs[source] for source in sources))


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
    opened = (as_datasets({key: part}, {})[0] for part in bare)
    first = next(opened)
    # Labels first, so that a variable that runs through the files is not read.
    alike = all(part.coords.equals(first.coords) and part.equals(first) for part in opened)
    return bare[0] if alike else None
