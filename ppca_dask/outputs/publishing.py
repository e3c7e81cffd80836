"""Replace a store so that, wherever the write stops, one whole copy is left for `load` to find."""

import json
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from uuid import uuid4

import xarray as xr

from ppca_dask.outputs.store_writing import put, write_chunks
from ppca_dask.storage.atomic import atomic_folder
from ppca_dask.storage.locations import Location
from ppca_dask.storage.requests import at_once
from ppca_dask.storage.targets import (
    ARRAYS_ATTRIBUTE,
    KIND_ATTRIBUTE,
    ROOT_KEY,
    SPARE_ATTRIBUTE,
    SPARE_PREFIX,
    UNFINISHED_KEY,
    keys_below,
    whole_copy,
)


def publish_locally(dataset: xr.Dataset, target: Location, check: Callable[[], None]) -> None:
    """Write beside the target and rename. `check` runs again just before anything is replaced."""
    with atomic_folder(target.name) as draft:
        stage = replace(target, path=draft.as_posix())
        metadata, _ = write_chunks(dataset, stage)
        _put_metadata(stage, metadata)
        check()


def publish_remotely(dataset: xr.Dataset, target: Location, check: Callable[[], None]) -> None:
    """Object stores cannot rename, so a store exists once its root's metadata does.

    To replace one, a whole spare is written below it. Until the spare has been copied into place,
    a mark leads `load` to it.
    """
    earlier = [key for key in keys_below(target) if key != UNFINISHED_KEY]
    spares = [key for key in earlier if key.startswith(SPARE_PREFIX)]
    # The mark lists what is ours, so that a later write knows that it may clear the place.
    arrays = sorted({*dataset.attrs[ARRAYS_ATTRIBUTE], *(key.split("/")[0] for key in earlier)})
    mark = {KIND_ATTRIBUTE: dataset.attrs[KIND_ATTRIBUTE], ARRAYS_ATTRIBUTE: arrays}
    if whole_copy(target) is None:
        put(target, UNFINISHED_KEY, json.dumps({"attributes": mark}).encode())
        _remove(target, earlier)
        _write(dataset, target, lambda: None)
    else:
        mark[SPARE_ATTRIBUTE] = name = SPARE_PREFIX + uuid4().hex[:8]
        spare = replace(target, path=target / name)
        metadata, chunks = _write(dataset, spare, check)
        put(target, UNFINISHED_KEY, json.dumps({"attributes": mark}).encode())
        _remove(target, {*earlier} - {*spares})
        at_once(lambda key: target.fs.cp_file(spare / key, target / key), chunks)
        _put_metadata(target, metadata)
        _remove(target, [*spares, *(f"{name}/{key}" for key in (*metadata, *chunks))])
    target.fs.rm_file(target / UNFINISHED_KEY)


def _write(
    dataset: xr.Dataset, place: Location, check: Callable[[], None]
) -> tuple[dict[str, bytes], list[str]]:
    """Write a whole store or, failing that, take it away. Return its metadata and chunks' keys."""

    def written() -> list[str]:
        return [key for key in keys_below(place) if key != UNFINISHED_KEY]

    try:
        metadata, expected = write_chunks(dataset, place)
        if len(chunks := written()) != expected:
            raise OSError(
                f"{place.name} has {len(chunks):,} chunks where {expected:,} were written. Check "
                "that every worker reaches the same store, and that nothing else is writing it."
            )
        _put_metadata(place, metadata)
        check()
    except BaseException:
        with suppress(OSError):
            _remove(place, written())
        raise
    return metadata, chunks


def _put_metadata(place: Location, metadata: Mapping[str, bytes]) -> None:
    at_once(lambda key: put(place, key, metadata[key]), metadata.keys() - {ROOT_KEY})
    put(place, ROOT_KEY, metadata[ROOT_KEY])


def _remove(place: Location, keys: Collection[str]) -> None:
    """Metadata goes first, from the root down, so that nothing opens once it has lost a part."""
    chunks = {key for key in keys if not key.endswith(ROOT_KEY)}
    roots = {key for key in keys if _is_root(key)}
    # One key to a call, because fsspec takes the keys of a list for patterns.
    for batch in roots, {*keys} - roots - chunks, chunks:
        at_once(lambda key: place.fs.rm_file(place / key), batch)


def _is_root(key: str) -> bool:
    return (key.partition("/")[2] if key.startswith(SPARE_PREFIX) else key) == ROOT_KEY
