"""Paths and URLs, as places on a file system."""

import glob
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from ppca_dask.storage.redaction import redact

PathLike = str | os.PathLike[str]
StorageOptions = Mapping[str, Any] | None

# Each read of a remote file begins with its header, after which s3fs would fetch 50 MiB.
_READ_AHEAD = 5 * 2**20


@dataclass(frozen=True, repr=False)
class Location:
    """An absolute path on a file system, and a name for it that is safe to show."""

    fs: fsspec.AbstractFileSystem
    path: str
    name: str

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    def open(self) -> Any:
        """A binary stream that can seek."""
        if self.is_local:
            return open(self.path, "rb")
        return self.fs.open(self.path, block_size=_READ_AHEAD)

    def __truediv__(self, key: str) -> str:
        return f"{self.path}/{key}"

    def __repr__(self) -> str:
        return f"Location({self.name!r})"


def is_url(path: PathLike) -> bool:
    text = os.fspath(path)
    return "://" in text and not text.startswith(("file://", "local://"))


def is_web(path: str) -> bool:
    return path.startswith(("http://", "https://"))


def suffix_of(path: PathLike) -> str:
    """What chooses an output's format."""
    return PurePosixPath(redact(path)).suffix.lower()


def local_path(path: PathLike) -> Path:
    """The absolute form of a local path or file URL."""
    text = os.fspath(path)
    if mangled := re.match(r"([a-z][a-z\d+]+):/(?!/)", text):
        # Only the protocol is quoted: the rest may hold credentials.
        raise ValueError(
            f"The path begins with {mangled[0]!r}, like a URL that has lost a slash. Give a "
            f"URL as text that begins with {mangled[1]}://, and not as a pathlib.Path."
        )
    return Path(text.split("://")[-1]).expanduser().absolute()


def locate(path: PathLike, storage_options: StorageOptions = None) -> Location:
    """Find the file system of a path or URL, without touching it."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"Expected a path or a URL, but received a {type(path).__name__}.")
    if not os.fspath(path):
        raise ValueError("The path is empty. Give the name of a file or a store.")
    if not is_url(path):
        # Links are followed, so that a place has one path however it is spelt.
        return Location(LocalFileSystem(), local_path(path).resolve().as_posix(), os.fspath(path))
    name = redact(path)
    with hiding_credentials(name, storage_options):
        fs, inner = fsspec.url_to_fs(os.fspath(path), **fsspec_options(storage_options))
    return Location(fs, inner.rstrip("/"), name)


def fsspec_options(storage_options: StorageOptions) -> dict[str, Any]:
    # Cached listings would hide what other processes have written since.
    options = {"use_listings_cache": False, **(storage_options or {})}
    options.pop("forbidden_is_absent", None)  # Ours, for reading Zarr.
    return options


def matching_files(place: Location) -> list[Location] | None:
    """The files that a pattern matches, in order; None if the path is no pattern.

    Whatever exists under the name given is meant literally, so a pattern starts below the deepest
    folder that exists.
    """
    parts = place.path.split("/")
    wild = [i for i, part in enumerate(parts) if glob.escape(part) != part]
    first = next((i for i in wild if not place.fs.exists("/".join(parts[: i + 1]))), None)
    if first is None:
        return None
    found = place.fs.glob("/".join([*map(glob.escape, parts[:first]), *parts[first:]]), detail=True)
    return [
        Location(place.fs, file, file if place.is_local else place.fs.unstrip_protocol(file))
        for file in sorted(found)
        if found[file]["type"] != "directory"
    ]


@contextmanager
def hiding_credentials(name: str, storage_options: StorageOptions) -> Iterator[None]:
    """Make failures of a remote file system name the place, and never quote credentials."""
    try:
        yield
    except Exception as error:
        if "://" not in name:
            raise
        message = redact(error, storage_options)
        plain = type(error).__module__ == "builtins"
        kind: type[Exception] = OSError
        if plain and not isinstance(error, UnicodeError):
            kind = type(error)
        if isinstance(error, ImportError) and name not in message:
            message = (
                f"Cannot reach {name}: {message}. For S3, run `pip install 'ppca-dask[s3]'`; "
                "other protocols need their own fsspec package."
            )
        elif plain and name in str(error) and message != name:
            # Already one of this package's messages, in which a short key must not garble names.
            parts = redact(error).split(name)
            message = name.join(redact(part, storage_options) for part in parts)
        elif kind is OSError or issubclass(kind, OSError):
            message = (
                f"Cannot access {name} ({type(error).__name__}: {message}). "
                "Check the URL and storage_options."
            )
        # Not chained: the original message may quote credentials.
        raise kind(message).with_traceback(error.__traceback__) from None
