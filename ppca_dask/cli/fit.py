"""``ppca-dask fit``."""

from argparse import Namespace

from ppca_dask.cli import outputs
from ppca_dask.cli.cluster import cluster
from ppca_dask.cli.console import say
from ppca_dask.cli.inputs import model_and_data, options_for
from ppca_dask.storage.targets import check_file, check_output


def run(args: Namespace) -> None:
    _check_outputs(args)
    model, data = model_and_data(args)
    with cluster(args):
        model.fit(data)
        # Saved first, so that a failure in what follows does not cost the fit.
        model.save(
            args.output, overwrite=args.overwrite, storage_options=options_for(args.output, args)
        )
        say(args, f"{model.summary()}\n\nSaved the model to {args.output}")
        if args.scores:
            outputs.write_scores(model, data, args.scores, args)
        if args.figure:
            outputs.write_figure(model, data, args.figure, args)


def _check_outputs(args: Namespace) -> None:
    flags = ("output", "scores", "figure", "checkpoint")
    paths = {f"--{flag}": getattr(args, flag) for flag in flags}
    outputs.check_apart({**paths, "the eigenvalues": outputs.eigenvalue_file(args.scores or "")})
    check_output(args.output, "model", **outputs.store_rules(args.output, args))
    if args.scores:
        outputs.check_scores(args.scores, args)
    if args.figure:
        outputs.check_figure(args.figure, args)
    if args.checkpoint:
        # It may exist, since that is how a fit resumes.
        check_file(args.checkpoint, overwrite=True, inputs=[args.store])
