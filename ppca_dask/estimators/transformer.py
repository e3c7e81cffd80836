"""What makes an estimator a scikit-learn transformer."""

from typing import Any

import pandas as pd
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from ppca_dask.estimators.base import LatentEstimator
from ppca_dask.labels.layout import Layout
from ppca_dask.labels.rows import prefix_of


class Transformer(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator, LatentEstimator
):
    def transform(self, X: Any, unit_variance: bool = False) -> Any:
        scores = super().transform(X, unit_variance)
        if self._wants_pandas and (prefix := prefix_of(scores)) != "PC":
            # scikit-learn names the columns for the class, whatever the components are.
            scores = pd.DataFrame(scores, X.index if isinstance(X, pd.DataFrame) else None)
            scores.attrs["prefix"] = prefix
        return scores

    transform.__doc__ = LatentEstimator.transform.__doc__

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    @property
    def _n_features_out(self) -> int:
        return self._model.q

    def _check_names(self, x: Any, given: Layout) -> None:
        named = isinstance(x, pd.DataFrame) and x.columns.inferred_type == "string"
        if named and self._layout.names not in (None, given.names):
            validate_data(self, x, reset=False, skip_check_array=True)

    @property
    def _wants_pandas(self) -> bool:
        config = getattr(self, "_sklearn_output_config", {})
        return config.get("transform", get_config()["transform_output"]) == "pandas"

    def _framed(self, result: Any, x: Any, like_input: bool) -> Any:
        """A DataFrame for a DataFrame, if `set_output` has asked for pandas."""
        if not self._wants_pandas or not isinstance(x, pd.DataFrame):
            return result
        columns = x.columns if like_input else self.get_feature_names_out()
        return pd.DataFrame(result, x.index, columns)

    @property
    def _repr_html_(self) -> Any:
        return self._summary().html if self.__sklearn_is_fitted__() else super()._repr_html_

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, str]:
        if not self.__sklearn_is_fitted__():
            return super()._repr_mimebundle_(**kwargs)
        return {"text/plain": repr(self), "text/html": self._summary().html()}
