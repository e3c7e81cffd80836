"""Open a saved model."""

import os
from typing import Any

from ppca_dask.estimators.base import LatentEstimator
from ppca_dask.estimators.factor_analysis import FactorAnalysis
from ppca_dask.estimators.ppca import PPCA
from ppca_dask.outputs.model_store import from_dataset
from ppca_dask.outputs.stores import read_store
from ppca_dask.solvers.fit import Fit
from ppca_dask.solvers.request import Report
from ppca_dask.storage.redaction import redact

_ESTIMATORS: dict[str, type[LatentEstimator]] = {"PPCA": PPCA, "FactorAnalysis": FactorAnalysis}


def load(path: str | os.PathLike[str], storage_options: dict[str, Any] | None = None) -> Any:
    """Read a model that `save` wrote. No code in the store is run.

    Returns
    -------
    PPCA or FactorAnalysis
    """
    saved = from_dataset(read_store(path, "model", storage_options=storage_options))
    try:
        parameters: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in saved.parameters.items()
        }
        estimator = _ESTIMATORS[saved.estimator](**parameters)
        report = Report(**saved.report)
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(
            f"{redact(path)} describes an estimator that is not known ({error}). Save it again."
        ) from error
    estimator.preprocess = list(saved.pipeline.steps) or None
    if saved.weights is not None:
        estimator.weights = saved.layout.per_feature(saved.weights.copy(), "weights")
    fit = Fit(saved.model, report, saved.moments, saved.gap_model)
    estimator._keep(fit, saved.weights, saved.checks)
    estimator._remember(saved.layout, saved.pipeline, [])
    return estimator
