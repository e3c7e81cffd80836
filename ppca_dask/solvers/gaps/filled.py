"""The rough spectrum of data whose gaps are set to the mean, from which EM starts.

It begins at seeded random vectors, so that it does not depend on how the data is cut.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ppca_dask.blocks.block import Block
from ppca_dask.blocks.residual import Formed, Implied, residual
from ppca_dask.blocks.slabs import keep_only
from ppca_dask.engine.allocator import return_memory
from ppca_dask.engine.matrix import ROWS
from ppca_dask.engine.stream import Stream
from ppca_dask.maths.scaling import Census
from ppca_dask.maths.subspace import Subspace, narrow, orthonormal, random_vectors, widen
from ppca_dask.solvers.request import Report, Spectrum
from ppca_dask.solvers.spectral.tally import Pieces, join

_SPARE = 4
_PASSES, _TOL = 4, 0.03
_CLEAR = 5  # times the largest eigenvalue that noise could give
_AMONG = 10  # a sample's weight in a first vector, against its random part
_SMALL_BASIS = 2**17  # A larger one is replaced by its image rather than extended.


def filled_spectrum(
    stream: Stream, census: Census, q: int, seed: int, samples: Iterable[np.ndarray] | None = None
) -> Spectrum:
    """Setting gaps to the mean shrinks a covariance twice, but a variance only once.

    The difference is taken off the diagonal, where it would pass for components of single features.
    Where passes are dear, it begins among some `samples`, and stops as soon as all but the spare
    components stand clear of the noise: EM soon mends those.
    """
    fitted, dtype, rng = census.fitted, stream.schedule.dtype, np.random.default_rng(seed)
    count, seen = min(q + _SPARE, census.n_features), census.stats.count / census.weight
    excess = (census.variance * seen * (1 - seen) / census.total_variance)[fitted].astype(dtype)
    factor = (census.factor / np.sqrt(census.total_variance)).astype(dtype)

    noise_edge = (census.n_features**-0.5 + census.rows.size**-0.5) ** 2

    def image(vectors: np.ndarray) -> np.ndarray:
        product = _product(stream, widen(vectors, fitted) * factor, census)
        product *= factor / dtype.type(census.weight)
        return narrow(product, fitted).astype(dtype, copy=False) - vectors * excess

    vectors = random_vectors(rng, count, census.n_features, np.dtype(np.float32)).astype(dtype)
    if samples is not None:
        for rows in samples:
            centred = ((rows - census.stats.mean) * factor).astype(dtype)
            keep_only(centred, ~np.isnan(centred))
            mix = _AMONG * rng.normal(size=(len(rows), count))
            vectors += np.dot(mix.T.astype(dtype), narrow(centred, fitted))
        vectors = orthonormal(vectors)
    space = Subspace.spanning(vectors, image(vectors), vectors[:, :0])
    for _ in range(_PASSES - 1):
        if samples is not None and space.refined(max(q - _SPARE, 1))[0][-1] > _CLEAR * noise_edge:
            break
        vectors = space.residuals(count)
        if space.error(vectors, q, _TOL) <= _TOL:
            break
        if space.basis.size < _SMALL_BASIS:
            vectors = space.directions(vectors, count, rng)
            space = space.extended(vectors, image(vectors), vectors[:, :0])
        else:
            vectors = orthonormal(
                vectors + space.vectors(count) * space.values[:count, None].astype(dtype)
            )
            del space
            space = Subspace.spanning(vectors, image(vectors), vectors[:, :0])
    del vectors
    return_memory()
    values, vectors, _ = space.refined(q)
    del space
    return_memory()
    return Spectrum(
        census, values * census.total_variance, widen(vectors, fitted), vectors[:, :0], Report("em")
    )


def _product(stream: Stream, vectors: np.ndarray, census: Census) -> np.ndarray:
    mean, usual = census.stats.mean, (census.stats.count.sum() / census.weight, census.rows.size)
    if stream.side == ROWS:
        return stream.reduce("start", _there_and_back, (vectors, mean, usual))
    scores, counts = stream.reduce("start", _there, (vectors, mean))
    scores = _levelled(scores, counts, usual)
    return join(stream.reduce("start", _back, (scores, mean)), stream.width, vectors.dtype)


def _levelled(scores: np.ndarray, counts: np.ndarray, usual: tuple[float, float]) -> np.ndarray:
    """In wide data a sample's own noise is an eigenvalue, in proportion to its count of entries.

    Unless those are levelled, a group with many gaps sinks below the others' noise, and EM never
    finds it. `usual` is the mean count, and the number of samples, beside which counts matter.
    """
    count, n = usual
    return scores * ((count + n) / (counts + n)).astype(scores.dtype)


def _centred(block: Block, mean: np.ndarray) -> Formed | Implied:
    return residual(block, block.ones[None], (block.pick(mean) - block.origin)[None])


def _there(
    block: Block, parameters: tuple[np.ndarray, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    vectors, mean = parameters
    return _centred(block, mean).times(block.pick(vectors)), block.row_counts


def _back(block: Block, parameters: tuple[np.ndarray, np.ndarray]) -> Pieces:
    scores, mean = parameters
    return [(block.columns, _centred(block, mean).t_times(scores))]


def _there_and_back(block: Block, parameters: tuple[np.ndarray, np.ndarray, Any]) -> np.ndarray:
    vectors, mean, usual = parameters
    centred = _centred(block, mean)
    scores = _levelled(centred.times(block.pick(vectors)), block.row_counts, usual)
    return block.spread(centred.t_times(scores), len(mean))
