"""The block bootstrap of a model's variances and axes, from one pass, or two if memory is short.

Each sample is reduced to a few numbers: its scores; its scores on the next components, with which
the model's may mix; and a random sketch of the rest, which only tilts the axes. A resample's
covariance over those is a weighted sum of the blocks' own, and its eigenvectors are cheap.
"""

from dataclasses import dataclass, replace
from math import isqrt
from numbers import Integral

import numpy as np
import xarray as xr

from ppca_dask.engine.matrix import ROWS
from ppca_dask.engine.resources import Resources
from ppca_dask.engine.stream import Stream
from ppca_dask.engine.tile import Tile
from ppca_dask.engine.tiles import Tiling
from ppca_dask.inference.features import Arranged, Matched
from ppca_dask.inference.samples import posterior_mean
from ppca_dask.labels.layout import COMPONENT
from ppca_dask.maths.model import LatentModel
from ppca_dask.preprocessing.data import Data
from ppca_dask.significance.series import in_series
from ppca_dask.significance.sketch import Part, Sketch

_NEXT, _REST = 24, 24  # directions beyond the model's own
_ITERATIONS = 3  # of the search for the next components
_FEWEST_GROUPS, _GROUPS = 100, 1000  # more blocks are drawn in random groups, which vary as much
_LEAST_WIDTH, _MOST_HELD = 4096, 2**29  # of the folded samples, in columns and in bytes
_MISMATCH = 0.01  # between the data's variances and the model's


def bootstrap(
    data: Data, matched: Matched, gap_model: LatentModel, n_resamples: int, block: int, seed: int
) -> xr.Dataset:
    """`explained_variance` and `congruence`, on (resample, component)."""
    for name, value in {"n_resamples": n_resamples, "block": block}.items():
        if not isinstance(value, Integral) or isinstance(value, bool) or value < 1:
            raise ValueError(f"{name}={value!r} must be a whole number from 1.")
    if not matched.matrix.sizes_known:
        matched = replace(matched, matrix=matched.matrix.with_known_sizes())
    drawing, folding = np.random.default_rng(seed).spawn(2)
    groups = Groups.of(data, matched, block, drawing)
    sums, tally = _gather(matched, gap_model, groups, folding)
    values, congruence = _resample(sums, tally, matched.model, n_resamples, drawing)
    dims = "resample", COMPONENT
    return xr.Dataset(
        {
            "explained_variance": (dims, values, {"long_name": "explained variance"}),
            "congruence": (dims, congruence, {"long_name": "|cosine| with the model's axis"}),
        },
        dict(zip(dims, map(np.arange, values.shape), strict=True)),
    )


@dataclass(frozen=True)
class Groups:
    """The sets of samples that are drawn together."""

    of_row: np.ndarray
    count: int
    weights: np.ndarray | None

    @classmethod
    def of(cls, data: Data, matched: Matched, block: int, rng: np.random.Generator) -> "Groups":
        n, shape = matched.matrix.shape[0], matched.matrix.fields[0].shape(ROWS)
        rows = np.arange(n, dtype=np.min_scalar_type(n)).reshape(shape)
        if data.samples.arrays:
            dims = data.samples.layout.sample_dims
            rows = in_series(data.samples.per_sample(rows, "row", ()), dims).values
        count = -(-n // block)
        if count < 2:
            raise ValueError(
                f"block={block} leaves the {n} samples in one block, so every resample "
                "would be the same. Use a few times the span over which they are correlated."
            )
        side = 1 + matched.model.q + _NEXT
        fitting = int(matched.resources.memory / 4 / (8 * side * (side + _REST)))
        groups = min(count, _GROUPS, max(fitting, _FEWEST_GROUPS))
        numbers = np.tile(np.arange(groups, dtype=np.int16), -(-count // groups))[:count]
        if groups < count:
            rng.shuffle(numbers)
        of_row = np.empty(n, np.int16)
        of_row[rows.ravel()] = np.repeat(numbers, block)[:n]
        return cls(of_row, groups, data.weights)

    def sums(self, rows: np.ndarray, head: np.ndarray, tail: np.ndarray, known: int) -> Part:
        """Each group's `Σ u uᵀ` for `u = (1, scores, tail)`, with `known` of the tail's rows."""
        weights = (head[:, 0] > 0) * (1.0 if self.weights is None else self.weights[rows])
        order = np.argsort(self.of_row[rows], kind="stable")
        present, starts = np.unique(self.of_row[rows][order], return_index=True)
        shape = head.shape[1] + known, head.shape[1] + tail.shape[1]
        sums = np.empty((len(present), *shape))
        for total, members in zip(sums, np.split(order, starts[1:]), strict=False):
            u = np.hstack([head[members], tail[members]])
            u[:, 0] = 1
            np.matmul(u[:, : shape[0]].T * weights[members], u, out=total)
        return Part((self.count, *shape), present, np.arange(shape[0]), sums)


@dataclass(frozen=True)
class _Tally:
    entries: int
    """How many values there are."""
    samples: int


def _gather(
    matched: Matched, gap_model: LatentModel, groups: Groups, rng: np.random.Generator
) -> tuple[np.ndarray, _Tally]:
    """The groups' sums."""
    model, matrix, resources = matched.model, matched.matrix, matched.resources
    n, d, q = len(groups.of_row), int(model.fitted.sum()), model.q
    dtype = np.dtype(np.float32 if matrix.single_precision else np.float64)
    room = int(_room(resources) / dtype.itemsize)
    width, known = d, d
    if d > q + _NEXT:
        # Folded into fewer than twice the samples, the rest would seem to have large components.
        kept = min(n, max(room // (d + 2 * q), isqrt(room // 2 + q**2) - q, 2 * _NEXT))
        width = min(d, max(4 * kept, _LEAST_WIDTH), max(room // kept - 2 * q, 2 * kept))
        known = _NEXT
    sketch = Sketch.of(matched, Arranged(gap_model, matched.match), width, rng)
    if known < d:
        rows = np.arange(n) if kept == n else np.sort(rng.choice(n, kept, replace=False))
        head, rest = _folded(matched, gap_model, sketch, rows, dtype)
        counted = (head[:, 0] > 0) * (1 if groups.weights is None else groups.weights[rows])
        directions = _next_and_rest(rest, counted[:, None], rng)
        if kept == n:
            tail = rest @ directions.astype(dtype)
            return groups.sums(rows, head, tail, known).values, _Tally(*_counts(head))
        # The samples that memory could hold have shown where to look in a second pass.
        del head, rest
        sketch, width = sketch.along(directions), directions.shape[1]

    # Whole rows can be summed where they are read. Such sums are held by each task in flight, by
    # the total, and by the one that is being added to it.
    one = 8 * groups.count * (1 + q + known) * (1 + q + width)
    threads = int(np.clip(resources.memory / 2 // one - 1, 1, resources.threads))
    fixed, fewer = sketch.nbytes + groups.of_row.nbytes, replace(resources, threads=threads)
    by_rows, by_groups = n * (8 * (1 + q) + dtype.itemsize * width), one * (2 + threads)
    if by_groups < by_rows + one and Tiling.for_sums(matrix, fewer, fixed + by_groups).whole_rows:
        with Stream(matrix, fewer, progress=False) as stream:
            parameters = sketch, groups, known
            sums, *tally = stream.scan("bootstrap", _by_groups, parameters, fixed + by_groups)
        return sums.total().values, _Tally(*tally)
    head, tail = _folded(matched, gap_model, sketch, rows := np.arange(n), dtype)
    return groups.sums(rows, head, tail, known).values, _Tally(*_counts(head))


def _folded(
    matched: Matched, gap_model: LatentModel, sketch: Sketch, rows: np.ndarray, dtype: np.dtype
) -> tuple[np.ndarray, np.ndarray]:
    """These samples' counts and scores, and what the scores leave of them."""
    matrix, resources = matched.matrix, matched.resources
    nbytes = sketch.nbytes + len(rows) * (8 * (2 + matched.model.q) + dtype.itemsize * sketch.width)
    if gap_model is not matched.model and not Tiling.for_sums(matrix, resources, nbytes).whole_rows:
        latent = np.asarray(posterior_mean(replace(matched, model=gap_model)))
        sketch = replace(sketch, latent=np.nan_to_num(latent).reshape(matrix.shape[0], -1))
    with Stream(matrix, resources, progress=False) as stream:
        parts = stream.scan("bootstrap", _by_rows, (sketch, rows, dtype), nbytes)
    head, folded = (part.total().values for part in parts)
    return head, sketch.residual(head, folded)


def _room(resources: Resources) -> float:
    """For the folded samples. A cluster's workers hold several copies as they merge them."""
    memory = min(resources.memory / (4 if resources.client else 1), resources.client_memory)
    return min(memory / 4, _MOST_HELD)


def _by_groups(tile: Tile, parameters: tuple[Sketch, Groups, int]) -> tuple[Part, int, int]:
    sketch, groups, known = parameters
    head, folded, columns = sketch(tile, np.float64)
    tail = np.zeros((len(head), sketch.width))
    tail[:, columns] = folded
    return groups.sums(tile.rows, head, sketch.residual(head, tail), known), *_counts(head)


def _by_rows(tile: Tile, parameters: tuple[Sketch, np.ndarray, np.dtype]) -> tuple[Part, Part]:
    sketch, rows, dtype = parameters
    head, folded, columns = sketch(tile, dtype)
    places = np.searchsorted(rows, tile.rows).clip(max=len(rows) - 1)
    if not (wanted := rows[places] == tile.rows).all():
        places, head, folded = places[wanted], head[wanted], folded[wanted]
    return (
        Part((len(rows), head.shape[1]), places, np.arange(head.shape[1]), head),
        Part((len(rows), sketch.width), places, columns, folded),
    )


def _counts(head: np.ndarray) -> tuple[int, int]:
    return int(head[:, 0].sum()), int(np.count_nonzero(head[:, 0]))


def _next_and_rest(rest: np.ndarray, counted: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The leading axes of `rest`, and then random directions that sketch the others."""
    width = rest.shape[1]
    axes = rng.standard_normal((width, _NEXT))
    for _ in range(_ITERATIONS):
        scores = rest @ axes.astype(rest.dtype) * counted
        axes = np.linalg.qr(rest.T @ (scores / (abs(scores).max() or 1)).astype(rest.dtype))[0]
    random = rng.standard_normal((width, _REST)) / np.sqrt(_REST)
    random -= axes @ (axes.T @ random)
    return np.hstack([axes, random])


def _covariances(sums: np.ndarray) -> np.ndarray:
    """From sums of `(1, u)(1, u)ᵀ`, on the last two axes."""
    moments = sums / sums[..., :1, :1]
    return moments[..., 1:, 1:] - moments[..., 1:, :1] * moments[..., :1, 1:]


def _resample(
    sums: np.ndarray, tally: _Tally, model: LatentModel, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Each resample moves the model's covariance by as much as it moves the data's."""
    live = sums[:, 0, 0] > 0
    sums = sums if live.all() else sums[live]
    if len(sums) < 2:
        raise ValueError("Fewer than two blocks of X hold any data. Use a shorter block.")
    whole, q = _covariances(sums.sum(axis=0)), model.q
    known, size = whole.shape
    # Filled gaps pull the scores towards the mean, and so understate how much they could move.
    stretch = np.ones(size)
    stretch[:q] = 1 / _reliabilities(whole.diagonal()[:q], tally, model)
    centre = _centre(whole, model)
    values, congruence = np.empty((2, count, q))
    step = max(1, 2**18 // size**2)
    for start in range(0, count, step):
        batch = slice(start, min(start + step, count))
        draws = rng.multinomial(len(sums), np.full(len(sums), 1 / len(sums)), batch.stop - start)
        moved = _covariances(np.tensordot(draws.astype(np.float64), sums, 1)) - whole
        matrices = np.tile(centre, (len(draws), 1, 1))
        matrices[:, :known] += moved * stretch * stretch[:known, None]
        found, vectors = np.linalg.eigh(matrices, UPLO="U")
        values[batch] = found[:, : -q - 1 : -1]
        congruence[batch] = abs(vectors[:, np.arange(q), -1 - np.arange(q)])
    return values.clip(0), congruence.clip(0, 1)


def _reliabilities(variances: np.ndarray, tally: _Tally, model: LatentModel) -> np.ndarray:
    """The part of each component's variance that the scores of the filled data have."""
    slack = 1e-6 * model.eigenvalues[0] + np.finfo(float).tiny
    ratios = (variances + slack) / (model.eigenvalues + slack)
    complete = tally.entries == tally.samples * model.fitted.sum()
    if complete and abs(ratios - 1).max() > _MISMATCH:
        at = abs(ratios - 1).argmax()
        raise ValueError(
            f"X is not what the model was fitted on: its variance along component {at} is "
            f"{variances[at]:.4g}, and the model's is {model.eigenvalues[at]:.4g}. Pass the "
            "training data, and the fit's sample_weight if it had one."
        )
    return np.ones(model.q) if complete else ratios.clip(_MISMATCH, 1)


def _centre(whole: np.ndarray, model: LatentModel) -> np.ndarray:
    """The model's variances, those of the next components, and the mean of all the others."""
    (known, size), q, least = whole.shape, model.q, model.eigenvalues[-1]
    values, vectors = np.linalg.eigh(whole[q:, q:known])
    others = min(model.n_samples - 1, int(model.fitted.sum())) - known
    left = model.total_variance - model.eigenvalues.sum() - values.sum()
    level = np.clip(left / max(others, 1), 0, least)
    centre = np.diag(np.r_[model.eigenvalues, np.full(size - q, level)])
    centre[q:known, q:known] = vectors * values.clip(0, least) @ vectors.T
    return centre
