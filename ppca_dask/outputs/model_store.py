"""A fitted model as a Dataset, and back. The manual's page on saved models gives the format."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import xarray as xr

from ppca_dask.filling.calibration import Calibration
from ppca_dask.filling.local.settings import Settings
from ppca_dask.filling.validation import Checks, Validation
from ppca_dask.labels.attributes import truthful
from ppca_dask.labels.layout import COMPONENT, Grid, Layout
from ppca_dask.labels.roster import Roster
from ppca_dask.maths import packed
from ppca_dask.maths.model import LatentModel, Uncertainty
from ppca_dask.maths.moments import ColumnStats, Moments
from ppca_dask.outputs.layout_store import StoredLayout
from ppca_dask.outputs.step_store import describe_steps, restored_steps, step_tables
from ppca_dask.preprocessing.pipeline import Pipeline

FORMAT = 3
"""It adds lists of variables, which a reader of format 2 would misread. Other models stay 2."""
_VERSION = "ppca_dask_format"

# Each array's name and long name. Those of a feature have its dimensions last.
_PER_FEATURE = {
    "components": "orthonormal principal axes of the analysed data",
    "loadings": "loadings: x = mean + z @ loadings + noise",
    "mean": None,  # It is the input's own quantity, and so has the input's attributes.
    "noise": "noise variance, in the input's units squared",
    "deviation": "standard deviation",
    "factor": "weight over scale: analysed data = factor * (x - mean)",
    "weights": "weights, as given",
    "uncertainty_variance": "variance that the uncertain mean and loadings add to a prediction",
    "uncertainty_shared": "variance of each loading, where it has no covariance of its own",
    "moments_count": "number of samples in which the feature is observed",
    "moments_mean": "mean of the samples so far",
    "moments_squares": "sum of squares about the mean",
}
_WHOLE_MODEL = {
    "explained_variance": ((COMPONENT,), "eigenvalue of the analysed covariance, with divisor n"),
    "explained_variance_ratio": ((COMPONENT,), "fraction of the total variance"),
    "total_variance": ((), "total variance of the analysed data"),
    "log_likelihood": ((), "log-likelihood of the observed training entries"),
    "n_samples": ((), "number of samples that held any data"),
    "sample_size": ((), "how many samples the weighted ones count as"),
    "rotation": ((COMPONENT, "unrotated_component"), "loadings = rotation @ unrotated loadings"),
    "objective": (("iteration",), "log-likelihood, or its bound, after each iteration"),
    "uncertainty_features": (("rare_feature",), "position of a rarely seen feature"),
    "uncertainty_covariance": (("component_pair", "rare_feature"), "covariance of its loadings"),
    "uncertainty_centre": ((COMPONENT, "rare_feature"), "z at which it is predicted best"),
    "moments_scatter": (("scatter_row", "scatter_column"), "sum of centred outer products"),
}
_GAP = "gap_"  # before the names of the gap model's arrays, and of their own dimensions
_PREDICTIVE = ("mean", "loadings", "noise", "deviation", "factor", "uncertainty")
_PER_FEATURE |= {
    _GAP + name: f"of the model that fills gaps: {about or name}"
    for name, about in _PER_FEATURE.items()
    if name.startswith(_PREDICTIVE)
}
_WHOLE_MODEL |= {
    _GAP + name: (tuple(_GAP + dim for dim in dims), f"of the model that fills gaps: {about}")
    for name, (dims, about) in _WHOLE_MODEL.items()
    if name.startswith(_PREDICTIVE)
}
_DIGEST = "sample_digest"  # A coordinate, which a reader that does not know it passes over.
_RESERVED = {_DIGEST, *_PER_FEATURE, *_WHOLE_MODEL}
_RESERVED |= {dim for dims, _ in _WHOLE_MODEL.values() for dim in dims}
_MASKED = ("loadings", "noise", "deviation")
_IN_UNITS = ("loadings", "deviation", "mean", "moments_mean")
_SQUARED = ("noise", "uncertainty_variance", "uncertainty_shared", "moments_squares")
_PURE = {"components", "explained_variance_ratio", "rotation", "log_likelihood", "objective"}
_PURE |= {"n_samples", "sample_size", "moments_count"}
_RARE = ("features", "covariance", "centre")
_STATS = ("count", "mean", "squares")


@dataclass(frozen=True)
class SavedModel:
    """Everything in a model's store."""

    model: LatentModel
    layout: Layout
    pipeline: Pipeline
    estimator: str
    parameters: dict[str, Any]
    report: dict[str, Any]
    moments: Moments | None = None
    weights: np.ndarray | None = None
    """One for each feature, if they were given as an array."""
    gap_model: LatentModel | None = None
    """Only what predicts is kept of it."""
    checks: Checks = field(default_factory=Checks)
    roster: Roster | None = None


def to_dataset(saved: SavedModel) -> xr.Dataset:
    layout, tables = saved.pipeline.describe(saved.layout), step_tables(saved.pipeline)
    stored = StoredLayout.of(layout, {*_RESERVED, *tables, *(f"{name}_row" for name in tables)})
    variables = {}
    for name, values in {**_arrays(saved), **tables}.items():
        if name in _WHOLE_MODEL:
            dims, long_name = _WHOLE_MODEL[name]
            variables[name] = xr.Variable(dims, values, {"long_name": long_name, **_units(name)})
            continue
        component = _GAP * name.startswith(_GAP) + COMPONENT
        leading = (f"{name}_row" if name in tables else component,) * (values.ndim - 1)
        parts = zip(stored.places, layout.grids, layout.split(values), strict=True)
        for (prefix, dims), grid, part in parts:
            variables[prefix + name] = xr.Variable((*leading, *dims), part, _attrs(name, grid))
    attrs = {
        _VERSION: FORMAT if layout.kind == "list" else 2,
        "estimator": saved.estimator,
        "parameters": _json(saved.parameters),
        "report": _json({key: value for key, value in saved.report.items() if key != "objective"}),
        "layout": _json(stored.description),
        "preprocess": _json(describe_steps(saved.pipeline)),
        "gaps": _json(asdict(saved.checks)),
        "input_attrs": _json([dict(grid.attrs) for grid in saved.layout.grids]),
        "components": _json(
            {"flipped": saved.model.flipped, "shrinkage": saved.model.measured_shrinkage}
        ),
    }
    coords = {COMPONENT: np.arange(saved.model.q), **stored.coords}
    if saved.roster:
        attrs["salt"] = saved.roster.salt
        about = {"long_name": "salted digest of a training sample's ID", "units": "1"}
        coords[_DIGEST] = xr.Variable(_DIGEST, saved.roster.digests, about)
    return truthful(xr.Dataset(variables, coords, attrs))


def from_dataset(dataset: xr.Dataset) -> SavedModel:
    name, version = dataset.encoding.get("source", "The store"), dataset.attrs.get(_VERSION)
    if isinstance(version, int) and version > FORMAT:
        raise ValueError(
            f"{name} is a model of format version {version}, newer than this ppca-dask reads "
            f"({FORMAT}). Upgrade ppca-dask."
        )
    try:
        if version not in range(1, FORMAT + 1):
            raise KeyError(_VERSION)
        return _restored(dataset)
    except (KeyError, TypeError, ValueError, IndexError, AttributeError) as error:
        raise ValueError(
            f"{name} is not a whole model: {type(error).__name__}: {error}. Copy or save it again."
        ) from error


def _arrays(saved: SavedModel) -> dict[str, Any]:
    """Every array by its name in the store, with the features of all variables side by side."""
    model = saved.model
    arrays: dict[str, Any] = {
        "components": np.where(np.isnan(model.mean), np.nan, model.components)
    }
    arrays.update(
        _predictive(model),
        explained_variance=model.eigenvalues,
        explained_variance_ratio=model.eigenvalues / model.total_variance,
        total_variance=model.total_variance,
        log_likelihood=model.log_likelihood,
        n_samples=model.n_samples,
        rotation=model.rotation,
        objective=np.array(saved.report["objective"], np.float64),
    )
    if model.sample_size is not None:
        arrays["sample_size"] = model.sample_size
    if saved.weights is not None:
        arrays["weights"] = saved.weights
    if saved.gap_model:
        arrays.update({_GAP + name: x for name, x in _predictive(saved.gap_model).items()})
    if saved.moments:
        arrays.update({f"moments_{name}": getattr(saved.moments.stats, name) for name in _STATS})
        arrays["moments_scatter"] = saved.moments.scatter
    return arrays


def _predictive(model: LatentModel) -> dict[str, np.ndarray]:
    masked = np.isnan(model.mean)
    arrays = {name: np.where(masked, np.nan, getattr(model, name)) for name in _MASKED}
    if doubt := model.uncertainty:
        kept = ("variance", "shared", *(_RARE if len(doubt.features) else ()))
        arrays.update({f"uncertainty_{name}": getattr(doubt, name) for name in kept})
    return {"mean": model.mean, "factor": model.factor, **arrays}


def _attrs(name: str, grid: Grid) -> Mapping[str, Any]:
    if name == "mean":
        return {"long_name": str(grid.name or "mean"), **grid.attrs}
    about = _PER_FEATURE.get(name) or "{1}, of preprocessing {0}".format(*name.split("_", 1))
    return {"long_name": about, **_units(name, grid.attrs.get("units")), **grid.references}


def _units(name: str, given: Any = None) -> dict[str, Any]:
    """Where they are known. Those of the analysed data depend on the weights and the scale."""
    name = name.removeprefix(_GAP)
    if name in _PURE:
        return {"units": "1"}
    if given is None or name not in (*_IN_UNITS, *_SQUARED):
        return {}
    return {"units": given if name in _IN_UNITS else f"({given})^2"}


def _json(value: Any) -> str:
    return json.dumps(
        value, default=lambda x: x.tolist() if isinstance(x, np.ndarray | np.generic) else str(x)
    )


def _restored(dataset: xr.Dataset) -> SavedModel:
    """Format 1 is format 2 without steps, a gap model or checks."""
    coords = {str(name): variable for name, variable in dataset.variables.items()}
    stored = StoredLayout(coords, json.loads(dataset.attrs["layout"]))
    steps, attrs = [], [dataset[f"{prefix}mean"].attrs for prefix, _ in stored.places]
    if dataset.attrs[_VERSION] > 1:
        steps, attrs = (json.loads(dataset.attrs[key]) for key in ("preprocess", "input_attrs"))
    layout = stored.restored(dataset.sizes, attrs)
    arrays = _read_arrays(dataset, stored)
    about = json.loads(dataset.attrs.get("components", "{}"))
    model = LatentModel(
        components=np.nan_to_num(arrays["components"], copy=False),
        eigenvalues=arrays["explained_variance"],
        rotation=arrays["rotation"],
        total_variance=float(arrays["total_variance"]),
        n_samples=int(arrays["n_samples"]),
        log_likelihood=float(arrays["log_likelihood"]),
        sample_size=float(arrays["sample_size"]) if "sample_size" in arrays else None,
        measured_shrinkage=np.array(about["shrinkage"], float) if about.get("shrinkage") else None,
        flipped=tuple(about.get("flipped", ())),
        **_predictive_fields(arrays),
    )
    gap = {name.removeprefix(_GAP): x for name, x in arrays.items() if name.startswith(_GAP)}
    moments = None
    if "moments_scatter" in arrays:
        stats = ColumnStats(*(arrays[f"moments_{name}"] for name in _STATS))
        moments = Moments(model.n_samples, stats, arrays["moments_scatter"])
    salt = dataset.attrs.get("salt")
    return SavedModel(
        model=model,
        layout=layout,
        pipeline=restored_steps(steps, arrays, layout),
        estimator=dataset.attrs["estimator"],
        parameters=json.loads(dataset.attrs["parameters"]),
        report={**json.loads(dataset.attrs["report"]), "objective": arrays["objective"].tolist()},
        moments=moments,
        weights=arrays.get("weights"),
        gap_model=replace(model, **_predictive_fields(gap)) if gap else None,
        checks=_checks(**json.loads(dataset.attrs.get("gaps", "{}"))),
        roster=Roster(salt, dataset[_DIGEST].values.astype(np.int64)) if salt else None,
    )


def _read_arrays(dataset: xr.Dataset, stored: StoredLayout) -> dict[str, np.ndarray]:
    """The inverse of what `to_dataset` does to `_arrays`."""

    def flat(key: str, dims: tuple[str, ...]) -> np.ndarray:
        values = dataset.variables[key].transpose(..., *dims).values
        return values.reshape(*values.shape[: values.ndim - len(dims)], -1)

    arrays = {
        name: dataset.variables[name].transpose(*dims).values
        for name, (dims, _) in _WHOLE_MODEL.items()
        if name in dataset
    }
    first = stored.places[0][0]
    for name in (str(key).removeprefix(first) for key in dataset.data_vars):
        if name not in _WHOLE_MODEL and first + name in dataset:
            parts = [flat(prefix + name, dims) for prefix, dims in stored.places]
            arrays[name] = np.concatenate(parts, axis=-1) if len(parts) > 1 else parts[0]
    return arrays


def _checks(
    gap_fraction: float = 0.0,
    validation: Any = None,
    calibration: Any = None,
    local: Any = None,
    settled: bool = True,
) -> Checks:
    return Checks(
        gap_fraction,
        validation and Validation(**validation),
        calibration and Calibration(**calibration),
        local and Settings.restored(local),
        settled,
    )


def _predictive_fields(arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    fields: dict[str, Any] = {name: np.nan_to_num(arrays[name], copy=False) for name in _MASKED}
    fields.update(mean=arrays["mean"], factor=arrays["factor"], uncertainty=_uncertainty(arrays))
    return fields


def _uncertainty(arrays: Mapping[str, np.ndarray]) -> Uncertainty | None:
    if "uncertainty_variance" not in arrays:
        return None
    q = len(arrays["loadings"])
    rare = [np.zeros(0, np.int64), np.zeros((packed.size(q), 0)), np.zeros((q, 0))]
    if "uncertainty_features" in arrays:
        rare = [arrays[f"uncertainty_{name}"] for name in _RARE]
    return Uncertainty(arrays["uncertainty_variance"], arrays["uncertainty_shared"], *rare)
