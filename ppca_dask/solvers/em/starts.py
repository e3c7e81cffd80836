"""Where EM begins. Its likelihood has local maxima, so the start decides where it ends."""

from dataclasses import replace

import numpy as np

from ppca_dask.blocks.rounding import LEAST_NOISE
from ppca_dask.engine.matrix import ROWS
from ppca_dask.engine.stream import Stream
from ppca_dask.maths.model import NOISE_FLOOR
from ppca_dask.maths.moments import Moments
from ppca_dask.maths.noise import Isotropic, Noise
from ppca_dask.maths.posterior import Gaussian
from ppca_dask.maths.subspace import leading_eigenpairs, narrow, reciprocal, singular_pairs, widen
from ppca_dask.solvers.em.iteration import EMIterate, advance
from ppca_dask.solvers.em.state import Estimate, Parameters, Problem, State
from ppca_dask.solvers.em.step import Step
from ppca_dask.solvers.em.sweeps import Sweep
from ppca_dask.solvers.request import Spectrum
from ppca_dask.solvers.spectral import covariance

_POOR_START = 0.2  # gaps at random move the first fit by less, unless there are few samples
_TRIAL_ITERATIONS = 6
_FEW_FEATURES = 500  # up to here, their covariance costs little
_SETTLED = 0.03  # a residual at which the noise has stopped falling
_FALLEN = 0.5  # of its highest
_WITHERED = 0.1  # a component's variance, against the noise
_COOLING = 0.9
_STEPS_PER_STAGE, _MOST_STAGES = 5, 12
_SEED_SIZE = 1e-7  # the least variance that a component keeps, against the noise


def begin(spectrum: Spectrum, noise: Noise, side: int, dtype: np.dtype) -> EMIterate:
    return EMIterate(side, spectrum.census, _from_filled(spectrum, noise, dtype))


def set_off(start: EMIterate, problem: Problem, sweep: Sweep, max_iter: int) -> EMIterate:
    """The first iteration. If that shows the start to be poor, an annealed one may replace it."""
    now = advance(start, problem, sweep)
    if not start.census.n_gaps or now.change <= _POOR_START:
        return now
    trial = min(_TRIAL_ITERATIONS, max_iter)
    for _ in range(trial - 1):
        now = advance(now, problem, sweep)
    # Memory has room for one run at a time, so this one is made again if it stays ahead.
    to_beat = now.state.objective
    del now
    now = replace(start, state=_annealed(start.state, problem, sweep))
    for _ in range(trial):
        now = advance(now, problem, sweep)
    if now.state.objective > to_beat:
        return now
    del now
    return advance(start, problem, sweep)


def revived(now: EMIterate, problem: Problem) -> EMIterate | None:
    """A new start, if components have withered under a noise that has since fallen.

    On a steep spectrum, filling the gaps makes more noise than the small components have
    variance. They shrink to nothing while it comes down, and EM would stop at that saddle.
    """
    if not (now.census.n_gaps and now.converged(_SETTLED)):
        return None
    state, fitted = now.state, now.census.fitted
    noise = state.noise
    typical = float(noise[fitted].mean())
    if typical > _FALLEN * now.highest_noise:
        return None
    standard = state.standardised()
    values, axes = singular_pairs(narrow(standard.loadings / np.sqrt(noise), fitted))
    if values[-1] > _WITHERED:
        return None
    axes *= np.sqrt(np.maximum(values, 1))[:, None] * np.sqrt(noise[fitted])
    loadings = widen(axes.astype(state.dtype), fitted)
    start = _state(loadings, standard.mean, noise, typical, problem.noise)
    return now.restarted(start)


def second_start(fit: EMIterate, problem: Problem, source: Moments | Stream) -> EMIterate | None:
    """For factor analysis of few features, whose first start often leads to a lower maximum."""
    census = fit.census
    if problem.noise.isotropic or census.n_features >= min(census.rows.size, _FEW_FEATURES):
        return None
    if isinstance(source, Stream):
        if source.side != ROWS or source.width > _FEW_FEATURES:
            return None
        source = covariance.accumulate(source)
    start = _from_partial_variances(source, problem, fit.state.q, fit.state.dtype)
    return EMIterate(fit.side, census, start)


def _from_filled(spectrum: Spectrum, noise: Noise, dtype: np.dtype) -> State:
    """From the fit with the gaps set to the mean, undoing the shrinkage that this causes."""
    census, q = spectrum.census, len(spectrum.values)
    unit = census.total_variance / census.n_features
    seen = np.maximum(census.stats.count / census.weight, (1 - census.gap_fraction) / 2)
    values, variance = spectrum.values / unit, census.variance / unit
    floor = max(variance @ seen**2 - values.sum(), 0) / max(census.n_features - q, 1)
    # Any component that is smaller than the noise would wither.
    resolved = LEAST_NOISE / 2 if dtype == np.float32 else 10 * NOISE_FLOOR
    least = float(np.clip(values[-1] / 10, resolved, 1e-3))
    length = np.sqrt(np.maximum(values - floor, 1e-3 * (values + least)))
    if not census.n_gaps:
        length *= values > NOISE_FLOOR  # Beyond the data's rank, a direction is only rounding.
    loadings = np.multiply(spectrum.vectors, length[:, None], dtype=dtype)
    loadings /= seen.astype(dtype)
    left = variance - np.einsum("qd,qd->d", loadings, loadings)
    typical = max(float(left[census.fitted].mean()), 0.3 * floor, least)
    return _state(loadings, 0, np.maximum(left, 0.1), typical, noise)


def _from_partial_variances(moments: Moments, problem: Problem, q: int, dtype: np.dtype) -> State:
    """Factor analysis's usual start: each noise from what the other features leave unexplained."""
    fitted = problem.factor > 0
    factor = problem.factor[fitted] / np.sqrt(moments.rows.weight)
    correlation = moments.scatter[np.ix_(fitted, fitted)] * np.outer(factor, factor)
    inverse = np.linalg.inv(correlation + 1e-4 * np.eye(len(factor)))
    own = (1 - q / (2 * len(factor))) / inverse.diagonal()
    values, axes = leading_eigenpairs(correlation / np.sqrt(np.outer(own, own)), q)
    loadings = axes * np.sqrt(np.outer(np.maximum(values - 1, 1e-2), own))
    left = np.ones(len(fitted))
    left[fitted] = own
    return _state(widen(loadings.astype(dtype), fitted), 0, left, float(own.mean()), problem.noise)


def _annealed(state: State, problem: Problem, sweep: Sweep) -> State:
    """A start for gaps with a pattern, such as two cohorts that share few features.

    Filling such gaps gives components of each group's own, and EM cannot join them up. With
    the noise held high and let down slowly, components form one at a time, and across groups.
    """
    fitted, dtype = problem.factor > 0, state.dtype
    values = singular_pairs(narrow(state.estimate.used.loadings, fitted))[0] + state.noise.mean()
    heat, least = values[0] / 2, values[-1] / 10
    span = heat / least
    stages = int(min(np.log(span) / -np.log(_COOLING) // _STEPS_PER_STAGE + 1, _MOST_STAGES))
    cooling = span ** (-1 / (stages * _STEPS_PER_STAGE))
    plain = replace(problem, has_prior=False, fade=np.zeros(len(fitted)))
    loadings, mean = state.estimate.used.loadings * dtype.type(0.1), state.estimate.used.mean
    for stage in range(stages):
        state = _state(loadings, mean, np.ones(len(fitted)), heat, Isotropic())
        del loadings
        for _ in range(_STEPS_PER_STAGE + 1):
            heat *= cooling if state.carried is not None else 1
            state = sweep(Step(replace(plain, noise=Isotropic(max(heat, 1e-3))), state))[0]
        coefficients = state.reduction.astype(dtype) @ state.estimate.used.coefficients
        # A component that is not yet wanted would dwindle to nothing, and never grow back.
        values, axes = singular_pairs(narrow(coefficients[:-1], fitted))
        seed = least if stage == stages - 1 else _SEED_SIZE * state.common
        axes *= np.sqrt(np.maximum(values, seed))[:, None]
        loadings, mean = widen(axes.astype(dtype), fitted), coefficients[-1].copy()
        del coefficients, axes
    left = problem.squares * reciprocal(problem.count) - np.einsum("qd,qd->d", loadings, loadings)
    typical = float(np.clip(left[fitted].mean(), 0.03, 1))
    return _state(loadings, mean, np.maximum(left, 0.1), typical, problem.noise)


def _state(
    loadings: np.ndarray, mean: np.ndarray | float, left: np.ndarray, typical: float, noise: Noise
) -> State:
    """Given each feature's unexplained variance, and its typical size."""
    q, ones = len(loadings), np.ones(len(left))
    start = Parameters.empty(q, len(left), loadings.dtype)
    start.loadings[:], start.mean[:] = loadings, mean
    start.own[:] = noise.own(left, ones, 0 * ones, typical)
    common, standard = noise.common(typical, 1), Gaussian.standard(q)
    return State(
        estimate=Estimate(start, start),
        common=common,
        plain_common=common,
        typical_noise=typical,
        loadings_prior=None,
        earlier_loadings_prior=None,
        latent_prior=standard,
        next_latent_prior=standard,
        carried=None,
        objective=-np.inf,
    )
