"""``ppca-dask transform``."""

from argparse import Namespace

from ppca_dask.cli.cluster import cluster
from ppca_dask.cli.console import say
from ppca_dask.cli.figure import check_summary, write_summary
from ppca_dask.cli.inputs import fitted_months, new_data, saved_model
from ppca_dask.cli.outputs import check_apart
from ppca_dask.cli.scores import check_scores, flip, write_scores


def run(args: Namespace) -> None:
    check_apart({"--output": args.output, "--figure": args.figure})
    check_scores(args.output, args)
    check_summary(args)
    model = saved_model(args)
    flip(model, args)
    args.months = args.months or fitted_months(args, model)
    data = new_data(args, model, as_series=True)
    say(args, str(model.match(data)))
    with cluster(args):
        write_scores(model, data, args.output, args)
        if args.figure:
            write_summary(model, data, args)
