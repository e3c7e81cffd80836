"""The commands and their flags. This imports nothing heavy, so that ``--help`` is instant."""

from __future__ import annotations

import re
from argparse import SUPPRESS, Action, ArgumentParser, Namespace
from collections.abc import Sequence
from typing import Any, NoReturn

import ppca_dask
from ppca_dask.cli import flags, values

PROGRAM = "ppca-dask"
USAGE_ERROR = 2

_FILLED = "a Zarr store, or a .nc, .csv, .tsv or .parquet file, for NAME and NAME_std"
_SCORES = "a .zarr store, a .nc, .csv, .tsv or .parquet file, or PLINK's .eigenvec and .eigenval"


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # argparse repeats a misplaced argument, which may be storage options or a URL's password.
        message = re.sub(r"\{.*|(?<=://)\S+", "...", " ".join(message.split()))
        self.exit(USAGE_ERROR, f"{PROGRAM}: error: {message} (see '{self.prog} --help')\n")


class _Version(Action):
    """Looks the version up only when asked, which argparse's own action cannot."""

    def __call__(self, parser: ArgumentParser, *_: Any, **__: Any) -> None:
        print(PROGRAM, ppca_dask.__version__)
        parser.exit()


def parse(argv: Sequence[str] | None) -> Namespace:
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
    return parser.parse_args(argv)


def _fit(parser: ArgumentParser) -> None:
    flags.add_store(parser)
    add = parser.add_argument
    add("-o", "--output", required=True, metavar="MODEL", help="a Zarr store or a .nc file")
    add("--scores", metavar="FILE", help=f"also write the scores, to {_SCORES}")
    flags.add_figure(parser)
    flags.add_overwrite(parser)
    flags.add_quiet(parser)
    flags.add_scores(parser)
    flags.add_model(parser)
    flags.add_matching(parser)
    flags.add_steps(parser)
    flags.add_input(parser)
    flags.add_cluster(parser)


def _fill(parser: ArgumentParser) -> None:
    add = parser.add_argument
    flags.add_store(parser)
    add("-o", "--output", required=True, metavar="FILE", help=_FILLED)
    add("--figure", metavar="FILE", help="draw one sample and the calibration: .png, .pdf, ...")
    flags.add_overwrite(parser)
    flags.add_quiet(parser)
    add(
        "-k",
        "--n-components",
        type=values.n_components,
        default="cv",
        metavar="K",
        help="a count (default: cv, the count that best predicts held-out entries)",
    )
    flags.add_sample_dims(parser)
    flags.add_memory_limit(parser, "from the machine")
    flags.add_random_state(parser)
    flags.add_steps(parser)
    flags.add_input(parser)
    flags.add_cluster(parser)
    parser.set_defaults(estimator="ppca", weights=None, prior="auto")


def _transform(parser: ArgumentParser) -> None:
    flags.add_saved_model(parser)
    flags.add_store(parser)
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help=_SCORES)
    flags.add_overwrite(parser)
    flags.add_quiet(parser)
    flags.add_memory_limit(parser, "the model's")
    flags.add_scores(parser)
    flags.add_figure(parser, reference=True)
    flags.add_matching(parser, saved=True)
    flags.add_input(parser)
    flags.add_cluster(parser)


def _impute(parser: ArgumentParser) -> None:
    flags.add_saved_model(parser)
    flags.add_store(parser)
    parser.add_argument("-o", "--output", required=True, metavar="FILLED", help=_FILLED)
    flags.add_overwrite(parser)
    flags.add_quiet(parser)
    flags.add_memory_limit(parser, "the model's")
    flags.add_matching(parser, saved=True)
    flags.add_input(parser)
    flags.add_cluster(parser)


def _plan(parser: ArgumentParser) -> None:
    flags.add_store(parser)
    flags.add_model(parser)
    flags.add_steps(parser)
    flags.add_input(parser)
    flags.add_cluster(parser)


def _info(parser: ArgumentParser) -> None:
    flags.add_saved_model(parser)
    flags.add_figure(parser, samples=False)
    flags.add_overwrite(parser)
    flags.add_storage_options(parser)


def _demo(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--samples",
        type=values.count,
        default=100_000,
        metavar="N",
        help="the number of maps, of 2 kB each (default: %(default)s)",
    )
    parser.add_argument("--keep", metavar="STORE", help="write the synthetic store here, to stay")
    flags.add_overwrite(parser)
    flags.add_cluster(parser)
