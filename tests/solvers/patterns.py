"""Data drawn from the model, with gaps in the patterns that trap EM."""

from dataclasses import dataclass
from itertools import product

import numpy as np

N, D, Q = 1000, 60, 5
PATTERNS, FALLS = ("cohorts", "runs", "booklets", "lifetimes"), (3, 30, 100)
CASES = [(pattern, fall, seed) for seed, pattern, fall in product(range(10), PATTERNS, FALLS)]


@dataclass(frozen=True)
class Case:
    complete: np.ndarray
    x: np.ndarray
    loadings: np.ndarray
    noise: float


def case(pattern, fall, seed, n=N, d=D, noise=0.25):
    rng = np.random.default_rng([seed, fall, PATTERNS.index(pattern)])
    loadings = rng.normal(size=(Q, d)) * np.geomspace(fall, 1, Q)[:, None]
    complete = rng.normal(size=(n, Q)) @ loadings + rng.normal(size=d)
    complete += noise**0.5 * rng.normal(size=(n, d))
    seen = _seen(pattern, rng, np.arange(n)[:, None] / n, np.arange(d) / d)
    return Case(complete, np.where(seen, complete, np.nan), loadings, noise)


def _seen(pattern, rng, sample, feature):
    n, d = len(sample), len(feature)
    if pattern == "cohorts":  # They share 30% of the features.
        return np.where(sample < 0.5, feature < 0.65, feature >= 0.35)
    if pattern == "runs":  # Each sample sees a run of 30%.
        return (feature - rng.random((n, 1))) % 1 < 0.3
    if pattern == "booklets":  # Each sample answers 2 of 6.
        return (rng.random((n, 6)).argsort(axis=1) < 2)[:, (6 * feature).astype(int)]
    length = rng.uniform(0.2, 0.8, d)  # Each station opens, and closes.
    opening = rng.uniform(-0.2, 1.2 - length, d).clip(0, 1 - length)
    return (sample >= opening) & (sample < opening + length)


def likelihood_from_the_truth(found: Case, iterations=200):
    """Where plain, parameter-expanded EM ends if it is started at the true loadings."""
    seen = ~np.isnan(found.x)
    x = np.where(seen, found.x - found.complete.mean(axis=0), 0)[seen.any(axis=1)]
    seen = seen[seen.any(axis=1)].astype(float)
    w, mean, noise, before = found.loadings.T, np.zeros(x.shape[1]), found.noise, -np.inf
    for _ in range(iterations):
        y = (x - mean) * seen
        precision = np.eye(Q) + np.tensordot(seen, w[:, :, None] * w[:, None], 1) / noise
        covariance, linear = np.linalg.inv(precision), y @ w / noise
        z = np.einsum("nab,nb->na", covariance, linear)
        misfit = np.vdot(y, y) / noise - np.vdot(z, linear) + np.linalg.slogdet(precision)[1].sum()
        likelihood = -(seen.sum() * np.log(2 * np.pi * noise) + misfit) / 2
        if likelihood - before < 1e-3:
            break
        before, z = likelihood, np.column_stack([z, np.ones(len(z))])
        second = z[:, :, None] * z[:, None]
        second[:, :Q, :Q] += covariance
        u = np.linalg.solve(np.tensordot(seen.T, second, 1), (x.T @ z)[..., None])[..., 0]
        noise = (np.vdot(x, x) - np.vdot(u, x.T @ z)) / seen.sum()
        second = second.mean(axis=0)
        mean = u @ second[Q]
        w = u[:, :Q] @ np.linalg.cholesky(second[:Q, :Q] - np.outer(second[Q, :Q], second[Q, :Q]))
    return likelihood
