"""The key tables of format 1 must match the released files, and cover every field that must be stored."""

from pathlib import Path

import attrs
import pytest

from hdsr_core.data.schema import FORMAT_1_KEYS
from hdsr_core.interfaces.problem import Regression
from hdsr_core.modeling.feature_basis import FeatureBasis
from hdsr_core.modeling.fitted_model import HoldoutResult, PopulationStatistics
from hdsr_core.modeling.subject_results import SubjectResults
from hdsr_core.serialization import container, format_v1, format_v2
from hdsr_core.serialization.format_v1 import CheckpointHeader, CheckpointIdentity, ModelHeader
from hdsr_core.training.state import FitState

STORED_DIRECTORY = Path(__file__).parents[1] / "stored/format-1"
SETTINGS_KEYS = {"model", "hier", "obs", "trainer", "features", "drift", "preprocess"}
MARGIN_KEYS = {format_v2.EQUIVALENCE_MARGIN_KEY: "equivalence_margin"}


def test_stored_model_has_exactly_the_listed_keys():
    """The model is deterministic, so it has no regression."""
    header, arrays = container.read_container(STORED_DIRECTORY / "model.hdsr", "model")
    assert set(header) == {*ModelHeader, *format_v1.NAME_LISTS}
    assert set(header[ModelHeader.PROBLEM]) == set(format_v1.PROBLEM)
    assert set(header[ModelHeader.HOLDOUT_RESULT]) == set(format_v1.HOLDOUT_RESULT)
    assert set(header[ModelHeader.SCHEMA]) == set(FORMAT_1_KEYS)
    weight_prefixes = (f"{format_v1.INITIAL_WEIGHTS_PREFIX}/", f"{format_v1.SHARED_WEIGHTS_PREFIX}/")
    assert {key for key in arrays if not key.startswith(weight_prefixes)} == {
        format_v1.HISTORY_KEY,
        *format_v1.PREPROCESSOR,
        *format_v1.POPULATION,
        *format_v1.FEATURE_BASIS,
        *format_v1.SUBJECT_RESULTS,
    }


def test_stored_checkpoint_has_exactly_the_listed_keys():
    header, arrays = container.read_container(STORED_DIRECTORY / "checkpoint.hdsr", "checkpoint")
    assert set(header) == set(CheckpointHeader)
    assert set(header[CheckpointHeader.IDENTITY]) == {*CheckpointIdentity, *SETTINGS_KEYS}
    assert set(header[CheckpointHeader.PLAN]) == set(format_v1.FIT_PLAN)
    assert set(arrays) == set(format_v1.FIT_STATE)


@pytest.mark.parametrize(
    ("stored_class", "table"),
    [
        (SubjectResults, format_v1.SUBJECT_RESULTS | format_v2.FREE_RUNS),
        (PopulationStatistics, {**format_v1.POPULATION, format_v2.NOISE_LOADINGS_KEY: "noise_loadings"}),
        (FeatureBasis, format_v1.FEATURE_BASIS),
        (Regression, format_v1.REGRESSION),
        (HoldoutResult, format_v1.HOLDOUT_RESULT | format_v2.NONLINEARITY_TEST | MARGIN_KEYS),
        (FitState, format_v1.FIT_STATE),
    ],
)
def test_every_field_has_one_stored_key(stored_class, table):
    assert sorted(table.values()) == sorted(attrs.fields_dict(stored_class))
