"""Any field, regressed on scores."""

from collections.abc import Hashable
from functools import reduce
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from ppca_dask.engine.matrix import is_dask
from ppca_dask.inputs.arrays import values_of
from ppca_dask.inputs.samples import Samples
from ppca_dask.inputs.scores import labelled
from ppca_dask.inputs.suspicions import check_decoded
from ppca_dask.labels.attributes import truthful
from ppca_dask.labels.dimensions import time_dimensions
from ppca_dask.labels.layout import COMPONENT, coords_over
from ppca_dask.significance import runs
from ppca_dask.significance.red_noise import LEVELS, echoes
from ppca_dask.significance.series import in_series
from ppca_dask.storage.reader import unmasked
from ppca_dask.text import with_prefix

_FAN_IN = 4
_RUN, _CHUNK_BYTES = 256, 2**25  # short chunks are joined, or their sums would outweigh them
_LEAST_SHARED = 0.9  # of the labels in a common span: fewer agree only by accident


def regress(field: Any, scores: Any) -> xr.Dataset:
    """Regress each feature of a field on each component's scores, in one pass.

    Samples are matched by label, and those that either side lacks are left out. The result is
    lazy if the field or the scores are.

    Parameters
    ----------
    field : DataArray, DataFrame or array
        NaN means missing. An array without labels has its samples first, in the scores' order.
    scores : DataArray, Series, DataFrame or array
        The result of ``project`` or ``transform``, or any one index.

    Returns
    -------
    xarray.Dataset
        On (component, features...): `slope`, per unit of the score; `correlation`; and `p_value`,
        two-sided, against red noise of the feature's own persistence.

    Examples
    --------
    >>> index = np.random.default_rng(0).normal(size=100)
    >>> regress(np.outer(index, [2, -3]), index)["slope"].values.round(6)
    array([ 2., -3.])
    """
    scores, single = _labelled_scores(scores)
    field, scores = _aligned(*_labelled_field(field, scores))
    dims = scores.dims[:-1]
    y, x = (_flat(values_of(array), len(dims)) for array in (field, scores))
    if is_dask(x) or (np.isnan(x) == np.isnan(x[:, :1])).all():
        values = _regression(y, x)
    else:
        values = np.concatenate([_regression(y, column[:, None]) for column in x.T], axis=1)

    features = field.dims[len(dims) :]
    subject = field.attrs.get("long_name", field.name or "the field")
    units = {"units": field.attrs["units"]} if "units" in field.attrs else {}
    if units and (per := str(scores.attrs.get("units", "1"))) != "1":
        units = {"units": "1" if per == units["units"] else f"({units['units']})/({per})"}
    described = {
        "slope": {"long_name": f"regression of {subject}", **units},
        "correlation": {"long_name": f"correlation of {subject}", "units": "1"},
        "p_value": {"long_name": f"p-value of the correlation of {subject}", "units": "1"},
    }
    result = xr.Dataset(
        {
            name: ((COMPONENT, *features), values[at], attrs)
            for at, (name, attrs) in enumerate(described.items())
        },
        coords_over(field, features),
    ).assign_coords({COMPONENT: scores[COMPONENT].values})
    result = with_prefix(result, scores[COMPONENT].attrs.get("prefix", "PC"))
    return truthful(result.isel({COMPONENT: 0}, drop=single == "unnamed") if single else result)


def _labelled_scores(scores: Any) -> tuple[xr.DataArray, str]:
    """With a dimension of components, and whether it was added for a "named" or "unnamed" one."""
    if isinstance(scores, xr.DataArray):
        if COMPONENT in scores.dims:
            return labelled(scores), ""
        return labelled(scores.expand_dims(COMPONENT)), (
            "named" if COMPONENT in scores.coords else "unnamed"
        )
    if np.ndim(scores) != 1:
        return labelled(scores), ""
    column = scores.to_frame(0) if isinstance(scores, pd.Series) else np.reshape(scores, (-1, 1))
    return labelled(column), "unnamed"


def _labelled_field(field: Any, scores: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray]:
    """The field as a DataArray, and the scores with its names for their dimensions."""
    dims = scores.dims[:-1]
    if isinstance(field, xr.Dataset):
        field, *others = Samples.to_fit(field, None).arrays
        if others:
            raise ValueError(
                f"regress takes one variable, but the Dataset has {len(others) + 1}. Choose one, "
                f"as in field[{field.name!r}]."
            )
    elif isinstance(field, pd.DataFrame | pd.Series):
        field = xr.DataArray(field, dims=(dims[-1], "feature")[: field.ndim])
    elif not isinstance(field, xr.DataArray):
        data = field.toarray() if sparse.issparse(field) else field
        data = data if is_dask(data) else unmasked(np.asanyarray(data))
        features = [f"feature_{axis}" for axis in range(data.ndim - len(dims))]
        field = xr.DataArray(data, dims=(*dims, *(features if len(features) != 1 else ["feature"])))
        field = field.rename(None)
    check_decoded(field)
    if lacking := [dim for dim in dims if dim not in field.dims]:
        # Time goes by many names, and the rows of a bare array by none.
        times = [dim for dim in time_dimensions(field) if dim not in dims]
        if len(lacking) > 1 or len(times) != 1:
            raise ValueError(
                f"The scores lie along {dims}, but the field has the dimensions {field.dims}. "
                "Rename one of them, so that they share their samples."
            )
        scores = scores.reset_coords(drop=True).rename({lacking[0]: times[0]})
    if COMPONENT in field.dims:
        raise ValueError(f"The field has a dimension called {COMPONENT!r}. Rename it.")
    return field, scores


def _aligned(field: xr.DataArray, scores: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray]:
    """The samples that both have, first and in the order of time."""
    dims = scores.dims[:-1]
    for dim in dims:
        mine, theirs = field.indexes.get(dim), scores.indexes.get(dim)
        if mine is not None and theirs is not None and not mine.equals(theirs):
            places = _places(mine, theirs, dim)
            kept = np.flatnonzero(places >= 0)
            whole = slice(kept[0], kept[-1] + 1) if np.ptp(kept) < len(kept) else kept
            field, scores = field.isel({dim: whole}), scores.isel({dim: places[kept]})
        elif field.sizes[dim] != scores.sizes[dim]:
            raise ValueError(
                f"The field has {field.sizes[dim]} samples along {dim!r} and the scores have "
                f"{scores.sizes[dim]}, with no labels to match them by. Label both, or cut one."
            )
    # One order for both, from whichever labels there are.
    labels = {d: array[d].variable for array in (scores, field) for d in dims if d in array.indexes}
    field, scores = field.assign_coords(labels), scores.assign_coords(labels)
    return in_series(field, dims), in_series(scores, dims)


def _places(mine: pd.Index, theirs: pd.Index, dim: Hashable) -> np.ndarray:
    """Where each of the field's samples stands among the scores, or −1."""
    if not (mine.is_unique and theirs.is_unique):
        raise ValueError(
            f"Some labels of {dim!r} occur twice, so the field and the scores cannot be matched. "
            f"Drop them with drop_duplicates({dim!r})."
        )
    dated = [isinstance(index, pd.DatetimeIndex | xr.CFTimeIndex) for index in (mine, theirs)]
    if all(dated):
        # As text, dates compare whatever their calendar and type.
        mine, theirs = (pd.Index(index.strftime("%Y-%m-%d %H:%M:%S")) for index in (mine, theirs))
    places = theirs.get_indexer(mine)
    shared, possible = np.count_nonzero(places >= 0), 0
    if all(dated):
        start, end = max(mine.min(), theirs.min()), min(mine.max(), theirs.max())
        possible = min(np.sum((index >= start) & (index <= end)) for index in (mine, theirs))
    if shared < max(3, _LEAST_SHARED * possible):
        raise ValueError(
            f"The field and the scores share only {shared} labels along {dim!r}: the field's run "
            f"from {mine[0]} to {mine[-1]}, and the scores' from {theirs[0]} to {theirs[-1]}. "
            "Label the same samples alike: monthly means, say, with resample(time='MS').mean()."
        )
    return places


def _flat(values: Any, n_dims: int) -> Any:
    """With the samples on one axis. No chunks are merged for it."""
    shape = (prod(values.shape[:n_dims]), *values.shape[n_dims:])
    return values.reshape(shape, **({"merge_chunks": False} if is_dask(values) else {}))


def _regression(y: Any, x: Any) -> Any:
    """(3, q, features...)."""
    if not (is_dask(y) or is_dask(x)):
        return _finish(_summarise(y, design := _design(x))[None], x, _table(design))
    import dask.array as da

    x, q = da.asarray(x).rechunk(-1), x.shape[1]
    y = y if is_dask(y) else da.from_array(y, name=False)
    design = x.map_blocks(_design, chunks=(len(x), q + 1), meta=np.empty((0, 0)))
    table = design.map_blocks(_table, chunks=(q, len(LEVELS)), meta=np.empty((0, 0)))
    run = min(_RUN, _CHUNK_BYTES // (8 * prod(y.chunksize[1:])))
    if y.chunksize[0] < run // 2:
        y = y.rechunk({0: run // y.chunksize[0] * y.chunksize[0]})
    features, meta = tuple(range(3, 2 + y.ndim)), np.empty((0,) * (y.ndim + 1))
    sums = da.blockwise(
        lambda values, rows: _summarise(values, rows)[None],
        (0, 1, *features),
        *(y, (0, *features), design.rechunk({0: y.chunks[0]}), (0, 2)),
        new_axes={1: runs.height(q)},
        adjust_chunks={0: 1},
        concatenate=True,
        meta=meta,
    )
    while len(sums) > 1:
        sums = sums.rechunk({0: _FAN_IN})
        chunks = ((1,) * sums.numblocks[0], *sums.chunks[1:])
        sums = sums.map_blocks(_join, chunks=chunks, meta=meta)
    return da.blockwise(
        _finish,
        (-1, -2, *features),
        *(sums, (0, 1, *features), x, (-3, -2), table, (-2, -4)),
        new_axes={-1: 3},
        concatenate=True,
        meta=meta,
    )


def _design(x: np.ndarray) -> np.ndarray:
    """Each sample's place among those that have scores, or NaN, and its standardised scores."""
    missing = ~np.isfinite(x)
    if (missing != missing[:, :1]).any():
        raise ValueError("Some samples lack only some of their scores. Compute the scores first.")
    design, present = np.full((len(x), 1 + x.shape[1]), np.nan), ~missing[:, 0]
    if present.sum() < 3:
        raise ValueError(f"A regression needs 3 samples, but {present.sum()} have scores.")
    design[present, 0] = np.arange(present.sum())
    design[present, 1:] = (x[present] - x[present].mean(axis=0, dtype=float)) / _deviations(x)
    return design


def _deviations(x: np.ndarray) -> np.ndarray:
    deviations = np.std(x[np.isfinite(x[:, 0])], axis=0, dtype=np.float64)
    return np.where(deviations > 0, deviations, 1)


def _table(design: np.ndarray) -> np.ndarray:
    return echoes(design[~np.isnan(design[:, 0]), 1:])


def _summarise(y: Any, design: np.ndarray) -> np.ndarray:
    y = y.toarray() if hasattr(y, "toarray") else unmasked(y)
    sums = runs.summarise(y.reshape(len(y), prod(y.shape[1:])), design)
    return sums.reshape(len(sums), *y.shape[1:])


def _join(sums: np.ndarray) -> np.ndarray:
    return reduce(runs.join, sums)[None]


def _finish(sums: np.ndarray, x: np.ndarray, table: np.ndarray) -> np.ndarray:
    result = runs.finish(sums.reshape(sums.shape[1], -1), _deviations(x), table)
    return result.reshape(*result.shape[:2], *sums.shape[2:])
