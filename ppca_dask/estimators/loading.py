"""Open a saved model."""

import os
from typing import Any

from ppca_dask.estimators import plain
from ppca_dask.estimators.factor_analysis import FactorAnalysis
from ppca_dask.estimators.ppca import PPCA


def load(path: str | os.PathLike[str], storage_options: dict[str, Any] | None = None) -> Any:
    """Read a model that `save` wrote. No code in the store is run.

    Returns
    -------
    PPCA or FactorAnalysis
    """
    return plain.load(path, storage_options, (PPCA, FactorAnalysis))
