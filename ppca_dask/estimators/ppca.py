"""Probabilistic PCA."""

from sklearn.utils.metaestimators import available_if

from ppca_dask.estimators import plain
from ppca_dask.estimators.transformer import Transformer


def _can_keep_moments(estimator: "PPCA") -> bool:
    if estimator.solver in ("gram", "krylov", "em"):
        raise AttributeError(f'partial_fit needs solver="covariance", not "{estimator.solver}".')
    return True


class PPCA(Transformer, plain.PPCA):
    """Probabilistic PCA by maximum likelihood, for data of any size, with or without gaps.

    The model is `x = W z + μ + ε`, with `z ~ N(0, I)` and `ε ~ N(0, σ² I)`. It takes NumPy,
    SciPy sparse, Dask, Zarr, pandas and xarray input, in which NaN means missing.

    Parameters
    ----------
    n_components : int, float, "cv", "mle" or None
        A count, a fraction of the variance, the count that best predicts held-out entries, or
        Minka's choice. By default 10, or as many as leave some noise.
    preprocess : list of steps, optional
        From `ppca_dask.preprocessing`. They are applied in order, before `weights` and `scale`,
        and are fitted and saved with the model.
    solver : {"auto", "covariance", "gram", "krylov", "em"}
        All give the same model. "auto" takes the cheapest that fits in memory, and EM
        when there are gaps.
    sample_dims : str, int or sequence of them, optional
        The dimensions that index samples. By default time, or else the first.
    weights : "coslat" or array, optional
        Multiplies the features. "coslat" is the square root of the cosine of latitude.
    scale : {"std", "binomial", "variable"}, optional
        Divides each feature by its standard deviation, or by `√(ploidy p (1 − p))`; or each
        variable by its overall spread, the root of its features' weighted mean variance.
    rotation : {"varimax"}, optional
        Rotates `loadings_`, and so the scores from `transform`.
    prior : "auto" or None
        With gaps, "auto" keeps rarely seen features from being overfitted, and None is
        exact maximum likelihood.
    memory_limit : int or str, optional
        All that a fit or a method may hold in one process, such as "2GB". By default half of the
        machine or container, or what a worker can hold without spilling.
    tol : float, optional
        The residual at which an iterative solver stops.
    max_iter : int, optional
        By default 1000.
    random_state : int, numpy.random.Generator or None
        Seeds the start of an iterative solver, and the choice of entries to hold out.
    checkpoint : path, optional
        A file in which an iterative fit keeps its state, and from which it resumes.
    progress : bool
        Show each pass, with the objective and the residual.
    match_by : {"auto", "position", "id"}
        How new data's variants are found. "auto" is by position where both sides have it, and
        "id" serves across genome builds. Like `flip_strands`, it may be set after the fit.
    flip_strands : bool
        Use variants that are on the other strand, and leave out all A/T and C/G variants.

    Examples
    --------
    >>> import numpy as np
    >>> x = np.random.default_rng(0).normal(size=(500, 4)) * [10, 3, 1, 1]
    >>> model = PPCA(n_components=2).fit(x)
    >>> model.explained_variance_ratio_.round(1)
    array([0.9, 0.1])
    >>> model.transform(x).shape
    (500, 2)
    """

    partial_fit = available_if(_can_keep_moments)(plain.PPCA.partial_fit)
