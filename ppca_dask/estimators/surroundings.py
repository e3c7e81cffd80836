"""What local filling needs of the labels and of the steps."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from ppca_dask.engine.matrix import ROWS
from ppca_dask.filling.local.lending import Lending
from ppca_dask.filling.local.timeline import Timeline
from ppca_dask.filling.local.tuning import Surroundings
from ppca_dask.labels.layout import Layout
from ppca_dask.labels.places import Places, has_positions
from ppca_dask.maths.model import LatentModel
from ppca_dask.preprocessing.data import Data
from ppca_dask.preprocessing.pipeline import Pipeline


def surroundings(layout: Layout, data: Data) -> Surroundings | None:
    """Of the model's features and the data's samples. None if neither have neighbours."""
    matrix, times = data.samples.matrix, None
    if not (matrix.sizes_known and matrix.shape[0]):
        return None
    # A Dask DataFrame's index would have to be computed.
    if data.samples.arrays or not matrix.lazy:
        with suppress(ValueError):  # Rival times are as good as none.
            times = data.any_times()
    if not (times or has_positions(layout)):
        return None
    around = Surroundings(Places.of(layout), Timeline.of(times, matrix.fields[0].shape(ROWS)))
    placed = around.places.points.size and not around.places.counted
    return around if around.timeline.step or placed else None


def with_unseen(
    model: LatentModel, pipeline: Pipeline, around: Surroundings
) -> tuple[LatentModel, Pipeline, Surroundings]:
    """Extended to the features that a mask asks for, but that the fit never saw."""
    tables = [learnt.tables for learnt in pipeline.learnt]
    if not any("where" in table for table in tables):
        return model, pipeline, around
    wanted = np.all([table["kept"] for table in tables if "kept" in table], axis=0)
    if not (lending := Lending.of(model, around.places, wanted)):
        return model, pipeline, around
    lent = (
        {name: lending.table(t) if t.dtype.kind == "f" else t for name, t in table.items()}
        for table in tables
    )
    learnt = (replace(old, tables=new) for old, new in zip(pipeline.learnt, lent, strict=True))
    around = replace(around, lent=lending.variance(model))
    return lending.model(model), replace(pipeline, learnt=tuple(learnt)), around
