"""Spellings of one unit are alike, and different units are not."""

from itertools import product

import numpy as np
import xarray as xr
from numpy.testing import assert_array_equal

from ppca_dask import PPCA
from ppca_dask.labels.units import same_units

UNITS = [
    ["K", "kelvin", "Kelvin", "degK", "deg_K", "degrees Kelvin", "kelvins", " K "],
    ["degC", "°C", "℃", "Celsius", "degree_Celsius", "degrees C", "deg. C", "degree_C", "C", "oC"],
    ["degF", "°F", "degrees_Fahrenheit"],
    ["Pa", "pascal", "Pascals"],
    ["hPa", "mb", "mbar", "millibars", "hectopascals", "100 Pa"],
    ["kPa"],
    ["mPa"],
    ["MPa"],
    ["m", "meters", "metre", "gpm"],
    ["mm", "millimeters"],
    ["m s-1", "m/s", "m s**-1", "m.s^-1", "meters per second", "m s⁻¹", "meter second-1", "m/sec"],
    ["cm/s", "centimeter/s", "cms-1"],
    ["kt", "kts", "knots"],
    ["m2 s-2", "m**2 s**-2", "m^2/s^2"],
    ["kg m-2 s-1", "kg/m2/s", "kg/(m2 s)", "kg m**-2 s**-1", "Kg/m^2/s", "kgm-2s-1"],
    ["mm/day", "mm d-1", "mm day-1"],
    ["mm/hr", "mm h-1"],
    ["mm/month"],
    ["W m-2", "W/m^2", "W/m²", "watts/meter2", "Wm-2", "Wm**-2"],
    ["mg m-3", "mg m^-3", "milligram m-3"],
    ["ug/m3", "µg m-3"],
    ["1", "fraction", "(0 - 1)", "kg kg-1", "dimensionless"],
    ["%", "percent"],
    ["psu", "PSU", "1e-3", "0.001", "g/kg", "PSS-78"],
    ["ppm", "1e-6"],
    ["ppb"],
    ["degrees", "degree", "°"],
    ["counts", "Count"],
    ["TPM"],
]


def test_every_pair_of_spellings():
    spellings = [(unit, text) for unit, texts in enumerate(UNITS) for text in texts]
    pairs = product(spellings, repeat=2)
    assert [(a, b) for (i, a), (j, b) in pairs if same_units(a, b) != (i == j)] == []


def test_new_data_may_spell_its_units_otherwise():
    x = xr.DataArray(np.random.default_rng(0).normal(size=(9, 4)), dims=("time", "station"))
    model = PPCA(2).fit(x.assign_attrs(units="m s-1"))
    assert_array_equal(model.project(x.assign_attrs(units="m/s")), model.project(x))
