"""Entries to hide from a fit, shaped like the data's own gaps.

They follow from the seed, the shape and the gaps, and so not from the chunks.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np
from scipy import sparse

from ppca_dask.blocks.block import Block, as_slice
from ppca_dask.engine.stream import Stream
from ppca_dask.engine.tile import Tile

_ENTRIES, _ENTRY_BYTES = 2**21, 120
_FEWEST_ROWS, _MOST_ROWS = 16, 2048
_ENOUGH_ROWS = 512  # errors go together within a sample, so a coverage needs many samples
_THINNED, _THINNED_BYTES = 2**23, 128  # entries
_OFTEN_SEEN = 4096  # times: a feature's loadings are then hardly worse than from all the samples
_SLAB = 2**16
_SHORTEST_RUN = 8
_RUNS, _LONGEST_RUN = 16, 64
_STRETCH, _MOST_HIDDEN = 0.6, 1 / 3  # of the features, and of a run's entries
GOLDEN = (5**0.5 - 1) / 2  # steps that spread the stretches evenly
_PATTERNS = 8  # of scattered entries: samples that share one share their posterior's precision
_FEATURES = 512  # that are enough for those patterns to cover

Piece = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Row numbers, column numbers, and what stands there."""


@dataclass(frozen=True)
class HoldOut:
    """Some whole samples, in memory, and which of their entries a fit is not to see."""

    rows: np.ndarray
    """(k,), ascending, in runs of consecutive samples."""
    values: np.ndarray
    """(k, d), after the steps, with NaN in the real gaps."""
    hidden: np.ndarray
    """(k, d), true only where there is a value."""

    def slabs(self, height: int) -> list[np.ndarray]:
        """The places of the rows that hide anything, with those that hide the same together."""
        used = np.flatnonzero(self.hidden.any(axis=1))
        _, pattern = np.unique(self.hidden[used].argmax(axis=1), return_inverse=True)
        alike = [used[pattern == at] for at in range(min(pattern.max() + 1, _PATTERNS))]
        groups = alike if pattern.max() < _PATTERNS else [used]
        return [rows[top : top + height] for rows in groups for top in range(0, len(rows), height)]

    def seen_rows(self) -> Iterator[np.ndarray]:
        """The samples as a fit may see them, a few at a time."""
        count = min(1 + self.values.size // _SLAB, len(self.rows))
        hidden, values = (np.array_split(part, count) for part in (self.hidden, self.values))
        return map(np.where, hidden, repeat(np.nan), values)

    def amid(self, rows: np.ndarray, values: np.ndarray) -> "HoldOut":
        """With more samples, in which nothing is hidden."""
        hidden = np.zeros(values.shape, bool)
        hidden[np.searchsorted(rows, self.rows)] = self.hidden
        return HoldOut(rows, values, hidden)

    def hider(self, among: np.ndarray | None = None) -> "Hider":
        """For a matrix of all the rows, or of those that this is `among`."""
        used = self.hidden.any(axis=1)
        rows = self.rows if among is None else np.searchsorted(among, self.rows)
        return Hider(rows[used], np.packbits(self.hidden[used], axis=1))


@dataclass(frozen=True)
class Hider:
    """Finds a block's hidden entries. It travels to every task, so it holds only bits."""

    rows: np.ndarray
    bits: np.ndarray

    def __call__(self, block: Block) -> sparse.csr_array | None:
        _, mine, theirs = np.intersect1d(block.rows, self.rows, True, return_indices=True)
        if not (len(mine) and len(block.columns)):
            return None
        first, last = block.columns[[0, -1]] // 8
        flags = np.unpackbits(self.bits[theirs, first : last + 1], axis=1)
        flags = flags.view(bool)[:, as_slice(block.columns - 8 * first)]
        rows, columns = np.divmod(np.flatnonzero(flags), flags.shape[1])
        shape = block.n_rows, len(block.columns)
        return sparse.csr_array((np.ones(len(rows), bool), (mine[rows], columns)), shape)


def choose_rows(stream: Stream, rng: np.random.Generator) -> np.ndarray:
    """All the samples if they are few, and else runs of them from all over the data."""
    weights, (n, d) = stream.matrix.weights, stream.matrix.shape
    n = n if weights is None else int(np.count_nonzero(weights))
    affordable = int(stream.resources.client_memory / _ENTRY_BYTES / d)
    most = max(4, min(max(_ENTRIES // d, _FEWEST_ROWS), _MOST_ROWS, affordable))
    count = min(n, most, max(n // 3, _ENOUGH_ROWS))
    # Long enough for samples to have their neighbours in time.
    length = max(_run_length(count), min(count // 2, _SHORTEST_RUN))
    runs = rng.choice(-(-n // length), -(-count // length), replace=False)
    rows = (np.sort(runs)[:, None] * length + np.arange(length)).ravel()
    rows = rows[rows < n]
    return rows if weights is None else np.flatnonzero(weights)[rows]


def thinned_rows(stream: Stream, seen: float, rng: np.random.Generator) -> np.ndarray:
    """Samples from all over the data that can stand for it; or none, if that would take many.

    `seen` is the share of the samples in which the rarest feature is.
    """
    n, d = stream.matrix.shape
    count = int(min(_THINNED, stream.resources.client_memory / _THINNED_BYTES) / d)
    if stream.matrix.weights is not None or 4 * count > n or count * seen < _OFTEN_SEEN:
        return np.empty(0, int)
    return np.arange(count) * n // count + rng.integers(n // count, size=count)


def piece_of(part: Block | Tile, rows: np.ndarray) -> list[Piece]:
    """What a block or a tile holds of these rows."""
    found, mine, _ = np.intersect1d(part.rows, rows, True, return_indices=True)
    values: Any = part.dense(mine) if isinstance(part, Block) else part.values[mine]
    return [(found, part.columns, values.toarray() if sparse.issparse(values) else values)]


def assemble(pieces: list[Piece], rows: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows that hold anything, and their values."""
    values = np.full((len(rows), width), np.nan)
    while pieces:
        found, columns, part = pieces.pop()
        values[np.ix_(np.searchsorted(rows, found), columns)] = part
    live = ~np.isnan(values).all(axis=1)
    return (rows, values) if live.all() else (rows[live], values[live])


def borrowed_gaps(values: np.ndarray, rng: np.random.Generator, lag: int = 0) -> np.ndarray:
    """Entries to hide, in samples that are like those which have gaps.

    A minority that has all the gaps may be unlike the rest, as a poorer instrument's samples are.
    So they lend to each other, unless their gaps are too alike for that, as a cohort's are.
    """
    gaps, hidden = np.isnan(values), _lent(values, rng, lag)
    gappy = (gaps & ~gaps.all(axis=0)).any(axis=1)
    if _FEWEST_ROWS <= gappy.sum() < len(values) / 2:
        own = _lent(values[gappy], rng, lag)
        if 10 * own.sum() >= hidden.sum():
            hidden[~gappy], hidden[gappy] = False, own
    return hidden


def _lent(values: np.ndarray, rng: np.random.Generator, lag: int) -> np.ndarray:
    """The entries that go when each run of samples bears part of the gaps of another run.

    Whole runs are moved so that a gap keeps its length in time, as well as its shape in space.
    A run takes them over a stretch of neighbouring features: taking all would leave it much
    emptier than real samples are, and its errors larger. With a `lag`, gaps that recur, as in
    winter, do not fall on their own kind.
    """
    gaps, count, length = np.isnan(values), len(values), _run_length(len(values))
    order = rng.permutation(-(-count // length))
    lender = np.empty_like(order)
    lender[order] = np.roll(order, 1)
    run, place = np.divmod(np.arange(count), length)
    hidden = gaps[(lender[run] * length + place + lag) % count] & ~gaps
    seen = np.cumsum(~gaps.all(axis=0))
    stretch = min(_STRETCH, _MOST_HIDDEN * np.sum(~gaps) / max(hidden.sum(), 1))
    for number, start in enumerate(rng.random() + GOLDEN * np.arange(len(order))):
        hidden[number * length : (number + 1) * length] &= (seen / seen[-1] + start) % 1 < stretch
    return _sparing(hidden, gaps)


def scattered_gaps(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """An eighth of the entries, for data that has too few gaps to lend."""
    gaps = np.isnan(values)
    patterns = min(_PATTERNS, int(np.sum(~gaps.all(axis=0))))
    order = rng.permutation(gaps.shape[1])
    group = np.empty_like(order)
    group[order] = np.cumsum(~gaps.all(axis=0)[order]) % patterns
    turn = rng.permutation(len(values)) % min(patterns, -(-_FEATURES * patterns // len(order)))
    return _sparing((group == turn[:, None]) & ~gaps, gaps)


def _sparing(hidden: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Without the samples that would be left with nothing."""
    hidden[(hidden | gaps).all(axis=1)] = False
    return hidden


def _run_length(count: int) -> int:
    return int(np.clip(count // _RUNS, 1, _LONGEST_RUN))
