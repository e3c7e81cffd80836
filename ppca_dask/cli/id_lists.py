"""Lists of people, as PLINK's --keep and --remove take them, and of their groups."""

import re

import pandas as pd
import xarray as xr

from ppca_dask.sources.tables.dialect import rows_of, separator_of
from ppca_dask.sources.tables.table import names_rows

_FIELD = re.compile(r'[^\s,;"]+')
_NO_FAMILY = "0"


def people(coordinate: xr.DataArray, lines: list[str]) -> tuple[pd.Index, pd.Index]:
    """The labels of the samples and of the lines: with family IDs, if both sides have them.

    A line is a label, or FID, IID and any other fields, unless a header says otherwise.
    """
    labels = pd.Index(coordinate.values.astype(str))
    rows = [[line] if line in labels else _FIELD.findall(line) for line in lines]
    rows = list(filter(None, rows))
    header = [field.removeprefix("#").upper() for row in rows[:1] for field in row]
    if "IID" in header:
        del rows[0]
    else:
        header = ["FID", "IID"] if rows and min(map(len, rows)) > 1 else ["IID"]
    person = header.index("IID")
    if any(len(row) <= person or (len(header) == 1 < len(row)) for row in rows):
        raise ValueError("the lines of the file differ in their fields: each needs FID and IID")
    ids = pd.Index([row[person] for row in rows])
    if header[0] != "FID" or "family_id" not in coordinate.coords:
        return labels, ids
    ours, theirs = pd.Index(coordinate["family_id"].values), pd.Index([row[0] for row in rows])
    if (ours == _NO_FAMILY).all() or (theirs == _NO_FAMILY).all():
        return labels, ids
    return ours + " " + labels, theirs + " " + ids


def groups(lines: list[str]) -> pd.Series:
    """Each sample's group, from lines of ID and group, or of FID, IID and group."""
    text = "\n".join(lines)
    table = pd.DataFrame(rows_of(text, separator_of(text)), dtype=object)
    header = table.iloc[0].fillna("").str.strip().tolist()
    is_named = names_rows(header[0], 0)
    ids = 1 + (header[0].upper().endswith("FID") if is_named else len(header) > 2)
    if len(header) <= ids:
        raise ValueError("--color needs a file with an ID and a group on each line.")
    found = table[int(is_named) :].set_index(list(range(ids)))[ids]
    return found.rename(header[ids] if is_named else None)
