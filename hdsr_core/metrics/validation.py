"""Validation and per-channel extents of the series that the metrics take."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hdsr_core.errors import DataError
from hdsr_core.runtime.jit import jit

Series = NDArray[np.float64]


def validate_series(values: ArrayLike) -> Series:
    """Return `values` as C-contiguous float64, (time, channels), the only type for which the kernels are compiled.

    A one-dimensional array is one channel.
    """
    series = np.asarray(values, dtype=np.float64)
    if series.ndim not in (1, 2):
        raise DataError(f"A series must be (time, channels), not of shape {series.shape}.", fix="pass one subject.")
    series = series[:, None] if series.ndim == 1 else series
    return series if series.flags.carray else series.copy()


def validate_series_pair(true: ArrayLike, generated: ArrayLike) -> tuple[Series, Series]:
    """Return both as `validate_series` does. Raise DataError if their channel counts differ or `true` is infinite."""
    true_series = validate_series(true)
    generated_series = validate_series(generated)
    if true_series.shape[1] != generated_series.shape[1]:
        raise DataError(
            f"The true series has {true_series.shape[1]} channels, and the generated one {generated_series.shape[1]}.",
            fix="pass both as (time, channels).",
        )
    if np.isinf(true_series).any():
        raise DataError("The true series contains infinite values.", fix="mark missing values with NaN.")
    return true_series, generated_series


@jit
def compute_channel_extents(series: Series) -> Series:
    """Return (3, channels): the minimum, maximum and count of the non-NaN values; (inf, -inf, 0) if there are none."""
    extents = np.zeros((3, series.shape[1]))
    for channel in range(series.shape[1]):
        extents[0, channel] = np.inf
        extents[1, channel] = -np.inf
    for t in range(len(series)):
        for channel in range(series.shape[1]):
            x = series[t, channel]
            extents[0, channel] = x if x < extents[0, channel] else extents[0, channel]
            extents[1, channel] = x if x > extents[1, channel] else extents[1, channel]
            extents[2, channel] += x == x
    return extents


def find_varying_channels(series: Series) -> NDArray[np.bool_]:
    """Return a mask, (channels,), of the non-constant channels. The others have no range to bin and no spectrum."""
    extents = compute_channel_extents(series)
    return np.asarray(extents[1] > extents[0])
