"""Scores and eigenvalues as PLINK's pair of files."""

import os
from typing import Any, Protocol

import numpy as np
import xarray as xr

from ppca_dask.inputs.scores import batches, labelled
from ppca_dask.labels.plain import plain_labels
from ppca_dask.storage.atomic import atomic_file
from ppca_dask.text import component_names


class Projector(Protocol):
    """What PLINK's files need of a fitted model."""

    @property
    def explained_variance_(self) -> np.ndarray: ...
    @property
    def n_samples_(self) -> int: ...
    @property
    def n_features_observed_(self) -> int: ...
    def project(self, x: Any, /) -> Any: ...


def write_plink(
    model: Projector, x: Any, prefix: str | os.PathLike[str], *, overwrite: bool = False
) -> None:
    """Write ``PREFIX.eigenvec`` and ``PREFIX.eigenval``, as ``plink2 --pca`` does.

    The eigenvalues are ``λ n / d``, where d counts every variant that has a call, whether or not
    it varies. The eigenvectors are the classical scores over ``√(n λ)``: they have unit norm on
    the training samples, and a new cohort lands on the same axes.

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
        scores = labelled(model.project(x))
        _check_ids(scores)
        np.savetxt(eigenval, variances * n / model.n_features_observed_, fmt="%.6g")
        print("#IID", *component_names(scores), sep="\t", file=file)
        for batch in batches(scores):
            vectors = batch.values / np.where(norms > 0, norms, 1)
            for name, row in zip(_ids(batch), vectors, strict=True):
                print(name, *(f"{value:.6g}" for value in row), sep="\t", file=file)


def _ids(scores: xr.DataArray) -> list[str]:
    return [str(name) for name in plain_labels(scores[scores.dims[0]].values)]


def _check_ids(scores: xr.DataArray) -> None:
    if scores.ndim != 2:
        raise ValueError(
            f"PLINK's files have one sample dimension, got {scores.dims[:-1]}. "
            "Write a .csv or .tsv table instead."
        )
    for name in _ids(scores):
        if name.split() != [name]:
            raise ValueError(
                f"A PLINK sample id cannot be empty or hold white space, got {name!r}. "
                "Rename the sample, or write a .csv or .tsv table instead."
            )
