"""The sufficient statistics of the observed values, from which networks and the effects of covariates are estimated."""

import attrs
import numpy as np

from hdsr_core.modeling.covariates import Covariates
from hdsr_core.preprocessing.subject_table import Constraint, SubjectTable, declare_column
from hdsr_core.utils.array_types import FloatArray, IntArray

MAX_LAG = 7
MAX_CHANNEL_COUNT = 64
MAX_MATRIX_ELEMENTS = 10**7
"""No statistics are stored if subjects * channels² exceeds this."""

OFFSET_COUNT = 16
"""The number of diagonals of a hat matrix whose sums are stored."""


def can_store_moments(row_count: int, channel_count: int) -> bool:
    """Return True if `LaggedMoments` of this size are within the limits."""
    return channel_count <= MAX_CHANNEL_COUNT and row_count * channel_count**2 <= MAX_MATRIX_ELEMENTS


@attrs.frozen(kw_only=True, eq=False)
class LaggedMoments(SubjectTable):
    """Each subject's sums of products for the regression of a sample (the target) on an earlier one (the predictor).

    Values are in the data's units. Each subject's nuisance regressors (intercept, inputs, linear trend and season) are
    projected out of predictors and targets. Index 0 of an axis "lags" is lag 1.

    Attributes:
        mean: The mean of each channel; 0 without observations.
        observation_count: The observed samples of each channel.
        mean_weights: For the offsets 1, 2, ..., the number of pairs of samples that far apart, over the sample count.
        imputation_covariance: The conditional covariance of the imputed cells of a predictor, averaged over samples.
        pair_count: The pairs of a predictor and a target.
        target_count: Those in which a channel of the target is observed; 0 if it is constant in them.
        nuisance_rank: The rank of the nuisance regressors.
        nuisance_weights: The sums of the diagonals 1, 2, ... of their hat matrix.
        predictor_products: The sum over pairs of predictor * predictorᵀ.
        cross_products: The sum of target * predictorᵀ.
        target_products: The sum of target * targetᵀ.
    """

    mean: FloatArray = declare_column("channels")
    observation_count: IntArray = declare_column("channels", constraint=Constraint.NON_NEGATIVE, dtype_kinds="i")
    mean_weights: FloatArray = declare_column(OFFSET_COUNT, constraint=Constraint.UNIT_INTERVAL)
    imputation_covariance: FloatArray = declare_column("channels", "channels")
    pair_count: IntArray = declare_column("lags", constraint=Constraint.NON_NEGATIVE, dtype_kinds="i")
    target_count: IntArray = declare_column("lags", "channels", constraint=Constraint.NON_NEGATIVE, dtype_kinds="i")
    nuisance_rank: IntArray = declare_column("lags", constraint=Constraint.NON_NEGATIVE, dtype_kinds="i")
    nuisance_weights: FloatArray = declare_column("lags", OFFSET_COUNT)
    predictor_products: FloatArray = declare_column("lags", "channels", "channels")
    cross_products: FloatArray = declare_column("lags", "channels", "channels")
    target_products: FloatArray = declare_column("lags", "channels", "channels")

    @property
    def lag_count(self) -> int:
        return int(self.pair_count.shape[1])

    def truncate_lags(self, lag_count: int) -> LaggedMoments:
        """Return this table with its first `lag_count` lags."""
        lagged_names = [name for name, spec in self.get_column_specs().items() if spec.dimensions[0] == "lags"]
        return attrs.evolve(self, **{name: np.ascontiguousarray(self[name][:, :lag_count]) for name in lagged_names})


@attrs.frozen(kw_only=True, eq=False)
class NetworkStatistics:
    """What `estimate_network` and `estimate_effects` read. It does not depend on the estimator.

    Attributes:
        moments: One row per subject.
        person_ids: (subjects,), numbered from 0. The visits of one person have the same id.
        covariates: Their values for each row of `visit_moments`, or without those for each subject.
        visit_moments: If a covariate varies between a subject's trials, one row per run of trials with equal values.
        training_moments: After `infer`, a sample of the training subjects, whose population the new ones join.
    """

    moments: LaggedMoments
    person_ids: IntArray
    covariates: Covariates | None = None
    visit_moments: LaggedMoments | None = None
    training_moments: LaggedMoments | None = None
