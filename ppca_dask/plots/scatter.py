"""Samples in the plane of two components, alone or over a reference."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from ppca_dask.inputs.scores import labelled
from ppca_dask.labels.layout import COMPONENT, SECOND_COMPONENT
from ppca_dask.plots.canvas import axes_or_new, literal
from ppca_dask.plots.components import choose, titles
from ppca_dask.plots.groups import UNLABELLED, draw_legend, group_styles, labels_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LEVEL = 0.95
_PROJECTED = {"color": "white", "marker": "o"}


def score_scatter(
    scores: Any,
    color: Any = None,
    components: Sequence[int] = (0, 1),
    *,
    ax: Axes | None = None,
    reference: Any = None,
    covariance: Any = None,
) -> Axes:
    """Draw the samples in the plane of two components.

    Parameters
    ----------
    scores : array
        The result of ``transform`` or ``project``. Lazy scores are computed.
    color : str, Series, DataArray or array, optional
        The name of a coordinate of the scores, or a label for each sample. A Series or a
        DataArray is matched by sample name, in the reference too; a bare array labels the
        reference, if there is one. Text gets a legend, and numbers a colour bar.
    components : pair of int
        The horizontal and the vertical component, counting from 0.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.
    reference : array, optional
        The scores of the model's own samples. The others are drawn over them, outlined in black.
    covariance : array, optional
        From ``project(X, return_cov=True)`` or ``posterior``: each sample gets its 95% ellipse.

    Returns
    -------
    matplotlib.axes.Axes
    """
    sets = [labelled(each) for each in (reference, scores) if each is not None]
    chosen = choose(sets[-1], components, default=2)
    if len(chosen) != 2:
        raise ValueError(f"A scatter needs two components, got {chosen}.")
    points = [each.sel(component=chosen).values.reshape(-1, 2) for each in sets]
    labels = [pd.Series(np.full(len(each), np.nan)) for each in points]
    if color is not None:
        labels = labels_of([each.isel(component=0, drop=True) for each in sets], color)
    size = float(np.clip(15_000 / sum(map(len, points)), 1, 25))
    looks: list[dict[str, Any]] = [{"s": size, "linewidths": 0, "alpha": 0.8}]
    looks += [{"s": 1.5 * size, "linewidths": 0.6, "edgecolors": "black", "zorder": 3}]
    looks = [
        {**look, "rasterized": len(xy) > 5_000} for look, xy in zip(looks, points, strict=False)
    ]

    ax = axes_or_new(ax, 7, 5)
    named = [each for each in labels if each.notna().any()]
    title = named[0].name if named else None
    entries: dict[str, dict[str, Any]] = {}
    if named and all(each.dtype.kind in "iuf" for each in named):
        ax.figure.colorbar(_draw_numbers(ax, points, labels, looks), label=literal(title or ""))
        title = None
    else:
        entries = _draw_groups(ax, points, labels, looks)
    if reference is not None:
        entries["projected"] = {**_PROJECTED, "markeredgecolor": "black"}
    if covariance is not None:
        _draw_ellipses(ax, points[-1], _planar(covariance, sets[-1], chosen))
        entries[f"{LEVEL:.0%} ellipse"] = {"color": "0.25", "linestyle": "-", "linewidth": 0.6}
    if entries:
        draw_legend(ax, entries, title)
    across, up = titles(sets[-1].sel(component=chosen))
    ax.set(xlabel=across, ylabel=up)
    return ax


def _draw_groups(
    ax: Axes, points: list[np.ndarray], labels: list[pd.Series], looks: list[dict[str, Any]]
) -> dict[str, dict[str, Any]]:
    """Returns the legend's entries."""
    styles = group_styles(labels)
    entries: dict[str, dict[str, Any]] = {}
    if len(styles) == len(points) == 1:
        ax.scatter(points[0][:, 0], points[0][:, 1], **looks[0])
        return {}
    for over, (xy, each, look) in enumerate(zip(points, labels, looks, strict=True)):
        names = each.astype(str).where(each.notna(), UNLABELLED).to_numpy()
        for name, style in styles.items():
            if (members := names == name).any():
                bare = over and name == UNLABELLED
                ax.scatter(
                    xy[members, 0], xy[members, 1], **(_PROJECTED if bare else style), **look
                )
                entries |= {} if bare else {name: style}
    return entries if len(styles) > 1 else {"reference": styles[UNLABELLED]}


def _draw_numbers(
    ax: Axes, points: list[np.ndarray], labels: list[pd.Series], looks: list[dict[str, Any]]
) -> Any:
    from matplotlib import colormaps

    numbers = [each.to_numpy(float, na_value=np.nan) for each in labels]
    every = np.concatenate(numbers)
    scale: dict[str, Any] = {"vmin": np.nanmin(every), "vmax": np.nanmax(every)}
    scale |= {"cmap": colormaps["viridis"].with_extremes(bad="0.85"), "plotnonfinite": True}
    for xy, values, look in zip(points, numbers, looks, strict=True):
        drawn = ax.scatter(xy[:, 0], xy[:, 1], c=values, **scale, **look)
    return drawn


def _planar(covariance: Any, scores: xr.DataArray, chosen: list[int]) -> np.ndarray:
    """Each sample's covariance in the plane: (samples, 2, 2)."""
    if isinstance(covariance, xr.DataArray):
        covariance = covariance.reindex_like(scores).transpose(*scores.dims, SECOND_COMPONENT)
        covariance = covariance.sel({COMPONENT: chosen, SECOND_COMPONENT: chosen})
        return covariance.values.reshape(-1, 2, 2)
    if np.shape(covariance)[:-2] != scores.shape[:-1]:
        raise ValueError(
            f"covariance has the shape {np.shape(covariance)}, but the scores have {scores.shape}. "
            "Pass both results of project(X, return_cov=True)."
        )
    return np.asarray(covariance)[..., chosen, :][..., chosen].reshape(-1, 2, 2)


def _draw_ellipses(ax: Axes, centres: np.ndarray, covariances: np.ndarray) -> None:
    from matplotlib.collections import PolyCollection

    known = np.isfinite(covariances).all(axis=(1, 2)) & np.isfinite(centres).all(axis=1)
    variances, axes = np.linalg.eigh(covariances[known])
    angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
    circle = np.sqrt(-2 * np.log(1 - LEVEL)) * np.c_[np.cos(angles), np.sin(angles)]
    outlines = centres[known, None] + (circle * np.sqrt(variances.clip(0))[:, None]) @ axes.mT
    ellipses = PolyCollection(
        outlines,
        facecolors="none",
        edgecolors="0.25",
        linewidths=0.6,
        alpha=float(np.clip(3 / np.sqrt(len(centres)), 0.1, 0.9)),
        rasterized=len(centres) > 1_000,
        zorder=0.5,
    )
    # One sample that is hardly seen would otherwise shrink all the others to a dot.
    reach = np.ptp(outlines, axis=1)
    usual = (reach <= 3 * np.median(reach, axis=0)).all(axis=1) if known.any() else known[:0]
    ax.add_collection(ellipses, autolim=False)
    ax.update_datalim(outlines[usual].reshape(-1, 2))
    ax.autoscale_view()
