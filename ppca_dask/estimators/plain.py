"""The estimators without scikit-learn, whose import would be half of a short command's time.

`ppca_dask.PPCA` and `ppca_dask.FactorAnalysis` add its conventions to these, and describe them.
"""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import xarray as xr

from ppca_dask.engine.stream import Stream
from ppca_dask.estimators.base import LatentEstimator, measured
from ppca_dask.estimators.parameters import seed_of
from ppca_dask.estimators.shrinkage import with_exact_shrinkage
from ppca_dask.filling.validation import Checks
from ppca_dask.inference.features import Match
from ppca_dask.inputs.sample_weights import sample_weights
from ppca_dask.inputs.samples import Samples
from ppca_dask.labels.variants import are_genotypes
from ppca_dask.labels.weights import feature_weights
from ppca_dask.maths.moments import Moments
from ppca_dask.maths.noise import Diagonal, Isotropic
from ppca_dask.outputs.model_store import from_dataset
from ppca_dask.preprocessing.pipeline import Lesson
from ppca_dask.solvers import fit as fitting
from ppca_dask.solvers.request import Fit, Report
from ppca_dask.storage.redaction import redact


class PPCA(LatentEstimator):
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
            layout, order, data = samples.layout, None, self._data(samples, X)
        else:
            (samples, found), layout = self._match(X), self._input_layout
            samples, order = measured(samples), _order(found, layout.width)
            data = self._data(samples, X, found)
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
        if fit := fitting.fit_moments(moments, self._scaled(request, moments.stats, layout)):
            before = self._model if self.__sklearn_is_fitted__() else fit.model
            self._finish(fit, weights, Checks())
            model = self._model.following(before)
            if are_genotypes(layout, self.scale):
                model = with_exact_shrinkage(model, moments)
            self._fit = replace(fit, model=model)
            self.__dict__.pop("_too_few", None)
        else:
            self._too_few = moments
        self._remember(
            layout, pipeline, samples.sources + ([] if earlier is None else self._sources)
        )
        if earlier is None or self._roster:  # Else the earlier samples would pass for new ones.
            self._enrol(samples, X, self._roster)
        return self

    def bootstrap(
        self,
        X: Any,
        n_resamples: int = 200,
        block: int = 1,
        *,
        sample_weight: Any = None,
        random_state: Any = 0,
    ) -> xr.Dataset:
        """How the variances and axes change when the training samples X are drawn again.

        Parameters
        ----------
        block : int
            The length of the runs that are drawn, which should outlast any autocorrelation.
        sample_weight : array, optional
            That of the fit, if it had one.

        Returns
        -------
        Dataset
            `explained_variance`, and `congruence` (the absolute cosine with the model's own
            axis), on (resample, component).
        """
        from ppca_dask.significance.bootstrap import bootstrap

        samples, matched = self._open(X)
        data = replace(self._data(samples, X), weights=sample_weights(sample_weight, samples, X))
        return bootstrap(data, matched, self._gap_model, n_resamples, block, seed_of(random_state))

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


class FactorAnalysis(LatentEstimator):
    _noise = Diagonal()
    _prefix = "F"

    @property
    def noise_variance_(self) -> Any:
        """Each feature's noise variance, in the analysed data."""
        return self._per_feature(self._model.analysed_noise, "noise_variance")

    def _regressions(self) -> np.ndarray:
        return self._model.loadings


def load(
    path: str | os.PathLike[str],
    storage_options: dict[str, Any] | None = None,
    kinds: Sequence[type[LatentEstimator]] = (PPCA, FactorAnalysis),
) -> Any:
    """A saved model, as whichever of `kinds` has its estimator's name."""
    from ppca_dask.outputs.stores import read_store

    saved = from_dataset(read_store(path, "model", storage_options=storage_options))
    try:
        parameters: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in saved.parameters.items()
        }
        estimator = {kind.__name__: kind for kind in kinds}[saved.estimator](**parameters)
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
    estimator._roster = saved.roster
    return estimator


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
