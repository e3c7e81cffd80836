"""Varimax rotation."""

import numpy as np


def varimax(loadings: np.ndarray) -> np.ndarray:
    """The orthogonal R for which `R @ loadings` (q, d) maximises Kaiser's normalised criterion.

    Kaiser's method: turn each pair of components by its best angle, until none turns.
    Every turn raises the criterion, and a start at its minimum does not hold it there.
    """
    lengths = np.linalg.norm(loadings, axis=0)
    kept = lengths > 1e-10 * lengths.max()
    q, d = len(loadings), int(kept.sum())
    # The rotation rides along in the last q columns.
    both = np.concatenate([loadings[:, kept] / lengths[kept], np.eye(q)], axis=1)
    for _ in range(200):
        largest = 0.0
        for first, second in zip(*np.triu_indices(q, 1), strict=True):
            x, y = both[first, :d], both[second, :d]
            u, v = x * x - y * y, 2 * x * y
            sum_u, sum_v = u.sum(), v.sum()
            sine = 2 * (u @ v - sum_u * sum_v / max(d, 1))
            cosine = u @ u - v @ v - (sum_u**2 - sum_v**2) / max(d, 1)
            if np.hypot(sine, cosine) <= 1e-12 * d:
                continue
            angle = np.arctan2(sine, cosine) / 4
            turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
            both[[first, second]] = turn @ both[[first, second]]
            largest = max(largest, abs(angle))
        if largest < 1e-7:
            break
    return both[:, d:]
