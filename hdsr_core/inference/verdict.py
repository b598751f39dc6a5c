"""The verdict on a fit: its predictions, the evidence of nonlinearity, and each subject's free run."""

import itertools
from typing import Any, Literal, Self

import attrs
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hdsr_core.metrics.replicates import MIN_DIFFERENCES
from hdsr_core.modeling.fitted_model import FittedModel, HoldoutResult
from hdsr_core.utils.formatting import format_count, join_names

type Prediction = Literal["better", "worse", "equal", "undetermined", "untested"]
type Nonlinearity = Literal["detected", "not detected", "untested"]


_NORMAL_QUANTILE = 1.96
_MAX_ERROR_RATIO = 2.0
"""This many times the baseline's MSE is worse at any standard error, which one diverged subject inflates."""

_PREDICTION_ANSWERS: dict[Prediction, str] = {
    "better": "better than the best linear baseline",
    "worse": "worse than the best linear baseline",
    "equal": "equal to the best linear baseline, within {percent:.2g}%",
    "undetermined": "undetermined; the test samples cannot rank the model and the best linear baseline",
    "untested": "not tested on held-out samples",
}
_NONLINEARITY_ANSWERS: dict[Nonlinearity, str] = {
    "detected": "detected",
    "not detected": "not detected, which does not prove that the dynamics are linear",
    "untested": "not tested",
}
_FAILURE_REASONS = {
    "spread": lambda difference: f"spread {np.exp(difference):.2g} times the data's",
    "frequency": lambda difference: f"frequency {np.exp(difference):.2g} times the data's",
    "bandwidth": lambda difference: f"spectrum too {'broad' if difference > 0 else 'narrow'}",
    "level": lambda difference: f"mean {abs(difference):.2g} SD too {'high' if difference > 0 else 'low'}",
    "skewness": lambda difference: f"skewness too {'high' if difference > 0 else 'low'}",
    "flatness": lambda difference: f"distribution too {'flat' if difference > 0 else 'peaked'}",
}
_MAX_LISTED_SUBJECTS = 5


@attrs.frozen(kw_only=True, eq=False, repr=False)
class Verdict:
    """Three separate answers about a fit. The intervals are at 95%, and None if their question was not tested.

    Attributes:
        prediction: How the one-step MSE on the test samples compares with that of the best linear baseline.
        prediction_interval: The model's MSE minus the baseline's, as a fraction of the baseline's.
        nonlinearity: Whether a nonlinear field predicts better than the same hierarchy with a linear one.
        nonlinearity_interval: The linear field's log MSE minus the nonlinear one's.
        free_runs: One row per subject: `tested`; `matches`; for each statistic, the free runs' minus the data's, and
            its standard error in "NAME_error"; `flagged`; and the `reason` for the flag.
        check: The errors from which the first two answers follow.
    """

    prediction: Prediction
    prediction_interval: tuple[float, float] | None
    nonlinearity: Nonlinearity
    nonlinearity_interval: tuple[float, float] | None
    free_runs: pd.DataFrame
    check: HoldoutResult | None

    @classmethod
    def from_fitted(cls, fitted: FittedModel) -> Self:
        """Return the verdict that follows from the results that `fitted` stores."""
        holdout = fitted.check
        nonlinearity: Nonlinearity = "untested"
        interval = None
        if holdout and holdout.nonlinear_gain is not None and holdout.nonlinear_gain_uncertainty is not None:
            nonlinearity = "detected" if holdout.has_nonlinear_evidence else "not detected"
            interval = _compute_interval(holdout.nonlinear_gain, holdout.nonlinear_gain_uncertainty)
        return cls(
            prediction=compare_with_baseline(holdout),
            prediction_interval=None if holdout is None else _compute_prediction_interval(holdout),
            nonlinearity=nonlinearity,
            nonlinearity_interval=interval,
            free_runs=_build_free_run_table(fitted),
            check=holdout,
        )

    def format_lines(self) -> list[str]:
        """Return each answer with its uncertainty, and the first flagged subjects with their reasons."""
        answer = _PREDICTION_ANSWERS[self.prediction].format(percent=self.check and 100 * self.check.equivalence_margin)
        lines = [f"Prediction: {answer}."]
        if self.check and self.prediction_interval:
            lower, upper = self.prediction_interval
            lines.append(
                f"  One-step MSE on {self.check.samples:,} test values, relative to the variance: "
                f"{self.check.error:.3g}, against {self.check.baseline_error:.3g} for {self.check.baseline}. "
                f"95% interval of the difference: {lower:+.1%} to {upper:+.1%}."
            )
        lines.append(f"Nonlinearity: {_NONLINEARITY_ANSWERS[self.nonlinearity]}.")
        if self.nonlinearity_interval:
            lower, upper = self.nonlinearity_interval
            lines.append(
                f"  A nonlinear field lowers the held-out log MSE of a linear one by {(lower + upper) / 2:.3f}. "
                f"95% interval: {lower:.3f} to {upper:.3f}."
            )
        return [*lines, *self._format_free_run_lines(), *self.format_flag_lines()]

    def _format_free_run_lines(self) -> list[str]:
        table = self.free_runs
        tested_count = int(table["tested"].sum())
        lines = ["Free runs: not tested."]
        if tested_count:
            lines = [
                f"Free runs: {table['matches'].sum():,} of {format_count(tested_count, 'subject')} "
                "match their data in spread, spectrum and distribution, within sampling error."
            ]
            if tested_count < len(table):
                lines.append(f"  Too few samples to test: {format_count(len(table) - tested_count, 'subject')}.")
        return lines

    def format_flag_lines(self) -> list[str]:
        """Return the first flagged subjects with their reasons, or no line if none is flagged."""
        reasons = self.free_runs.loc[self.free_runs["flagged"], "reason"]
        if reasons.empty:
            return []
        lines = [f"Flagged as poorly reconstructed, {len(reasons):,} of {len(self.free_runs):,}:"]
        lines += [f"  {name}: {reason}." for name, reason in reasons.iloc[:_MAX_LISTED_SUBJECTS].items()]
        if len(reasons) > _MAX_LISTED_SUBJECTS:
            lines.append(f"  Also {join_names(list(reasons.index[_MAX_LISTED_SUBJECTS:]), 10)}.")
        return lines

    def __repr__(self) -> str:
        return "\n".join(self.format_lines())


def compare_with_baseline(holdout: HoldoutResult | None) -> Prediction:
    """Return how the model's test MSE compares with the baseline's. An interval that is merely wide is no tie."""
    if holdout is None:
        return "untested"
    lower, upper = _compute_prediction_interval(holdout)
    if max(-lower, upper) <= holdout.equivalence_margin:
        return "equal"
    if lower > 0 or holdout.error > _MAX_ERROR_RATIO * holdout.baseline_error:
        return "worse"
    return "better" if upper < 0 else "undetermined"


def _compute_prediction_interval(holdout: HoldoutResult) -> tuple[float, float]:
    scale = max(holdout.baseline_error, 1e-30)
    return _compute_interval((holdout.error - holdout.baseline_error) / scale, holdout.uncertainty / scale)


def _compute_interval(estimate: float, standard_error: float) -> tuple[float, float]:
    return estimate - _NORMAL_QUANTILE * standard_error, estimate + _NORMAL_QUANTILE * standard_error


def flag_poor_fits(fitted: FittedModel) -> NDArray[np.bool_]:
    """Return a mask, (subjects,), of those with a high error ratio, a failed free run, or no samples."""
    return np.asarray(_flag_error_ratios(fitted) | fitted.own.free_run_failures.any(1))


def _flag_error_ratios(fitted: FittedModel) -> NDArray[np.bool_]:
    """Return a mask, (subjects,), of error ratios significantly above 3 times the training cohort's median.

    That threshold is clipped to [0.6, 1.3], so that a ratio clearly above 1 is always flagged.
    """
    threshold = np.clip(3 * fitted.population.median_error_ratio, 0.6, 1.3)
    return np.asarray(fitted.own.error_ratio > threshold * (1 + 3 / np.sqrt(fitted.own.residual_count.clip(1))))


def _build_free_run_table(fitted: FittedModel) -> pd.DataFrame:
    results = fitted.own
    is_tested = ~np.isnan(results.free_run_differences).all(1)
    is_flagged = flag_poor_fits(fitted)
    has_high_error = _flag_error_ratios(fitted)
    reasons = [""] * len(results)
    for index in np.flatnonzero(is_flagged).tolist():
        differences = dict(zip(MIN_DIFFERENCES, results.free_run_differences[index], strict=True))
        failed_names = itertools.compress(MIN_DIFFERENCES, results.free_run_failures[index] * is_tested[index])
        parts = [_FAILURE_REASONS[name](differences[name]) for name in failed_names]
        if has_high_error[index]:
            parts.append(f"one-step MSE {results.error_ratio[index]:.2g} times that of its AR(2) model")
        reasons[index] = ", ".join(parts) or "no samples"
    columns: dict[str, NDArray[Any]] = {"tested": is_tested, "matches": is_tested & ~results.free_run_failures.any(1)}
    for index, name in enumerate(MIN_DIFFERENCES):
        columns[name] = results.free_run_differences[:, index]
        columns[f"{name}_error"] = results.free_run_standard_errors[:, index]
    subjects = pd.Index(fitted.subjects, name="/".join(fitted.schema.subject))
    return pd.DataFrame({**columns, "flagged": is_flagged, "reason": reasons}, subjects)
