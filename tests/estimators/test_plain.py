"""The estimators that the command line uses, which leave scikit-learn unimported."""

import subprocess
import sys

import xarray as xr

from ppca_dask import PPCA, load
from ppca_dask.estimators import plain
from tests.inference.dense import draw
from tests.inputs.test_inputs import field

SCRIPT = """
import sys, xarray
from ppca_dask.estimators.plain import PPCA, load
x = xarray.load_dataarray("x.nc")
PPCA(2).fit(x).save("model.zarr")
model = load("model.zarr").set_params(memory_limit="1GB")
model.project(x), model.impute(x), model.summary()
assert "sklearn" not in sys.modules
"""


def test_a_whole_job_without_scikit_learn(tmp_path):
    x = field(draw(holes="gappy"))
    x.to_netcdf(tmp_path / "x.nc")
    subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, check=True)
    model = load(tmp_path / "model.zarr")
    assert type(model) is PPCA
    assert model.get_params() == plain.PPCA(2).get_params()
    xr.testing.assert_allclose(model.transform(x), PPCA(2).fit_transform(x))
