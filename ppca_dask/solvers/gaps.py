"""The gap model: factor analysis under a prior, which needs only to predict well."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ppca_dask.blocks.block import Block
from ppca_dask.blocks.rounding import FLOAT64
from ppca_dask.engine.stream import Stream
from ppca_dask.maths.model import LatentModel
from ppca_dask.maths.noise import Diagonal
from ppca_dask.maths.scaling import Census, Scaling
from ppca_dask.solvers.checkpoint import Checkpoint
from ppca_dask.solvers.em import starts
from ppca_dask.solvers.em.climb import Climb
from ppca_dask.solvers.em.iteration import EMIterate
from ppca_dask.solvers.request import Request
from ppca_dask.solvers.spectral.tally import take_census, tally
from ppca_dask.solvers.view import viewed

HoldOut = Callable[[Block], Any]
"""Gives a block's entries to hide, as a dense or sparse array of booleans, or None."""


@dataclass(frozen=True)
class Choice:
    """What a rehearsal has settled."""

    rank: int | None = None
    start: LatentModel | None = None


@dataclass
class GapFitter:
    """Fits gap models on a stream whose census is known."""

    stream: Stream
    request: Request
    census: Census
    rank: int
    first: LatentModel
    cached: bool = True

    @property
    def few_gaps(self) -> bool:
        return self.census.gap_fraction < 0.01

    def components(self, q: int) -> int:
        return q + 4

    def fit(
        self,
        k: int,
        start: LatentModel | None = None,
        hold_out: HoldOut | None = None,
        tol: float | None = None,
        max_iter: int | None = None,
    ) -> LatentModel:
        stream, start = self.stream, start or self.first
        if hold_out:
            stream = viewed(stream, partial(_hidden, hold_out))
        request = replace(self.request, rank=k, noise=Diagonal(), prior=True, tol=tol or 0.02)
        request = replace(request, scaling=Scaling(np.ones(stream.width), "std"), solver="auto")
        request = replace(request, max_iter=max_iter or request.max_iter)
        census = take_census(
            stream.reduce("census", _tally, (stream.side, stream.width)), stream, request
        )
        k = max(1, min(k, census.n_samples - 1, census.n_features - 1))
        loadings = 0.01 * np.random.default_rng(0).normal(size=(k, stream.width))
        loadings[: start.q] = start.loadings[:k] * census.factor
        left = np.maximum(start.noise * census.factor**2, 0.01)
        state = starts._state(loadings.astype(FLOAT64), 0, left, float(left.mean()), request.noise)
        climb = Climb(stream, request, EMIterate(stream.side, census, state))
        climb._ascend(Checkpoint(None, request))
        return climb.finish().model()


Rehearsal = Callable[[GapFitter], Choice]


def _hidden(hold_out: HoldOut, block: Block) -> Block:
    return block.without(hold_out(block))


def _tally(block: Block, parameters: tuple[int, int]) -> Any:
    return tally(block, *parameters)
