"""The column statistics that ride along with a solver's first pass."""

from typing import Any

import numpy as np

from ppca_dask.blocks.block import Block, as_slice
from ppca_dask.engine.matrix import ROWS
from ppca_dask.engine.stream import Stream
from ppca_dask.maths.moments import ColumnStats, RowStats
from ppca_dask.maths.scaling import Census, Scaling
from ppca_dask.solvers.planning.budget import make_way
from ppca_dask.solvers.planning.costs import census_cost
from ppca_dask.solvers.request import Request

Pieces = list[tuple[np.ndarray, np.ndarray]]
"""Column numbers, each beside an array whose last axis covers them."""


def tally(block: Block, side: int, width: int) -> tuple[Any, ...]:
    """One strip's part of the census, in a form that the engine can merge."""
    if side == ROWS:
        return RowStats.of(block.live_weights, block.n_entries), ColumnStats.of(block, width)
    # Booleans add as `or`: a sample counts if any strip holds something of it.
    stats = np.stack([block.count, block.mean, block.squares])
    return block.live, block.n_entries, [(block.columns, stats)]


def take_census(merged: tuple[Any, ...], stream: Stream, request: Request) -> Census:
    return request.accept(Census.take(*statistics(merged, stream), request.fitting_scale))


def count_only(stream: Stream, request: Request) -> Census:
    """The census of row strips, with as many of them in flight as so light a pass allows."""
    schedule = stream.schedule
    make_way(stream, census_cost, 1)
    rows, stats = recount(stream)
    stream.follow(schedule)
    return request.accept(Census.take(rows, stats, request.fitting_scale))


def recount(stream: Stream) -> tuple[RowStats, ColumnStats]:
    """A pass for the statistics alone."""
    return statistics(stream.reduce("census", _tally, (stream.side, stream.width)), stream)


def _tally(block: Block, parameters: tuple[int, int]) -> tuple[Any, ...]:
    return tally(block, *parameters)


def statistics(merged: tuple[Any, ...], stream: Stream) -> tuple[RowStats, ColumnStats]:
    if stream.side == ROWS:
        return merged
    live, entries, pieces = merged
    return RowStats.of(row_weights(stream, live), entries), ColumnStats(*join(pieces, stream.width))


def row_weights(stream: Stream, live: np.ndarray) -> np.ndarray:
    """For the rows of a column strip: their weights, or zero where no strip holds anything."""
    weights = stream.matrix.weights
    return live if weights is None else live * weights[weights > 0]


def own_factor(block: Block, scaling: Scaling) -> np.ndarray:
    """D for a block's columns, from its own statistics: exact for a column strip."""
    rows = RowStats.of(block.live_weights, block.n_entries)
    return scaling.part(block.columns).factor(rows, ColumnStats.of(block))


def join(pieces: Pieces, width: int, dtype: Any = np.float64) -> np.ndarray:
    whole = np.zeros((len(pieces[0][1]), width), dtype)
    while pieces:
        columns, piece = pieces.pop()
        whole[:, as_slice(columns)] = piece
    return whole
