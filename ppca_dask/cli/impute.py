"""``ppca-dask impute``."""

from argparse import Namespace

from ppca_dask.cli.cluster import cluster
from ppca_dask.cli.console import say
from ppca_dask.cli.inputs import new_data, saved_model
from ppca_dask.cli.outputs import check_filled, write_filled


def run(args: Namespace) -> None:
    check_filled(args.output, args)
    model = saved_model(args)
    data = new_data(args, model)
    say(args, str(model.match(data)))
    with cluster(args):
        filled, std = model.impute(data, return_std=True)
        write_filled(filled, std, args.output, args, data)
