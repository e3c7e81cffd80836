"""Models that the release fd0915b saved, which every later one must open.

The files in `format_2` are never to be made again. They were fitted to synthetic data, and
`expected.npz` holds new data for each and what they then gave.
"""

import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from ppca_dask import load
from tests.estimators.test_format_1 import results

FOLDER = Path(__file__).parent / "format_2"


def field(x):
    coords = {
        "time": pd.date_range("2000-01-01", periods=len(x), freq="MS"),
        "lat": np.arange(x.shape[1]) + 30.0,
        "lon": np.arange(x.shape[2]) - 3.0,
    }
    return xr.DataArray(x, coords, name="chlorophyll", attrs={"units": "mg m-3"})


def dosages(x):
    d = x.shape[1]
    labels = {
        "variant_contig": ["1"] * d,
        "variant_position": np.arange(d) + 1,
        "variant_ref": ["A"] * d,
        "variant_alt": ["G"] * d,
    }
    coords = {name: ("variants", values) for name, values in labels.items()}
    coords["samples"] = [f"person{len(x)}-{at}" for at in range(len(x))]
    return xr.DataArray(x, coords, ("samples", "variants"), "dosage", {"ploidy": 2})


LABELS = {
    "steps": field,  # A mask, Log, Anomalies and Detrend, with coslat.
    "gaps": field,  # A gap model, its calibration, and local filling.
    "genotypes": dosages,  # scale="binomial", min_maf and missing calls.
}


def all_results(model, data):
    more = {"projection": model.project(data), "filled": model.impute(data)}
    return results(model, data) | {name: np.ravel(value) for name, value in more.items()}


@pytest.mark.parametrize("name", LABELS)
def test_opens_with_the_same_results(name, tmp_path):
    expected = np.load(FOLDER / "expected.npz")
    with zipfile.ZipFile(FOLDER / f"{name}.zip") as archive:
        archive.extractall(tmp_path / "old")
    load(tmp_path / "old").save(tmp_path / "again")
    for store in ("old", "again"):
        model = load(tmp_path / store)
        for key, found in all_results(model, LABELS[name](expected[name])).items():
            # Neighbours are weighed in float32, which each processor's BLAS rounds in its own way.
            rounding = 1e-5 if (name, key) == ("gaps", "filled") else 1e-9
            assert_allclose(found, expected[f"{name}.{key}"], 1e-6, rounding, err_msg=key)
