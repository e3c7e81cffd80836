"""Area-weighted EOFs of a gridded field.

python climate.py                  # on a field that the example makes
python climate.py sst.zarr sst     # on your store and variable
"""

import sys

import numpy as np
import xarray as xr

from ppca_dask import PPCA, open_data, plots


def make_field():
    """Forty years of monthly anomalies: an equatorial oscillation, a northern trend, and land."""
    random = np.random.default_rng(0)
    months = xr.date_range("1980-01", periods=480, freq="MS")
    years = xr.DataArray(np.arange(480) / 12, {"time": months})
    lat, lon = np.arange(-60.0, 61, 4), np.arange(120.0, 291, 4)
    lat, lon = xr.DataArray(lat, {"lat": lat}), xr.DataArray(lon, {"lon": lon})
    tongue = np.exp(-((lat / 12) ** 2) - ((lon - 230) / 40) ** 2)
    north = np.exp(-(((lat - 40) / 12) ** 2) - ((lon - 180) / 30) ** 2)
    sst = 2 * np.sin(2 * np.pi * years / 4) * tongue + (years - 20) / 12 * north
    sst += 0.3 * random.standard_normal(sst.shape)
    land = (lon < 152) & (abs(lat + 26) < 14)
    return sst.where(~land).rename("sst").assign_attrs(units="K").chunk(time=120)


field = open_data(*sys.argv[1:3]) if len(sys.argv) > 1 else make_field()

model = PPCA(n_components=4, weights="coslat").fit(field)
print(model.summary())

plots.summary(model, model.project(field)).savefig("climate_summary.png")
plots.component_maps(model.correlation_maps()).savefig("climate_correlations.png")
print("Drew climate_summary.png and climate_correlations.png")
