"""The linear baselines of wide data, whose cost is linear in the channel count.

A VAR model of all channels would take cubic time, and overfit. These predict a few principal components by a VAR model,
and each channel's remainder from its own last value.
"""

from weakref import WeakKeyDictionary

import attrs
import numpy as np

from hdsr_core.metrics.residuals import ResidualStatistics
from hdsr_core.modeling.autoregression import Autoregression, fit_var_baselines
from hdsr_core.preprocessing.encoded_series import EncodedSeries
from hdsr_core.utils.array_types import FloatArray
from hdsr_core.utils.principal_axes import estimate_principal_axes

COMPONENT_COUNTS = (4, 8, 16, 32)

_MAX_ORDER = 4


def _project_series(series: EncodedSeries, axes: FloatArray) -> EncodedSeries:
    """Return the components of `series` along `axes`, (channels, components), rescaled for missing channels."""
    observed_share = ~np.isnan(series.values) @ axes**2
    components = np.nan_to_num(series.values) @ axes / np.where(observed_share > 0.1, observed_share, np.nan)
    return attrs.evolve(series, values=components.astype(np.float32))


def compute_principal_components(series: EncodedSeries, count: int) -> EncodedSeries:
    """Return the `count` leading principal components of `series`, about zero."""
    return _project_series(series, estimate_principal_axes(np.nan_to_num(series.values), count)[1])


def _compute_remainders(values: FloatArray, components: FloatArray, axes: FloatArray) -> FloatArray:
    """Return `values`, (steps, channels), minus their `components` along `axes`; 0 where that is unknown."""
    return np.asarray(np.nan_to_num(values - components @ axes.T))


@attrs.frozen(eq=False)
class ComponentBasis:
    """Orthonormal `axes`, (channels, components), of which there may be none. Several baselines share one basis."""

    axes: FloatArray
    _decompositions: WeakKeyDictionary[EncodedSeries, tuple[EncodedSeries, FloatArray]] = attrs.field(
        factory=WeakKeyDictionary, init=False
    )

    def decompose_series(self, series: EncodedSeries) -> tuple[EncodedSeries, FloatArray]:
        """Return the components of `series`, and the remainders before its scored steps; 0 before a reset."""
        if series not in self._decompositions:
            steps = np.flatnonzero(series.loss_mask)
            components = _project_series(series, self.axes)
            remainders = _compute_remainders(series.values[steps - 1], components.values[steps - 1], self.axes)
            self._decompositions[series] = components, remainders * ~series.reset_mask[steps, None]
        return self._decompositions[series]


@attrs.frozen(kw_only=True, eq=False)
class FactorAutoregression:
    """A linear predictor of wide data.

    Attributes:
        name: Its description in a model's summary.
        component_model: The predictor of the components along `basis`, if there are any.
        persistence: (channels,), the coefficient of each channel's last remainder.
    """

    name: str
    basis: ComponentBasis
    component_model: Autoregression | None = None
    persistence: FloatArray

    @property
    def order(self) -> int:
        return 1 if self.component_model is None else self.component_model.order

    @property
    def component_count(self) -> int:
        return int(self.basis.axes.shape[1])

    def compute_one_step_errors(self, series: EncodedSeries) -> ResidualStatistics:
        """Return the statistics of the one-step residuals at the scored steps of `series`."""
        steps = np.flatnonzero(series.loss_mask)
        components, remainders = self.basis.decompose_series(series)
        predictions = self.persistence * remainders
        if self.component_model is not None:
            predictions = predictions + self.component_model.predict(components, steps) @ self.basis.axes.T
        residuals = predictions - series.values[steps]
        return ResidualStatistics.from_residuals(residuals, series.subject_indices[steps], len(series))


def _estimate_persistence(series: EncodedSeries, components: EncodedSeries, axes: FloatArray) -> FloatArray:
    """Return the pooled AR(1) coefficient of each channel's remainder, (channels,)."""
    remainders = _compute_remainders(series.values, components.values, axes)
    previous = remainders[:-1] * (~series.reset_mask[1:, None] & ~np.isnan(series.values[1:]))
    return np.asarray((previous * remainders[1:]).sum(0) / (np.square(previous).sum(0) + 0.1))


def fit_factor_baselines(series: EncodedSeries) -> list[FactorAutoregression]:
    """Return predictors for the centred `series`: the mean, the last value, AR(1) models, and VARs of components."""
    all_axes = estimate_principal_axes(np.nan_to_num(series.values), COMPONENT_COUNTS[-1])[1]
    basis = ComponentBasis(all_axes[:, :0])
    persistence = _estimate_persistence(series, _project_series(series, basis.axes), basis.axes)
    baselines = [
        FactorAutoregression(name="mean", basis=basis, persistence=np.zeros_like(persistence)),
        FactorAutoregression(name="last value", basis=basis, persistence=np.ones_like(persistence)),
        FactorAutoregression(name="AR(1) per channel", basis=basis, persistence=persistence),
    ]
    for count in COMPONENT_COUNTS:
        axes = all_axes[:, :count]
        basis = ComponentBasis(axes)
        components = _project_series(series, axes)
        persistence = _estimate_persistence(series, components, axes)
        baselines += [
            FactorAutoregression(
                name=f"{model.name}, of {axes.shape[1]} principal components",
                basis=basis,
                component_model=model,
                persistence=persistence,
            )
            for model in fit_var_baselines(components, _MAX_ORDER)
        ]
    return baselines
