"""``ppca-dask info``."""

from argparse import Namespace

from ppca_dask.cli.console import say
from ppca_dask.cli.figure import check_summary, write_summary
from ppca_dask.cli.inputs import saved_model


def run(args: Namespace) -> None:
    check_summary(args)
    model = saved_model(args)
    say(args, model.summary())
    if args.figure:
        write_summary(model, None, args)
