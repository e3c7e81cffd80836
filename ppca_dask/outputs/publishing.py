"""Make a store appear all at once, so that a failed write leaves the old one or none."""

import json
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any
from uuid import uuid4

import xarray as xr

from ppca_dask.outputs.store_writing import put, write_chunks
from ppca_dask.storage.atomic import drafting
from ppca_dask.storage.locations import Location
from ppca_dask.storage.targets import (
    ARRAYS_ATTRIBUTE,
    ROOT_KEY,
    UNFINISHED_KEY,
    keys_below,
)


def publish_locally(dataset: xr.Dataset, target: Location, check: Callable[[], None]) -> None:
    """Write beside the target and rename. `check` runs again just before anything is replaced."""
    old = _beside(target, "old")
    with drafting(target.name, folder=True) as draft:
        stage = replace(target, path=draft.as_posix())
        _put_metadata(stage, write_chunks(dataset, stage))
        check()
        try:
            if Path(target.path).exists():
                Path(target.path).rename(old.path)
            draft.rename(target.path)
        except BaseException:
            if Path(old.path).exists() and not Path(target.path).exists():
                Path(old.path).rename(target.path)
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
