"""Signs that xarray has not read a variable as its user thinks it has."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

GENOTYPES = "call_genotype"
"""The variable of VCF Zarr that holds the calls."""

_UNPACKED = {"scale_factor": 1, "add_offset": 0}
_DECODED = {**_UNPACKED, "_FillValue": np.nan, "missing_value": np.nan}


def check_decoded(array: xr.DataArray) -> None:
    """Refuse raw genotype calls, and values that seem still to be packed."""
    if array.name == GENOTYPES and "ploidy" in array.dims:
        raise ValueError(
            f"{GENOTYPES} holds allele indices, with -1 for a missing call, and not dosages. "
            "Open the store with ppca_dask.open_data(path), which counts the alleles."
        )
    if pending := unapplied(array.attrs, _UNPACKED):
        raise ValueError(
            f"The data has the attributes {pending}, which are not applied to its values. Decode "
            "it with xarray.decode_cf or open it with ppca_dask.open_data; or, if it is decoded "
            "already, delete them."
        )


def unapplied(attrs: Mapping[Any, Any], idle: Mapping[str, float] = _DECODED) -> dict[str, Any]:
    """The attributes that would change the values, if they were decoded."""
    return {
        key: attrs[key]
        for key, harmless in idle.items()
        if np.asarray(attrs.get(key)).dtype.kind in "iuf"
        and not np.allclose(attrs[key], harmless, rtol=0, atol=0, equal_nan=True)
    }


def false_gaps(array: xr.DataArray) -> str | None:
    """Why the array's NaN may not be gaps at all."""
    about = array.encoding
    format_2 = "compressors" in about and about.get("serializer") is None
    if not format_2 or about.get("_FillValue") != 0 or "scale_factor" in about:
        return None
    return (
        "xarray made NaN of every zero, because this Zarr format 2 store has fill_value=0. "
        "Open it with ppca_dask.open_data, which keeps zeros; or, if they do mean missing, "
        'delete x.encoding["_FillValue"].'
    )
