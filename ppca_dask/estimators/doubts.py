"""What a user must be told about a fit that has ended."""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np
import pandas as pd

from ppca_dask.engine.matrix import ROWS
from ppca_dask.filling.strays import Stray
from ppca_dask.filling.validation import Validation
from ppca_dask.preprocessing.data import Data
from ppca_dask.solvers.request import Report

_NO_GAIN = 0.99  # of the feature means' error: chance alone takes a fill a little under it


def doubts(
    report: Report, validation: Validation | None, stray: Stray | None, data: Data
) -> Iterator[Warning]:
    if not report.converged:
        from sklearn.exceptions import ConvergenceWarning

        yield ConvergenceWarning(
            f"The {report.solver} solver did not converge in {len(report.objective)} iterations: "
            f"its residual is {report.residual:.1e}. Raise max_iter, or fit fewer components."
        )
    if stray:
        yield UserWarning(
            f"The data holds the stray value {stray.value:g} at {_position(stray, data)}, where "
            f"that feature's other values run from {stray.low:.4g} to {stray.high:.4g}. It "
            "distorts the fit and the fills. If it means missing, replace it with NaN."
        )
    if validation and validation.rmse > _NO_GAIN * validation.baseline_rmse:
        yield UserWarning(
            f"Filling does no better than the feature means: on held-out entries its RMSE is "
            f"{validation.rmse:.4g}, and theirs is {validation.baseline_rmse:.4g}. The features "
            "may have little in common; or look for stray values, and for skewed ones that need "
            "preprocess=[Log()]."
        )


def _position(stray: Stray, data: Data) -> str:
    """By label where there are labels, and else as an index into the array."""
    samples, column, number = data.samples, stray.column, 0
    while column >= (grid := samples.layout.grids[number]).size:
        column, number = column - grid.size, number + 1
    field = samples.matrix.fields[number]
    places = (
        *np.unravel_index(stray.row, field.shape(ROWS)),
        *np.unravel_index(column, grid.shape),
    )
    index = [int(places[at]) for at in np.argsort((*field.sample_axes, *field.feature_axes))]
    if isinstance(data.x, pd.DataFrame):
        return f"row {data.x.index[index[0]]}, column {data.x.columns[index[1]]}"
    if not samples.arrays:
        return f"row {index[0]}, column {grid.columns[column]}" if grid.columns else str(index)
    array = samples.arrays[number]
    labels = (
        f"{dim}={_label(array.get_index(dim), at)}"
        for dim, at in zip(array.dims, index, strict=True)
    )
    return ", ".join(labels) + f" of {array.name}" * (samples.layout.kind != "dataarray")


def _label(labels: Sequence[Hashable], at: int) -> str:
    return f"{labels[at]:g}" if isinstance(labels[at], float | np.floating) else str(labels[at])
