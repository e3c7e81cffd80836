"""Scores and figures: checked before the work starts, and written after it."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable
from itertools import permutations
from pathlib import PurePosixPath
from typing import Any

import xarray as xr

from ppca_dask import plots
from ppca_dask.cli.console import progress_bar, say
from ppca_dask.cli.inputs import Data, Model, options_for
from ppca_dask.cli.values import LabelFile
from ppca_dask.outputs.netcdf import NETCDF_SUFFIXES, write_netcdf
from ppca_dask.outputs.plink import write_plink
from ppca_dask.outputs.stores import write_store
from ppca_dask.outputs.tables import SEPARATORS, write_table
from ppca_dask.plots.canvas import require_matplotlib
from ppca_dask.storage.atomic import atomic_file
from ppca_dask.storage.targets import check_file, check_output, contains, identity

FIGURE_SUFFIXES = (".png", ".pdf", ".svg", ".jpg", ".jpeg", ".eps", ".tif", ".tiff", ".webp")
FIGURE_DPI = 150


def store_rules(path: str, args: Namespace) -> dict[str, Any]:
    """The keywords of `check_output` and `write_store`."""
    return {**_file_rules(args), "storage_options": options_for(path, args)}


def check_apart(paths: dict[str, str | None]) -> None:
    """Refuse outputs of one command that would replace or damage one another."""
    places = {flag: identity(path) for flag, path in paths.items() if path}
    for inner, outer in permutations(places, 2):
        if contains(places[outer], places[inner]):
            raise ValueError(
                f"{inner} {paths[inner]} is at or inside {outer} {paths[outer]}. "
                "Give each output its own path."
            )


def eigenvalue_file(scores: str) -> str | None:
    """The file that goes with PLINK's scores."""
    prefix = scores.removesuffix(".eigenvec")
    return f"{prefix}.eigenval" if prefix != scores else None


def check_scores(path: str, args: Namespace) -> None:
    suffix = _suffix(path)
    if suffix == ".zarr":
        check_output(path, "scores", **store_rules(path, args))
    elif suffix in SEPARATORS:
        check_file(path, **_file_rules(args))
    elif eigenval := eigenvalue_file(path):
        for file in (path, eigenval):
            check_file(file, **_file_rules(args))
    else:
        raise ValueError(
            f"The name for the scores must end in .zarr, .csv, .tsv or .eigenvec, got {path}."
        )


def write_scores(model: Model, data: Data, path: str, args: Namespace) -> None:
    with progress_bar(args, "scores"):
        if path.endswith(".eigenvec"):
            write_plink(model, data, path.removesuffix(".eigenvec"), overwrite=args.overwrite)
        else:
            scores = model.project(data) if args.classical else model.transform(data)
            if _suffix(path) == ".zarr":
                write_store(
                    xr.Dataset({"scores": scores}), path, "scores", **store_rules(path, args)
                )
            else:
                write_table(scores, path, overwrite=args.overwrite)
    say(args, f"Wrote the scores to {path}")


def check_figure(path: str, args: Namespace) -> None:
    require_matplotlib()
    if _suffix(path) not in FIGURE_SUFFIXES:
        raise ValueError(f"--figure must end in one of {', '.join(FIGURE_SUFFIXES)}, got {path}.")
    check_file(path, **_file_rules(args))


def write_figure(model: Model, data: Data | None, path: str, args: Namespace) -> None:
    def draw() -> Any:
        scores = None
        if data is not None:
            rotated = model.rotation and not args.classical
            scores = model.transform(data) if rotated else model.project(data)
        return plots.summary(model, scores)

    save_figure(draw, path, args)
    say(args, f"Drew the summary in {path}")


def save_figure(draw: Callable[[], Any], path: str, args: Namespace) -> None:
    from matplotlib import pyplot

    # A display that is named but dead, as after an SSH session, would fail any other backend.
    pyplot.switch_backend("agg")
    with progress_bar(args, "figure"):
        figure = draw()
    with atomic_file(path, **_file_rules(args)) as temporary:
        figure.savefig(temporary, dpi=FIGURE_DPI)
    pyplot.close(figure)


def check_filled(path: str, args: Namespace) -> None:
    if _suffix(path) in NETCDF_SUFFIXES:
        check_file(path, **_file_rules(args))
    else:
        check_output(path, "imputed", **store_rules(path, args))


def write_filled(filled: Data, std: Data, path: str, args: Namespace) -> None:
    result = _side_by_side(filled, std)
    with progress_bar(args, "fill"):
        if _suffix(path) in NETCDF_SUFFIXES:
            write_netcdf(result, path, **_file_rules(args))
        else:
            write_store(result, path, "imputed", **store_rules(path, args))
    say(args, f"Wrote {', '.join(map(str, result.data_vars))} to {path}")


def _side_by_side(filled: Any, std: Any) -> xr.Dataset:
    """Each variable NAME beside its NAME_std, from two DataArrays or two Datasets."""
    if isinstance(filled, xr.DataArray):
        filled, std = filled.to_dataset(), std.to_dataset()
    deviations = {f"{name}_std": array for name, array in zip(filled, std.values(), strict=True)}
    if clashes := set(deviations) & set(filled.variables):
        raise ValueError(
            f"The input's {clashes.pop()!r} has the name of a standard deviation. Rename it."
        )
    return filled.assign(deviations)


def _file_rules(args: Namespace) -> dict[str, Any]:
    inputs = [getattr(args, name) for name in ("store", "model") if name in args]
    lists = [labels for _, labels in getattr(args, "select", ())]
    inputs += [labels.path for labels in lists if isinstance(labels, LabelFile)]
    return {"overwrite": args.overwrite, "inputs": inputs}


def _suffix(path: str) -> str:
    return PurePosixPath(path).suffix.lower()
