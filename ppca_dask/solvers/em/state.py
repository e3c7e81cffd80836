"""What EM holds from one iteration to the next.

The data is centred on each feature's observed mean, and scaled to a mean variance of 1.
z has a free normal prior (parameter expansion), which is undone only at the end.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppca_dask.maths import packed
from ppca_dask.maths.noise import Noise
from ppca_dask.maths.posterior import Gaussian, LatentTotals
from ppca_dask.maths.scaling import Census

_RARE = 20  # observations per coefficient, below which a feature keeps its own spread
RARE_BYTES = 2**24  # the most that those spreads may take


@dataclass(frozen=True)
class Problem:
    """What stays the same in every iteration. Arrays have one entry per feature."""

    noise: Noise
    centre: np.ndarray
    factor: np.ndarray
    """From the input's units to EM's; zero for a feature that is left out."""
    count: np.ndarray
    squares: np.ndarray
    rare: np.ndarray
    """Which features keep their own spread in the model."""
    has_prior: bool
    shared: bool
    """Whether the features share one scatter of z, which spares the sums of d q² / 2 numbers."""
    complete: bool
    """Whether they do so exactly, having neither gaps nor a prior."""
    hasty: bool
    """Whether a step that hardly raises the objective is short, however far it moves the fit."""
    size: float
    """How many samples there are, by weight."""
    unit: float
    """EM divides the samples' weights by this, since a prior needs them to be counts."""
    log_jacobian: float

    @classmethod
    def of(
        cls, census: Census, noise: Noise, q: int, prior: bool, shared: bool = False
    ) -> "Problem":
        factor = census.factor / np.sqrt(census.total_variance / census.n_features)
        unit = census.rows.unit
        count = census.stats.count / unit * census.fitted
        rare = np.zeros(len(count), bool)
        candidates = np.flatnonzero(census.fitted & (count < _RARE * (q + 1) * (not shared)))
        rarest = np.argsort(count[candidates], kind="stable")[
            : RARE_BYTES // (8 * packed.size(q + 1))
        ]
        rare[candidates[rarest]] = True
        return cls(
            noise=noise,
            centre=census.stats.mean,
            factor=factor,
            count=count,
            squares=census.stats.squares / unit * factor**2,
            rare=rare,
            has_prior=prior,
            shared=shared,
            complete=not (census.n_gaps or prior),
            hasty=shared,
            size=census.rows.size,
            unit=unit,
            log_jacobian=replace(census, factor=factor).log_jacobian,
        )

    def reported(self, objective: Any) -> Any:
        """In the input's units, and for the weights as they were given."""
        return objective * self.unit + self.log_jacobian


@dataclass(frozen=True)
class Parameters:
    """Of some features, which are the last axis."""

    coefficients: np.ndarray
    """w, then μ."""
    own: np.ndarray
    """The noise variance, over the common one."""

    @classmethod
    def empty(cls, q: int, width: int, dtype: np.dtype) -> "Parameters":
        return cls(np.zeros((q + 1, width), dtype), np.ones(width, dtype))

    @property
    def loadings(self) -> np.ndarray:
        return self.coefficients[:-1]

    @property
    def mean(self) -> np.ndarray:
        return self.coefficients[-1]

    def __getitem__(self, where: slice | np.ndarray) -> "Parameters":
        return Parameters(self.coefficients[:, where], self.own[where])

    def __setitem__(self, where: slice | np.ndarray, part: "Parameters") -> None:
        self.coefficients[:, where], self.own[where] = part.coefficients, part.own

    def astype(self, dtype: Any) -> "Parameters":
        return Parameters(*(part.astype(dtype, copy=False) for part in vars(self).values()))

    def since(self, earlier: "Parameters") -> np.ndarray:
        return np.vstack([self.coefficients - earlier.coefficients, self.own - earlier.own])


@dataclass(frozen=True)
class Estimate:
    """The parameters in use, which momentum may have carried beyond plain EM's."""

    used: Parameters
    plain: Parameters


@dataclass(frozen=True)
class State:
    """The parameters after an M-step, and what the E-step made of them."""

    estimate: Estimate
    common: float
    plain_common: float
    typical_noise: float
    loadings_prior: Gaussian | None
    earlier_loadings_prior: Gaussian | None
    latent_prior: Gaussian
    """As the E-step used it."""
    next_latent_prior: Gaussian
    carried: np.ndarray | None
    """From the E-step to the next M-step: sums by column, or moments by row."""
    objective: float
    latent: LatentTotals | None = None
    rounding: float = 0.0
    """How far the objective may be from its true value."""

    @property
    def q(self) -> int:
        return len(self.latent_prior.mean)

    @property
    def dtype(self) -> np.dtype:
        return self.estimate.used.own.dtype

    @property
    def noise(self) -> np.ndarray:
        return self.common * self.estimate.used.own.astype(np.float64)

    @property
    def reduction(self) -> np.ndarray:
        """The matrix that takes (w, μ) to their values for a standard normal z."""
        q = self.q
        matrix = np.eye(q + 1)
        matrix[:q, :q] = np.linalg.cholesky(self.latent_prior.covariance).T
        matrix[q, :q] = self.latent_prior.mean
        return matrix

    def afresh(self, dtype: Any = None) -> "State":
        """With the same parameters, but nothing carried from an E-step."""
        used = self.estimate.used.astype(dtype or self.dtype)
        return replace(self, estimate=Estimate(used, used), carried=None, objective=-np.inf)

    def standardised(self) -> Parameters:
        """For a standard normal z, and with the whole of each feature's noise as its own."""
        return Parameters(self.reduction @ self.estimate.used.coefficients, self.noise)


def movement(
    old: State, new: State, products: np.ndarray, count: np.ndarray
) -> tuple[float, float]:
    """How far the fit has moved, whatever z's rotation, and ignoring the prior's creep.

    It is the largest of: the root-mean-square change in fitted values, against the noise;
    the relative change in the noise; and the change in any eigenvalue, against itself and
    the eigenvalues that noise alone would give. Second comes the change in fitted values
    against their own size.
    """
    k = len(products) // 2
    now = new.reduction @ products[:k, :k] @ new.reduction.T
    then = old.reduction @ products[k:, k:] @ old.reduction.T
    cross = new.reduction @ products[:k, k:] @ old.reduction.T
    matched = np.linalg.svd(cross[:-1, :-1], compute_uv=False).sum() + cross[-1, -1]
    distance = np.trace(now) + np.trace(then) - 2 * matched - 1e-14 * np.trace(now)
    noise, old_noise = new.noise[count > 0], old.noise[count > 0]
    values = np.linalg.eigvalsh(now[:-1, :-1]) + noise.mean()
    old_values = np.linalg.eigvalsh(then[:-1, :-1]) + old_noise.mean()
    unresolved = noise.sum() / count[count > 0].mean() + 1e-9 * values[-1]
    moved = max(
        float(np.sqrt(max(distance, 0) / noise.sum())),
        float(np.sqrt(np.mean((noise - old_noise) ** 2)) / noise.mean()),
        float(np.max(np.abs(values - old_values) / (values + unresolved))),
    )
    return moved, float(np.sqrt(max(distance, 0) / (np.trace(now) + noise.mean())))
