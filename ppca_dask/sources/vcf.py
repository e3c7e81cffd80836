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
from ppca_dask.storage.requests import at_once
from ppca_dask.storage.zarr.nodes import named_members
from ppca_dask.storage.zarr.reader import ZarrReader

GENOTYPES = "call_genotype"
_DOSAGE, _IMPUTED = "dosage", "call_DS"
_SITES = ("variant_contig", "variant_position", "variant_id")
_LABELS = (*_SITES, "variant_allele", "contig_id", "sample_id")
# An absent chunk would read as all reference, which no real cohort is for this long.
_MOST_REFERENCE_SITES, _MOST_REFERENCE_ALLELES = 200, 200_000


def is_vcf(group: zarr.Group) -> bool:
    # sgkit's own stores carry no version attribute.
    return "vcf_zarr_version" in group.attrs or bool(named_members(group, (GENOTYPES, _IMPUTED)))


def open_vcf(group: zarr.Group, wanted: Wanted, name: str) -> xr.Dataset:
    """Open dosages (samples, variants), with NaN for a missing call.

    `dosage` counts the genotypes, or is `call_DS` in a store that has none.
    """
    arrays = _arrays(group)
    held = {key: arrays[key] for key in (GENOTYPES, _IMPUTED) if key in arrays}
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
    labels = _labels(arrays, *reader.shape)
    coords: dict[str, Any] = {
        key: ("variants", values) for key, values in _variant_labels(labels, group, name).items()
    }
    if (ids := labels.get("sample_id")) is not None:
        coords = {"samples": ids, "sample_id": ("samples", ids), **coords}
    return xr.Dataset(data, coords)


def _arrays(group: zarr.Group) -> dict[str, zarr.Array]:
    nodes = named_members(group, (GENOTYPES, _IMPUTED, *_LABELS))
    for node in nodes.values():
        if isinstance(node, ValueError):
            raise node
    return {key: node for key, node in nodes.items() if isinstance(node, zarr.Array)}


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


def _labels(arrays: dict[str, zarr.Array], samples: int, variants: int) -> dict[str, np.ndarray]:
    readers = {key: ZarrReader(arrays[key]) for key in _LABELS if key in arrays}
    for key, reader in readers.items():
        count = samples if key == "sample_id" else variants
        if key != "contig_id" and reader.shape[:1] != (count,):
            raise ValueError(
                f"{reader.name} has the shape {reader.shape}, but the data calls for {count:,} "
                "labels. Convert the VCF again."
            )
    return dict(zip(readers, at_once(ZarrReader.labels, readers.values()), strict=True))


def _variant_labels(
    stored: dict[str, np.ndarray], group: zarr.Group, name: str
) -> dict[str, np.ndarray]:
    labels = {key: stored[key] for key in _SITES if key in stored}
    if "variant_contig" in labels:
        # Older stores keep the names in an attribute.
        names = stored.get("contig_id", group.attrs.get("contigs") or None)
        labels["variant_contig"] = _contig_names(names, labels["variant_contig"], name)
    if "variant_position" in labels:
        # Stores take the narrowest type that fits, so it differs from cohort to cohort.
        labels["variant_position"] = labels["variant_position"].astype(np.int64)
    if (alleles := stored.get("variant_allele")) is not None:
        labels["variant_ref"] = alleles[:, 0].copy()
        labels["variant_alt"] = _join(alleles[:, 1:])
    return labels


def _contig_names(listed: Any, indices: np.ndarray, name: str) -> np.ndarray:
    listed = range(int(indices.max(initial=0)) + 1) if listed is None else listed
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
