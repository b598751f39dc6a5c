"""Reads data for a fitted model, whose column names are the defaults of the flags."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hdsr_core.cli._data_options import print_notes, read_data
from hdsr_core.errors import OptionError

if TYPE_CHECKING:
    from hdsr_core.data.cohort import Cohort
    from hdsr_core.estimator import Estimator


def read_model_data(estimator: Estimator, source: str | Path, read_options: Mapping[str, Any]) -> Cohort:
    """Read `source` with the options of the training data.

    `read_options` take precedence, except that their missing-value codes extend those of the model.
    """
    from hdsr_core.prediction.alignment import read_for_model

    if read_options.get("missing", ["none"]) != ["none"]:
        model_codes = estimator.fitted.schema.missing or ()
        read_options = {**read_options, "missing": [*model_codes, *read_options["missing"]]}
    return read_for_model(estimator.fitted, lambda **defaults: read_data(source, read_options, defaults))


def read_future_inputs(estimator: Estimator, source: Path | None) -> Cohort | None:
    """Read the file of --future-inputs and print its notes, or return None if `source` is None."""
    from hdsr_core.prediction.alignment import get_required_inputs, get_schema_read_options
    from hdsr_core.prediction.future_inputs import read_input_table

    if source is None:
        return None
    if not get_required_inputs(estimator.fitted):
        raise OptionError("The model requires no inputs.", fix="remove --future-inputs.")
    cohort = read_input_table(estimator.fitted, source, get_schema_read_options(estimator.fitted.schema))
    print_notes(cohort)
    return cohort
