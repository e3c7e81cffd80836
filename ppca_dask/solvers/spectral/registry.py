"""The spectral solvers, by the name that `solver=` takes."""

from ppca_dask.solvers.spectral import covariance, gram, krylov

SOLVERS = {
    "covariance": covariance.SOLVER,
    "gram": gram.SOLVER,
    "krylov": krylov.WIDE,
    "em": krylov.NARROW,
}
