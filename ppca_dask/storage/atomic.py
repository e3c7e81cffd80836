"""Make a local file or folder appear all at once, so that a failed write costs nothing."""

import errno
import os
import re
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

import psutil

from ppca_dask.storage.locations import PathLike, local_path
from ppca_dask.storage.targets import beside, check_file, displaced

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_DRAFT = re.compile(r"\.partial-(?P<pid>\d{1,7})-[0-9a-f]{6}-(?P<name>.+)", re.DOTALL)


@contextmanager
def atomic_file(
    path: PathLike, *, overwrite: bool = False, inputs: Sequence[Any] = ()
) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which becomes `path` if all goes well."""
    check_file(path, overwrite=overwrite, inputs=inputs)
    with _drafting(path, folder=False) as draft:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        check_file(path, overwrite=overwrite, inputs=inputs)
        draft.replace(local_path(path).resolve())


@contextmanager
def atomic_folder(path: PathLike) -> Iterator[Path]:
    """Yield an empty folder, which replaces whatever is at `path` if all goes well."""
    target = local_path(path).resolve()
    old, new = beside(target, "old"), beside(target, "new")

    def settle() -> None:
        """Undo an exchange that was cut short, and remove what any exchange has left."""
        if displaced(target):
            old.rename(target)
        for unwanted in filter(Path.exists, (old, new)):
            _discard(unwanted, path)

    settle()
    with _drafting(path, folder=True) as draft:
        yield draft
        try:
            draft.rename(new)
            if target.exists():
                target.rename(old)
            new.rename(target)
        finally:
            settle()


@contextmanager
def _drafting(path: PathLike, folder: bool) -> Iterator[Path]:
    """Yield an empty file or folder beside `path`, which is removed unless it is renamed."""
    target = local_path(path).resolve()
    draft = _new_draft(path)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned_drafts(path)
        draft.mkdir() if folder else draft.touch()
        if target.exists():  # what was private stays so
            draft.chmod(target.stat().st_mode | stat.S_IRUSR | stat.S_IWUSR)
        yield draft
    except OSError as error:
        # One with a cause is this function's own, from a write within the write.
        if error.errno not in _NO_ROOM or error.__cause__:
            raise
        raise OSError(
            error.errno,
            f"Cannot write {os.fspath(path)}: {error.strerror}. Nothing was replaced. "
            "Free some space, or choose another path.",
        ) from error
    finally:
        _discard(draft, path)


def _new_draft(path: PathLike) -> Path:
    # The name comes last, because libraries choose the format and the compression by the suffix.
    name = f".partial-{os.getpid()}-{uuid4().hex[:6]}-{local_path(path).name}"
    return local_path(path).resolve().with_name(name)


def _remove_abandoned_drafts(path: PathLike) -> None:
    """A process that is killed while it writes leaves its draft behind."""
    given = local_path(path)
    for draft in given.resolve().parent.glob(".partial-*"):
        if (match := _DRAFT.fullmatch(draft.name)) and match["name"] == given.name:
            with suppress(OSError, psutil.Error):
                pid, written = int(match["pid"]), draft.lstat().st_mtime
                if not psutil.pid_exists(pid) or psutil.Process(pid).create_time() > written:
                    _discard(draft, path)


def _discard(unwanted: Path, path: PathLike) -> None:
    # Renamed first, so that what is half removed is never read, added to or published.
    with suppress(OSError):
        unwanted = unwanted.rename(_new_draft(path))
        shutil.rmtree(unwanted) if unwanted.is_dir() else unwanted.unlink()
