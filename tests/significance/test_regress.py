import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import signal, stats

from ppca_dask import PPCA, open_data, regress
from tests.memory import peak_growth


def red(rng, n, d, rho):
    return signal.lfilter([1], [1, -rho], rng.standard_normal((n + 200, d)), axis=0)[200:]


@pytest.fixture(scope="module")
def pair():
    rng = np.random.default_rng(0)
    time = xr.date_range("2000-01", periods=300, freq="MS")
    scores = xr.DataArray(
        red(rng, 300, 2, 0.7) * [30, 0.1] + 5, {"time": time}, ("time", "component")
    )
    values = red(rng, 300, 12, 0.6) + 0.01 * scores.values[:, :1] + 1e6
    values[:, :6][rng.random((300, 6)) < 0.3] = np.nan
    values[:200, 6], values[:, 7], values[:, 8] = np.nan, np.nan, 0.1
    coords = {"time": time, "lat": [0, 10, 20], "lon": [0, 1, 2, 3]}
    field = xr.DataArray(values.reshape(300, 3, 4), coords, name="rain", attrs={"units": "mm"})
    return field, scores


def same(one, other):
    xr.testing.assert_allclose(one, other.transpose(*one["slope"].dims), rtol=1e-6, atol=1e-12)


def test_slopes_and_correlations_are_scipys(pair):
    field, scores = pair
    result = regress(field, scores)
    assert result["slope"].dims == ("component", "lat", "lon")
    assert result["slope"].attrs["units"] == "mm"
    found = result.to_dataarray().values.reshape(3, 2, 12)
    for at, y in enumerate(field.values.reshape(300, 12).T):
        for k, x in enumerate(scores.values.T if at not in (7, 8) else ()):
            line = stats.linregress(x[~np.isnan(y)], y[~np.isnan(y)])
            assert_allclose(found[:2, k, at], [line.slope, line.rvalue], rtol=1e-6)
    assert np.isnan(found[:, :, 7]).all()
    assert_allclose(found[:, 0, 8], [0, np.nan, np.nan])


@settings(max_examples=8)
@given(
    st.sampled_from([23, 130, 300]), st.integers(2, 3), st.booleans(), st.permutations([0, 1, 2])
)
def test_chunks_and_order_change_nothing(pair, steps, rows, backwards, order):
    field, scores = pair
    other = field.transpose(*(field.dims[axis] for axis in order))
    other = other.isel(time=slice(None, None, -1 if backwards else 1))
    same(regress(field, scores), regress(other.chunk(time=steps, lat=rows), scores))


def test_it_is_lazy_and_reads_each_chunk_once(pair):
    field, scores = pair
    reads = []
    counted = field.chunk(time=140, lat=1).data.map_blocks(
        lambda block: reads.append(1) or block, meta=np.empty((0, 0, 0))
    )
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        result = regress(field.copy(data=counted), scores.chunk(time=50))
    same(regress(field, scores), result.compute())
    assert len(reads) == 9


def test_a_field_is_not_held_while_its_own_index_is_computed():
    values = da.random.default_rng(0).random((6000, 2000), chunks=(200, -1))
    field = xr.DataArray(values, dims=("time", "x"))
    used, result = peak_growth(lambda: regress(field, field.mean("x")).compute())
    assert used < field.nbytes / 3
    assert_allclose(result["slope"].mean(), 1)


def test_samples_are_matched_by_label(pair):
    field, scores = pair
    expected = regress(field[20:250], scores[20:250])
    shuffled = np.random.default_rng(0).permutation(250)
    same(expected, regress(field[20:], scores[shuffled]))
    same(expected, regress(field[shuffled].chunk(), scores[20:]))
    same(expected, regress(field[20:].rename(time="valid_time"), scores[:250]))
    same(expected, regress(field[20:].convert_calendar("noleap"), scores[:250]))
    same(expected, regress(field, scores.where(scores["time"].isin(scores["time"][20:250]))))


def test_any_index_serves_and_each_has_its_own_gaps(pair):
    field, scores = pair
    table = scores.to_pandas().copy()
    table.iloc[:100, 1] = np.nan
    both = regress(field, table)
    for k in (0, 1):
        same(regress(field, table[k].dropna()), both.isel(component=k, drop=True))
    same(regress(field, scores.sel(component=0)), both.isel(component=0, drop=True))
    bare = regress(da.from_array(field.values, 100), scores.values)
    assert_allclose(bare["p_value"], regress(field, scores)["p_value"], rtol=1e-6)
    one = regress(field[:, 0, 0].to_series(), table[0])
    assert_allclose(one["p_value"], both["p_value"][0, 0, 0], rtol=1e-6)


def test_an_ensemble_is_its_members_end_to_end(pair):
    def members(array):
        values = array.values.reshape(3, 100, *array.shape[1:])
        return xr.DataArray(values, dims=("member", *array.dims)).transpose("time", ...)

    found = regress(members(pair[0]).chunk(time=30, member=2), members(pair[1]))
    assert_allclose(found["p_value"], regress(*pair)["p_value"], rtol=1e-6)


@pytest.mark.parametrize("gaps", ["none", "scattered", "runs", "alternate"])
@pytest.mark.parametrize(
    ("n", "series", "noise"),
    [
        (30, 0.3, 0.9),
        (30, 0.9, 0.9),
        (40, 0, 0),
        (50, 0.6, 0.6),
        (120, 0.8, 0.8),
        (150, 0.3, 0.9),
        (150, 0.9, 0.3),
        (400, 0.95, 0.9),
    ],
)
def test_one_in_twenty_red_noises_is_significant(n, series, noise, gaps, request):
    if (n, series, gaps) == (30, 0.3, "alternate"):
        reason = "2.8%, from 15 values of which none adjoin"
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    rng = np.random.default_rng(0)
    y = red(rng, n, 800, noise)
    hidden = {
        "none": False,
        "scattered": rng.random(y.shape) < 0.3,
        "runs": red(rng, n, 800, 0.9) > 1.2,
        "alternate": np.arange(n)[:, None] % 2,
    }
    p = regress(np.where(hidden[gaps], np.nan, y), red(rng, n, 4000 // n, series))["p_value"]
    assert 0.03 < (p < 0.05).sum() / p.count() < 0.07


def test_white_noise_gets_about_the_classical_p_value():
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((5000, 1)), rng.standard_normal((5000, 20))
    assert_allclose(regress(y, x)["p_value"][0], stats.pearsonr(x, y).pvalue, atol=2e-3)


def test_a_real_field_on_its_own_lazy_scores(data_dir):
    sst = open_data(data_dir / "pacific_sst.nc", "sst")
    model = PPCA(2, weights="coslat").fit(sst)
    result = regress(sst, model.project(sst)).compute()
    assert_allclose(result["correlation"], model.correlation_maps(), atol=1e-5)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda f: f.assign_coords(time=f["time"] + pd.Timedelta("14D")), "share only 0 labels"),
        (
            lambda f: f.assign_coords(
                time=f["time"] + (f["time"].dt.month > 6) * pd.Timedelta("1D").to_numpy()
            ),
            "only 150",
        ),
        (lambda f: f.isel(time=[0, 0, 1, 2]), "occur twice"),
        (lambda f: f.values[1:], "299 samples"),
        (lambda f: f.isel(time=0), "has the dimensions"),
        (lambda f: f.fillna(np.inf), "infinity"),
        (lambda f: xr.Dataset({"a": f, "b": f}), "one variable"),
    ],
)
def test_mistakes(pair, change, cause):
    with pytest.raises(ValueError, match=cause):
        regress(change(pair[0]), pair[1])
