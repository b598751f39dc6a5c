"""The description of the data that components receive, and the declaration of their weights."""

from collections.abc import Mapping

import attrs
from torch import Tensor

Weights = Mapping[str, Tensor]
"""Weights by name. Those of a model or observation model are (rows, *shape), where a row is one set of weights."""

TIME_SCALE_WEIGHT = "log_time_scale"
"""The name of a model's optional weight, (1,), that holds the log of a subject's speed: a factor on its whole field."""


@attrs.frozen(eq=False)
class Weight:
    """The declaration of one weight.

    Attributes:
        shape: Its shape within one row. Components receive it as (rows, *shape).
        scale: The size of a significant change: a number, or a tensor that broadcasts to `shape`. Learning rates and
            the prior are in this unit. An entry of scale 0 is a constant, which `init` sets.
        shared: Whether all subjects have the same value, under every hierarchizer.
        pooled: Whether all subjects have the same value, except under a hierarchizer that gives each subject
            independent weights.
        groups: Integers that broadcast to `shape`. A trainer that prunes keeps or drops the entries of a group
            together; by default each entry is a group.
        stages: Integers that broadcast to `shape`. Such a trainer tries the entries of a stage only if those of the
            lower stages leave something unexplained.
    """

    shape: tuple[int, ...]
    scale: float | Tensor = 1.0
    shared: bool = False
    pooled: bool = False
    groups: Tensor | None = None
    stages: int | Tensor = 0


@attrs.frozen(kw_only=True, eq=False)
class Regression:
    """A pooled VAR model, which predicts a sample from its inputs and the `delays` samples before it, newest first.

    Attributes:
        past: The coefficients of the stacked past samples, (channels, delays * channels).
        inputs: The coefficients of the inputs, (channels, inputs).
        error: The median over subjects of the root mean squared residual, (channels,).
        whitener: A symmetric matrix that decorrelates the stacked samples, (delays * channels, delays * channels).
    """

    past: Tensor
    inputs: Tensor
    error: Tensor
    whitener: Tensor


@attrs.frozen(kw_only=True, eq=False)
class Ranges:
    """Where the data lie, in model units.

    Attributes:
        minima: (channels,), each channel's smallest value; and `maxima` its largest.
        increments: (channels,), the root mean square of each channel's change from one sample to the next.
        zeros: (channels,), the position of the data's own zero; 0 if that differs between subjects or with time.
        input_zeros: (inputs,), likewise.
    """

    minima: Tensor
    maxima: Tensor
    increments: Tensor
    zeros: Tensor
    input_zeros: Tensor


@attrs.frozen(kw_only=True)
class Timing:
    """How the data are sampled in time, and how their subjects differ in speed.

    Attributes:
        is_exact: Whether samples are unevenly spaced. A model step is then their typical interval.
        event_inputs: With exact times, the indices of the inputs that act as impulses. The field is linear in them.
        half_life: The geometric mean over subjects of the steps until the autocorrelation falls to one half.
        half_life_spread: The ratio of the 90th to the 10th percentile of the subjects' half-lives, or of their
            products with the subjects' amplitudes if that is smaller.
    """

    is_exact: bool = False
    event_inputs: tuple[int, ...] = ()
    half_life: float = 1.0
    half_life_spread: float = 1.0


@attrs.frozen(kw_only=True, eq=False)
class Problem:
    """The sizes and statistics of the data in model units, where a channel's standard deviation is near 1.

    It is saved with the model.

    Attributes:
        channels: The number of observed dimensions.
        inputs: The number of external inputs.
        latent: The number of latent coordinates, which the observation model may read; the model's `latent` option.
        subjects: The number of subjects that train the shared weights.
        samples: Their total number of time steps.
        step: The root mean square of the increment from one sample to the next, clipped to between 0.001 and 0.5.
        radius: The largest absolute value of any sample, and at least 1.
        timescale: The number of steps until the autocorrelation falls to one half.
        deterministic: True if the fit seeks an attractor behind noisy observations, and False for a noise-driven
            process.
        unobserved: The number of latent coordinates that a model should add, because the channels do not determine
            the future.
        prior: The default precision of the Gaussian prior on shared parameters; see `Trainer`.
        delays: The number of past samples that a model should remember, if it can; its option `delays`, if set.
        regression: The pooled VAR model of order `delays`, from which a model may initialize its weights. It is None
            for deterministic dynamics.
        ranges: Each channel's range and typical increment, if known. Its tensors are on the CPU.
        timing: The sampling in time, and the subjects' speeds.
    """

    channels: int
    inputs: int = 0
    latent: int = attrs.field(default=attrs.Factory(lambda self: self.channels, takes_self=True))
    subjects: int = 1
    samples: int = 1000
    step: float = 0.1
    radius: float = 3.0
    timescale: float = 10.0
    deterministic: bool = True
    unobserved: int = 0
    prior: float = 30.0
    delays: int = 1
    regression: Regression | None = None
    ranges: Ranges | None = None
    timing: Timing = attrs.field(factory=Timing)
