"""Small fields whose neighbours know more than a few patterns do."""

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter


def eddies(days=40, grid=(16, 20), seed=0):
    noise = np.random.default_rng(seed).standard_normal((days, *grid))
    smooth = gaussian_filter(noise, (1.2, 1.8, 1.8), mode="wrap")
    coords = {
        "time": xr.date_range("2001", periods=days),
        "lat": np.linspace(-8, 8, grid[0]),
        "lon": np.linspace(170, 190, grid[1]),
    }
    values = 15 + smooth / smooth.std() + 0.02 * noise
    return xr.DataArray(values.astype(np.float32), coords, name="sst")


def clouded(truth, share=0.3, size=1.5, seed=1):
    noise = np.random.default_rng(seed).standard_normal(truth.shape)
    clouds = gaussian_filter(noise, (0,) * (truth.ndim - 2) + (size, size))
    return truth.where(clouds > np.quantile(clouds, share))


def rmse(filled, truth, seen):
    errors = (filled - truth).where(seen.isnull())
    assert errors.count() == (seen.isnull() & truth.notnull()).sum()
    return float(np.sqrt((errors**2).mean()))


def gain(model, seen, truth):
    """The default fill's error, over that of the patterns alone."""
    local, plain = (rmse(model.impute(seen, local=flag), truth, seen) for flag in (True, False))
    return local / plain


def coverage(model, seen, truth):
    low, high = model.impute_interval(seen)
    return float(((low <= truth) & (truth <= high)).where(seen.isnull() & truth.notnull()).mean())
