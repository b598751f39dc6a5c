"""A subject's rates of change on a grid over one or two latent coordinates."""

from typing import Any

import attrs
import numpy as np

from hdsr_core.analysis.autonomous_map import AutonomousMapBatch
from hdsr_core.modeling.fitted_model import FittedModel
from hdsr_core.runtime.tensors import to_float32_tensor
from hdsr_core.utils.array_types import FloatArray

GRID_SIZE = 41

_TRAJECTORY_STEPS = 2048
_MARGIN = 0.25
_RIDGE = 1e-6


@attrs.frozen(kw_only=True, eq=False)
class FlowSlice:
    """A coordinate that is a channel is in the data's units: `offsets + scales * latent value`.

    Attributes:
        axes: (coordinates, `GRID_SIZE`), evenly spaced.
        rates: (`GRID_SIZE`, ..., coordinates), with one axis for each of `axes`: a step's change over its duration.
        offsets: (coordinates,), and `scales` likewise.
    """

    axes: FloatArray
    rates: FloatArray
    offsets: FloatArray
    scales: FloatArray


def compute_flow_slice(
    fitted: FittedModel, subject_index: int, indices: list[int], inputs: Any, visible_points: FloatArray | None = None
) -> FlowSlice:
    """Return the flow over the range of the latent coordinates `indices`, in the plane that fits a trajectory best.

    Args:
        inputs: See `AutonomousMapBatch.iterate_batches`.
        visible_points: (points, coordinates), latent values that the range must include. NaN is ignored.
    """
    batch = next(AutonomousMapBatch.iterate_batches(fitted, np.array([subject_index]), inputs, 1))
    trajectory = batch.simulate_full_states(0, _TRAJECTORY_STEPS, np.random.default_rng(0))[0].double().numpy()
    results = fitted.own.select_rows(subject_index)
    offsets = np.zeros(len(indices))
    scales = np.ones(len(indices))
    ranges = np.quantile(trajectory[:, indices], [0.025, 0.975], 0)
    for column, index in enumerate(indices):
        if fitted.model.config.obs.direct and index < len(fitted.channels):
            scales[column] = results.scale[index]
            offsets[column] = results.offset[index] + scales[column] * results.seasonal_profile[:, index].mean()
            data_range = (results.central_range[:, index] - offsets[column]) / scales[column]
            is_hidden = (
                fitted.link is not None and fitted.link.has_point_masses[index]
            )  # values hide a predictor's range
            ranges[:, column] = np.where(np.isnan(data_range) | is_hidden, ranges[:, column], data_range)
    if visible_points is not None:
        ranges = np.stack([extreme(np.vstack([ranges, visible_points]), 0) for extreme in (np.nanmin, np.nanmax)])
    widths = ranges[1] - ranges[0]
    margins = np.where(widths > 1e-3, _MARGIN * widths, 1)
    axes = np.linspace(ranges[0] - margins, ranges[1] + margins, GRID_SIZE, axis=1)
    grid = np.stack(np.meshgrid(*axes, indexing="ij"), -1)

    centre = trajectory.mean(0)
    covariance = (trajectory - centre)[:, indices].T @ (trajectory - centre) / len(trajectory)
    slopes = np.linalg.solve(covariance[:, indices] + _RIDGE * np.eye(len(indices)), covariance)
    points = centre + (grid - centre[indices]) @ slopes
    points[..., indices] = grid
    successors = (
        batch.apply_map(to_float32_tensor(points).double().view(1, -1, len(centre))).numpy().reshape(points.shape)
    )
    rates = (successors[..., indices] - grid) * scales / fitted.step_time
    return FlowSlice(axes=offsets[:, None] + scales[:, None] * axes, rates=rates, offsets=offsets, scales=scales)
