"""Fields with a cycle and a trend, and the steps as xarray takes them."""

import numpy as np
import xarray as xr

from ppca_dask.preprocessing import Anomalies, Detrend, KeepFeatures, Log


def field(periods=96, freq="MS", calendar="standard", gaps=0.0, seed=0):
    rng = np.random.default_rng(seed)
    time = xr.date_range("2000-01-01", periods=periods, freq=freq, calendar=calendar)
    cycle = np.cos(2 * np.pi * np.asarray(time.day_of_year) / 365)
    causes = np.column_stack([rng.normal(size=(periods, 2)), 3 * cycle, np.linspace(0, 4, periods)])
    x = 280 + causes @ rng.normal(size=(4, 20)) + 0.3 * rng.normal(size=(periods, 20))
    x[rng.random(x.shape) < gaps] = np.nan
    x[:, :3] = np.nan
    coords = {"time": time, "lat": [-30.0, 0, 30, 60], "lon": np.arange(5) * 72.0}
    return xr.DataArray(x.reshape(-1, 4, 5), coords, name="sst", attrs={"units": "K"})


def by_xarray(steps, training, new=None):
    """The new data after the steps, each fitted to the training data."""
    new = training if new is None else new
    for step in steps:
        training, new = (_after(step, training, x) for x in (training, new))
    return new


def _after(step, training, x):
    match step:
        case Log():
            return np.log(x)
        case KeepFeatures():
            return x.where(training.isnull().mean("time") <= step.max_missing)
        case Anomalies():
            base = training.sel(time=slice(*step.base)) if step.base else training
            group = f"time.{step.by}"
            return (x.groupby(group) - base.groupby(group).mean()).drop_vars(step.by)
        case Detrend():
            start = training["time"][0]
            days, later = (((a["time"] - start) / np.timedelta64(1, "D")) for a in (training, x))
            line = training.assign_coords(time=days.values).polyfit("time", 1).polyfit_coefficients
            return x - (line.sel(degree=1, drop=True) * later + line.sel(degree=0, drop=True))


def eigenvalues(x, q):
    flat = x.transpose("time", ...).values.reshape(x.sizes["time"], -1)
    flat = flat[:, ~np.isnan(flat).all(axis=0)]
    return np.linalg.svd(flat - flat.mean(axis=0), compute_uv=False)[:q] ** 2 / len(flat)
