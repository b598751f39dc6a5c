"""A baseline that suits values with a likelihood: a linear regression on their link, mapped back to expected values."""

import numpy as np

from hdsr_core.modeling.autoregression import Autoregression
from hdsr_core.selection.holdout import HoldoutSplit
from hdsr_core.utils.array_types import FloatArray

_STRATUM_COUNT = 32
_MAX_RESIDUAL_STEPS = 1 << 14


def predict_with_link_baseline(split: HoldoutSplit) -> FloatArray:
    """Return the best baseline's one-step means in the data's units, (steps, channels); NaN unless a step is held out.

    The mean is over the training residuals (Duan's smearing), and the link is inverted by interpolation.
    """
    training, series = split.training.series, split.validation
    assert training.observations is not None and series.observations is not None
    baseline = split.ranked_baselines[0][1]
    assert isinstance(baseline, Autoregression)  # the linear model has a grid, and too few channels for factors
    centred_training = training.subtract_means(training)
    training_steps = np.flatnonzero(training.loss_mask)
    training_steps = training_steps[:: 1 + len(training_steps) // _MAX_RESIDUAL_STEPS]
    residuals = centred_training.values[training_steps] - baseline.predict(centred_training, training_steps)
    steps = np.flatnonzero(series.loss_mask | split.test.loss_mask)
    means = (
        baseline.predict(series.subtract_means(training), steps) + training.moments[1, series.subject_indices[steps]]
    )
    _, offsets, scales = series.observations[steps].swapaxes(0, 1)
    link = split.training.preprocessor.link
    assert link is not None
    predictions = np.full(series.values.shape, np.nan)
    values = series.observations[:, 0]  # only as knots of the link, which is no estimate
    linked = link.transform(values)
    # The baseline's season is that of the link, which is weaker than that of the predictors in `offsets`.
    link_offsets = linked[steps] - scales * series.values[steps]
    predictions[steps] = np.where(np.isnan(link_offsets), offsets, link_offsets) + scales * means
    for channel in np.flatnonzero(link.mask & ~link.has_heavy_tails):
        errors = np.sort(residuals[~np.isnan(residuals[:, channel]), channel])
        if len(errors) >= _STRATUM_COUNT:
            strata = np.array([stratum.mean() for stratum in np.array_split(errors, _STRATUM_COUNT)])
            is_observed = ~np.isnan(values[:, channel])
            knots, indices = np.unique(linked[is_observed, channel], return_index=True)
            points = predictions[steps, channel] + scales[:, channel] * strata[:, None]
            predictions[steps, channel] = np.interp(points, knots, values[is_observed, channel][indices]).mean(0)
    return predictions
