import dask.array as da
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import signal, sparse

from ppca_dask import PPCA, open_data
from ppca_dask.preprocessing import Anomalies, Detrend
from tests.memory import peak_growth


def draw(n, d, deviations=(10, 6, 3), noise=0.2, seed=0):
    rng = np.random.default_rng(seed)
    axes = np.linalg.qr(rng.standard_normal((d, len(deviations))))[0].T
    scores = rng.standard_normal((n, len(deviations))) * deviations
    return 280 + scores @ axes + noise * rng.standard_normal((n, d))


def spread(result):
    return result["explained_variance"].std("resample").values


def refits(x, q, count, block):
    """The same draws of blocks, each with a dense decomposition of its own."""
    rng, blocks = np.random.default_rng(0).spawn(2)[0], len(x) // block
    axes = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)[2][:q]
    for counts in rng.multinomial(blocks, np.full(blocks, 1 / blocks), count):
        resample = np.repeat(x, np.repeat(counts, block), axis=0)
        _, values, vectors = np.linalg.svd(resample - resample.mean(axis=0), full_matrices=False)
        yield values[:q] ** 2 / len(x), abs(np.vecdot(vectors[:q], axes))


@pytest.mark.parametrize(
    ("n", "d", "block", "tolerance"), [(200, 12, 1, 1e-9), (24, 500, 3, 1e-6), (300, 100, 5, 3e-3)]
)
def test_each_resample_is_what_a_refit_gives(n, d, block, tolerance):
    # The last component nearly ties with one that the model lacks.
    x = draw(n, d, (10, 6, 3, 2.9))
    result = PPCA(3).fit(x).bootstrap(x, 10, block)
    variances, congruence = map(np.array, zip(*refits(x, 3, 10, block), strict=True))
    assert result["congruence"].dims == ("resample", "component")
    assert_allclose(result["explained_variance"], variances, rtol=tolerance)
    assert_allclose(result["congruence"], congruence, atol=tolerance)


@pytest.mark.parametrize("gaps", [0, 0.3])
@pytest.mark.parametrize(("n", "d"), [(5000, 10), (3000, 60), (300, 5000)])
def test_independent_samples_follow_norths_rule(n, d, gaps):
    x = draw(n, d, noise=0.1)
    x[np.random.default_rng(1).random(x.shape) < gaps] = np.nan
    model = PPCA(3).fit(x)
    result = model.bootstrap(x, 500)
    assert_allclose(spread(result), model.eigenvalue_errors(), rtol=0.2)
    assert_allclose(result["explained_variance"].mean("resample"), model.explained_variance_, 0.03)
    assert result["congruence"].mean() > 0.99


def test_blocks_match_repeated_simulation_of_red_noise():
    noise = np.random.default_rng(0).standard_normal((1200, 2400, 3)) * [4, 2, 1]
    runs = signal.lfilter([1], [1, -0.8], noise, axis=1)
    simulated = np.std([np.linalg.eigvalsh(np.cov(run.T))[:0:-1] for run in runs], axis=0)
    found = {
        block: np.mean(
            [spread(PPCA(2).fit(x).bootstrap(x, block=block)) for x in runs[:24]], axis=0
        )
        for block in (1, 60)
    }
    assert_allclose(found[60], simulated, rtol=0.15)
    assert (found[1] < 0.6 * simulated).all()


def test_a_real_field_with_steps_weights_and_scale_is_its_prepared_array(data_dir):
    sst = open_data(data_dir / "ersst.nc", "sst").sel(lon=slice(150, 270)).isel(lat=slice(35, 55))
    model = PPCA(3, weights="coslat", scale="std", preprocess=[Anomalies(), Detrend()]).fit(sst)
    x = sst.astype(float).compute().groupby("time.month")
    x = x - x.mean()
    x = x - xr.polyval(x["time"], x.polyfit("time", 1)["polyfit_coefficients"])
    x = (x / x.std("time") * np.sqrt(np.cos(np.radians(x["lat"])))).values.reshape(len(sst), -1)
    expected = np.array([v for v, _ in refits(x[:, ~np.isnan(x[0])], 3, 5, 8)])
    turned = sst.transpose("lon", "time", "lat").isel(lat=slice(None, None, -1))
    for data in (sst, turned.isel(time=np.random.default_rng(0).permutation(len(sst)))):
        assert_allclose(model.bootstrap(data, 5, 8)["explained_variance"], expected, rtol=0.01)


@pytest.mark.parametrize("gaps", [0, 0.2])
@pytest.mark.parametrize("chunks", [(100, -1), (-1, 200), (170, 330)])
def test_any_chunks_give_the_same_from_one_read(chunks, gaps):
    x = draw(400, 1000)
    x[np.random.default_rng(1).random(x.shape) < gaps] = np.nan
    x[7], x[:, 3] = np.nan, np.nan
    model, reads = PPCA(3).fit(x), []
    lazy = da.from_array(x, chunks).map_blocks(lambda b: reads.append(1) or b, meta=x[:0, :0])
    xr.testing.assert_allclose(model.bootstrap(lazy, 10), model.bootstrap(x, 10))
    assert len(reads) == lazy.npartitions


def test_sparse_values_are_dense_ones():
    x = sparse.random_array((200, 80), density=0.2, rng=0, format="csr")
    model = PPCA(2).fit(x)
    xr.testing.assert_allclose(model.bootstrap(x, 10), model.bootstrap(x.toarray(), 10))


def test_a_weighted_fit_needs_its_weights():
    x, weights = draw(200, 8), np.repeat([0.0, 1], 100)
    x[:100] = 2 * x[:100] - 280
    model = PPCA(2).fit(x, sample_weight=weights)
    expected = PPCA(2).fit(x[100:]).bootstrap(x[100:], 10)
    xr.testing.assert_allclose(model.bootstrap(x, 10, sample_weight=weights), expected)
    with pytest.raises(ValueError, match="sample_weight"):
        model.bootstrap(x)


@pytest.mark.parametrize(
    ("shape", "chunks"), [((150_000, 100), (5000, -1)), ((300, 50_000), (-1, 2000))]
)
def test_memory_holds_and_changes_little(shape, chunks):
    x = draw(*shape, noise=0.05).astype(np.float32)
    model, lazy = PPCA(3).fit(x), da.from_array(x, chunks, name=False)
    roomy = model.bootstrap(x, 50)
    used, result = peak_growth(lambda: model.set_params(memory_limit="48MB").bootstrap(lazy, 50))
    assert used < 48e6
    xr.testing.assert_allclose(result, roomy, rtol=2e-3)


@pytest.mark.parametrize("chunks", [(250, -1), (-1, 150)])
def test_a_tie_with_the_next_component_shows_when_the_samples_do_not_fit(chunks):
    x = draw(2000, 1200, deviations=(10, 5, 5)).astype(np.float32)
    model = PPCA(2).fit(x)
    roomy = model.bootstrap(x, 50, 20)
    assert roomy["congruence"][:, 1].min() < 0.8
    tight = model.set_params(memory_limit="16MB").bootstrap(da.from_array(x, chunks), 50, 20)
    assert_allclose(tight["congruence"], roomy["congruence"], atol=0.03)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"block": 0}, "block=0"),
        ({"n_resamples": 2.5}, "n_resamples"),
        ({"block": 50}, "one block"),
    ],
)
def test_mistakes(settings, cause):
    x = draw(50, 5)
    with pytest.raises(ValueError, match=cause):
        PPCA(2).fit(x).bootstrap(x, **settings)
