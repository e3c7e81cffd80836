"""What every kind of block offers: products with part of the data, which do not cancel."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from ppca_dask.blocks.masks import Mask, hide
from ppca_dask.blocks.slabs import slabs

COLUMN_BYTES = 40  # a column's number and statistics


@dataclass(frozen=True)
class Block(ABC):
    """A matrix A, which is `√weight (x − origin)` where x is observed, and 0 elsewhere.

    Columns with nothing observed are dropped. Thin matrices hold one vector per row. A new
    kind of block supplies the abstract methods, from which the others follow.
    """

    row_numbers: range | np.ndarray
    """A range if they have no holes: an array would weigh as much as a narrow block's values."""
    columns: np.ndarray
    """Where each column stands in the whole matrix."""
    mask: Mask
    weights: np.ndarray | None
    """Of the rows; None if each counts once."""
    origin: np.ndarray
    count: np.ndarray
    """The total weight of each column's observed entries."""
    offset: np.ndarray
    """Each column's mean, less its origin."""

    @property
    @abstractmethod
    def dtype(self) -> np.dtype:
        """Of the products."""

    @abstractmethod
    def times(self, vectors: np.ndarray) -> np.ndarray:
        """`A v` for each v: (k, columns) to (k, rows)."""

    @abstractmethod
    def t_times(self, vectors: np.ndarray) -> np.ndarray:
        """`Aᵀ u` for each u: (k, rows) to (k, columns)."""

    @abstractmethod
    def squares_times(self, vector: np.ndarray) -> np.ndarray:
        """`Σⱼ Aᵢⱼ² vⱼ` for each row."""

    @abstractmethod
    def _column_squares(self) -> np.ndarray: ...

    @abstractmethod
    def _column_products(self) -> np.ndarray:
        """`Aᵀ A`."""

    @abstractmethod
    def _row_products(self, factor: np.ndarray | None) -> np.ndarray:
        """`B Bᵀ`, for B with A's columns multiplied by any factor."""

    @abstractmethod
    def rows_of_a(self, rows: slice | np.ndarray) -> np.ndarray:
        """These rows of A, as an array that must not be changed."""

    @abstractmethod
    def _zeroed(self, hidden: Any, mask: Mask) -> Self:
        """With this mask, and a copy of A that is zero at the hidden entries."""

    @abstractmethod
    def _value_bytes(self) -> int: ...

    def __sizeof__(self) -> int:
        per_row = sum(getattr(part, "nbytes", 0) for part in (self.row_numbers, self.weights))
        rest = object.__sizeof__(self) + COLUMN_BYTES * len(self.columns) + per_row
        return self._value_bytes() + self.mask.nbytes + rest

    @property
    def rows(self) -> np.ndarray:
        """Where each row stands in the whole matrix."""
        numbers = self.row_numbers
        return np.arange(numbers.start, numbers.stop) if isinstance(numbers, range) else numbers

    @property
    def n_rows(self) -> int:
        return len(self.row_numbers)

    @property
    def live(self) -> np.ndarray:
        """Which rows hold anything. A fresh array, since merging may overwrite it."""
        return np.ones(self.n_rows, bool) if self.mask.live is None else self.mask.live.copy()

    @property
    def live_weights(self) -> np.ndarray:
        return self.live if self.weights is None else self.live * self.weights

    @property
    def ones(self) -> np.ndarray:
        """What a column of ones would be in A."""
        return self.live if self.weights is None else np.sqrt(self.live_weights)

    @property
    def n_entries(self) -> int:
        """How many are observed."""
        return int(self.live.sum()) * len(self.columns) - self.mask.n_gaps

    @property
    def row_counts(self) -> np.ndarray:
        """How many entries are observed in each row."""
        (counts,) = self.mask.times(np.ones((1, len(self.columns)), self.dtype))
        return np.full(self.n_rows, counts[0], np.float64)

    @property
    def mean(self) -> np.ndarray:
        return self.origin + self.offset

    @cached_property
    def squares(self) -> np.ndarray:
        """Each column's sum of squares about its mean."""
        return self._about_mean(self._column_squares())

    def _about_mean(self, squares: np.ndarray) -> np.ndarray:
        centred = squares - self.count * self.offset**2
        # What is left of a constant column is rounding, which `scale` must not blow up.
        return np.where(centred > 1e-11 * squares, centred, 0)

    def observed(self, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        """Which entries of these rows are observed. It must not be changed."""
        return self.mask.rows(rows, (self.n_rows, len(self.columns)))

    def slabs(self) -> Iterator[tuple[slice, slice, np.ndarray, np.ndarray]]:
        """Rows, columns, and what A and `observed` hold there, in parts that stay in cache."""
        observed = self.observed()
        for rows, columns, _ in slabs(observed, False):
            yield rows, columns, self.rows_of_a(rows)[:, columns], observed[rows, columns]

    def dense(self, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        """The values x of these rows, with NaN in the gaps."""
        roots = 1 if self.weights is None else np.sqrt(self.weights[rows, None])
        return np.where(self.observed(rows), self.rows_of_a(rows) / roots + self.origin, np.nan)

    def without(self, hidden: sparse.sparray | None) -> Self:
        """With gaps at the entries that are true. Rows and columns stay, even if left empty."""
        if hidden is None:
            return self
        block = self._zeroed(hidden, hide(self.mask, hidden))
        ones = self.ones[None].astype(self.dtype if self.weights is None else np.float64)
        count = np.zeros(len(self.columns)) + block.mask.t_times(ones**2)[0]
        count *= count > 1e-12 * self.count
        offset = block.t_times(ones)[0] / np.where(count > 0, count, 1)
        return replace(block, count=count, offset=offset)

    def unweighted(self, per_row: np.ndarray) -> np.ndarray:
        """Without the `√weight` that a product with A brings."""
        return per_row if self.weights is None else per_row / np.sqrt(self.weights)

    def pick(self, per_feature: np.ndarray) -> np.ndarray:
        """This block's entries of an array whose last axis spans the whole matrix."""
        where = as_slice(self.columns)
        return per_feature[..., where] if isinstance(where, slice) else per_feature.take(where, -1)

    def spread(self, per_column: np.ndarray, width: int) -> np.ndarray:
        """The inverse of `pick`, with zeros elsewhere."""
        if per_column.shape[-1] == len(self.columns) == width:
            return per_column
        whole = np.zeros((*per_column.shape[:-1], width), per_column.dtype)
        whole[..., self.columns] = per_column
        return whole

    def among(self, kept: np.ndarray) -> Self:
        """As part of a matrix of just these columns, which must include its own."""
        return replace(self, columns=np.searchsorted(kept, self.columns))

    def centred_times(self, vectors: np.ndarray) -> np.ndarray:
        """`times` for the columns less their means."""
        product = self.times(vectors)
        if self.offset.any():
            return product - np.outer(vectors @ self.offset.astype(self.dtype), self.ones)
        return product

    def centred_t_times(self, vectors: np.ndarray) -> np.ndarray:
        """`t_times` for the columns less their means."""
        product = self.t_times(vectors)
        if self.offset.any():
            add_outer(product, -(vectors @ self.ones), self.offset)
        return product

    def scatter(self) -> np.ndarray:
        """`Σ weight (x − mean)(x − mean)ᵀ`, in float64."""
        scatter = self._column_products().astype(np.float64, copy=False)
        sums = self.offset * np.sqrt(self.count)
        squares = self._about_mean(scatter.diagonal())
        add_outer(scatter, -sums, sums)
        np.fill_diagonal(scatter, squares)
        return scatter

    def gram(self, factor: np.ndarray) -> np.ndarray:
        """`A D² Aᵀ`, for the diagonal D."""
        if not len(factor) or factor.min() == factor.max() == 1:
            return self._row_products(None)
        # Factors may be of any size; what is multiplied must stay within float32's range.
        unit = float(np.max(factor * np.sqrt(self.squares))) or 1.0
        products = self._row_products((factor / unit).astype(self.dtype))
        return np.multiply(products, unit**2, dtype=np.float64)


def as_slice(indices: np.ndarray) -> slice | np.ndarray:
    """Ascending indices as a slice where they have no holes, which needs no copy."""
    if len(indices) and indices[-1] - indices[0] == len(indices) - 1:
        return slice(int(indices[0]), int(indices[-1]) + 1)
    return indices


def add_outer(matrix: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    """Add `left rightᵀ` in place, without a temporary of the matrix's size."""
    left, right = left.astype(matrix.dtype), right.astype(matrix.dtype)
    step = max(1, 2**16 // max(len(right), 1))
    for top in range(0, len(left), step):
        matrix[top : top + step] += left[top : top + step, None] * right


def refuse_infinity(witness: np.ndarray | float) -> None:
    if not np.isfinite(witness).all():
        raise ValueError(
            "The data contains infinity, or values too large to square. "
            "Replace them with NaN to have them treated as missing."
        )
