"""Baselines from summary statistics that need no dynamical model: means, standard deviations and series lengths."""

import numpy as np
import pandas as pd
from sklearn.linear_model import RidgeCV
from sklearn.preprocessing import StandardScaler

from hdsr_core.errors import DataError
from hdsr_core.estimator import Estimator
from hdsr_core.utils.array_types import FloatArray

RIDGE_PENALTIES = np.logspace(-4, 4, 17)
"""The candidates from which leave-one-out cross-validation selects a ridge penalty."""


def compute_nuisance_statistics(model: Estimator) -> dict[str, FloatArray]:
    """Return `mean`, `spread`, `length` and their concatenation `all`, each (subjects, columns).

    `spread` (the standard deviations) and `length` also include their logarithms.
    """
    subject_table = model.fitted.own
    preprocessor = model.fitted.preprocessor
    if not subject_table.observation_count.any():
        raise DataError("Virtual subjects have no observed series.", fix="give the model that `at` was called on.")
    relative_std = subject_table.std / preprocessor.within_subject_std
    length = subject_table.observation_count.max(1, keepdims=True)
    statistics = {
        "mean": (subject_table.mean - preprocessor.mean) / preprocessor.within_subject_std,
        "spread": np.hstack([relative_std, np.log(relative_std.clip(0.01))]),
        "length": np.hstack([length, np.log1p(length)]),
    }
    # Standardisation would otherwise amplify the rounding errors of a constant column.
    statistics = {name: values.round(4) for name, values in statistics.items()}
    return statistics | {"all": np.hstack(list(statistics.values()))}


def nuisance_share(model: Estimator) -> pd.DataFrame:
    """Compute the fraction of each feature's variance that the subjects' summary statistics explain.

    The fraction is the leave-one-out R² of a ridge regression, so that many channels cannot explain few subjects by
    chance.

    Args:
        model: A fitted estimator of observed subjects, not of virtual ones.

    Returns:
        One row per feature, with the columns `mean`, `spread`, `length` and `all`. Values are from 0 to 1, and NaN
        for a constant feature or fewer than 5 subjects.
    """
    features = model.features
    statistics = compute_nuisance_statistics(model)
    shares = pd.DataFrame(np.nan, features.columns.rename("feature"), list(statistics))
    is_varying = (features.std() > 0).to_numpy()
    if len(features) >= 5 and is_varying.any():
        targets = StandardScaler().fit_transform(features.to_numpy()[:, is_varying])
        for name, values in statistics.items():
            ridge = RidgeCV(RIDGE_PENALTIES, alpha_per_target=True).fit(StandardScaler().fit_transform(values), targets)
            shares.loc[is_varying, name] = np.clip(1 + ridge.best_score_, 0, 1)
    return shares
