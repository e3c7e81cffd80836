"""Scores that a user hands back: to a model, to a plot or to a file."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from ppca_dask.engine.matrix import is_dask
from ppca_dask.inputs.arrays import unlabelled, values_of
from ppca_dask.labels.frames import is_frame, named_components, to_pandas
from ppca_dask.labels.layout import COMPONENT, SAMPLE, Layout, coords_over
from ppca_dask.labels.rows import prefix_of, row_names
from ppca_dask.storage.reader import Reader
from ppca_dask.text import with_prefix


@dataclass(frozen=True)
class Scores:
    """`values` is (samples..., k), for the k `components` of a model."""

    values: Any
    components: np.ndarray
    dims: tuple[Hashable, ...]
    coords: Mapping[Any, Any]

    @classmethod
    def of(cls, z: Any, q: int, layout: Layout) -> "Scores":
        components = np.arange(q)
        coords: Mapping[Any, Any] = {}
        if isinstance(z, xr.DataArray):
            if COMPONENT in z.coords and COMPONENT not in z.dims:
                z = z.expand_dims(COMPONENT)
            if COMPONENT in z.dims:
                z = z.transpose(..., COMPONENT)
                components = z[COMPONENT].values if COMPONENT in z.coords else components
            values, dims = values_of(z), z.dims[:-1]
            coords = coords_over(z, dims)
        else:
            values, named = unlabelled(z), named_components(z)
            components = components if named is None else named[0]
            values = values.toarray() if sparse.issparse(values) else values
            if isinstance(values, Reader):
                from ppca_dask.engine.stored import lazy

                values = lazy(values)
            dims = layout.sample_dims
            if len(dims) != values.ndim - 1:
                names = (*(f"{SAMPLE}_{axis}" for axis in range(values.ndim - 2)), SAMPLE)
                dims = tuple(map(layout.free_name, names))
        if values.shape[-1:] != components.shape or not np.isin(components, range(q)).all():
            raise ValueError(
                f"The scores have the shape {values.shape}, but their last axis must hold the "
                f"model's {q} components, or be labelled {COMPONENT!r} with some of 0 to {q - 1}."
            )
        return cls(values, components.astype(np.intp), dims, coords)


def labelled(scores: Any) -> xr.DataArray:
    """Scores of any type as a (*samples, component) array whose components are numbered."""
    if is_frame(scores):
        frame = to_pandas(scores)
        scores = _labelled_rows(frame.to_numpy(), frame.index)
        if named := named_components(frame):
            prefix = frame.attrs.get("prefix", named[1])
            scores = with_prefix(scores.assign_coords({COMPONENT: named[0]}), prefix)
    elif not isinstance(scores, xr.DataArray):
        if (scores.ndim if is_dask(scores) else np.ndim(scores)) != 2:
            raise ValueError(
                f"Expected scores of shape (samples, components), but received {scores!r:.60}. "
                "Pass the result of transform or project."
            )
        scores = with_prefix(_labelled_rows(scores, row_names(scores)), prefix_of(scores))
    if COMPONENT in scores.coords and COMPONENT not in scores.dims:
        scores = scores.expand_dims(COMPONENT)
    if COMPONENT not in scores.dims or scores.ndim < 2:
        raise ValueError(
            f"Scores have sample dimensions and {COMPONENT!r}, but these have {scores.dims}. "
            "Pass the result of transform or project."
        )
    return scores.assign_coords({COMPONENT: scores[COMPONENT]}).transpose(..., COMPONENT)


def _labelled_rows(values: Any, names: pd.Index | None) -> xr.DataArray:
    if is_dask(values) and np.isnan(values.shape).any():
        # A view is a new Dask array, so the caller's keeps its unknown sizes.
        values = values.view().compute_chunk_sizes()
    dim = SAMPLE if names is None or names.name is None else names.name
    return xr.DataArray(values, None if names is None else {dim: names}, (dim, COMPONENT))
