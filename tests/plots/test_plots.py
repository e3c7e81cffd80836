import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import ppca_dask
from ppca_dask import plots

# As a formula this does not parse, so drawing it unescaped raises.
AWKWARD = r"_cost $\nosuch{$"


@pytest.fixture(scope="module")
def field():
    values = np.random.default_rng(0).standard_normal((30, 4, 3))
    values[:, 0, 0] = np.nan
    time = xr.date_range("2000-01", periods=30, freq="MS", calendar="360_day")
    coords = {"time": time, "lon": [350.0, 355, 0, 5], "lat": [20.0, 10, 0]}
    return xr.DataArray(values, coords, name="sst", attrs={"units": "K"})


@pytest.fixture(scope="module")
def model(field):
    return ppca_dask.PPCA(3).fit(field)


@pytest.fixture
def scores():
    coords = {"samples": list("abcd"), "kind": ("samples", ["y", AWKWARD, "y", "x"])}
    return xr.DataArray(np.arange(12.0).reshape(4, 3), coords, ("samples", "component"))


def render(figure):
    figure.savefig(io.BytesIO(), format="png", dpi=30)


def test_matplotlib_is_imported_on_use_and_its_absence_names_the_extra():
    code = (
        "import sys; sys.modules['matplotlib'] = None; from ppca_dask import plots; print('ok');"
        "plots.score_series([[1.0]])"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "ok\n"
    assert "ppca-dask[plot]" in done.stderr.splitlines()[-1]


def test_scree_shows_eigenvalues_errors_and_the_floor(model):
    ax = plots.scree(model)
    line, _, (bars,) = ax.containers[0]
    assert_allclose(line.get_xydata(), np.c_[[1, 2, 3], model.explained_variance_])
    heights = [top - bottom for (_, bottom), (_, top) in bars.get_segments()]
    assert_allclose(heights, 2 * model.explained_variance_ * np.sqrt(2 / 30))
    assert_allclose(ax.lines[-1].get_ydata(), model.noise_variance_ * (1 + np.sqrt(11 / 30)) ** 2)


def test_a_map_has_longitude_across_and_is_continuous_over_the_meridian(model):
    ax = plots.component_maps(model, [1]).axes[0]
    (mesh,) = ax.collections
    assert_array_equal(mesh.get_array().filled(np.nan), model.regression_maps()[1].T)
    assert ax.get_xlim() == (347.5, 367.5)
    assert ax.get_ylim() == (-5, 25)
    assert mesh.norm.vmin == -mesh.norm.vmax
    assert ax.get_title() == f"EOF2 ({model.explained_variance_ratio_[1]:.1%})"
    assert mesh.colorbar.ax.get_ylabel() == "K"


def test_two_dimensional_coordinates_are_found_by_their_attributes():
    j, i = np.mgrid[:3, :4]
    coords = {
        "nav_x": (("i", "j"), (100.0 + 10 * i + j).T, {"units": "degrees_east"}),
        "nav_y": (("j", "i"), 5.0 * j + i, {"standard_name": "latitude"}),
    }
    maps = xr.DataArray((i + 10 * j)[None, None], coords, ("component", "level", "j", "i"))
    (mesh,) = plots.component_maps(maps).axes[0].collections
    corners = mesh.get_coordinates()
    centres = (corners[:-1, :-1] + corners[1:, 1:]) / 2
    assert_allclose(centres, np.dstack([100 + 10 * i + j, 5 * j + i]).transpose(1, 0, 2))
    assert_array_equal(mesh.get_array(), (i + 10 * j).T)


def test_a_dataset_gets_a_column_for_each_variable(field):
    profile = field.isel(lat=1, drop=True).rename(lon="depth")
    both = xr.Dataset({"sst": field, AWKWARD: profile.assign_attrs(units=AWKWARD)})
    figure = plots.component_maps(ppca_dask.PPCA(2).fit(both).loadings_)
    render(figure)
    titles = [ax.get_title().replace(r"\$", "$") for ax in figure.axes if ax.get_title()]
    assert [title.split(" (")[0] for title in titles] == [
        "sst: EOF1",
        f"{AWKWARD}: PC1",
        "sst: EOF2",
        f"{AWKWARD}: PC2",
    ]


def test_the_columns_of_a_table_are_named_bars():
    table = pd.DataFrame(np.random.default_rng(0).random((20, 3)), columns=["a", "b", AWKWARD])
    fitted = ppca_dask.PPCA(1).fit(table)
    figure = plots.component_maps(fitted)
    render(figure)
    assert_allclose([bar.get_height() for bar in figure.axes[0].patches], fitted.components_[0])
    assert figure.axes[0].get_xticklabels()[1].get_text() == "b"


def test_series_on_a_360_day_calendar_with_a_line_for_each_member(field):
    values = np.arange(120.0).reshape(30, 2, 2)
    scores = xr.DataArray(values, {"time": field["time"]}, ("time", "member", "component"))
    first, second, _zero = plots.score_series(scores.chunk(), [1]).axes[0].lines
    assert_allclose(first.get_xdata(), 2000 + np.arange(30) / 12)
    assert_array_equal(second.get_ydata(), values[:, 1, 1])


def groups(ax):
    names = [text.get_text().replace(r"\$", "$") for text in ax.get_legend().get_texts()]
    return {n: c.get_offsets().tolist() for n, c in zip(names, ax.collections, strict=True)}


def test_scatter_by_a_coordinate_keeps_names_as_text(scores):
    ax = plots.score_scatter(scores, "kind", (2, 0))
    render(ax.figure)
    assert groups(ax) == {AWKWARD: [[5, 3]], "x": [[11, 9]], "y": [[2, 0], [8, 6]]}
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("PC3", "PC1")


@pytest.mark.parametrize("wrap", [pd.Series, xr.DataArray])
def test_scatter_matches_labels_by_name(scores, wrap):
    labels = pd.Series({"d": "p", "z": "r", "a": "q", "b": "q"}).rename_axis("samples")
    found = groups(plots.score_scatter(scores, wrap(labels)))
    assert found == {"(no label)": [[6, 7]], "p": [[9, 10]], "q": [[0, 1], [3, 4]]}


def test_scatter_by_a_number(scores):
    (points,) = plots.score_scatter(scores.values, [0.5, 1, 2, 4]).collections
    assert_array_equal(points.get_array(), [0.5, 1, 2, 4])


def test_contigs_are_laid_end_to_end():
    coords = {
        "variant_contig": ("variants", ["chr2", "chr2", "chr10", "chr10"]),
        "variant_position": ("variants", np.int32([1, 2_000_000_000, 5, 1_000_000_004])),
    }
    loadings = xr.DataArray([[0.1, 0.2, 0.3, 0.4]], coords, ("component", "variants"))
    (ax,) = plots.genome_loadings(loadings).axes
    assert ax.lines[0].get_xydata().tolist() == [[0, 0.1], [1_999_999_999, 0.2]]
    assert ax.lines[1].get_xydata().tolist() == [[2e9, 0.3], [2_999_999_999, 0.4]]
    assert [label.get_text() for label in ax.get_xticklabels()] == ["2", "10"]


@pytest.mark.parametrize("name", ["PPCA", "FactorAnalysis"])
def test_summary_pairs_each_map_with_its_series(field, name):
    fitted = getattr(ppca_dask, name)(2).fit(field)
    scores = fitted.project(field)
    figure = plots.summary(fitted, scores)
    render(figure)
    series = next(ax for ax in figure.axes if ax.get_title() == "PC2 scores")
    assert_allclose(series.lines[0].get_ydata(), scores[:, 1])


@pytest.mark.parametrize(("shape", "q"), [((20, 5), 1), ((20, 5), 2), ((20, 2, 2, 2), 2)])
def test_summary_suits_any_shape(shape, q):
    values = np.random.default_rng(0).standard_normal(shape)
    x = values if values.ndim == 2 else xr.DataArray(values)
    fitted = ppca_dask.PPCA(q).fit(x)
    figure = plots.summary(fitted, fitted.project(x))
    profile = next(ax for ax in figure.axes if "1 (" in ax.get_title())
    assert_allclose(profile.lines[0].get_ydata(), np.ravel(fitted.components_[0]))


@pytest.mark.parametrize(
    ("draw", "cause"),
    [
        (lambda s: plots.score_series(s, [5]), r"choose among \[0, 1, 2\]"),
        (lambda s: plots.score_scatter(s, "colour"), "no coordinate 'colour'"),
        (lambda s: plots.score_scatter(s, ["a"]), "1 labels for 4 samples"),
        (lambda s: plots.score_scatter(s, pd.Series(list("wxyz"))), "none of the samples' names"),
        (lambda s: plots.genome_loadings(s), "variant_contig"),
        (lambda s: plots.component_maps(s.expand_dims(y=2, z=2)), "Choose a slice"),
    ],
)
def test_mistakes(scores, draw, cause):
    with pytest.raises(ValueError, match=cause):
        draw(scores)


def test_a_summary_of_one_index(field, model):
    figure = plots.summary(model, model.project(field).sel(component=1))
    assert [ax.get_title() for ax in figure.axes if "PC" in ax.get_title()] == ["PC2 scores"]


def test_the_columns_of_a_table_share_one_bar_chart(field):
    table = xr.Dataset(
        {name: field[:, at + 1, 0].drop_vars(["lat", "lon"]) for at, name in enumerate("abc")}
    )
    model = ppca_dask.PPCA(1).fit(table)
    (ax,) = plots.component_maps(model.components_).axes
    assert [label.get_text() for label in ax.get_xticklabels()] == list("abc")
    assert_allclose(
        [bar.get_height() for bar in ax.patches], model.components_.to_dataarray()[:, 0]
    )


def test_a_fill_of_a_table_names_its_columns(field):
    table = xr.DataArray(field.values[:, 1], {"row": range(30), "column": list("abc")})
    table[::3, 0] = np.nan
    ax = plots.fill_summary(ppca_dask.PPCA(1).fit(table), table).axes[1]
    assert [label.get_text() for label in ax.get_xticklabels()] == list("abc")
