"""What a fitted model holds for each subject."""

from typing import Any, Self

import attrs
import numpy as np

from hdsr_core.metrics.replicates import MIN_DIFFERENCES
from hdsr_core.preprocessing.subject_table import ColumnSpec, Constraint, SubjectStatistics, declare_column
from hdsr_core.utils.array_types import FloatArray

_FREE_RUN_STATISTIC = {ColumnSpec: ColumnSpec((len(MIN_DIFFERENCES),), Constraint.ANY, "f", "nan")}
_FREE_RUN_FLAG = {ColumnSpec: ColumnSpec((len(MIN_DIFFERENCES),), Constraint.UNIT_INTERVAL, "f", "zero")}


def _make_default(value: float) -> Any:
    """Return the default of a column `free_run_*`, which stands for subjects that were not tested."""
    return attrs.Factory(lambda self: np.full((len(self.code), len(MIN_DIFFERENCES)), value, "f4"), takes_self=True)


@attrs.frozen(kw_only=True, eq=False)
class SubjectResults(SubjectStatistics):
    """Each subject's preprocessing parameters, code, noise and final state. The added columns are in model units.

    Attributes:
        final_time: The time of the last sample, in the data's unit.
        final_input: The inputs at the last sample, in the data's units.
        final_state: The filtered state after the last sample.
        code: The hierarchizer's input.
        feature_standard_errors: NaN where subjects have independent weights.
        residual_count: The one-step residuals from which the code was estimated.
        gain: The forcing gain that minimises the one-step error.
        variance: The variance of the one-step residuals.
        burstiness: Half the variance of the log of their time-varying standard deviation.
        has_process_noise: 1 if generated noise enters the dynamics, and 0 if it is only added to the observations.
        error_ratio: The one-step MSE over that of the subject's AR(2) model; NaN for a very short series.
        radius: The largest absolute value of the subject's samples.
        free_run_differences: Each statistic of `MIN_DIFFERENCES` in free runs, minus that in the data. NaN if untested.
        free_run_standard_errors: The standard deviations of those differences under the model.
        free_run_failures: 1 where a difference is significant and large, or the subject has no samples; otherwise 0.
    """

    final_time: FloatArray = declare_column()
    final_input: FloatArray = declare_column("inputs")
    final_state: FloatArray = declare_column("state", constraint=Constraint.FINITE_FLOAT32)
    code: FloatArray = declare_column("code", constraint=Constraint.FINITE_FLOAT32)
    feature_standard_errors: FloatArray = declare_column("features", constraint=Constraint.ANY, interpolation="nan")
    residual_count: FloatArray = declare_column(
        constraint=Constraint.NON_NEGATIVE, dtype_kinds="fi", interpolation="zero"
    )
    gain: FloatArray = declare_column(constraint=Constraint.UNIT_INTERVAL, interpolation="geometric")
    variance: FloatArray = declare_column(
        "model_channels", constraint=Constraint.NON_NEGATIVE, interpolation="geometric"
    )
    burstiness: FloatArray = declare_column(constraint=Constraint.NON_NEGATIVE, interpolation="linear")
    has_process_noise: FloatArray = declare_column(constraint=Constraint.UNIT_INTERVAL)
    error_ratio: FloatArray = declare_column(constraint=Constraint.ANY, interpolation="nan")
    radius: FloatArray = declare_column(constraint=Constraint.NON_NEGATIVE)
    free_run_differences: FloatArray = attrs.field(default=_make_default(np.nan), metadata=_FREE_RUN_STATISTIC)
    free_run_standard_errors: FloatArray = attrs.field(default=_make_default(np.nan), metadata=_FREE_RUN_STATISTIC)
    free_run_failures: FloatArray = attrs.field(default=_make_default(0), metadata=_FREE_RUN_FLAG)

    def scale_noise(self, factors: FloatArray) -> Self:
        """Return these results with the standard deviations of all noise multiplied by `factors`, (subjects,)."""
        return attrs.evolve(self, variance=self.variance * factors[:, None] ** 2)
