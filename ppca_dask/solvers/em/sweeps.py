"""One M-step and the E-step after it, in a single pass: by rows, by columns, or on moments.

All three give the same iterates. They differ in which sums travel between passes: d q² by
rows, n q² by columns, where no feature's q × q spread ever leaves its task.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppca_dask.blocks.block import Block, as_slice
from ppca_dask.engine.stream import Stream
from ppca_dask.maths import packed
from ppca_dask.maths.model import Uncertainty
from ppca_dask.maths.moments import Moments
from ppca_dask.maths.posterior import (
    FeatureTerms,
    Gaussian,
    LatentTotals,
    RowSums,
    column_sums,
    expect,
)
from ppca_dask.maths.prediction import Predictor
from ppca_dask.solvers.em.state import Estimate, State
from ppca_dask.solvers.em.step import Step, Totals
from ppca_dask.solvers.spectral.tally import row_weights

Outcome = tuple[State, Totals]


@dataclass(frozen=True)
class ByRows:
    """The M-step here; the E-step, and the sums for the next M-step, in the tasks."""

    source: Stream | Moments

    def __call__(self, step: Step) -> Outcome:
        pieces, terms, totals = step.apply(np.arange(len(step.problem.count)), step.state.carried)
        estimate, _ = step.assemble(pieces)
        parameters = terms, step.state.next_latent_prior, step.common(totals)[0], step.problem.unit
        if isinstance(self.source, Moments):
            sums, latent = _expect_from_moments(self.source, *parameters)
        elif step.problem.shared:
            given = terms, step.state.next_latent_prior, totals.penalty, step.problem.unit
            sums, latent = self.source.reduce("em", _residual_rows, given)
            sums = sums.astype(step.state.dtype, copy=False)
        else:
            sums, latent = self.source.reduce(
                "em", _expect_rows, (*parameters, step.problem.complete)
            )
        return step.conclude(estimate, totals, latent, sums), totals

    def maximise(self, step: Step) -> tuple[Estimate, Uncertainty | None]:
        """The M-step alone."""
        return step.assemble(step.apply(np.arange(len(step.problem.count)), step.state.carried)[0])


@dataclass(frozen=True)
class ByColumns:
    """The M-step, and the sums for the E-step, in the tasks; the E-step here."""

    source: Stream

    def __call__(self, step: Step) -> Outcome:
        pieces, totals, sums, live = self.source.reduce("em", _maximise_columns, step)
        estimate, _ = step.assemble(pieces)
        prior, divisor = step.state.next_latent_prior, step.common(totals)[0]
        weights = row_weights(self.source, live) / step.problem.unit
        if step.problem.shared:
            posteriors, latent = sums.solve(weights, prior, totals.penalty)
            moments = posteriors.mean.astype(step.state.dtype)
        else:
            dtype, lean = step.state.dtype, step.problem.complete
            moments, latent = expect(sums, weights, prior, divisor, dtype, lean)
        return step.conclude(estimate, totals, latent, moments), totals

    def maximise(self, step: Step) -> tuple[Estimate, Uncertainty | None]:
        return step.assemble(self.source.reduce("em", _maximise_columns, step))


Sweep = ByRows | ByColumns


def _expect_rows(
    block: Block, parameters: tuple[FeatureTerms, Gaussian, float, float, bool]
) -> tuple[np.ndarray, LatentTotals]:
    terms, prior, divisor, unit, complete = parameters
    mine, weights, lean = (
        terms.of(block),
        block.live_weights / unit,
        complete or block.mask.complete,
    )
    sums = RowSums.of(block, mine)
    moments, latent = expect(sums, weights, prior, divisor, terms.slope.dtype, lean)
    by_column = column_sums(block, moments, len(prior.mean), mine.centre)
    if lean and not complete:  # As a strip is that lies within one cohort.
        second = packed.pack(latent.second)[:, None]
        second = np.broadcast_to(second, (len(second), len(block.columns)))
        by_column = np.vstack([second, by_column], dtype=by_column.dtype, casting="same_kind")
    return block.spread(by_column, len(terms.centre)), latent


def _residual_rows(
    block: Block, parameters: tuple[Predictor, Gaussian, np.ndarray, float]
) -> tuple[np.ndarray, LatentTotals]:
    predictor, prior, penalty, unit = parameters
    mine = predictor.part(block)
    posteriors, latent = mine.clues(block).solve(block.live_weights / unit, prior, penalty)
    return block.spread(mine.residual(block, posteriors.mean).sums(), len(predictor.mean)), latent


def _maximise_columns(block: Block, step: Step) -> Any:
    moments, sums, shared = step.state.carried, None, step.problem.shared
    if moments is not None and shared:
        before = step.predictor(block.columns, step.state.estimate.used[as_slice(block.columns)])
        sums = before.residual(block, moments).sums()
    elif moments is not None:
        sums = column_sums(block, moments, step.q, block.pick(step.problem.centre))
    pieces, terms, totals = step.apply(block.columns, sums)
    if step.last:
        return pieces
    return pieces, totals, terms.clues(block) if shared else RowSums.of(block, terms), block.live


def _expect_from_moments(
    moments: Moments, terms: FeatureTerms, prior: Gaussian, divisor: float, unit: float
) -> tuple[np.ndarray, LatentTotals]:
    """Complete, centred data: `E[z] = B (x − μ)`, so every sum follows from the scatter."""
    n, q = moments.rows.weight / unit, len(prior.mean)
    shared = RowSums(terms.quadratic, terms.slope)
    natural = shared.with_prior(replace(prior, mean=np.zeros(q)), divisor)
    gain, covariance, log_det = packed.solve(natural.precision, natural.linear, invert=True)
    cross = gain @ moments.scatter / unit
    second = cross @ gain.T + n * packed.unpack(covariance[:, 0])
    evidence = (np.vdot(natural.linear, cross) - n * (log_det[0] + prior.log_det)) / 2
    return cross, LatentTotals(n, np.zeros(q), second, evidence)
