"""Made-up data, and answers that owe nothing to the package."""

from collections import Counter

import numpy as np
import zarr
from scipy.stats import multivariate_normal
from zarr.storage import MemoryStore, WrapperStore


def field(n, d, seed=0, rank=12, offset=50.0, strength=4.0):
    """Components that decay as a power law, over unit noise, on an offset."""
    rng = np.random.default_rng(seed)
    scores = rng.normal(size=(n, rank)) * strength / np.arange(1, rank + 1)
    return scores @ rng.normal(size=(rank, d)) + rng.normal(size=(n, d)) + offset


def with_gaps(x, fraction, seed=1):
    return np.where(np.random.default_rng(seed).random(x.shape) < fraction, np.nan, x)


def svd_fit(x, q):
    """Eigenvalues, components and noise variance, from a dense float64 SVD."""
    x = np.asarray(x, np.float64)
    _, singular, axes = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)
    values = singular**2 / len(x)
    return values[:q], axes[:q], values[q:].sum() / max(x.shape[1] - q, 1)


def covariance_of(model):
    loadings = np.asarray(model.loadings_)
    return loadings.T @ loadings + np.eye(loadings.shape[1]) * model.noise_variance_


def observed_log_likelihood(x, mean, covariance):
    total = 0.0
    for row in x:
        if (seen := ~np.isnan(row)).any():
            total += multivariate_normal.logpdf(
                row[seen], mean[seen], covariance[np.ix_(seen, seen)]
            )
    return total


class CountingStore(WrapperStore):
    """Counts the reads of each chunk."""

    def __init__(self, store):
        super().__init__(store)
        self.reads = Counter()

    async def get(self, key, prototype, byte_range=None):
        if key.startswith("c/"):
            self.reads[key] += 1
        return await super().get(key, prototype, byte_range)


def stored(x, chunks):
    """The array in a Zarr store that counts its reads."""
    memory = MemoryStore()
    zarr.create_array(memory, data=x, chunks=chunks, compressors=None)
    return zarr.open_array(CountingStore(memory))
