"""What each feature means: its effect on a typical subject's couplings, levels and noise."""

from typing import Any

import attrs
import numpy as np
import pandas as pd

from hdsr_core.analysis.autonomous_map import AutonomousMapBatch, compute_transient_steps
from hdsr_core.analysis.linearization import mean_jacobian
from hdsr_core.estimator import Estimator
from hdsr_core.modeling.fitted_model import FittedModel
from hdsr_core.modeling.flat_weights import FlatWeights
from hdsr_core.modeling.noise_features import BURSTINESS, NOISE_FEATURE_UNITS, NOISE_SIZE
from hdsr_core.runtime.parallel import configure_execution
from hdsr_core.utils.array_types import FloatArray

_MIN_FEATURE_STEP = 0.01
"""Differences over a shorter distance would be dominated by float32 rounding."""


def compute_feature_loadings(model: Estimator, *, inputs: Any = "mean") -> pd.DataFrame:
    """Compute what one unit of each feature does to the subject at the centre of the feature space.

    Loadings of the dynamics are central differences over one standard deviation of the feature, with the noise fixed.

    Args:
        model: A fitted estimator.
        inputs: The constant value of any inputs: "mean", or a mapping from names to numbers.

    Returns:
        A table with the index (`feature`, `kind`, `to`, `from`), the `loading`, and whether the feature `describes`
        "dynamics" or "noise". The kind "temporal" is an entry of `mean_jacobian`. The others repeat the channel in
        `from`: "level" is the mean of the noise-free trajectory, in the data's units; "noise" is the log standard
        deviation of the one-step residuals; and "burstiness" is half the variance of that log over time. A model with
        time scales also has "time_scale", their log. A loading is NaN if the trajectory diverges.
    """
    fitted = model.fitted
    channels = fitted.channels
    names = fitted.feature_names
    dynamics_count = fitted.model.feature_count
    steps = model.features.to_numpy()[:, :dynamics_count].std(0).clip(_MIN_FEATURE_STEP)
    perturbed = _perturb_centre(model, steps)

    def compute_slopes(values: FloatArray) -> FloatArray:
        """Return (features, statistics), from the statistics of the subjects of `perturbed`."""
        upper, lower = values.reshape(2, dynamics_count, -1)
        return np.pad((upper - lower) / (2 * steps[:, None]), ((0, len(fitted.noise_features)), (0, 0)))

    def compute_noise_slopes(statistic: str) -> FloatArray:
        is_measured = np.array([False] * dynamics_count + [name == statistic for name in fitted.noise_features])
        return np.outer(is_measured / NOISE_FEATURE_UNITS[statistic], np.ones(len(channels)))

    all_pairs = np.indices((len(channels), len(channels))).reshape(2, -1)
    own_pairs = np.tile(np.arange(len(channels)), (2, 1))
    blocks = {
        "temporal": (all_pairs, compute_slopes(mean_jacobian(perturbed, inputs=inputs).to_numpy())),
        "level": (own_pairs, compute_slopes(_compute_levels(perturbed.fitted, inputs))),
        "noise": (own_pairs, compute_noise_slopes(NOISE_SIZE)),
        "burstiness": (own_pairs, compute_noise_slopes(BURSTINESS)),
    }
    if FlatWeights.from_model(fitted.model).is_time_scale.any():
        log_time_scales = np.log(perturbed.time_scales.to_numpy()).repeat(len(channels))
        blocks["time_scale"] = (own_pairs, compute_slopes(log_time_scales))
    kind_codes = np.arange(len(blocks)).repeat([pairs.shape[1] for pairs, _ in blocks.values()])
    entry_codes = np.vstack([kind_codes, np.hstack([pairs for pairs, _ in blocks.values()])])
    codes: list[Any] = [np.arange(len(names)).repeat(len(kind_codes)), *np.tile(entry_codes, len(names))]
    loadings = np.hstack([slopes for _, slopes in blocks.values()])
    descriptions = np.where(np.arange(len(names)) < dynamics_count, "dynamics", "noise")
    return pd.DataFrame(
        {"loading": loadings.ravel(), "describes": descriptions.repeat(loadings.shape[1])},
        pd.MultiIndex([names, list(blocks), channels, channels], codes, names=["feature", "kind", "to", "from"]),
    )


def _perturb_centre(model: Estimator, steps: FloatArray) -> Estimator:
    """Return virtual subjects at plus and then at minus each of `steps`, (dynamics features,), along its feature.

    They differ from the subject at the centre only in their codes.
    """
    offsets = np.eye(len(steps), len(model.fitted.feature_names)) * steps[:, None]
    perturbed = model.at(np.vstack([offsets, -offsets])).fitted
    centre = model.at(np.zeros((1, offsets.shape[1]))).fitted.own.select_rows(np.zeros(2 * len(steps), np.int64))
    return Estimator(model.config, attrs.evolve(perturbed, own=attrs.evolve(centre, code=perturbed.own.code)))


def _compute_levels(fitted: FittedModel, inputs: Any) -> FloatArray:
    """Return the mean of each noise-free trajectory, (subjects, channels); NaN if it diverges or has a unit root."""
    step_count = compute_transient_steps(fitted)
    subject_indices = np.arange(len(fitted.subjects))
    elements_per_subject = 2 * step_count * fitted.model.problem.latent
    levels = []
    with configure_execution():
        for batch in AutonomousMapBatch.iterate_batches(fitted, subject_indices, inputs, elements_per_subject):
            states = batch.simulate_latent_states(step_count, step_count)
            is_undefined = batch.is_out_of_bounds(states).any(1).numpy() | fitted.model.config.model.is_integrated
            levels.append(np.where(is_undefined[:, None], np.nan, batch.decode_to_data_units(states).mean(1)))
    return np.concatenate(levels)
