"""Telling scattered gaps from those that split the samples into groups."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ppca_dask import PPCA
from ppca_dask.blocks.prepare import prepare
from ppca_dask.filling.pattern import Probe
from ppca_dask.solvers.gaps import fitter
from tests.filling.made import clouds, covered, rmse, scored, table
from tests.solvers import patterns
from tests.solvers.helpers import svd_fit


def is_scattered(x):
    n, d = x.shape
    probe = Probe.among(n, ~np.isnan(x).all(axis=0), np.random.default_rng(0))
    halves = np.array_split(np.arange(d), 2)
    blocks = [prepare(x[:, half], np.arange(n), half, x.dtype) for half in halves]
    return probe.scattered([piece for block in blocks for piece in probe.read(block)])


@pytest.mark.parametrize("pattern", patterns.PATTERNS)
def test_groups_are_seen(pattern):
    assert not is_scattered(patterns.case(pattern, 3, 0).x)


def test_clouds_are_scattered_and_need_no_more_than_a_rough_fit(monkeypatch):
    truth = table(300, 900, 5, gaps=0)[1]
    x = np.where(clouds((300, 30, 30), 0.5, 2).reshape(300, -1), np.nan, truth)
    assert is_scattered(x)
    careful = PPCA(5).fit(x)
    monkeypatch.setattr(fitter, "_MANY_ENTRIES", 0)
    rough = PPCA(5).fit(x)
    assert rough.report_.objective != careful.report_.objective
    assert_allclose(rough.explained_variance_, svd_fit(truth, 5)[0], rtol=0.03)
    errors = [rmse(model.impute(x), truth, scored(x, truth)) for model in (rough, careful)]
    assert errors[0] < 1.005 * errors[1]
    assert 0.94 < covered(rough, x, truth) < 0.96


@pytest.mark.parametrize("pattern", patterns.PATTERNS)
def test_large_data_in_groups_is_not_hurried(pattern, monkeypatch):
    monkeypatch.setattr(fitter, "_MANY_ENTRIES", 0)
    case = patterns.case(pattern, 100, 0)
    assert_allclose(PPCA(5).fit(case.x).explained_variance_, svd_fit(case.complete, 5)[0], 0.05)
