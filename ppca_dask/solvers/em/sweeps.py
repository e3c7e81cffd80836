"""One M-step and the E-step after it, in a single pass: by rows, by columns, or on moments.

All three give the same iterates. They differ in which sums travel between passes: d q² by
rows, n q² by columns, where no feature's q × q spread ever leaves its task.
"""

from dataclasses import dataclass, replace

import numpy as np

from ppca_dask.blocks.block import Block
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
from ppca_dask.solvers.em.state import Estimate, State
from ppca_dask.solvers.em.step import Piece, Step, Totals
from ppca_dask.solvers.spectral.tally import row_weights

Outcome = tuple[State, Totals, Uncertainty | None]


@dataclass(frozen=True)
class ByRows:
    """The M-step here; the E-step, and the sums for the next M-step, in the tasks."""

    source: Stream | Moments

    def __call__(self, step: Step) -> Outcome:
        pieces, terms, totals = step.apply(np.arange(len(step.problem.count)), step.state.carried)
        estimate, uncertainty = step.assemble(pieces)
        parameters = terms, step.state.next_latent_prior, step.common(totals)[0], step.problem.unit
        if isinstance(self.source, Moments):
            sums, latent = _expect_from_moments(self.source, *parameters)
        else:
            sums, latent = self.source.reduce("em", _expect_rows, parameters)
        return step.conclude(estimate, totals, latent, sums), totals, uncertainty

    def maximise(self, step: Step) -> tuple[Estimate, Uncertainty | None]:
        """The M-step alone."""
        return step.assemble(step.apply(np.arange(len(step.problem.count)), step.state.carried)[0])


@dataclass(frozen=True)
class ByColumns:
    """The M-step, and the sums for the E-step, in the tasks; the E-step here."""

    source: Stream

    def __call__(self, step: Step) -> Outcome:
        pieces, totals, sums, live = self.source.reduce("em", _maximise_columns, step)
        estimate, uncertainty = step.assemble(pieces)
        prior, divisor = step.state.next_latent_prior, step.common(totals)[0]
        weights = row_weights(self.source, live) / step.problem.unit
        moments, latent = expect(sums, weights, prior, divisor, step.state.dtype)
        return step.conclude(estimate, totals, latent, moments), totals, uncertainty

    def maximise(self, step: Step) -> tuple[Estimate, Uncertainty | None]:
        return step.assemble(self.source.reduce("em", _maximise_columns, step)[0])


Sweep = ByRows | ByColumns


def _expect_rows(
    block: Block, parameters: tuple[FeatureTerms, Gaussian, float, float]
) -> tuple[np.ndarray, LatentTotals]:
    terms, prior, divisor, unit = parameters
    mine = terms.of(block)
    sums = RowSums.of(block, mine)
    moments, latent = expect(sums, block.live_weights / unit, prior, divisor, terms.slope.dtype)
    by_column = column_sums(block, moments, len(prior.mean), mine.centre)
    return block.spread(by_column, len(terms.centre)), latent


def _maximise_columns(block: Block, step: Step) -> tuple[list[Piece], Totals, RowSums, np.ndarray]:
    moments, sums = step.state.carried, None
    if moments is not None:
        sums = column_sums(block, moments, step.q, block.pick(step.problem.centre))
    pieces, terms, totals = step.apply(block.columns, sums)
    return pieces, totals, RowSums.of(block, terms), block.live


def _expect_from_moments(
    moments: Moments, terms: FeatureTerms, prior: Gaussian, divisor: float, unit: float
) -> tuple[np.ndarray, LatentTotals]:
    """Complete, centred data: `E[z] = B (x − μ)`, so every sum follows from the scatter."""
    n, q = moments.rows.weight / unit, len(prior.mean)
    shared = RowSums(terms.quadratic.sum(axis=1, keepdims=True), terms.slope)
    natural = shared.with_prior(replace(prior, mean=np.zeros(q)), divisor)
    gain, covariance, log_det = packed.solve(natural.precision, natural.linear, invert=True)
    cross = gain @ moments.scatter / unit
    second = cross @ gain.T + n * packed.unpack(covariance[:, 0])
    evidence = (np.vdot(natural.linear, cross) - n * (log_det[0] + prior.log_det)) / 2
    sums = np.zeros((packed.size(q) + 2 * q, cross.shape[1]))
    sums[: -2 * q], sums[-q:] = packed.pack(second)[:, None], cross
    return sums, LatentTotals(n, np.zeros(q), second, evidence)
