"""The scree plot."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ppca_dask.plots.canvas import axes_or_new

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ppca_dask import PPCA, FactorAnalysis


def scree(model: PPCA | FactorAnalysis, *, ax: Axes | None = None) -> Axes:
    """Draw the eigenvalues, with North's sampling errors and the noise floor.

    Components whose error bars overlap may be mixtures of one another.

    Parameters
    ----------
    model : PPCA or FactorAnalysis
        A fitted model. Factor analysis has no single noise variance, so it gets no floor.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    errors = model.eigenvalue_errors()
    ax = axes_or_new(ax, 5.5, 4)
    numbers = np.arange(1, len(errors) + 1)
    ax.errorbar(
        numbers,
        model.explained_variance_,
        yerr=errors,
        marker="o",
        markersize=4,
        linewidth=1,
        capsize=3,
        label="eigenvalue ± sampling error",
    )
    if isinstance(model.noise_variance_, float):
        ax.axhline(model.noise_variance_, color="0.4", linestyle="--", label="noise variance")
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.set(
        xlabel="Principal component",
        ylabel="Variance",
        yscale="log",
        xlim=(0.5, len(numbers) + 0.5),
    )
    ax.legend(frameon=False)
    return ax
