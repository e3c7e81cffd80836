"""What a step may know of the data besides its values."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppca_dask.engine.matrix import COLUMNS, ROWS
from ppca_dask.engine.resources import find_resources
from ppca_dask.engine.stream import Stream
from ppca_dask.engine.tile import Change, Steps
from ppca_dask.inputs.samples import Samples
from ppca_dask.labels.times import Times, frame_index
from ppca_dask.labels.weights import over_features


@dataclass(frozen=True)
class Data:
    samples: Samples
    x: Any
    """As the user gave it."""
    features: np.ndarray | None = None
    """Each column's place in a learnt table, if the data has its features in another order."""
    weights: np.ndarray | None = None
    memory_limit: Any = None
    earlier: tuple[Change, ...] = ()
    """What the steps before this one do."""

    @property
    def n_rows(self) -> int:
        return self.samples.matrix.shape[0]

    @property
    def width(self) -> int:
        return self.samples.matrix.shape[1]

    @property
    def whole_rows(self) -> bool:
        """Whether no chunk cuts a row, so that no tile need either."""
        matrix = self.samples.matrix
        cuts = (
            len(sizes) - 1
            for field in matrix.fields
            if field.lazy
            for sizes in field.chunks(COLUMNS)
        )
        return not matrix.lazy or (len(matrix.fields) == 1 and not any(cuts))

    def stream(self, steps: Steps) -> Stream:
        """For passes of its own over new data."""
        matrix = replace(self.samples.matrix, steps=steps)
        if not matrix.sizes_known:
            raise ValueError(
                "The samples' totals need chunks of known size, which a boolean filter has lost. "
                "Call compute_chunk_sizes() on the array."
            )
        matrix.check_limits()
        return Stream(matrix, find_resources(self.memory_limit, matrix.lazy), False)

    def per_feature(self, values: Any, what: str) -> np.ndarray:
        return over_features(values, self.samples.layout, what)

    def any_times(self) -> Times | None:
        samples, dims = self.samples, self.samples.layout.sample_dims
        if samples.arrays:
            sizes = dict(zip(dims, samples.matrix.fields[0].shape(ROWS), strict=True))
            return Times.of(samples.arrays[0], sizes)
        index = frame_index(self.x, dims[0])
        return None if index is None else Times.of_index(index)

    def times(self, step: object) -> Times:
        found, dims = self.any_times(), self.samples.layout.sample_dims
        if found is None:
            raise ValueError(
                f"{type(step).__name__} needs each sample's time, but the data has no time axis: "
                f"its samples lie along {dims}, with no dates. Pass a DataArray with a time "
                "coordinate, or a DataFrame with a DatetimeIndex."
            )
        if found.values.isna().any():
            raise ValueError(
                f"{type(step).__name__} needs each sample's time, but {found.name!r} is missing "
                f"for {found.values.isna().sum()} of them. Drop those samples."
            )
        return found
