"""The lazy subsets of ``--select`` and ``--slice``."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from ppca_dask.cli.id_lists import people
from ppca_dask.cli.values import LabelFile
from ppca_dask.labels.dimensions import sample_dimensions
from ppca_dask.labels.geography import ROUNDING, east_of, longitudes
from ppca_dask.labels.plain import plain_labels
from ppca_dask.labels.times import Times

Data = TypeVar("Data", xr.DataArray, xr.Dataset)

Selections = Sequence[tuple[str, slice | list[str]]]

_TRUTH = {"true": True, "false": False, "1": True, "0": False}


def subset(
    data: Data,
    labels: Selections,
    positions: Sequence[tuple[str, slice]],
    excluded: Selections = (),
    months: Sequence[int] | None = None,
) -> Data:
    """Keep part of the data, in the store's own order."""
    for name, wanted in labels:
        flag, coordinate = _coordinate(data, "--select", name)
        data = _keep(data, coordinate.dims[0], _matches(coordinate, wanted, flag), flag)
    for name, wanted in excluded:
        flag, coordinate = _coordinate(data, "--exclude", name)
        kept = np.delete(np.arange(coordinate.size), _matches(coordinate, wanted, flag))
        data = _keep(data, coordinate.dims[0], kept, flag)
    if months:
        data = _in_months(data, months)
    for dim, span in positions:
        if dim not in data.dims:
            raise ValueError(f"--slice needs a dimension among {list(data.dims)}, got {dim!r}.")
        data = _keep(data, dim, np.arange(data.sizes[dim])[span], f"--slice {dim}")
    return data


def _coordinate(data: Data, flag: str, name: str) -> tuple[str, xr.DataArray]:
    allowed = [key for key, coordinate in data.coords.items() if coordinate.ndim == 1]
    if name not in allowed:
        raise ValueError(
            f"{flag} needs a coordinate along one dimension, got {name!r}. Choose among "
            f"{allowed}, or select by position with --slice."
        )
    return f"{flag} {name}", data[name]


def _in_months(data: Data, months: Sequence[int]) -> Data:
    array = data if isinstance(data, xr.DataArray) else max(data.values(), key=np.ndim)
    dim = sample_dimensions([array], None)[0]
    times = Times.of(array, {dim: array.sizes[dim]})
    if not (times and times.dated):
        raise ValueError(f"--months needs dates, and {dim!r} has none. Use --select or --slice.")
    cause = f"Keeping the months {', '.join(map(str, months))}, for --months or for the model,"
    return _keep(data, dim, np.flatnonzero(np.isin(times.part("month"), months)), cause)


def _keep(data: Data, dim: object, positions: np.ndarray, flag: str) -> Data:
    if not positions.size:
        raise ValueError(f"{flag} leaves nothing of the {data.sizes[dim]:,} entries along {dim!r}.")
    steps = np.unique(np.diff(positions))
    if len(steps) == 1 and steps[0] > 0:
        # A slice keeps the store's chunks, where a list of positions makes Dask regroup them.
        return data.isel({dim: slice(int(positions[0]), int(positions[-1]) + 1, int(steps[0]))})
    return data.isel({dim: positions})


def _matches(coordinate: xr.DataArray, wanted: slice | list[str], flag: str) -> np.ndarray:
    """The positions of the wanted labels, in increasing order."""
    index = coordinate.variable.to_index()
    try:
        if isinstance(index, pd.DatetimeIndex | xr.CFTimeIndex):
            found = _dates(index, wanted)
        elif longitudes({coordinate.name: coordinate}):
            found = _meridians(coordinate.values.astype(np.float64), wanted)
        elif isinstance(wanted, slice):
            found = _between(plain_labels(coordinate.values), wanted)
        else:
            return _listed(coordinate, wanted, flag)
        if not found.size:
            raise ValueError("that range leaves nothing (the lower end comes first)")
        return found
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"{flag}: {error}. Its labels run from {index[0]} to {index[-1]}."
        ) from error


def _dates(index: pd.Index, wanted: slice | list[str]) -> np.ndarray:
    """A partial date, such as 1990 or 1990-06, stands for its whole period."""
    order = index.argsort()
    spans = [wanted] if isinstance(wanted, slice) else [slice(date, date) for date in wanted]
    for date in (end for span in spans for end in (span.start, span.stop) if end):
        # pandas would guess whether 01/02/2000 is in January or in February.
        if not re.match(r"-?\d{4}", date):
            raise ValueError(f"write {date!r} with the year first, as in 2000-12-31")
    found = [order[index[order].slice_indexer(span.start, span.stop)] for span in spans]
    for span, positions in zip(spans, found, strict=True):
        if not positions.size and span is not wanted:
            raise ValueError(f"the store has nothing in {span.start}")
    return np.unique(np.concatenate(found))


def _meridians(labels: np.ndarray, wanted: slice | list[str]) -> np.ndarray:
    """A range runs eastward, and -80 is 280, whichever of them the store uses."""
    if not isinstance(wanted, slice):
        found = [np.flatnonzero(abs(east_of(labels, float(text))) < ROUNDING) for text in wanted]
        if absent := [text for text, at in zip(wanted, found, strict=True) if not at.size]:
            raise ValueError(f"the store has nothing at {absent[0]}")
        return np.unique(np.concatenate(found))
    low, high = np.nanmin(labels), np.nanmax(labels)
    west, east = float(wanted.start or low), float(wanted.stop or high)
    if not (wanted.start and wanted.stop):
        if any(not low <= end <= high and (end - low) % 360 < high - low for end in (west, east)):
            raise ValueError("give both ends, since the store numbers its longitudes otherwise")
        return np.flatnonzero((labels > west - ROUNDING) & (labels < east + ROUNDING))
    width = east - west if east >= west else (east - west) % 360
    return np.flatnonzero((labels - west + ROUNDING) % 360 <= width + 2 * ROUNDING)


def _between(labels: np.ndarray, span: slice) -> np.ndarray:
    is_text = labels.dtype.kind == "O"
    codes = np.arange(len(labels))
    if is_text:
        codes, texts = pd.factorize(labels)
        if (whole := f"{span.start}:{span.stop}") in set(texts):
            raise ValueError(f"{whole!r} is both a range and a label: give labels in an @FILE")
        labels = np.fromiter(map(_natural, texts), object)
    inside = np.ones(labels.shape, bool)
    for end, compare in ((span.start, np.greater_equal), (span.stop, np.less_equal)):
        if end is not None:
            bound = np.fromiter([_natural(end)], object) if is_text else _like(labels, [end])
            inside &= compare(labels, bound)
    return np.flatnonzero(inside[codes])


def _natural(text: str) -> tuple[Any, ...]:
    """A key that orders digits as numbers, so that chr9 lies between chr1 and chr22."""
    return tuple(int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", text)))


def _listed(coordinate: xr.DataArray, texts: list[str], flag: str) -> np.ndarray:
    if isinstance(texts, LabelFile) and "sample_id" in coordinate.coords:
        labels, wanted = people(coordinate, texts)
    else:
        plain = plain_labels(coordinate.values)
        labels, wanted = pd.Index(plain), pd.Index(_like(plain, texts))
    if len(absent := wanted[~wanted.isin(labels)]):
        problem = f"{len(absent)} of the labels are not in the store, such as {str(absent[0])!r}"
        if os.path.isfile(texts[0]):
            raise ValueError(f"{problem}. For the labels in that file, write @{texts[0]}")
        if flag.startswith("--select"):
            raise ValueError(problem)
        # One list of those to leave out serves many cohorts.
        warnings.warn(f"{flag}: {problem}.", stacklevel=1)
    return np.flatnonzero(labels.isin(wanted))


def _like(labels: np.ndarray, texts: list[str]) -> np.ndarray:
    """Text as the labels' type: a float32 latitude of 34.01 is not the float64 one."""
    match labels.dtype.kind:
        case "f":
            return np.array(texts, labels.dtype)
        case "i" | "u":
            return np.array([_exact(text) for text in texts], object)
        case "b":
            if unknown := [text for text in texts if text.lower() not in _TRUTH]:
                raise ValueError(f"{unknown[0]!r} is neither true nor false")
            return np.array([_TRUTH[text.lower()] for text in texts])
        case "m":
            if bare := [text for text in texts if not re.search(r"[^\d.+-]", text)]:
                raise ValueError(f"{bare[0]!r} needs a unit, as in 6h or 2D")
            return pd.to_timedelta(texts).to_numpy()
    return np.array(texts, object)


def _exact(text: str) -> int | float:
    """As floats, long ids would equal their neighbours."""
    return int(Decimal(text)) if float(text).is_integer() else float(text)
