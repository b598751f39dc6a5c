"""The supports of a cohort's channels before a fit, and their record in the fitted model."""

from collections.abc import Sequence

import attrs
import numpy as np

from hdsr_core.data.cohort import Cohort
from hdsr_core.data.support import Support, detect_supports
from hdsr_core.errors import OptionError
from hdsr_core.modeling.channel_likelihoods import get_declared_likelihoods, is_plain_gaussian, validate_support
from hdsr_core.modeling.config import FitConfig
from hdsr_core.modeling.fitted_model import FittedModel
from hdsr_core.preprocessing.preprocessor import copy_validated_values
from hdsr_core.selection.likelihood_search import MIN_CENSORED_SHARE, measure_bound_share

MAX_DETECTION_VALUES = 1 << 20
"""Supports are detected in about this many values, and then widened to hold the others."""


def resolve_supports(cohort: Cohort, config: FitConfig) -> tuple[tuple[Support, ...], FitConfig]:
    """Return each channel's support, and `config` with its declared likelihoods adapted to it.

    A declared likelihood decides the support, so `gaussian` leaves a channel unconfined. As under the default,
    a heavy-tailed one is not censored if few values are at a bound; results are then clipped to the detected support.

    Raises:
        DataError: If a value is outside the support of a declared likelihood.
    """
    options = config.preprocess
    if config.needs_likelihoods and options.merges_samples:
        raise OptionError(
            "`likelihood` describes single samples, but `smooth`, `stride` or `embed` merges several into one step.",
            fix="remove those options, or `likelihood`.",
        )
    values = copy_validated_values(cohort, options) if options.trim_zeros or options.bounds else cohort.values
    stride = 1 + values.size // MAX_DETECTION_VALUES
    supports = list(detect_supports(values[:: stride | 1], options.get_channel_bounds(cohort.channels)))
    adapted = {}
    for index, declared in enumerate(get_declared_likelihoods(config.likelihood, cohort.channels)):
        name, column = cohort.channels[index], values[:, index]
        if stride > 1 and supports[index] != Support():
            supports[index] = supports[index].widen(column)
        if declared is not None:
            column = column[~np.isnan(column)].astype(float)
            detected = supports[index]
            is_uncensored = declared.has_heavy_tails and measure_bound_share(detected, column) < MIN_CENSORED_SHARE
            support = Support() if is_uncensored else detected
            adapted[name] = declared if is_plain_gaussian(declared) else declared.adapt(support, column)
            validate_support(adapted[name], column, name)
            stays_count = detected.kind == "count" and adapted[name].support.kind == "bounded"
            stays_confined = is_uncensored and adapted[name].support == Support()
            supports[index] = detected if stays_count or stays_confined else adapted[name].support
    return tuple(supports), attrs.evolve(config, likelihood=adapted)


def add_supports(fitted: FittedModel, supports: Sequence[Support], config: FitConfig) -> FittedModel:
    """Return `fitted` with its results confined to `supports`. `config` is that of `resolve_supports`."""
    return attrs.evolve(
        fitted,
        preprocessor=attrs.evolve(fitted.preprocessor, supports=tuple(supports)),
        declared_channels=tuple(config.likelihood),
    )
