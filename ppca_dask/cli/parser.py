"""The commands and their flags. This imports nothing heavy, so that ``--help`` is instant."""

from __future__ import annotations

import re
from argparse import SUPPRESS, Action, ArgumentParser, Namespace
from collections.abc import Sequence
from typing import Any, NoReturn

import ppca_dask
from ppca_dask.cli import values

PROGRAM = "ppca-dask"
USAGE_ERROR = 2

_STORE = "a Zarr store or URL, a NetCDF file or quoted glob, VCF Zarr or AnnData Zarr"
_FILLED = "a Zarr store, or a .nc file, for NAME and NAME_std"
_SCORES = "a .zarr store, a .csv or .tsv table, or PLINK's .eigenvec (with its .eigenval)"


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # argparse repeats a misplaced argument, which may be storage options or a URL's password.
        message = re.sub(r"\{.*|(?<=://)\S+", "...", " ".join(message.split()))
        if re.fullmatch(r"unrecognized arguments: [^-].*\.nc4?", message):
            message += '. Give several files as one quoted glob, such as "sst_*.nc"'
        self.exit(USAGE_ERROR, f"{PROGRAM}: error: {message} (see '{self.prog} --help')\n")


class _Version(Action):
    """Looks the version up only when asked, which argparse's own action cannot."""

    def __call__(self, parser: ArgumentParser, *_: Any, **__: Any) -> None:
        print(PROGRAM, ppca_dask.__version__)
        parser.exit()


def parse(argv: Sequence[str] | None) -> Namespace:
    return build_parser().parse_args(argv)


def build_parser() -> ArgumentParser:
    parser = _Parser(
        prog=PROGRAM,
        description="Probabilistic PCA and factor analysis for arrays too large for memory.",
        epilog=f"Start with '{PROGRAM} demo'. Each command has its own --help.",
    )
    parser.add_argument(
        "--version", action=_Version, nargs=0, default=SUPPRESS, help="show the version and exit"
    )
    parser.set_defaults(storage_options=None)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, add_arguments, purpose in (
        ("fit", _fit, "fit a model to a store, and save it"),
        ("fill", _fill, "choose a model, fill the gaps in a store, and say how good the fill is"),
        ("transform", _transform, "write the scores of a store under a saved model"),
        ("impute", _impute, "fill the gaps in a store, with standard deviations"),
        ("plan", _plan, "show the solver, passes and memory of a fit, from metadata alone"),
        ("info", _info, "describe a saved model"),
        ("demo", _demo, "fit a synthetic store out of core, and compare with the truth"),
    ):
        command = commands.add_parser(name, help=purpose, description=f"{PROGRAM}: {purpose}.")
        add_arguments(command)
        command.add_argument("--traceback", action="store_true", help="show where an error arose")
    return parser


def _fit(parser: ArgumentParser) -> None:
    parser.add_argument("store", metavar="STORE", help=_STORE)
    add = parser.add_argument
    add("-o", "--output", required=True, metavar="MODEL", help="the Zarr store for the model")
    add("--scores", metavar="FILE", help=f"also write the scores, to {_SCORES}")
    _add_classical(parser)
    _add_figure(parser)
    _add_overwrite(parser)
    _add_quiet(parser)
    _add_model(parser)
    _add_steps(parser)
    _add_input(parser)
    _add_cluster(parser)


def _fill(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("store", metavar="STORE", help=_STORE)
    add("-o", "--output", required=True, metavar="FILE", help=_FILLED)
    add("--figure", metavar="FILE", help="draw one sample and the calibration: .png, .pdf, ...")
    _add_overwrite(parser)
    _add_quiet(parser)
    add(
        "-k",
        "--n-components",
        type=values.n_components,
        default="cv",
        metavar="K",
        help="a count (default: cv, the count that best predicts held-out entries)",
    )
    _add_sample_dims(parser)
    _add_memory_limit(parser, "from the machine")
    add("--random-state", type=int, default=0, metavar="SEED", help="(default: 0)")
    _add_steps(parser)
    _add_input(parser)
    _add_cluster(parser)
    unused = "weights", "scale", "rotation", "tol", "max_iter", "checkpoint"
    parser.set_defaults(estimator="ppca", solver="auto", prior="auto", **dict.fromkeys(unused))


def _transform(parser: ArgumentParser) -> None:
    _add_saved_model(parser)
    parser.add_argument("store", metavar="STORE", help=_STORE)
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help=_SCORES)
    _add_classical(parser)
    _add_overwrite(parser)
    _add_quiet(parser)
    _add_memory_limit(parser, "the model's")
    _add_input(parser)
    _add_cluster(parser)


def _impute(parser: ArgumentParser) -> None:
    _add_saved_model(parser)
    parser.add_argument("store", metavar="STORE", help=_STORE)
    parser.add_argument("-o", "--output", required=True, metavar="FILLED", help=_FILLED)
    _add_overwrite(parser)
    _add_quiet(parser)
    _add_memory_limit(parser, "the model's")
    _add_input(parser)
    _add_cluster(parser)


def _plan(parser: ArgumentParser) -> None:
    parser.add_argument("store", metavar="STORE", help=_STORE)
    _add_model(parser)
    _add_steps(parser)
    _add_input(parser)
    _add_cluster(parser)


def _info(parser: ArgumentParser) -> None:
    _add_saved_model(parser)
    _add_figure(parser)
    _add_overwrite(parser)
    _add_storage_options(parser)


def _demo(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--samples",
        type=values.count,
        default=100_000,
        metavar="N",
        help="the number of maps, of 2 kB each (default: %(default)s)",
    )
    parser.add_argument("--keep", metavar="STORE", help="write the synthetic store here, to stay")
    _add_overwrite(parser)
    _add_cluster(parser)


def _add_model(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("model")
    add = group.add_argument
    add(
        "--model",
        dest="estimator",
        choices=["ppca", "fa"],
        default="ppca",
        help="one noise variance, or (factor analysis) one for each feature (default: ppca)",
    )
    add(
        "-k",
        "--n-components",
        type=values.n_components,
        metavar="K",
        help="a count, a fraction of the variance, cv (what best predicts held-out entries) or "
        "mle (default: 10, or as many as fit)",
    )
    add(
        "--solver",
        help="covariance, gram, krylov or em: all give the same model (default: auto, the "
        "cheapest that fits in memory)",
        default="auto",
    )
    _add_sample_dims(group)
    add(
        "--weights",
        metavar="NAME",
        help="coslat, or a variable in the store that multiplies the features",
    )
    add(
        "--scale",
        choices=["std", "binomial"],
        help="divide each feature by its standard deviation, or as PLINK does",
    )
    add("--rotation", choices=["varimax"], help="rotate the loadings")
    add(
        "--prior",
        choices=["auto", "none"],
        type=str.lower,
        default="auto",
        help="with gaps, auto guards rarely seen features; none is exact maximum likelihood "
        "(default: auto)",
    )
    _add_memory_limit(group, "from the machine")
    add("--tol", type=float, help="the residual at which an iterative solver stops")
    add("--max-iter", type=values.count, metavar="N", help="the most iterations")
    add("--random-state", type=int, default=0, metavar="SEED", help="(default: 0)")
    add("--checkpoint", metavar="FILE", help="save an iterative fit here, and resume from here")


def _add_sample_dims(parser: Any) -> None:
    parser.add_argument(
        "--sample-dims",
        nargs="+",
        action="extend",
        metavar="DIM",
        help="the dimensions that index samples (default: time, else the first)",
    )


def _add_memory_limit(parser: Any, default: str) -> None:
    parser.add_argument(
        "--memory-limit",
        type=values.size,
        metavar="SIZE",
        help=f"all that one process may hold, such as 2GB (default: {default})",
    )


def _add_steps(parser: ArgumentParser) -> None:
    add = parser.add_argument_group(
        "preprocessing (in this order; saved with the model)"
    ).add_argument
    add("--mask", metavar="VARIABLE", help="keep the features where this variable is 1")
    add("--max-missing", type=float, metavar="SHARE", help="drop features that are missing more")
    add("--min-maf", type=float, metavar="FREQUENCY", help="drop variants that are rarer")
    add("--log", action="store_true", help="take the natural logarithm")
    add(
        "--anomalies",
        nargs="?",
        const="month",
        choices=["month", "season", "dayofyear", "hour"],
        type=str.lower,
        help="remove each feature's mean by this (default: month)",
    )
    add(
        "--base-period",
        type=values.period,
        metavar="START:STOP",
        help="the period for those means, such as 1991:2020; it implies --anomalies",
    )
    add("--detrend", action="store_true", help="remove each feature's least-squares line")


def _add_input(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("input")
    group.add_argument(
        "--variable",
        action="append",
        metavar="NAME",
        help="the variable or layer to read; repeat it to take several jointly "
        "(default: the model's, else the only one)",
    )
    group.add_argument(
        "--select",
        action="append",
        default=[],
        type=values.label_selection,
        metavar="NAME=LABELS",
        help="keep part of a coordinate: START:STOP (both included), A,B or @FILE; repeatable",
    )
    group.add_argument(
        "--slice",
        action="append",
        default=[],
        type=values.position_selection,
        metavar="DIM=START:STOP[:STEP]",
        help="keep part of a dimension by position, as in Python, after --select; repeatable",
    )
    _add_storage_options(group)


def _add_cluster(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("cluster (default: threads in this process)")
    add = group.add_mutually_exclusive_group().add_argument
    add("--scheduler", metavar="ADDRESS", help="use the Dask cluster at this address")
    add("--workers", type=values.count, metavar="N", help="start N worker processes on loopback")


def _add_storage_options(parser: Any) -> None:
    parser.add_argument(
        "--storage-options",
        type=values.storage_options,
        metavar="JSON",
        help="fsspec's options for every URL, as a JSON object or @FILE",
    )


def _add_saved_model(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model that 'fit' saved")


def _add_classical(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--classical", action="store_true", help="write classical PC scores, not posterior means"
    )


def _add_figure(parser: ArgumentParser) -> None:
    parser.add_argument("--figure", metavar="FILE", help="draw a summary: .png, .pdf, .svg, ...")


def _add_overwrite(parser: ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace outputs that exist")


def _add_quiet(parser: ArgumentParser) -> None:
    parser.add_argument("-q", "--quiet", action="store_true", help="print only warnings and errors")
