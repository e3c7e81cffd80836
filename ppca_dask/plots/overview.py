"""A whole model on one page."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ppca_dask.inputs.scores import labelled
from ppca_dask.labels.dimensions import time_dimensions
from ppca_dask.plots.canvas import new_figure
from ppca_dask.plots.components import Components, choose, patterns_of, with_shares
from ppca_dask.plots.genome import Genome, is_genomic
from ppca_dask.plots.maps import Panel
from ppca_dask.plots.scatter import score_scatter
from ppca_dask.plots.series import draw_series
from ppca_dask.plots.spectrum import scree
from ppca_dask.text import component_names

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from ppca_dask.estimators.plain import PPCA, FactorAnalysis

_MOST_BLOCKS = 3  # rows that are added for components that follow a linkage block


def summary(
    model: PPCA | FactorAnalysis,
    scores: Any = None,
    components: Components = None,
    *,
    color: Any = None,
    reference: Any = None,
    covariance: Any = None,
    projection: Any = None,
    coastlines: bool | str = False,
    n_effective: Any = None,
) -> Figure:
    """Draw the scree plot, the leading components and, if they are given, the scores.

    Parameters
    ----------
    model : PPCA or FactorAnalysis
        A fitted model.
    scores : array, optional
        The result of ``project``, which is drawn beside the principal axes. Scores from
        ``transform`` of a rotated model, or of factor analysis, are drawn beside ``loadings_``.
        Scores over time are drawn as series, and others as a scatter.
    components : int or sequence of int, optional
        How many to draw, or which, counting from 0. The default is the first three and, for
        genotypes, those that most clearly follow a linkage block.
    color, reference, covariance : optional
        For the scatter, as in `score_scatter`.
    projection, coastlines : optional
        For the maps, as in `component_maps`.
    n_effective : optional
        For the error bars, as in `scree`. By default it is estimated from the scores.

    Returns
    -------
    matplotlib.figure.Figure
    """
    patterns = patterns_of(model)
    if scores is not None:
        scores = with_shares(labelled(scores).compute(), model)
    chosen = choose(patterns[0] if scores is None else scores, components, default=3)
    names = component_names(patterns[0].sel(component=chosen))
    if scores is not None and component_names(scores.sel(component=chosen)) != names:
        patterns = [with_shares(each, model) for each in patterns_of(model.loadings_)]
    over_time = scores is not None and reference is None and bool(time_dimensions(scores))
    with_series = over_time or (scores is not None and len(chosen) < 2)
    with_scatter = scores is not None and not with_series

    genome = Genome.of(patterns[0]) if is_genomic(patterns[0]) else None
    if genome and components is None:
        chosen += sorted([at for at in genome.with_blocks() if at not in chosen][:_MOST_BLOCKS])
    panels = [] if genome else Panel.table(patterns, chosen)
    views = [] if genome else [panel.projection(projection, coastlines) for panel in panels[0]]
    sizes = [(8.0, 2.1)] if genome else list(map(Panel.size, panels[0], views))
    rows, widths = len(chosen) + bool(genome), [width for width, _ in sizes] + [4.5] * with_series
    side_width = 7.5 if with_scatter else 4.2
    height = max(rows * max(height for _, height in sizes), 8 if with_scatter else 4)
    figure = new_figure(side_width + sum(widths), height + 0.4)
    figure.suptitle(
        f"{type(model).__name__}: {model.n_samples_:,} samples × "
        f"{model.n_features_fitted_:,} features"
    )
    halves = figure.add_gridspec(1, 2, width_ratios=[side_width, sum(widths)])
    side, body = figure.add_subfigure(halves[0]), figure.add_subfigure(halves[1])

    side_axes = side.subplots(
        1 + with_scatter, squeeze=False, height_ratios=[2, 3][: 1 + with_scatter]
    )
    own = scores if over_time and n_effective is None else None
    scree(model, ax=side_axes[0, 0], scores=own, n_effective=n_effective)
    if with_scatter:
        score_scatter(
            scores,
            color,
            chosen[:2],
            ax=side_axes[1, 0],
            reference=reference,
            covariance=covariance,
        )

    grid = body.add_gridspec(rows, len(widths), width_ratios=widths)
    for row, component in enumerate(chosen):
        if genome:
            genome.draw(body.add_subplot(grid[row, 0]), component)
        for column, panel in enumerate(panels[row] if panels else ()):
            panel.draw(body.add_subplot(grid[row, column], projection=views[column]), coastlines)
        if with_series:
            ax, series = body.add_subplot(grid[row, -1]), scores.sel(component=component)
            draw_series(ax, series)
            ax.set_title(f"{component_names(series)[0]} scores")
    if genome:
        genome.draw_blocks(body.add_subplot(grid[-1, 0]))
    return figure
