"""`estimate_effects`: tests of how temporal edges, levels and noise depend on covariates."""

import numpy as np
import pandas as pd

from hdsr_core.analysis.networks.autoregression import Autoregression, estimate_log_variances, fit_autoregression
from hdsr_core.analysis.networks.mixed_model import Estimate, fit_scalar_model, stack_estimates
from hdsr_core.analysis.networks.partial_correlations import estimate_long_run_covariances
from hdsr_core.analysis.networks.validation import get_network_statistics
from hdsr_core.errors import DataError, OptionError
from hdsr_core.estimator import Estimator
from hdsr_core.modeling.covariates import validate_design
from hdsr_core.modeling.network_statistics import LaggedMoments
from hdsr_core.runtime.parallel import configure_execution
from hdsr_core.utils.array_types import FloatArray, IntArray
from hdsr_core.utils.formatting import format_names
from hdsr_core.utils.validation import validate_level


def estimate_effects(model: Estimator, *, level: float = 0.95) -> pd.DataFrame:
    """Estimate and test the effect of each covariate, with the others held constant.

    The model is that of `estimate_network`. Subjects with a missing covariate are left out. Standard errors are
    clustered by person, so a person with several visits counts once.

    Args:
        model: An estimator that was built with `covariates`, and fitted.
        level: The probability that an interval covers the true effect.

    Returns:
        One row per effect, indexed by `covariate`, `kind`, `to` and `from`: the `estimate` per unit of the covariate,
        its `lower` and `upper` limits, `p`, and `p_adjusted` by Holm's method over all rows. The kind "temporal" is the
        effect on an edge at lag 1, "level" on a channel's mean, both in the data's units, and "noise" on the natural
        logarithm of the standard deviation of its residuals. An effect that the data do not determine is NaN.

    Raises:
        OptionError: If the model has no covariates.
        DataError: If its subjects do not determine their effects.
    """
    level = validate_level(level)
    fitted = model.fitted
    if not (requested_names := fitted.model.config.covariates):
        raise OptionError(
            "The model has no covariates.", fix="fit again with `build(covariates=[...])`, or `hdsr fit --covariates`."
        )
    statistics = get_network_statistics(fitted)
    if (covariates := statistics.covariates) is None:
        raise DataError(
            f"The inferred subjects lack the covariates {format_names(requested_names)}, or these vary too little.",
            fix="use the model that was fitted, or infer a cohort with these labels.",
        )
    moments = statistics.moments if statistics.visit_moments is None else statistics.visit_moments
    rows = np.flatnonzero(~np.isnan(covariates.values).any(1) & moments.observation_count.any(1))
    values = covariates.values[rows]
    person_ids = statistics.person_ids[covariates.subject_indices[rows]]
    validate_design(covariates.names, values, person_ids)
    moments = moments.select_rows(rows)
    design = np.column_stack([np.ones(len(rows)), (values - values.mean(0)) / values.std(0)])
    with configure_execution():
        autoregression = fit_autoregression(moments, fitted.channels, design, person_ids)
        blocks = [
            autoregression.fixed_effects.rescale(autoregression.edge_scales),
            _estimate_level_effects(autoregression, moments, design, person_ids),
            _estimate_noise_effects(autoregression, design, person_ids),
        ]
    fields = (
        np.hstack([array.reshape(design.shape[1], -1) for array in arrays]) for arrays in zip(*blocks, strict=True)
    )
    effects = Estimate(*fields).select(slice(1, None)).rescale(1 / values.std(0)[:, None])
    lower, upper = effects.compute_interval(level)
    p_values = effects.compute_p_values().ravel()
    columns = {"estimate": effects.value, "lower": lower, "upper": upper, "p": p_values}
    table = pd.DataFrame({name: column.ravel() for name, column in columns.items()})
    table.loc[np.isnan(p_values)] = np.nan
    table["p_adjusted"] = adjust_holm(p_values)
    return table.set_axis(_build_index(covariates.names, fitted.channels))


def adjust_holm(p_values: FloatArray) -> FloatArray:
    """Return `p_values`, (tests,), adjusted by Holm's method. NaN stays NaN, and does not count as a test."""
    order = np.argsort(p_values)[: np.count_nonzero(~np.isnan(p_values))]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted


def _build_index(covariate_names: tuple[str, ...], channels: tuple[str, ...]) -> pd.MultiIndex:
    """Return the index of the result. Its levels are in the order of the rows, so that partial keys need no sorting."""
    kinds = ("temporal", "level", "noise")
    indices = range(len(channels))
    block = [(0, to, source) for to in indices for source in indices] + [
        (kind, to, to) for kind in (1, 2) for to in indices
    ]
    codes = np.array([(covariate, *row) for covariate in range(len(covariate_names)) for row in block])
    levels = [list(names) for names in (covariate_names, kinds, channels, channels)]
    return pd.MultiIndex(levels, codes.T.tolist(), names=["covariate", "kind", "to", "from"])


def _regress_channels(design: FloatArray, person_ids: IntArray, values: FloatArray, precisions: FloatArray) -> Estimate:
    """Return the fixed effects, (terms, channels), of a meta-regression of each column of `values`."""
    estimates = [
        fit_scalar_model(design, column, weights).estimate_fixed_effects(person_ids, weights).select((slice(None), 0))
        for column, weights in zip(values.T, precisions.T, strict=True)
    ]
    return stack_estimates(estimates, 1)


def _estimate_level_effects(
    autoregression: Autoregression, moments: LaggedMoments, design: FloatArray, person_ids: IntArray
) -> Estimate:
    # On a bounded scale, a subject's variance depends on its mean, so weights from its own variance would be biased.
    variances = np.einsum("skk->k", estimate_long_run_covariances(autoregression, moments)) / len(moments)
    means = (
        moments.mean - moments.mean[moments.observation_count.argmax(0), range(len(variances))]
    ) / autoregression.scales
    effects = _regress_channels(design, person_ids, means, moments.observation_count / variances.clip(1e-6))
    # Means that are equal but for rounding, as after centring each subject, show no effect.
    return effects._replace(standard_error=effects.standard_error.clip(1e-6)).rescale(autoregression.scales)


def _estimate_noise_effects(autoregression: Autoregression, design: FloatArray, person_ids: IntArray) -> Estimate:
    variances = np.einsum("skk->sk", autoregression.noise_covariances)
    logarithms, precisions = estimate_log_variances(variances, autoregression.noise_degrees)
    return _regress_channels(design, person_ids, logarithms / 2, 4 * precisions)
