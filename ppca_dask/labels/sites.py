"""Number two sets of variants by site, so that records of the same site have the same number."""

from collections.abc import Hashable, Iterator

import numpy as np
import pandas as pd

from ppca_dask.labels.layout import Grid
from ppca_dask.labels.plain import plain_labels

CONTIG, POSITION, ID = "variant_contig", "variant_position", "variant_id"

Sites = list[np.ndarray]
"""For the model and for the cohort: each variant's number, or −1 if its site is not known."""

_CONTIG_ALIASES = {"M": "MT", "XY": "X", "PAR1": "X", "PAR2": "X"}
_PLINK_CONTIGS = {"23": "X", "24": "Y", "25": "X", "26": "MT"}


def is_text(grid: Grid, name: Hashable) -> bool:
    return name in grid.coords and grid.coords[name].dtype.kind in "OSTU"


def keys(fitted: Grid, new: Grid) -> Iterator[tuple[str, Sites]]:
    """The names that both sides give their sites, the best first."""
    both, dim = (fitted, new), fitted.dims[0]
    if all(CONTIG in grid.coords and POSITION in grid.coords for grid in both):
        yield "contig, position", _places(fitted, new)
    for mine, theirs in ((dim, dim), (ID, ID), (ID, dim), (dim, ID)):
        if is_text(fitted, mine) and is_text(new, theirs):
            yield "ID", _numbered(fitted.coords[mine].values, new.coords[theirs].values)


def last_resort(fitted: Grid, new: Grid) -> Sites:
    """By any labels that are distinct, such as row numbers, or else by order."""
    for name in fitted.coords:
        labels = [grid.coords[name] for grid in (fitted, new) if name in new.coords]
        if labels and all(x.dtype.kind != "f" and x.to_index().is_unique for x in labels):
            return _numbered(*(x.values for x in labels))
    return [np.arange(fitted.size), np.arange(new.size)]


def texts(grid: Grid, name: str) -> tuple[np.ndarray, list[str]]:
    """A coordinate as codes into its few distinct labels. One that is absent is blank."""
    if name not in grid.coords:
        return np.zeros(grid.size, np.intp), [""]
    codes, labels = pd.factorize(np.asarray(grid.coords[name]))
    return codes % (len(labels) + 1), [*map(str, plain_labels(labels)), ""]


def _numbered(mine: np.ndarray, theirs: np.ndarray) -> Sites:
    codes, ids = pd.factorize(np.concatenate([plain_labels(mine), plain_labels(theirs)]))
    codes[np.isin(codes, np.flatnonzero(pd.Index(ids).isin(["", "."])))] = -1
    return np.split(codes, [len(mine)])


def _places(fitted: Grid, new: Grid) -> Sites:
    contigs = [texts(grid, CONTIG) for grid in (fitted, new)]
    names = [[name.upper().removeprefix("CHR") for name in labels] for _, labels in contigs]
    names = [[_CONTIG_ALIASES.get(name, name) for name in side] for side in names]
    # 23 is X in PLINK's files of people, and an autosome in cattle: it is X only if it stands
    # alone, with no X beside it and no 23 on the other side.
    for side, own, other in zip(names, map(set, names), [*map(set, names)][::-1], strict=True):
        codes = {
            c: name for c, name in _PLINK_CONTIGS.items() if c not in other and name not in own
        }
        side[:] = [codes.get(name, name) for name in side]
    numbers = pd.Index(names[0] + names[1]).unique()
    sites = []
    for grid, (code, _), side in zip((fitted, new), contigs, names, strict=True):
        position = np.nan_to_num(np.asarray(grid.coords[POSITION], np.float64), nan=-1)
        # PLINK puts a variant of unknown place at 0:0.
        unknown = (position < 0) | ((position == 0) & (np.array(side) == "0")[code])
        site = numbers.get_indexer(side)[code] << 40 | position.astype(np.int64)
        sites.append(np.where(unknown, -1, site))
    return sites
