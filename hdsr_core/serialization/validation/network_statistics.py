"""Validation of the stored moments and covariates from which networks are estimated."""

import numpy as np

from hdsr_core.modeling.network_statistics import MAX_LAG, NetworkStatistics, can_store_moments
from hdsr_core.preprocessing.subject_table import Constraint
from hdsr_core.serialization.validation.arrays import ArraySpec, get_table_specs, require_condition, validate_arrays


def validate_network_statistics(statistics: NetworkStatistics, subject_count: int, channel_count: int) -> None:
    index_arrays = {"person_ids": (statistics.person_ids, subject_count)}
    visit_count = subject_count if statistics.visit_moments is None else len(statistics.visit_moments)
    if (covariates := statistics.covariates) is not None:
        require_condition(all(isinstance(name, str) for name in covariates.names), "covariate names must be strings")
        require_condition(0 < len(set(covariates.names)) == len(covariates.names), "covariate names must be distinct")
        spec = ArraySpec((visit_count, len(covariates.names)), Constraint.ANY)
        validate_arrays({"covariates": covariates.values}, {"covariates": spec})
        require_condition(not np.isinf(covariates.values).any(), "covariates must not be infinite")
        index_arrays["covariate_subjects"] = (covariates.subject_indices, visit_count)
    for name, (indices, length) in index_arrays.items():
        validate_arrays({name: indices}, {name: ArraySpec((length,), Constraint.NON_NEGATIVE, "i")})
        require_condition((indices < subject_count).all(), f"the values of {name!r} must be below the subject count")
    lag_count = statistics.moments.lag_count
    require_condition(1 <= lag_count <= MAX_LAG, f"the moments must have 1 to {MAX_LAG} lags")
    require_condition(can_store_moments(visit_count, channel_count), "the moments must be within the size limits")
    for table, row_count, table_lag_count in (
        (statistics.moments, subject_count, lag_count),
        (statistics.visit_moments, visit_count, 1),
        (statistics.training_moments, len(statistics.training_moments or ()), lag_count),
    ):
        if table is not None:
            specs = get_table_specs(table, row_count, {"channels": channel_count, "lags": table_lag_count})
            validate_arrays(table.get_columns(), specs)
