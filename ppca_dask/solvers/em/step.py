"""One iteration of EM, in pieces that can run wherever the data's chunks put them."""

from dataclasses import dataclass

import numpy as np

from ppca_dask.blocks.block import as_slice
from ppca_dask.maths import packed
from ppca_dask.maths.model import Uncertainty
from ppca_dask.maths.moments import Summed
from ppca_dask.maths.posterior import FeatureTerms, Gaussian, LatentTotals
from ppca_dask.maths.regression import Regression, Spread, regress
from ppca_dask.solvers.em.state import Estimate, Parameters, Problem, State


@dataclass(frozen=True)
class Totals(Summed):
    """Sums over features, from which the shared parameters and the objective follow."""

    residual: float
    misfit: float
    """`Σ E[(y − μ)²] / own`: the part of the squared error that does not involve z."""
    log_density: float
    """All of the objective that depends on neither z, the common noise nor a prior."""
    log_own: float
    inverse_own: float
    first: np.ndarray
    second: np.ndarray
    """Of the own noise and of the loadings, weighted by the prior's weight."""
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

    With no sums yet, it takes the state's estimate as it is. The `last` step drops the spread
    from the E-step that follows, which then measures the likelihood itself.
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
    ) -> tuple[list[Piece], FeatureTerms, Totals]:
        """Update the features at `columns`, given their `column_sums`."""
        q, dtype = self.q, self.state.dtype
        slope, intercept = np.zeros((2, q, len(columns)), dtype)
        quadratic = np.zeros((packed.size(q), len(columns)), dtype)
        pieces = []
        totals = Totals(0, 0, 0, 0, 0, np.zeros(q), np.zeros((q, q)), np.zeros((2 * q + 2,) * 2), 0)
        fitted = np.flatnonzero(self.problem.factor[columns])
        for batch in packed.batches(len(fitted), q):
            local = as_slice(fitted[batch])
            where = as_slice(columns[local])
            best = self._regress(where, None if sums is None else sums[:, local])
            estimate = self._estimate(where, best)
            rows, part = self._summarise(where, estimate, best)
            slope[:, local], quadratic[:, local], intercept[:, local] = rows
            pieces.append(Piece(columns[local], estimate, self._uncertainty(where, best.spread)))
            totals += part
        terms = FeatureTerms(self.problem.centre[columns], slope, quadratic, intercept)
        return pieces, terms, totals

    def _regress(self, where: slice | np.ndarray, sums: np.ndarray | None) -> Regression:
        problem, state, q = self.problem, self.state, self.q
        count = problem.count[where]
        noise = state.common * state.estimate.used.own[where].astype(np.float64)
        if sums is None:
            variance = noise / count
            identity = packed.pack(np.eye(q))[:, None]
            centre = np.zeros((q, len(count)))
            spread = Spread(identity * variance, q * np.log(variance), centre, variance)
            coefficients = state.estimate.used[where].coefficients
            return Regression(coefficients, noise * count, spread if problem.has_prior else None)
        sums = sums.astype(np.float64)
        sums[-q:] *= problem.factor[where]
        squares, weight = problem.squares[where], problem.fade[where]
        prior = state.loadings_prior
        if self.momentum and prior and state.earlier_loadings_prior:
            prior = prior.beyond(state.earlier_loadings_prior, self.momentum)
        return regress(sums, count, squares, noise, weight, prior, q)

    def _estimate(self, where: slice | np.ndarray, best: Regression) -> Estimate:
        problem, before = self.problem, self.state.estimate.plain[where]
        own = problem.noise.own(
            best.residual, problem.count[where], problem.fade[where], self.state.typical_noise
        )
        plain = Parameters(best.coefficients, own).astype(self.state.dtype)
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

    def _summarise(
        self, where: slice | np.ndarray, estimate: Estimate, best: Regression
    ) -> tuple[tuple[np.ndarray, np.ndarray, np.ndarray], Totals]:
        problem, old = self.problem, self.state.estimate
        count, weight = problem.count[where], problem.fade[where]
        used = estimate.used.astype(np.float64)
        loadings, mean, own = used.loadings, used.mean, used.own
        quadratic, intercept, constant = packed.outer(loadings), loadings * mean, mean**2
        log_density = -count @ np.log(2 * np.pi * own) / 2
        second = (loadings * weight) @ loadings.T
        if (spread := best.spread) and not self.last:
            lever = packed.times(spread.loadings, spread.centre)
            quadratic += spread.loadings * weight
            intercept -= lever * weight
            constant += weight * (spread.variance + np.einsum("qb,qb->b", lever, spread.centre))
            second += packed.unpack(spread.loadings @ weight)
            entropy = spread.log_det + np.log(2 * np.pi * spread.variance) + 1
            log_density += weight @ entropy / 2
        both = np.concatenate([used.coefficients, old.used[where].coefficients])
        step, stride = (estimate.plain.since(before[where]) for before in (old.used, old.plain))
        totals = Totals(
            residual=best.residual.sum(),
            misfit=np.sum((problem.squares[where] + count * constant) / own),
            log_density=log_density,
            log_own=weight @ np.log(own),
            inverse_own=weight @ (1 / own),
            first=loadings @ weight,
            second=second,
            products=both @ both.T,
            alignment=float(np.vdot(step, stride)),
        )
        inverse = 1 / own
        slope = loadings * (problem.factor[where] * inverse)
        return (slope, quadratic * inverse, intercept * inverse), totals

    def _uncertainty(self, where: slice | np.ndarray, spread: Spread | None) -> Uncertainty | None:
        if spread is None or not self.last:
            return None
        problem = self.problem
        count, rare = problem.count[where], problem.rare[where]
        # As the prior fades, the noise falls short by the freedom that the coefficients use.
        freedom = count - (1 - problem.fade[where]) * (self.q + 1)
        shortfall = count / np.maximum(freedom, np.minimum(count, 1))
        weight = shortfall / problem.factor[where] ** 2
        latent = packed.doubled(packed.pack(self.state.next_latent_prior.covariance))
        return Uncertainty(
            variance=weight * spread.variance * (1 + count * (1 - 1 / shortfall)),
            shared=weight * (latent @ spread.loadings) / self.q * ~rare,
            features=np.flatnonzero(rare),
            covariance=spread.loadings[:, rare] * weight[rare],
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
        whole = Estimate(*(Parameters.empty(self.q, width, self.state.dtype) for _ in range(2)))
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
        if problem.has_prior and not self.last:
            # With m and V at their best, this is all that is left of Σ f KL.
            weight = problem.fade.sum()
            prior = Gaussian.from_sums(weight, totals.first, totals.second)
            objective -= weight * prior.log_det / 2
            typical = weight / totals.inverse_own
            objective += problem.noise.log_prior(totals.log_own - weight * np.log(typical))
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
        )
