import copy

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import get_tags

from hdsr_core import DataError, OptionError, analysis
from hdsr_core.preprocessing.options import Preprocess


@pytest.fixture
def transformer():
    return analysis.FeatureTransformer(trainer={"dynamics": "stochastic", "updates": 50}, features=2)


@pytest.mark.parametrize("convert_data", [np.asarray, analysis.by_subject])
def test_pipeline_supports_cross_validation(transformer, oscillator_cohort, convert_data):
    pipeline = make_pipeline(transformer, LogisticRegression())
    scores = cross_val_score(
        pipeline, convert_data(oscillator_cohort), oscillator_cohort.labels["group"], cv=2, error_score="raise"
    )
    assert scores.min() > 0.9


def test_clone_is_unfitted_and_reproduces_features(transformer, oscillator_cohort):
    series = list(np.asarray(oscillator_cohort)[:6])
    features = transformer.set_output(transform="pandas").fit_transform(series)
    assert list(features.columns) == ["f1", "f2"]
    with pytest.raises(NotFittedError):
        clone(transformer).transform(series)
    np.testing.assert_array_equal(clone(transformer).fit(series).transform(series), features)


def test_dataframe_input_raises_data_error(transformer, oscillator_cohort):
    with pytest.raises(DataError, match="by_subject"):
        transformer.fit(oscillator_cohort.to_frame())


def test_n_features_in_is_channel_count_for_series_of_unequal_length(transformer):
    rng = np.random.default_rng(0)
    series = [rng.normal(size=(length, 3)) for length in (40, 50, 60, 70)]
    assert not hasattr(transformer, "n_features_in_")
    assert make_pipeline(transformer).fit(series).n_features_in_ == 3
    with pytest.raises(DataError, match="channel"):
        transformer.transform([values[:, :2] for values in series])


def test_input_tags_declare_three_dimensional_arrays_with_nan(transformer):
    tags = get_tags(transformer)
    assert tags.input_tags.three_d_array
    assert tags.input_tags.allow_nan
    assert not tags.input_tags.two_d_array
    series = np.random.default_rng(0).normal(size=(4, 50, 2))
    series[:, ::7] = np.nan
    features = transformer.fit_transform(series)
    assert features.shape == (4, 2)
    assert np.isfinite(features).all()
    assert features.dtype == tags.transformer_tags.preserves_dtype[0]


@pytest.mark.parametrize(
    ("name", "value", "options", "expected"),
    [
        ("model", None, {"hidden": 8}, {"hidden": 8}),
        ("model", "shplrnn", {"hidden": 8}, {"name": "shplrnn", "hidden": 8}),
        ("trainer", {"updates": 5, "batch": 2}, {"updates": 9, "window": 4}, {"updates": 9, "batch": 2, "window": 4}),
        ("preprocess", Preprocess(embed=2), {"stride": np.int64(3)}, Preprocess(embed=2, stride=3)),
    ],
)
def test_set_params_sets_nested_options_on_copy(name, value, options, expected):
    original = copy.deepcopy(value)
    nested_params = {f"{name}__{option}": option_value for option, option_value in options.items()}
    transformer = analysis.FeatureTransformer(**{name: value})
    assert transformer.set_params(**nested_params) is transformer
    assert value == original
    assert getattr(clone(transformer), name) == expected
    assert nested_params.items() <= transformer.get_params().items()
    assert nested_params.keys().isdisjoint(transformer.get_params(deep=False))
    assert getattr(analysis.FeatureTransformer().set_params(**transformer.get_params()), name) == expected


def test_nested_option_applies_after_its_parameter_is_replaced(transformer):
    transformer.set_params(trainer__updates=7, trainer={"batch": 2})
    assert transformer.trainer == {"batch": 2, "updates": 7}


def test_unknown_parameter_or_option_raises(transformer, oscillator_cohort):
    with pytest.raises(ValueError, match="Invalid parameter 'traner'"):
        transformer.set_params(traner__updates=7)
    with pytest.raises(OptionError, match="did you mean 'stride'"):
        analysis.FeatureTransformer(preprocess=Preprocess()).set_params(preprocess__strid=2)
    with pytest.raises(OptionError, match="did you mean 'updates'"):
        transformer.set_params(trainer__update=7).fit(oscillator_cohort)


def test_grid_search_passes_nested_option_to_fit(transformer, oscillator_cohort):
    pipeline = make_pipeline(transformer, LogisticRegression())
    search = GridSearchCV(pipeline, {"featuretransformer__trainer__updates": [7]}, cv=2, error_score="raise")
    search.fit(np.asarray(oscillator_cohort)[:8, :100], oscillator_cohort.labels["group"].iloc[:8])
    trainer_settings = search.best_estimator_[0].estimator_.settings["trainer"]
    assert trainer_settings["updates"] == 7
    assert trainer_settings["dynamics"] == "stochastic"
    assert transformer.trainer["updates"] == 50
