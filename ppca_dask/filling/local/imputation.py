"""Fill all of some data, window by window, within the memory limit."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppca_dask.blocks.block import as_slice
from ppca_dask.engine.halos import HaloMap, Span
from ppca_dask.engine.matrix import float_type
from ppca_dask.engine.tile import Steps, Tile
from ppca_dask.filling.local import errors
from ppca_dask.filling.local.evidence import Evidence
from ppca_dask.filling.local.features import Features
from ppca_dask.filling.local.filler import Filler
from ppca_dask.filling.local.settings import Settings
from ppca_dask.filling.local.sizing import Sizing, for_passes
from ppca_dask.filling.local.survey import surveyed
from ppca_dask.filling.local.timeline import LONGEST, Run
from ppca_dask.filling.local.tuning import Surroundings
from ppca_dask.filling.local.window import Window
from ppca_dask.filling.validation import Checks
from ppca_dask.inference.entries import Imputer, Wanted
from ppca_dask.inference.features import Arranged, Matched
from ppca_dask.storage.reader import read_only

_SURVEYED, _NARROW = 3, 2**18  # windows that settings are chosen on, if they have so few entries


def imputation(
    matched: Matched, around: Surroundings, checks: Checks, wanted: Wanted, sizing: Sizing
) -> list[list[Any]]:
    """For each of the wanted outputs, an array like each field."""
    matrix, resources = matched.matrix, matched.resources
    matrix.check_limits()
    in_flight, most = sizing.tasks(matrix, resources)
    once = checks.settled and (checks.local is None or checks.local.passes == 1)
    length = sizing.length if once else for_passes(sizing.length) or sizing.length
    runs, survey = around.timeline.runs(length, most), []
    if not checks.settled:
        windows = [window.read for run in runs for window in run.windows]
        count = min(len(windows), _SURVEYED if LONGEST * matrix.shape[1] < _NARROW else 1)
        survey = [windows[len(windows) * (2 * k + 1) // (2 * count)] for k in range(count)]
    job = _Job(Arranged(matched.model, matched.match), around, checks, matrix.steps, wanted, sizing)
    return HaloMap(job, runs, survey, wanted.outputs, in_flight).over(matrix, resources)


@dataclass(frozen=True)
class _Job:
    arranged: Arranged
    around: Surroundings
    checks: Checks
    steps: Steps
    wanted: Wanted
    sizing: Sizing

    def prepare(self, *survey: Tile) -> Filler | Imputer:
        settings = self.checks.local if self.checks.settled else self._tuned(survey)
        if settings is None:
            return Imputer.of(self.arranged, self.wanted.with_std, self.checks.calibration)
        if not for_passes(self.sizing.length):
            settings = settings.in_one_pass()
        timeline, places = self.around.timeline, self.around.places
        if settings.step and timeline.step and not (settings.dated and timeline.dated):
            # Plain numbers may be in other units, or the samples may be farther apart.
            settings = replace(settings, step=min(settings.step, timeline.step))
        places = places if settings.counted == places.counted else places.nowhere()
        features, ladder = Features.of(self.arranged.model, places).on_ladder()
        return Filler.of(settings, features, ladder)

    def fill(self, shared: Filler | Imputer, tile: Tile, run: Run) -> list[np.ndarray]:
        tile = tile.holding(read_only(tile.dense()))
        if len(run.windows) == 1:
            return self._window(shared, tile, run)
        dtype, rows = float_type(tile.values.dtype), self.around.timeline.rows
        shape = len(rows(run.kept)), len(tile.columns)
        results = [np.empty(shape, dtype) for _ in range(self.wanted.outputs)]
        for span in run.windows:
            parts = self._window(shared, _rows_of(tile, rows(span.read)), span)
            for result, part in zip(results, parts, strict=True):
                result[np.searchsorted(rows(run.kept), rows(span.kept))] = part
        return results

    def _window(self, shared: Filler | Imputer, tile: Tile, span: Span) -> list[np.ndarray]:
        kept, room = _rows_of(tile, self.around.timeline.rows(span.kept)), self.sizing.room / 4
        if isinstance(shared, Filler):
            return self.wanted(kept, *self._from_neighbours(shared, tile, kept.rows), self.steps)
        posterior = shared.posterior(self.steps.apply(kept, float_type(kept.values.dtype)))
        return self.wanted(kept, *shared.predict(kept, posterior, room), self.steps)

    def _from_neighbours(self, filler: Filler, tile: Tile, rows: np.ndarray) -> tuple[Any, Any]:
        """The mean and any deviation of every entry in these rows, after the steps."""
        arranged, dtype = self.arranged, float_type(tile.values.dtype)
        features, changed = filler.features, self.steps.apply(tile, dtype)
        values = features.standardised(changed.values, self._places(changed)[features.numbers])
        del changed
        times = self.around.timeline.times(tile.rows, filler.settings.step)
        window = Window.of(filler, Evidence.of(values, times, features))
        # Each of the data's features on the ladder, or −1 if it is constant or unknown.
        place = np.full(len(arranged.model.mean), -1)
        place[features.numbers] = np.arange(len(features.numbers))
        place = arranged.match.take(place, -1) if arranged.match else place
        unit = np.where(place < 0, 0, features.unit[place]).astype(dtype)
        samples = as_slice(np.searchsorted(tile.rows, rows))

        def restored(found: np.ndarray) -> np.ndarray:
            return np.multiply(found[:, samples].take(place, axis=0).T, unit, order="C")

        mean = restored(window.mean())
        mean += arranged.mean.astype(dtype)
        if not self.wanted.with_std:
            return mean, None
        deviation, more = restored(errors.deviation(window)), 0 * arranged.mean
        more += arranged.unsigned(arranged.model.noise) * (place < 0)
        more += 0 if self.around.lent is None else arranged.unsigned(self.around.lent)
        at = np.flatnonzero(more)
        deviation[:, at] = np.hypot(deviation[:, at], np.sqrt(more[at]))
        return mean, deviation

    def _places(self, tile: Tile) -> np.ndarray:
        """For each of the model's features, where the tile has it, or −1."""
        match = self.arranged.match
        numbers = match.index[tile.columns] if match else tile.columns
        places = np.full(len(self.arranged.model.mean), -1)
        places[numbers[numbers >= 0]] = np.flatnonzero(numbers >= 0)
        return places

    def _tuned(self, survey: tuple[Tile, ...]) -> Settings | None:
        parts = []
        for tile in survey:
            tile = self.steps.apply(tile.holding(tile.dense()), float_type(tile.values.dtype))
            places = self._places(tile)
            parts.append(np.where(places >= 0, tile.values[:, places], np.nan))
        rows, first = np.unique(np.concatenate([tile.rows for tile in survey]), return_index=True)
        values = np.concatenate(parts)[first]
        del parts, tile
        everything = len(rows) == len(self.around.timeline.elapsed)
        if everything and not (np.isnan(values) & ~np.isnan(self.arranged.model.mean)).any():
            return None
        # A model of complete data has not seen data with gaps.
        own = self.checks.gap_fraction > 0
        return surveyed(rows, values, self.arranged.model, self.around, self.sizing.length, own)


def _rows_of(tile: Tile, rows: np.ndarray) -> Tile:
    values = read_only(tile.values[as_slice(np.searchsorted(tile.rows, rows))])
    return Tile(values, rows, tile.columns)
