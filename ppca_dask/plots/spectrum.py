"""The scree plot."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ppca_dask.inputs.scores import labelled
from ppca_dask.plots.canvas import axes_or_new
from ppca_dask.significance.series import independence

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ppca_dask.estimators.plain import PPCA, FactorAnalysis


def scree(
    model: PPCA | FactorAnalysis,
    *,
    ax: Axes | None = None,
    scores: Any = None,
    n_effective: Any = None,
) -> Axes:
    """Draw the eigenvalues, their sampling errors, and the largest that noise alone would give.

    Components whose error bars overlap may be mixtures of one another.

    Parameters
    ----------
    model : PPCA or FactorAnalysis
        A fitted model. Factor analysis has no single noise variance, so it gets no noise line.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.
    scores : array, optional
        The result of ``project``. The error bars then allow for its autocorrelation.
    n_effective : float or array, optional
        Instead, the number of independent samples: one for all the components, or one for each.

    Returns
    -------
    matplotlib.axes.Axes
    """
    variances, errors = map(
        np.array, (model.explained_variance_, model.eigenvalue_errors(n_effective))
    )
    label = "eigenvalue ± sampling error"
    if n_effective is None and scores is not None:
        scores = labelled(scores).compute()
        parts = independence(scores)
        # Components without scores of their own, as after a rotation, take the most cautious.
        worth = np.full(len(errors), parts.min())
        if "prefix" not in scores["component"].attrs:
            worth[scores["component"].values] = parts
        errors = errors / np.sqrt(worth)
    elif n_effective is None:
        label += ",\nif samples are independent"
    ax = axes_or_new(ax, 5.5, 4)
    from matplotlib.ticker import LogLocator, NullFormatter

    numbers = np.arange(1, len(errors) + 1)
    style: dict[str, Any] = {"marker": "o", "markersize": 4, "linewidth": 1, "capsize": 3}
    ax.errorbar(numbers, variances, yerr=errors, label=label, **style)
    if isinstance(model.noise_variance_, float):
        # The upper edge of the Marchenko–Pastur law.
        edge = (
            model.noise_variance_ * (1 + np.sqrt(model.n_features_fitted_ / model.n_samples_)) ** 2
        )
        ax.axhline(edge, color="0.4", linestyle="--", label="largest from noise alone")
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.set(
        xlabel="Principal component",
        ylabel="Variance",
        yscale="log",
        xlim=(0.5, len(numbers) + 0.5),
    )
    low, high = ax.get_ylim()
    if high < 300 * low:
        # Within a few decades, plain numbers read better than powers of ten.
        steps = (1, 2, 5) if high > 5 * low else range(1, 10)
        ax.yaxis.set(major_locator=LogLocator(subs=steps), minor_formatter=NullFormatter())
        ax.yaxis.set_major_formatter("{x:g}")
    ax.legend(frameon=False, fontsize="small")
    return ax
