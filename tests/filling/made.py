"""Data whose truth is known."""

import numpy as np
from scipy.ndimage import gaussian_filter


def table(n=300, d=30, q=3, gaps=0.3, seed=0, noise=1.0):
    """Drawn from the model: with scattered gaps, and whole."""
    rng = np.random.default_rng(seed)
    loadings = rng.normal(size=(q, d)) * np.linspace(1.5, 0.7, q)[:, None]
    truth = rng.normal(size=(n, q)) @ loadings + rng.normal(size=(n, d)) * noise + 5
    return np.where(rng.random(truth.shape) < gaps, np.nan, truth), truth


def clouds(shape, share, size, seed=0):
    """True under patches that cover more of some images than of others."""
    rng = np.random.default_rng(seed)
    height = gaussian_filter(rng.normal(size=shape), (0, size, size), mode="wrap")
    height = height / height.std() + 0.5 * rng.normal(size=(shape[0], 1, 1))
    return height < np.quantile(height, share)


def scored(seen, truth):
    """The entries that only the truth has, in features that are seen at some time."""
    seen, truth = np.asarray(seen), np.asarray(truth)
    return np.isnan(seen) & ~np.isnan(truth) & ~np.isnan(seen).all(axis=0)


def rmse(filled, truth, where):
    return np.sqrt(np.mean((np.asarray(filled) - np.asarray(truth))[where] ** 2))


def covered(model, seen, truth, level=0.95):
    low, high = map(np.asarray, model.impute_interval(seen, level))
    truth = np.asarray(truth)
    return ((low <= truth) & (truth <= high))[scored(seen, truth)].mean()
