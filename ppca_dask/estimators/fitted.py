"""A fitted estimator's attributes and views, labelled as its input was."""

from collections.abc import Hashable
from typing import Any, ClassVar

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from ppca_dask.estimators.summary import Summary
from ppca_dask.filling.validation import Checks, Validation
from ppca_dask.labels.layout import COMPONENT, Layout
from ppca_dask.labels.rows import name_components
from ppca_dask.labels.variants import are_genotypes
from ppca_dask.maths.model import LatentModel
from ppca_dask.preprocessing.pipeline import Pipeline
from ppca_dask.solvers.request import Fit, Report


class FittedAttributes:
    """All of them are read from one frozen fit and one layout."""

    _fit: Fit
    _checks: Checks
    _pipeline: Pipeline
    _layout: Layout
    _parameters: dict[str, Any]
    """As they were for the fit, whatever has been set since. Array weights are flat."""
    _prefix: ClassVar[str] = "PC"
    noise_variance_: Any

    def __sklearn_is_fitted__(self) -> bool:
        return "_fit" in vars(self)

    def _require_fit(self) -> None:
        if not self.__sklearn_is_fitted__():
            from sklearn.exceptions import NotFittedError

            raise NotFittedError(
                f"This {type(self).__name__} is not fitted yet. Call fit first, or give "
                "partial_fit more samples than components."
            )

    @property
    def _model(self) -> LatentModel:
        self._require_fit()
        return self._fit.model

    @property
    def _gap_model(self) -> LatentModel:
        self._require_fit()
        return self._fit.gap_model or self._fit.model

    def _per_feature(
        self, values: np.ndarray, name: str, in_units: bool = False, writeable: bool = False
    ) -> Any:
        """Attributes are read-only, since writing into one could not change the model."""
        values = np.where(np.isnan(self._model.mean), np.nan, values)
        values.flags.writeable = writeable
        return self._layout.per_feature(values, name, in_units)

    def _per_component(self, values: np.ndarray, name: str, writeable: bool = False) -> Any:
        values = values.copy()
        values.flags.writeable = writeable
        if self._layout.kind == "array":
            return values
        return xr.DataArray(values, {COMPONENT: np.arange(len(values))}, COMPONENT, name)

    def _latent(self, result: Any) -> Any:
        """Name the components of a result over z, which need not be the principal axes."""
        return self._named(result, "RC" if self._parameters["rotation"] else self._prefix)

    def _named(self, result: Any, prefix: str = "PC") -> Any:
        """With what figures call its components, and with their shares of the variance."""
        if isinstance(result, list):
            return [self._named(part, prefix) for part in result]
        named, model = name_components(result, prefix), self._model
        if isinstance(result, np.ndarray):
            named.flags.writeable = result.flags.writeable
        elif hasattr(named, "coords") and prefix != "F":
            variances = model.eigenvalues if prefix == "PC" else model.rotated_variance
            shares = " ".join(f"{share:.1%}" for share in variances / model.total_variance)
            named.coords[COMPONENT].attrs["variance_shares"] = shares
        return named

    @property
    def components_(self) -> Any:
        """The orthonormal principal axes of the analysed data: (component, features...)."""
        return self._named(self._per_feature(self._model.components, "components"))

    @property
    def loadings_(self) -> Any:
        """`(W R)ᵀ` in the input's units, so that `x ≈ mean_ + z @ loadings_`."""
        return self._latent(self._per_feature(self._model.loadings, "loadings", in_units=True))

    @property
    def mean_(self) -> Any:
        return self._per_feature(self._model.mean, "mean", in_units=True)

    @property
    def explained_variance_(self) -> Any:
        """The eigenvalues of the analysed data's covariance, with divisor n."""
        return self._per_component(self._model.eigenvalues, "explained_variance")

    @property
    def explained_variance_ratio_(self) -> Any:
        shares = self._model.eigenvalues / self._model.total_variance
        return self._per_component(shares, "explained_variance_ratio")

    @property
    def shrinkage_(self) -> Any:
        """The factor by which a new sample's score falls short of a training sample's."""
        return self._per_component(self._model.shrinkage, "shrinkage")

    @property
    def rotated_variance_(self) -> Any:
        """The variance that each rotated component accounts for."""
        self._require_fit()
        if self._parameters["rotation"] is None:
            raise AttributeError('rotated_variance_ needs a model with rotation="varimax".')
        return self._latent(self._per_component(self._model.rotated_variance, "rotated_variance"))

    @property
    def rotated_variance_ratio_(self) -> Any:
        shares = np.asarray(self.rotated_variance_) / self._model.total_variance
        return self._latent(self._per_component(shares, "rotated_variance_ratio"))

    @property
    def log_likelihood_(self) -> float:
        """Of the observed training entries, in total, in the input's units."""
        return self._model.log_likelihood

    @property
    def n_components_(self) -> int:
        return self._model.q

    @property
    def n_samples_(self) -> int:
        """n: the samples that hold any data."""
        return self._model.n_samples

    @property
    def n_features_fitted_(self) -> int:
        """d: the features that are neither masked nor left out."""
        return int(self._model.fitted.sum())

    @property
    def n_features_observed_(self) -> int:
        """The features that hold data and have weight, whether or not they vary."""
        observed, weights = ~np.isnan(self._model.mean), self._parameters["weights"]
        return int(np.sum(observed & (weights != 0 if isinstance(weights, np.ndarray) else True)))

    @property
    def n_iter_(self) -> int:
        return len(self.report_.objective)

    @property
    def report_(self) -> Report:
        self._require_fit()
        return self._fit.report

    @property
    def validation_(self) -> Validation | None:
        """How `impute` did on the entries that the fit held out, if it held any out."""
        self._require_fit()
        return self._checks.validation

    @property
    def sample_dims_(self) -> tuple[Hashable, ...]:
        self._require_fit()
        return self._layout.sample_dims

    @property
    def variables_(self) -> tuple[Hashable, ...]:
        """The names of the fitted variables, if they had any."""
        self._require_fit()
        return tuple(g.name for g in self._layout.grids if g.name is not None)

    @property
    def genotypes_(self) -> bool:
        """Whether the features are variants, so that `project` corrects new samples."""
        self._require_fit()
        return are_genotypes(self._layout, self._parameters["scale"])

    def eigenvalue_errors(self, n_effective: ArrayLike | None = None) -> Any:
        """The sampling error of each eigenvalue by North's rule, `λ √(2 / n)`.

        Parameters
        ----------
        n_effective : float or array, optional
            The number of independent samples, where that is less than the number fitted: one
            for all the components, or one for each.
        """
        model = self._model
        sizes = np.asarray(model.size if n_effective is None else n_effective)
        numbers = sizes.dtype.kind in "iuf" and sizes.shape in ((), (1,), (model.q,))
        if not (numbers and np.all(sizes > 0)):
            raise ValueError(
                f"n_effective={n_effective!r} must be positive: one number, or one for each of "
                f"the {model.q} components."
            )
        return self._per_component(model.eigenvalue_errors(sizes), "eigenvalue_error", True)

    def _regressions(self) -> np.ndarray:
        raise NotImplementedError

    def regression_maps(self) -> Any:
        """Each feature's change, in its own units, per standard deviation of each component."""
        maps = self._per_feature(self._regressions(), "regression", in_units=True, writeable=True)
        return self._latent(maps)

    def correlation_maps(self) -> Any:
        """Each feature's correlation with each component; NaN for one that is constant."""
        deviation = self._model.deviation
        correlations = self._regressions() / np.where(deviation > 0, deviation, np.nan)
        return self._latent(
            self._per_feature(correlations.clip(-1, 1), "correlation", writeable=True)
        )

    def summary(self) -> str:
        """A readable account of the fit."""
        return self._summary().text()

    def _summary(self) -> Summary:
        model, rotated = self._model, self._parameters["rotation"] is not None
        about = self.report_, self._layout, self._pipeline.steps, self._checks
        return Summary(type(self).__name__, model, *about, rotated)
