"""The covariance as an operator, applied in one read of each strip and never formed.

Row strips apply `S = D Xᵀ X D / n` to vectors over the features. Column strips apply its
dual `X D² Xᵀ / n` to vectors over the samples. Both are divided by the trace, so that their
results have a size that float32 can hold.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ppca_dask.blocks.block import Block, add_outer
from ppca_dask.blocks.rounding import resolves_variance
from ppca_dask.engine.matrix import COLUMNS, ROWS
from ppca_dask.engine.stream import Stream
from ppca_dask.maths.scaling import Census, Scaling
from ppca_dask.maths.subspace import Subspace, narrow, orthonormal, random_vectors, widen
from ppca_dask.solvers.request import Request
from ppca_dask.solvers.spectral.gram import components_from
from ppca_dask.solvers.spectral.tally import count_only, own_factor, take_census, tally

# The first strip may lack a direction that matters elsewhere; a little noise lets it in.
_STIRRING = 0.02
_POWER_STEPS = 2
_MANY_GAPS = 0.05


@dataclass(frozen=True)
class OverFeatures:
    stream: Stream
    census: Census

    @classmethod
    def start(
        cls, stream: Stream, request: Request, count: int
    ) -> tuple["OverFeatures", Subspace] | Census:
        """The first pass, on the first strip's own components. D is known only after it.

        If that strip has so many gaps that no spectrum will be wanted, it takes just the census.
        """
        seed = request.fitting_scale, count, request.seed
        vectors, centre, gaps = stream.peek("start", _first_components, seed)
        if gaps > _MANY_GAPS and not request.wants_spectrum(census := count_only(stream, request)):
            return census
        product, merged = stream.reduce("product", _first_scatter_times, (vectors, centre))
        census = take_census(merged, stream, request)
        operator = cls(stream, census)
        shift = np.where(census.stats.count > 0, census.stats.mean - centre, 0)
        if resolves_variance(census.total_variance, np.sum((shift * census.factor) ** 2)):
            shift *= np.sqrt(census.stats.count)
            add_outer(product, -(vectors @ shift.astype(vectors.dtype)), shift)
        else:
            # The first strip lies far from the rest, as one of little weight may.
            product = stream.reduce("product", _scatter_times, (vectors, census.stats.mean))
        # With v = D u, the scatter times v is also what S makes of u.
        factor = operator._factor
        unit = np.median(factor)
        basis = narrow(vectors, census.fitted) * (unit / factor).astype(vectors.dtype)
        image = narrow(product, census.fitted) * (unit * factor).astype(product.dtype)
        image = image.astype(vectors.dtype, copy=False)
        riders = operator._riders(product[:, census.passive], unit, basis.dtype)
        return operator, Subspace.spanning(basis, image, riders)

    def _riders(self, product: np.ndarray, unit: float, dtype: np.dtype) -> np.ndarray:
        """The image at the passive features, scaled so that it leads to their correlations."""
        factor = unit / np.sqrt(self.census.stats.squares[self.census.passive])
        return (product * factor).astype(dtype)

    @property
    def _factor(self) -> np.ndarray:
        census = self.census
        return census.factor[census.fitted] / np.sqrt(census.weight * census.total_variance)

    def apply(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        census, factor = self.census, self._factor
        seen, unit = np.flatnonzero(census.stats.count), factor.max()
        fitted = census.fitted[seen]
        scaled = widen(vectors * (factor / unit).astype(vectors.dtype), fitted)
        product = self.stream.reduce("product", _among, (seen, (scaled, census.stats.mean[seen])))
        image = np.empty_like(vectors)
        np.multiply(narrow(product, fitted), factor * unit, out=image, casting="same_kind")
        return image, self._riders(product[:, census.passive[seen]], unit, vectors.dtype)

    def eigenpairs(self, space: Subspace, q: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        values, vectors, correlations = space.refined(q)
        return values * self.census.total_variance, widen(vectors, self.census.fitted), correlations


@dataclass(frozen=True)
class OverSamples:
    stream: Stream
    census: Census

    @classmethod
    def start(cls, stream: Stream, request: Request, count: int) -> tuple["OverSamples", Subspace]:
        """The first pass, on the first strip's own scores."""
        scaling = request.fitting_scale
        vectors = stream.peek("start", _first_scores, (scaling, count, request.seed))
        product, merged = stream.reduce("product", _first_gram_times, (vectors, scaling))
        operator = cls(stream, take_census(merged, stream, request))
        return operator, Subspace.spanning(vectors, *operator._image(product, vectors.dtype))

    def _image(self, product: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
        """With no riders: the last pass finds the passive features' correlations."""
        image = (product / (self.census.weight * self.census.total_variance)).astype(dtype)
        return image, image[:, :0].copy()

    def apply(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        product = self.stream.reduce("product", _gram_times, (vectors, self.census.factor))
        return self._image(product, vectors.dtype)

    def eigenpairs(self, space: Subspace, q: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return components_from(space.refined(q)[1], self.stream, self.census)


Operator = OverFeatures | OverSamples
OPERATORS: dict[int, type[Operator]] = {ROWS: OverFeatures, COLUMNS: OverSamples}


def _scatter_times(block: Block, parameters: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """`Σ (x − centre)(x − centre)ᵀ v` for each v."""
    vectors, centre = parameters
    mine = block.pick(vectors)
    shift = (block.origin - block.pick(centre)).astype(block.dtype)
    scores, ones = block.times(mine), block.ones
    scores += np.outer(mine @ shift, ones)
    product = block.t_times(scores)
    add_outer(product, np.einsum("kr,r->k", scores, ones, dtype=np.float64), shift)
    return block.spread(product, len(centre))


def _among(block: Block, parameters: tuple[np.ndarray, Any]) -> np.ndarray:
    """The same without the masked features, which would be put in and taken out for each strip."""
    return _scatter_times(block.among(parameters[0]), parameters[1])


def _first_scatter_times(block: Block, parameters: tuple[np.ndarray, np.ndarray]) -> Any:
    return _scatter_times(block, parameters), tally(block, ROWS, len(parameters[1]))


def _own_gram_times(block: Block, vectors: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """`X D² Xᵀ u` for each u, in float64."""
    unit = float(np.max(factor * np.sqrt(block.squares), initial=0)) or 1.0
    factor = (factor / unit).astype(block.dtype)
    loadings = block.centred_t_times(vectors)
    loadings *= factor
    loadings *= factor
    return np.multiply(block.centred_times(loadings), unit**2, dtype=np.float64)


def _gram_times(block: Block, parameters: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    return _own_gram_times(block, parameters[0], block.pick(parameters[1]))


def _first_gram_times(block: Block, parameters: tuple[np.ndarray, Scaling]) -> Any:
    vectors, scaling = parameters
    product = _own_gram_times(block, vectors, own_factor(block, scaling))
    return product, tally(block, COLUMNS, len(scaling.weights))


def _leading_scores(block: Block, factor: np.ndarray, count: int, seed: int) -> np.ndarray:
    vectors = random_vectors(np.random.default_rng(seed), count, block.n_rows, block.dtype)
    for _ in range(_POWER_STEPS):
        image = _own_gram_times(block, vectors, factor)
        vectors = orthonormal(image / (np.abs(image).max(initial=0) or 1.0))
    return vectors


def _stirred(vectors: np.ndarray, count: int, seed: int, dtype: np.dtype) -> np.ndarray:
    """`count` vectors: these with a little noise, then wholly random ones."""
    start = random_vectors(np.random.default_rng([seed, 1]), count, vectors.shape[1], dtype)
    start[: len(vectors)] *= _STIRRING
    start[: len(vectors)] += vectors
    return start


def _first_scores(block: Block, parameters: tuple[Scaling, int, int]) -> np.ndarray:
    scaling, count, seed = parameters
    scores = _leading_scores(block, own_factor(block, scaling), count, seed)
    return _stirred(scores, count, seed, block.dtype)


def _first_components(
    block: Block, parameters: tuple[Scaling, int, int]
) -> tuple[np.ndarray, np.ndarray, float]:
    """Starting vectors, times this strip's guess at D; its mean; and its share of gaps."""
    scaling, count, seed = parameters
    width, factor = len(scaling.weights), own_factor(block, scaling)
    size = np.linalg.norm(factor * np.sqrt(block.squares)) or 1.0
    loadings = block.centred_t_times(_leading_scores(block, factor, count, seed))
    loadings *= (factor / size).astype(block.dtype)
    vectors = _stirred(block.spread(orthonormal(loadings), width), count, seed, block.dtype)
    guess = block.spread(factor, width)
    vectors *= (guess / (guess.max() or 1.0)).astype(block.dtype)
    gaps = block.mask.n_gaps / max(block.mask.n_gaps + block.n_entries, 1)
    return vectors, block.spread(block.mean, width), gaps
