"""The formats that `open_data` knows. To add one, write its module and name it in a table here.

Functions are named as text, so that a format's module is imported only when it is used.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

import xarray as xr

from ppca_dask.storage.locations import Location, is_web

Opened = xr.Dataset | list[xr.Dataset]
"""What an opener returns: several Datasets only if the variables' labels differ."""


@dataclass(frozen=True)
class FileFormat:
    """A file is known by how it begins, or failing that by its name."""

    what: str
    begins: bytes = b""
    """A regular expression for its first bytes."""
    suffixes: str = ""
    """A regular expression for the end of its name, after a dot."""
    opener: str | None = None
    """`module:function`, which takes (files, wanted, name) and returns a lazy `Opened`."""
    advice: str = ""
    """What to do instead, if it has no opener."""


_HDF5 = rb"(.{512}|.{1024}|.{2048})?\x89HDF"
_GZIP = rb"\x1f\x8b"

FILE_FORMATS = (
    FileFormat(
        "NetCDF",
        rb"CDF[\x01\x02\x05]|\x0e\x03\x13\x01|" + _HDF5,
        "nc4?|cdf|netcdf|he5|hdf",
        opener="netcdf:open_netcdf",
    ),
    FileFormat("HDF5", _HDF5, "h(df)?5", opener="h5ad:open_hdf5"),
    FileFormat("an AnnData HDF5 file", _HDF5, "h5ad", opener="h5ad:open_h5ad"),
    FileFormat(
        "GRIB",
        rb".{0,128}GRIB...[\x01\x02]",
        "gri?b[12]?",
        opener="grib:open_grib",
    ),
    FileFormat(
        "a PLINK file", rb"\x6c\x1b", r"bed|bim|fam|pgen|pvar(\.zst)?|psam", "plink:open_plink"
    ),
    FileFormat("compressed", _GZIP + rb"|BZh|\x28\xb5\x2f\xfd", advice="Unpack it first."),
    FileFormat(
        "VCF",
        b"##fileformat=VCF|BCF|" + _GZIP,
        r"vcf(\.b?gz)?|bcf",
        advice="Convert it with `plink2 --vcf FILE --make-pgen`, or bio2zarr's `vcf2zarr convert`.",
    ),
    FileFormat("Parquet", b"PAR1\x15", "parquet|pq", "tables.parquet:open_parquet"),
    FileFormat("a table in text", _GZIP, r"(csv|tsv|txt)(\.gz)?", "tables.text:open_text"),
    FileFormat("a NumPy file", rb"\x93NUMPY", advice="Pass numpy.load(path, mmap_mode='r')."),
    FileFormat(
        "a pickle",
        rb"\x80[\x02-\x05]",
        "pkl|pickle|joblib",
        advice="Pickles are never run. Load it yourself and pass the array.",
    ),
    FileFormat("empty", rb"\Z", advice="Copy or download it again."),
    FileFormat(
        "a web page or a server's error message, not data",
        rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|!--|html|head|body|\?xml|error)",
        advice="Check the address and any login, and download it again.",
    ),
    FileFormat("a Git LFS pointer", b"version https://git-lfs", advice="Run `git lfs pull`."),
    FileFormat(
        "JSON",
        rb"\s*\{",
        advice="For Zarr, give the store's folder; for Kerchunk's references, open 'reference://' "
        "with storage_options={'fo': path}. If it is a server's error message, download it again.",
    ),
    FileFormat(
        "a zip file", rb"PK\x03\x04", advice="Unpack it, or if it holds Zarr, name it *.zip."
    ),
    FileFormat("an Excel workbook", rb"PK\x03\x04|\xd0\xcf", "xlsx?", advice="Save it as CSV."),
)
"""Of several that a file begins like, the one that it is named like is taken, or the first."""

_UNKNOWN = FileFormat(
    "in no known format",
    advice="Give a Zarr store, or a NetCDF, GRIB, PLINK, .h5ad, .csv, .tsv or Parquet file.",
)

GROUP_FORMATS = (
    ("anndata_zarr:is_anndata", "anndata_zarr:open_anndata"),
    ("vcf:is_vcf", "vcf:open_vcf"),
)
"""Conventions for a Zarr group: a test of (group), and an opener of (group, wanted, name)."""


def function(name: str) -> Callable[..., Any]:
    """The function that a table names, from its module in this folder."""
    return resolve_name(f"{__package__}.{name}")


def format_of(file: Location) -> FileFormat:
    with file.fs.open(file.path, cache_type="none") as stream:
        head = stream.read(2056)
    by_bytes = [form for form in FILE_FORMATS if form.begins and re.match(form.begins, head, re.S)]
    by_name = named_like(file)
    by_both = [form for form in by_bytes if form in by_name]
    return (by_both or by_bytes or by_name or [_UNKNOWN])[0]


def named_like(file: Location) -> list[FileFormat]:
    end = "($|[?&])" if is_web(file.path) else "$"
    return [
        form
        for form in FILE_FORMATS
        if form.suffixes and re.search(rf"\.({form.suffixes}){end}", file.path, re.I)
    ]
