"""Scores as text: tables for pandas, R and spreadsheets, and PLINK's pair of files."""

from __future__ import annotations

import csv
import os
import re
import warnings
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd
import xarray as xr

from ppca_dask.engine.redaction import redact
from ppca_dask.io.stores import atomic_file
from ppca_dask.text import component_name

SEPARATORS = {".csv": ",", ".tsv": "\t"}

# Enough chunks at a time to keep the workers busy, in a few tens of megabytes.
VALUES_PER_BATCH = 1_000_000

_TEXT_TYPES = ["object", "string", "category"]
_MONTH = (
    "(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_NOT_TAKEN_AS_TEXT = re.compile(
    rf"""
      \s*[=+\-@＝＋－＠].* | [\t\r\n].*                 # formulas
    | '.*                                               # so that the mark can be taken off again
    | 0\d+ | \d{{16,}} | \d*\.\d*0 | \d+\.?\d*e[+-]?\d+ # numbers that would lose characters
    | \d{{1,2}}[-/:]\d{{1,2}}(?:[-/:]\d{{2,4}})?        # dates and times
    | {_MONTH}[- ]?\d{{1,4}} | \d{{1,2}}[- ]?{_MONTH}
    """,
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)


class Projector(Protocol):
    """What PLINK's files need of a fitted model."""

    @property
    def explained_variance_(self) -> np.ndarray: ...
    @property
    def n_samples_(self) -> int: ...
    @property
    def n_features_fitted_(self) -> int: ...
    def project(self, x: Any, /) -> Any: ...


def write_table(scores: Any, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Write scores as a table, with a row for each sample.

    The columns are the sample dimensions, the samples' other coordinates, and ``PC1``, ``PC2``, …
    A coordinate that has the name of one of those becomes ``input_PC1``, and so on.
    A label that a spreadsheet would run or alter, such as ``=A1``, ``007`` or ``SEPT2``, is
    written after an apostrophe, with a warning.

    Parameters
    ----------
    scores : DataArray, DataFrame or array
        The result of ``transform`` or ``project``. Lazy scores are streamed.
    path : str or path
        A local file whose name ends in ``.csv`` or ``.tsv``.
    overwrite : bool
        Whether to replace a file that exists.
    """
    separator = SEPARATORS.get(Path(path).suffix.lower())
    if separator is None:
        raise ValueError(f"The name of a table must end in .csv or .tsv, got {redact(path)!r}.")
    marked: list[str] = []
    with (
        atomic_file(path, overwrite=overwrite) as temporary,
        temporary.open("w", encoding="utf-8", newline="") as file,
    ):
        for number, batch in enumerate(_batches(_without_copies(_labelled(scores)))):
            labels = _sample_labels(batch)
            for name in labels.select_dtypes(_TEXT_TYPES):
                labels[name] = [_as_text(label, marked) for label in labels[name]]
            labels = labels.rename(columns={name: f"input_{name}" for name in _score_names(batch)})
            labels.columns = pd.Index([_as_text(str(name), marked) for name in labels.columns])
            table = pd.concat([labels, _score_columns(batch)], axis=1)
            table.to_csv(
                file,
                sep=separator,
                index=False,
                header=number == 0,
                lineterminator="\n",
                # In older Pythons, minimal quoting lets a carriage return break the row.
                quoting=csv.QUOTE_NONNUMERIC if _holds_return(labels) else csv.QUOTE_MINIMAL,
            )
    if marked:
        warnings.warn(
            f"Labels that a spreadsheet would run or alter, such as {marked[0]!r}, are written "
            f"after an apostrophe in {Path(path).name}. Take it off before joining on them.",
            stacklevel=2,
        )


def write_plink(
    model: Projector, x: Any, prefix: str | os.PathLike[str], *, overwrite: bool = False
) -> None:
    """Write ``PREFIX.eigenvec`` and ``PREFIX.eigenval``, as ``plink2 --pca`` does.

    The eigenvalues are ``λ n / d``. The eigenvectors are the classical scores over ``√(n λ)``:
    they have unit norm on the training samples, and a new cohort lands on the same axes.

    Parameters
    ----------
    model : PPCA
        A fitted model. Fit it with ``scale="binomial"`` to get PLINK's own numbers.
    x : array
        The samples to project. Their names are written exactly, for PLINK to match.
    prefix : str or path
        The two files' path, without the suffix.
    overwrite : bool
        Whether to replace files that exist.
    """
    n, variances = model.n_samples_, model.explained_variance_
    norms = np.sqrt(n * variances)
    with (
        atomic_file(f"{os.fspath(prefix)}.eigenval", overwrite=overwrite) as eigenval,
        atomic_file(f"{os.fspath(prefix)}.eigenvec", overwrite=overwrite) as eigenvec,
        eigenvec.open("w", encoding="utf-8", newline="") as file,
    ):
        scores = _labelled(model.project(x))
        _check_plink_ids(scores)
        np.savetxt(eigenval, variances * n / model.n_features_fitted_, fmt="%.6g")
        print("#IID", *_score_names(scores), sep="\t", file=file)
        for batch in _batches(scores):
            vectors = batch.values / np.where(norms > 0, norms, 1)
            for name, row in zip(_plink_ids(batch), vectors, strict=True):
                print(name, *(f"{value:.6g}" for value in row), sep="\t", file=file)


def _labelled(scores: Any) -> xr.DataArray:
    """Scores as a (*samples, component) array with a coordinate on every dimension."""
    if isinstance(scores, pd.DataFrame):
        dim = "sample" if scores.index.name is None else scores.index.name
        scores = xr.DataArray(scores.to_numpy(), {dim: scores.index}, (dim, "component"))
    elif not isinstance(scores, xr.DataArray):
        if np.ndim(scores) != 2:
            raise ValueError(f"Scores have two dimensions, got shape {np.shape(scores)}.")
        if np.isnan(np.shape(scores)).any():
            # A view is a new Dask array, so the caller's keeps its unknown sizes.
            scores = scores.view().compute_chunk_sizes()
        scores = xr.DataArray(scores, dims=("sample", "component"))
    if "component" not in scores.dims or scores.ndim < 2:
        raise ValueError(f"Scores have sample dimensions and 'component', got {scores.dims}.")
    numbers = {dim: np.arange(size) for dim, size in scores.sizes.items()}
    unlabelled = {dim: numbers[dim] for dim in scores.dims if dim not in scores.coords}
    return scores.assign_coords(unlabelled).transpose(..., "component")


def _without_copies(scores: xr.DataArray) -> xr.DataArray:
    """Drop coordinates that repeat their dimension's labels, as VCF Zarr's `sample_id` does."""
    copies = [
        name
        for name, coordinate in scores.coords.items()
        if name not in scores.indexes
        and coordinate.ndim == 1
        and coordinate.variable.equals(scores[coordinate.dims[0]].variable)
    ]
    return scores.drop_vars(copies)


def _batches(scores: xr.DataArray) -> Iterator[xr.DataArray]:
    """Computed runs of samples, cut between chunks so that no chunk is computed twice."""
    length = len(scores)
    step = max(1, VALUES_PER_BATCH // max(1, int(np.prod(scores.shape[1:]))))
    cuts = np.cumsum(scores.chunks[0]) if scores.chunks else [*range(step, length, step), length]
    start = 0
    for stop in np.unique(cuts):
        if stop - start >= step or stop == length:
            yield scores[start:stop].compute()
            start = stop


def _sample_labels(scores: xr.DataArray) -> pd.DataFrame:
    """A row of coordinates for each sample, the dimensions first."""
    samples = scores.isel(component=0, drop=True)
    scalars = [name for name, coordinate in samples.coords.items() if not coordinate.ndim]
    frame = samples.drop_vars(scalars).coords.to_dataset().to_dataframe(dim_order=samples.dims)
    # The levels of a stacked dimension come both in the index and as columns.
    frame = frame.drop(columns=frame.index.names, errors="ignore").reset_index()
    for name in frame.select_dtypes("datetime"):
        # pandas would choose a format for each batch, and then fail to parse its own file.
        frame[name] = frame[name].map(pd.Timestamp.isoformat, na_action="ignore")
    return frame


def _score_names(scores: xr.DataArray) -> list[str]:
    return [component_name(component) for component in scores["component"].values]


def _score_columns(scores: xr.DataArray) -> pd.DataFrame:
    names = _score_names(scores)
    return pd.DataFrame(scores.values.reshape(-1, len(names)), columns=names)


def _decoded(label: Any) -> Any:
    return label.decode() if isinstance(label, bytes) else label


def _as_text(label: Any, marked: list[str]) -> Any:
    """The label, marked if a spreadsheet would not leave it alone. `marked` keeps the first."""
    label = _decoded(label)
    if not isinstance(label, str) or not _NOT_TAKEN_AS_TEXT.fullmatch(label):
        return label
    if not marked:
        marked.append(label)
    return f"'{label}"


def _holds_return(labels: pd.DataFrame) -> bool:
    texts = chain(labels.columns, labels.select_dtypes(_TEXT_TYPES).to_numpy().flat)
    return any(isinstance(text, str) and "\r" in text for text in texts)


def _plink_ids(scores: xr.DataArray) -> list[str]:
    return [str(_decoded(name)) for name in scores[scores.dims[0]].values]


def _check_plink_ids(scores: xr.DataArray) -> None:
    if scores.ndim != 2:
        raise ValueError(
            f"PLINK's files have one sample dimension, got {scores.dims[:-1]}. "
            "Write a .csv or .tsv table instead."
        )
    for name in _plink_ids(scores):
        if name.split() != [name]:
            raise ValueError(
                f"A PLINK sample id cannot be empty or hold white space, got {name!r}. "
                "Rename the sample, or write a .csv or .tsv table instead."
            )
