"""The summary figure that the flags ask for."""

from __future__ import annotations

from argparse import Namespace
from typing import Any

from ppca_dask.cli.console import say
from ppca_dask.cli.id_lists import groups
from ppca_dask.cli.inputs import Data, Model, reference_data, variables_of
from ppca_dask.cli.outputs import check_figure, save_figure
from ppca_dask.cli.scores import scorer
from ppca_dask.cli.values import LabelFile
from ppca_dask.labels.dimensions import sample_dimensions

_OPTIONS = ("projection", "coastlines", "n_effective")
_FLAGS = (*_OPTIONS, "color", "reference")


def check_summary(args: Namespace) -> None:
    """Before the work starts."""
    if args.figure:
        check_figure(args.figure, args)
        if args.projection:
            from ppca_dask.plots.globe import check_projection

            check_projection(args.projection)
    elif given := [name for name in _FLAGS if getattr(args, name, None)]:
        raise ValueError(f"--{given[0].replace('_', '-')} is for the figure: give --figure FILE.")


def check_color(model: Model, data: Data, args: Namespace) -> None:
    """Before a fit, which a mistyped name should not cost."""
    if isinstance(args.color, LabelFile):
        groups(args.color)
    elif args.color:
        arrays = variables_of(data)
        dims = set(sample_dimensions(arrays, model.sample_dims))
        known = [name for name, labels in arrays[0].coords.items() if dims & set(labels.dims)]
        if args.color not in known:
            raise ValueError(
                f"--color needs @FILE or a coordinate of the samples, among {known}, got "
                f"{args.color!r}."
            )


def write_summary(model: Model, data: Data | None, args: Namespace) -> None:
    from ppca_dask import plots

    def draw() -> Any:
        options = {name: getattr(args, name) for name in _OPTIONS}
        return plots.summary(
            model, **options, **({} if data is None else _samples(model, data, args))
        )

    save_figure(draw, args.figure, args)
    say(args, f"Drew the summary in {args.figure}")


def _samples(model: Model, data: Data, args: Namespace) -> dict[str, Any]:
    """The scores, and all else that the figure shows of samples."""
    found = {"color": groups(args.color) if isinstance(args.color, LabelFile) else args.color}
    score = scorer(model, args, classical=not model.rotation)
    if getattr(args, "reference", None):
        found["reference"] = score(reference_data(args, model))
    if args.covariance:
        found["scores"], found["covariance"] = score(data, return_cov=True)
    else:
        found["scores"] = score(data)
    return found
