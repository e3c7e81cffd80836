"""Match one experiment's genes to another's, by name."""

import pandas as pd

from ppca_dask.labels.layout import Grid
from ppca_dask.labels.pairing import Pairing
from ppca_dask.labels.plain import plain_labels
from ppca_dask.labels.sites import is_text
from ppca_dask.labels.variants import LEAST_OVERLAP


def has_genes(grid: Grid) -> bool:
    """Whether its one dimension is AnnData's `var`, with names."""
    dim = str(grid.dims[0]) if len(grid.dims) == 1 else ""
    return dim.split("_")[-1] == "var" and is_text(grid, dim)


def match_genes(fitted: Grid, new: Grid) -> Pairing:
    """Genes that the model lacks are ignored, and those that the data lacks are gaps."""
    known, given = _numbered_names(fitted), _numbered_names(new)
    index = known.get_indexer(given)
    found = int((index >= 0).sum())
    objection = (
        f"The data has {f'only {found:,}' if found else 'none'} of the model's genes: it has names "
        f"such as {given[0][0]!r}, against {known[0][0]!r}. Name the genes in the same way."
    )
    # A small panel is no mistake, but the few names that two species or two schemes share are.
    enough = found >= LEAST_OVERLAP * min(len(known), len(given))
    return Pairing(index, objection="" if enough else objection)


def _numbered_names(grid: Grid) -> pd.MultiIndex:
    """Symbols repeat in 10x's files, where the k-th of a name is always the same gene."""
    names = pd.Series(plain_labels(grid.coords[grid.dims[0]].values))
    return pd.MultiIndex.from_arrays([names, names.groupby(names).cumcount()])
