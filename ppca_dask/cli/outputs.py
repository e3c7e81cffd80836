"""Filled data and figures, and the rules for all outputs: checked before the work starts."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable
from itertools import permutations
from typing import Any

from ppca_dask.cli.console import progress_bar, say
from ppca_dask.cli.inputs import Data, options_for, variables_of
from ppca_dask.cli.values import LabelFile
from ppca_dask.outputs.combining import side_by_side
from ppca_dask.outputs.conventions import inherited
from ppca_dask.outputs.stores import check_store, write_store
from ppca_dask.outputs.tables import check_table, is_table, write_table
from ppca_dask.sources.opening import FILE_ATTRS
from ppca_dask.storage.atomic import atomic_file
from ppca_dask.storage.locations import suffix_of
from ppca_dask.storage.targets import check_file, contains, identity

FIGURE_SUFFIXES = (".png", ".pdf", ".svg", ".jpg", ".jpeg", ".eps", ".tif", ".tiff", ".webp")
FIGURE_DPI = 150


def store_rules(path: str, args: Namespace) -> dict[str, Any]:
    """The keywords of `check_store` and `write_store`."""
    return {**file_rules(args), "storage_options": options_for(path, args)}


def check_apart(paths: dict[str, str | None]) -> None:
    """Refuse outputs of one command that would replace or damage one another."""
    places = {flag: identity(path) for flag, path in paths.items() if path}
    for inner, outer in permutations(places, 2):
        if contains(places[outer], places[inner]):
            raise ValueError(
                f"{inner} {paths[inner]} is at or inside {outer} {paths[outer]}. "
                "Give each output its own path."
            )


def file_attrs(data: Data) -> dict[str, Any]:
    """What an output inherits from the file that the data came from."""
    return inherited(variables_of(data)[0].encoding.get(FILE_ATTRS, {}))


def check_figure(path: str, args: Namespace) -> None:
    from ppca_dask.plots.canvas import require_matplotlib

    require_matplotlib()
    if suffix_of(path) not in FIGURE_SUFFIXES:
        raise ValueError(f"--figure must end in one of {', '.join(FIGURE_SUFFIXES)}, got {path}.")
    check_file(path, **file_rules(args))


def save_figure(draw: Callable[[], Any], path: str, args: Namespace) -> None:
    from matplotlib import pyplot

    # A display that is named but dead, as after an SSH session, would fail any other backend.
    pyplot.switch_backend("agg")
    with progress_bar(args, "figure"):
        figure = draw()
    with atomic_file(path, **file_rules(args)) as temporary:
        figure.savefig(temporary, dpi=FIGURE_DPI)
    pyplot.close(figure)


def check_filled(path: str, args: Namespace) -> None:
    if is_table(path):
        check_table(path, **file_rules(args))
    else:
        check_store(path, "imputed", **store_rules(path, args))


def write_filled(filled: Data, std: Data, path: str, args: Namespace, data: Data) -> None:
    result = side_by_side(variables_of(filled), variables_of(std))
    with progress_bar(args, "fill"):
        if is_table(path):
            write_table(result, path, overwrite=args.overwrite)
        else:
            result = result.assign_attrs(file_attrs(data))
            write_store(result, path, "imputed", **store_rules(path, args))
    say(args, f"Wrote the filled data, and its standard deviations as NAME_std, to {path}")


def file_rules(args: Namespace) -> dict[str, Any]:
    flags = vars(args)
    inputs = [*flags.get("store", ()), flags.get("model"), flags.get("reference")]
    lists = [labels for _, labels in (*flags.get("select", ()), *flags.get("exclude", ()))]
    lists.append(flags.get("color"))
    inputs += [labels.path for labels in lists if isinstance(labels, LabelFile)]
    return {"overwrite": args.overwrite, "inputs": inputs}
