"""Independent answers: the textbook formulas, one sample at a time, on dense float64 matrices."""

from contextlib import contextmanager
from dataclasses import dataclass

import dask
import numpy as np
from dask.local import get_sync
from scipy.stats import multivariate_normal


def draw(n=60, d=12, q=3, seed=0, holes="complete"):
    """Samples with q strong components. "masked" loses a sample and a feature; "gappy" more."""
    rng = np.random.default_rng(seed)
    signal = rng.normal(size=(n, q)) * np.linspace(3, 1.5, q) @ rng.normal(size=(q, d))
    x = signal + rng.normal(size=(n, d)) * rng.uniform(0.8, 1.2, d) + rng.normal(size=d) * 5
    if holes == "gappy":
        x[rng.random(x.shape) < 0.15] = np.nan
    if holes != "complete":
        x[0] = x[:, 4] = np.nan
    return x


@contextmanager
def counting():
    """Yield a list that gains an entry whenever Dask computes."""
    calls = []

    def scheduler(graph, keys, **options):
        calls.append(keys)
        return get_sync(graph, keys, **options)

    with dask.config.set(scheduler=scheduler):
        yield calls


@dataclass
class Dense:
    """The model `N(mean, W Wᵀ + diag(noise))`. NaN in `mean` marks a masked feature."""

    mean: np.ndarray
    loadings: np.ndarray
    noise: np.ndarray
    components: np.ndarray
    factor: np.ndarray

    @classmethod
    def of(cls, model, factor=1.0):
        """From the public attributes of a model of a plain matrix."""
        factor = factor * np.ones(model.n_features_in_)
        noise = model.noise_variance_ / factor**2
        return cls(model.mean_, model.loadings_, noise, model.components_, factor)

    def answers(self, x):
        rows = [self._one(row) for row in np.asarray(x, np.float64)]
        return {name: np.array([row[name] for row in rows]) for name in rows[0]}

    def _one(self, row):
        w, q = self.loadings.T, len(self.loadings)
        covariance = w @ w.T + np.diag(self.noise)
        seen = ~np.isnan(row + self.mean)
        centred, within = (row - self.mean)[seen], covariance[np.ix_(seen, seen)]
        gain = np.linalg.solve(within, w[seen]).T
        regression = np.linalg.solve(within, covariance[seen]).T
        variance = np.diag(covariance - regression @ covariance[seen])
        scores = np.linalg.lstsq(self.components.T[seen], centred * self.factor[seen])[0]
        lost = 1.0 if seen.any() else np.nan
        return {
            "transform": gain @ centred * lost,
            "covariance": (np.eye(q) - gain @ w[seen]) * lost,
            "project": scores * lost,
            "reconstruct": self.mean + scores @ self.components / self.factor * lost,
            "density": multivariate_normal(cov=within).logpdf(centred) if seen.any() else np.nan,
            "filled": np.where(np.isnan(row), self.mean + regression @ centred, row),
            "std": np.sqrt(np.where(np.isnan(row), variance, 0)),
        }
