"""Block Lanczos with Rayleigh–Ritz and thick restarts, for a positive semi-definite S.

Vectors are rows. The caller applies S, so that each application can be a pass over the data.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

_DIRECT_SIZE = 700  # up to here LAPACK is faster than iterating
_SLAB = 2**13
_BEST_GAIN = 0.2  # no more is counted on, since early Ritz values are too low


@dataclass(frozen=True)
class Subspace:
    """An orthonormal `basis` Q, its `image` Q S, and the `projected` Q S Qᵀ."""

    basis: np.ndarray
    image: np.ndarray
    projected: np.ndarray
    earlier: np.ndarray
    """The Ritz vectors before the last extension, as coefficients: a restart keeps them."""
    riders: np.ndarray
    """More columns of the image, which are combined as it is, and take no other part."""

    @classmethod
    def spanning(cls, vectors: np.ndarray, image: np.ndarray, riders: np.ndarray) -> "Subspace":
        """From vectors that need not be orthonormal, and their image."""
        mix = _whitening(vectors, 1e-3)
        basis, image = mix @ vectors, mix @ image
        projected = (basis @ image.T).astype(np.float64)
        return cls(basis, image, projected, np.empty((0, len(mix))), mix @ riders)

    @cached_property
    def _ritz(self) -> tuple[np.ndarray, np.ndarray]:
        values, vectors = np.linalg.eigh((self.projected + self.projected.T) / 2)
        return np.maximum(values[::-1], 0), np.ascontiguousarray(vectors.T[::-1])

    @property
    def values(self) -> np.ndarray:
        return self._ritz[0]

    def _combine(self, coefficients: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        return coefficients.astype(vectors.dtype) @ vectors

    def vectors(self, count: int) -> np.ndarray:
        return self._combine(self._ritz[1][:count], self.basis)

    def residuals(self, count: int) -> np.ndarray:
        """`S y − θ y` for the leading Ritz pairs."""
        coefficients = self._ritz[1][:count]
        residuals = self._combine(coefficients, self.image)
        residuals -= self._combine(coefficients * self.values[:count, None], self.basis)
        return residuals

    def error(self, residuals: np.ndarray, q: int, tol: float, refined: bool = False) -> float:
        """The largest `‖S y − θ y‖ / θ` of the first q, not counting rounding.

        A `refined` vector has been multiplied by S once more, which shrinks its residual by
        the ratio of the eigenvalues beyond the block to its own.
        """
        if len(residuals) < q:
            return np.inf
        if len(self.basis) == self.basis.shape[1]:
            return 0.0
        errors = self._errors(residuals[:q], tol)
        if refined:
            beyond = self.values[len(residuals) - 1] / (self.values[:q] + self._rounding)
            errors *= np.clip(beyond, _BEST_GAIN, 1)
        return float(errors.max())

    def settled(self, residuals: np.ndarray, tol: float) -> int:
        """How many of the leading pairs are so far within `tol` that they need no more work."""
        return int(np.cumprod(self._errors(residuals, tol / 10) <= tol / 10).sum())

    @property
    def _rounding(self) -> float:
        return 16 * np.finfo(self.basis.dtype).eps * self.values.max(initial=0) + 1e-300

    def _errors(self, residuals: np.ndarray, tol: float) -> np.ndarray:
        return _norms(residuals) / (
            self.values[: len(residuals)] + self._rounding / max(tol, 1e-16)
        )

    def directions(self, residuals: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """Up to `count` new orthonormal vectors: the residuals, topped up at random."""
        size, length = self.basis.shape
        count = min(count, length - size)
        fresh = orthonormal(residuals[:count], self.basis)
        if len(fresh) < count:
            extra = random_vectors(rng, count - len(fresh), length, self.basis.dtype)
            fresh = orthonormal(np.concatenate([fresh, extra]), self.basis)
        return fresh

    def restarted(self, count: int, capacity: int) -> "Subspace":
        """Shrink, if need be, to leave room for `count` more vectors."""
        if len(self.basis) + count <= capacity:
            return self
        leading = self._ritz[1][: max(count, capacity // 2 - count)]
        mix = np.linalg.qr(np.concatenate([leading, self.earlier]).T)[0].T
        return Subspace(
            self._combine(mix, self.basis),
            self._combine(mix, self.image),
            mix @ self.projected @ mix.T,
            np.empty((0, len(mix))),
            self._combine(mix, self.riders),
        )

    def extended(
        self, vectors: np.ndarray, image: np.ndarray, riders: np.ndarray, settled: int = 0
    ) -> "Subspace":
        """With more vectors, orthonormal to those held, for the pairs after the `settled` ones."""
        size, count = len(self.basis), len(vectors)
        basis = np.concatenate([self.basis, vectors])
        projected = np.pad(self.projected, (0, count))
        projected[size:] = image @ basis.T
        projected[:size, size:] = projected[size:, :size].T
        earlier = np.pad(self._ritz[1][settled:][:count], ((0, 0), (0, count)))
        image, riders = np.concatenate([self.image, image]), np.concatenate([self.riders, riders])
        return Subspace(basis, image, projected, earlier, riders)

    def refined(self, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The leading `principal_axes` of the Nyström approximation: half a free power step."""
        values, coefficients = (part[:count] for part in self._ritz)
        coefficients = coefficients * reciprocal(np.sqrt(values))[:, None]
        riders = coefficients @ self.riders
        if values[-1] <= 1e3 * np.finfo(self.basis.dtype).eps * values[0]:
            return values, np.linalg.qr(self.vectors(count).T.astype(np.float64))[0].T, riders
        return principal_axes(self._combine(coefficients, self.image), riders)


def reciprocal(values: np.ndarray) -> np.ndarray:
    """1 / x, with 0 for 0."""
    return np.divide(1, values, out=np.zeros(values.shape), where=values > 0)


def widen(vectors: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Vectors over the kept features, with zeros put in for the others."""
    if kept.all():
        return vectors
    whole = np.zeros((len(vectors), len(kept)), vectors.dtype)
    whole[:, kept] = vectors
    return whole


def narrow(vectors: np.ndarray, kept: np.ndarray) -> np.ndarray:
    return vectors if kept.all() else vectors.take(np.flatnonzero(kept), axis=-1)


def random_vectors(rng: np.random.Generator, count: int, size: int, dtype: np.dtype) -> np.ndarray:
    """Random vectors of about unit length."""
    vectors = rng.random((count, size), dtype)
    vectors -= 0.5
    vectors *= (12 / max(size, 1)) ** 0.5
    return vectors


def orthonormal(vectors: np.ndarray, against: np.ndarray | None = None) -> np.ndarray:
    """An orthonormal basis of what the vectors add to `against`, less what rounding made."""
    for least in (100 * np.finfo(vectors.dtype).eps, 0.1):
        norms = _norms(vectors)
        if against is not None:
            vectors = vectors - (vectors @ against.T) @ against
        vectors = _whitening(vectors, least, norms) @ vectors
    return vectors


def _norms(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.vecdot(vectors, vectors), dtype=np.float64)


def _whitening(vectors: np.ndarray, least: float, norms: np.ndarray | None = None) -> np.ndarray:
    """M such that M V is orthonormal, without directions of squared length under `least`."""
    norms = _norms(vectors) if norms is None else norms
    scale = (norms > 1e-15) / np.maximum(norms, 1e-15)
    values, axes = np.linalg.eigh((vectors @ vectors.T) * np.outer(scale, scale))
    kept = values > least
    whitening = (axes[:, kept] / np.sqrt(values[kept])).T * scale
    # Near the identity, rounding alone picks the axes. Turning back makes them not matter.
    return (axes @ whitening if kept.all() else whitening).astype(vectors.dtype)


def singular_pairs(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues and eigenvectors of `VᵀV` for a few long rows V, in float64."""
    vectors = vectors.astype(np.float64)
    values, axes = np.linalg.eigh(vectors @ vectors.T)
    if values[0] > 1e-4 * values[-1]:
        turn = (axes / np.sqrt(values)).T[::-1]
        for start in range(0, vectors.shape[1], _SLAB):
            vectors[:, start : start + _SLAB] = turn @ vectors[:, start : start + _SLAB]
        return values[::-1], vectors
    # Squaring has cost too many digits.
    axes, singular, _ = np.linalg.svd(vectors.T, full_matrices=False)
    return singular**2, axes.T


def principal_axes(
    vectors: np.ndarray, riders: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The `singular_pairs`, and more columns of V, turned as V is to reach them."""
    values, axes = singular_pairs(vectors)
    if riders.size:
        left, _, right = np.linalg.svd(axes @ vectors.T)
        riders = left @ right @ riders
    return values, axes, riders


def leading_eigenpairs(matrix: np.ndarray, q: int) -> tuple[np.ndarray, np.ndarray]:
    """The q largest eigenvalues of a float64 matrix held in memory, and their vectors as rows."""
    size, count = len(matrix), q + 6
    if size > max(_DIRECT_SIZE, 40 * count):
        rng, unit = np.random.default_rng(0), np.trace(matrix) or 1.0
        start = random_vectors(rng, count, size, matrix.dtype)
        # What is left of the start would swamp a vector's entries at features of tiny weight.
        start *= matrix.diagonal() > 1e-12 * unit
        space = Subspace.spanning(start, start @ matrix / unit, start[:, :0])
        # Beyond this many products, LAPACK would have been quicker.
        for _ in range(size // count):
            residuals = space.residuals(count)
            if space.error(residuals, q, 1e-10) <= 1e-10:
                return space.values[:q] * unit, space.vectors(q)
            space = space.restarted(count, 10 * count)
            fresh = space.directions(residuals, count, rng)
            space = space.extended(fresh, fresh @ matrix / unit, fresh[:, :0])
    values, vectors = scipy.linalg.eigh(
        matrix, subset_by_index=(size - q, size - 1), check_finite=False
    )
    return np.maximum(values[::-1], 0), vectors.T[::-1]
