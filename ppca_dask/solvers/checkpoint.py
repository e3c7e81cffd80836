"""An iterative solver's state in one file of plain arrays, replaced atomically."""

import hashlib
import json
import os
import time
import zipfile
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, TypeVar, get_args, get_type_hints

import numpy as np

from ppca_dask.engine.stream import Stream
from ppca_dask.solvers.request import Request
from ppca_dask.storage.atomic import atomic_file
from ppca_dask.storage.locations import is_url, local_path

T = TypeVar("T")

_FORMAT = "ppca-dask checkpoint 3"
_REST = 4  # times as long as a save took, before the next: iterations may be quicker than saves


class Checkpoint:
    """Does nothing if it has no path."""

    def __init__(self, path: str | os.PathLike[str] | None, request: Request) -> None:
        self._path = None if path is None else _local(path)
        self._identity: dict[str, Any] = {} if path is None else _parameters(request)
        self._saved: dict[str, np.ndarray] = {}
        self._next_save = 0.0
        self._found: tuple[int, ...] | None = None
        if self._path is None:
            return
        self._found = _stamp(self._path)
        if self._found:
            self._saved = _read(self._path)
            self._compare()
        elif not self._path.parent.is_dir():
            raise FileNotFoundError(
                f"The folder for the checkpoint {self._path} does not exist. Create it first."
            )

    def verify(self, stream: Stream) -> None:
        """Read the data once, to tie the checkpoint to every value in it."""
        if self._path is not None and "data" not in self._identity:
            self._identity["shape"] = list(stream.matrix.shape)
            self._compare()
            self._identity["data"] = stream.checksum()
            self._compare()

    @property
    def stage(self) -> str | None:
        """That of the saved state, while it waits to be resumed."""
        return str(self._saved.get("state.stage", "")) if self._saved else None

    def resume(self, kind: type[T], stage: str = "") -> T | None:
        """The saved state if it is of this kind and stage. It is given out only once."""
        if (str(self._saved.get("kind")), self.stage) != (kind.__name__, stage):
            return None
        saved, self._saved = self._saved, {}
        return _restore(kind, saved, "state")

    def forget(self) -> None:
        """Stop waiting for the saved stage, which this run has not come to."""
        self._saved = {}

    def close(self) -> None:
        """Keep what was last saved. What follows rests on unfinished work, and is not worth it."""
        self._next_save = np.inf

    def save(self, state: Any) -> None:
        started = time.monotonic()
        # On the way back to a saved stage, earlier ones are repeated.
        if self._path is None or started < self._next_save or self.stage:
            return
        header = {"format": _FORMAT, "identity": json.dumps(self._identity)}
        arrays = {**header, "kind": type(state).__name__, **_flatten(state, "state")}
        with atomic_file(self._path, overwrite=True) as draft:
            with draft.open("wb") as file:
                np.savez(file, **arrays)
            if _stamp(self._path) not in (self._found, None):
                raise FileExistsError(
                    f"Something else has written {self._path} since this fit began. It has "
                    "been left as it is: give each fit a checkpoint path of its own."
                )
        self._found = _stamp(self._path)
        ended = time.monotonic()
        self._next_save = ended + _REST * (ended - started)

    def _compare(self) -> None:
        theirs = json.loads(str(self._saved.get("identity", "{}")))
        differing = [k for k, mine in self._identity.items() if theirs.get(k, mine) != mine]
        if differing:
            raise ValueError(
                f"The checkpoint {self._path} belongs to another fit: it differs in "
                f"{', '.join(differing)}. Delete it to start again, or give another path."
            )


def _local(path: str | os.PathLike[str]) -> Path:
    if is_url(path):
        # Only the protocol is quoted: the rest may hold credentials.
        raise ValueError(
            f"checkpoint is a {os.fspath(path).split(':')[0]}:// URL, but must be the path of a "
            "file on this machine. Only the client reads and writes it."
        )
    return local_path(path)


def _stamp(path: Path) -> tuple[int, ...] | None:
    """Changes when the file is written or replaced. None if there is nothing, not even a link."""
    if not os.path.lexists(path):
        return None
    status = path.lstat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _parameters(request: Request) -> dict[str, Any]:
    return {
        "model": type(request.noise).__name__,
        "n_components": repr(request.rank),
        "solver": request.solver,
        "weights": hashlib.sha256(request.scaling.weights.tobytes()).hexdigest(),
        "scale": [request.scaling.scale, request.scaling.ploidy],
        "prior": request.prior,
        "tol": request.tol,
        "random_state": request.seed,
    }


def _read(path: Path) -> dict[str, np.ndarray]:
    try:
        # Not `np.load`, which would read the whole of an array that is not an archive.
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            if str(archive["format"]) == _FORMAT:
                return dict(archive)
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile):
        pass
    raise ValueError(
        f"{path} exists, but is not a whole checkpoint of this version of ppca-dask. "
        "It has been left as it is: give another path."
    )


def _flatten(value: Any, name: str) -> dict[str, Any]:
    if not is_dataclass(value):
        return {} if value is None else {name: value}
    parts = (_flatten(getattr(value, f.name), f"{name}.{f.name}") for f in fields(value))
    return {key: array for part in parts for key, array in part.items()}


def _restore(kind: Any, saved: dict[str, np.ndarray], name: str) -> Any:
    """The inverse of `_flatten`. The types come from the annotations, never from the file."""
    if name in saved:
        return saved[name] if saved[name].ndim else saved[name].item()
    if not any(key.startswith(f"{name}.") for key in saved):
        return None
    kind = next(option for option in (kind, *get_args(kind)) if is_dataclass(option))
    hints = get_type_hints(kind)
    return kind(**{key: _restore(hint, saved, f"{name}.{key}") for key, hint in hints.items()})
