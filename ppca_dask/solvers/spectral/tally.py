"""The column statistics that ride along with a solver's first pass."""

from typing import Any

import numpy as np

from ppca_dask.blocks.block import Block, as_slice
from ppca_dask.engine.matrix import ROWS
from ppca_dask.maths.moments import ColumnStats
from ppca_dask.maths.scaling import Census, Scaling
from ppca_dask.solvers.request import Request

Pieces = list[tuple[np.ndarray, np.ndarray]]
"""Column numbers, each beside an array whose last axis covers them."""


def tally(block: Block, side: int, width: int) -> tuple[Any, Any]:
    """One strip's part of the census, in a form that the engine can merge."""
    if side == ROWS:
        return int(block.live.sum()), ColumnStats.of(block, width)
    # Booleans add as `or`: a sample counts if any strip holds something of it.
    return block.live, [(block.columns, np.stack([block.count, block.mean, block.squares]))]


def take_census(merged: tuple[Any, Any], side: int, width: int, request: Request) -> Census:
    live, stats = merged
    if side != ROWS:
        live, stats = int(live.sum()), ColumnStats(*join(stats, width))
    return request.accept(Census.take(live, stats, request.fitting_scale))


def own_factor(block: Block, scaling: Scaling) -> np.ndarray:
    """D for a block's columns, from its own statistics: exact for a column strip."""
    return scaling.part(block.columns).factor(ColumnStats.of(block))


def row_excess(block: Block, factor: np.ndarray) -> np.ndarray:
    """The dual of `Census.excess`: what to take off the diagonal of a strip's Gram matrix."""
    shares = block.mask.gap_shares()
    return block.squares_times(factor**2) * shares if shares.any() else np.zeros(len(block.rows))


def join(pieces: Pieces, width: int) -> np.ndarray:
    whole = np.zeros((len(pieces[0][1]), width))
    while pieces:
        columns, piece = pieces.pop()
        whole[:, as_slice(columns)] = piece
    return whole
