"""One iteration of EM, in pieces that can run wherever the data's chunks put them."""

from dataclasses import dataclass
from math import isqrt
from typing import Any

import numpy as np

from ppca_dask.blocks.block import as_slice
from ppca_dask.maths import packed
from ppca_dask.maths.model import Uncertainty
from ppca_dask.maths.moments import Summed
from ppca_dask.maths.posterior import FeatureTerms, Gaussian, LatentTotals
from ppca_dask.maths.prediction import Predictor
from ppca_dask.maths.regression import Regression, Spread, regress, regress_shared
from ppca_dask.maths.subspace import reciprocal
from ppca_dask.solvers.em.state import Estimate, Parameters, Problem, State

_ROUNDING = {4: 1e-6, 8: 1e-12}  # of the sums that the objective is the difference of
_SHARING_ERROR = 1e-3  # nats an entry


@dataclass(frozen=True)
class Totals(Summed):
    """Sums over features, from which the shared parameters and the objective follow."""

    residual: float
    misfit: float
    """`Σ E[(y − μ)²] / own`: the part of the squared error that does not involve z."""
    log_density: float
    """All of the objective that depends on neither z, the common noise nor a prior."""
    log_own: np.ndarray
    """The sums of its powers 0, 1 and 2."""
    first: np.ndarray
    second: np.ndarray
    """Of the loadings."""
    penalty: np.ndarray
    """What a shared spread adds to the precision of every z."""
    products: np.ndarray
    """Of the coefficients, new stacked on old: enough to tell how far the fit has moved."""
    alignment: float
    """Negative when momentum has carried the estimate past the optimum."""


@dataclass(frozen=True)
class Piece:
    """The outcome of an M-step for some features."""

    columns: np.ndarray
    estimate: Estimate
    uncertainty: Uncertainty | None


@dataclass(frozen=True)
class Step:
    """An M-step from `state`, carried further by `momentum`.

    With no sums yet, it takes the state's estimate as it is. No E-step follows the `last`
    step, which gives the estimate's uncertainty instead.
    """

    problem: Problem
    state: State
    momentum: float = 0.0
    last: bool = False

    @property
    def q(self) -> int:
        return self.state.q

    def apply(
        self, columns: np.ndarray, sums: np.ndarray | None
    ) -> tuple[list[Piece], Any, Totals]:
        """Update the features at `columns`, given their sums, and give the E-step its terms."""
        q, dtype, shared = self.q, self.state.dtype, self.problem.shared
        complete = self.problem.complete
        slope, intercept = np.zeros((2, q, 0 if shared or self.last else len(columns)), dtype)
        quadratic = np.zeros((packed.size(q), 1 if complete else slope.shape[1]), dtype)
        used = Parameters.empty(q, len(columns) * shared, dtype)
        pieces, square = [], np.zeros((q, q))
        totals = Totals(
            0, 0, 0, np.zeros(3), square[0], square, square, np.zeros((2 * q + 2,) * 2), 0
        )
        fitted = np.flatnonzero(self.problem.factor[columns])
        for batch in packed.batches(len(fitted), isqrt(2 * q) if shared or complete else q):
            local = as_slice(fitted[batch])
            where = as_slice(columns[local])
            best = self._regress(where, None if sums is None else sums[:, local])
            estimate = self._estimate(where, best)
            pieces.append(Piece(columns[local], estimate, self._uncertainty(where, best.spread)))
            if self.last:
                continue
            if shared:
                used[local] = estimate.used
            else:
                terms = self._terms(where, estimate.used, best.spread)
                slope[:, local], intercept[:, local] = terms[:2]
                quadratic[:, slice(None) if complete else local] += terms[2]
            totals += self._totals(where, estimate, best)
        if shared:
            return pieces, self.predictor(columns, used), totals
        centre = self.problem.centre[columns]
        return pieces, FeatureTerms(centre, slope, quadratic, intercept), totals

    def predictor(self, columns: np.ndarray, used: Parameters) -> Predictor:
        factor = self.problem.factor[columns]
        inverse = reciprocal(factor)
        mean = self.problem.centre[columns] + used.mean * inverse
        return Predictor(mean, used.loadings * inverse.astype(used.own.dtype), factor**2 / used.own)

    def _regress(self, where: slice | np.ndarray, sums: np.ndarray | None) -> Regression:
        problem, state, q = self.problem, self.state, self.q
        count, factor, used = (
            problem.count[where],
            problem.factor[where],
            state.estimate.used[where],
        )
        noise = state.common * used.own.astype(np.float64)
        if sums is None:
            spread = self._first_spread(noise / count) if problem.has_prior else None
            return Regression(used.coefficients, noise * count, spread)
        sums, prior = sums.astype(np.float64), state.loadings_prior
        if self.momentum and prior and state.earlier_loadings_prior:
            prior = prior.beyond(state.earlier_loadings_prior, self.momentum)
        if problem.complete:
            assert state.latent
            return _regress_complete(sums[-q:] * factor, problem.squares[where], state.latent)
        if not problem.shared:
            sums[-q:] *= factor
            return regress(sums, count, problem.squares[where], noise, prior, q)
        assert prior
        assert state.latent
        sums *= factor / problem.unit
        sums[-1] *= factor
        before = used.coefficients.astype(np.float64)
        return regress_shared(sums, count, before, noise, prior, state.latent)

    def _first_spread(self, variance: np.ndarray) -> Spread:
        """What a feature's spread would be if it were seen in samples chosen at random."""
        q, zero = self.q, np.zeros((self.q, len(variance)))
        if self.problem.shared:
            return Spread(zero + variance, q * np.log(variance), zero, variance, np.eye(q))
        identity = packed.pack(np.eye(q))[:, None]
        return Spread(identity * variance, q * np.log(variance), zero, variance)

    def _estimate(self, where: slice | np.ndarray, best: Regression) -> Estimate:
        problem, state, before = self.problem, self.state, self.state.estimate.plain[where]
        typical = state.typical_noise if problem.has_prior and state.carried is not None else None
        own = problem.noise.own(best.residual, problem.count[where], typical)
        plain = Parameters(best.coefficients, own).astype(state.dtype)
        if not self.momentum:
            return Estimate(plain, plain)
        ahead = plain.coefficients + self.momentum * (plain.coefficients - before.coefficients)
        own = self._carry(plain.own, before.own, problem.noise.own_floor)
        return Estimate(Parameters(ahead, own), plain)

    def _carry(
        self, variance: np.ndarray | float, before: np.ndarray | float, floor: float
    ) -> np.ndarray:
        """Momentum for a variance acts on its logarithm."""
        return np.maximum(variance * (variance / before) ** self.momentum, floor)

    def _terms(
        self, where: slice | np.ndarray, used: Parameters, spread: Spread | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        used = used.astype(np.float64)
        weighed = used.loadings / used.own
        slope, intercept = weighed * self.problem.factor[where], weighed * used.mean
        if self.problem.complete:
            return slope, intercept, packed.pack(weighed @ used.loadings.T)[:, None]
        quadratic = packed.outer(used.loadings)
        if spread:
            quadratic += spread.loadings
            intercept -= spread.lever / used.own
        quadratic /= used.own
        return slope, intercept, quadratic

    def _totals(self, where: slice | np.ndarray, estimate: Estimate, best: Regression) -> Totals:
        problem, old = self.problem, self.state.estimate
        count, used = problem.count[where], estimate.used.astype(np.float64)
        log_own, constant = np.log(used.own), used.mean**2
        log_density = -count @ (np.log(2 * np.pi) + log_own) / 2
        second = used.loadings @ used.loadings.T
        penalty = 0 * second
        if spread := best.spread:
            constant += spread.variance
            if problem.shared:
                penalty = spread.total(count / used.own) / problem.size
            else:
                constant += np.einsum("qb,qb->b", spread.lever, spread.centre)
            second += spread.total(np.ones(len(count)))
            log_density += np.sum(spread.log_det + np.log(2 * np.pi * spread.variance) + 1) / 2
        both = np.concatenate([used.coefficients, old.used[where].coefficients])
        step, stride = (estimate.plain.since(before[where]) for before in (old.used, old.plain))
        return Totals(
            residual=best.residual.sum(),
            misfit=np.sum((problem.squares[where] + count * constant) / used.own),
            log_density=log_density,
            log_own=np.array([len(count), log_own.sum(), log_own @ log_own]),
            first=used.loadings.sum(axis=1),
            second=second,
            penalty=penalty,
            products=both @ both.T,
            alignment=float(np.vdot(step, stride)),
        )

    def _uncertainty(self, where: slice | np.ndarray, spread: Spread | None) -> Uncertainty | None:
        if spread is None or not self.last:
            return None
        rare, weight = self.problem.rare[where], self.problem.factor[where] ** -2
        own = spread.loadings[:, rare] if rare.any() else np.empty((packed.size(self.q), 0))
        return Uncertainty(
            # However little its samples weigh, a feature has been seen at least once.
            variance=weight * spread.variance * np.minimum(self.problem.count[where], 1),
            shared=weight * spread.trace(self.state.next_latent_prior.covariance) / self.q * ~rare,
            features=np.flatnonzero(rare),
            covariance=own * weight[rare],
            centre=spread.centre[:, rare],
        )

    def common(self, totals: Totals) -> tuple[float, float]:
        """The common noise to use, and plain EM's."""
        noise = self.problem.noise
        plain = noise.common(totals.residual, self.problem.count.sum())
        return float(self._carry(plain, self.state.plain_common, noise.common_floor)), plain

    def assemble(self, pieces: list[Piece]) -> tuple[Estimate, Uncertainty | None]:
        """Join the pieces, emptying the list so that they are freed as they are copied."""
        width = len(self.problem.count)
        used = Parameters.empty(self.q, width, self.state.dtype)
        plain = Parameters.empty(self.q, width, self.state.dtype) if self.momentum else used
        whole = Estimate(used, plain)
        doubts = []
        while pieces:
            piece = pieces.pop()
            where = as_slice(piece.columns)
            whole.used[where], whole.plain[where] = piece.estimate.used, piece.estimate.plain
            if piece.uncertainty:
                doubts.append((piece.columns, piece.uncertainty))
        return whole, Uncertainty.joined(doubts, width) if doubts else None

    def conclude(
        self, estimate: Estimate, totals: Totals, latent: LatentTotals, carried: np.ndarray
    ) -> State:
        """The next state, once the E-step has run."""
        problem = self.problem
        common, plain_common = self.common(totals)
        objective = latent.evidence + totals.log_density
        objective -= (totals.misfit / common + problem.count.sum() * np.log(common)) / 2
        prior, typical = None, 1.0
        if problem.has_prior:
            # With m and V at their best, this is all that is left of Σ KL.
            d, first, second = totals.log_own
            prior = Gaussian.from_sums(d, totals.first, totals.second)
            typical = float(np.exp(first / d))
            objective -= (d * prior.log_det + second - first**2 / d) / 2
        rounding = _ROUNDING[self.state.dtype.itemsize] * totals.misfit / common
        return State(
            estimate=estimate,
            common=common,
            plain_common=plain_common,
            typical_noise=typical,
            loadings_prior=prior,
            earlier_loadings_prior=self.state.loadings_prior,
            latent_prior=self.state.next_latent_prior,
            next_latent_prior=Gaussian.from_sums(latent.count, latent.first, latent.second),
            carried=carried,
            objective=float(objective),
            latent=latent,
            rounding=float(rounding + _SHARING_ERROR * problem.shared * problem.count.sum()),
        )


def _regress_complete(cross: np.ndarray, squares: np.ndarray, totals: LatentTotals) -> Regression:
    """`regress` where every feature is seen in every sample, so that one matrix serves them all."""
    centre = totals.first / totals.count
    scatter = totals.second - np.outer(centre, totals.first)
    loadings = packed.solve(packed.pack(scatter)[:, None], cross).vectors
    explained = np.einsum("qb,qb->b", loadings, 2 * cross - scatter @ loadings)
    residual = np.maximum(squares - explained, 0)
    return Regression(np.vstack([loadings, -centre @ loadings]), residual, None)
