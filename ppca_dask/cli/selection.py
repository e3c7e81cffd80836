"""The lazy subsets of ``--select`` and ``--slice``."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import pandas as pd
import xarray as xr

Data = TypeVar("Data", xr.DataArray, xr.Dataset)


def subset(
    data: Data,
    labels: Sequence[tuple[str, slice | list[str]]],
    positions: Sequence[tuple[str, slice]],
) -> Data:
    """Keep part of the data, in the store's own order."""
    for name, wanted in labels:
        allowed = [key for key, coordinate in data.coords.items() if coordinate.ndim == 1]
        if name not in allowed:
            raise ValueError(
                f"--select needs a coordinate along one dimension, got {name!r}. Choose among "
                f"{allowed}, or select by position with --slice."
            )
        data = _keep(data, data[name].dims[0], _matches(data[name], wanted), f"--select {name}")
    for dim, span in positions:
        if dim not in data.dims:
            raise ValueError(f"--slice needs a dimension among {list(data.dims)}, got {dim!r}.")
        data = _keep(data, dim, np.arange(data.sizes[dim])[span], f"--slice {dim}")
    return data


def _keep(data: Data, dim: object, positions: np.ndarray, flag: str) -> Data:
    if not positions.size:
        raise ValueError(f"{flag} leaves nothing of the {data.sizes[dim]:,} entries along {dim!r}.")
    steps = np.unique(np.diff(positions))
    if len(steps) == 1 and steps[0] > 0:
        # A slice keeps the store's chunks, where a list of positions makes Dask regroup them.
        return data.isel({dim: slice(int(positions[0]), int(positions[-1]) + 1, int(steps[0]))})
    return data.isel({dim: positions})


def _matches(coordinate: xr.DataArray, wanted: slice | list[str]) -> np.ndarray:
    """The positions of the wanted labels, in increasing order."""
    index = coordinate.variable.to_index()
    try:
        if isinstance(index, pd.DatetimeIndex | xr.CFTimeIndex):
            return _dates(index, wanted)
        if isinstance(wanted, slice):
            return _between(coordinate.values, wanted)
        return _listed(coordinate.values, wanted)
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"--select {coordinate.name}: {error}. Its labels run from {index[0]} to {index[-1]}."
        ) from error


def _dates(index: pd.Index, wanted: slice | list[str]) -> np.ndarray:
    """A partial date, such as 1990 or 1990-06, stands for its whole period."""
    order = index.argsort()
    spans = [wanted] if isinstance(wanted, slice) else [slice(date, date) for date in wanted]
    found = [order[index[order].slice_indexer(span.start, span.stop)] for span in spans]
    for span, positions in zip(spans, found, strict=True):
        if not positions.size and span is not wanted:
            raise ValueError(f"the store has nothing in {span.start}")
    return np.unique(np.concatenate(found))


def _between(labels: np.ndarray, span: slice) -> np.ndarray:
    inside = np.ones(labels.shape, bool)
    if span.start is not None:
        inside &= labels >= _like(labels, [span.start])
    if span.stop is not None:
        inside &= labels <= _like(labels, [span.stop])
    return np.flatnonzero(inside)


def _listed(labels: np.ndarray, texts: list[str]) -> np.ndarray:
    wanted = pd.Index(_like(labels, texts))
    absent = np.array(texts)[~wanted.isin(labels)].tolist()
    if absent:
        raise ValueError(f"{len(absent)} of the labels are not in the store, such as {absent[0]!r}")
    return np.flatnonzero(pd.Index(labels).isin(wanted))


def _like(labels: np.ndarray, texts: list[str]) -> np.ndarray:
    """Text as the labels' type: a float32 latitude of 34.01 is not the float64 one."""
    kind = labels.dtype.kind
    return np.array(texts, dtype=labels.dtype if kind == "f" else float if kind in "iu" else object)
