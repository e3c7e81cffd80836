import pytest

from ppca_dask.solvers.planning import budget, costs, planner


@pytest.fixture
def small_strips(monkeypatch):
    """Have small test arrays take the path of large ones: many strips, and float32 products."""
    monkeypatch.setattr(budget, "_ONE_STRIP", 0)
    monkeypatch.setattr(planner, "_FLOAT64_FLOPS", {True: 0, False: 0})
    monkeypatch.setattr(budget.Budget, "_wanted_lines", _a_seventh)


@pytest.fixture
def force_side(monkeypatch, small_strips):
    """Make EM stream rows (0) or columns (1), whatever that costs."""
    em = planner.Planner.em

    def force(side):
        monkeypatch.setattr(
            planner.Planner,
            "em",
            lambda self, cut, _=None, cost=costs.em: em(self, None, side, cost),
        )

    return force


def _a_seventh(self, cost, most):
    return max(1, self.matrix.shape[cost.side] // 7)
