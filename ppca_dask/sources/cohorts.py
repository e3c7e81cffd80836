"""Several files of genotypes as one: every sample of any, by every variant of any."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ppca_dask.labels.layout import Grid
from ppca_dask.labels.variants import pair_variants
from ppca_dask.sources.bed import ByVariants
from ppca_dask.storage.calls import Calls
from ppca_dask.storage.chunk_grid import box_shape
from ppca_dask.storage.reader import Box, Positions, Reader, read_calls_at, read_positions


@dataclass(frozen=True)
class Cohort:
    """Diploid dosages, samples × variants, and a table of labels for each."""

    name: str
    reader: Reader
    samples: pd.DataFrame
    variants: pd.DataFrame


@dataclass(frozen=True)
class _Placed:
    """Where each of a reader's rows and columns goes, and which columns count the other allele."""

    reader: Reader
    rows: Positions
    columns: Positions
    swapped: np.ndarray


class MergedReader(ByVariants):
    """With gaps wherever no part lies."""

    def __init__(self, parts: list[_Placed], shape: tuple[int, int]) -> None:
        self._parts, self.shape = parts, shape
        self.packed = all(part.reader.packed for part in parts)

    def read(self, box: Box) -> np.ndarray:
        if self.packed:
            return super().read(box)
        out = np.full(box_shape(box), np.nan, self.dtype, "F")
        for reader, source, target, swapped in self._shares(box):
            values = read_positions(reader, source)
            values[:, swapped] = 2 - values[:, swapped]
            out[np.ix_(*target)] = values
        return out

    def read_calls(self, box: Box) -> Calls:
        out = Calls.missing(*box_shape(box))
        for reader, source, target, swapped in self._shares(box):
            calls = read_calls_at(reader, *source)
            calls.swap(swapped)
            out.put(*target, calls)  # type: ignore[call-arg]
        return out

    def _shares(self, box: Box) -> Iterator[tuple[Reader, Any, Any, np.ndarray]]:
        """For each part in the box: its own positions, theirs in the box, and the swapped ones."""
        for part in self._parts:
            source, target = zip(*map(_within, (part.rows, part.columns), box), strict=True)
            if all(map(len, source)):
                yield part.reader, source, target, np.isin(source[1], part.swapped)


def _within(places: Positions, part: slice) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(places, range):
        inside = np.arange(max(places.start, part.start), min(places.stop, part.stop))
        return inside - places.start, inside - part.start
    own = np.flatnonzero((places >= part.start) & (places < part.stop))
    return own, places[own] - part.start


def merged(cohorts: list[Cohort]) -> Cohort:
    """Samples are told apart by their IDs, and variants by their site and alleles."""
    if len(cohorts) == 1:
        return cohorts[0]
    samples, rows = _all_samples([cohort.samples for cohort in cohorts])
    variants, columns, swapped = _all_variants([cohort.variants for cohort in cohorts])
    for a, b in combinations(range(len(cohorts)), 2):
        sites = columns[a][np.isin(columns[a], columns[b], kind="table")]
        if len(sites) and len(people := np.intersect1d(rows[a], rows[b])):
            raise ValueError(
                f"{cohorts[a].name} and {cohorts[b].name} both hold the calls of "
                f"{len(people):,} sample(s), such as {samples['sample_id'][people[0]]}, at "
                f"{len(sites):,} variant(s). Leave them out of one, or if they are different "
                "people, rename them with `plink2 --update-ids`."
            )
    readers = [cohort.reader for cohort in cohorts]
    parts = list(map(_Placed, readers, map(_brief, rows), map(_brief, columns), swapped))
    reader = MergedReader(parts, (len(samples), len(variants)))
    return Cohort(cohorts[0].name, reader, samples, variants)


def _all_samples(tables: list[pd.DataFrame]) -> tuple[pd.DataFrame, list[np.ndarray]]:
    """As in PLINK, a file without families is of family 0. Repeated IDs pair in their order."""
    if all(table.equals(tables[0]) for table in tables):
        return tables[0], [np.arange(len(tables[0]))] * len(tables)
    every = pd.concat(tables, keys=range(len(tables)), names=["file", None]).fillna("0")
    ids = list(every)
    repeat = every.groupby(["file", *ids]).cumcount()
    places = every.groupby([*ids, repeat], sort=False).ngroup().to_numpy()
    distinct = every.iloc[np.unique(places, return_index=True)[1]].reset_index(drop=True)
    return distinct, np.split(places, np.cumsum([len(table) for table in tables[:-1]]))


def _all_variants(
    tables: list[pd.DataFrame],
) -> tuple[pd.DataFrame, list[np.ndarray], list[np.ndarray]]:
    """Each counts the allele that its first file does."""
    every, places = tables[0].reset_index(drop=True), [np.arange(len(tables[0]))]
    swaps = [np.empty(0, int)]
    for table in tables[1:]:
        # Only records at the same position can pair, which spares a join of chromosomes the work.
        near = np.flatnonzero(every["variant_position"].isin(table["variant_position"]))
        place, swapped = np.full(len(table), -1), np.zeros(len(table), bool)
        if len(near):
            place, swapped = pair_variants(_grid(every.iloc[near]), _grid(table))
        new = place < 0
        place[~new], place[new] = near[place[~new]], len(every) + np.arange(new.sum())
        _learn_alleles(every, table[~new], place[~new], swapped[~new])
        every = pd.concat([every, table[new]], ignore_index=True)
        places.append(place)
        swaps.append(np.flatnonzero(swapped))
    return every, places, swaps


def _learn_alleles(
    every: pd.DataFrame, table: pd.DataFrame, places: np.ndarray, swapped: np.ndarray
) -> None:
    """PLINK cannot name an allele that nobody in a file carries, but a later file may."""
    names = ["variant_ref", "variant_alt"]
    theirs = np.where(swapped[:, None], table[names[::-1]], table[names])
    mine = every.loc[places, names]
    every.loc[places, names] = np.where(mine.isin(["0", "."]), theirs, mine)


def _grid(variants: pd.DataFrame) -> Grid:
    labels = {key: ("variants", column.to_numpy()) for key, column in variants.items()}
    return Grid((len(variants),), ("variants",), xr.Coordinates(labels))


def _brief(places: np.ndarray) -> Positions:
    """Every task carries its reader, so a run of places is kept as a range."""
    run = range(places[0], places[0] + len(places))
    return run if np.array_equal(places, run) else places
