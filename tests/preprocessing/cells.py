"""Counts, and what scanpy's recipe makes of them, in dense float64."""

import anndata
import numpy as np
import pandas as pd
from scipy import sparse


def counts(n=240, d=150, seed=0):
    """Four cell types at uneven depths, with a silent gene and a cell that has no counts."""
    rng = np.random.default_rng(seed)
    rates = np.exp(rng.normal(-0.5, 1.5, d) + rng.normal(0, 0.8, (4, d)))
    x = rng.poisson(rates[rng.integers(4, size=n)] * rng.lognormal(0, 0.4, (n, 1))).astype(float)
    x[:, 3] = x[5] = 0
    return x


def annotated(x, container=sparse.csr_matrix, first_cell=0):
    cells = pd.DataFrame(index=[f"cell{first_cell + i}" for i in range(len(x))])
    genes = pd.DataFrame(index=[f"gene{j}" for j in range(x.shape[1])])
    return anndata.AnnData(container(x), cells, genes)


def log_normalized(x, target=None):
    totals = x.sum(axis=1, keepdims=True)
    return np.log1p(x * (target or np.median(totals[totals > 0])) / np.where(totals, totals, 1))


def variable_genes(logged, n):
    x = np.expm1(logged)
    mean, varies = x.mean(axis=0), np.ptp(x, axis=0) > 0
    level = np.log1p(mean)
    bins = np.digitize(level, np.linspace(level.min(), level.max(), 21)[1:-1], right=True)
    scores = np.full(len(mean), -np.inf)
    for members in ((bins == number) & varies for number in np.unique(bins[varies])):
        own = np.log(x[:, members].var(axis=0, ddof=1) / mean[members])
        if len(own) == 1:
            scores[members] = 1
        elif np.ptp(own) > 1e-12:
            scores[members] = (own - own.mean()) / own.std(ddof=1)
    return np.isfinite(scores) & (scores >= np.sort(scores)[-min(n, len(scores))] - 1e-12)


def standardized(x, clip=None, like=None):
    like = x if like is None else like
    deviation = np.where(np.ptp(like, axis=0) > 0, like.std(axis=0, ddof=1), 1)
    return np.clip((x - like.mean(axis=0)) / deviation, -(clip or np.inf), clip or np.inf)


def principal(x, q):
    """The eigenvalues, and the scores up to their signs."""
    left, singular, _ = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)
    return singular[:q] ** 2 / len(x), np.abs(left[:, :q] * singular[:q])
