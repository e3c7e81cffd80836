"""A model's steps in order: learn them in as few passes as can be, and apply them to any data."""

import hashlib
import json
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from ppca_dask.engine.matrix import TiledMatrix
from ppca_dask.engine.resources import Resources
from ppca_dask.engine.stream import Stream
from ppca_dask.engine.tile import Change, Steps
from ppca_dask.engine.tiles import Tiling
from ppca_dask.labels.layout import Layout
from ppca_dask.preprocessing.data import Data
from ppca_dask.preprocessing.gathering import gather
from ppca_dask.preprocessing.keep_features import Dropping
from ppca_dask.preprocessing.log_normalize import LogNormalize
from ppca_dask.preprocessing.removal import Removal
from ppca_dask.preprocessing.step import Learnt, Step
from ppca_dask.preprocessing.sums import Sums, Tally, Wanted
from ppca_dask.preprocessing.survey import SURVEY_BYTES

_FEW = 0.5
_TOTALS_BYTES = 64  # for each sample, while its total is found


@dataclass(frozen=True)
class Pipeline:
    """Steps, and what each has learnt."""

    steps: tuple[Step, ...] = ()
    learnt: tuple[Learnt, ...] = ()

    def on(self, data: Data) -> Steps:
        """What the engine must do to this data's tiles."""
        learnt = [each.reordered(data.features) for each in self.learnt]
        changes: tuple[Change, ...] = ()
        for step, own in zip(self.steps, learnt, strict=True):
            change = step.change(replace(data, earlier=changes), own)
            if isinstance(change, Dropping) and changes and hasattr(changes[-1], "before"):
                changes = (*changes[:-1], changes[-1].before(change))
            changes += (change,)
        held = (part for own in learnt for part in (own.tables | own.notes).values())
        nbytes = sum(part.nbytes for part in held if isinstance(part, np.ndarray))
        return replace(_keeping(self.steps), changes=changes, nbytes=nbytes)

    def matrix(self, data: Data) -> TiledMatrix:
        """New data, with the steps on it."""
        steps = self.on(data)
        if data.whole_rows or self.kept is None or not self._normalizes:
            return replace(data.samples.matrix, steps=steps)
        # The totals have cost the data its laziness already, and nothing can be undone. So the
        # kept genes may as well be gathered into rows, which score many times as fast.
        kept = Learnt({"kept": self.kept}).reordered(data.features).tables["kept"]
        with data.stream(steps) as stream:
            held = gather(stream, kept)
        return replace(stream.matrix, steps=replace(steps, nbytes=steps.nbytes + held))

    @property
    def _normalizes(self) -> bool:
        return any(isinstance(step, LogNormalize) for step in self.steps)

    def check_undoable(self) -> None:
        if self._normalizes:
            raise ValueError(
                "The step LogNormalize cannot be undone. For values as they are after the steps, "
                "use inverse_transform(transform(X))."
            )

    @property
    def kept(self) -> np.ndarray | None:
        """Which features the steps leave, if that is so few that a fit should know."""
        masks = [learnt.tables["kept"] for learnt in self.learnt if "kept" in learnt.tables]
        return kept if masks and (kept := np.all(masks, axis=0)).mean() <= _FEW else None

    def describe(self, layout: Layout) -> Layout:
        """The layout of the data after the steps."""
        grids = layout.grids
        for step in self.steps:
            named = ({"long_name": g.name, **g.attrs} if g.name else dict(g.attrs) for g in grids)
            grids = tuple(
                replace(g, attrs=step.describe(a)) for g, a in zip(grids, named, strict=True)
            )
        return replace(layout, grids=grids)


def without_means(steps: Steps) -> int:
    """How many entries of the features that were seen lie in a group that was not."""
    count = 0
    for change in steps.changes:
        if isinstance(change, Removal):
            lacking = np.isnan(change.table)
            lacking &= ~lacking.all(axis=0)
            count += int(lacking.sum(axis=1) @ change.design.count_nonzero(axis=1))
    return count


@dataclass(frozen=True)
class Lesson:
    """Steps, and what they want to know of the training data."""

    steps: tuple[Step, ...]
    data: Data
    wants: list[Wanted | None]

    @classmethod
    def of(cls, preprocess: Any, data: Data, weights: np.ndarray | None = None) -> "Lesson":
        steps = [] if preprocess is None else preprocess
        steps = [steps] if isinstance(steps, Step) else steps
        if not (isinstance(steps, list | tuple) and all(isinstance(s, Step) for s in steps)):
            raise ValueError(
                f"preprocess={preprocess!r} must be a list of steps from ppca_dask.preprocessing, "
                "such as [Anomalies(), Detrend()]."
            )
        data = replace(data, weights=weights)
        wants = [_weighted(step.wants(data), weights) for step in steps]
        return cls(tuple(steps), data, wants)

    @cached_property
    def _scans(self) -> list[int | None]:
        pairs = zip(self.steps, (None, *self.steps), strict=False)
        return [step.scans(self.data, before) for step, before in pairs]

    @property
    def _sums_passes(self) -> int:
        return len({self._sharing(at)[-1] for at, wanted in enumerate(self.wants) if wanted})

    @property
    def passes(self) -> bool:
        """Whether passes over all the data settle what the steps do."""
        studying = (
            s for s, scans in zip(self.steps, self._scans, strict=True) if scans is not None
        )
        return any(self.wants) or not all(step.exact_in_batches for step in studying)

    @property
    def nbytes(self) -> int:
        width = self.data.width
        surveys = any(self._scans) * (SURVEY_BYTES * width + _TOTALS_BYTES * self.data.n_rows)
        return surveys + sum(wanted.nbytes(width) for wanted in self.wants if wanted)

    def foreseen(self) -> Steps:
        """As much of the steps as a plan needs."""
        most = min((step.most_kept for step in self.steps), default=np.inf)
        kept = np.arange(most) if most <= _FEW * self.data.width else None
        return replace(
            _keeping(self.steps), nbytes=self.nbytes, weights=self.data.weights, kept=kept
        )

    def cost(self, resources: Resources) -> tuple[int, int]:
        """The reads that learning takes, and the bytes that it holds."""
        if not (passes := self._sums_passes + sum(filter(None, self._scans))):
            return 0, 0
        copies = self._copies(passes == 1 and bool(self.wants[0]), resources)
        tiling = Tiling.for_sums(self.data.samples.matrix, resources, self.nbytes, copies)
        return passes * tiling.rereads, int(tiling.nbytes)

    def _copies(self, first_sums: bool, resources: Resources) -> int:
        """Sums that no step precedes copy no tile, though a climatology's may be as large."""
        return int(self.nbytes > resources.memory / 16) if first_sums else 2

    def learn(self, stream: Stream) -> Pipeline:
        """Learn each step from the data that the earlier ones leave, and give the stream all."""
        done, ahead = Pipeline(), {}
        for at, step in enumerate(self.steps):
            stream.take(self._so_far(done))
            if self._scans[at] is not None:
                scan = partial(stream.scan, "preprocess", total_bytes=self.nbytes)
                learnt = step.study(self.data, scan, done.learnt[-1] if at else Learnt())
            else:
                if self.wants[at] and at not in ahead:
                    ahead = self._sums(stream, self._sharing(at))
                learnt = step.learn(self.data, ahead.pop(at, None))
            was_wide = done.kept is None
            done = Pipeline((*done.steps, step), (*done.learnt, learnt))
            ahead = _corrected(ahead, step.change(self.data, learnt)) if ahead else {}
            if was_wide and done.kept is not None and self.passes:
                gather(stream, done.kept)
        identity = self._fingerprint(done) if self.steps or self.data.weights is not None else 0
        stream.take(replace(self._so_far(done), fingerprint=identity))
        return Pipeline(done.steps, tuple(replace(learnt, notes={}) for learnt in done.learnt))

    def _so_far(self, done: Pipeline) -> Steps:
        # Without passes there may be later batches, which add to moments over all the features.
        kept = np.flatnonzero(done.kept) if self.passes and done.kept is not None else None
        steps = replace(done.on(self.data), weights=self.data.weights, kept=kept)
        return replace(steps, keep_packed=_keeping(self.steps).keep_packed)

    def _sharing(self, first: int) -> list[int]:
        """The steps, from this one on, that may learn from one pass."""
        stops = (at for at in range(first, len(self.steps)) if not self.steps[at].additive)
        return [at for at in range(first, next(stops, len(self.steps) - 1) + 1) if self.wants[at]]

    def _sums(self, stream: Stream, numbers: list[int]) -> dict[int, Sums]:
        wants = [wanted for at in numbers if (wanted := self.wants[at])]
        nbytes = sum(wanted.nbytes(stream.width) for wanted in wants)
        copies = self._copies(numbers[0] == 0, stream.resources)
        tally = stream.scan("preprocess", Tally.of, (wants, stream.width), nbytes, copies=copies)
        return dict(zip(numbers, tally.sums(wants), strict=True))

    def _fingerprint(self, done: Pipeline) -> int:
        """Of all that decides the steps besides the values. Learnt numbers vary with the chunks."""
        named = [(type(step).__name__, step.parameters()) for step in self.steps]
        digest = hashlib.sha256(json.dumps(named, default=str).encode())
        designs = [wanted.values for wanted in self.wants if wanted]
        flags = [t for learnt in done.learnt for t in learnt.tables.values() if t.dtype == bool]
        entries = [part for design in designs for part in (design.indices, design.data)]
        for array in (self.data.weights, *flags, *entries):
            digest.update(b"" if array is None else array.tobytes())
        return int.from_bytes(digest.digest()[:8])


def _keeping(steps: tuple[Step, ...]) -> Steps:
    """Which forms of the values outlast these steps."""
    return Steps(
        keep_sparse=all(step.keeps_sparse for step in steps),
        keep_packed=all(step.keeps_packed for step in steps),
    )


def _weighted(wanted: Wanted | None, weights: np.ndarray | None) -> Wanted | None:
    if wanted is None or weights is None:
        return wanted
    # Only their ratios matter here, and so no type overflows.
    values, counts = (
        sparse.csc_array(u * (weights / weights.max())) for u in (wanted.values, wanted.counts)
    )
    return Wanted(values, counts, (wanted.dtypes[0],) * 2)


def _corrected(ahead: dict[int, Sums], change: Change) -> dict[int, Sums]:
    corrected = {at: change.correct(sums) for at, sums in ahead.items()}
    return corrected if all(corrected.values()) else {}
