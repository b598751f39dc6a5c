"""`estimate_network`: the temporal, contemporaneous and between-subject networks as tables of edges."""

import numbers
import weakref
from functools import cached_property

import attrs
import numpy as np
import pandas as pd

from hdsr_core.analysis.networks.autoregression import Autoregression, fit_autoregression
from hdsr_core.analysis.networks.implied import ImpliedNetworks
from hdsr_core.analysis.networks.mixed_model import Estimate
from hdsr_core.analysis.networks.partial_correlations import (
    ContemporaneousNetwork,
    estimate_between_network,
    fit_contemporaneous_network,
)
from hdsr_core.analysis.networks.validation import get_network_statistics
from hdsr_core.errors import DataError, OptionError
from hdsr_core.estimator import Estimator
from hdsr_core.modeling.fitted_model import FittedModel
from hdsr_core.modeling.network_statistics import MAX_LAG, LaggedMoments, NetworkStatistics
from hdsr_core.runtime.parallel import configure_execution
from hdsr_core.utils.array_types import FloatArray, IntArray
from hdsr_core.utils.formatting import suggest_name
from hdsr_core.utils.validation import validate_integer, validate_level

NETWORK_KINDS = ("temporal", "contemporaneous", "between")
MAX_LAG_INTERVALS = 10**6

_MAX_DEFAULT_LAG_DT = 100
"""With a longer typical interval, as with timestamps, the network at the default `lag` of 1 is about the identity."""


@attrs.frozen(eq=False)
class _Population:
    """A set of subjects, and the models that have been fitted to it so far."""

    moments: LaggedMoments
    person_ids: IntArray
    channels: tuple[str, ...]
    _autoregressions: dict[int, Autoregression] = attrs.field(factory=dict, init=False)

    def get_or_fit_autoregression(self, lag: int) -> Autoregression:
        if lag not in self._autoregressions:
            design = np.ones((len(self.moments), 1))
            self._autoregressions[lag] = fit_autoregression(self.moments, self.channels, design, self.person_ids, lag)
        return self._autoregressions[lag]

    @cached_property
    def contemporaneous_network(self) -> ContemporaneousNetwork:
        return fit_contemporaneous_network(self.get_or_fit_autoregression(1), self.person_ids)


_populations: weakref.WeakKeyDictionary[NetworkStatistics, dict[bool, _Population]] = weakref.WeakKeyDictionary()
"""A cache, so that a loop over subjects fits once. The inner key is whether training subjects are included."""


def estimate_network(
    model: Estimator, kind: str, subject: object = None, *, lag: float = 1, level: float = 0.95
) -> pd.DataFrame:
    """Estimate a network of the channels by a mixed-effects vector autoregression on the observed values.

    The result is the same for any estimator. Each subject's mean, linear trend, inputs and season are regressed out.
    With exact times, it is the regression that the fitted field implies for two samples that are `lag` apart.

    Args:
        model: A fitted estimator.
        kind: "temporal" has the coefficients of the regression of each channel on all channels `lag` samples earlier,
            in the data's units. "contemporaneous" has the partial correlations of its residuals at lag 1, and
            "between" those of the subjects' means.
        subject: The name of a subject, whose edges are shrunk towards the population's. None is the population.
        lag: The number of samples between `from` and `to` in the temporal network, from 1 to 7. With exact
            times, it is any positive interval in the data's time unit, and also sets that of the residuals. It must be
            given if samples are over 100 units apart; the unit of timestamps is the second.
        level: The probability that an interval covers the true edge.

    Returns:
        One row per pair of channels, indexed by `to` and `from`: the `estimate`, and the `lower` and `upper` limits.
        The population also has the `between_subject_sd` of the true edges, which is NaN for "between" and for a single
        subject. Partial correlations are symmetric, and 1 on the diagonal.

    Raises:
        DataError: If the model holds no statistics of observed values, or they do not determine the network.
    """
    if not isinstance(kind, str) or kind not in NETWORK_KINDS:
        raise OptionError(f"There is no network of the kind {kind!r}.", fix=suggest_name(kind, NETWORK_KINDS))
    if kind == "between" and subject is not None:
        raise OptionError("A single subject has no between-subject network.", fix="leave out `subject`.")
    level = validate_level(level)
    fitted = model.fitted
    subject_index = None if subject is None else fitted.get_subject_index(subject)
    with configure_execution():
        if fitted.schema.sampling == "exact":
            columns = _estimate_implied_columns(fitted, kind, subject_index, lag, level)
        else:
            population = _get_population(fitted, includes_training=subject is not None)
            lag = _validate_lag(lag, kind, population.moments.lag_count)
            if kind == "temporal":
                columns = _estimate_temporal_columns(population, subject_index, lag, level)
            else:
                columns = _estimate_undirected_columns(population, kind, subject_index, level)
    index = pd.MultiIndex.from_product([fitted.channels, fitted.channels], names=["to", "from"])
    table = pd.DataFrame({name: column.ravel() for name, column in columns.items()}, index)
    if subject is None and (kind == "between" or len(fitted.subjects) == 1):
        table["between_subject_sd"] = np.nan
    return table


def _validate_lag(lag: float, kind: str, stored_lag_count: int) -> int:
    lag = validate_integer("lag", lag, 1, MAX_LAG)
    if lag > 1 and kind != "temporal":
        raise OptionError(f"lag is {lag}, but only the temporal network has a lag.", fix="leave out `lag`.")
    if lag > stored_lag_count:
        raise DataError(
            f"lag is {lag}, but for a cohort of this size the model holds lags up to {stored_lag_count}.",
            fix="use a smaller `lag`, or fit fewer subjects, channels or samples.",
        )
    return lag


def _get_population(fitted: FittedModel, *, includes_training: bool) -> _Population:
    """Return the subjects of `fitted`; with `includes_training`, followed by any training subjects that it holds."""
    statistics = get_network_statistics(fitted)
    training = statistics.training_moments if includes_training else None
    cached = _populations.setdefault(statistics, {})
    key = training is not None
    if key not in cached:
        moments = statistics.moments
        person_ids = statistics.person_ids
        if training is not None:
            person_ids = np.concatenate([person_ids, len(moments) + np.arange(len(training))])
            moments = LaggedMoments.concatenate([moments, training])
        cached[key] = _Population(moments, person_ids, fitted.channels)
    return cached[key]


def _build_columns(estimate: Estimate, level: float) -> dict[str, FloatArray]:
    lower, upper = estimate.compute_interval(level)
    return {"estimate": estimate.value, "lower": lower, "upper": upper}


def _estimate_temporal_columns(
    population: _Population, subject_index: int | None, lag: int, level: float
) -> dict[str, FloatArray]:
    """Return the columns of the result, each (to, from)."""
    autoregression = population.get_or_fit_autoregression(lag)
    scales = autoregression.edge_scales
    if subject_index is not None:
        return _build_columns(autoregression.subjects.select(subject_index).rescale(scales), level)
    columns = _build_columns(autoregression.fixed_effects.select(0).rescale(scales), level)
    return columns | {"between_subject_sd": autoregression.between_subject_sd * scales}


def _estimate_undirected_columns(
    population: _Population, kind: str, subject_index: int | None, level: float
) -> dict[str, FloatArray]:
    """Return the columns of a network of partial correlations, each (channels, channels)."""
    _validate_channel_count(kind, len(population.channels))
    between_subject_sd = None
    if kind == "between":
        autoregression = population.get_or_fit_autoregression(1)
        fisher_z = estimate_between_network(autoregression, population.moments, population.person_ids)
    elif subject_index is None:
        fisher_z, between_subject_sd, _ = population.contemporaneous_network
    else:
        fisher_z = population.contemporaneous_network.subjects.select(subject_index)
    return _build_correlation_columns(fisher_z, between_subject_sd, len(population.channels), level)


def _estimate_implied_columns(
    fitted: FittedModel, kind: str, subject_index: int | None, lag: float, level: float
) -> dict[str, FloatArray]:
    """Return the columns of the result for a model that was fitted on exact times."""
    dt = fitted.schema.dt
    limits = (min(dt / MAX_LAG_INTERVALS, 1), max(dt * MAX_LAG_INTERVALS, 1))
    if isinstance(lag, bool) or not isinstance(lag, numbers.Real) or not limits[0] <= lag <= limits[1]:
        raise OptionError(
            f"lag must be a number from {limits[0]:g} to {limits[1]:g}, not {lag!r}.",
            fix=f"give an interval in the data's time unit; the typical one is {dt:g}.",
        )
    networks = ImpliedNetworks.from_fitted(fitted, float(lag))
    if lag == 1 and dt > _MAX_DEFAULT_LAG_DT and kind != "between":
        unit = "seconds" if fitted.schema.clock == "stamps" else "time units"
        raise OptionError(
            f"With exact times, lag is an interval. It is 1, but samples are typically {dt:g} {unit} apart.",
            fix=f"give the interval of the network in {unit}, such as lag={dt:.0f} (--lag {dt:.0f}).",
        )
    if kind == "temporal":
        columns = _build_columns(networks.estimate_temporal(subject_index), level)
        return columns | ({"between_subject_sd": networks.compute_temporal_sd()} if subject_index is None else {})
    channel_count = len(fitted.channels)
    _validate_channel_count(kind, channel_count)
    if kind == "between":
        return _build_correlation_columns(networks.estimate_between(), None, channel_count, level)
    fisher_z, sd = networks.estimate_contemporaneous(subject_index)
    return _build_correlation_columns(fisher_z, sd if subject_index is None else None, channel_count, level)


def _validate_channel_count(kind: str, channel_count: int) -> None:
    if channel_count < 2:
        raise DataError(f"The {kind} network needs two channels, and the model has one.", fix="use 'temporal'.")


def _build_correlation_columns(
    fisher_z: Estimate, between_subject_sd: FloatArray | None, channel_count: int, level: float
) -> dict[str, FloatArray]:
    """Return symmetric matrices of correlations, from Fisher's z by pair and its optional `between_subject_sd`."""
    columns = {name: np.tanh(column) for name, column in _build_columns(fisher_z, level).items()}
    if between_subject_sd is not None:
        columns["between_subject_sd"] = between_subject_sd * (1 - columns["estimate"] ** 2)
    rows, others = np.triu_indices(channel_count, 1)
    matrices: dict[str, FloatArray] = {name: np.eye(channel_count) * (name != "between_subject_sd") for name in columns}
    for name, matrix in matrices.items():
        matrix[rows, others] = matrix[others, rows] = columns[name]
    return matrices
