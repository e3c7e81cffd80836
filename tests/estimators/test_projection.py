"""New people land where the reference's do, within ellipses that hold."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import chi2

from ppca_dask import PPCA, load, open_data
from tests.inference.dense import counting


def labelled(x, first=0, **coords):
    ids = [f"person{at}" for at in range(first, first + len(x))]
    names = {"samples": ids, "variants": [f"rs{at}" for at in range(x.shape[1])]}
    return xr.DataArray(x, names, ("samples", "variants")).assign_coords(coords)


def linked(n, d, seed=0):
    """Four populations, which take turns, in blocks of 5 to 60 variants on six haplotypes."""
    rng, population, blocks = np.random.default_rng(seed), np.arange(n) % 4, []
    while sum(block.shape[1] for block in blocks) < d:
        length = int(np.exp(rng.uniform(*np.log([5, 60]))))
        haplotypes = (rng.random((6, length)) < rng.uniform(0.2, 0.8, length)).astype("f4")
        shares = rng.dirichlet(np.full(6, 3))
        drifted = np.array([rng.dirichlet(shares / fst) for fst in (0.04, 0.02, 0.012, 0.012)])
        pair = (rng.random((2, n, 1)) > drifted.cumsum(1)[population, :-1]).sum(-1)
        blocks.append(haplotypes[pair].sum(0))
    return labelled(np.hstack(blocks)[:, :d]), population


def slopes(scores, population, reference):
    """Of the other people's scores on their population's centre in the reference."""
    scores = np.asarray(scores)
    centres = pd.DataFrame(scores[reference]).groupby(population[reference]).mean()
    centres = centres.loc[population[~reference]].to_numpy()
    return (centres * scores[~reference]).sum(0) / (centres**2).sum(0)


@pytest.fixture(scope="module")
def small():
    x, _ = linked(100, 1500)
    return x, PPCA(3, scale="binomial").fit(x[:60])


@pytest.fixture(scope="module")
def hapmap():
    if not (folder := os.environ.get("PPCA_DASK_TEST_DATA")):
        pytest.skip("PPCA_DASK_TEST_DATA does not name the folder of real data")
    lines = (Path(folder) / "hapmap3_unrelated.txt").read_text().splitlines()
    x = open_data(Path(folder) / "hapmap3.vcz").compute()
    x = x.sel(samples=[line.split()[-1] for line in lines])
    table = pd.read_csv(Path(folder) / "hapmap3_populations.tsv", sep="\t", index_col=0)
    reference = np.random.default_rng(0).random(len(x)) < 0.6
    model = PPCA(10, scale="binomial").fit(x[reference])
    return x, table["population"][x["samples"].values].to_numpy(), reference, model


def test_new_people_of_hapmap_reach_their_populations(hapmap):
    x, population, reference, model = hapmap
    assert slopes(model.project(x, correct=False), population, reference)[6] < 0.5
    assert_allclose(slopes(model.project(x), population, reference)[:7], 1, atol=0.1)


@pytest.mark.parametrize("haploid", [False, True])
@pytest.mark.parametrize("missing", [0.9, 0.99])
def test_ellipses_cover(hapmap, haploid, missing):
    x, _, reference, model = hapmap
    rng, new = np.random.default_rng(1), x[~reference]
    truth, inside = model.project(new).values, []
    for _ in range(2):
        calls = 2.0 * (rng.random(new.shape) < new / 2) + 0 * new if haploid else new
        sparse = calls.where(rng.random(new.shape) > missing)
        scores, covariance = (part.values for part in model.project(sparse, return_cov=True))
        for pair in (slice(at, at + 2) for at in range(0, 10, 2)):
            error = (scores - truth)[:, pair, None]
            distance = error.mT @ np.linalg.solve(covariance[:, pair, pair], error)
            inside.append(distance < chi2.ppf(0.95, 2))
    assert 0.93 <= np.mean(inside) <= 0.97


@pytest.mark.filterwarnings("ignore:Filling does no better")
@pytest.mark.parametrize("chunks", [{"samples": 100}, {"variants": 2000}])
def test_a_reference_with_many_gaps(chunks):
    x, population = linked(400, 4000)
    x, reference = x.where(np.random.default_rng(0).random(x.shape) > 0.4), np.arange(400) < 200
    model = PPCA(2, scale="binomial", tol=1e-2).fit(x[reference].chunk(chunks))
    assert_allclose(slopes(model.project(x), population, reference), 1, atol=0.1)


@pytest.mark.filterwarnings("ignore:Filling does no better")
def test_weak_components_of_a_merged_reference(hapmap):
    x, population, reference, _ = hapmap
    rng = np.random.default_rng(1)
    x = x.where(~np.outer(reference & (rng.random(len(x)) < 0.5), rng.random(x.shape[1]) < 0.4))
    found = slopes(PPCA(10, scale="binomial").fit(x[reference]).project(x), population, reference)
    assert_allclose(found[:6], 1, atol=0.1)
    assert found[6] == pytest.approx(1, abs=0.15)  # It varies by 0.06 with the draw of the gaps.


def test_unpruned_variants():
    x, population = linked(800, 12000)
    reference = np.arange(800) < 400
    model = PPCA(3, scale="binomial").fit(x[reference])
    assert slopes(model.project(x, correct=False), population, reference).min() < 0.75
    assert_allclose(slopes(model.project(x), population, reference), 1, atol=0.1)
    # From the whole spectrum, as dense linear algebra gives it.
    p = x.values[reference].mean(0, dtype=float) / 2
    varies = (p > 0) & (p < 1)
    z = (x.values[reference] - 2 * p)[:, varies] / np.sqrt(2 * p * (1 - p))[varies]
    top, rest = np.split(np.linalg.eigvalsh(z @ z.T / 400)[::-1], [3])
    assert_allclose(model.shrinkage_, 1 / (1 + (rest / (top[:, None] - rest)).sum(1) / 400), 0.03)


def test_shrinkage_is_the_same_however_the_data_is_fitted(small):
    x, model = small
    for chunks, solver in (({"samples": 7}, "krylov"), ({"variants": 400}, "gram")):
        other = PPCA(3, scale="binomial", solver=solver).fit(x[:60].chunk(chunks))
        assert_allclose(other.shrinkage_, model.shrinkage_, 1e-3)
    whole = PPCA(3, scale="binomial").fit(x[:60, :400])
    batches = PPCA(3, scale="binomial").partial_fit(x[:2, :400]).partial_fit(x[2:60, :400])
    assert_allclose(batches.project(x[:, :400]), whole.project(x[:, :400]), 1e-2, 1e-3)


def test_components_of_noise_give_new_people_the_same_spread():
    rng = np.random.default_rng(0)
    x = labelled(rng.binomial(2, rng.uniform(0.2, 0.8, 3000), (400, 3000)))
    scores = PPCA(5, scale="binomial").fit(x[:200]).project(x).values
    assert scores[200:].std() / scores[:200].std() == pytest.approx(1, abs=0.15)


def test_only_new_people_are_corrected_and_no_id_is_kept(small, tmp_path):
    x, fitted = small
    fitted.save(tmp_path / "model")
    model, mixed = load(tmp_path / "model"), x[np.random.default_rng(0).permutation(100)]
    plain, new = model.project(mixed, correct=False), ~mixed["samples"].isin(x["samples"][:60])
    corrected = plain / fitted.shrinkage_
    assert_allclose(model.project(mixed, correct=True), corrected)
    with counting() as calls:
        lazy, _ = model.project(mixed.chunk(samples=30, variants=700), return_cov=True)
    assert not calls
    assert_allclose(lazy, corrected.where(new, plain), atol=1e-9)
    assert_allclose(model.project(x[70]), corrected.sel(samples="person70"))
    assert_allclose(model.project(mixed.values), plain)
    assert "person" not in str(xr.open_zarr(tmp_path / "model").load().to_dict())
    with pytest.raises(ValueError, match="correct='yes'"):
        model.project(x, correct="yes")


def test_other_data_is_corrected_only_if_asked(small):
    x = small[0].rename(variants="station")
    model = PPCA(2).fit(x[:60])
    assert_array_equal(model.project(x), model.project(x, correct=False))
    assert_allclose(model.project(x, correct=True), model.project(x) / model.shrinkage_)


@pytest.mark.parametrize(
    ("known", "given", "new"),
    [("f", "f", 0), ("f", "g", 1), ("f", "0", 0), ("f", None, 0), (None, "g", 0), ("0", "g", 0)],
)
def test_families_tell_namesakes_apart(small, known, given, new):
    def in_family(family):
        x = small[0][:20, :200]
        return x if family is None else x.assign_coords(family_id=("samples", [family] * 20))

    model, x = PPCA(2).fit(in_family(known)), in_family(given)
    assert_array_equal(model.project(x), model.project(x, correct=bool(new)))


def test_a_sample_without_weight_is_new(small):
    x, model = small
    weighted = PPCA(3, scale="binomial").fit(x, sample_weight=np.arange(100) < 60)
    assert_allclose(weighted.project(x), model.project(x), 1e-3, 1e-3)


def test_new_people_land_right_whatever_the_size_of_the_weights():
    x, population = linked(600, 12_000)
    reference = np.arange(600) < 300
    weights = 100 * np.random.default_rng(0).uniform(1, 2, 300)
    model = PPCA(3, scale="binomial").fit(x[reference], sample_weight=weights)
    assert slopes(model.project(x, correct=False), population, reference).min() < 0.8
    assert_allclose(slopes(model.project(x), population, reference), 1, atol=0.1)


def test_covariance_is_that_of_least_squares(small):
    x, model = small
    x = x[58:62].where(np.random.default_rng(0).random((4, 1500)) < [[1], [0.2], [0.2], [0.002]])
    _, covariance = model.project(x, return_cov=True)
    factor, undone = model.to_dataset()["factor"].values, 1 / model.shrinkage_.values
    for at, scale in enumerate([np.ones(3), np.ones(3), undone]):
        seen = (factor > 0) & x[at].notnull().values
        design, y = model.components_.values.T[seen], ((x[at] - model.mean_) * factor).values[seen]
        variance = np.linalg.lstsq(design, y)[1] / (seen.sum() - 3)
        expected = variance * np.linalg.inv(design.T @ design) * np.outer(scale, scale)
        assert_allclose(covariance[at], expected, 1e-6, 1e-9)
    few = small[0][0].where(np.arange(1500) < 3)
    assert model.project(few, return_cov=True)[1].isnull().all()
