"""A model's steps in order: learn them in as few passes as can be, and apply them to any data."""

import hashlib
import json
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from ppca_dask.engine.resources import Resources
from ppca_dask.engine.stream import Stream
from ppca_dask.engine.tile import Change, Steps
from ppca_dask.engine.tiles import Tiling
from ppca_dask.labels.layout import Layout
from ppca_dask.preprocessing.data import Data
from ppca_dask.preprocessing.step import Learnt, Step
from ppca_dask.preprocessing.sums import Sums, Tally, Wanted


@dataclass(frozen=True)
class Pipeline:
    """Steps, and what each has learnt."""

    steps: tuple[Step, ...] = ()
    learnt: tuple[Learnt, ...] = ()

    def on(self, data: Data) -> Steps:
        """What the engine must do to this data's tiles."""
        learnt = [each.reordered(data.features) for each in self.learnt]
        changes = tuple(
            step.change(data, own) for step, own in zip(self.steps, learnt, strict=True)
        )
        nbytes = sum(table.nbytes for own in learnt for table in own.tables.values())
        return Steps(changes, nbytes, all(step.keeps_sparse for step in self.steps))

    def describe(self, layout: Layout) -> Layout:
        """The layout of the data after the steps."""
        grids = layout.grids
        for step in self.steps:
            named = ({"long_name": g.name, **g.attrs} if g.name else dict(g.attrs) for g in grids)
            grids = tuple(
                replace(g, attrs=step.describe(a)) for g, a in zip(grids, named, strict=True)
            )
        return replace(layout, grids=grids)


@dataclass(frozen=True)
class Lesson:
    """Steps, and what they want to know of the training data."""

    steps: tuple[Step, ...]
    data: Data
    wants: list[Wanted | None]

    @classmethod
    def of(cls, preprocess: Any, data: Data, weights: np.ndarray | None = None) -> "Lesson":
        steps = (
            [preprocess]
            if isinstance(preprocess, Step)
            else []
            if preprocess is None
            else preprocess
        )
        if not (isinstance(steps, list | tuple) and all(isinstance(s, Step) for s in steps)):
            raise ValueError(
                f"preprocess={preprocess!r} must be a list of steps from ppca_dask.preprocessing, "
                "such as [Anomalies(), Detrend()]."
            )
        data = replace(data, weights=weights)
        wants = [_weighted(step.wants(data), weights) for step in steps]
        return cls(tuple(steps), data, wants)

    @property
    def passes(self) -> int:
        """For data without gaps."""
        return len({self._sharing(at)[-1] for at, wanted in enumerate(self.wants) if wanted})

    @property
    def nbytes(self) -> int:
        return sum(
            wanted.nbytes(self.data.samples.matrix.shape[1]) for wanted in self.wants if wanted
        )

    def foreseen(self) -> Steps:
        """As much of the steps as a plan needs."""
        return Steps(
            (), self.nbytes, all(step.keeps_sparse for step in self.steps), self.data.weights
        )

    def cost(self, resources: Resources) -> tuple[int, int]:
        """The reads that learning takes, and the bytes that it holds."""
        if not self.passes:
            return 0, 0
        tiling = Tiling.for_sums(self.data.samples.matrix, resources, self.nbytes)
        return self.passes * tiling.rereads, int(tiling.nbytes)

    def learn(self, stream: Stream) -> Pipeline:
        """Learn each step from the data that the earlier ones leave, and give the stream all."""
        done, ahead = Pipeline(), {}
        for at, step in enumerate(self.steps):
            if self.wants[at] and at not in ahead:
                stream.take(replace(done.on(self.data), weights=self.data.weights))
                ahead = self._gather(stream, self._sharing(at))
            learnt = step.learn(self.data, ahead.pop(at, None))
            done = Pipeline((*done.steps, step), (*done.learnt, learnt))
            ahead = _corrected(ahead, step.change(self.data, learnt)) if ahead else {}
        identity = self._fingerprint(done) if self.steps or self.data.weights is not None else 0
        stream.take(replace(done.on(self.data), weights=self.data.weights, fingerprint=identity))
        return done

    def _sharing(self, first: int) -> list[int]:
        """The steps, from this one on, that may learn from one pass."""
        stops = (at for at in range(first, len(self.steps)) if not self.steps[at].additive)
        return [at for at in range(first, next(stops, len(self.steps) - 1) + 1) if self.wants[at]]

    def _gather(self, stream: Stream, numbers: list[int]) -> dict[int, Sums]:
        wants = [wanted for at in numbers if (wanted := self.wants[at])]
        nbytes = sum(wanted.nbytes(stream.width) for wanted in wants)
        tally = stream.scan("preprocess", Tally.of, (wants, stream.width), nbytes)
        return dict(zip(numbers, tally.sums(wants), strict=True))

    def _fingerprint(self, done: Pipeline) -> int:
        """Of all that decides the steps besides the values. Learnt numbers vary with the chunks."""
        named = [(type(step).__name__, step.parameters()) for step in self.steps]
        digest = hashlib.sha256(json.dumps(named, default=str).encode())
        designs = [wanted.values for wanted in self.wants if wanted]
        flags = [t for learnt in done.learnt for t in learnt.tables.values() if t.dtype == bool]
        for array in (
            self.data.weights,
            *flags,
            *(part for u in designs for part in (u.indices, u.data)),
        ):
            digest.update(b"" if array is None else array.tobytes())
        return int.from_bytes(digest.digest()[:8])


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
