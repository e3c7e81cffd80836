"""Put a model's results in an AnnData object, where scanpy's tools look for them."""

from typing import Any

import numpy as np
import xarray as xr

from ppca_dask.estimators.methods import Methods
from ppca_dask.sources.anndata import matrix_of, open_object


def annotate(model: Methods, adata: Any, variable: str | None = None) -> None:
    """Set `obsm["X_pca"]`, `varm["PCs"]` and `uns["pca"]`, as `scanpy.pp.pca` does.

    Parameters
    ----------
    model : PPCA or FactorAnalysis
        Fitted to these cells, or to others.
    adata : AnnData
        In memory or backed, with its values as they were before the model's steps.
    variable : str, optional
        The matrix to project, such as "X", "counts" or "raw/X". By default, the one that the model
        was fitted on, if these cells have it, and otherwise X.
    """
    if not hasattr(adata, "obs_names"):
        raise TypeError(f"annotate needs an AnnData object, but received a {type(adata).__name__}.")
    fitted = model._model
    if variable is None:
        cells = matrix_of(adata, model._layout.grids[0].name)
    else:
        (cells,) = open_object(adata, [variable]).values()
    scores = np.asarray(model.project(cells))

    # The genes of raw need not be those that varm is over.
    genes = np.zeros((1, adata.n_vars)), {"var": np.asarray(adata.var_names)}, ("obs", "var")
    found = model._match(xr.DataArray(*genes))[1]
    patterns = np.where(fitted.fitted, fitted.components, 0)
    patterns = (patterns if found is None else found.take(patterns)).T

    n, used = fitted.n_samples, patterns.any(axis=1)
    adata.obsm["X_pca"], adata.varm["PCs"] = scores.astype(np.float32), patterns
    adata.uns["pca"] = {
        "params": {"zero_center": True, "use_highly_variable": False, "mask_var": used},
        "variance": fitted.eigenvalues * n / (n - 1),
        "variance_ratio": fitted.eigenvalues / fitted.total_variance,
    }
