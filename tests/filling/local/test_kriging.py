import numpy as np
import pytest

from ppca_dask.filling.local import kriging
from ppca_dask.filling.local.kriging import Kriging
from ppca_dask.filling.local.ladder import Ladder
from ppca_dask.filling.local.settings import Settings
from ppca_dask.filling.local.timeline import Timeline


def test_it_is_dense_kriging_when_every_earlier_feature_is_a_parent(monkeypatch):
    monkeypatch.setattr("ppca_dask.filling.local.ladder._GROWTH", 1)
    monkeypatch.setattr(kriging, "_TOLERANCE", 1e-12)
    rng, d, n = np.random.default_rng(0), 12, 5
    ladder = Ladder.of(rng.uniform(0, 6, (d, 3)), np.zeros(d, int))
    directions = rng.standard_normal((d, 3)).astype(np.float32)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    settings, nugget = Settings(step=1), rng.uniform(0.05, 0.2, d)
    apart = np.linalg.norm(ladder.points[:, None] - ladder.points, axis=2)
    in_time = settings.in_time(np.array([0, 1, 2, 4, 4.5]), np.ones(1))[0]
    full = np.kron(settings.in_space(apart, directions @ directions.T) + np.diag(nugget), in_time)
    values, gaps = rng.multivariate_normal(np.zeros(d * n), full), rng.random(d * n) < 0.4
    expected = full[gaps][:, ~gaps] @ np.linalg.solve(full[~gaps][:, ~gaps], values[~gaps])

    rungs = ladder.regress(settings, directions, nugget)
    precisions = [np.linalg.inv(in_time).astype(np.float32)] * len(rungs)
    solver = Kriging(rungs, precisions, 1 / in_time[0, 0], gaps.reshape(d, n).astype(np.float32))
    found = np.where(gaps, 0, values).reshape(d, n).astype(np.float32)
    solver.solve(found, 60)
    np.testing.assert_allclose(found.ravel()[gaps], expected, atol=1e-3)


def test_features_of_different_layers_are_never_parents():
    points, layers = np.tile(np.random.default_rng(0).random((30, 3)), (3, 1)), np.arange(90) // 30
    ladder = Ladder.of(points, layers)
    mine = layers[ladder.order]
    assert (mine[ladder.parents] == mine[:, None]).all()


@pytest.mark.parametrize(("shape", "axis"), [((50,), 0), ((3, 50), 1), ((4, 7), 0), ((1,), 0)])
@pytest.mark.parametrize(("length", "most"), [(1, 1), (3, 9), (12, 1), (12, 40), (96, 500)])
@pytest.mark.parametrize("order", [np.arange, np.random.default_rng(0).permutation])
def test_windows_keep_each_sample_once(shape, axis, length, most, order):
    timeline = Timeline(shape, axis, np.zeros(shape).ravel(), order(shape[axis]), 1)
    kept = []
    for run in timeline.runs(length, most):
        mine = []
        for window in run.windows:
            read, rows = timeline.rows(window.read), timeline.rows(window.kept)
            assert len(read) <= length
            assert set(rows) <= set(read) <= set(timeline.rows(run.read))
            mine += rows.tolist()
        assert sorted(mine) == timeline.rows(run.kept).tolist()
        kept += mine
    assert sorted(kept) == list(range(np.prod(shape)))
