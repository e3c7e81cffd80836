"""Scores that a user hands back to a model."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from scipy import sparse

from ppca_dask.engine.reader import Reader
from ppca_dask.io.arrays import unlabelled, values_of
from ppca_dask.io.layout import COMPONENT, SAMPLE, Layout, coords_over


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
            values = unlabelled(z)
            values = values.toarray() if sparse.issparse(values) else values
            values = values.lazy() if isinstance(values, Reader) else values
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
