"""A model's preprocessing steps as arrays and a short description, and back."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ppca_dask import preprocessing
from ppca_dask.labels.layout import Layout
from ppca_dask.preprocessing.pipeline import Pipeline
from ppca_dask.preprocessing.step import Learnt, Step


def describe_steps(pipeline: Pipeline) -> list[dict[str, Any]]:
    described = []
    for step, learnt in zip(pipeline.steps, pipeline.learnt, strict=True):
        if _registered(name := type(step).__name__) is not type(step):
            raise ValueError(
                f"The step {name} is not one of ppca_dask.preprocessing, so a saved model could "
                "not be loaded with it. Pickle the estimator instead."
            )
        about = {"parameters": step.parameters(), "facts": learnt.facts}
        described.append({"step": name, **about, "tables": list(learnt.tables)})
    return described


def _registered(name: str) -> Any:
    kind = getattr(preprocessing, name, None)
    return kind if isinstance(kind, type) and issubclass(kind, Step) else None


def table_name(number: int, name: str) -> str:
    return f"step{number}_{name}"


def step_tables(pipeline: Pipeline) -> dict[str, np.ndarray]:
    return {
        table_name(number, name): table
        for number, learnt in enumerate(pipeline.learnt)
        for name, table in learnt.tables.items()
    }


def restored_steps(
    described: list[dict[str, Any]], arrays: Mapping[str, np.ndarray], layout: Layout
) -> Pipeline:
    steps, all_learnt = [], []
    for number, about in enumerate(described):
        if (kind := _registered(about["step"])) is None:
            raise ValueError(f"its step {about['step']!r} is not known to this ppca-dask")
        tables = {name: arrays[table_name(number, name)] for name in about["tables"]}
        all_learnt.append(learnt := Learnt(tables, about["facts"]))
        steps.append(kind.restored(about["parameters"], learnt, layout))
    return Pipeline(tuple(steps), tuple(all_learnt))
