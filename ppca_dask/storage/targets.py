"""Decide whether an output may be written, so that no write destroys anything else."""

import json
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from ppca_dask.storage.locations import (
    Location,
    PathLike,
    StorageOptions,
    hiding_credentials,
    is_url,
    local_path,
    locate,
    matching_files,
    suffix_of,
)
from ppca_dask.storage.redaction import redact

KINDS = ("model", "scores", "imputed", "demo")
KIND_ATTRIBUTE = "ppca_dask_kind"
ARRAYS_ATTRIBUTE = "ppca_dask_arrays"
ROOT_KEY = "zarr.json"
UNFINISHED_KEY = ".ppca-dask-unfinished"
"""Marks a write in progress on an object store, and lists what belongs to it."""
SPARE_PREFIX = ".ppca-dask-spare-"
SPARE_ATTRIBUTE = "ppca_dask_spare"
"""In the mark, the folder of a whole copy that stands in for a store while it is replaced."""

_OWN_KEY = re.compile(r"([^/]+)/(zarr\.json|c(/\d+)*)")
_LONGEST_NAME = 230  # a file system allows 255, and the name that is written first is longer
_PLINK_SUFFIXES = (".bed", ".bim", ".fam", ".pgen", ".pvar", ".psam")
_FILE_SUFFIX = re.compile(
    r"\.(h5(ad)?|hdf5?|cdf|netcdf|gri?b[12]?|tiff?|[ct]sv|txt|parquet|pq|feather|xlsx?|json|np[yz]"
    r"|pkl|pickle|joblib|mat|rds|bed|pgen|vcf|eigenvec|png|jpe?g|pdf|svg|zip|tar|gz)"
)


def check_output(
    path: PathLike,
    kind: str,
    *,
    overwrite: bool = False,
    storage_options: StorageOptions = None,
    inputs: Iterable[Any] = (),
) -> None:
    """Raise unless a store of this kind may be written at `path`.

    `inputs` are the paths, globs or URLs being read; None among them is ignored.
    """
    if kind not in KINDS:
        raise ValueError(f"kind must be one of {KINDS}, but received {kind!r}.")
    target = locate(path, storage_options)
    _refuse_inputs(path, inputs)
    with hiding_credentials(target.name, storage_options):
        if target.is_local:
            _check_folder(Path(target.path), target.name)
            if Path(target.path) == Path.cwd():
                raise FileExistsError(
                    f"{target.name} is the working directory, so it is never replaced. "
                    f"Give the {kind} store a name of its own, such as {kind}.zarr."
                )
        if is_file(target):
            raise FileExistsError(
                f"{target.name} is a file, not a {kind} store, so it is never replaced. "
                "Choose another path."
            )
        if (whole := whole_copy(target)) or names_in(target):
            _check_replaceable(target, whole, kind, overwrite)
    if _FILE_SUFFIX.fullmatch(suffix := suffix_of(path)):
        raise ValueError(
            f"{target.name} would be a Zarr store, not a {suffix} file. End its name in .zarr."
        )


def check_file(path: PathLike, *, overwrite: bool = False, inputs: Iterable[Any] = ()) -> None:
    """Raise unless a local file may be written at `path`."""
    if is_url(path):
        raise ValueError(
            f"Tables and figures are written to local files, but received {redact(path)}. "
            "Give a local path."
        )
    target = locate(path)
    file = Path(target.path)
    _refuse_inputs(path, inputs)
    _check_folder(file, target.name)
    if file.exists() and not file.is_file():
        raise FileExistsError(
            f"{target.name} is a directory or a device, so it is never replaced. "
            "Give the name of a file."
        )
    if file.exists() and not overwrite:
        raise _exists(target)


def check_object(target: Location, overwrite: bool, inputs: Iterable[Any]) -> None:
    """Raise unless a file may be written at a URL."""
    _refuse_inputs(target.name, inputs)
    if is_file(target) and not overwrite:
        raise _exists(target)


def whole_copy(target: Location) -> Location | None:
    """Where the store at a place stands, which is elsewhere if its replacement was cut short."""
    if is_file(target, ROOT_KEY):
        return target
    spare = str(_attributes(target, UNFINISHED_KEY).get(SPARE_ATTRIBUTE))
    if re.fullmatch(rf"{re.escape(SPARE_PREFIX)}\w+", spare):
        copy = replace(target, path=target / spare)
    elif target.is_local and (old := displaced(Path(target.path))):
        copy = replace(target, path=old.as_posix())
    else:
        return None
    return copy if is_file(copy, ROOT_KEY) else None


def beside(folder: Path, age: str) -> Path:
    """Where the "old" and the "new" store stand between the renames that exchange them."""
    return folder.parent / f".{folder.name}.ppca-dask-{age}"


def displaced(folder: Path) -> Path | None:
    """The old store, if the new one never took its place. Once it has, the old one is rubbish."""
    old, new = beside(folder, "old"), beside(folder, "new")
    vacant = not folder.is_file() and not any(folder.glob("*"))
    return old if vacant and old.exists() and new.exists() else None


def is_file(place: Location, key: str | None = None) -> bool:
    """Unlike fsspec's `isfile`, this never takes a failed request for a no."""
    try:
        return bool(place.fs.info(place / key if key else place.path)["type"] != "directory")
    except (FileNotFoundError, NotADirectoryError):
        return False


def names_in(place: Location) -> list[str]:
    """What a folder holds. An object store may list a marker for the folder itself."""
    try:
        paths = place.fs.ls(place.path, detail=False)
    except (FileNotFoundError, NotADirectoryError):
        return []
    return sorted({path[len(place.path) :].strip("/") for path in paths} - {""})


def keys_below(place: Location) -> list[str]:
    """Every file below a place, relative to it, less an object store's markers for folders."""
    keys = (file[len(place.path) + 1 :] for file in place.fs.find(place.path))
    return [key for key in keys if key and not key.endswith("/")]


def _exists(target: Location) -> FileExistsError:
    return FileExistsError(
        f"{target.name} already exists. Choose another path, or replace it with "
        "overwrite=True (--overwrite on the command line)."
    )


def _check_replaceable(
    target: Location, whole: Location | None, kind: str, overwrite: bool
) -> None:
    mark = _attributes(target, UNFINISHED_KEY)
    attributes = _attributes(whole, ROOT_KEY) if whole else mark
    found = attributes.get(KIND_ATTRIBUTE)
    if found != kind:
        holds = f"a {found} store" if found in KINDS else "something else"
        raise FileExistsError(
            f"{target.name} already exists and holds {holds}, not a {kind} store, so it is never "
            "overwritten. Choose another path, or remove it yourself."
        )
    if whole and not overwrite:
        raise _exists(target)
    arrays = [*attributes.get(ARRAYS_ATTRIBUTE, ()), *mark.get(ARRAYS_ATTRIBUTE, ())]
    for key in keys_below(target):
        match = _OWN_KEY.fullmatch(key)
        is_ours = key in (ROOT_KEY, UNFINISHED_KEY) or key.startswith(SPARE_PREFIX)
        if not is_ours and not (match and match[1] in arrays):
            raise FileExistsError(
                f"{target.name} holds {key}, which is no part of the {kind} store, so it is not "
                "overwritten. Move that away, or choose another path."
            )


def _attributes(target: Location, key: str) -> dict[str, Any]:
    """The attributes in a metadata document; none if it is absent or is something else."""
    if not is_file(target, key):
        return {}
    try:
        return dict(json.loads(target.fs.cat_file(target / key))["attributes"])
    except (ValueError, KeyError, TypeError):
        return {}


def _check_folder(output: Path, name: str) -> None:
    folder = next((parent for parent in output.parents if parent.exists()), output)
    if not folder.is_dir():
        raise ValueError(f"Cannot write {name}, because {folder} is a file. Choose another path.")
    if len(os.fsencode(output.name)) > _LONGEST_NAME:
        raise ValueError(f"The name of {name} is too long: the limit is {_LONGEST_NAME} bytes.")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise PermissionError(
            f"Cannot write {name}, because {folder} is not writable. Choose another path."
        )


def _flatten(inputs: Any) -> list[Any]:
    if inputs is None:
        return []
    if isinstance(inputs, str | os.PathLike):
        return [inputs]
    return [source for entry in inputs for source in _flatten(entry)]


def _refuse_inputs(path: PathLike, inputs: Iterable[Any]) -> None:
    output = identity(path)
    for source in _flatten(inputs):
        for place in _places(source):
            if contains(output, place):
                relation = "is" if contains(place, output) else "contains"
            elif contains(place, output):
                relation = "is inside"
            else:
                continue
            raise ValueError(
                f"The output {redact(path)} {relation} the input {redact(source)}, which is never "
                "changed. Choose a path outside the input."
            )


def _places(source: PathLike) -> list[PurePosixPath | Path]:
    """Where a source lies: for a pattern, each of its matches too, and all of a PLINK set."""
    matches = None if is_url(source) else matching_files(locate(source))
    places = [identity(source), *(identity(match.path) for match in matches or ())]
    stems = [str(p).removesuffix(p.suffix) for p in places if p.suffix in _PLINK_SUFFIXES]
    stems = stems or [str(places[0])]
    return [*places, *(type(places[0])(stem + end) for stem in stems for end in _PLINK_SUFFIXES)]


def identity(path: PathLike) -> PurePosixPath | Path:
    """One spelling of a place, for `contains`."""
    if is_url(path):
        return PurePosixPath(redact(path).replace("s3a://", "s3://"))
    return local_path(path).resolve()


def contains(outer: PurePosixPath | Path, inner: PurePosixPath | Path) -> bool:
    if isinstance(outer, Path) and isinstance(inner, Path) and outer.exists():
        # Hard links, bind mounts and file systems that ignore case give one place many paths.
        return any(part.exists() and part.samefile(outer) for part in (inner, *inner.parents))
    return inner.is_relative_to(outer)
