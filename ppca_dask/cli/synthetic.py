"""The demo's data: maps of a sea with an island, made of known waves and noise."""

from __future__ import annotations

import dask.array as da
import numpy as np
import xarray as xr

GRID = {"lat": np.linspace(-30, 30, 16), "lon": np.linspace(120, 275, 32)}
SIGNAL_VARIANCES = np.array([100.0, 50.0, 25.0, 12.0, 6.0])
NOISE_VARIANCE = 0.25
# Far from zero, as temperatures are, so that careless float32 sums would show.
MEAN = 288.0
MAPS_PER_CHUNK = 1_000


def true_patterns() -> np.ndarray:
    """Orthonormal waves, of shape (component, lat, lon), with NaN over the island."""
    y, x = np.meshgrid(*(np.linspace(0, np.pi, len(axis)) for axis in GRID.values()), indexing="ij")
    sea = np.hypot(y - 2.2, x - 0.8) > 0.35
    numbers = [(1, 1), (1, 2), (2, 1), (2, 3), (3, 2)]
    waves = np.array([np.sin(m * y[sea]) * np.sin(n * x[sea]) for m, n in numbers])
    patterns = np.full((len(waves), *sea.shape), np.nan)
    patterns[:, sea] = np.linalg.qr(waves.T)[0].T
    return patterns


def synthetic_field(n_samples: int) -> xr.DataArray:
    """Lazy draws of ``mean + Σ √variance · z · pattern + noise``."""
    patterns = true_patterns()
    loadings = (np.sqrt(SIGNAL_VARIANCES)[:, None, None] * patterns).astype(np.float32)
    chunks = da.core.normalize_chunks((MAPS_PER_CHUNK, -1, -1), (n_samples, *patterns.shape[1:]))
    maps = da.map_blocks(_draw, loadings, chunks=chunks, meta=np.empty((0, 0, 0), np.float32))
    return xr.DataArray(maps, GRID, ("time", *GRID), name="temperature", attrs={"units": "K"})


def _draw(loadings: np.ndarray, block_info: dict) -> np.ndarray:
    chunk = block_info[None]
    random = np.random.default_rng(chunk["chunk-location"][0])
    maps = NOISE_VARIANCE**0.5 * random.standard_normal(chunk["chunk-shape"], np.float32)
    latent = random.standard_normal((len(maps), len(loadings)), np.float32)
    return MEAN + maps + np.einsum("nq,qyx->nyx", latent, loadings)
