"""Make a store or a file appear all at once, so that a failed write leaves the old one or none."""

import errno
import json
import os
import shutil
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any
from uuid import uuid4

import xarray as xr

from ppca_dask.outputs.store_writing import put, write_chunks
from ppca_dask.storage.locations import Location, PathLike, local_path
from ppca_dask.storage.targets import (
    ARRAYS_ATTRIBUTE,
    ROOT_KEY,
    UNFINISHED_KEY,
    check_file,
    keys_below,
)

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def publish_locally(dataset: xr.Dataset, target: Location, check: Callable[[], None]) -> None:
    """Write beside the target and rename. `check` runs again just before anything is replaced."""
    stage, old = _beside(target, "partial"), _beside(target, "old")
    try:
        with _naming_a_full_disk(target.name):
            Path(stage.path).mkdir(parents=True)
            _keep_permissions(Path(target.path), Path(stage.path))
            _put_metadata(stage, write_chunks(dataset, stage))
        check()
        if Path(target.path).exists():
            Path(target.path).rename(old.path)
        Path(stage.path).rename(target.path)
    except BaseException:
        if Path(old.path).exists() and not Path(target.path).exists():
            Path(old.path).rename(target.path)
        shutil.rmtree(stage.path, ignore_errors=True)
        raise
    shutil.rmtree(old.path, ignore_errors=True)


def publish_remotely(dataset: xr.Dataset, target: Location, check: Callable[[], None]) -> None:
    """Write the root's metadata last, since object stores cannot rename.

    A store that is being replaced stays whole until the new chunks have all been computed.
    """
    fs = target.fs
    replacing = fs.exists(target / ROOT_KEY)
    stage = _beside(target, "partial") if replacing else target
    _clear(stage, dataset.attrs)
    try:
        metadata = write_chunks(dataset, stage)
        if replacing:
            check()
            _clear(target, dataset.attrs)
            keys = [key for key in keys_below(stage) if key != UNFINISHED_KEY]
            _copy(stage, target, keys)
    except BaseException:
        # The mark stays, so that what running tasks still write is known to be ours.
        with suppress(OSError):
            _remove(stage, keep=None if replacing else UNFINISHED_KEY)
        raise
    _put_metadata(target, metadata)
    fs.rm_file(target / UNFINISHED_KEY)
    if replacing:
        _remove(stage)


@contextmanager
def atomic_file(
    path: PathLike, *, overwrite: bool = False, inputs: Sequence[Any] = ()
) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which becomes `path` if all goes well."""
    check_file(path, overwrite=overwrite, inputs=inputs)
    file = local_path(path).resolve()
    file.parent.mkdir(parents=True, exist_ok=True)
    # Libraries choose the format and the compression by the suffix.
    temporary = file.with_name(f".partial-{uuid4().hex[:8]}-{local_path(path).name}")
    try:
        with _naming_a_full_disk(os.fspath(path)):
            temporary.touch()
            _keep_permissions(file, temporary)
            yield temporary
        check_file(path, overwrite=overwrite, inputs=inputs)
        temporary.replace(file)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def _naming_a_full_disk(name: str) -> Iterator[None]:
    """Say which output could not be written, which the system's own error does not."""
    try:
        yield
    except OSError as error:
        # One with a cause is this function's own, from a write within the write.
        if error.errno not in _NO_ROOM or error.__cause__:
            raise
        raise OSError(
            error.errno,
            f"Cannot write {name}: {error.strerror}. Nothing was replaced. "
            "Free some space, or choose another path.",
        ) from error


def _keep_permissions(old: Path, new: Path) -> None:
    """What was private stays so."""
    if old.exists():
        new.chmod(old.stat().st_mode | stat.S_IWUSR)


def _beside(target: Location, suffix: str) -> Location:
    path = PurePosixPath(target.path)
    return replace(target, path=str(path.with_name(f".{path.name}.{uuid4().hex[:8]}.{suffix}")))


def _put_metadata(place: Location, metadata: Mapping[str, bytes]) -> None:
    for key in sorted(metadata, key=lambda key: key == ROOT_KEY):
        put(place, key, metadata[key])


def _clear(place: Location, attrs: Mapping[str, Any]) -> None:
    """Empty a place, leaving a mark by which a later write knows that it may do the same."""
    keys = keys_below(place)
    arrays = sorted({*attrs[ARRAYS_ATTRIBUTE], *(key.split("/")[0] for key in keys)})
    mark = {"attributes": {**attrs, ARRAYS_ATTRIBUTE: arrays}}
    put(place, UNFINISHED_KEY, json.dumps(mark).encode())
    # Metadata goes first, so that nothing opens once it has begun to lose chunks.
    for key in sorted((key for key in keys if key.endswith(ROOT_KEY)), key=len):
        place.fs.rm_file(place / key)
    _remove(place, keep=UNFINISHED_KEY)


def _remove(place: Location, keep: str | None = None) -> None:
    if files := [place / key for key in keys_below(place) if key != keep]:
        place.fs.rm(files)


def _copy(source: Location, target: Location, keys: list[str]) -> None:
    if keys:
        source.fs.copy([source / key for key in keys], [target / key for key in keys])
