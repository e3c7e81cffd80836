"""The right answers, in float64, by code that shares nothing with the package."""

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from .harness import COMPONENTS


def principal_axes(x, q=COMPONENTS):
    """Return the top eigenvalues (divisor n) and the loadings, (d, q), of centred float64 `x`."""
    n, d = x.shape
    tall = x if n >= d else x.T
    size = tall.shape[1]
    if size <= 4000:
        product = tall.T @ tall
    else:
        product = scipy.sparse.linalg.LinearOperator((size, size), lambda v: tall.T @ (tall @ v))
    values, vectors = scipy.sparse.linalg.eigsh(product, q, tol=1e-12)
    values, vectors = values[::-1] / n, vectors[:, ::-1]
    return values, vectors * np.sqrt(values) if n >= d else x.T @ vectors / np.sqrt(n)


def eigenvalues(x, q=COMPONENTS):
    return principal_axes(x - x.mean(axis=0, dtype=np.float64), q)[0]


def eigenvalue_error(found, expected):
    return float(np.max(np.abs(np.divide(found, expected) - 1)))


def _outer(a):
    return a[:, :, None] * a[:, None, :]


class Gappy:
    """Data with NaN, under the model ``x ≈ u @ (z, 1)``: `u` is (d, q + 1), the mean last."""

    def __init__(self, x):
        missing = np.isnan(x)
        self.centre = np.nanmean(x, axis=0, dtype=np.float64)
        self.x = x - self.centre
        self.x[missing] = 0
        self.gaps = scipy.sparse.csr_array(missing).astype(np.float64)
        self.observed = x.size - self.gaps.nnz
        self.squares = np.vdot(self.x, self.x)

    @staticmethod
    def _sum_observed(gaps, terms):
        absent = gaps @ terms.reshape(len(terms), -1)
        return terms.sum(axis=0) - absent.reshape(-1, *terms.shape[1:])

    def _posterior(self, u, noise):
        """Return each row's posterior mean and covariance, and the total log-likelihood."""
        uu, xu = self._sum_observed(self.gaps, _outer(u)), self.x @ u
        precision = np.eye(COMPONENTS) + uu[:, :-1, :-1] / noise
        b = (xu[:, :-1] - uu[:, :-1, -1]) / noise
        covariance = np.linalg.inv(precision)
        mean = np.einsum("ijk,ik->ij", covariance, b)
        squares = self.squares - 2 * xu[:, -1].sum() + uu[:, -1, -1].sum()
        deviance = self.observed * np.log(2 * np.pi * noise) + squares / noise - np.vdot(b, mean)
        return mean, covariance, -(deviance + np.linalg.slogdet(precision)[1].sum()) / 2

    def log_likelihood(self, mean, loadings, noise):
        """Return the total log-likelihood of a model whose `loadings` are (d, q)."""
        return self._posterior(np.column_stack([loadings, mean - self.centre]), noise)[2]

    def optimum(self):
        """Run parameter-expanded EM from the mean-filled fit until the eigenvalues settle."""
        (n, d), (values, loadings) = self.x.shape, principal_axes(self.x)
        u = np.column_stack([loadings, np.zeros(d)])
        noise = (self.squares / n - values.sum()) / (d - COMPONENTS)
        for _ in range(500):
            mean, covariance, log_likelihood = self._posterior(u, noise)
            z = np.column_stack([mean, np.ones(n)])
            zz = _outer(z)
            zz[:, :-1, :-1] += covariance
            xz = self.x.T @ z
            u = np.linalg.solve(self._sum_observed(self.gaps.T, zz), xz[..., None])[..., 0]
            noise = (self.squares - np.vdot(u, xz)) / self.observed
            shift = mean.mean(axis=0)
            spread = zz.mean(axis=0)[:-1, :-1] - np.outer(shift, shift)
            u[:, -1] += u[:, :-1] @ shift
            u[:, :-1] = u[:, :-1] @ np.linalg.cholesky(spread)
            previous, values = values, np.linalg.eigvalsh(u[:, :-1].T @ u[:, :-1])[::-1] + noise
            if eigenvalue_error(values, previous) < 1e-7:
                return {"eigenvalues": values, "log_likelihood": log_likelihood}
        raise RuntimeError("the reference EM did not converge")
