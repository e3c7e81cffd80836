"""The fitted latent model `x = W z + μ + ε`, and the ways of arriving at one."""

from dataclasses import dataclass, replace

import numpy as np

from ppca_dask.maths import packed
from ppca_dask.maths.rotation import varimax
from ppca_dask.maths.scaling import Census, seldom_seen
from ppca_dask.maths.shrinkage import shrinkage
from ppca_dask.maths.subspace import narrow, reciprocal, singular_pairs, widen

NOISE_FLOOR = 1e-13
"""The least noise variance, as a fraction of the mean variance: about rounding level."""

_SLAB = 4096


@dataclass(frozen=True)
class Uncertainty:
    """What is not known about each feature's loadings and mean, in the input's units.

    It adds `variance + tr(covariance · E[(z − centre)(z − centre)ᵀ])` to a prediction's
    variance. Only rarely seen features have their own covariance and centre. The others
    share the identity, times their `shared` number, and the centre 0.
    """

    variance: np.ndarray  # (d,)
    shared: np.ndarray  # (d,)
    features: np.ndarray  # (r,): the rarely seen
    covariance: np.ndarray  # (q (q + 1) / 2, r), packed
    centre: np.ndarray  # (q, r)

    @classmethod
    def plain(cls, variance: np.ndarray, shared: np.ndarray, q: int) -> "Uncertainty":
        """With no feature that has a covariance of its own."""
        none = np.empty(0, np.intp)
        return cls(variance, shared, none, np.empty((packed.size(q), 0)), np.empty((q, 0)))

    @classmethod
    def joined(cls, parts: list[tuple[np.ndarray, "Uncertainty"]], width: int) -> "Uncertainty":
        """From parts that each cover the features listed beside them."""
        variance, shared = np.zeros((2, width))
        for columns, part in parts:
            variance[columns], shared[columns] = part.variance, part.shared
        features = np.concatenate([columns[part.features] for columns, part in parts])
        order = np.argsort(features)
        covariance = np.hstack([part.covariance for _, part in parts])[:, order]
        centre = np.hstack([part.centre for _, part in parts])[:, order]
        return cls(variance, shared, features[order], covariance, centre)

    def mean_variance(self) -> np.ndarray:
        """What it adds on average, for a standard normal z."""
        q = len(self.centre)
        variance = self.variance + q * self.shared
        second = packed.outer(self.centre) + packed.pack(np.eye(q))[:, None]
        variance[self.features] += np.einsum("pr,pr->r", packed.doubled(second), self.covariance)
        return variance

    def turned(self, turn: np.ndarray, shift: np.ndarray | float = 0) -> "Uncertainty":
        """For new loadings `turn @ W`, where the old z is `turnᵀ z + shift`."""
        covariance = np.empty_like(self.covariance)
        for batch in packed.batches(len(self.features), len(turn)):
            half = np.tensordot(turn, packed.unpack(self.covariance[:, batch]), 1)
            covariance[:, batch] = packed.pack(turn @ half)
        centre = np.linalg.solve(turn.T, (self.centre.T - shift).T)
        return replace(self, covariance=covariance, centre=centre)


@dataclass(frozen=True)
class LatentModel:
    """A fitted model over all d features of the input, masked ones included."""

    mean: np.ndarray
    """(d,), in the input's units; NaN marks a masked feature."""
    loadings: np.ndarray
    """(q, d), in the input's units. A feature of zero weight has the limit of a small weight's."""
    noise: np.ndarray
    """(d,), in the input's units. What the loadings leave of a feature's variance."""
    factor: np.ndarray
    """(d,): weights and scale together; zero for a feature that is left out."""
    deviation: np.ndarray
    """(d,): each feature's standard deviation, in the input's units; zero if it is constant."""
    components: np.ndarray
    """(q, d), orthonormal, of the analysed data."""
    eigenvalues: np.ndarray
    rotation: np.ndarray
    """(q, q): what the loadings have been multiplied by."""
    total_variance: float
    n_samples: int
    log_likelihood: float
    uncertainty: Uncertainty | None = None
    sample_size: float | None = None
    """How many samples the weighted ones count as, where that is not `n_samples`."""
    measured_shrinkage: np.ndarray | None = None
    """Given where the features may be linked, as variants are."""
    flipped: tuple[int, ...] = ()
    """The components whose signs the user has chosen."""

    @property
    def q(self) -> int:
        return len(self.loadings)

    @property
    def size(self) -> float:
        return self.sample_size or self.n_samples

    @property
    def fitted(self) -> np.ndarray:
        return self.factor > 0

    @property
    def analysed_noise(self) -> np.ndarray:
        return self.noise * self.factor**2

    def eigenvalue_errors(self, n: np.ndarray | float | None = None) -> np.ndarray:
        """North et al. (1982): `λ √(2 / n)`."""
        return self.eigenvalues * np.sqrt(2 / (self.size if n is None else n))

    @property
    def shrinkage(self) -> np.ndarray:
        if self.measured_shrinkage is not None:
            return self.measured_shrinkage
        return shrinkage(self.eigenvalues, self.total_variance, self.size, int(self.fitted.sum()))

    @property
    def whitening(self) -> np.ndarray:
        """(q, q), to unit variance from the posterior means' `P / (1 + P)`, for `P = Wᵀ Ψ⁻¹ W`."""
        weight = reciprocal(self.noise) * self.fitted
        signal, axes = np.linalg.eigh((self.loadings * weight) @ self.loadings.T)
        return (axes * np.sqrt(1 + reciprocal(signal.clip(0)))) @ axes.T

    @property
    def rotated_variance(self) -> np.ndarray:
        """The variance that each rotated component accounts for; the sum is unchanged."""
        return self.rotation**2 @ self.eigenvalues

    @property
    def patterns(self) -> np.ndarray:
        """Each feature's change, in its own units, per unit of each classical score."""
        patterns = self.components * reciprocal(self.factor)
        if (passive := ~self.fitted & (self.deviation > 0)).any():
            # The components are a mix of the loadings, and so the same mix at these features.
            mix = np.linalg.pinv((self.loadings * self.factor) @ self.components.T)
            patterns[:, passive] = mix @ self.loadings[:, passive]
        return patterns

    @property
    def component_regressions(self) -> np.ndarray:
        """The covariance of each feature with each standardised, rotated PC score."""
        return (self.rotation * np.sqrt(self.eigenvalues)) @ self.patterns

    def check_scales(self) -> None:
        """Refuse a PPCA in which a few features are so large that they round the others away."""
        n, d, total = self.n_samples, int(self.fitted.sum()), self.total_variance
        least = self.eigenvalues[-1]
        if self.q < min(n - 1, d):
            least = min(least, self.analysed_noise.max() * max(1, d / n))
        if least > NOISE_FLOOR * total:
            return
        # Data without noise comes here too, but its variance is spread over its features.
        spread = self.deviation * self.factor
        sizes = np.sort(spread[spread > 0])
        others = sizes[: max(len(sizes) - self.q, 1)]
        if np.mean(others**2) < 100 * NOISE_FLOOR * total:
            raise ValueError(
                f"Feature {spread.argmax()} varies at least {sizes[-1] / others[-1]:.0e} times as "
                "much as the smaller ones, whose components and noise would be lost in its "
                'rounding. Use scale="std", or put the features in similar units.'
            )

    def rotated(self) -> "LatentModel":
        """After varimax, in order of variance. The likelihood does not change."""
        turn = varimax(self.loadings * self.factor)
        turn = turn[np.argsort(-(turn**2 @ self.eigenvalues), kind="stable")]
        turn = turn * _signs(turn @ self.loadings * self.factor)
        uncertainty = self.uncertainty and self.uncertainty.turned(turn)
        return replace(self, loadings=turn @ self.loadings, rotation=turn, uncertainty=uncertainty)

    def signed(self, axes: np.ndarray, latent: np.ndarray) -> "LatentModel":
        """With the components times the first signs, and the loadings times the second."""
        return replace(
            self,
            components=self.components * axes[:, None],
            loadings=self.loadings * latent[:, None],
            rotation=self.rotation * np.outer(latent, axes),
            uncertainty=self.uncertainty and self.uncertainty.turned(np.diag(latent)),
        )

    def flip(self, chosen: list[int]) -> "LatentModel":
        signs = np.where(np.isin(range(self.q), chosen), -1.0, 1.0)
        flipped = tuple(sorted({*self.flipped} ^ {*chosen}))
        return replace(self.signed(signs, signs), flipped=flipped)

    def following(self, earlier: "LatentModel") -> "LatentModel":
        """With each component that was flipped in an earlier model pointing as it does there."""
        if not earlier.flipped:
            return self
        axes, latent = np.ones((2, self.q))
        for at in (at for at in earlier.flipped if at < min(self.q, earlier.q)):
            axes[at] = np.copysign(1, self.components[at] @ earlier.components[at])
            latent[at] = np.copysign(1, self.loadings[at] * self.factor**2 @ earlier.loadings[at])
        return replace(self.signed(axes, latent), flipped=earlier.flipped)


def isotropic_fit(eigenvalues: np.ndarray, census: Census) -> tuple[float, float]:
    """The maximum-likelihood σ² for these leading eigenvalues, and the log-likelihood."""
    q, d, total = len(eigenvalues), census.n_features, census.total_variance
    rest = max(total - eigenvalues.sum(), 0.0) if d > q else 0.0
    noise = max(rest / max(d - q, 1), NOISE_FLOOR * total / d)
    kept = np.maximum(eigenvalues, noise)
    log_det = np.log(kept).sum() + (d - q) * np.log(noise)
    trace = (eigenvalues / kept).sum() + rest / noise
    log_likelihood = -census.weight / 2 * (d * np.log(2 * np.pi) + log_det + trace)
    return noise, float(log_likelihood + census.log_jacobian)


def from_spectrum(
    eigenvalues: np.ndarray, components: np.ndarray, correlations: np.ndarray, census: Census
) -> LatentModel:
    """The closed form of Tipping and Bishop (1999): `W = U (Λ − σ² I)^½`.

    `correlations` are those of the passive features with each component.
    """
    noise, log_likelihood = isotropic_fit(eigenvalues, census)
    signs, passive, inverse = _signs(components), census.passive, reciprocal(census.factor)
    components *= signs
    # A component that ties with the noise keeps a trace of its loadings, for `patterns`.
    signal = np.maximum(eigenvalues - noise, 1e-16 * eigenvalues * (eigenvalues > noise / 2))
    loadings = components * np.sqrt(signal)[:, None]
    loadings *= inverse
    deviation = np.sqrt(census.stats.variance) * census.stats.varies
    shares = correlations * signs * np.sqrt(signal * reciprocal(eigenvalues))[:, None]
    loadings[:, passive] = shares * deviation[passive]
    noises = np.where(census.fitted, noise * inverse**2, census.stats.variance)
    noises[passive] *= np.maximum(1 - np.einsum("qp,qp->p", shares, shares), NOISE_FLOOR)
    return LatentModel(
        mean=np.where(census.stats.count > 0, census.stats.mean, np.nan),
        loadings=loadings,
        noise=noises,
        factor=census.factor,
        deviation=deviation,
        components=components,
        eigenvalues=eigenvalues,
        rotation=np.eye(len(eigenvalues)),
        total_variance=census.total_variance,
        n_samples=census.n_samples,
        log_likelihood=log_likelihood,
        sample_size=None if census.rows.size == census.n_samples else census.rows.size,
    )


def from_parameters(
    mean: np.ndarray,
    loadings: np.ndarray,
    noise: np.ndarray,
    census: Census,
    log_likelihood: float,
    uncertainty: Uncertainty | None,
    with_axes: bool = True,
) -> LatentModel:
    """From an estimate in the input's units, turned so that `Wᵀ Ψ⁻¹ W` is diagonal.

    The components are the principal axes of `C = W Wᵀ + Ψ` within the span of W, or zero
    for a model that only predicts. `loadings` is turned in place.
    """
    fitted, factor = census.fitted, census.factor
    weight = reciprocal(noise) * fitted
    turn = np.linalg.eigh(np.array([loadings @ (row * weight) for row in loadings]))[1].T[::-1]
    for start in range(0, len(noise), _SLAB):
        loadings[:, start : start + _SLAB] = turn @ loadings[:, start : start + _SLAB]
    signs = np.concatenate([_signs(row[None] * factor) for row in loadings])
    loadings *= signs
    turn = turn * signs

    values, axes = np.zeros(len(turn)), np.broadcast_to(0.0, loadings.shape)
    if with_axes:
        signal, axes = singular_pairs(narrow(loadings, fitted) * factor[fitted])
        values, mix = np.linalg.eigh(
            np.diag(signal) + (axes * (noise * factor**2)[fitted]) @ axes.T
        )
        axes = mix.T[::-1] @ axes
        axes = widen(axes * _signs(axes), fitted)
    variance = np.einsum("qd,qd->d", loadings, loadings) + noise
    may_vary = census.stats.varies | seldom_seen(census.stats, census.rows)
    return LatentModel(
        mean=np.where(census.stats.count > 0, mean, np.nan),
        loadings=loadings,
        noise=noise,
        factor=factor,
        deviation=np.sqrt(variance) * may_vary,
        components=axes,
        eigenvalues=values[::-1].copy(),
        rotation=np.eye(len(turn)),
        total_variance=float((variance if census.n_gaps else census.stats.variance) @ factor**2),
        n_samples=census.n_samples,
        log_likelihood=log_likelihood,
        sample_size=None if census.rows.size == census.n_samples else census.rows.size,
        uncertainty=uncertainty and uncertainty.turned(turn),
    )


def _signs(vectors: np.ndarray) -> np.ndarray:
    """The column of ±1 that makes each row's entry of largest magnitude positive."""
    return np.where(vectors.max(axis=1) >= -vectors.min(axis=1), 1.0, -1.0)[:, None]
