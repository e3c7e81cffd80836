"""``ppca-dask info``."""

from argparse import Namespace

from ppca_dask.cli.console import say
from ppca_dask.cli.inputs import saved_model
from ppca_dask.cli.outputs import check_figure, write_figure


def run(args: Namespace) -> None:
    if args.figure:
        check_figure(args.figure, args)
    model = saved_model(args)
    say(args, model.summary())
    if args.figure:
        write_figure(model, None, args.figure, args)
