"""The options of preprocessing. They are stored with a model, and applied again to new data."""

import math
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np
from attrs.validators import ge, in_, le, optional

from hdsr_core.errors import OptionError
from hdsr_core.utils.array_types import FloatArray
from hdsr_core.utils.formatting import suggest_name

Interval = tuple[float | None, float | None]

OTHER_CHANNELS = "*"
"""The key of `Preprocess.bounds` whose interval applies to every channel that has no key of its own."""


@attrs.frozen(kw_only=True)
class Preprocess:
    """The preprocessing options, in the order of application. None means "choose from the data". Every step is causal.

    Attributes:
        bounds: The lowest and highest possible value, for all channels or by channel, where "*" stands for the
            other channels. Results are clipped to them.
        trim_zeros: Whether the leading zeros of a subject's series are treated as missing.
        log: The channels that are modelled by their logarithm, each with the floor that smaller values count as. It
            needs exact times. By default, a stochastic fit selects positive channels with proportional noise.
        drop_wild: Whether outliers, which jump far outside a subject's central range, are treated as missing.
        standardise: "cohort" uses one mean and standard deviation per channel for all subjects but those far out of
            scale, "pooled" also for those of far smaller amplitude, "subject" uses those
            of each subject and channel, "centre" uses each subject's means and one scale for all its channels, and
            "none" leaves the values unchanged.
        season: The period, in samples, of an exogenous cycle such as the day; 0 for none. Each subject's moving average
            at each phase is subtracted from the data, and added to results.
        smooth: The standard deviation, in samples, of a causal Gaussian filter.
        stride: The samples that are averaged into one model step. Results are returned at the data's sampling rate.
        bridge: Whether the state carries over a break within a trial, such as a night.
        embed: The dimension of a delay embedding.
        lag: The steps between the copies of that embedding.
        input_lag: 0 if an input acts on the sample in the same row, and 1 if it acts on the next.
    """

    bounds: Interval | dict[str, Interval] | None = None
    trim_zeros: bool = False
    log: dict[str, float] | None = attrs.field(default=None, hash=False)
    drop_wild: bool = True
    standardise: str | None = attrs.field(
        default=None, validator=in_(("cohort", "pooled", "subject", "centre", "none", None))
    )
    season: int | None = attrs.field(default=None, validator=optional([ge(0), le(100_000)]))
    smooth: float = attrs.field(default=0.0, validator=[ge(0), le(10_000)])
    stride: int | None = attrs.field(default=None, validator=optional([ge(1), le(100_000)]))
    bridge: bool | None = None
    embed: int = attrs.field(default=1, validator=[ge(1), le(256)])
    lag: int = attrs.field(default=1, validator=[ge(1), le(100_000)])
    input_lag: int | None = attrs.field(default=None, validator=in_((0, 1, None)))

    def __attrs_post_init__(self) -> None:
        if self.lag != 1 and self.embed == 1:
            raise OptionError(
                f"`lag` is {self.lag}, but `embed` is 1, so there is no delay embedding.",
                fix="set `embed` to 2 or more.",
            )

    def validate_applicability(self, max_length: int, input_count: int) -> None:
        """Raise OptionError if an option cannot apply to up to `max_length` samples with `input_count` inputs."""
        options = self.to_resolved()
        if options.input_lag and not input_count:
            raise OptionError("`input_lag` is 1, but the data have no inputs.", fix="name the inputs when reading.")
        spans = {"season": options.season, "stride": options.stride, "embed": (self.embed - 1) * self.lag}
        for name, span in spans.items():
            if span >= max_length:
                raise OptionError(
                    f"`{name}` spans {span} samples, but the longest series has {max_length}.", fix=f"lower `{name}`."
                )

    @property
    def merges_samples(self) -> bool:
        """Whether a model step is made of several samples, so that it has no single value for a likelihood."""
        return self.smooth > 0 or (self.stride or 1) * self.embed > 1

    def to_resolved(self) -> ResolvedPreprocess:
        """Return these options with the defaults of `ResolvedPreprocess` in place of those that are None."""
        options = attrs.asdict(self, recurse=False)
        return ResolvedPreprocess(**{name: value for name, value in options.items() if value is not None})

    def get_channel_bounds(self, channels: Sequence[str]) -> FloatArray:
        """Return the lower and upper bound of each of `channels`, (2, channels), infinite where none is set.

        Raises:
            OptionError: If `bounds` names an unknown channel, or a lower bound is not below its upper bound.
        """
        intervals = self.bounds if isinstance(self.bounds, dict) else {OTHER_CHANNELS: self.bounds or (None, None)}
        for name in intervals:
            if name != OTHER_CHANNELS and name not in channels:
                raise OptionError(f"`bounds` names {name!r}, which is not a channel.", fix=suggest_name(name, channels))
        default_interval = intervals.get(OTHER_CHANNELS, (None, None))
        bounds = np.empty((2, len(channels)))
        for name, column in zip(channels, bounds.T, strict=True):
            low, high = intervals.get(name, default_interval)
            column[0] = -np.inf if low is None else low
            column[1] = np.inf if high is None else high
            if column[0] >= column[1]:
                raise OptionError(f"The bounds of {name!r} are {low} and {high}.", fix="give the lower one first.")
        return bounds


def _restore_field_order(cls: type, fields: list[attrs.Attribute[Any]]) -> list[attrs.Attribute[Any]]:
    """Return `fields` in the order of `Preprocess`, which settings show. attrs moves overridden fields to the end."""
    names = list(attrs.fields_dict(Preprocess))
    return sorted(fields, key=lambda field: names.index(field.name))


@attrs.frozen(kw_only=True, field_transformer=_restore_field_order)
class ResolvedPreprocess(Preprocess):
    """Preprocessing options of which none is left to be chosen from the data."""

    standardise: str = "centre"
    season: int = 0
    stride: int = 1
    bridge: bool = False
    input_lag: int = 0

    @property
    def phase_count(self) -> int:
        """The length of a seasonal profile: `season`, or 1 without a season."""
        return max(self.season, 1)

    @property
    def smoothing_weights(self) -> FloatArray:
        """The weight of each lag, from 0 up, in the filter that `smooth` sets. They sum to 1."""
        if not self.smooth:
            return np.ones(1)
        weights = np.exp(-0.5 * (np.arange(math.ceil(3 * self.smooth) + 1) / self.smooth) ** 2)
        return np.asarray(weights / weights.sum())

    @property
    def averaging_delay(self) -> float:
        """The samples by which `smooth` and `stride` make a step lag behind its last sample."""
        weights = self.smoothing_weights
        return float(weights @ np.arange(len(weights))) + (self.stride - 1) / 2

    @property
    def removed_noise_fraction(self) -> float:
        """The fraction of the variance of white noise that `smooth` and `stride` remove."""
        weights = np.convolve(self.smoothing_weights, np.full(self.stride, 1 / self.stride))
        return 1 - float(np.square(weights).sum())
