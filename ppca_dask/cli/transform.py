"""``ppca-dask transform``."""

from argparse import Namespace

from ppca_dask.cli.cluster import cluster
from ppca_dask.cli.inputs import new_data, saved_model
from ppca_dask.cli.outputs import check_scores, write_scores


def run(args: Namespace) -> None:
    check_scores(args.output, args)
    model = saved_model(args)
    data = new_data(args, model)
    with cluster(args):
        write_scores(model, data, args.output, args)
