"""A useless fill and a stray value are announced, and nothing else is."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from ppca_dask import PPCA, open_data
from ppca_dask.cli import main
from ppca_dask.preprocessing import Anomalies
from tests.filling.made import table

pytestmark = pytest.mark.filterwarnings("ignore:Filling does no better")
no_alarm = pytest.mark.filterwarnings("error:The data holds the stray")


def test_a_fill_that_is_no_better_than_the_means_is_announced(recwarn):
    PPCA(3).fit(table()[0])
    assert not recwarn
    with pytest.warns(UserWarning, match="no better than the feature means"):
        PPCA(3).fit(table(noise=1000)[0])


@pytest.mark.parametrize(
    ("value", "gaps"), [(-9999, 0.3), (-9999, 0.002), (999.9, 0.3), (-99, 0.3), (-32768, 0.3)]
)
def test_a_stray_value_is_announced_with_its_position(value, gaps):
    x, _ = table(gaps=gaps)
    x[17, 4] = value
    with pytest.warns(UserWarning, match=rf"{value:g} at \[17, 4\]"):
        PPCA(3).fit(x)


@pytest.mark.parametrize("chunks", [(40, -1), (-1, 7)])
def test_the_first_of_many_copies_is_named(chunks):
    x = table()[0].astype("f4") * np.geomspace(0.01, 100, 30, dtype="f4")
    x[90::20, 4] = -9999
    with pytest.warns(UserWarning, match=r"-9999 at \[90, 4\]"):
        PPCA(3, scale="std").fit(da.from_array(x, chunks))


def test_the_position_is_given_by_label():
    x, _ = table(120, 12)
    x[17, 6] = -9999
    frame = pd.DataFrame(x, [f"s{at}" for at in range(120)], list("abcdefghijkl"))
    with pytest.warns(UserWarning, match="-9999 at row s17, column g"):
        PPCA(3).fit(frame)

    coords = {"time": xr.date_range("2000", periods=120, freq="MS"), "lat": [0.0, 2.5, 5.0]}
    field = xr.DataArray(x.reshape(120, 3, 4), coords, ("time", "lat", "lon"), "sst")
    with pytest.warns(UserWarning, match="-9999 at lat=2.5, lon=2, time=2001-06-01"):
        PPCA(3, preprocess=[Anomalies()]).fit(field.transpose("lat", "lon", "time"))
    with pytest.warns(UserWarning, match="lat=2.5, lon=2 of sst"):
        PPCA(3).fit(xr.Dataset({"wind": field[:, 0], "sst": field}))


def test_the_command_announces_it(tmp_path, capsys):
    x, _ = table()
    x[17, 4] = -9999
    xr.DataArray(x, dims=("time", "site"), name="x").to_zarr(tmp_path / "x.zarr")
    assert main(["fit", str(tmp_path / "x.zarr"), "-k", "3", "-o", str(tmp_path / "m.zarr")]) == 0
    assert "stray value -9999 at time=17, site=4" in capsys.readouterr().err


@no_alarm
@pytest.mark.parametrize("seed", range(4))
def test_heavy_tails_raise_no_alarm(seed):
    rng, (x, _) = np.random.default_rng(seed), table(seed=seed)
    rare = rng.binomial(2, rng.uniform(0.001, 0.01, 30), x.shape)
    rain = rng.gamma(0.3, 20, x.shape) * (rng.random(x.shape) < np.geomspace(0.01, 0.5, 30))
    for values in (np.exp(x - 5), rng.standard_t(2, x.shape), rare, rain):
        assert PPCA(2, tol=0.1).fit(values + 0 * x).validation_


@no_alarm
def test_real_chlorophyll_raises_no_alarm(data_dir):
    assert PPCA(3).fit(open_data(data_dir / "chlorophyll.nc")).validation_


def test_two_codes_in_one_feature_do_not_hide_each_other():
    x, _ = table()
    x[[3, 9], 4] = -9999, 9999
    with pytest.warns(UserWarning, match="stray value -?9999"):
        PPCA(3).fit(x)
