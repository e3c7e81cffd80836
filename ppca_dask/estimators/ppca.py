"""Probabilistic PCA."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.utils.metaestimators import available_if

from ppca_dask.engine.stream import Stream
from ppca_dask.estimators.base import LatentEstimator, measured
from ppca_dask.filling.validation import Checks
from ppca_dask.inference.features import Match
from ppca_dask.inputs.samples import Samples
from ppca_dask.labels.weights import feature_weights
from ppca_dask.maths.moments import Moments
from ppca_dask.maths.noise import Isotropic
from ppca_dask.preprocessing.data import Data
from ppca_dask.preprocessing.pipeline import Lesson
from ppca_dask.solvers import fit as fitting


def _can_keep_moments(estimator: "PPCA") -> bool:
    if estimator.solver in ("gram", "krylov", "em"):
        raise AttributeError(f'partial_fit needs solver="covariance", not "{estimator.solver}".')
    return True


class PPCA(LatentEstimator):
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
    scale : {"std", "binomial"}, optional
        Divides each feature by its standard deviation, or by `√(ploidy p (1 − p))`.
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

    _noise = Isotropic()

    @property
    def noise_variance_(self) -> float:
        """σ² of the analysed data."""
        return float(self._model.analysed_noise.max())

    def _regressions(self) -> np.ndarray:
        return self._model.component_regressions

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        super().fit(X, y, sample_weight)
        self.__dict__.pop("_too_few", None)
        return self

    fit.__doc__ = LatentEstimator.fit.__doc__

    @available_if(_can_keep_moments)
    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add complete samples to the kept moments. The result equals one fit of them all.

        The estimator stays unfitted until it has seen more samples than components.
        """
        if self.n_components == "cv":
            raise ValueError(
                'n_components="cv" holds samples out, which partial_fit cannot. Give a count, a '
                'fraction or "mle", or give all the batches to fit, as one lazy array.'
            )
        earlier = self._kept_moments()
        if earlier is None:
            samples = measured(Samples.to_fit(X, self.sample_dims))
            layout, order, data = samples.layout, None, Data(samples, X)
        else:
            (samples, found), layout = self._match(X), self._input_layout
            samples, order = measured(samples), _order(found, layout.width)
            data = Data(samples, X, found.index if found else None)
        lesson = Lesson.of(self.preprocess if earlier is None else self._pipeline.steps, data)
        if lesson.passes:
            raise ValueError(
                "partial_fit takes no step that learns from the values, since later batches would "
                "change it. Give all the batches to fit, as one lazy array."
            )
        weights = feature_weights(self.weights, layout)
        objection = "partial_fit takes only complete samples: use fit, which models gaps."
        request = replace(self._request(samples, weights), gaps_objection=objection)
        with Stream(samples.matrix, self._resources(samples), self.progress) as stream:
            pipeline = lesson.learn(stream) if earlier is None else self._pipeline
            stream.take(pipeline.on(data))
            moments = fitting.gather_moments(stream)
        moments = moments if order is None else moments.reordered(order)
        moments = moments if earlier is None else earlier + moments
        if fit := fitting.fit_moments(moments, request):
            self._finish(fit, weights, Checks())
            self.__dict__.pop("_too_few", None)
        else:
            self._too_few = moments
        self._remember(
            layout, pipeline, samples.sources + ([] if earlier is None else self._sources)
        )
        return self

    def _kept_moments(self) -> Moments | None:
        if "_too_few" in vars(self) or not self.__sklearn_is_fitted__():
            return vars(self).get("_too_few")
        if self._fit.moments is None:
            raise ValueError(
                f'partial_fit adds to the moments that solver="covariance" keeps, but this model '
                f'was fitted by "{self.report_.solver}". Fit it with solver="covariance", or use '
                "partial_fit from the first batch on."
            )
        return self._fit.moments


def _order(found: Match | None, width: int) -> np.ndarray | None:
    """Which of a batch's features goes in each of the model's places."""
    if found is None:
        return None
    if found.pivot is not None or len(found.index) != width or found.index.min() < 0:
        raise ValueError(
            f"partial_fit needs the same variants, and alleles, in every batch, but this one has "
            f"{len(found.index)} that are not the model's {width}. Select and recode them alike."
        )
    return np.argsort(found.index)
