"""Join the parts of a field by their labels. Each entry of each part is in the result, once."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise, product
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ppca_dask.labels.dimensions import named_as_time, time_likeness
from ppca_dask.labels.units import same_units
from ppca_dask.sources.cf.cells import joined_encoding
from ppca_dask.sources.cf.fields import Field, same_labels, tells_time
from ppca_dask.sources.cf.times import decode_together
from ppca_dask.storage.chunk_grid import Index
from ppca_dask.storage.joined import ArrangedReader, JoinedReader


class MisfitError(ValueError):
    """Why some parts are not those of one field."""


def join(name: str, parts: Sequence[Field]) -> Field:
    """The field that the parts tile, with neither overlaps nor holes."""
    parts = [part for part in parts if all(part.reader.shape)] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    _check_units(name, parts, [part.attrs for part in parts])
    parts = _on_same_dimensions(_with_shared_labels(_on_one_time_name(parts)))
    dims = parts[0].dims
    ranks = [_ranks(parts, dim) for dim in dims]
    grid: dict[Index, Field] = {}
    for i, part in enumerate(parts):
        if (other := grid.setdefault(tuple(axis[i] for axis in ranks), part)) is not part:
            raise MisfitError(
                f"{other.source} and {part.source} overlap: no label along {dims} tells them "
                "apart. Leave one out, or give each its own times"
            )
    split = [dim for dim, axis in zip(dims, ranks, strict=True) if any(axis)]
    for at in product(*(range(max(axis) + 1) for axis in ranks)):
        if at not in grid:
            near = [
                f"the {dim!r} of {parts[axis.index(rank)].source}"
                for dim, axis, rank in zip(dims, ranks, at, strict=True)
                if dim in split
            ]
            raise MisfitError(
                f"none holds {' with '.join(near)}. A file is missing, or their grids differ"
            )
    reader = JoinedReader({at: part.reader for at, part in grid.items()})
    coords = {key: _joined_labels(key, grid, split) for key in parts[0].coords}
    return Field(parts[0].source, dims, reader, agreed(part.attrs for part in parts), coords)


def agreed(many: Iterable[Mapping[Any, Any]]) -> dict[str, Any]:
    """The attributes on which none disagree, and the first spelling of the units."""
    found, disputed = {}, set()
    for attrs in many:
        for key, value in attrs.items():
            if key not in found:
                found[key] = value
            elif key != "units" and key not in disputed and not np.array_equal(found[key], value):
                disputed.add(key)
    return {key: value for key, value in found.items() if key not in disputed}


def _check_units(key: str, parts: Sequence[Field], attrs: Sequence[Mapping[Any, Any]]) -> None:
    pairs = zip(parts, attrs, strict=True)
    units = {str(about["units"]).strip(): part.source for part, about in pairs if "units" in about}
    for a, b in pairwise(units):
        if not same_units(a, b):
            raise MisfitError(
                f"they hold {key!r} in different units: {a!r} in {units[a]} and {b!r} in "
                f"{units[b]}. Convert them, or open each and join them with xarray.concat"
            )


def _examples(sources: Mapping[Any, str]) -> str:
    return " and ".join(f"{what!r} in {source}" for what, source in list(sources.items())[:2])


def _on_one_time_name(parts: Sequence[Field]) -> Sequence[Field]:
    """Older ERA5 files call `time` what newer ones call `valid_time`."""
    held = {("time" in part.coords, "valid_time" in part.coords) for part in parts}
    if held != {(True, False), (False, True)}:
        return parts

    def renamed(names: Iterable[Any]) -> tuple[str, ...]:
        return tuple("time" if name == "valid_time" else name for name in names)

    results = []
    for part in parts:
        labels = (
            xr.Variable(renamed(v.dims), v.data, v.attrs, v.encoding) for v in part.coords.values()
        )
        coords = dict(zip(renamed(part.coords), labels, strict=True))
        results.append(replace(part, dims=renamed(part.dims), coords=coords))
    return results


def _is_date(labels: xr.Variable | None) -> bool:
    return labels is not None and "since" in str({**labels.encoding, **labels.attrs}.get("units"))


def _with_shared_labels(parts: Sequence[Field]) -> list[Field]:
    """Keep the coordinates that every part has, with their times decoded."""
    shared = {}
    for key in dict.fromkeys(key for part in parts for key in part.coords):
        lacking = [part.source for part in parts if key not in part.coords]
        if not lacking:
            shared[key] = decode_together([part.coords[key] for part in parts])
            kinds = {_kind(v): part.source for v, part in zip(shared[key], parts, strict=True)}
            if len(kinds) > 1:
                raise MisfitError(f"{key!r} holds {_examples(kinds)}. Convert one to the other")
        elif all(key in part.dims for part in parts):
            raise MisfitError(f"{lacking[0]} has no labels along {key!r}, as others do. Add them")
    return [
        replace(part, coords={key: labels[i] for key, labels in shared.items()})
        for i, part in enumerate(parts)
    ]


def _kind(labels: xr.Variable) -> str:
    """Labels of one kind can be compared."""
    if labels.dtype.kind in "biuf":
        return str(labels.attrs["units"]) if _is_date(labels) else "numbers"
    if labels.dtype.kind in "mM":
        return "dates of the standard calendar" if _is_date(labels) else "durations"
    calendar = getattr(labels.values.flat[0], "calendar", None)
    return f"dates of the {calendar} calendar" if calendar else "text"


def _on_same_dimensions(parts: Sequence[Field]) -> list[Field]:
    """Put the dimensions in one order. A scalar coordinate stands for a dimension of length 1."""
    widest = max(parts, key=lambda part: len(part.dims))
    dims = (*_steps(parts), *widest.dims)
    spans = {
        key: max((part.coords[key].dims for part in parts), key=len) or (key,) * (key in dims)
        for key in widest.coords
    }
    arranged = []
    for part in parts:
        scalars = [dim for dim in dims if dim in part.coords and not part.coords[dim].ndim]
        if {*part.dims, *scalars} != set(dims) or len(set(part.dims)) < len(part.dims):
            shapes = _examples({widest.dims: widest.source, part.dims: part.source})
            raise MisfitError(f"the dimensions are {shapes}. Rename them to agree")
        reader = part.reader if part.dims == dims else ArrangedReader(part.reader, part.dims, dims)
        sizes, coords = dict(zip(dims, reader.shape, strict=True)), dict(part.coords)
        for key, span in spans.items():
            if coords[key].dims != span:
                coords[key] = coords[key].set_dims({dim: sizes[str(dim)] for dim in span})
        arranged.append(replace(part, dims=dims, reader=reader, coords=coords))
    return arranged


def _steps(parts: Sequence[Field]) -> list[str]:
    """The scalar coordinate, if any, by which parts of one step each are stacked in time."""
    first = parts[0]
    varying = [
        key
        for key, labels in first.coords.items()
        if tells_time(key, labels) and not all(labels.equals(part.coords[key]) for part in parts)
    ]
    dims = {dim for part in parts for dim in part.dims}
    if any(dim in varying or _is_date(first.coords.get(dim)) for dim in dims):
        return []
    scalars = sorted(key for key in varying if not first.coords[key].ndim)
    scalars.sort(key=lambda key: time_likeness(key, first.coords[key].attrs), reverse=True)
    return scalars[:1]


def _ranks(parts: Sequence[Field], dim: str) -> list[int]:
    """The place of each part along a dimension. Those with the same labels have the same."""
    first = parts[0]
    keys = [key for key, labels in first.coords.items() if labels.dims == (dim,)]
    if not keys:
        sizes = {part.reader.shape[first.dims.index(dim)]: part.source for part in parts}
        if len(sizes) > 1:
            raise MisfitError(f"{dim!r} has no labels, and the length {_examples(sizes)}. Add them")
        return [0] * len(parts)
    key = min(keys, key=lambda key: (key != dim, not named_as_time(key), key))
    runs = [part.coords[key].values for part in parts]
    spelt = [tuple(run) if run.dtype == object else (run.dtype, run.tobytes()) for run in runs]
    distinct = {spelling: i for i, spelling in enumerate(spelt)}
    if len(distinct) == 1:
        return [0] * len(parts)
    if blank := [parts[i].source for i in distinct.values() if pd.isna(runs[i]).any()]:
        raise MisfitError(f"{blank[0]} has missing labels in {key!r}. Correct them")
    spans = {i: np.sort(runs[i])[[0, -1]] for i in distinct.values()}
    order = sorted(spans, key=lambda i: spans[i][0])
    is_text = _kind(first.coords[key]) == "text" and not tells_time(key, first.coords[key])
    rank, holders = {order[0]: 0}, dict.fromkeys(runs[order[0]] if is_text else (), order[0])
    for before, i in pairwise(order):
        rank[i] = rank[before]
        if same_labels(key, parts[before].coords[key], parts[i].coords[key]):
            continue
        rank[i] += 1
        # Names have no order, so theirs overlap only if they share one.
        if is_text:
            rivals = [j for label in runs[i] if (j := holders.setdefault(label, i)) != i]
        else:
            rivals = [before] if _meet(key, spans[before], spans[i]) else []
        if rivals:
            a, b = (f"{parts[j].source} ({runs[j][0]} to {runs[j][-1]})" for j in (rivals[0], i))
            raise MisfitError(
                f"{a} and {b} overlap along {key!r}, with labels that are not the same. Leave one "
                "out, trim it, or put them on one grid"
            )
    if rank[order[-1]]:
        _check_units(key, parts, [part.coords[key].attrs for part in parts])
    rising = {bool(runs[i][0] < runs[i][-1]) for i in order if len(runs[i]) > 1}
    ranks = [rank[distinct[spelling]] for spelling in spelt]
    return [rank[order[-1]] - r for r in ranks] if rising == {False} else ranks


def _meet(key: str, lower: np.ndarray, upper: np.ndarray) -> bool:
    """Whether one span of labels reaches another, but for rounding."""
    if lower[1] >= upper[0] or lower.dtype.kind != "f":
        return bool(lower[1] >= upper[0])
    return same_labels(key, xr.Variable("x", lower), xr.Variable("x", [lower[0], upper[0]]))


def _joined_labels(key: str, grid: Mapping[Index, Field], split: Sequence[str]) -> xr.Variable:
    """A coordinate of the whole. One that varies between the parts gains their dimensions."""
    first = grid[min(grid)]
    own = [dim for dim in split if dim in first.coords[key].dims]
    others = [dim for dim in split if dim not in own]
    for along in (own, *([*own, dim] for dim in others), split):
        axes = [first.dims.index(dim) for dim in along]
        chosen: dict[Index, Field] = {}
        for at, part in sorted(grid.items()):
            other = chosen.setdefault(tuple(at[axis] for axis in axes), part)
            if not same_labels(key, other.coords[key], part.coords[key]):
                break
        else:
            break
        if any(dim not in first.coords for dim in first.coords[key].dims if dim not in split):
            raise MisfitError(
                f"{key!r} differs between {other.source} and {part.source}. Put them on one grid"
            )

    def block(at: Index) -> xr.Variable:
        if len(at) < len(along):
            count = max(chosen)[len(at)] + 1
            return xr.Variable.concat([block((*at, i)) for i in range(count)], along[len(at)])
        part, labels = chosen[at], chosen[at].coords[key]
        gained = {dim: part.reader.shape[part.dims.index(dim)] for dim in along if dim not in own}
        return labels.set_dims({**gained, **labels.sizes}) if gained else labels

    whole = block(())
    attrs = agreed(part.coords[key].attrs for part in grid.values())
    encoding = joined_encoding(part.coords[key] for _, part in sorted(chosen.items()))
    return xr.Variable(whole.dims, whole.data, attrs, encoding)
