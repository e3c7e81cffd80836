import cartopy
import cartopy.crs as ccrs
import numpy as np
import pytest
import shapefile
import xarray as xr
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal

from ppca_dask import PPCA, plots, regress


@pytest.fixture(scope="module")
def field():
    values = np.random.default_rng(0).standard_normal((40, 5, 12)).cumsum(2)
    values[:, 0, 0] = np.nan
    coords = {
        "time": xr.date_range("2000-01", periods=40, freq="MS"),
        "lat": np.arange(80.0, -81, -40),
        "lon": np.arange(0.0, 360, 30),
    }
    return xr.DataArray(values, coords, name="sst", attrs={"units": "K"})


@pytest.fixture(scope="module")
def model(field):
    return PPCA(2).fit(field)


@pytest.fixture(autouse=True)
def _a_coastline_of_our_own(tmp_path, monkeypatch):
    folder = tmp_path / "shapefiles/natural_earth/physical"
    with shapefile.Writer(str(folder / "ne_110m_coastline")) as file:
        file.field("name")
        file.line([[(150, -20), (170, 20)]])
        file.record("coast")
    monkeypatch.setitem(cartopy.config, "pre_existing_data_dir", tmp_path)
    monkeypatch.setattr(cartopy.io.Downloader, "acquire_resource", pytest.fail)


def test_maps_go_in_the_axes_that_are_given(model):
    figure, axes = pyplot.subplots(2, subplot_kw={"projection": ccrs.Mollweide()})
    assert plots.component_maps(model.correlation_maps(), ax=axes) is figure
    shares = model.explained_variance_ratio_.values
    assert [ax.get_title() for ax in axes] == [f"EOF{k + 1} ({shares[k]:.1%})" for k in (0, 1)]
    assert axes[0].collections[0].colorbar.ax.get_ylabel() == "correlation"


def test_a_named_projection_is_centred_on_the_data_and_gets_coastlines(model):
    pacific = model.loadings_.sel(lon=slice(120, 240), lat=slice(40, -40))
    figure = plots.component_maps(pacific, 1, projection="robinson", coastlines="110m")
    figure.canvas.draw()
    ax = figure.axes[0]
    assert ax.projection == ccrs.Robinson(180)
    assert_allclose(ax.get_xlim()[0], -ax.get_xlim()[1])
    coast = next(each for each in ax.get_children() if hasattr(each, "_feature"))
    assert [line.bounds for line in coast._feature.geometries()] == [(150, -20, 170, 20)]


def test_stations_stand_at_their_places_in_one_piece():
    coords = {
        "clon": (
            "cell",
            np.radians([170, -170, 175, np.nan]),
            {"standard_name": "longitude", "units": "radian"},
        ),
        "lat": ("cell", [1.0, 2, 3, 4]),
    }
    maps = xr.DataArray([[1.0, -2, 3, 4]], coords, ("component", "cell"))
    (points,) = plots.component_maps(maps).axes[0].collections
    assert_allclose(points.get_offsets()[:3], [[170, 1], [190, 2], [175, 3]])
    assert_array_equal(points.get_array()[:3], [1, -2, 3])


def test_what_is_significant_is_stippled(field, model):
    result = regress(field, model.project(field))

    def dots(figure):
        return {tuple(xy) for xy in figure.axes[0].collections[1].get_offsets()}

    def cells(mask):
        found = mask.stack(cell=["lon", "lat"])
        return set(found["cell"][found].values)

    p = result["p_value"][0]
    assert 0 < len(cells(p < 1e-4)) < len(cells(p < 0.05)) < 59
    assert dots(plots.component_maps(result, 1)) == cells(p < 0.05)
    reordered = (p < 1e-4).sortby("lat").T
    assert dots(plots.component_maps(model, 1, stipple=reordered)) == cells(p < 1e-4)
    index = field[:, 2, 3].drop_vars(["lat", "lon"])
    assert plots.component_maps(regress(field, index)).axes[0].get_title() == "regression of sst"


def test_one_wild_cell_does_not_pale_the_map():
    values = np.ones((1, 30, 30))
    values[0, 0, 0] = -1000
    (mesh,) = plots.component_maps(values).axes[0].collections
    assert (mesh.norm.vmin, mesh.norm.vmax, mesh.colorbar.extend) == (-1, 1, "both")


def test_variables_on_different_grids_get_a_column_each(field):
    fitted = PPCA(1).fit([field, field[:, ::2].rename("slp")])
    titles = [ax.get_title()[:9] for ax in plots.component_maps(fitted.loadings_).axes[:2]]
    assert titles == ["sst: EOF1", "slp: EOF1"]


def bars(ax):
    return np.array([np.ptp(bar[:, 1]) / 2 for bar in ax.containers[0][2][0].get_segments()])


def test_error_bars_of_red_noise_are_the_spread_of_repeated_simulations():
    noise = np.random.default_rng(0).standard_normal((500, 2000, 2)) * [5, 1]
    runs = signal.lfilter([1], [1, -0.8], noise, axis=1)
    found = []
    for run in runs[:8]:
        x = xr.DataArray(run, dims=("time", "x"))
        fitted = PPCA(1).fit(x)
        found.append(bars(plots.scree(fitted, scores=fitted.project(x))))
    assert_allclose(np.mean(found), runs[..., 0].var(axis=1).std(), rtol=0.1)
    assert_allclose(bars(plots.summary(fitted, fitted.project(x)).axes[0]), found[-1])
    assert_allclose(bars(plots.scree(fitted, n_effective=8)), fitted.explained_variance_ / 2)


@pytest.mark.parametrize("shape", [(200, 2000), (2000, 200)])
def test_pure_noise_reaches_the_noise_line(shape):
    fitted = PPCA(2).fit(np.random.default_rng(0).standard_normal(shape))
    assert_allclose(plots.scree(fitted).lines[-1].get_ydata(), fitted.explained_variance_[0], 0.04)


@pytest.mark.parametrize(
    ("draw", "cause"),
    [
        (lambda m: plots.component_maps(m, 2, ax=pyplot.gca()), "each of the 2 panels"),
        (lambda m: plots.component_maps(m, projection="flat"), "Robinson"),
        (lambda m: plots.component_maps(m, ax=pyplot.gca(), coastlines=True), "cartopy projection"),
        (lambda m: plots.component_maps(np.ones((1, 2, 2)), projection="Miller"), "a longitude"),
        (lambda m: plots.component_maps(m, stipple=m.mean_), "booleans"),
        (lambda m: plots.component_maps(m, stipple=m.mean_.rename(lat="y") > 0), "labels of the"),
    ],
)
def test_mistakes(model, draw, cause):
    with pytest.raises(ValueError, match=cause):
        draw(model)
