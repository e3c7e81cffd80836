"""Loadings along the genome."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from ppca_dask.plots.canvas import literal, new_figure
from ppca_dask.plots.components import Components, choose, patterns_of, titles

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# A contig shorter than this share of the genome has no room for its name.
SHORTEST_NAMED_CONTIG = 0.015


def genome_loadings(source: Any, components: Components = None) -> Figure:
    """Draw each variant's entry in each component, against its place in the genome.

    A narrow peak shows a component that follows one region, and not ancestry.

    Parameters
    ----------
    source : fitted model or DataArray
        A model of genotypes stands for its ``components_``. An array needs the coordinates
        ``variant_contig`` and ``variant_position``.
    components : int or sequence of int, optional
        How many to draw, or which, counting from 0. The default is the first four.

    Returns
    -------
    matplotlib.figure.Figure
    """
    pattern = patterns_of(source)[0]
    if not is_genomic(pattern):
        raise ValueError(
            "Loadings along the genome need the coordinates 'variant_contig' and "
            f"'variant_position', as VCF Zarr gives them; got {list(pattern.coords)}."
        )
    chosen = choose(pattern, components, default=4)
    figure = new_figure(11, 0.6 + 1.8 * len(chosen))
    axes = figure.subplots(len(chosen), sharex=True, squeeze=False)[:, 0]
    for ax, component, title in zip(axes, chosen, titles(source, chosen), strict=True):
        draw_genome(ax, pattern.sel(component=component))
        ax.set_ylabel(title)
        ax.label_outer()
    return figure


def is_genomic(pattern: xr.DataArray) -> bool:
    return {"variant_contig", "variant_position"} <= set(pattern.coords)


def draw_genome(ax: Axes, pattern: xr.DataArray) -> None:
    """Draw one component, with the contigs end to end in their order of appearance."""
    contig, names = pd.factorize(pattern["variant_contig"].values)
    position = pattern["variant_position"].values.astype(np.int64)
    extent = pd.Series(position).groupby(contig).agg(["min", "max"])
    first = extent["min"].to_numpy()
    lengths = extent["max"].to_numpy() - first + 1
    starts = np.cumsum(lengths) - lengths
    x = starts[contig] + position - first[contig]
    for parity, colour in enumerate(("#1f4e79", "#7fb2dd")):
        shown = contig % 2 == parity
        ax.plot(x[shown], pattern.values[shown], ".", markersize=2, color=colour, rasterized=True)
    named = lengths >= SHORTEST_NAMED_CONTIG * lengths.sum()
    labels = [literal(name).removeprefix("chr") for name in names[named]]
    ax.set_xticks((starts + lengths / 2)[named], labels, fontsize="x-small")
    ax.margins(x=0.005)
    ax.set_xlabel("Contig")
