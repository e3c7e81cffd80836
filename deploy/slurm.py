"""Run a ppca-dask command on workers that Slurm starts, and cancel their jobs afterwards.

    python deploy/slurm.py --interface ib0 --jobs 4 -- fit sst.zarr -k 10 --output model.zarr

A job that reaches its wall time is replaced.
The compute nodes must see this Python environment and the current folder.
"""

import argparse
import contextlib
import re
import signal
import ssl
import sys
import tempfile
from pathlib import Path

import dask
from dask_jobqueue import SLURMCluster
from distributed import Client, Security

from ppca_dask import cli
from ppca_dask.cli.cluster import ALLOCATOR


def parse(argv):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    # No default, so that nothing listens on a network that the user did not choose.
    add("--interface", required=True, help="the network that the nodes share, such as ib0")
    add("--jobs", type=int, default=2, help="one worker each (default: %(default)s)")
    add("--cores", type=int, default=4, help="per job (default: %(default)s)")
    add("--memory", default="16GB", help="per job (default: %(default)s)")
    add("--walltime", default="01:00:00", help="per job (default: %(default)s)")
    add("--partition")
    add("--account")
    add("--logs", default="slurm-logs", help="folder for the jobs' output (default: %(default)s)")
    add("--wait", type=float, default=3600, help="seconds to queue (default: %(default)s)")
    add("command", nargs="+", help="the arguments for ppca-dask, after --")
    return parser.parse_args(argv)


def lifetime(walltime):
    """A worker's flags to retire before its job ends, and hand over what it holds.

    Slurm writes a time as M, M:S, H:M:S, D-H, D-H:M or D-H:M:S. Anything else has no limit.
    """
    parts = [int(part) for part in re.findall(r"\d+", walltime)]
    units = (86400, 3600, 60, 1) if "-" in walltime else (3600, 60, 1)[len(parts) < 3 :]
    seconds = sum(part * unit for part, unit in zip(parts, units, strict=False))
    # Widely staggered: if the jobs all left together, a pass would have to start again.
    flags = ["--lifetime", f"{0.7 * seconds:.1f}s", "--lifetime-stagger", f"{0.25 * seconds:.1f}s"]
    return flags if seconds else []


class AbruptSecurity(Security):
    """Takes a connection that ends without TLS's goodbye as closed, since Dask's all end so.

    OpenSSL would otherwise note an error, which Python 3.14 then raises on another connection.
    Dask's messages state their lengths, so one that is cut short is still refused.
    """

    def get_connection_args(self, role):
        return self._allowing_eof(super().get_connection_args(role))

    def get_listen_args(self, role):
        return self._allowing_eof(super().get_listen_args(role))

    @staticmethod
    def _allowing_eof(args):
        args["ssl_context"].options |= getattr(ssl, "OP_IGNORE_UNEXPECTED_EOF", 0)
        return args


def throwaway_security(folder):
    """Write a new self-signed key to `folder`, where the jobs will read it."""
    made, certificate, key = Security.temporary(), folder / "certificate.pem", folder / "key.pem"
    certificate.write_text(made.tls_ca_file)
    key.write_text(made.tls_worker_key)
    files = {"tls_ca_file": str(certificate)}
    for role in ("client", "scheduler", "worker"):
        files |= {f"tls_{role}_cert": str(certificate), f"tls_{role}_key": str(key)}
    return AbruptSecurity(require_encryption=True, **files)


@contextlib.contextmanager
def slurm_cluster(args):
    """Yield a cluster with no jobs yet, which accepts only holders of a throwaway TLS key.

    Other people can reach a shared cluster's network, and an open scheduler runs their code
    under your name.
    """
    with (
        tempfile.TemporaryDirectory(prefix=".dask-keys-", dir=".") as keys,
        SLURMCluster(
            job_name="ppca-dask",
            cores=args.cores,
            processes=1,
            memory=args.memory,
            walltime=args.walltime,
            queue=args.partition,
            account=args.account,
            log_directory=args.logs,
            interface=args.interface,
            security=throwaway_security(Path(keys).resolve()),
            scheduler_options={"dashboard_address": "127.0.0.1:0"},
            worker_extra_args=["--dashboard-address", "127.0.0.1:0", *lifetime(args.walltime)],
            job_script_prologue=[
                *(dask.config.get("jobqueue.slurm.job-script-prologue") or ()),
                *(f"export {name}={size}" for name, size in ALLOCATOR.items()),
            ],
        ) as cluster,
    ):
        yield cluster


def main(argv=None):
    args = parse(argv)
    # Unwind on these too, or a dropped login would leave the jobs in the queue.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    with slurm_cluster(args) as cluster, Client(cluster) as client:
        # Unlike `scale`, this submits another job whenever one's worker has left.
        cluster.adapt(minimum_jobs=args.jobs, maximum_jobs=args.jobs)
        print(f"Waiting for a worker. Dashboard: {cluster.dashboard_link}", file=sys.stderr)
        try:
            # The others join as their jobs start.
            client.wait_for_workers(1, timeout=args.wait)
        except TimeoutError:
            return f"No worker came within {args.wait:g} s: see squeue, and the logs in {args.logs}"
        return cli.main(args.command)


if __name__ == "__main__":
    sys.exit(main())
