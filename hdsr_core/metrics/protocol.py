"""The options and thresholds with which a generated series is scored."""

import typing
from typing import Literal

import attrs
from attrs.validators import ge, in_, optional

Direction = Literal["true-generated", "generated-true"]

MAX_SPECTRUM_STEPS = 10_000
TRANSIENT_STEPS = 1_000

MIN_OBSERVED_SAMPLES = 100
"""A true series with fewer observed samples is not scored."""

MIN_LONG_SERIES_STEPS = 10_000
"""From this length, the transient is dropped and the default bin count is not reduced."""

DIVERGENCE_RANGE_MULTIPLE = 100
"""A generated series has diverged if it lies outside the true range by more than this multiple of its width."""

DIVERGED_SCORES = {"d_stsp": 20.0, "d_h": 1.0}


@attrs.frozen(kw_only=True)
class Protocol:
    """The options of scoring. An option that is None is derived from the shape of the true series.

    The paper's variant is `Protocol(steps=10_000, direction="generated-true")`, with `bins=5, joint=True`
    in ten dimensions.

    Attributes:
        steps: The maximum number of steps that are used of each series.
        drop: The initial steps that are discarded: by default 1,000 of a long series (10,000 steps or more), and 0
            of a short one.
        bins: The histogram bins per channel for D_stsp: by default 30, or 20 above three channels. A short series
            gets fewer, so that there are five samples per cell.
        joint: Whether to use one histogram over all channels, or one per pair. By default True up to three channels.
        direction: The argument order of the Kullback-Leibler divergence.
        spectrum_steps: The maximum number of steps that are used for D_H.
        smoothing: The standard deviation of the spectra's Gaussian smoothing, in frequency bins: by default 15, but
            at most 1/50 of the steps.
    """

    steps: int = attrs.field(default=50_000, validator=ge(MIN_OBSERVED_SAMPLES))
    drop: int | None = attrs.field(default=None, validator=optional(ge(0)))
    bins: int | None = attrs.field(default=None, validator=optional(ge(2)))
    joint: bool | None = None
    direction: Direction = attrs.field(default="true-generated", validator=in_(typing.get_args(Direction)))
    spectrum_steps: int = attrs.field(default=MAX_SPECTRUM_STEPS, validator=ge(MIN_OBSERVED_SAMPLES))
    smoothing: float | None = attrs.field(default=None, validator=optional(ge(0)))

    def is_long(self, length: int) -> bool:
        """Return True if a true series of `length` steps, truncated to `steps`, reaches `MIN_LONG_SERIES_STEPS`."""
        return min(length, self.steps) >= MIN_LONG_SERIES_STEPS

    def get_scored_slice(self, length: int) -> slice:
        """Return the scored steps of a true series of `length` steps. `.stop` is the number of steps to generate."""
        default_drop = TRANSIENT_STEPS if self.is_long(length) else 0
        return slice(default_drop if self.drop is None else self.drop, min(length, self.steps))
