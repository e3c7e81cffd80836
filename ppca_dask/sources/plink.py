"""Open PLINK's filesets as labelled dosages."""

import re

import numpy as np
import xarray as xr

from ppca_dask.engine.stored import lazy
from ppca_dask.sources.bed import BedReader
from ppca_dask.sources.cf.variables import Wanted, choose
from ppca_dask.sources.cohorts import Cohort, merged
from ppca_dask.sources.pgen import PgenReader
from ppca_dask.sources.plink_tables import read_samples, read_variants
from ppca_dask.storage.locations import Location, locate
from ppca_dask.storage.reader import Reader, Selection

_MEMBER = re.compile(r"\.(bed|bim|fam|pgen|pvar(?:\.zst)?|psam)(?=$|\?[^/]*$)", re.I)
# For the calls, the samples and the variants. A .pgen may also go with PLINK 1's tables.
_PLINK_1 = ("bed", "pgen"), ("fam",), ("bim",)
_PLINK_2 = ("pgen",), ("psam", "fam"), ("pvar", "pvar.zst", "bim")


def open_plink(files: list[Location], wanted: Wanted, name: str) -> xr.Dataset:
    """Open dosages (samples, variants) from any member of each fileset."""
    choose(wanted, ["dosage"], name, ["dosage"])
    if (paths := [file.path for file in files]) == sorted(paths):  # As a pattern gives them.
        files = sorted(files, key=lambda file: _numerically(file.path))
    filesets = {members[0].path: members for members in map(_fileset, files)}
    cohort = merged([_cohort(*members) for members in filesets.values()])
    coords = {
        "samples": cohort.samples["sample_id"].to_numpy(object),
        **{key: ("samples", labels.to_numpy(object)) for key, labels in cohort.samples.items()},
        **{key: ("variants", labels.to_numpy()) for key, labels in cohort.variants.items()},
    }
    dosage = xr.Variable(("samples", "variants"), lazy(cohort.reader), {"ploidy": 2})
    return xr.Dataset({"dosage": dosage}, coords)


def _numerically(path: str) -> list[str]:
    """A key by which chr2 comes before chr10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", path)]


def _fileset(file: Location) -> list[Location]:
    if not (member := _MEMBER.search(file.name if file.is_local else file.path)):
        raise ValueError(
            f"{file.name} is not named as PLINK's files are. Give a .bed with its .bim and .fam "
            "beside it, or a .pgen with its .pvar and .psam."
        )
    given, members = member[1], []
    for suffixes in _PLINK_2 if given[0] in "pP" else _PLINK_1:
        if given.lower() in suffixes:
            members.append(file)
            continue
        places = [_beside(file, s.upper() if given.isupper() else s) for s in suffixes]
        if not (found := next((p for p in places if p.fs.exists(p.path)), None)):
            raise FileNotFoundError(
                f"{file.name} needs {places[0].name} beside it: PLINK's files come in threes."
            )
        members.append(found)
    return members


def _beside(file: Location, suffix: str) -> Location:
    name = _MEMBER.sub(f".{suffix}", file.name)
    # Beside a link, and not beside what it leads to.
    if file.is_local:
        return locate(name)
    return Location(file.fs, _MEMBER.sub(f".{suffix}", file.path), name)


def _cohort(calls: Location, people: Location, sites: Location) -> Cohort:
    samples, variants = read_samples(people), read_variants(sites)
    shape, tables = (len(samples), len(variants)), f"{people.name} and {sites.name}"
    magic = calls.fs.cat_file(calls.path, start=0, end=3)
    reader: Reader
    if magic == b"\x6c\x1b\x01":
        reader = BedReader(calls, shape, tables)
    elif magic == b"\x6c\x1b\x00":
        raise ValueError(
            f"{calls.name} is stored sample by sample, as PLINK did before 1.0. Rewrite it with "
            "`plink --make-bed`."
        )
    elif magic[:2] == b"\x6c\x1b":
        reader = PgenReader(calls, shape, tables, variants["variant_alt"].str.count(",").values + 1)
    else:
        raise ValueError(f"{calls.name} does not begin as PLINK's genotypes do. Copy it again.")
    # A negative position tells PLINK to leave the variant out.
    if len(kept := np.flatnonzero(variants["variant_position"] >= 0)) < len(variants):
        reader, variants = Selection(reader, [range(shape[0]), kept]), variants.iloc[kept]
    return Cohort(calls.name, reader, samples, variants)
