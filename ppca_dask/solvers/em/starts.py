"""Where EM begins. Its likelihood has local maxima, so the start decides where it ends."""

from dataclasses import replace

import numpy as np

from ppca_dask.blocks.block import Block
from ppca_dask.blocks.prepare import prepare
from ppca_dask.blocks.rounding import FLOAT64, LEAST_NOISE
from ppca_dask.engine.matrix import ROWS
from ppca_dask.engine.stream import Stream
from ppca_dask.maths.model import NOISE_FLOOR, LatentModel
from ppca_dask.maths.moments import Moments
from ppca_dask.maths.noise import Noise
from ppca_dask.maths.posterior import Gaussian
from ppca_dask.maths.subspace import (
    leading_eigenpairs,
    narrow,
    random_vectors,
    singular_pairs,
    widen,
)
from ppca_dask.solvers.em.iteration import EMIterate
from ppca_dask.solvers.em.state import Estimate, Parameters, Problem, State
from ppca_dask.solvers.request import Spectrum

_FEW_FEATURES = 500  # up to here, their covariance costs little
_FALLEN = 0.5  # of its highest


def heated(now: EMIterate, start: State, noise: Noise) -> EMIterate:
    """For gaps with a pattern, such as two cohorts that share few features.

    Filling such gaps gives components of each group's own, and EM cannot join them up. With
    the noise held high and let down slowly, components form one at a time, and across groups.
    """
    used = start.estimate.used
    state = _state(used.loadings, used.mean, np.ones(len(used.own)), 1.0, noise)
    return replace(now.restarted(state), heat=0.5)


def revived(now: EMIterate, problem: Problem) -> EMIterate | None:
    """A new start with every component as large as the noise, each time that has fallen by half.

    On a steep spectrum the noise starts above the small components' variance, and they wither
    while it comes down. EM would stop at that saddle; or, with no spare direction to turn
    through, where a component that was formed in pieces is joined up with a twist.
    """
    if now.fell or not now.census.n_gaps:
        return None
    state, fitted = now.state, now.census.fitted
    noise = state.noise
    typical = float(noise[fitted].mean())
    if typical > _FALLEN * now.highest_noise:
        return None
    standard = state.standardised()
    values, axes = singular_pairs(narrow(standard.loadings / np.sqrt(noise), fitted))
    if values[-1] >= 1:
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
        # One gap set to the mean would hide that a feature follows exactly from the others.
        most_are_whole = 0 < census.n_gaps < census.n_samples - 2 * census.n_features
        gather = _moments_of_whole_rows if most_are_whole else Moments.of
        source = source.reduce("covariance", gather, source.width)
    start = _from_partial_variances(source, problem, fit.state.q, fit.state.dtype)
    return fit.restarted(start)


def from_model(model: LatentModel, problem: Problem, q: int, dtype: np.dtype) -> State:
    """From its first q components. Any that it lacks begin at random, at the noise's size."""
    factor, kept = problem.factor, min(q, model.q)
    loadings = np.empty((q, len(factor)), dtype)
    np.multiply(model.loadings[:kept], factor, out=loadings[:kept], casting="same_kind")
    dropped = model.loadings[kept:]
    left = (model.noise + np.einsum("qd,qd->d", dropped, dropped)) * factor**2
    typical = max(float(left[factor > 0].mean()), NOISE_FLOOR)
    left = np.where(model.fitted & (factor > 0), left, typical)
    loadings[kept:] = random_vectors(np.random.default_rng(q), q - kept, len(factor), dtype)
    loadings[kept:] *= np.sqrt(left * (1 + len(factor) / problem.size)) * (factor > 0)
    mean = np.nan_to_num(model.mean - problem.centre) * factor
    return _state(loadings, mean, left, typical, problem.noise)


def from_filled(spectrum: Spectrum, noise: Noise, dtype: np.dtype) -> State:
    """From the fit with the gaps set to the mean, undoing the shrinkage that this causes."""
    census, q = spectrum.census, len(spectrum.values)
    unit = census.total_variance / census.n_features
    seen = np.maximum(census.stats.count / census.weight, (1 - census.gap_fraction) / 2)
    values, variance = spectrum.values / unit, census.variance / unit
    rest = (variance @ seen**2 - values.sum()) / max(census.n_features - q, 1)
    # The mean of the other eigenvalues is only estimated, and badly if they are few.
    floor = float(np.clip(rest, 0, values[-1]))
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


def _moments_of_whole_rows(block: Block, width: int) -> Moments:
    rows = np.flatnonzero(block.observed().all(axis=1))
    weights = None if block.weights is None else block.weights[rows]
    whole = prepare(block.dense(rows), block.rows[rows], block.columns, FLOAT64, weights=weights)
    return Moments.of(whole, width)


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


def _state(
    loadings: np.ndarray, mean: np.ndarray | float, left: np.ndarray, typical: float, noise: Noise
) -> State:
    """Given each feature's unexplained variance, and its typical size."""
    q, ones = len(loadings), np.ones(len(left))
    start = Parameters.empty(q, len(left), loadings.dtype)
    start.loadings[:], start.mean[:] = loadings, mean
    start.own[:] = noise.own(left, ones, None)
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
