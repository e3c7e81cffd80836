"""``ppca-dask fit``."""

from argparse import Namespace

from ppca_dask.cli import figure, outputs, scores
from ppca_dask.cli.cluster import cluster
from ppca_dask.cli.console import say
from ppca_dask.cli.inputs import model_and_data, options_for
from ppca_dask.outputs.stores import check_store
from ppca_dask.storage.targets import check_file


def run(args: Namespace) -> None:
    _check_outputs(args)
    model, data = model_and_data(args)
    figure.check_color(model, data, args)
    with cluster(args):
        model.fit(data)
        scores.flip(model, args)
        # Saved first, so that a failure in what follows does not cost the fit.
        model.save(
            args.output, overwrite=args.overwrite, storage_options=options_for(args.output, args)
        )
        say(args, f"{model.summary()}\n\nSaved the model to {args.output}")
        if args.scores:
            scores.write_scores(model, data, args.scores, args)
        if args.figure:
            figure.write_summary(model, data, args)


def _check_outputs(args: Namespace) -> None:
    flags = ("output", "scores", "figure", "checkpoint")
    paths = {f"--{flag}": getattr(args, flag) for flag in flags}
    outputs.check_apart({**paths, "the eigenvalues": scores.eigenvalue_file(args.scores or "")})
    check_store(args.output, "model", **outputs.store_rules(args.output, args))
    if args.scores:
        scores.check_scores(args.scores, args)
    figure.check_summary(args)
    if not (args.scores or args.figure):
        for flag in ("classical", "unit_variance", "covariance"):
            if getattr(args, flag):
                raise ValueError(
                    f"--{flag.replace('_', '-')} is not saved with the model. Add --scores FILE, "
                    "or give it to 'transform'."
                )
    if isinstance(args.n_components, int):
        scores.check_flip(args, args.n_components)
    if args.checkpoint:
        # It may exist, since that is how a fit resumes.
        check_file(args.checkpoint, overwrite=True, inputs=outputs.file_rules(args)["inputs"])
