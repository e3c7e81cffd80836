"""Open VCF Zarr, as bio2zarr and sgkit write it, as labelled dosages."""

from math import inf, prod
from typing import Any

import numpy as np
import xarray as xr
import zarr

from ppca_dask.engine.stored import lazy
from ppca_dask.sources.cf.variables import Wanted, choose
from ppca_dask.sources.dosages import DosageReader
from ppca_dask.storage.chunk_grid import whole
from ppca_dask.storage.limits import check_labels
from ppca_dask.storage.zarr.nodes import find_node
from ppca_dask.storage.zarr.reader import ZarrReader

GENOTYPES = "call_genotype"
_NAMES = ["dosage", GENOTYPES]
# An absent chunk would read as all reference, which no real cohort is for this long.
_MOST_REFERENCE_SITES, _MOST_REFERENCE_ALLELES = 200, 200_000


def is_vcf(group: zarr.Group) -> bool:
    # sgkit's own stores carry no version attribute.
    return "vcf_zarr_version" in group.attrs or find_node(group.store_path / GENOTYPES) is not None


def open_vcf(group: zarr.Group, wanted: Wanted, name: str) -> xr.Dataset:
    """Open the genotypes as `dosage` (samples, variants), with NaN for a missing call."""
    choose(wanted, _NAMES[:1], name, _NAMES)
    calls = find_node(group.store_path / GENOTYPES)
    if not isinstance(calls, zarr.Array):
        raise ValueError(
            f"{name} is VCF Zarr without genotypes: it has no {GENOTYPES}. Convert a VCF that "
            "has samples and the GT field."
        )
    if calls.ndim != 3 or calls.dtype.kind not in "iu" or not calls.shape[2]:
        raise ValueError(
            f"{GENOTYPES} of {name} must hold integers of shape (variants, samples, ploidy), but "
            f"it holds {calls.dtype} of shape {calls.shape}. Convert the VCF again."
        )
    most_absent: float = max(
        _MOST_REFERENCE_ALLELES, _MOST_REFERENCE_SITES * prod(calls.chunks[1:])
    )
    most_absent = inf if calls.fill_value else most_absent
    reader = DosageReader(ZarrReader(calls, most_absent=most_absent))
    samples, variants = reader.shape
    coords: dict[str, Any] = {
        key: ("variants", labels) for key, labels in _variant_labels(group, variants, name).items()
    }
    if (sample_ids := _labels(group, "sample_id", samples)) is not None:
        coords = {"samples": sample_ids, "sample_id": ("samples", sample_ids), **coords}
    dosage = xr.Variable(("samples", "variants"), lazy(reader), {"ploidy": reader.ploidy})
    return xr.Dataset({"dosage": dosage}, coords)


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
            f"{reader.name} has the shape {array.shape}, but {GENOTYPES} calls for {count:,} "
            "labels. Convert the VCF again."
        )
    check_labels(array.shape, array.dtype.itemsize, reader.name)
    values = reader.read(whole(array.shape))
    return values.astype(str).astype(object) if values.dtype.kind in "SU" else values
