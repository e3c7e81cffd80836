"""``ppca-dask plan``."""

from argparse import Namespace

from ppca_dask.cli.cluster import cluster
from ppca_dask.cli.console import say
from ppca_dask.cli.inputs import model_and_data


def run(args: Namespace) -> None:
    model, data = model_and_data(args)
    with cluster(args):
        say(args, str(model.plan(data)))
