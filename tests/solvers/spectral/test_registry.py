import numpy as np

from ppca_dask import PPCA
from ppca_dask.engine.matrix import ROWS
from ppca_dask.maths.moments import Moments
from ppca_dask.maths.scaling import Census
from ppca_dask.solvers.planning import costs
from ppca_dask.solvers.request import Report, Spectrum
from ppca_dask.solvers.spectral.registry import SOLVERS
from ppca_dask.solvers.spectral.solver import Solver
from tests.solvers.helpers import field, svd_fit


def solve(assignment):
    stream, request, q = assignment.stream, assignment.request, assignment.plan.q
    moments = stream.reduce("plain", Moments.of, stream.width)
    census = request.accept(Census.take(moments.rows, moments.stats, request.fitting_scale))
    _, values, vectors = np.linalg.svd(moments.scatter / census.weight)
    return Spectrum(census, values[:q], vectors[:q], np.empty((q, 0)), Report("plain"))


def test_one_registration_adds_a_solver(monkeypatch):
    monkeypatch.setitem(SOLVERS, "plain", Solver((ROWS,), costs.direct, solve))
    x, model = field(60, 10), PPCA(3, solver="plain")
    assert model.plan(x).solver == model.fit(x).report_.solver == "plain"
    np.testing.assert_allclose(model.explained_variance_, svd_fit(x, 3)[0])
