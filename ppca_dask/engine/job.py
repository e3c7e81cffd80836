"""What an executor is asked to do: a map over regions, and a merge of the results."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from operator import add, iadd
from typing import Any

import numpy as np

from ppca_dask.blocks.rounding import sum_type
from ppca_dask.engine.loading import Loader
from ppca_dask.engine.strips import Cut, Region
from ppca_dask.engine.tile import Tile

EVENNESS = 0.8  # cached blocks do not spread quite evenly over a cluster's workers


@dataclass(frozen=True)
class Schedule:
    """How passes run, so that they stay within memory."""

    cut: Cut
    dtype: np.dtype
    in_flight: int
    """Tasks running at once in one process."""
    large_results: bool
    """Whether results must be merged before more are made."""
    block_bytes: float
    cache_bytes: float
    """In one process."""
    single_pass: bool = False
    """If so, only blocks with gaps are worth keeping: they will call for EM."""
    scarce: bool = False
    """Whether the data is large against the limit, so that memory must not lie idle."""
    light_between: bool = False
    """Whether the work between passes is too light to be worth BLAS's threads."""


@dataclass(frozen=True)
class Job:
    """Apply `function(prepare(tile), parameters)` to numbered regions that share no chunk."""

    label: str
    function: Callable[..., Any]
    parameters: Any
    regions: list[tuple[int, Region]]
    loader: Loader
    prepare: Callable[[Tile], Any]
    in_flight: int
    large_results: bool
    schedule: Schedule | None = None
    """If there is one, `prepare` makes blocks, which are cached as it allows."""
    only: int | None = None
    """If this region alone is wanted, the others are just loaded for the cache."""

    def function_at(self, index: int) -> Callable[..., Any]:
        return self.function if self.only in (None, index) else nothing


def nothing(*_: Any) -> None:
    return None


def merge(*results: Any, in_place: bool = False) -> Any:
    """Combine results in order: tuples entry by entry, lists end to end, all else by adding.

    None stands for no result.
    `in_place` may overwrite the first, which is safe only where no task is ever run again.
    """
    results = tuple(result for result in results if result is not None)
    if (first := next(iter(results), None)) is None:
        return None
    if isinstance(first, tuple):
        return tuple(map(partial(merge, in_place=in_place), *results))
    if isinstance(first, list):
        return reduce(iadd if in_place else add, results)
    return reduce(partial(_add, in_place), results)


def _add(in_place: bool, left: Any, right: Any) -> Any:
    if isinstance(left, np.ndarray) and left.dtype == np.float32 != sum_type(left.size, left.dtype):
        return np.add(left, right, dtype=np.float64)
    return iadd(left, right) if in_place else left + right
