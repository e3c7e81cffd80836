"""Open VCF Zarr, as bio2zarr and sgkit write it, as labelled dosages."""

from math import inf, prod
from typing import Any

import numpy as np
import xarray as xr
import zarr

from ppca_dask.engine.stored import lazy
from ppca_dask.sources.cf.variables import Wanted, choose
from ppca_dask.sources.dosages import DosageReader, ImputedReader
from ppca_dask.storage.reader import Reader
from ppca_dask.storage.zarr.nodes import find_node
from ppca_dask.storage.zarr.reader import ZarrReader

GENOTYPES = "call_genotype"
_DOSAGE, _IMPUTED = "dosage", "call_DS"
# An absent chunk would read as all reference, which no real cohort is for this long.
_MOST_REFERENCE_SITES, _MOST_REFERENCE_ALLELES = 200, 200_000


def is_vcf(group: zarr.Group) -> bool:
    # sgkit's own stores carry no version attribute.
    return "vcf_zarr_version" in group.attrs or any(
        find_node(group.store_path / key) is not None for key in (GENOTYPES, _IMPUTED)
    )


def open_vcf(group: zarr.Group, wanted: Wanted, name: str) -> xr.Dataset:
    """Open dosages (samples, variants), with NaN for a missing call.

    `dosage` counts the genotypes, or is `call_DS` in a store that has none.
    """
    nodes = {key: find_node(group.store_path / key) for key in (GENOTYPES, _IMPUTED)}
    held = {key: node for key, node in nodes.items() if isinstance(node, zarr.Array)}
    if not held:
        raise ValueError(
            f"{name} is VCF Zarr without genotypes: it has no {GENOTYPES} or {_IMPUTED}. Convert "
            "a VCF that has samples and the GT or DS field."
        )
    offered = [_DOSAGE, *(key for key in held if key != GENOTYPES)]
    calls = held.get(GENOTYPES)
    attrs = {"ploidy": calls.shape[2]} if calls is not None and calls.ndim == 3 else {}
    data = {}
    for asked in choose(wanted or [_DOSAGE], offered, name, [_DOSAGE, *held]):
        key = next(iter(held)) if asked == _DOSAGE else asked
        reader = _dosages(held[key], key, name)
        variable = xr.Variable(("samples", "variants"), lazy(reader), attrs)
        data[_DOSAGE if asked == GENOTYPES else asked] = variable
    samples, variants = reader.shape
    coords: dict[str, Any] = {
        key: ("variants", labels) for key, labels in _variant_labels(group, variants, name).items()
    }
    if (sample_ids := _labels(group, "sample_id", samples)) is not None:
        coords = {"samples": sample_ids, "sample_id": ("samples", sample_ids), **coords}
    return xr.Dataset(data, coords)


def _dosages(array: zarr.Array, key: str, name: str) -> Reader:
    if key == GENOTYPES:
        fits = array.ndim == 3 and array.dtype.kind in "iu"
        expected = "integers of shape (variants, samples, ploidy)"
    else:
        fits = array.ndim in (2, 3) and array.dtype.kind in "iuf"
        expected = "numbers of shape (variants, samples) or (variants, samples, alternates)"
    if not fits or 0 in array.shape[2:]:
        raise ValueError(
            f"{key} of {name} must hold {expected}, but it holds {array.dtype} of shape "
            f"{array.shape}. Convert the VCF again."
        )
    most_absent = max(_MOST_REFERENCE_ALLELES, _MOST_REFERENCE_SITES * prod(array.chunks[1:]))
    stored = ZarrReader(array, most_absent=inf if array.fill_value else most_absent)
    return DosageReader(stored) if key == GENOTYPES else ImputedReader(stored)


def _variant_labels(group: zarr.Group, count: int, name: str) -> dict[str, np.ndarray]:
    labels = {
        key: values
        for key in ("variant_contig", "variant_position", "variant_id")
        if (values := _labels(group, key, count)) is not None
    }
    if "variant_contig" in labels:
        labels["variant_contig"] = _contig_names(group, labels["variant_contig"], name)
    if "variant_position" in labels:
        # Stores take the narrowest type that fits, so it differs from cohort to cohort.
        labels["variant_position"] = labels["variant_position"].astype(np.int64)
    if (alleles := _labels(group, "variant_allele", count)) is not None:
        labels["variant_ref"] = alleles[:, 0].copy()
        labels["variant_alt"] = _join(alleles[:, 1:])
    return labels


def _contig_names(group: zarr.Group, indices: np.ndarray, name: str) -> np.ndarray:
    names = _labels(group, "contig_id")
    if names is None:
        # Older stores keep the names in an attribute.
        listed: Any = group.attrs.get("contigs") or range(int(indices.max(initial=0)) + 1)
        names = np.array([str(contig) for contig in listed], dtype=object)
    if indices.size and not 0 <= indices.min() <= indices.max() < len(names):
        raise ValueError(
            f"variant_contig of {name} runs from {indices.min()} to {indices.max()}, but there "
            f"are {len(names)} contigs. Convert the VCF again."
        )
    return names[indices]


def _join(alleles: np.ndarray) -> np.ndarray:
    """Join each row's non-empty strings with commas."""
    joined = alleles[:, 0].copy() if alleles.shape[1] else np.full(len(alleles), "", object)
    for column in alleles.T[1:]:
        rows = np.flatnonzero(column != "")
        joined[rows] = np.where(joined[rows] == "", column[rows], joined[rows] + "," + column[rows])
    return joined


def _labels(group: zarr.Group, key: str, count: int | None = None) -> np.ndarray | None:
    array = find_node(group.store_path / key)
    if not isinstance(array, zarr.Array):
        return None
    reader = ZarrReader(array)
    if count is not None and array.shape[:1] != (count,):
        raise ValueError(
            f"{reader.name} has the shape {array.shape}, but the data calls for {count:,} "
            "labels. Convert the VCF again."
        )
    return reader.labels()
