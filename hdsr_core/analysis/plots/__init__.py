"""Plots. Each draws into the matplotlib axes `ax`, or into a new figure, and returns the axes."""

from hdsr_core.analysis.plots.latent_space import flow_field, states
from hdsr_core.analysis.plots.models import bifurcation, feature_map, training_curve
from hdsr_core.analysis.plots.networks import network
from hdsr_core.analysis.plots.time_series import attractor, forecast, series, spectrum

__all__ = [
    "attractor",
    "bifurcation",
    "feature_map",
    "flow_field",
    "forecast",
    "network",
    "series",
    "spectrum",
    "states",
    "training_curve",
]
