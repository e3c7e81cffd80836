"""Models of formats 2 and 3 that 0.2.0 saved, at cfd8e8f, which every later release must open.

The files in `saved_by_0_2` are never to be made again. They were fitted to synthetic data, and
`expected.npz` holds new data for each and what they then gave.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from ppca_dask import load
from tests.estimators.test_format_2 import dosages, field

FOLDER = Path(__file__).parent / "saved_by_0_2"


def two_grids(x):
    return [field(x).rename("fine"), field(x[:, ::2, ::2] ** 2).rename("coarse")]


def index(model, x):
    return [model.project(field(x), unit_variance=True), model.reconstruct(field(x))]


def projection(model, x):
    # The first people are the model's own, and so are not corrected.
    people = dosages(x).assign_coords(samples=[f"person60-{55 + at}" for at in range(len(x))])
    return [*model.project(people, return_cov=True), model.shrinkage_]


# What each is asked, and the rounding that is allowed.
MODELS = {
    # A region, a base period and a flipped component, as NetCDF.
    "index.nc": (index, 1e-9),
    # Digests of its people's IDs, and measured shrinkage.
    "panel.zip": (projection, 1e-9),
    # LogNormalize, HighlyVariable and Standardize.
    "cells.zip": (lambda model, x: [model.project(sparse.csr_array(x))], 1e-9),
    # Format 3, with scale="variable".
    "list.zip": (lambda model, x: [model.transform(two_grids(x))], 1e-9),
    # Settings for filling from neighbours, by a float32 iteration that rounding steers: on
    # another processor it ends up to 5e-4 away, where the fill's own error is 0.2.
    "clouds.zip": (lambda model, x: model.impute(field(x), return_std=True), 2e-3),
}


@pytest.mark.parametrize("name", MODELS)
def test_opens_with_the_same_results(name, tmp_path):
    expected, (ask, rounding) = np.load(FOLDER / "expected.npz"), MODELS[name]
    if (saved := FOLDER / name).suffix == ".zip":
        shutil.unpack_archive(saved, saved := tmp_path / "old")
    load(saved).save(tmp_path / "again")
    for store in (saved, tmp_path / "again"):
        found = np.concatenate([np.ravel(part) for part in ask(load(store), expected[name])])
        assert_allclose(found, expected[f"{name}.results"], 1e-6, rounding)
