from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.path import Path
from numpy.testing import assert_allclose

from ppca_dask import PPCA, plots


@pytest.fixture(scope="module")
def people():
    """Five populations, and a block of 12 linked variants that is weaker than any of them."""
    rng = np.random.default_rng(0)
    frequencies = rng.beta(5, 5, (5, 2000))
    calls = rng.binomial(2, frequencies[np.arange(400) % 5]).astype(float)
    calls[:, 1500:1512] = rng.binomial(2, 0.5, (400, 1))
    coords = {
        "samples": [f"p{at}" for at in range(400)],
        "family_id": ("samples", [f"f{at % 5}" for at in range(400)]),
        "variant_contig": ("variants", np.repeat(["1", "6"], 1000)),
        "variant_position": ("variants", np.tile(np.arange(1000), 2)),
        "variant_id": ("variants", [f"rs{at}" for at in range(2000)]),
    }
    return xr.DataArray(calls, coords, ("samples", "variants"))


@pytest.fixture(scope="module")
def model(people):
    return PPCA(6, scale="binomial").fit(people[20:])


def test_projected_people_are_drawn_over_the_reference_with_shares_on_the_axes(people, model):
    reference, scores = model.project(people[20:]), model.project(people[:20])
    names = pd.MultiIndex.from_arrays([people["family_id"].values, people["samples"].values])
    color = pd.Series(people["family_id"].values, names, name="population")[:19:-1]
    ax = plots.score_scatter(scores, color, (2, 1), reference=reference)
    *groups, projected = ax.collections
    assert_allclose(groups[3].get_offsets(), reference[3::5, [2, 1]])
    assert_allclose(projected.get_offsets(), scores[:, [2, 1]])
    assert projected.zorder > groups[-1].zorder
    legend = [text.get_text() for text in ax.get_legend().get_texts()]
    assert legend == ["f0", "f1", "f2", "f3", "f4", "projected"]
    assert ax.get_xlabel() == f"PC3 ({model.explained_variance_ratio_[2]:.1%})"


def test_an_ellipse_holds_95_percent_of_its_distribution():
    covariance = np.array([[9, 0, 2.5], [0, 1, 0], [2.5, 0, 1]])
    ax = plots.score_scatter([[1.0, 2, 3]], components=(2, 0), covariance=covariance[None])
    draws = np.random.default_rng(0).multivariate_normal([1, 2, 3], covariance, 20_000)
    outline = Path(ax.collections[-1].get_paths()[0].vertices)
    assert_allclose(outline.contains_points(draws[:, [2, 0]]).mean(), 0.95, atol=0.005)


def test_26_populations_have_26_colours_that_differ():
    ax = plots.score_scatter(np.zeros((26, 2)), list("abcdefghijklmnopqrstuvwxyz"))
    colours = [points.get_facecolor()[0, :3] for points in ax.collections]
    assert len(colours) == 26
    assert min(np.linalg.norm(a - b) for a, b in combinations(colours, 2)) > 0.15


def test_the_summary_shows_a_linkage_block_on_a_later_component_and_names_its_variants(
    people, model
):
    scores, covariance = model.project(people[:5], return_cov=True)
    figure = plots.summary(model, scores, covariance=covariance)
    figure.canvas.draw()
    (block,) = (ax for ax in figure.axes if "in a block" in ax.get_title())
    assert block.get_title().startswith("PC5 (")
    assert " at 6:5" in block.get_title()
    named = {text.get_text() for text in block.texts}
    assert len(named) == 5
    assert named <= {f"rs{at}" for at in range(1500, 1512)}


def test_the_largest_of_many_named_features_are_named():
    values = np.r_[np.zeros(50), -3, 2][None]
    maps = xr.DataArray(values, {"var": [f"g{at}" for at in range(52)]}, ("component", "var"))
    texts = plots.component_maps(maps).axes[0].texts
    assert {text.get_text(): text.xy for text in texts} == {"g50": (50, -3), "g51": (51, 2)}
