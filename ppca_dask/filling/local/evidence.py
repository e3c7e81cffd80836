"""A window's samples, as the gap model sees them."""

from dataclasses import dataclass

import numpy as np

from ppca_dask.blocks.block import refuse_infinity
from ppca_dask.filling.local.features import Features
from ppca_dask.filling.local.ladder import batches


@dataclass(frozen=True)
class Evidence:
    """Arrays are float32, (features, samples)."""

    values: np.ndarray
    """Standardised, and 0 in a gap."""
    gaps: np.ndarray
    times: np.ndarray
    scores: np.ndarray
    """(samples, q): the mean of z, given each sample alone."""
    roots: np.ndarray
    """(samples, q, q): R, where the covariance of z is R Rᵀ."""

    @classmethod
    def of(cls, values: np.ndarray, times: np.ndarray, features: Features) -> "Evidence":
        """From standardised values with NaN in the gaps, which are overwritten."""
        gaps, q = np.isnan(values), features.loadings.shape[1]
        np.copyto(values, 0, where=gaps)
        refuse_infinity(np.vdot(values, values))
        precision, linear = np.tile(np.eye(q), (len(times), 1, 1)), np.zeros((len(times), q))
        for batch in batches(len(values)):
            root = np.sqrt(features.noise[batch, None])
            scaled = features.loadings[batch] / root
            linear += values[batch].T @ (scaled / root)
            for matrix, seen in zip(precision, ~gaps[batch].T, strict=True):
                part = scaled.compress(seen, axis=0)
                matrix += part.T @ part
        strengths, axes = np.linalg.eigh(precision)
        # Rounding may have taken away some of the prior's precision.
        roots = axes / np.sqrt(strengths.clip(1))[:, None]
        scores = np.matvec(roots, np.vecmat(linear, roots))
        return cls(values, gaps.astype(np.float32), times, scores, roots.astype(np.float32))

    def smoothed_scores(self, prior: np.ndarray) -> np.ndarray:
        """(q, samples). A sample that says little of a component borrows from the others."""
        certainty = 1 / np.square(self.roots, dtype=float).sum(axis=2).T
        systems = prior + (certainty - 1).clip(0)[:, :, None] * np.eye(len(prior))
        found = np.linalg.solve(systems, (certainty * self.scores.T)[..., None])
        return found[..., 0].astype(np.float32)
