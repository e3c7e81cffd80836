import os
import subprocess
import sys

SCRIPT = """
import dask.array as da
import numpy as np
import zarr
from ppca_dask import PPCA, open_data, regress

values = np.random.default_rng(0).normal(size=(300, 20)) * np.arange(1, 21)
expected = PPCA(3).fit(values)
zarr.create_array("x.zarr", data=values, chunks=(70, 8))
planned = da.from_array(values - 1, chunks=(70, 8)) + 1
assert not isinstance(planned, da.core.Array)
for x in (planned, open_data("x.zarr")):
    model = PPCA(3).fit(x)
    np.testing.assert_allclose(model.loadings_, expected.loadings_, atol=1e-9)
    for method in ("transform", "reconstruct", "impute"):
        found = getattr(model, method)(x).compute()
        np.testing.assert_allclose(found, getattr(expected, method)(values), atol=1e-9)
slopes = regress(planned, expected.project(planned))["slope"]
np.testing.assert_allclose(slopes, expected.components_, atol=1e-9)
assert model.sample(10, chunks=5).compute().shape == (10, 20)
model.save("model.zarr")
"""


def test_query_planning_changes_nothing(tmp_path):
    planning = os.environ | {"DASK_ARRAY__QUERY_PLANNING": "True"}
    subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, env=planning, check=True)
