"""Arrays of samples × features that are made from a few numbers per sample."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any
from uuid import uuid4

import numpy as np

from ppca_dask.engine.matrix import is_dask
from ppca_dask.engine.resources import Resources
from ppca_dask.engine.threads import as_task, in_order
from ppca_dask.storage.chunk_grid import TARGET_CHUNK_BYTES

_SLAB = 2**18

Expand = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From (rows, k) numbers and a table of (columns, m), to (rows, columns)."""


def expand(
    function: Expand,
    rows: Any,
    table: np.ndarray,
    resources: Resources,
    feature_chunks: Any = "auto",
) -> Any:
    """From `rows` (samples..., k) and `table` (features..., m), to (samples..., features...).

    The result is lazy if `rows` is.
    """
    if not is_dask(rows):
        return _expand_tile(function, rows, table, resources.threads)
    from ppca_dask.engine import dask_internals as da

    rows = da.classic(rows).rechunk({rows.ndim - 1: -1})
    height = np.nan_to_num(prod(rows.chunksize[:-1]), nan=1)
    chunks = da.normalize_chunks(
        feature_chunks,
        table.shape[:-1],
        limit=int(max(_chunk_bytes(resources, 4) // max(height, 1), 8)),
        dtype=np.float64,
    )
    lazy_table = da.from_array(table, (*chunks, -1), name=f"parameters-{uuid4().hex}")
    axes = tuple(range(rows.ndim + table.ndim - 2))
    return da.blockwise(
        partial(_expand_tile, function, threads=1),
        axes,
        rows,
        (*axes[: rows.ndim - 1], len(axes)),
        lazy_table,
        (*axes[rows.ndim - 1 :], len(axes) + 1),
        concatenate=True,
        align_arrays=False,
        name=f"expand-{uuid4().hex}",
        meta=np.empty((0,) * len(axes)),
    )


def lazy_normal(
    rng: np.random.Generator,
    n_rows: int,
    width: int,
    chunks: int | str,
    row_bytes: int,
    resources: Resources,
) -> Any:
    """Standard normal numbers (n_rows, width), in blocks of rows."""
    from ppca_dask.engine import dask_internals as da

    if chunks == "auto":
        chunks = max(1, _chunk_bytes(resources, 1) // row_bytes)
    generator = da.default_rng(int(rng.integers(2**63)))
    return generator.standard_normal((n_rows, width), chunks=(chunks, -1))


def _chunk_bytes(resources: Resources, targets: int) -> int:
    """Each thread holds its chunk, and what the next step makes of it."""
    return int(min(targets * TARGET_CHUNK_BYTES, resources.memory / (4 * resources.threads)))


def _expand_tile(function: Expand, rows: np.ndarray, table: np.ndarray, threads: int) -> np.ndarray:
    flat, features = rows.reshape(-1, rows.shape[-1]), table.reshape(-1, table.shape[-1])
    result = np.empty((len(flat), len(features)))
    step = max(16, _SLAB // max(len(features), 1))

    def write(top: int) -> None:
        result[top : top + step] = function(flat[top : top + step], features)

    calls = [partial(write, top) for top in range(0, len(flat), step)]
    with as_task():
        list(in_order(calls, threads if len(calls) > 1 else 1, len(calls)))
    return result.reshape(*rows.shape[:-1], *table.shape[:-1])
