"""The least that a fit could cost here: decode the store once, and do the fewest products."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from .harness import COMPONENTS, CORES, best_time


def decoding(path):
    """Return the time to decompress every chunk into a reused buffer, with no Zarr or Dask."""
    import numcodecs
    import zarr

    array = zarr.open(path, mode="r")
    if isinstance(array, zarr.Group):
        array = array["call_genotype" if "call_genotype" in array else "sst"]
    codec = array.compressors[0] if array.metadata.zarr_format == 2 else numcodecs.Zstd()
    files = [f for f in (Path(path) / array.path).rglob("[0-9]*") if f.is_file()]
    local = threading.local()

    def decode(file):
        if not hasattr(local, "buffer"):
            local.buffer = np.empty(array.chunks, array.dtype)
        codec.decode(np.memmap(file, mode="r"), out=local.buffer)

    with ThreadPoolExecutor(CORES) as pool:
        # The first run also brings the files into the page cache, for every contender alike.
        return best_time(lambda: list(pool.map(decode, files)), runs=2)[0]


def products(shape, dtype="float32", q=COMPONENTS):
    """Return the time for the cheaper of XᵀX and two Krylov passes Xᵀ(XV), with V 2q wide.

    Each is timed on one tile per core, and scaled up to the whole matrix.
    """
    from threadpoolctl import threadpool_limits

    short, long = sorted(shape)
    rows = min(max(1024, 2**20 // short), long)
    tile = np.random.default_rng(0).standard_normal((rows, short), dtype)
    v = tile[: 2 * q].T.copy()
    ways = [(2, lambda _: (tile @ v).T @ tile)]
    if short <= 4000:
        ways.append((1, lambda _: tile.T @ tile))
    tiles = 4 * CORES
    with threadpool_limits(1), ThreadPoolExecutor(CORES) as pool:
        seconds = min(
            passes * best_time(lambda way=way: list(pool.map(way, range(tiles))), budget=0.2)[0]
            for passes, way in ways
        )
    return seconds * long / (rows * tiles)


def floors(cases):
    """Return the floor of each (path, shape, dtype, q)."""
    return {
        "seconds": [
            (0 if path.endswith(".npy") else decoding(path)) + products(shape, dtype, q)
            for path, shape, dtype, q in cases
        ]
    }
