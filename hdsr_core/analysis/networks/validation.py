"""The check that a model has `NetworkStatistics`."""

from hdsr_core.errors import DataError
from hdsr_core.modeling.fitted_model import FittedModel
from hdsr_core.modeling.network_statistics import (
    MAX_CHANNEL_COUNT,
    MAX_MATRIX_ELEMENTS,
    NetworkStatistics,
    can_store_moments,
)


def get_network_statistics(fitted: FittedModel) -> NetworkStatistics:
    """Return the statistics of `fitted`, or raise DataError with the reason why it has none."""
    if fitted.network_statistics is not None:
        return fitted.network_statistics
    if not can_store_moments(len(fitted.subjects), len(fitted.channels)):
        raise DataError(
            f"Networks are limited to {MAX_CHANNEL_COUNT} channels, and to {MAX_MATRIX_ELEMENTS:,} for subjects * "
            f"channels². The model has {len(fitted.channels)} channels and {len(fitted.subjects):,} subjects.",
            fix="fit a selection of the channels or subjects.",
        )
    raise DataError(
        "Networks are regressions on observed values, and this model holds no statistics of those: its subjects are "
        "virtual (`at`), or it was imported, or its file has format 1.",
        fix="call `fit` or `infer` on the data. `analysis.mean_jacobian` describes the map of any subject.",
    )
