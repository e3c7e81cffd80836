"""How many components: a count, a fraction of the variance, or Minka's evidence."""

from math import ceil
from numbers import Integral

import numpy as np
import scipy

from ppca_dask.maths.scaling import Census

Rank = int | float | str | None
DEFAULT = 10

_CLIFF = 1e-3  # an eigenvalue this far below the one before it is only rounding
_LEAST_FLOOR = 3  # eigenvalues, to count as a floor of noise


def needs_spectrum(rank: Rank) -> bool:
    return not (rank is None or isinstance(rank, Integral))


def default(n: float, d: int) -> int:
    return max(1, min(DEFAULT, int(n) - 2, d - 1))


def count(rank: Rank, n: int, d: int, weight: float = 0) -> int:
    """The number of components to look for, where the shape settles it, and else the default."""
    if not isinstance(rank, Integral):
        return min(default(max(n, weight), d), n - 1)
    if int(rank) > min(n - 1, d):
        raise ValueError(
            f"n_components={rank} is too many for n_samples={n} and n_features={d} "
            f"(masks left out): the most is min(n_samples - 1, n_features) = {min(n - 1, d)}."
        )
    return int(rank)


def choose(rank: Rank, matrix: np.ndarray, census: Census) -> int:
    """The number of components, given the covariance or the Gram matrix."""
    n, d = census.n_samples, census.n_features
    if not needs_spectrum(rank):
        return count(rank, n, d, census.weight)
    spectrum = np.maximum(np.linalg.eigvalsh(matrix)[::-1][: min(n - 1, d)], 0)
    if isinstance(rank, float):
        return reaching(rank, spectrum, spectrum.sum()) or len(spectrum)
    # Minka's expansion holds as the long side grows, so wide data is judged transposed.
    return by_evidence(spectrum[: np.count_nonzero(matrix.diagonal())], max(census.rows.size, d))


def reaching(fraction: float, eigenvalues: np.ndarray, total: float) -> int | None:
    """The fewest of these eigenvalues that hold the fraction of the total, if they do."""
    enough = np.flatnonzero(np.cumsum(eigenvalues) >= fraction * total)
    return int(enough[0]) + 1 if len(enough) else None


def holding(fraction: float, values: np.ndarray, census: Census) -> int:
    """How many components hold the fraction or, if these do not, how many to look for next."""
    if q := reaching(fraction, values, census.total_variance):
        return q
    most = min(census.n_samples - 1, census.n_features)
    lacking = fraction * census.total_variance - values.sum()
    more = max(len(values), ceil(min(lacking / (values[-1] or lacking), most)))
    return min(len(values) + more, most)


def by_evidence(spectrum: np.ndarray, n: float) -> int:
    """The best number of components, given all d eigenvalues from n samples.

    The evidence is unbounded at the exact rank. That is the answer for data without noise. But
    taking anomalies, or repeating a sample, zeroes a few eigenvalues below a floor of noise,
    and those are left out.
    """
    d = len(spectrum)
    exact = int(np.sum(spectrum > 1e-13 * spectrum[0]))
    if 2 * exact <= d or d == 1:
        return exact
    cliffs = [k for k in range(d // 2 + 1, d) if spectrum[k] < _CLIFF * spectrum[k - 1]]
    kept = min([exact, *cliffs])
    best = _most_evidence(spectrum[:kept], n)
    return best if kept == d or kept - best >= _LEAST_FLOOR else kept


def _most_evidence(spectrum: np.ndarray, n: float) -> int:
    """Maximise the Laplace approximation of Minka (2000)."""
    d = len(spectrum)
    spectrum = spectrum / spectrum[0]
    best, best_evidence = 1, -np.inf
    log_prior = log_gaps = log_inverse_gaps = 0.0
    with np.errstate(divide="ignore", invalid="ignore"):
        for q in range(1, d):
            kept, last = spectrum[:q], spectrum[q - 1]
            noise = spectrum[q:].mean()
            half = (d - q + 1) / 2
            log_prior += scipy.special.gammaln(half) - half * np.log(np.pi) - np.log(2)
            log_gaps += np.log(last - spectrum[q:]).sum()
            log_inverse_gaps += np.log(1 / last - 1 / kept[:-1]).sum()
            angles = d * q - q * (q + 1) / 2
            log_hessian = log_gaps + log_inverse_gaps + angles * np.log(n)
            log_hessian += (d - q) * np.log(1 / noise - 1 / kept).sum()
            evidence = log_prior - n / 2 * (np.log(kept).sum() + (d - q) * np.log(noise))
            evidence += (angles + q) / 2 * np.log(2 * np.pi) - log_hessian / 2 - q / 2 * np.log(n)
            if np.isfinite(evidence) and evidence > best_evidence:
                best, best_evidence = q, evidence
    return best
