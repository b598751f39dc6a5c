"""A scikit-learn transformer from series to features."""

from collections.abc import Mapping
from typing import Any, Self, final

import attrs
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from hdsr_core.data.cohort import Cohort
from hdsr_core.errors import DataError
from hdsr_core.estimator import build
from hdsr_core.ingestion.coercion import coerce_to_cohort
from hdsr_core.ingestion.merging import concatenate_cohorts
from hdsr_core.modeling.config import COMPONENT_KINDS
from hdsr_core.options.conversion import structure_options
from hdsr_core.utils.array_types import FloatArray

_NESTED_PARAMETERS = (*COMPONENT_KINDS, "drift", "preprocess")
"""The parameters whose options can be addressed as `parameter__option`."""


def by_subject(data: Any) -> list[Cohort]:
    """Split data into a list that scikit-learn can index by subject.

    Args:
        data: Any data that `Estimator.fit` takes.

    Returns:
        One cohort per subject, with its times, trials and inputs.
    """
    cohort = coerce_to_cohort(data)
    return [cohort.select([name]) for name in cohort.subjects]


@final
class FeatureTransformer(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Transforms series to features. Under cross-validation, the shared weights are fitted without the test subjects.

    The parameters are those of `build`, and the seed of the fit. `X` has one entry per subject: an array (subjects,
    time, channels), a list of (time, channels) arrays, or the result of `by_subject`.

    `set_params`, and so `GridSearchCV`, take the options of a component, of `drift` and of `preprocess` as nested
    parameters, such as `trainer__updates`.

    Attributes:
        estimator_: The fitted `Estimator`.
        n_features_in_: The number of channels in the training data. Series may differ in length.
    """

    def __init__(
        self,
        model: Any = None,
        hier: Any = None,
        obs: Any = None,
        trainer: Any = None,
        features: int | None = None,
        drift: Any = None,
        preprocess: Any = None,
        *,
        preset: str | None = None,
        noise_features: Any = None,
        seed: int = 0,
    ) -> None:
        self.model = model
        self.hier = hier
        self.obs = obs
        self.trainer = trainer
        self.features = features
        self.drift = drift
        self.preprocess = preprocess
        self.preset = preset
        self.noise_features = noise_features
        self.seed = seed

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        tags.input_tags.allow_nan = True
        return tags

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters and, if `deep`, the options that they hold, as `parameter__option`."""
        parameters: dict[str, Any] = super().get_params(deep=False)
        if deep:
            for name in _NESTED_PARAMETERS:
                parameters |= {f"{name}__{option}": value for option, value in _get_options(parameters[name]).items()}
        return parameters

    def set_params(self, **params: Any) -> Self:
        """Set parameters and then nested options, and return this transformer.

        A nested option replaces its parameter with an updated copy, so that the caller's mapping is not modified.
        """
        options_by_parameter: dict[str, dict[str, Any]] = {}
        for key, value in params.items():
            name, _, option = key.partition("__")
            if option and name in _NESTED_PARAMETERS:
                options_by_parameter.setdefault(name, {})[option] = value
            else:
                super().set_params(**{key: value})
        for name, options in options_by_parameter.items():
            setattr(self, name, _replace_options(name, getattr(self, name), options))
        return self

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit a model to the series `X`, and return this transformer. `y` is ignored."""
        settings = {name: value for name, value in self.get_params(deep=False).items() if name != "seed"}
        self.estimator_ = build(**settings).fit(_convert_to_cohort(X), seed=self.seed, check=False, progress=False)
        self.n_features_in_ = len(self.estimator_.channels)
        return self

    def transform(self, X: Any) -> FloatArray:
        """Return (subjects, features). Training subjects are inferred too, so that all features are comparable."""
        check_is_fitted(self)
        return np.asarray(self.estimator_.infer(_convert_to_cohort(X)).features)

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """Return the feature names "f1", "f2", ... `input_features` is ignored."""
        check_is_fitted(self)
        return np.array(self.estimator_.features.columns, object)


def _get_options(value: Any) -> dict[str, Any]:
    """Return the options of a mapping or an instance. A name, a bool and None hold no options."""
    if attrs.has(type(value)):
        return {field.alias: getattr(value, field.name) for field in attrs.fields(type(value)) if field.init}
    return dict(value) if isinstance(value, Mapping) else {}


def _replace_options(parameter_name: str, value: Any, options: dict[str, Any]) -> Any:
    """Return a copy of the parameter `value` with `options` set. Those of a mapping are validated by `fit`."""
    if isinstance(value, str):
        value = {"name": value}
    merged_options = _get_options(value) | options
    if attrs.has(type(value)):
        return structure_options(type(value), merged_options, parameter_name)
    return merged_options


def _convert_to_cohort(X: Any) -> Cohort:
    if isinstance(X, pd.DataFrame):
        raise DataError(
            "X is a DataFrame. scikit-learn treats its rows as subjects, and would split series between folds.",
            fix="pass `analysis.by_subject(table)`.",
        )
    if isinstance(X, list | tuple) and X and all(isinstance(entry, Cohort) for entry in X):
        return concatenate_cohorts({str(index): cohort for index, cohort in enumerate(X)})
    return coerce_to_cohort(X)
