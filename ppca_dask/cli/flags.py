"""The groups of flags that commands share. Like the parser, this imports nothing heavy."""

from argparse import ArgumentParser, BooleanOptionalAction
from typing import Any

from ppca_dask.cli import values


def add_store(parser: ArgumentParser) -> None:
    parser.add_argument(
        "store",
        nargs="+",
        metavar="STORE",
        help="a Zarr store, or files or globs of NetCDF, GRIB, .bed, .pgen, .h5ad, .h5, CSV, "
        "TSV or Parquet, which are opened as one; a path may be a URL",
    )


def add_model(parser: ArgumentParser) -> None:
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
        "mle (default: 10, or as many as leave some noise)",
    )
    add(
        "--solver",
        help="covariance, gram, krylov or em: all give the same model (default: auto, the "
        "cheapest that fits in memory)",
        default="auto",
    )
    add_sample_dims(group)
    add(
        "--weights",
        metavar="NAME",
        help="coslat, or a variable in the store that multiplies the features",
    )
    add(
        "--scale",
        choices=["std", "binomial", "variable"],
        help="divide each feature by its standard deviation, or as PLINK does, or each variable "
        "by its overall spread",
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
    add_memory_limit(group, "from the machine")
    add("--tol", type=float, help="the residual at which an iterative solver stops")
    add("--max-iter", type=values.count, metavar="N", help="the most iterations")
    add_random_state(group)
    add("--checkpoint", metavar="FILE", help="save an iterative fit here, and resume from here")


def add_sample_dims(parser: Any) -> None:
    parser.add_argument(
        "--sample-dims",
        nargs="+",
        action="extend",
        metavar="DIM",
        help="the dimensions that index samples (default: time, else the first)",
    )


def add_random_state(parser: Any) -> None:
    parser.add_argument(
        "--random-state",
        type=int,
        default=0,
        metavar="SEED",
        help="for the start, and the choice of entries to hold out (default: 0)",
    )


def add_memory_limit(parser: Any, default: str) -> None:
    parser.add_argument(
        "--memory-limit",
        type=values.size,
        metavar="SIZE",
        help=f"all that one process may hold, such as 2GB (default: {default})",
    )


def add_steps(parser: ArgumentParser) -> None:
    add = parser.add_argument_group(
        "preprocessing (in this order; saved with the model)"
    ).add_argument
    add(
        "--log-normalize",
        nargs="?",
        const="median",
        type=values.target,
        metavar="TARGET",
        help="scale each cell's counts to this total (default: the median), and take log(1 + x)",
    )
    add("--mask", metavar="VARIABLE", help="keep the features where this variable is 1")
    add("--max-missing", type=float, metavar="SHARE", help="drop features that are missing more")
    add("--min-maf", type=float, metavar="FREQUENCY", help="drop variants that are rarer")
    add("--log", action="store_true", help="take the natural logarithm")
    add("--highly-variable", type=values.count, metavar="N", help="keep N genes, as scanpy does")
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
    add(
        "--clip",
        type=float,
        metavar="LIMIT",
        help="standardise each feature, and cut it off at this many deviations (inf for none)",
    )


def add_input(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("input")
    group.add_argument(
        "--variable",
        action="append",
        metavar="NAME",
        help="the variable, layer or column to read; repeat it to take several jointly "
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
        "--exclude",
        action="append",
        default=[],
        type=values.label_selection,
        metavar="NAME=LABELS",
        help="leave out what --select would keep; repeatable",
    )
    group.add_argument(
        "--months",
        "--season",
        type=values.months,
        metavar="MONTHS",
        help="keep these months: 12,1,2 or 11:3, or their initials, as in DJF or JJAS",
    )
    group.add_argument(
        "--slice",
        action="append",
        default=[],
        type=values.position_selection,
        metavar="DIM=START:STOP[:STEP]",
        help="keep part of a dimension by position, as in Python, after --select; repeatable",
    )
    group.add_argument(
        "--ignore-valid-range",
        action="store_true",
        help="take values outside valid_range as they are, as for anomalies that have kept it",
    )
    add_storage_options(group)


def add_cluster(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("cluster (default: threads in this process)")
    add = group.add_mutually_exclusive_group().add_argument
    add("--scheduler", metavar="ADDRESS", help="use the Dask cluster at this address")
    add("--workers", type=values.count, metavar="N", help="start N worker processes on loopback")


def add_storage_options(parser: Any) -> None:
    parser.add_argument(
        "--storage-options",
        type=values.storage_options,
        metavar="JSON",
        help="fsspec's options for every URL, as a JSON object or @FILE",
    )


def add_saved_model(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model that 'fit' saved")


def add_scores(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("scores").add_argument
    add(
        "--classical",
        action="store_true",
        help="classical PC scores, not posterior means (default for genotypes)",
    )
    add("--unit-variance", action="store_true", help="scale them to variance 1, as an index")
    add(
        "--flip",
        type=values.components,
        default=[],
        metavar="1,3",
        help="change the sign of these components, counting from 1; 'fit' saves them so",
    )
    add(
        "--correct",
        type=values.correction,
        metavar="{auto,yes,no}",
        default="auto",
        help="undo the shrinkage of classical scores (default: auto, for new people's genotypes)",
    )
    add(
        "--covariance",
        action="store_true",
        help="also write the covariance of each sample's classical scores, for its ellipse",
    )


def add_matching(parser: ArgumentParser, saved: bool = False) -> None:
    add = parser.add_argument_group("matching new variants to the model's").add_argument
    add(
        "--match-by",
        choices=["auto", "position", "id"],
        default=None if saved else "auto",
        help="id matches across genome builds (default: the model's, else auto)",
    )
    add(
        "--flip-strands",
        action=BooleanOptionalAction,
        default=None if saved else False,
        help="also match on the other strand, and drop A/T and C/G sites",
    )


def add_figure(parser: ArgumentParser, samples: bool = True, reference: bool = False) -> None:
    add = parser.add_argument_group("figure").add_argument
    add("--figure", metavar="FILE", help="draw a summary: .png, .pdf, .svg, ...")
    add("--projection", metavar="NAME", help="cartopy's, such as Robinson")
    add("--coastlines", action="store_true", help="draw them; cartopy downloads them once")
    add(
        "--n-effective",
        type=float,
        metavar="N",
        help="the independent samples, for the error bars (default: from the scores)",
    )
    if samples:
        add(
            "--color",
            "--colour",
            type=values.color,
            metavar="NAME",
            help="colour samples by a coordinate, or by @FILE, with a line for each ID and group",
        )
    if reference:
        add("--reference", metavar="STORE", help="draw the samples over these, such as the panel")


def add_overwrite(parser: ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace outputs that exist")


def add_quiet(parser: ArgumentParser) -> None:
    parser.add_argument("-q", "--quiet", action="store_true", help="print only warnings and errors")
