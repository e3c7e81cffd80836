"""A readable account of a fit, as text and as HTML."""

from dataclasses import dataclass

from ppca_dask.filling.validation import Checks
from ppca_dask.labels.layout import Grid, Layout
from ppca_dask.maths.model import LatentModel
from ppca_dask.preprocessing.step import Step
from ppca_dask.solvers.request import Report
from ppca_dask.text import Rows, component_name, html_table, text_table

_LISTED_COMPONENTS = 20


@dataclass(frozen=True)
class Summary:
    title: str
    model: LatentModel
    report: Report
    layout: Layout
    steps: tuple[Step, ...]
    checks: Checks
    rotated: bool

    def text(self) -> str:
        facts = text_table(self.title, self._facts())
        return f"{facts}\n{text_table('Components', self._variances())}"

    def html(self) -> str:
        facts = html_table(self.title, self._facts())
        return f"<div>{facts}{html_table('Components', self._variances(), header=True)}</div>"

    def _facts(self) -> Rows:
        model, report = self.model, self.report
        noise = model.analysed_noise[model.fitted]
        low, high = f"{noise.min():.6g}", f"{noise.max():.6g}"
        state = "converged" if report.converged else "NOT converged"
        iterations, left_out = len(report.objective), len(model.mean) - len(noise)
        effort = f", {iterations} iteration(s), {state} (residual {report.residual:.1e})"
        return [
            *(("variable", _named(grid)) for grid in self.layout.grids if grid.name),
            *(("preprocess", _described(step)) for step in self.steps),
            ("samples", f"{model.n_samples:,}"),
            ("features", f"{len(noise):,}" + f" ({left_out:,} left out)" * (left_out > 0)),
            *self.gaps(),
            ("noise variance", low if low == high else f"{low} to {high}"),
            ("log-likelihood", f"{model.log_likelihood:.10g}"),
            ("solver", report.solver + effort * (iterations > 1 or report.residual > 0)),
            ("passes", str(report.passes)),
        ]

    def gaps(self) -> Rows:
        share, found = self.checks.gap_fraction, self.checks.validation
        rows = [("gaps", f"{100 * share:.3g}% of the entries")] if share else []
        if found:
            errors = f"RMSE {found.rmse:.4g}, against {found.baseline_rmse:.4g} for feature means"
            covered = f"95% intervals cover {found.coverage:.1%} of {found.n_entries:,} entries"
            rows += [("held-out error", errors), ("held-out coverage", covered)]
        return rows

    def _variances(self) -> Rows:
        model, total = self.model, self.model.total_variance
        columns = {
            "component": [component_name(index) for index in range(model.q)],
            "variance": [f"{value:.6g}" for value in model.eigenvalues],
            "share": [f"{value:.2%}" for value in model.eigenvalues / total],
            "cumulative": [f"{value:.2%}" for value in model.eigenvalues.cumsum() / total],
        }
        if self.rotated:
            columns["rotated"] = [component_name(index, "RC") for index in range(model.q)]
            columns["rotated share"] = [f"{value:.2%}" for value in model.rotated_variance / total]
        rows = list(zip(*columns.values(), strict=True))
        if len(rows) > _LISTED_COMPONENTS:
            rows[_LISTED_COMPONENTS - 2 : -1] = [("...",) * len(columns)]
        return [tuple(columns), *rows]


def _named(grid: Grid) -> str:
    return f"{grid.name} ({grid.describe()})" if grid.shape else str(grid.name)


def _described(step: Step) -> str:
    """As it would be written, but with no array spelt out."""
    given = {name: value for name, value in vars(step).items() if value is not None}
    plain = str | int | float | tuple
    shown = (f"{k}={v!r}" if isinstance(v, plain) else f"{k}=..." for k, v in given.items())
    return f"{type(step).__name__}({', '.join(shown)})"
