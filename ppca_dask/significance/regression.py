"""Any field, regressed on scores."""

from collections.abc import Hashable
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from ppca_dask.engine.matrix import is_dask
from ppca_dask.engine.resources import local_threads
from ppca_dask.inputs.arrays import values_of
from ppca_dask.inputs.samples import Samples
from ppca_dask.inputs.scores import labelled
from ppca_dask.inputs.suspicions import check_decoded
from ppca_dask.labels.attributes import truthful
from ppca_dask.labels.dimensions import sample_dimensions, time_dimensions
from ppca_dask.labels.layout import COMPONENT, coords_over
from ppca_dask.significance import runs
from ppca_dask.significance.series import in_series
from ppca_dask.storage.reader import unmasked
from ppca_dask.text import with_prefix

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
    scores = scores if hasattr(scores, "shape") else np.asarray(scores)
    single = COMPONENT not in scores.dims if hasattr(scores, "dims") else len(scores.shape) == 1
    numbered = COMPONENT in getattr(scores, "coords", ())
    field, scores = _aligned(*_labelled_field(field, _labelled_scores(scores)))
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
    return truthful(result.isel({COMPONENT: 0}, drop=not numbered) if single else result)


def _labelled_scores(scores: Any) -> xr.DataArray:
    """With a dimension of components, even for a single index."""
    if isinstance(scores, xr.DataArray):
        return labelled(scores if COMPONENT in scores.dims else scores.expand_dims(COMPONENT))
    if isinstance(scores, pd.Series):
        return labelled(scores.to_frame(0))
    return labelled(scores[:, None] if len(scores.shape) == 1 else scores)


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
        bare = lacking[0] not in scores.indexes and field.ndim > 1
        found = sample_dimensions([field], None) if bare else time_dimensions(field)
        times = [dim for dim in found if dim not in dims]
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
    times = time_dimensions(field, dims) + time_dimensions(scores, dims)
    labels = {
        d: array[d].variable for array in (scores, field) for d in times if d in array.indexes
    }
    field, scores = field.assign_coords(labels), scores.assign_coords(labels)
    field = in_series(field, dims)
    return field, in_series(scores, dims).transpose(*field.dims[: len(dims)], ...)


def _places(mine: pd.Index, theirs: pd.Index, dim: Hashable) -> np.ndarray:
    """Where each of the field's samples stands among the scores, or −1."""
    if not (mine.is_unique and theirs.is_unique):
        raise ValueError(
            f"Some labels of {dim!r} occur twice, so the field and the scores cannot be matched. "
            f"Drop them with drop_duplicates({dim!r})."
        )
    dated = [isinstance(index, pd.DatetimeIndex | xr.CFTimeIndex) for index in (mine, theirs)]
    if all(dated) and any(index.dtype.kind != "M" for index in (mine, theirs)):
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
    if not is_dask(values):
        return values.reshape(shape)
    from ppca_dask.engine.dask_internals import classic

    return classic(values).reshape(shape, merge_chunks=False)


def _regression(y: Any, x: Any) -> Any:
    """(3, q, features...)."""
    if is_dask(y) or is_dask(x):
        from ppca_dask.significance.lazy import regression

        return regression(y, x)
    design = runs.design_of(x)
    return runs.finish(runs.summarise(y, design, local_threads()), x, runs.echoes_of(design))
