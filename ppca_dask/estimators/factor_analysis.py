"""Factor analysis."""

from ppca_dask.estimators import plain
from ppca_dask.estimators.transformer import Transformer


class FactorAnalysis(Transformer, plain.FactorAnalysis):
    """Factor analysis by maximum likelihood: PPCA with one noise variance per feature.

    The parameters are those of `PPCA`, except that `n_components` is a count or "cv", and
    `solver` is "auto", "covariance" (iterate on the covariance from one pass) or "em" (stream the
    data on each iteration). The loadings do not depend on `weights` or `scale`.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(20000, 1)) + rng.normal(size=(20000, 4)) * [0.5, 1, 1, 2]
    >>> np.sqrt(FactorAnalysis(n_components=1).fit(x).noise_variance_).round(1)
    array([0.5, 1. , 1. , 2. ])
    """
