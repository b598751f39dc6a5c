"""The compiled predictions of an `Autoregression`."""

import numpy as np

from hdsr_core.runtime.jit import jit
from hdsr_core.utils.array_types import FloatArray, IntArray


@jit(fastmath={"contract", "reassoc"})
def predict_steps(
    values: FloatArray,
    inputs: FloatArray,
    offsets: IntArray,
    steps_since_reset: IntArray,
    targets: IntArray,
    weights: FloatArray,
    imputes_missing: bool,
    horizon: int,
) -> FloatArray:
    """Return the result of `Autoregression.predict`. Here, `weights` is (subjects or 1, channels, regressors)."""
    channel_count = values.shape[1]
    input_count = inputs.shape[1]
    order = (weights.shape[2] - input_count) // channel_count
    max_lag = 4 * order + horizon + 15
    lagged_count = order * channel_count
    predictions = np.empty((len(targets), channel_count))
    history = np.zeros((max_lag + 1) * channel_count + lagged_count)  # flat (lags, channels); lag 0 is the target
    subject = 0
    for index, target in enumerate(targets):
        while target >= offsets[subject + 1]:
            subject += 1
        row = subject % len(weights)
        lag_count = 0
        complete_count = 0
        # Steps before `order` consecutive complete ones do not affect the prediction.
        while lag_count <= min(steps_since_reset[target], max_lag) and complete_count < order:
            complete_count += lag_count >= horizon
            for channel in range(channel_count):
                value = values[target - lag_count, channel] if lag_count >= horizon else np.nan
                if lag_count >= horizon and np.isnan(value):
                    if imputes_missing:
                        complete_count = 0
                    else:
                        value = np.float32(0)
                history[lag_count * channel_count + channel] = value
            lag_count += 1
        if complete_count < order:  # the earliest step that was read stands in for those before it
            for k in range((lag_count - 1) * channel_count, lag_count * channel_count):
                history[k] = 0 if np.isnan(history[k]) else history[k]
            for k in range(lag_count * channel_count, lag_count * channel_count + lagged_count):
                history[k] = history[k - channel_count]
        for lag in range(lag_count - complete_count - 1, -1, -1):  # predict missing and future values, oldest first
            for channel in range(channel_count):
                if np.isnan(history[lag * channel_count + channel]):
                    prediction = 0.0
                    for k in range(input_count):
                        prediction += weights[row, channel, k] * inputs[target - lag, k]
                    for k in range(lagged_count):
                        lagged_value = history[np.uint64((lag + 1) * channel_count + k)]
                        prediction += weights[row, channel, np.uint64(input_count + k)] * lagged_value
                    history[lag * channel_count + channel] = prediction
        for channel in range(channel_count):
            predictions[index, channel] = history[channel]
    return predictions
