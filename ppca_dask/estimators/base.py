"""The parameters, and the order of steps, that PPCA and factor analysis share."""

import inspect
import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import cache, partial
from typing import Any, ClassVar, Self

import numpy as np
import xarray as xr

from ppca_dask.engine.resources import Resources, find_resources
from ppca_dask.engine.stream import Stream
from ppca_dask.estimators.doubts import doubts
from ppca_dask.estimators.methods import Methods
from ppca_dask.estimators.parameters import chosen_components, make_request
from ppca_dask.estimators.shrinkage import sampled_bytes, with_measured_shrinkage
from ppca_dask.estimators.surroundings import surroundings
from ppca_dask.filling.rehearsal import Rehearsal, first_plan
from ppca_dask.filling.validation import Checks
from ppca_dask.inputs.sample_weights import sample_weights
from ppca_dask.inputs.samples import Samples
from ppca_dask.labels.layout import Layout
from ppca_dask.labels.pairing import Rules
from ppca_dask.labels.roster import Roster
from ppca_dask.labels.variants import are_genotypes
from ppca_dask.labels.weights import feature_weights
from ppca_dask.maths.moments import ColumnStats
from ppca_dask.maths.noise import Noise
from ppca_dask.outputs import model_store
from ppca_dask.preprocessing.pipeline import Lesson, Pipeline
from ppca_dask.preprocessing.step import Step
from ppca_dask.solvers import fit as fitting
from ppca_dask.solvers.planning.plan import Plan
from ppca_dask.solvers.request import Fit, Request
from ppca_dask.solvers.spectral.tally import recount


class LatentEstimator(Methods):
    """Fits `x = W z + μ + ε`. `ppca_dask.PPCA` describes the parameters."""

    _noise: ClassVar[Noise]

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        preprocess: Sequence[Step] | None = None,
        solver: str = "auto",
        sample_dims: Any = None,
        weights: Any = None,
        scale: str | None = None,
        rotation: str | None = None,
        prior: str | None = "auto",
        memory_limit: int | str | None = None,
        tol: float | None = None,
        max_iter: int | None = None,
        random_state: Any = 0,
        checkpoint: str | os.PathLike[str] | None = None,
        progress: bool = False,
        match_by: str = "auto",
        flip_strands: bool = False,
    ) -> None:
        self.n_components = n_components
        self.preprocess = preprocess
        self.solver = solver
        self.sample_dims = sample_dims
        self.weights = weights
        self.scale = scale
        self.rotation = rotation
        self.prior = prior
        self.memory_limit = memory_limit
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.checkpoint = checkpoint
        self.progress = progress
        self.match_by = match_by
        self.flip_strands = flip_strands

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return self._settings()

    def set_params(self, **parameters: Any) -> Self:
        vars(self).update(parameters)
        return self

    def plan(self, X: Any) -> Plan:
        """The solver, passes and memory that `fit` would use, from metadata alone."""
        samples = measured(Samples.to_fit(X, self.sample_dims))
        request = self._request(samples, feature_weights(self.weights, samples.layout))
        lesson = Lesson.of(self.preprocess, self._data(samples, X))
        matrix = replace(samples.matrix, steps=lesson.foreseen())
        resources = self._resources(samples)
        plan, (reads, held) = first_plan(matrix, request, resources), lesson.cost(resources)
        cached = plan.passes == 1 and not plan.schedule.single_pass
        reads += self.scale == "variable" and not cached
        if are_genotypes(samples.layout, self.scale):
            reads += not (cached and matrix.packed)
            held = max(held, min(plan.memory + sampled_bytes(*matrix.shape), plan.memory_limit))
        return replace(plan, passes=plan.passes + reads, memory=max(plan.memory, held))

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the model to X, in which NaN means missing. `y` is ignored.

        Parameters
        ----------
        sample_weight : array, optional
            How many times each sample counts. Labelled weights are matched by label.
        """
        given = Samples.to_fit(X, self.sample_dims)
        samples = measured(given)
        weights = feature_weights(self.weights, samples.layout)
        request = self._request(samples, weights)
        counts = sample_weights(sample_weight, samples, X)
        lesson = Lesson.of(self.preprocess, self._data(samples, X), counts)
        with Stream(samples.matrix, self._resources(samples), self.progress) as stream:
            stream.passes += not given.matrix.sizes_known
            if lesson.passes:
                # What cannot be fitted is refused before anything is read.
                foreseen = replace(samples.matrix, steps=lesson.foreseen())
                first_plan(foreseen, request, stream.resources)
            pipeline = lesson.learn(stream)
            if self.scale == "variable":
                stream.follow(first_plan(stream.matrix, request, stream.resources).schedule)
                request = self._scaled(request, recount(stream)[1], samples.layout)
            rehearsal = Rehearsal(request.seed, partial(surroundings, samples.layout, lesson.data))
            request = rehearsal.settle_rank(stream, request)
            fit = fitting.fit(stream, request, self.checkpoint, rehearsal)
            checks = rehearsal.checks(stream, fit)
            if are_genotypes(samples.layout, self.scale):
                model = with_measured_shrinkage(fit.model, stream, checks.gap_fraction)
                fit = replace(fit, model=model, report=replace(fit.report, passes=stream.passes))
        self._finish(fit, weights, checks)
        self._remember(samples.layout, pipeline, samples.sources)
        self._enrol(samples, X, None, counts)
        for doubt in doubts(fit.report, checks.validation, rehearsal.stray, lesson.data):
            warnings.warn(doubt, stacklevel=2)
        return self

    def flip(self, components: int | Sequence[int] | slice) -> Self:
        """Change the sign of these components, counting from 0, in every result. Returns the model.

        With a rotation, both the principal axis and the rotated component of that number turn.
        """
        model = self._model.flip(chosen_components(components, self.n_components_))
        self._fit = replace(self._fit, model=model)
        return self

    def to_dataset(self) -> xr.Dataset:
        """The whole model as the Dataset that `save` writes."""
        # A copy, so that editing the Dataset cannot change the model.
        return self._as_dataset().copy(deep=True)

    def _as_dataset(self) -> xr.Dataset:
        model, parameters = self._model, dict(self._parameters)
        weights = None
        if isinstance(parameters["weights"], np.ndarray):
            weights, parameters["weights"] = parameters["weights"], None
        if not isinstance(parameters["random_state"], int | np.integer):
            parameters["random_state"] = None
        del parameters["checkpoint"]  # It belongs to the run, and to that machine.
        del parameters["preprocess"]
        for name, default in vars(Rules()).items():
            # As they are now, since methods read them; and only if set, for older readers' sake.
            parameters[name] = getattr(self, name)
            if parameters[name] == default:
                del parameters[name]
        saved = model_store.SavedModel(
            model=model,
            layout=self._input_layout,
            pipeline=self._pipeline,
            estimator=type(self).__name__,
            parameters=parameters,
            report=asdict(self.report_),
            moments=self._fit.moments,
            weights=weights,
            gap_model=None if self._gap_model is model else self._gap_model,
            checks=self._checks,
            roster=self._roster,
        )
        return model_store.to_dataset(saved)

    def save(
        self,
        path: str | os.PathLike[str],
        overwrite: bool = False,
        storage_options: dict[str, Any] | None = None,
    ) -> None:
        """Write the model for `load`, and plain xarray: as NetCDF to a .nc, and else as Zarr.

        `overwrite` replaces only another saved model, and a failed write leaves that whole.
        """
        from ppca_dask.outputs.stores import write_store

        write_store(
            self._as_dataset(),
            path,
            "model",
            overwrite=overwrite,
            storage_options=storage_options,
            inputs=self._sources,
        )

    def _settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _parameter_names(type(self).__init__)}

    def _request(self, samples: Samples, weights: np.ndarray) -> Request:
        return make_request(self._settings(), self._noise, samples, weights)

    def _scaled(self, request: Request, stats: ColumnStats, layout: Layout) -> Request:
        if self.scale != "variable":
            return request
        return replace(request, scaling=request.scaling.by_variable(stats, layout.widths))

    def _enrol(
        self, samples: Samples, x: Any, earlier: Roster | None, counts: np.ndarray | None = None
    ) -> None:
        """Note who the samples are, if they are genotypes, so as to know new ones from them."""
        self._roster = earlier
        if are_genotypes(self._layout, self.scale) and (people := samples.people(x, self._layout)):
            self._roster = Roster.of(people if counts is None else people[counts > 0], earlier)

    def _resources(self, samples: Samples) -> Resources:
        return find_resources(self.memory_limit, samples.matrix.lazy)

    def _finish(self, fit: Fit, weights: np.ndarray, checks: Checks) -> None:
        if unweighted := int(np.sum(np.isnan(weights) & ~np.isnan(fit.model.mean))):
            raise ValueError(
                f"weights is NaN at {unweighted} features that hold data. Give them a weight, "
                "or 0 to leave them out."
            )
        fit = replace(fit, model=fit.model.rotated()) if self.rotation else fit
        self._keep(fit, weights, checks)

    def _keep(self, fit: Fit, weights: np.ndarray | None, checks: Checks) -> None:
        self._fit, self._checks, self._parameters = fit, checks, self._settings()
        if not isinstance(self.weights, str | None):
            self._parameters["weights"] = weights

    def _remember(self, layout: Layout, pipeline: Pipeline, sources: list[str]) -> None:
        self._input_layout, self._pipeline, self._sources = layout, pipeline, sources
        self._layout = pipeline.describe(layout)
        self.n_features_in_ = layout.width
        self.__dict__.pop("feature_names_in_", None)
        if layout.names is not None:
            self.feature_names_in_ = np.asarray(layout.names, object)


@cache
def _parameter_names(init: Callable[..., None]) -> tuple[str, ...]:
    return tuple(inspect.signature(init).parameters)[1:]


def measured(samples: Samples) -> Samples:
    """With every size known, and within the limits."""
    samples.matrix.check()
    if not samples.matrix.sizes_known:
        samples = replace(samples, matrix=samples.matrix.with_known_sizes())
        samples.matrix.check()
    return samples
