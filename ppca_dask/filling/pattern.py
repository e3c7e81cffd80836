"""Whether the gaps are scattered, or split the samples into groups that share few features.

With groups, as of cohorts, EM must join up what each knows, which is slow and gains little at each
step. With scattered gaps, as under passing clouds, it has no such work.
"""

from dataclasses import dataclass

import numpy as np

from ppca_dask.blocks.block import Block
from ppca_dask.filling.holdout import Piece

_ROWS, _COLUMNS = 256, 512
_SCATTERED = 0.2  # Clouds give up to 0.1, and two cohorts that share a third of the features 0.5.


@dataclass(frozen=True)
class Probe:
    """A few samples and features, from all over the data."""

    rows: np.ndarray
    columns: np.ndarray

    @classmethod
    def among(cls, rows: int, seen: np.ndarray, rng: np.random.Generator) -> "Probe":
        """Given the number of rows, and which features hold anything."""
        columns = np.flatnonzero(seen)
        return cls(
            np.sort(rng.choice(rows, min(rows, _ROWS), replace=False)),
            np.sort(rng.choice(columns, min(len(columns), _COLUMNS), replace=False)),
        )

    def read(self, block: Block) -> list[Piece]:
        """Places in the probe, and which entries are observed there."""
        _, rows, down = np.intersect1d(block.rows, self.rows, True, return_indices=True)
        _, columns, across = np.intersect1d(block.columns, self.columns, True, return_indices=True)
        return [(down, across, block.observed(rows)[:, columns])]

    def scattered(self, pieces: list[Piece]) -> bool:
        """By the second eigenvalue of a random walk between features that are seen together."""
        seen = np.zeros((len(self.rows), len(self.columns)))
        for rows, columns, part in pieces:
            seen[np.ix_(rows, columns)] = part
        seen /= np.sqrt(np.outer(seen.sum(axis=1), seen.sum(axis=0)).clip(1))
        values = np.linalg.eigvalsh(seen @ seen.T)
        return len(values) < 2 or bool(values[-2] < _SCATTERED)
