"""The counts of `match`, and the settings for builds and strands; and genes by name."""

import anndata
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from ppca_dask import PPCA, load
from tests.inference.dense import counting
from tests.labels.test_variants import COMPLEMENT, TABLE, D, X, labelled

AMBIGUOUS = (TABLE["ref"] + TABLE["alt"]).isin(["AT", "CG"]).to_numpy()
SINGLE = (TABLE["ref"].str.len() + TABLE["alt"].str.len() == 2).to_numpy()


def cohort(x, table):
    return labelled(x, table).assign_coords(variant_id=("variants", table["id"].to_numpy()))


def recoded(swap, flip):
    x, table = np.where(swap, 2 - X, X), TABLE.copy()
    table.loc[swap, ["ref", "alt"]] = table.loc[swap, ["alt", "ref"]].to_numpy()
    for column in ("ref", "alt"):
        table.loc[flip, column] = table.loc[flip, column].str.translate(COMPLEMENT)
    return x, table


def test_counts_come_without_reading():
    swap = SINGLE & (np.arange(D) < 18)
    new = cohort(*recoded(swap, np.zeros(D, bool)))[:, :70]
    new.data = da.from_array(new.values, 9)
    with counting() as calls:
        counts = PPCA(2).fit(cohort(X, TABLE)[:, 5:]).match(new)
    expected = {
        "matched": 65,
        "swapped": 5,
        "flipped": 0,
        "ambiguous": 0,
        "absent": 20,
        "unused": 5,
    }
    assert ({name: counts[name] for name in expected}, calls) == (expected, [])
    assert "matched 65 of the model's 85" in " ".join(str(counts).split())


@pytest.mark.parametrize("seed", range(3))
def test_flipping_strands_leaves_out_what_is_ambiguous(seed):
    swap, flip = (np.random.default_rng(seed).random((2, D)) < 0.5) & SINGLE
    model, new = PPCA(2).fit(cohort(X, TABLE)), cohort(*recoded(swap, flip))[:, ::-1]
    expected = model.project(cohort(X, TABLE).where(~AMBIGUOUS))
    flips = int((flip & ~AMBIGUOUS).sum())
    assert (model.match(new).absent, model.match(new).ambiguous) == (flips, 20)
    counts = model.set_params(flip_strands=True).match(new)
    assert (counts.matched, counts.flipped, counts.ambiguous, counts.absent) == (70, flips, 20, 0)
    assert counts.swapped == (swap & ~AMBIGUOUS).sum()
    assert_allclose(model.project(new), expected)


def test_matching_by_id_across_builds(tmp_path):
    model = PPCA(2).fit(cohort(X, TABLE))
    x, table = recoded(SINGLE & (np.arange(D) % 2 == 0), np.zeros(D, bool))
    lifted = cohort(x, table.assign(position=table["position"] + 1000))[:, ::-1]
    assert model.match(lifted).absent == D
    with pytest.raises(ValueError, match='match_by="id"'):
        model.project(lifted)
    model.set_params(match_by="id").save(tmp_path / "model")
    assert_allclose(load(tmp_path / "model").project(lifted), model.project(cohort(X, TABLE)))
    with pytest.raises(ValueError, match="needs the id of variants"):
        model.project(lifted.drop_vars("variant_id"))
    with pytest.raises(ValueError, match="match_by='rsid'"):
        model.set_params(match_by="rsid").project(lifted)


def cells(x, genes):
    obs = pd.DataFrame(index=[f"cell{at}" for at in range(x.shape[0])])
    return anndata.AnnData(x, obs, pd.DataFrame(index=genes))


@pytest.mark.filterwarnings("ignore:Variable names are not unique")
@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_matrix])
def test_genes_match_by_name(kind):
    genes = np.array([f"gene{at % 85}" for at in range(D)])
    model = PPCA(2).fit(cells(kind(X), genes))
    order = np.r_[40:10:-1, 0:5, 85:90]
    new = cells(kind(X[:, np.r_[order, 0]]), [*genes[order], "other"])
    scores = model.project(new)
    assert isinstance(scores.data, np.ndarray)
    assert_allclose(scores, model.project(np.where(np.isin(range(D), order), X, np.nan)))
    assert (model.match(new).absent, model.match(new).unused) == (50, 1)
    assert "strand" not in str(model.match(new))
    with pytest.raises(ValueError, match="none of the model's genes"):
        model.project(cells(kind(X), np.char.upper(genes)))
    with pytest.raises(ValueError, match="only 3 of the model's genes"):
        model.project(cells(kind(X), [*genes[:3], *np.char.upper(genes[3:])]))
    assert model.project(cells(kind(X[:, :5]), genes[:5])).notnull().all()
