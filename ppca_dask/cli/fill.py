"""``ppca-dask fill``."""

from argparse import Namespace
from functools import partial

from ppca_dask.cli import outputs
from ppca_dask.cli.cluster import cluster
from ppca_dask.cli.console import say
from ppca_dask.cli.inputs import Model, model_and_data
from ppca_dask.text import text_table


def run(args: Namespace) -> None:
    outputs.check_apart({"--output": args.output, "--figure": args.figure})
    outputs.check_filled(args.output, args)
    if args.figure:
        outputs.check_figure(args.figure, args)
    model, data = model_and_data(args)
    with cluster(args):
        say(args, _report(model.fit(data)))
        filled, std = model.impute(data, return_std=True)
        outputs.write_filled(filled, std, args.output, args, data)
        if args.figure:
            from ppca_dask.plots import fill_summary

            outputs.save_figure(partial(fill_summary, model, data), args.figure, args)
            say(args, f"Drew a sample and the calibration in {args.figure}")


def _report(model: Model) -> str:
    rows = [("components", str(model.n_components_)), *model._summary().gaps()]
    if model.validation_ is None:
        rows.append(("held-out error", "unknown: too few gaps or samples to hold entries out"))
    return text_table("Filling", rows)
