"""Vector autoregression (VAR) on an `EncodedSeries`: the linear baselines, and the start of a stochastic fit."""

import itertools

import attrs
import numpy as np

from hdsr_core.metrics.residuals import ResidualStatistics
from hdsr_core.modeling.autoregression_kernel import predict_steps
from hdsr_core.preprocessing.encoded_series import EncodedSeries
from hdsr_core.runtime.parallel import over_rows, parallel_map
from hdsr_core.utils.array_types import FloatArray, IntArray

ORDERS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)

MAX_LAGGED_VALUES = 320
"""The maximum of order * channels for a baseline of order above 1."""

_RIDGE_PENALTY = 0.1
_MAX_STEPS_PER_REGRESSION = 400_000
_DESIGN_CHUNK_ROWS = 8192


def _select_orders(series: EncodedSeries) -> list[int]:
    """Return the `ORDERS` that the trial length, channel count and step count of `series` support."""
    step_count, channel_count = series.values.shape
    max_order = max(3, series.median_trial_length // 6)
    max_values = min(MAX_LAGGED_VALUES, step_count / 10)
    return [order for order in ORDERS if order == 1 or (order <= max_order and order * channel_count <= max_values)]


def stack_lagged_values(series: EncodedSeries, steps: IntArray, order: int, steps_since_reset: IntArray) -> FloatArray:
    """Return the values at each of `steps` and the `order - 1` steps before, newest first, (steps, order * channels).

    The first step of a trial stands in for earlier ones.
    """
    lags = np.minimum(np.arange(order), steps_since_reset[steps, None])
    return series.values.take(steps[:, None] - lags, 0).reshape(len(steps), order * series.values.shape[1])


@attrs.frozen(kw_only=True, eq=False)
class NormalEquations:
    """The normal equations for the regressors [inputs, lagged values]. They include those of every lower order.

    Attributes:
        gram: The products of the regressors, (subjects or 1, regressors, regressors).
        cross: Their products with the targets, (subjects or 1, regressors, channels).
        input_count: The number of regressors that are inputs.
        uses_complete_cases: Whether only steps with fully observed lags were used. Otherwise, missing values were zero.
    """

    gram: FloatArray
    cross: FloatArray
    input_count: int
    uses_complete_cases: bool

    @classmethod
    def from_series(cls, series: EncodedSeries, order: int, *, pooled: bool) -> NormalEquations:
        """Return the equations of a VAR(`order`) model: one set if `pooled`, and otherwise one per subject."""
        missing = np.isnan(series.values)
        steps = np.flatnonzero(series.mask_burn_in(order).loss_mask & ~missing.all(1))
        gaps_before = np.concatenate([[0], missing.any(1).cumsum()])
        complete_steps = steps[gaps_before[steps + 1] == gaps_before[np.maximum(steps - order, 0)]]
        uses_complete_cases = len(complete_steps) >= 0.7 * len(steps)
        if uses_complete_cases:
            steps = complete_steps
        regression_count = 1 if pooled else len(series)
        steps = steps[:: 1 + len(steps) // (_MAX_STEPS_PER_REGRESSION * regression_count)]

        input_count = series.inputs.shape[1]
        channel_count = series.values.shape[1]
        regressor_count = input_count + order * channel_count
        edges = steps.searchsorted(series.subject_offsets[[0, -1]] if pooled else series.subject_offsets)
        gram = np.zeros((regression_count, regressor_count, regressor_count))
        cross = np.zeros((regression_count, regressor_count, channel_count))
        observed_fraction = np.maximum((~missing[steps]).sum(0), 1) / max(len(steps), 1)
        zero_filled = attrs.evolve(series, values=np.nan_to_num(series.values))
        steps_since_reset = series.steps_since_reset

        def compute_products(chunk: IntArray) -> tuple[FloatArray, FloatArray]:
            lagged_values = stack_lagged_values(zero_filled, chunk - 1, order, steps_since_reset)
            design = np.hstack([series.inputs[chunk], lagged_values], dtype=float)
            return design.T @ design, design.T @ zero_filled.values[chunk] / observed_fraction

        def accumulate_regressions(first: int, stop: int) -> None:
            for index in range(first, stop):
                own_steps = steps[edges[index] : edges[index + 1]]
                chunks = np.split(own_steps, range(_DESIGN_CHUNK_ROWS, len(own_steps), _DESIGN_CHUNK_ROWS))
                for chunk_gram, chunk_cross in parallel_map(compute_products, chunks):
                    gram[index] += chunk_gram
                    cross[index] += chunk_cross

        over_rows(accumulate_regressions, regression_count, len(steps) * regressor_count**2)
        return cls(gram=gram, cross=cross, input_count=input_count, uses_complete_cases=uses_complete_cases)

    def solve(self, order: int, shrinkage: float | None = None) -> FloatArray:
        """Return the ridge coefficients of a VAR(`order`) model, (subjects or 1, regressors, channels).

        Args:
            shrinkage: None gives one pooled model. A number gives one model per subject, shrunk towards the pooled one
                with the weight of that many average subjects.
        """
        regressor_count = self.input_count + order * self.cross.shape[2]
        gram = self.gram[:, :regressor_count, :regressor_count]
        cross = self.cross[:, :regressor_count]
        ridge = _RIDGE_PENALTY * np.eye(regressor_count)
        pooled = np.linalg.solve(gram.sum(0) + ridge, cross.sum(0))
        if shrinkage is None:
            return np.asarray(pooled[None])
        prior_precision = shrinkage * gram.mean(0) + ridge
        return np.asarray(pooled + np.linalg.solve(gram + prior_precision, cross - gram @ pooled))


@attrs.frozen(kw_only=True, eq=False)
class Autoregression:
    """A linear predictor.

    Attributes:
        name: Its description in a model's summary.
        weights: The coefficients, as `NormalEquations.solve` returns them.
        imputes_missing: Whether a missing lagged value is predicted from earlier ones, or counts as zero.
        order: The number of lags.
    """

    name: str
    weights: FloatArray
    imputes_missing: bool
    order: int = 1

    def predict(self, series: EncodedSeries, steps: IntArray, horizon: int = 1) -> FloatArray:
        """Return the predictions of the increasing `steps` from `horizon` steps before each, (steps, channels)."""
        return predict_steps(
            series.values,
            series.inputs,
            series.subject_offsets,
            series.steps_since_reset,
            steps,
            np.ascontiguousarray(self.weights.mT),
            self.imputes_missing,
            horizon,
        )

    def compute_one_step_errors(self, series: EncodedSeries) -> ResidualStatistics:
        """Return the statistics of the one-step residuals at the scored steps of `series`."""
        steps = np.flatnonzero(series.loss_mask)
        residuals = self.predict(series, steps) - series.values[steps]
        subject_indices = series.subject_offsets.searchsorted(steps, "right") - 1
        return ResidualStatistics.from_residuals(residuals, subject_indices, len(series))


def fit_baselines(series: EncodedSeries) -> list[Autoregression]:
    """Return predictors for the centred `series`: the subject's mean, the last value, and VAR models."""
    channel_count = series.values.shape[1]
    last_value_weights = np.vstack([np.zeros((series.inputs.shape[1], channel_count)), np.eye(channel_count)])[None]
    naive_baselines = [
        Autoregression(name="mean", weights=0 * last_value_weights, imputes_missing=False),
        Autoregression(name="last value", weights=last_value_weights, imputes_missing=True),
    ]
    return naive_baselines + fit_var_baselines(series)


def fit_var_baselines(series: EncodedSeries, max_order: int = ORDERS[-1]) -> list[Autoregression]:
    """Return, for each supported order, a pooled VAR model and, with several subjects, four per-subject ones."""
    orders = [order for order in _select_orders(series) if order <= max_order]
    equations = NormalEquations.from_series(series, orders[-1], pooled=False)

    def fit_var(hyperparameters: tuple[int, float | None]) -> Autoregression:
        order, shrinkage = hyperparameters
        return Autoregression(
            name=f"VAR({order})" + (", pooled" if shrinkage is None else f" per subject, shrinkage {shrinkage}"),
            weights=equations.solve(order, shrinkage),
            imputes_missing=equations.uses_complete_cases,
            order=order,
        )

    shrinkages = (None, 10, 1, 0.1, 0.003) if len(series) > 1 else (None,)
    return parallel_map(fit_var, list(itertools.product(orders, shrinkages)))
