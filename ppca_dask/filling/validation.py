"""Score a model's fill of held-out entries."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from functools import partial, reduce
from operator import add
from statistics import NormalDist

import numpy as np

from ppca_dask.blocks.block import as_slice
from ppca_dask.engine.tile import Steps, Tile
from ppca_dask.filling.calibration import Calibration
from ppca_dask.filling.holdout import HoldOut
from ppca_dask.filling.local.settings import Settings
from ppca_dask.inference.entries import Imputer, common_scale
from ppca_dask.inference.evidence import Evidence
from ppca_dask.inference.features import Arranged, Match
from ppca_dask.inference.samples import latent_weighing
from ppca_dask.maths import packed
from ppca_dask.maths.model import LatentModel

FEWEST_ENTRIES = 30
"""Fewer held-out entries say nothing of a coverage."""

_SCORED, _SCORED_BYTES = 2**16, 1024  # more would change no figure's second digit
_PARTS = 5

LEVELS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


@dataclass(frozen=True)
class Validation:
    """How `impute` did on entries that a fit had not seen.

    Attributes
    ----------
    rmse : float
        In the input's units.
    coverage : float
        The share within the 95% interval, each calibrated on other samples than its own.
    baseline_rmse : float
        Of filling with each feature's mean instead.
    n_entries : int
        How many were scored.
    coverages : sequence of float
        As `coverage`, for intervals of 10%, 20%, …, 90%, 95% and 99%.
    """

    rmse: float
    coverage: float
    baseline_rmse: float
    n_entries: int
    coverages: Sequence[float] = field(default=(), repr=False, compare=False)

    @classmethod
    def of(cls, errors: np.ndarray, baseline: float, ratios: np.ndarray) -> "Validation":
        """From errors in the input's units, and their `ratios` to their standard deviations."""
        shares = [float(np.mean(ratios <= NormalDist().inv_cdf((1 + p) / 2))) for p in LEVELS]
        rmse = float(np.sqrt(np.nanmean(errors**2)))
        return cls(rmse, shares[LEVELS.index(0.95)], baseline, len(errors), shares)

    def __getitem__(self, name: str) -> float:
        return vars(self)[name]


@dataclass(frozen=True)
class Checks:
    """All that a model keeps of the gaps that it was fitted with."""

    gap_fraction: float = 0.0
    validation: Validation | None = None
    calibration: Calibration | None = None
    """Of the global fill."""
    local: Settings | None = None
    settled: bool = False
    """Whether a hold-out has chosen `local`. If not, the data that is to be filled does."""


@dataclass(frozen=True)
class Predictions:
    """One number for each held-out entry. The last two are in the input's units.

    The others are of the data after the steps, on the `common_scale`.
    """

    rows: np.ndarray
    columns: np.ndarray
    error: np.ndarray
    deviation: np.ndarray
    """As the model predicts it."""
    spread: np.ndarray
    """The feature's standard deviation."""
    input_error: np.ndarray
    baseline_error: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["Predictions"]) -> "Predictions":
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))


@dataclass(frozen=True)
class Trial:
    """A hold-out, and the model and the feature means that were found without it."""

    hold_out: HoldOut
    model: LatentModel
    means: np.ndarray

    def predictions(self, steps: Steps, memory: float) -> Predictions:
        parts, (scale, spread) = [], common_scale(self.model)
        for truth, mean, deviation in predict(self.hold_out, self.model, memory, True):
            # A constant feature's fill is exact, and has no interval to check.
            known = ~np.isnan(truth.values) & (truth.pick(spread) > 0) & ~np.isnan(mean)
            at = np.unravel_index(np.flatnonzero(known), known.shape)
            error, baseline = mean[at] - truth.values[at], np.empty_like(mean)
            baseline[:] = truth.pick(self.means)
            true, fill, plain = (
                steps.undo(truth.holding(values))[0][at]
                for values in (truth.values, mean, baseline)
            )
            rows, columns = truth.rows[at[0]], truth.columns[at[1]]
            scaled = error * scale[columns], deviation[at] * scale[columns], spread[columns]
            parts.append(Predictions(rows, columns, *scaled, fill - true, plain - true))
        return Predictions.joined(parts)

    def scores(self, steps: Steps, memory: float) -> "Scores":
        found = self.predictions(steps, memory)
        typical = _typical(found.deviation / common_scale(self.model)[0, found.columns])
        validation, calibration = validate(found)
        return Scores(self.hold_out, validation, calibration, typical)


@dataclass(frozen=True)
class Scores:
    """What a trial showed, without its model."""

    hold_out: HoldOut
    validation: Validation | None
    calibration: Calibration | None
    typical_deviation: float

    def carried_over(self, final: LatentModel, memory: float) -> Calibration | None:
        """For another model, whose deviations at the same entries may be smaller."""
        if not self.calibration:
            return None
        slabs = predict(self.hold_out, final, memory, True)
        deviations = np.concatenate([std[~np.isnan(truth.values)] for truth, _, std in slabs])
        return self.calibration.for_surer(self.typical_deviation / _typical(deviations))


def _typical(deviations: np.ndarray) -> float:
    found = deviations[deviations > 0]
    return float(np.exp(np.mean(np.log(found)))) if len(found) else 1.0


def predict(
    hold_out: HoldOut, model: LatentModel, memory: float, with_std: bool = False
) -> Iterator[tuple[Tile, np.ndarray, np.ndarray]]:
    """For a few samples at a time: the hidden values amid NaN, their fill, and any deviation."""
    hidden = hold_out.hidden
    scored = np.asarray(hidden.any(axis=0))
    share = min(_SCORED, memory / _SCORED_BYTES) / np.count_nonzero(hidden)
    if share < 1:
        left_out = int((1 - share) * scored.sum())
        scored[np.random.default_rng(0).choice(np.flatnonzero(scored), left_out, False)] = False
    # A predictor has several tables the size of the model, so each serves a few features.
    room, d = memory / 16, len(scored)
    width = min(d, max(1, int(room / 32 / (model.q + 2))))
    parts = np.array_split(np.arange(d), -(-d // width))
    for at in hold_out.slabs(max(1, int(room / 32 / max(width, packed.size(model.q))))):
        rows, evidence = hold_out.rows[at], partial(_evidence, hold_out, model, at)
        posterior = reduce(add, map(evidence, parts)).solve(invert=with_std)
        wanted = np.flatnonzero(scored & hidden[at].any(axis=0))
        for start in range(0, len(wanted), width):
            mine = np.ix_(at, columns := wanted[start : start + width])
            values = np.where(hidden[mine], hold_out.values[mine], np.nan)
            predictor = Imputer.of(Arranged(model, Match(columns)), with_std)
            found = predictor.predict(Tile(values, rows, np.arange(len(columns))), posterior, room)
            yield Tile(values, rows, columns), *found


def _evidence(
    hold_out: HoldOut, model: LatentModel, at: np.ndarray, columns: np.ndarray
) -> Evidence:
    mine = at, as_slice(columns)
    seen = np.where(hold_out.hidden[mine], np.nan, hold_out.values[mine])
    weigh = latent_weighing(Arranged(model, Match(columns)))
    return weigh(Tile(seen, hold_out.rows[at], np.arange(len(columns))))


def validate(found: Predictions) -> tuple[Validation, Calibration] | tuple[None, None]:
    if len(found.error) < FEWEST_ENTRIES:
        return None, None
    evidence = np.stack([found.error, found.deviation, found.spread])
    baseline = float(np.sqrt(np.mean(found.baseline_error**2)))
    validation = Validation.of(found.input_error, baseline, error_ratios(found.rows, *evidence))
    return validation, Calibration.fit(*evidence)


def error_ratios(rows: np.ndarray, errors: np.ndarray, *covariates: np.ndarray) -> np.ndarray:
    """|error| / deviation, when each fifth of the samples is calibrated on the others."""
    samples, place = np.unique(rows, return_inverse=True)
    part = place * _PARTS // len(samples) if len(samples) > 1 else np.arange(len(rows)) % _PARTS
    ratios = np.abs(errors)
    for mine in (part == number for number in np.unique(part)):
        calibration = Calibration.fit(errors[~mine], *(values[~mine] for values in covariates))
        deviation = calibration(*(values[mine] for values in covariates))
        ratios[mine] /= deviation
    return ratios
