"""``ppca-dask impute``."""

from argparse import Namespace

from ppca_dask.cli.cluster import cluster
from ppca_dask.cli.inputs import new_data, saved_model
from ppca_dask.cli.outputs import check_filled, write_filled
from ppca_dask.cli.scores import report_match


def run(args: Namespace) -> None:
    check_filled(args.output, args)
    model = saved_model(args)
    data = new_data(args, model)
    report_match(model, data, args)
    with cluster(args):
        filled, std = model.impute(data, return_std=True)
        write_filled(filled, std, args.output, args, data)
