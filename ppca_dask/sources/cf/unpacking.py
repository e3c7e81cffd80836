"""CF masking and unpacking, as a Reader round another."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppca_dask.storage.reader import Box, Chunks, Reader

RANGE_ATTRIBUTES = ("valid_range", "valid_min", "valid_max")
PACKING_ATTRIBUTES = (
    *("_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned"),
    *RANGE_ATTRIBUTES,
)
"""Those that describe values as they are stored, and are untrue of them once unpacked."""
ROUNDING = 4 * float(np.finfo(np.float32).eps)
"""What was computed in float32 is out by a few of its steps."""

# Each slice stays in the processor's cache through all the steps.
_SLICE_ENTRIES = 2**16
_RANGES_HOLD = ContextVar("ranges_hold", default=True)


@contextmanager
def ignoring_valid_ranges() -> Iterator[None]:
    """For what is opened inside the block, whenever it is read."""
    token = _RANGES_HOLD.set(False)
    try:
        yield
    finally:
        _RANGES_HOLD.reset(token)


@dataclass(frozen=True)
class _ValidRange:
    """CF's `valid_range`, or `valid_min` and `valid_max`.

    A whole number outside it is a code for "missing". A fraction is a measurement, which is
    either invalid or has outlived the range, as anomalies do. Only the user can tell which.
    """

    low: float
    high: float
    units: tuple[tuple[float, float], ...]
    """The scale and offset from stored values to the range's: two, if either could be meant."""

    @classmethod
    def of(cls, dtype: np.dtype[Any], attrs: Mapping[str, Any]) -> "_ValidRange | None":
        types = {np.asarray(attrs[key]).dtype for key in RANGE_ATTRIBUTES if key in attrs}
        if not (types and _RANGES_HOLD.get()) or any(given.kind not in "iuf" for given in types):
            return None
        ends = _numbers(attrs, "valid_range") or [
            *(_numbers(attrs, "valid_min") or [-np.inf]),
            *(_numbers(attrs, "valid_max") or [np.inf]),
        ]
        integers = all(given.kind != "f" for given in types)
        if integers and (true := _true_integers(dtype, attrs)).kind == "u" and true != dtype:
            ends = [end % 2 ** (8 * dtype.itemsize) if np.isfinite(end) else end for end in ends]
        if len(ends) != 2 or not ends[0] < ends[1]:
            return None
        packing = _packing(attrs)
        if dtype.kind == "f" or types == {dtype} or _in_stored_units(ends, dtype, *packing):
            return cls(ends[0], ends[1], ((1, 0),))
        return cls(ends[0], ends[1], ((1, 0), packing) if integers else (packing,))

    def excludes(self, stored: np.ndarray, gaps: list[np.ndarray], what: str) -> np.ndarray:
        """Where the values are missing, apart from the `gaps` that are known."""
        readings = [self._outside(stored, *units) for units in self.units]
        outside = readings[0] | readings[-1]
        for gap in gaps:
            outside &= ~gap
        if outside.any():
            scale, offset = self.units[0]
            values = stored[outside].astype(np.float64) * scale + offset
            doubtful = (values != np.floor(values)) | (readings[0] != readings[-1])[outside]
            if doubtful.any():
                raise ValueError(
                    f"{what} holds {values[doubtful][0]:g}, outside its valid_range (or valid_min, "
                    f"valid_max) of {self.low:g} to {self.high:g}. If the range does not describe "
                    "these values, as with anomalies, open the data with xarray, which ignores it, "
                    "give --ignore-valid-range on the command line, or delete it in place: "
                    "`ncatted -a valid_range,,d,, FILE`. If they are "
                    "invalid, mask them in xarray with .where."
                )
        return outside

    def _outside(self, stored: np.ndarray, scale: float, offset: float) -> np.ndarray:
        low, high = sorted((end - offset) / scale for end in (self.low, self.high))
        # A value may have been computed in float32, or rounded to the nearest packed one.
        if stored.dtype.kind == "f":
            unit = min(high - low, 1)  # An end of 0 has no size of its own.
            low, high = low - ROUNDING * (abs(low) + unit), high + ROUNDING * (abs(high) + unit)
        elif (scale, offset) != (1, 0):
            low, high = np.floor(low), np.ceil(high)
        with np.errstate(over="ignore"):
            return (stored < low) | (stored > high)


def _in_stored_units(ends: list[Any], dtype: np.dtype[Any], scale: float, offset: float) -> bool:
    """Whether unpacking leaves the ends as they are, or could come nowhere near one of them."""
    finite = np.array([end for end in ends if np.isfinite(end)], np.float64)
    reach = abs(scale) * 2.0 ** (8 * dtype.itemsize + 1)
    return bool(np.all(finite * scale + offset == finite) or np.any(abs(finite - offset) > reach))


class UnpackingReader(Reader):
    """`stored * scale_factor + add_offset`, with NaN where `stored` is a missing value."""

    def __init__(self, source: Any, attrs: Mapping[str, Any], what: str) -> None:
        self._source, self._what = source, what
        self._integers = _true_integers(source.dtype, attrs)
        self._missing = missing_values(source.dtype, attrs)
        self._scale, self._offset = _packing(attrs)
        self._valid = _ValidRange.of(source.dtype, attrs)
        self.shape = source.shape
        # As xarray chooses: the type of the packing attributes, if it can hold every stored value.
        given = [attrs[key] for key in ("scale_factor", "add_offset") if key in attrs]
        single = all(getattr(value, "dtype", None) == np.float32 for value in given)
        self.dtype = np.result_type(np.float32 if single else np.float64, source.dtype)

    @property
    def chunks(self) -> Chunks:  # type: ignore[override]
        return self._source.chunks

    def read(self, box: Box) -> np.ndarray:
        return self.unpack(self._source.read(box))

    def unpack(self, stored: np.ndarray) -> np.ndarray:
        stored = np.asarray(stored, order="C")
        out = stored if stored.dtype == self.dtype else np.empty(stored.shape, self.dtype)
        flat_stored, flat_out = stored.reshape(-1), out.reshape(-1)
        for start in range(0, out.size, _SLICE_ENTRIES):
            part = slice(start, start + _SLICE_ENTRIES)
            raw, values = flat_stored[part], flat_out[part]
            gaps = [raw == value for value in self._missing]
            if self._valid:
                gaps.append(self._valid.excludes(raw.view(self._integers), gaps, self._what))
            if out is not stored:
                values[...] = raw.view(self._integers)
            for gap in gaps:
                np.putmask(values, gap, np.nan)
            if self._scale != 1:
                values *= self._scale
            if self._offset != 0:
                values += self._offset
        return out


def unpacked(reader: Reader, attrs: Mapping[str, Any], what: str = "The data") -> Reader:
    """Wrap a reader only if the attributes change its values."""
    if reader.dtype.kind not in "iuf":
        return reader
    is_packed = _packing(attrs) != (1, 0) or _true_integers(reader.dtype, attrs) != reader.dtype
    if is_packed or _ValidRange.of(reader.dtype, attrs) or missing_values(reader.dtype, attrs).size:
        return UnpackingReader(reader, attrs, what)
    return reader


def unpacked_labels(stored: np.ndarray, attrs: Mapping[str, Any]) -> np.ndarray:
    """Integers stay integers unless one is missing: floats would round ids and times."""
    if stored.dtype.kind not in "iuf":
        return stored
    plain = _packing(attrs) == (1, 0) and _true_integers(stored.dtype, attrs) == stored.dtype
    if plain and not any((stored == code).any() for code in missing_values(stored.dtype, attrs)):
        return stored
    return UnpackingReader(stored, attrs, "The labels").unpack(stored)


def missing_values(dtype: np.dtype[Any], attrs: Mapping[str, Any]) -> np.ndarray:
    """The stored values that mean "missing", other than NaN."""
    declared = [value for key in ("_FillValue", "missing_value") for value in _numbers(attrs, key)]
    if dtype.kind == "f":
        # In the stored precision, because 1e20 as a double equals no float32.
        with np.errstate(over="ignore"):
            values = np.array(declared, dtype)
        return np.unique(values[~np.isnan(values)])
    ranges = np.iinfo(dtype), np.iinfo(_true_integers(dtype, attrs))
    possible = [
        int(value) % 2 ** (8 * dtype.itemsize)
        for value in declared
        if any(limits.min <= value <= limits.max for limits in ranges) and value == int(value)
    ]
    return np.unique(np.array(possible, f"u{dtype.itemsize}").view(dtype))


def _packing(attrs: Mapping[str, Any]) -> tuple[float, float]:
    return (*_numbers(attrs, "scale_factor"), 1)[0], (*_numbers(attrs, "add_offset"), 0)[0]


def _true_integers(dtype: np.dtype[Any], attrs: Mapping[str, Any]) -> np.dtype[Any]:
    """NetCDF-3 has no unsigned types, so files say in an attribute how to take the bits."""
    kind = {"true": "u", "false": "i"}.get(str(attrs.get("_Unsigned")).lower())
    return np.dtype(f"{kind}{dtype.itemsize}") if kind and dtype.kind in "iu" else dtype


def _numbers(attrs: Mapping[str, Any], key: str) -> list[Any]:
    """An attribute's numbers. Writers also spell them as text, such as "NaN" and "-999"."""
    entries = np.ravel(attrs.get(key, [])).tolist()
    try:
        return [float(v) if isinstance(v, str | bytes) else v + 0 for v in entries if v is not None]
    except (ValueError, TypeError):
        raise ValueError(
            f"The attribute {key} must be a number, but it is {attrs[key]!r}. Correct it."
        ) from None
