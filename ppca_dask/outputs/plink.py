"""Scores and eigenvalues as PLINK's pair of files."""

import os
from collections.abc import Callable
from itertools import chain
from typing import Any, Protocol

import numpy as np
import xarray as xr

from ppca_dask.inputs.scores import labelled
from ppca_dask.labels.plain import plain_labels
from ppca_dask.outputs.blockwise import batches
from ppca_dask.storage.atomic import atomic_file
from ppca_dask.text import component_names


class Projector(Protocol):
    """What PLINK's files need of a fitted model."""

    @property
    def explained_variance_(self) -> Any: ...
    @property
    def n_samples_(self) -> int: ...
    @property
    def n_features_observed_(self) -> int: ...
    @property
    def project(self) -> Callable[..., Any]: ...


def write_plink(
    model: Projector,
    x: Any,
    prefix: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    **options: Any,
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
        The samples to project. Their names are written exactly, for PLINK to match, after
        their families' if they have the coordinate ``family_id``.
    prefix : str or path
        The two files' path, with ``.eigenvec`` or without a suffix.
    overwrite : bool
        Whether to replace files that exist.
    **options
        Passed to ``project``, such as ``correct=False``.
    """
    n, variances = model.n_samples_, np.asarray(model.explained_variance_)
    norms = np.sqrt(n * variances)
    prefix = os.fspath(prefix).removesuffix(".eigenvec")
    with (
        atomic_file(f"{prefix}.eigenval", overwrite=overwrite) as eigenval,
        atomic_file(f"{prefix}.eigenvec", overwrite=overwrite) as eigenvec,
        eigenvec.open("w", encoding="utf-8", newline="") as file,
    ):
        scores = labelled(model.project(x, **options))
        _check_ids(scores)
        np.savetxt(eigenval, variances * n / model.n_features_observed_, fmt="%.6g")
        print("#" + "\t".join([*_ids(scores), *component_names(scores)]), file=file)
        numbers = "\t".join(["%.6g"] * len(norms))
        for batch in batches(scores.to_dataset(name="scores"), scores.dims[:1]):
            vectors = batch["scores"].values / np.where(norms > 0, norms, 1)
            for *ids, row in zip(*_ids(batch["scores"]).values(), vectors, strict=True):
                print(*ids, numbers % tuple(row), sep="\t", file=file)


def _ids(scores: xr.DataArray) -> dict[str, list[str]]:
    """PLINK's columns of IDs."""
    keys = {"FID": "family_id"} if "family_id" in scores.coords else {}
    return {
        column: [str(name) for name in plain_labels(scores[key].values)]
        for column, key in (*keys.items(), ("IID", scores.dims[0]))
    }


def _check_ids(scores: xr.DataArray) -> None:
    if scores.ndim != 2:
        raise ValueError(
            f"PLINK's files have one sample dimension, got {scores.dims[:-1]}. "
            "Write a .csv or .tsv table instead."
        )
    for name in chain(*_ids(scores).values()):
        if name.split() != [name]:
            raise ValueError(
                f"A PLINK sample id cannot be empty or hold white space, got {name!r}. "
                "Rename the sample, or write a .csv or .tsv table instead."
            )
