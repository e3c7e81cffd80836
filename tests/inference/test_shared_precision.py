"""Samples without gaps share one precision, however many others have gaps."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from ppca_dask import PPCA
from ppca_dask.engine.tile import Tile
from ppca_dask.inference.evidence import Weighing
from tests.inference.dense import Dense, draw


def with_few_gaps():
    x = draw(n=200, d=40)
    x[3, 1] = x[3, 25] = x[50, 12] = x[120] = np.nan
    x[::2, 30:34] = np.nan  # So that one strip of columns has many.
    return x


def test_only_samples_with_gaps_get_their_own():
    x, rng = with_few_gaps()[:, :30], np.random.default_rng(0)
    weighing = Weighing.of(np.zeros(30), np.ones(30), rng.normal(size=(4, 30)))
    evidence = weighing(Tile(x, np.arange(200), np.arange(30)))
    assert evidence.clues.rows.tolist() == [3, 50, 120]
    assert evidence.clues.precisions.shape == (10, 4)


@pytest.mark.parametrize("width", [30, 40])
@pytest.mark.parametrize(
    "form", [np.asarray, sparse.csr_array, lambda x: da.from_array(x, (-1, 5))]
)
def test_the_answers_are_the_dense_ones(form, width):
    x = with_few_gaps()[:, :width]
    model = PPCA(3).fit(draw(n=200, d=40)[:, :width]).set_params(memory_limit="200kB")
    answers, data = Dense.of(model).answers(x), form(x)
    found = *model.posterior(data), *model.impute(data, True), model.score_samples(data)
    for name, result in zip(
        ("transform", "covariance", "filled", "std", "density"), found, strict=True
    ):
        assert_allclose(result, answers[name], 1e-8, 1e-8, err_msg=name)


@pytest.mark.parametrize("form", [np.asarray, lambda x: da.from_array(x, (70, 16))])
def test_a_few_gaps_get_the_dense_intervals(form):
    x = with_few_gaps()[:, :30]
    x[120] = 1
    model = PPCA(3).fit(draw(n=200, d=40)[:, :30])
    answers = Dense.of(model).answers(x)
    for bound, sign in zip(model.impute_interval(form(x)), (-1, 1), strict=True):
        assert_allclose(bound, answers["filled"] + sign * 1.959964 * answers["std"], 1e-6, 1e-6)


def test_many_components_with_most_or_few_entries_missing():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 90))
    model, x = PPCA(45).fit(x), x[:12]
    x[rng.random(x.shape) < np.linspace(0, 0.9, 12)[:, None]] = np.nan
    answers = Dense.of(model).answers(x)
    for name, result in zip(("transform", "covariance"), model.posterior(x), strict=True):
        assert_allclose(result, answers[name], 1e-8, 1e-8)
