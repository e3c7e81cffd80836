"""Probabilistic PCA and factor analysis for arrays too large for memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ppca_dask.estimators.annotation import annotate
    from ppca_dask.estimators.factor_analysis import FactorAnalysis
    from ppca_dask.estimators.loading import load
    from ppca_dask.estimators.ppca import PPCA
    from ppca_dask.outputs.netcdf import write_netcdf
    from ppca_dask.outputs.plink import write_plink
    from ppca_dask.outputs.tables import write_table
    from ppca_dask.significance.regression import regress
    from ppca_dask.sources.opening import open_data

__all__ = [
    "PPCA",
    "FactorAnalysis",
    "annotate",
    "load",
    "open_data",
    "regress",
    "write_netcdf",
    "write_plink",
    "write_table",
]

# Names load on first use, so that `--help` and cluster workers import only what they need.
_HOMES = {
    "PPCA": "estimators.ppca",
    "FactorAnalysis": "estimators.factor_analysis",
    "load": "estimators.loading",
    "open_data": "sources.opening",
    "annotate": "estimators.annotation",
    "regress": "significance.regression",
    "write_netcdf": "outputs.netcdf",
    "write_plink": "outputs.plink",
    "write_table": "outputs.tables",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("ppca-dask")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
