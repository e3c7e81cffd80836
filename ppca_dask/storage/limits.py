"""The largest arrays that the package accepts, so that absurd metadata is refused at once."""

from collections.abc import Sequence
from math import prod
from typing import Any

import psutil

from ppca_dask.text import format_size

MAX_AXIS_LENGTH = 10**10
MAX_ENTRIES = 10**15
MAX_CHUNKS = 10**7
"""In what a fit or a method is given, which may be a small part of a store."""
MAX_LISTED_CHUNKS = 3 * 10**7
"""Along the axes of a store, added up. Opening it lists their sizes."""
MAX_CHUNK_BYTES = 16 * 2**30
MAX_FEATURES = 2 * 10**8
MAX_LABELS = 2 * 10**8
"""The longest coordinate. Labels, unlike data, are held in memory."""
MAX_LABEL_BYTES = 16 * 2**30

_CHECK_METADATA = "Check that its metadata is not damaged"


def check_geometry(
    shape: Sequence[int], chunk_shape: Sequence[int], itemsize: int, what: str
) -> None:
    """Raise ValueError if the array called `what` is too large to read. Allocates nothing."""
    check_stored(shape, chunk_shape, itemsize, what)
    if (count := prod(_counts(shape, chunk_shape))) > MAX_CHUNKS:
        raise ValueError(
            f"{what} claims {count:,} chunks, but the limit is {MAX_CHUNKS:,}. "
            f"{_CHECK_METADATA}, select a part of it, or rewrite it with larger chunks."
        )


def check_stored(
    shape: Sequence[int], chunk_shape: Sequence[int], itemsize: int, what: str
) -> None:
    """Raise ValueError if the array called `what` is too large even to open."""
    shape, chunk_shape = tuple(map(int, shape)), tuple(map(int, chunk_shape))
    if max(shape, default=0) > MAX_AXIS_LENGTH or prod(shape) > MAX_ENTRIES:
        raise ValueError(
            f"{what} claims the shape {shape}, but the limits are {MAX_AXIS_LENGTH:,} along an "
            f"axis and {MAX_ENTRIES:,} entries in all. {_CHECK_METADATA}."
        )
    if any(length > 0 and step < 1 for length, step in zip(shape, chunk_shape, strict=True)):
        raise ValueError(
            f"{what} claims chunks of shape {chunk_shape}, which hold nothing. {_CHECK_METADATA}."
        )
    if (nbytes := prod(chunk_shape) * itemsize) > MAX_CHUNK_BYTES:
        raise ValueError(
            f"{what} claims chunks of shape {chunk_shape}, {format_size(nbytes)} each, but the "
            f"limit is {format_size(MAX_CHUNK_BYTES)}. {_CHECK_METADATA}, or rewrite it with "
            "smaller chunks."
        )
    check_listed(_counts(shape, chunk_shape), what)


def check_listed(counts: Sequence[int], what: str) -> None:
    """Raise ValueError if there are too many chunks along the axes to list."""
    if sum(counts) > MAX_LISTED_CHUNKS:
        raise ValueError(
            f"{what} claims {prod(counts):,} chunks, but the limit along all its axes together is "
            f"{MAX_LISTED_CHUNKS:,}. {_CHECK_METADATA}, or rewrite it with larger chunks."
        )


def _counts(shape: Sequence[int], chunk_shape: Sequence[int]) -> list[int]:
    axes = zip(map(int, shape), map(int, chunk_shape), strict=True)
    return [-(-length // step) for length, step in axes if length]


def check_labels(shape: Sequence[int], itemsize: int, what: str) -> None:
    """Raise ValueError if the labels called `what` are too many, or too long, to load."""
    if (count := prod(map(int, shape))) > MAX_LABELS:
        raise ValueError(
            f"{what} claims {count:,} labels, but the limit is {MAX_LABELS:,}. "
            f"{_CHECK_METADATA}, or store the data without these labels."
        )
    if count * itemsize > MAX_LABEL_BYTES:
        raise ValueError(
            f"{what} claims {format_size(count * itemsize)} of labels, but the limit is "
            f"{format_size(MAX_LABEL_BYTES)}. {_CHECK_METADATA}, or store the data without "
            "these labels."
        )


def check_loadable(nbytes: float, name: str) -> None:
    """Raise ValueError if what is to be read whole could not be held."""
    if nbytes > (memory := psutil.virtual_memory().total):
        raise ValueError(
            f"{name} claims to hold {format_size(nbytes)}, more than this machine's "
            f"{format_size(memory)} of memory. {_CHECK_METADATA}, or open it lazily with xarray."
        )


def require_real(dtype: Any, what: str) -> None:
    if getattr(dtype, "kind", None) not in tuple("biuf"):
        raise ValueError(
            f"{what} holds values of type {dtype}, but must hold real numbers. "
            "Convert it, or leave it out."
        )
