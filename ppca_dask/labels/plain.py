"""Labels of any type, as the few types that can be stored and compared."""

import numpy as np
import pandas as pd


def plain_labels(values: np.ndarray) -> np.ndarray:
    """Text as Python strings, which are stored with variable length; dates as they are."""
    if values.dtype.kind in "biufcmM":
        return values
    if values.dtype.kind == "S":
        values = np.char.decode(values, "utf-8", "replace")
    values = values.astype(object)
    flat = values.reshape(-1)
    kind = pd.api.types.infer_dtype(flat, skipna=False)
    if kind == "string" or (flat.size and hasattr(flat[0], "calendar")):
        return values
    if kind == "bytes":
        return plain_labels(values.astype("S"))
    if kind in ("integer", "floating", "mixed-integer-float", "boolean"):
        return np.array(values.tolist())
    if kind == "datetime":
        return pd.to_datetime(flat, utc=True).tz_localize(None).to_numpy().reshape(values.shape)
    text = np.array([str(label) for label in flat], dtype=object)
    text[pd.isna(flat)] = ""
    # With no element to look at, xarray would take an array of objects for numbers.
    return text.reshape(values.shape) if text.size else values.astype(np.dtypes.StringDType())
