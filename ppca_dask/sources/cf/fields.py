"""A variable with its labels, and how several become a Dataset."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from posixpath import basename
from typing import Any

import numpy as np
import xarray as xr

from ppca_dask.engine.stored import lazy
from ppca_dask.labels.dimensions import named_as_time
from ppca_dask.sources.cf.times import decode_together, is_time
from ppca_dask.sources.cf.unpacking import ROUNDING
from ppca_dask.storage.reader import Box, Reader

_VERSION = "expver"


@dataclass(frozen=True, eq=False)
class Field:
    """Unpacked values, not yet read. Times among the labels may still be numbers."""

    source: str
    dims: tuple[str, ...]
    reader: Reader
    attrs: Mapping[str, Any]
    coords: Mapping[str, xr.Variable]


def as_datasets(fields: Mapping[str, Field], attrs: Mapping[str, Any]) -> list[xr.Dataset]:
    """Fields by their paths, as lazy variables: all in one Dataset, unless their labels differ.

    They are named without their groups if they can be.
    """
    uses = Counter(map(basename, fields))
    named = {
        basename(path) if uses[basename(path)] == 1 else path.replace("/", "_"): field
        for path, field in fields.items()
    }
    if (together := _as_dataset(named, attrs)) is not None:
        return [together]
    return [dataset for name in named for dataset in as_datasets({name: named[name]}, attrs)]


def _as_dataset(fields: Mapping[str, Field], attrs: Mapping[str, Any]) -> xr.Dataset | None:
    sizes = {size for f in fields.values() for size in zip(f.dims, f.reader.shape, strict=True)}
    if len(fields) > 1 and len(dict(sizes)) < len(sizes):
        return None
    versions: dict[str, dict[int, xr.Variable]] = defaultdict(dict)
    for field in fields.values():
        for key, labels in field.coords.items():
            versions[key][id(labels)] = labels
    coords = {}
    for key in (key for key in versions if key not in fields):
        first, *rest = decode_together(list(versions[key].values()))
        if all(same_labels(key, first, other) for other in rest):
            coords[key] = first
        # A scalar such as `height` may well differ between variables.
        elif any(labels.ndim for labels in (first, *rest)) or tells_time(key, first):
            return None
    data = {name: xr.Variable(f.dims, lazy(f.reader), f.attrs) for name, f in fields.items()}
    return xr.Dataset(data, coords, attrs)


def tells_time(key: str, labels: xr.Variable) -> bool:
    return named_as_time(key) or is_time(labels) or "units" in labels.encoding


def same_labels(key: str, a: xr.Variable, b: xr.Variable) -> bool:
    """Whether they are equal or, if they are not times, differ only by rounding to float32."""
    if a.sizes != b.sizes:
        return False
    if a.data is b.data or a.equals(b := b.transpose(*a.dims)):
        return True
    if {a.dtype.kind, b.dtype.kind} != {"f"} or tells_time(key, a):
        return False
    x, y = a.values, b.values
    tolerance = ROUNDING * np.abs(x[np.isfinite(x)]).max(initial=0)
    if x.ndim == 1:
        steps = np.diff(np.unique(x[np.isfinite(x)]))
        tolerance = min(tolerance, steps.min(initial=np.inf) / 4)
    return np.allclose(x, y, rtol=0, atol=tolerance, equal_nan=True)


def merge_versions(field: Field) -> Field:
    """ERA5 keeps its final and its preliminary times in two layers, each empty at the other's."""
    if _VERSION not in field.dims:
        return field
    reader = _MergedReader(field.reader, field.dims.index(_VERSION), field.source)
    dims = tuple(dim for dim in field.dims if dim != _VERSION)
    coords = {key: labels for key, labels in field.coords.items() if _VERSION not in labels.dims}
    return replace(field, dims=dims, reader=reader, coords=coords)


class _MergedReader(Reader):
    """At each place, the value of whichever layer along one axis has one."""

    def __init__(self, source: Reader, axis: int, name: str) -> None:
        self._source, self._axis, self._name = source, axis, name
        self.chunks = source.chunks[:axis] + source.chunks[axis + 1 :]
        self.shape, self.dtype = tuple(map(sum, self.chunks)), source.dtype

    @property
    def chunk_entries(self) -> int:
        return super().chunk_entries * self._source.shape[self._axis]

    def read(self, box: Box) -> np.ndarray:
        axis = self._axis
        layers = self._source.read((*box[:axis], slice(0, self._source.shape[axis]), *box[axis:]))
        merged = np.fmax.reduce(layers, axis)
        if (np.fmin.reduce(layers, axis) < merged).any():
            raise ValueError(
                f"The layers along {_VERSION!r} in {self._name} hold different values for one "
                "time, so they cannot be merged. Open it with xarray, and select one."
            )
        return merged
