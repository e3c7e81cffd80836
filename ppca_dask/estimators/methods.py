"""What a fitted estimator says about data, and the data that it makes."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from statistics import NormalDist
from typing import Any

import numpy as np

from ppca_dask.engine.expanding import expand, lazy_normal
from ppca_dask.engine.matrix import is_dask
from ppca_dask.engine.resources import Resources, find_resources
from ppca_dask.estimators.fitted import FittedAttributes
from ppca_dask.estimators.parameters import chosen_components, is_count, seed_of
from ppca_dask.estimators.surroundings import surroundings, with_unseen
from ppca_dask.filling.local.imputation import imputation
from ppca_dask.filling.local.sizing import Sizing
from ppca_dask.inference import entries
from ppca_dask.inference import samples as per_sample
from ppca_dask.inference.evidence import RefuseGaps
from ppca_dask.inference.features import Arranged, Match, Matched
from ppca_dask.inference.strangeness import WatchMean
from ppca_dask.inputs.samples import Samples
from ppca_dask.inputs.scores import Scores
from ppca_dask.labels.layout import COMPONENT, SAMPLE, SECOND_COMPONENT, Layout
from ppca_dask.labels.matching import match, pair
from ppca_dask.labels.pairing import Counts, Pairing, Rules
from ppca_dask.labels.roster import Roster
from ppca_dask.labels.rows import name_rows
from ppca_dask.maths.model import LatentModel
from ppca_dask.maths.subspace import reciprocal
from ppca_dask.preprocessing.data import Data
from ppca_dask.preprocessing.pipeline import Pipeline, without_means
from ppca_dask.text import format_size


class Methods(FittedAttributes):
    """Each uses a sample's observed entries alone, and is lazy if its input is."""

    memory_limit: Any
    match_by: str
    flip_strands: bool
    _input_layout: Layout
    """Of the data as it is given. `_layout` describes it after the steps."""
    _roster: Roster | None = None

    def _room(self, lazy: bool) -> Resources:
        return find_resources(self.memory_limit, lazy, wait=False)

    def _pair(self, samples: Samples) -> list[Pairing]:
        rules = Rules(self.match_by, self.flip_strands)
        return pair(self._input_layout, samples.layout, type(self).__name__, rules)

    def _match(self, x: Any) -> tuple[Samples, Match | None]:
        samples = Samples.like(x, self._input_layout)
        self._check_names(x, samples.layout)
        return samples, match(self._pair(samples), self._input_layout.width)

    def _data(self, samples: Samples, x: Any, found: Match | None = None) -> Data:
        return Data(samples, x, found.index if found else None, memory_limit=self.memory_limit)

    def _open(self, x: Any) -> tuple[Samples, Matched]:
        model = self._model
        samples, found = self._match(x)
        return samples, self._matched(x, samples, found, model, self._pipeline)

    def _matched(
        self, x: Any, samples: Samples, found: Match | None, model: LatentModel, pipeline: Pipeline
    ) -> Matched:
        matrix = pipeline.matrix(self._data(samples, x, found))
        changes = matrix.steps.changes
        if objection := samples.gaps_objection:
            used = model.fitted if found is None else found.take(model.fitted, False)
            changes = (RefuseGaps(used, objection), *changes)
        if not self.genotypes_:  # Dosages are bounded, and another population is no mistake.
            changes = (*changes, _watch(Arranged(model, found), samples))
        matrix = replace(matrix, steps=replace(matrix.steps, changes=changes))
        return Matched(model, found, matrix, self._room(matrix.lazy))

    def _fill(self, x: Any, wanted: entries.Wanted, local: bool) -> tuple[Any, ...]:
        model, pipeline, checks = self._gap_model, self._pipeline, self._checks
        pipeline.check_undoable()
        samples, found = self._match(x)
        around = None
        if local and (checks.local or not checks.settled):
            around = surroundings(self._input_layout, Data(samples, x))
        matched = self._matched(x, samples, found, model, pipeline)
        if count := without_means(matched.matrix.steps):
            warnings.warn(
                f"Any gaps among {count:,} entries stay NaN: their feature has no value for that "
                "time of the cycle in the base period, so Anomalies has no mean for them. To fill "
                "them, leave out Anomalies (--anomalies), since the model learns the cycle itself.",
                stacklevel=3,
            )
        memory = matched.resources.memory
        if around and (sizing := Sizing.of(matched.matrix, model, memory)):
            model, pipeline, around = with_unseen(model, pipeline, around)
            matched = self._matched(x, samples, found, model, pipeline)
            outputs = imputation(matched, around, checks, wanted, sizing)
        else:
            if around and checks.local:
                warnings.warn(
                    f"The memory limit of {format_size(memory)} leaves no room to fill from "
                    "neighbours, so the errors are larger than validation_ says. Raise "
                    "memory_limit, or pass local=False.",
                    stacklevel=3,
                )
            outputs = entries.imputation(matched, wanted, checks.calibration)
        parts = (None, "std") if wanted.reach is None else ("low", "high")
        return tuple(
            self._framed(samples.per_entry(arrays, part), x, like_input=True)
            for arrays, part in zip(outputs, parts, strict=False)
        )

    def _scores(
        self, values: Any, samples: Samples, x: Any, what: str, units: str | None = "1"
    ) -> Any:
        scores = _described(samples.per_sample(values, "scores"), what, units)
        return name_rows(scores, x, samples.layout.sample_dims[0])

    def _analysed_units(self) -> str | None:
        """Unknown if the variables' differ, or if weights may have units of their own."""
        if self._parameters["scale"]:
            return "1"
        units = {grid.attrs.get("units") for grid in self._layout.grids}
        plain = not isinstance(self._parameters["weights"], np.ndarray)
        return units.pop() if plain and len(units) == 1 else None

    def _check_names(self, x: Any, given: Layout) -> None:
        """Where scikit-learn's rules for a table's columns come in."""

    def _framed(self, result: Any, x: Any, like_input: bool) -> Any:
        """Where scikit-learn's `set_output` comes in."""
        return result

    def match(self, X: Any) -> Counts:
        """How many of the model's features X has, and in what form. No value is read."""
        self._require_fit()
        samples = Samples.like(X, self._input_layout)
        counts = Counts.of(self._pair(samples), self._input_layout.width, self.genotypes_)
        return replace(counts, unused=counts.unused + samples.outside)

    def transform(self, X: Any, unit_variance: bool = False) -> Any:
        """The posterior mean of each sample's z: (samples..., component).

        Parameters
        ----------
        unit_variance : bool
            Undo the pull towards zero, so that complete training samples have variance 1.
        """
        samples, matched = self._open(X)
        mean = per_sample.posterior_mean(matched, unit_variance)
        return self._latent(self._scores(mean, samples, X, "posterior mean"))

    def posterior(self, X: Any) -> tuple[Any, Any]:
        """The posterior of each sample's z.

        Returns
        -------
        mean : (samples..., component)
        covariance : (samples..., component, component_2)
        """
        samples, matched = self._open(X)
        mean, covariance = per_sample.posterior(matched)
        scores = self._scores(mean, samples, X, "posterior mean")
        return self._latent(scores), _covariance(covariance, samples)

    def project(
        self,
        X: Any,
        return_cov: bool = False,
        correct: bool | str = "auto",
        unit_variance: bool = False,
    ) -> Any:
        """Classical PC scores on `components_`, by least squares where there are gaps.

        Parameters
        ----------
        return_cov : bool
            Also return the covariance of each sample's scores, from its own residual:
            (samples..., component, component_2). It is NaN with no more entries than components.
        correct : bool or "auto"
            Divide by `shrinkage_`, which puts new samples on the training samples' scale. "auto"
            does so for genotypes whose sample IDs the model has not seen.
        unit_variance : bool
            Divide by the training scores' standard deviation, as for a climate index.
        """
        samples, matched = self._open(X)
        new = self._newcomers(correct, samples, X)
        factor = reciprocal(np.sqrt(matched.model.eigenvalues)) if unit_variance else None
        if new.any():
            correction = np.where(new[..., None], 1 / matched.model.shrinkage, 1)
            factor = correction if factor is None else correction * factor
        scores, covariance = per_sample.projection(matched, factor, return_cov)
        units = "1" if unit_variance else self._analysed_units()
        scores = self._scores(scores, samples, X, "principal component", units)
        scores = self._framed(self._named(scores), X, like_input=False)
        return (scores, _covariance(covariance, samples, units)) if return_cov else scores

    def _newcomers(self, correct: Any, samples: Samples, x: Any) -> np.ndarray:
        """Which samples to correct: a flag for each, or one for all."""
        if isinstance(correct, bool | np.bool_):
            return np.array(correct)
        if not (isinstance(correct, str) and correct == "auto"):
            raise ValueError(f'correct={correct!r} must be "auto", True or False.')
        people = self._roster and samples.people(x, self._layout)
        return ~self._roster.knows(people) if self._roster and people else np.array(False)

    def score_samples(self, X: Any) -> Any:
        """The log-density of each sample's observed entries; NaN if it has none."""
        samples, matched = self._open(X)
        return samples.per_sample(per_sample.log_density(matched), "log_density", ())

    def score(self, X: Any, y: Any = None) -> float:
        """The mean of `score_samples` over the samples that hold data, computed at once."""
        densities = np.asarray(per_sample.log_density(self._open(X)[1]))
        if np.isnan(densities).all():
            raise ValueError(
                "Nothing is observed at the model's features, so X has no score. Check its mask."
            )
        return float(np.nanmean(densities))

    def reconstruct(self, X: Any, components: int | Sequence[int] | slice | None = None) -> Any:
        """The classical reconstruction of X, in its own units.

        Parameters
        ----------
        components : int, sequence of int or slice, optional
            The components to use, counting from 0, as rotated. By default, all.
        """
        wanted = slice(None) if components is None else components
        chosen = chosen_components(wanted, self.n_components_)
        self._pipeline.check_undoable()
        samples, matched = self._open(X)
        arrays = entries.reconstruction(matched, chosen)
        return self._framed(samples.per_entry(arrays), X, like_input=True)

    def impute(self, X: Any, return_std: bool = False, local: bool = True) -> Any:
        """X with each gap filled by its best prediction. Observed entries are untouched.

        Parameters
        ----------
        return_std : bool
            Also return the predictive standard deviation, which is 0 where X is observed.
        local : bool
            Use the neighbours in space and time, where labels say which they are and held-out
            entries show that they help. If False, each sample is filled from the patterns alone.
        """
        results = self._fill(X, entries.Wanted(bool(return_std)), local)
        return results if return_std else results[0]

    def impute_interval(self, X: Any, level: float = 0.95, local: bool = True) -> tuple[Any, Any]:
        """The bounds between which each gap's value lies, with this probability.

        `local` is as for `impute`.

        Returns
        -------
        low, high : like X, and in its units
            Both are X where it is observed.
        """
        if not (isinstance(level, Real) and 0 < float(level) < 1):
            raise ValueError(
                f"level={level!r} must be a probability between 0 and 1, such as 0.95."
            )
        reach = NormalDist().inv_cdf((1 + float(level)) / 2)
        low, high = self._fill(X, entries.Wanted(True, reach), local)
        return low, high

    def inverse_transform(self, X: Any) -> Any:
        """`mean_ + z @ loadings_`. Labelled scores may hold only some of the components."""
        model = self._model
        scores = Scores.of(X, model.q, self._layout)
        table = entries.linear_table(model.mean, model.loadings[scores.components])
        room, tables = self._room(is_dask(scores.values)), self._layout.tables(table)
        arrays = [expand(entries.predict, scores.values, table, room) for table in tables]
        return self._layout.label(arrays, scores.dims, scores.coords)

    def sample(self, n_samples: int = 1, random_state: Any = None, chunks: Any = None) -> Any:
        """Draw samples from the model, noise included.

        Parameters
        ----------
        chunks : int, "auto" or tuple, optional
            Samples per chunk, then the features' chunks. If given, the result is lazy.
        """
        model = self._model
        if not is_count(n_samples):
            raise ValueError(f"n_samples={n_samples!r} must be a whole number from 1.")
        rng = np.random.default_rng(seed_of(random_state))
        rows, *features = chunks if isinstance(chunks, tuple | list) else (chunks,)
        cut_features = not features or all(
            len(g.shape) == len(features) for g in self._layout.grids
        )
        if not (cut_features and (rows in (None, "auto", -1) or is_count(rows))):
            raise ValueError(
                f'chunks={chunks!r} must be the samples in a chunk, "auto", or a tuple of that '
                "and a size for each of the features' dimensions."
            )
        normal: Any
        room = self._room(rows is not None)
        if rows is None:
            normal = rng.standard_normal((n_samples, model.q + 1))
        else:
            normal = lazy_normal(rng, n_samples, model.q + 1, rows, 8 * self._layout.width, room)
        tables = self._layout.tables(entries.draw_table(model))
        arrays = [
            expand(entries.draw, normal, table, room, tuple(features) or -1) for table in tables
        ]
        return self._layout.label(arrays, (self._layout.free_name(SAMPLE),), {})


def _covariance(values: Any, samples: Samples, units: str | None = "1") -> Any:
    covariance = samples.per_sample(values, "covariance", (COMPONENT, SECOND_COMPONENT))
    squared = units if units in (None, "1") else f"({units})^2"
    return _described(covariance, "covariance of scores", squared)


def _described(result: Any, what: str, units: str | None) -> Any:
    if hasattr(result, "coords"):
        result.attrs = {"long_name": what} | ({"units": units} if units else {})
    return result


def _watch(arranged: Arranged, samples: Samples) -> WatchMean:
    grids = samples.layout.grids
    names = [f"The variable {grid.name!r}" if len(grids) > 1 else "The data" for grid in grids]
    deviation = arranged.unsigned(arranged.model.deviation)
    return WatchMean(arranged.mean, deviation, samples.layout.widths, names)
