"""What a solver is asked for, and what it hands back."""

from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from ppca_dask.blocks.rounding import resolves_spectrum
from ppca_dask.maths.model import LatentModel, from_spectrum, isotropic_fit
from ppca_dask.maths.moments import Moments
from ppca_dask.maths.noise import Noise
from ppca_dask.maths.rank import Rank
from ppca_dask.maths.scaling import Census, Scaling

_FEW_GAPS, _FEW_IN_A_FEATURE = 0.01, 0.2


class Status(Enum):
    """Why a solver has given up."""

    TOO_SLOW = auto()
    """The spectrum is so flat that the plan's direct alternative would finish sooner."""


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

    def wants_spectrum(self, census: Census) -> bool:
        """Whether gaps are so few and so scattered that the mean-filled fit is nearly right."""
        count = census.stats.count
        rarest = count[count > 0].min() / census.weight
        return not census.n_gaps or (
            census.gap_fraction <= _FEW_GAPS and rarest >= 1 - _FEW_IN_A_FEATURE
        )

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
        if self.rank == "mle":
            raise ValueError(
                f'{gaps}, and n_components="mle" needs complete data. Use "cv", which chooses '
                "by the error on held-out entries, or give a count or a fraction."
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
    """The leading eigenpairs of the analysed covariance, with any gaps filled."""

    census: Census
    values: np.ndarray
    vectors: np.ndarray
    """(q, d), zero at the features that are left out."""
    correlations: np.ndarray
    """Of the passive features with each component."""
    report: Report
    moments: Moments | None = None
    refilled: "Spectrum | None" = None
    """That of the expected covariance, with its likelihood, if the last pass found it too."""

    def resolved(self) -> bool:
        """Whether float32 was good enough."""
        census, values = self.census, self.values
        mean = census.total_variance / census.n_features
        noise = isotropic_fit(values, census)[0] if len(values) < census.n_features else mean
        return resolves_spectrum(values, noise, mean, entrywise=self.moments is not None)

    def leading(self, q: int) -> "Spectrum":
        parts = self.values[:q], self.vectors[:q], self.correlations[:q]
        return Spectrum(self.census, *parts, self.report, self.moments)

    def model(self) -> LatentModel:
        return from_spectrum(self.values, self.vectors, self.correlations, self.census)


@dataclass(frozen=True)
class Fit:
    model: LatentModel
    report: Report
    moments: Moments | None = None
    """Kept if the fit formed them from complete data, so that more samples can be added."""
    gap_model: LatentModel | None = None
    """What fills the gaps, where that is not `model`."""
