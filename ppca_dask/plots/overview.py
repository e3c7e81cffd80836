"""A whole model on one page."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ppca_dask.inputs.scores import labelled
from ppca_dask.labels.dimensions import time_dimensions
from ppca_dask.plots.canvas import literal, new_figure
from ppca_dask.plots.components import Components, choose, patterns_of, titles, with_shares
from ppca_dask.plots.genome import draw_genome, is_genomic
from ppca_dask.plots.maps import draw_pattern
from ppca_dask.plots.scores import draw_series, score_scatter
from ppca_dask.plots.spectrum import scree
from ppca_dask.text import component_name, component_names

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from ppca_dask import PPCA, FactorAnalysis


def summary(
    model: PPCA | FactorAnalysis,
    scores: Any = None,
    components: Components = None,
    *,
    color: Any = None,
) -> Figure:
    """Draw the scree plot, the leading components and, if they are given, the scores.

    Parameters
    ----------
    model : PPCA or FactorAnalysis
        A fitted model.
    scores : array, optional
        The result of ``project``, which is drawn beside ``components_``. Scores from
        ``transform`` of a rotated model, or of factor analysis, are drawn beside ``loadings_``.
        Scores over time are drawn as series, and others as a scatter.
    components : int or sequence of int, optional
        How many to draw, or which, counting from 0. The default is the first three.
    color : optional
        Labels for the scatter, as in `score_scatter`.

    Returns
    -------
    matplotlib.figure.Figure
    """
    patterns = patterns_of(model)
    chosen = choose(patterns[0], components, default=3)
    names, headings = [component_name(each) for each in chosen], titles(model, chosen)
    if scores is not None:
        scores = labelled(scores).sel(component=chosen).compute()
        if component_names(scores) != names:
            patterns, names = patterns_of(model.loadings_), component_names(scores)
            shares = getattr(model, "rotated_variance_ratio_", None)
            headings = names if shares is None else with_shares(names, shares[chosen])
    with_series = scores is not None and (bool(time_dimensions(scores)) or len(chosen) < 2)
    with_scatter = scores is not None and not with_series

    widths = [8.0 if is_genomic(pattern) else 5.0 for pattern in patterns] + [4.5] * with_series
    side_width = 5.5 if with_scatter else 4.2
    figure = new_figure(side_width + sum(widths), max(2.7 * len(chosen), 4) + 0.4)
    figure.suptitle(
        f"{type(model).__name__}: {model.n_samples_:,} samples × "
        f"{model.n_features_fitted_:,} features"
    )
    halves = figure.add_gridspec(1, 2, width_ratios=[side_width, sum(widths)])
    side, body = figure.add_subfigure(halves[0]), figure.add_subfigure(halves[1])

    side_axes = side.subplots(1 + with_scatter, squeeze=False)[:, 0]
    scree(model, ax=side_axes[0])
    if with_scatter:
        score_scatter(scores, color, chosen[:2], ax=side_axes[1])

    grid = body.subplots(len(chosen), len(widths), width_ratios=widths, squeeze=False)
    for place, (row, title) in enumerate(zip(grid, headings, strict=True)):
        for ax, pattern in zip(row, patterns, strict=False):
            draw = draw_genome if is_genomic(pattern) else draw_pattern
            draw(ax, pattern.sel(component=chosen[place]))
            ax.set_title(f"{literal(pattern.name)}: {title}" if len(patterns) > 1 else title)
        if with_series:
            draw_series(row[-1], scores.isel(component=place))
            row[-1].set_title(f"{names[place]} scores")
    return figure
