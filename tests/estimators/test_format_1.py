"""Models that the first release saved, which every later one must open.

The files in `format_1` are never to be made again. They were fitted to the synthetic data in
`expected.json`, which also holds what they then gave.
"""

import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from ppca_dask import load

FOLDER = Path(__file__).parent / "format_1"


def field(x):
    coords = {"time": range(len(x)), "lat": [30.0, -10.0], "lon": [0, 120, 240]}
    return xr.DataArray(x.reshape(-1, 2, 3), coords, name="sst", attrs={"units": "K"})


def variables(x):
    coords = {"rotation": ["a", "b"], "kind": ("rotation", pd.Categorical(["u", "v"]))}
    others = xr.DataArray(x[:, 4:], coords, ("time", "rotation"))
    stacked = field(x).isel(lon=[0, 1]).stack(cell=["lat", "lon"]).copy(data=x[:, :4])
    return xr.Dataset({"sst": stacked, "wind speed": others})


LABELS = {
    "field": field,  # PPCA: a mask, coslat, varimax and moments.
    "variables": variables,  # FactorAnalysis: gaps, a rare feature, a MultiIndex and renaming.
    "table": lambda x: pd.DataFrame(x, columns=list("abcdef")),  # PPCA: array weights and scale.
}


def results(model, data):
    found = {
        "scores": model.transform(data),
        "density": model.score_samples(data),
        "std": model.impute(data, return_std=True)[1],
        "reconstruction": model.reconstruct(data, 0),
        "correlation": model.correlation_maps(),
        "ratio": model.explained_variance_ratio_,
        "log_likelihood": model.log_likelihood_,
    }
    return {
        name: np.concatenate([np.ravel(part) for part in parts])
        for name, value in found.items()
        for parts in [value.values() if isinstance(value, xr.Dataset) else [value]]
    }


@pytest.mark.parametrize("name", LABELS)
def test_opens_with_the_same_results(name, tmp_path):
    expected = json.loads((FOLDER / "expected.json").read_text())
    with zipfile.ZipFile(FOLDER / f"{name}.zip") as archive:
        archive.extractall(tmp_path)
    model = load(tmp_path)
    for key, found in results(model, LABELS[name](np.array(expected["new"], float))).items():
        assert_allclose(found, np.array(expected[name][key], float), 1e-9, 1e-12, err_msg=key)
    if name == "field":
        x = np.array(expected["training"], float)
        x[:, 4] = np.nan
        variance = model.explained_variance_
        assert_allclose(model.partial_fit(field(x)).explained_variance_, variance)
        assert model.n_samples_ == 2 * len(x)
