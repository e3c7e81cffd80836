"""Dask's classic arrays, whether or not its query planning is on.

With query planning, `dask.array` hands out expression arrays, whose keys change as they are
optimised. They are converted on the way in, and everything here is built from classic ones.
"""

from typing import Any

import dask.array
from dask.array.blockwise import blockwise
from dask.array.core import Array, from_array, normalize_chunks, store
from dask.array.optimization import optimize
from dask.array.random import default_rng
from dask.array.wrap import empty
from dask.core import flatten

__all__ = [
    "Array",
    "blockwise",
    "classic",
    "default_rng",
    "empty",
    "from_array",
    "normalize_chunks",
    "optimize",
    "store",
]


def classic(array: Any) -> Any:
    """An expression array as a classic one. Anything else is returned as it is."""
    if isinstance(array, Array) or not isinstance(array, dask.array.Array):
        return array
    name = next(flatten(array.__dask_keys__()))[0]
    return Array(dict(array.__dask_graph__()), name, array.chunks, meta=array._meta)
