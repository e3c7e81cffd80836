"""The samples of a .fam or .psam file, and the variants of a .bim or .pvar file."""

import csv
import io
import re

import numpy as np
import pandas as pd

from ppca_dask.storage.locations import Location
from ppca_dask.storage.text import read_text

_SAMPLES = {"FID": "family_id", "IID": "sample_id"}
_VARIANTS = {
    "CHROM": "variant_contig",
    "POS": "variant_position",
    "ID": "variant_id",
    "REF": "variant_ref",
    "ALT": "variant_alt",
}
# The columns of a file without a header, by their number.
_FAM = {count: ["FID", "IID"] for count in (5, 6)}
_BIM = {5: ["CHROM", "ID", "POS", "ALT", "REF"], 6: ["CHROM", "ID", "CM", "POS", "ALT", "REF"]}
_COMMENTS = re.compile(r'(?:"?#(?!CHROM\b|[FI]ID\b).*\n|[ \t,;]*\n)*', re.I)
_HEADER = re.compile(r'^"?#|(^|[\s,;"])IID\b', re.I)


def read_samples(file: Location) -> pd.DataFrame:
    """`sample_id`, and `family_id` if the file has it."""
    table = _table(file, _SAMPLES, _FAM)
    if "IID" not in table:
        raise ValueError(f"{file.name} has no IID column. Its header must begin #FID IID, or #IID.")
    return table.rename(columns=_SAMPLES)


def read_variants(file: Location) -> pd.DataFrame:
    """As VCF Zarr names them. A .bim's first allele is ALT, and its second is REF."""
    table = _table(file, _VARIANTS, _BIM)
    if lacking := [name for name in _VARIANTS if name not in table]:
        raise ValueError(f"The header of {file.name} lacks {', '.join(lacking)}.")
    try:
        positions = table["POS"].to_numpy().astype(np.int64)
    except (ValueError, OverflowError):
        bad = table[~table["POS"].str.fullmatch(r"-?\d{1,18}")].iloc[0]
        raise ValueError(
            f"{file.name} gives {bad['POS']!r} as the position of {bad['ID']}, which must be a "
            "whole number with every digit. A spreadsheet may have changed it."
        ) from None
    return table.assign(POS=positions)[list(_VARIANTS)].rename(columns=_VARIANTS)


def _table(file: Location, wanted: dict[str, str], usual: dict[int, list[str]]) -> pd.DataFrame:
    """The wanted columns, as text."""
    text = read_text(file)
    text = text[_COMMENTS.match(text).end() :]  # type: ignore[union-attr]
    first = text[: (text.find("\n") + 1) or None].strip()
    headed = bool(_HEADER.search(first))
    separator = r"\s+" if len(first.split()) > 1 else ";" if ";" in first else ","
    if headed and "\t" in first:  # A cell may then be empty, or hold spaces.
        separator, text = "\t", re.sub(r" +(?=[\t\n])", "", text)
    names = [name.strip('"# ') for name in re.split(separator, first.upper())]
    # What follows a header's own columns, such as INFO, may be long and may hold anything.
    used = [at for at, name in enumerate(names) if name in wanted] if headed else None
    # To PLINK a quote is a character like any other. Those that a spreadsheet adds come in pairs.
    stray = '"' in text and any(line.count('"') % 2 for line in text.split("\n"))
    try:
        table = pd.read_csv(
            io.BytesIO(text.encode()),
            sep=separator,
            header=None,
            skiprows=int(headed),
            usecols=used,
            dtype=object,
            na_filter=False,
            skipinitialspace=True,
            quoting=csv.QUOTE_NONE if stray else csv.QUOTE_MINIMAL,
        )
    except ValueError as error:
        raise ValueError(
            f"Cannot read {file.name}: {str(error).strip()}. It needs a line for each sample or "
            "variant, with the same fields in each, and no spaces within them."
        ) from None
    # Spreadsheets save the empty cells below and beside a table.
    blank = table.to_numpy() == ""
    rows, columns = ~blank.all(axis=1), ~blank.all(axis=0)
    table, blank = table.loc[rows, columns], blank[np.ix_(rows, columns)]
    if not headed and not (names := usual.get(min(table.shape[1], 6), [])):
        raise ValueError(
            f"{file.name} has {table.shape[1]} column(s), but needs PLINK's six, or a header."
        )
    if blank.any():
        row = " ".join(table.to_numpy()[blank.any(axis=1)][0]).strip()
        raise ValueError(f"A line of {file.name} lacks a field: {row!r}. Check its neighbours too.")
    table = table.rename(columns=dict(enumerate(names))).reset_index(drop=True)
    return table[[name for name in table if name in wanted]]
