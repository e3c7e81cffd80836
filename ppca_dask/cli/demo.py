"""``ppca-dask demo``."""

from argparse import Namespace
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np

from ppca_dask import open_data
from ppca_dask.cli.cluster import cluster
from ppca_dask.cli.console import progress_bar, say, wants_progress
from ppca_dask.cli.synthetic import NOISE_VARIANCE, SIGNAL_VARIANCES, synthetic_field, true_patterns
from ppca_dask.estimators.plain import PPCA
from ppca_dask.outputs.stores import write_store
from ppca_dask.text import component_name, text_table

MEMORY_LIMIT = "50MB"


def run(args: Namespace) -> None:
    field = synthetic_field(args.samples)
    model = PPCA(len(SIGNAL_VARIANCES), memory_limit=MEMORY_LIMIT, progress=wants_progress(args))
    with TemporaryDirectory(prefix="ppca-dask-demo-") as folder, cluster(args):
        store = args.keep or Path(folder, "demo.zarr")
        say(
            args,
            f"Writing {args.samples:,} maps ({field.nbytes / 1e6:,.0f} MB), made of "
            f"{len(SIGNAL_VARIANCES)} known patterns and noise, to {store}",
        )
        with progress_bar(args, "write"):
            write_store(field.to_dataset(), store, "demo", overwrite=args.overwrite)
        say(args, f"Fitting them from disk, with a memory limit of {MEMORY_LIMIT}")
        start = perf_counter()
        model.fit(open_data(store))
        seconds = perf_counter() - start
    say(args, f"\n{model.summary()}\n\nThe fit took {seconds:.1f} s.\n\n{_comparison(model)}")


def _comparison(model: PPCA) -> str:
    cosines = np.abs(np.nansum(model.components_.values * true_patterns(), axis=(1, 2)))
    variances = np.asarray(model.explained_variance_)
    rows = zip(SIGNAL_VARIANCES + NOISE_VARIANCE, variances, cosines, strict=True)
    return text_table(
        "Against the truth",
        [
            ("component", "true variance", "fitted", "pattern match (1 is exact)"),
            *(
                (component_name(number), f"{true:.3f}", f"{fitted:.3f}", f"{cosine:.5f}")
                for number, (true, fitted, cosine) in enumerate(rows)
            ),
            ("noise", f"{NOISE_VARIANCE:.3f}", f"{model.noise_variance_:.3f}", ""),
        ],
    )
