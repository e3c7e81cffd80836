"""PPCA's closed form of the expected covariance, by block Lanczos from the gap model's axes."""

from dataclasses import replace

import numpy as np

from ppca_dask.engine.allocator import return_memory
from ppca_dask.engine.matrix import COLUMNS
from ppca_dask.engine.stream import Stream
from ppca_dask.maths import rank
from ppca_dask.maths.model import LatentModel, Uncertainty, isotropic_fit
from ppca_dask.maths.scaling import Census
from ppca_dask.maths.subspace import (
    Subspace,
    narrow,
    orthonormal,
    random_vectors,
    reciprocal,
    widen,
)
from ppca_dask.solvers.gaps.expected import Expected
from ppca_dask.solvers.planning import costs
from ppca_dask.solvers.planning.budget import make_way
from ppca_dask.solvers.request import Report, Request, Spectrum

_TOL = 0.01  # An eigenvalue's relative error is about the square of this, over its relative gap.
_BLOCKS = 3
_SETTLED = 0.05  # the most that a rough step may change an eigenvalue, or the noise
_SAMPLES_EACH = 4  # for a component, or a sample's own fill holds it in place
_TOO_FEW_TO_MATTER = 20  # gaps


def expected_spectrum(
    stream: Stream, gap_model: LatentModel, census: Census, request: Request, q: int, exact: bool
) -> Spectrum:
    """q eigenpairs or, for a fraction of the variance, as many as hold it."""
    expected = Expected(stream, gap_model, census, exact)
    while True:
        found = _eigenpairs(
            expected, _axes(gap_model, census, q, stream.schedule.dtype), census, request, q
        )
        if not isinstance(request.rank, float):
            return found
        if (q := rank.holding(request.rank, found.values, found.census)) <= len(found.values):
            return found.leading(q)


def rough_step(
    stream: Stream, first: Spectrum, request: Request
) -> tuple[Spectrum, LatentModel] | None:
    """With few gaps: the closed form once the mean-filled fit has filled them, and its gap model.

    None if that is not enough. What setting the gaps to the mean takes from one feature, or
    from a few samples, might make a component of its own, so it must be less than the smallest.
    """
    census, q = first.census, len(first.values)
    seen, weights = census.stats.count / census.weight, request.scaling.weights[census.fitted]
    # A fit that is weighted serves the features of little weight badly.
    weighted = weights.min() < weights.max() and census.n_gaps > _TOO_FEW_TO_MATTER
    losses = np.einsum("q,qd,qd->d", first.values, first.vectors, first.vectors) * (1 - seen)
    lost, least = losses.sum(), first.values[-1]
    if weighted or losses.max() > least or census.rows.size < _SAMPLES_EACH * (q + 1):
        return None
    if first.refilled:
        return first.refilled, _with_own_noise(first.refilled.model(), census)
    filled = replace(census.stats, count=census.weight * (seen > 0))
    unchanged = replace(first, census=replace(census, stats=filled), report=Report("em"))
    noise = isotropic_fit(first.values, unchanged.census)[0]
    # The step would then gain under half a nat, in the loadings and the noise together.
    if lost * (q + 4 * np.sqrt(census.rows.size / census.n_features)) <= noise:
        return unchanged, _with_own_noise(unchanged.model(), census)
    if stream.side == COLUMNS and not make_way(stream, costs.posteriors, q):
        return None
    vectors = first.vectors * reciprocal(seen)
    lengths = np.einsum("qd,qd->q", vectors, vectors)
    vectors /= np.sqrt(lengths)[:, None]
    before = replace(first, values=first.values * lengths, vectors=vectors).model()
    expected = Expected(stream, before, census, exact=False)
    start = narrow(first.vectors, census.fitted).astype(stream.schedule.dtype)
    found = _eigenpairs(expected, start, census, request, q)
    model = found.model()
    noises = (each.analysed_noise[census.fitted].mean() for each in (model, before))
    changes = np.append(found.values / before.eigenvalues, np.divide(*noises)) - 1
    if abs(changes).max() > _SETTLED or expected.crowded * first.values.sum() > least:
        return None
    return found, _with_own_noise(model, census)


def _with_own_noise(model: LatentModel, census: Census) -> LatentModel:
    """Each feature's noise is what the loadings leave of it, allowing for the freedom they took."""
    count = np.maximum(census.stats.count / census.rows.unit, model.q + 2)
    variance = model.deviation**2
    left = variance - np.einsum("qd,qd->d", model.loadings, model.loadings)
    noise = (
        np.maximum(left, np.minimum(model.noise, 1e-6 * variance)) * count / (count - model.q - 1)
    )
    uncertainty = Uncertainty.plain(noise / count, noise / count, model.q)
    factor = reciprocal(model.deviation) * model.fitted
    return replace(model, noise=noise, factor=factor, uncertainty=uncertainty)


def _axes(model: LatentModel, census: Census, q: int, dtype: np.dtype) -> np.ndarray:
    """Orthonormal vectors near the leading axes of the model's own `W Wᵀ + Ψ`, as analysed."""
    fitted, d = census.fitted, census.n_features
    loadings = np.empty(model.loadings.shape, dtype)
    np.multiply(model.loadings, census.factor / np.sqrt(census.total_variance), out=loadings)
    loadings = narrow(loadings, fitted)
    noise, count = (
        (model.noise * census.factor**2 / census.total_variance)[fitted],
        min(max(q, model.q), d),
    )
    # A very noisy feature is a component by itself, and the loadings may know nothing of it.
    noisiest = np.argsort(-noise, kind="stable")[:q]
    noisiest = noisiest[noise[noisiest] > 4 * np.median(noise)]
    units = (noisiest[:, None] == np.arange(d)).astype(dtype)
    vectors = loadings * reciprocal(np.linalg.norm(loadings, axis=1) + 1e-30).astype(dtype)[:, None]
    basis = orthonormal(np.concatenate([vectors, units]) if len(units) else vectors)
    if len(basis) < count:
        more = random_vectors(np.random.default_rng(q), count - len(basis), d, basis.dtype)
        basis = np.concatenate([basis, orthonormal(more, basis)])
    if len(basis) > count:
        inner = basis @ loadings.T
        basis = np.linalg.eigh(inner @ inner.T + (basis * noise) @ basis.T)[1].T[-count:] @ basis
    return basis.astype(dtype, copy=False)


def _eigenpairs(
    expected: Expected, vectors: np.ndarray, census: Census, request: Request, q: int
) -> Spectrum:
    fitted, count, unit = census.fitted, len(vectors), census.total_variance
    factor = (census.factor / np.sqrt(unit)).astype(vectors.dtype)

    def image(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        product = expected.times(widen(vectors, fitted) * factor)
        passive = replace(census, stats=expected.stats).passive
        riders = product[:, passive] / np.sqrt(expected.stats.variance[passive])
        product *= factor
        return_memory()
        return narrow(product, fitted), riders.astype(vectors.dtype)

    space, rng = Subspace.spanning(vectors, *image(vectors)), np.random.default_rng(request.seed)
    del vectors
    # The gaps have left the covariance no more certain than this.
    tol = max(_TOL, min(census.gap_fraction / 4, 4 * _TOL))
    tol = tol if request.tol is None else min(tol, max(request.tol, 1e-7))
    for passes in range(1, request.max_iter + 1):
        vectors = space.residuals(count)
        error = space.error(vectors, q, tol, refined=True)
        if error <= tol or passes == request.max_iter:
            break
        space = space.restarted(count, _BLOCKS * count)
        vectors = space.directions(vectors, count, rng)
        space = space.extended(vectors, *image(vectors))
    del vectors
    return_memory()
    values, vectors, correlations = space.refined(q)
    report = Report("em", converged=bool(error <= tol), residual=error)
    census = replace(census, stats=expected.stats)
    return Spectrum(census, values * unit, widen(vectors, fitted), correlations, report)
