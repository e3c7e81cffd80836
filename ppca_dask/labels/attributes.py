"""Keep a result's attributes true of its values, and of the variables that stand beside it."""

import re
from collections.abc import Container, Mapping
from typing import Any, TypeVar

import xarray as xr

Labelled = TypeVar("Labelled", xr.DataArray, xr.Dataset)

# Which values there are, or may be: false after a selection, a fill or an unpacking.
_EXTENT = re.compile(
    r"^(actual|statistics)_|(^|_|^v|valid)(range|min|max)(imum)?(_?values?)?$", re.I
)
# How values were stored or coded: false of any that are computed.
_STORAGE = re.compile(
    r"^_|^flag_|scale_factor|add_offset|missing_?value|fill_?value|packing|precision|significant",
    re.I,
)
# CF's attributes that name other variables. Each entry of a list stands alone.
_LISTS = ("ancillary_variables", "cell_measures", "coordinates")
_REFERENCES = ("bounds", "climatology", "formula_terms", "geometry", "grid_mapping", "quantization")


def of_computed(attrs: Mapping[Any, Any]) -> dict[Any, Any]:
    """The attributes that still hold for other values of the same quantity."""
    return {key: value for key, value in attrs.items() if not _STORAGE.search(str(key))}


def truthful(result: Labelled) -> Labelled:
    """A shallow copy in which no attribute gives a range, or names a variable that is absent."""
    result = result.copy(deep=False)
    if isinstance(result, xr.Dataset):
        variables = list(result.variables.values())
        present = set(result.variables)
    else:
        variables = [result.variable, *result.coords.variables.values()]
        present = set(result.coords)
    for variable in variables:
        elsewhere = named_by(variable.attrs, "external_variables")
        variable.attrs = _true_part(variable.attrs, present.union(elsewhere))
        # xarray moves some attributes here as it reads, and back as it writes.
        variable.encoding = _true_part(variable.encoding, present)
    return result


def named_by(attrs: Mapping[Any, Any], *keys: str) -> list[str]:
    """The variables that these attributes name."""
    return [name for key in keys if key in attrs for name in _names(key, _text(attrs[key]))]


def all_named_by(dataset: xr.Dataset, *keys: str) -> set[str]:
    return {name for v in dataset.variables.values() for name in named_by(v.attrs, *keys)}


def _text(value: Any) -> str:
    return " ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def _true_part(attrs: Mapping[Any, Any], present: Container[Any]) -> dict[Any, Any]:
    kept = {}
    for key, value in attrs.items():
        if key in _LISTS or key in _REFERENCES:
            text = _text(value)
            entries = re.findall(r"(?:[^\s:]+:\s*)?\S+", text) if key in _LISTS else [text]
            if true := [e for e in entries if all(name in present for name in _names(key, e))]:
                kept[key] = " ".join(true)
        elif not _EXTENT.search(str(key)):
            kept[key] = value
    return kept


def _names(key: str, entry: str) -> list[str]:
    """In "area: cell_area" the first word is a role, and in a grid mapping it is a variable."""
    return re.sub(":" if key == "grid_mapping" else r"[^\s:]+ ?:", " ", entry).split()
