"""What a solver is asked for, and what it hands back."""

from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from ppca_dask.maths.moments import Moments
from ppca_dask.maths.noise import Noise
from ppca_dask.maths.rank import Rank, needs_spectrum
from ppca_dask.maths.scaling import Census, Scaling


class Status(Enum):
    """How a solver has ended."""

    DONE = auto()
    TOO_SLOW = auto()
    """The spectrum is so flat that the plan's direct alternative would finish sooner."""
    TOO_STEEP = auto()
    """float32 cannot resolve the spectrum: start again in float64."""
    STALLED = auto()
    """float32's rounding hid the gain from a step that was still large: go on in float64."""


@dataclass(frozen=True)
class Request:
    """The estimator's parameters, checked and free of labels."""

    rank: Rank
    solver: str
    noise: Noise
    scaling: Scaling
    prior: bool
    tol: float | None
    max_iter: int
    seed: int
    gaps_objection: str | None = None
    """Why any gaps in this data are not to be believed."""

    @property
    def fitting_scale(self) -> Scaling:
        return self.noise.scaling(self.scaling)

    def has_closed_form(self, census: Census) -> bool:
        """Whether the model follows from the spectrum, without EM."""
        return self.noise.isotropic and not census.n_gaps

    def accept(self, census: Census) -> Census:
        """Refuse, as soon as the first pass shows it, data that this request cannot fit."""
        census.check()
        if not census.n_gaps:
            return census
        gaps = f"The data has {census.n_gaps:,} scattered missing value(s)"
        if self.gaps_objection:
            raise ValueError(f"{gaps}. {self.gaps_objection}")
        if self.solver not in ("auto", "em"):
            raise ValueError(
                f'{gaps}, which solver="{self.solver}" cannot model. '
                'Use solver="auto" or solver="em".'
            )
        if needs_spectrum(self.rank):
            raise ValueError(
                f"{gaps}, and n_components={self.rank!r} needs complete data. Give a count, "
                "and choose it by the error on held-out entries (see the manual's page on "
                "missing data)."
            )
        return census


@dataclass(frozen=True)
class Report:
    """How a fit went.

    Attributes
    ----------
    solver : str
        The solver that produced the model.
    passes : int
        How many times the source was read. Passes served by the cache do not count.
    converged : bool
    residual : float
        What was compared with `tol`; 0 for a direct solver.
    objective : list of float
        The log-likelihood after each iteration or, under a prior, its variational bound.
    """

    solver: str
    passes: int = 0
    converged: bool = True
    residual: float = 0.0
    objective: list[float] = field(default_factory=list)

    def __getitem__(self, name: str) -> object:
        return vars(self)[name]


@dataclass(frozen=True)
class Spectrum:
    """The leading eigenpairs of the analysed covariance, with any gaps set to the mean."""

    census: Census
    values: np.ndarray
    vectors: np.ndarray
    """(q, d), zero at the features that are left out."""
    correlations: np.ndarray
    """Of the passive features with each component."""
    report: Report
    moments: Moments | None = None
