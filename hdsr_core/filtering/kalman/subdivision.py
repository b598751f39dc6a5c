"""The division of uneven intervals into steps that a model's `advance` integrates accurately."""

import attrs
import numpy as np

from hdsr_core.modeling.hierarchical_model import HierarchicalModel
from hdsr_core.preprocessing.encoded_series import EncodedSeries
from hdsr_core.utils.array_types import FloatArray, IntArray
from hdsr_core.utils.ragged import compute_offsets, concatenate_ranges

PULSE_LENGTH = 2.0**-20
"""An event of size 1 is an input of 1 / `PULSE_LENGTH` during a step of this length, which acts as an impulse."""


@attrs.frozen(kw_only=True, eq=False)
class Subdivision:
    """Steps that fill a sequence of intervals.

    Attributes:
        parents: (steps,), the interval that each step belongs to.
        lengths: (steps,), in model steps.
        inputs: (steps, inputs). Events are zero, except in their pulse.
        offsets: (intervals + 1,). Interval i has the steps from offsets[i] up to offsets[i + 1].
    """

    parents: IntArray
    lengths: FloatArray
    inputs: FloatArray
    offsets: IntArray


def subdivide_intervals(model: HierarchicalModel, intervals: FloatArray, inputs: FloatArray) -> Subdivision:
    """Return equal steps of at most the model's `max_interval` for each interval, and a pulse for its events.

    The pulse begins the interval, or ends it if an input acts on the sample of its own row. An interval of length 0
    has one step of that length, and no pulse.

    Args:
        intervals: (intervals,), in model steps.
        inputs: (intervals, inputs), in model units.
    """
    is_event = np.isin(np.arange(inputs.shape[1]), model.problem.timing.event_inputs)
    has_pulse = inputs[:, is_event].any(1) & (intervals > 0)
    counts = np.ceil(intervals / model.config.model.max_interval - 1e-6).clip(1).astype(np.int64)
    parents = np.repeat(np.arange(len(intervals)), counts + has_pulse)
    pulse_positions = 0 if model.config.preprocess.input_lag else counts[parents]
    is_pulse = has_pulse[parents] & (concatenate_ranges(0, counts + has_pulse) == pulse_positions)
    return Subdivision(
        parents=parents,
        lengths=np.where(is_pulse, PULSE_LENGTH, (intervals / counts)[parents]),
        inputs=inputs[parents] * np.where(is_event, is_pulse[:, None] / PULSE_LENGTH, 1),
        offsets=compute_offsets(counts + has_pulse),
    )


def subdivide_series(model: HierarchicalModel, series: EncodedSeries) -> tuple[EncodedSeries, IntArray]:
    """Return `series` with unobserved steps inserted, and the index of each of its own steps in the result.

    A series on a grid is returned as it is.
    """
    if series.intervals is None:
        return series, np.arange(len(series.values))
    steps = subdivide_intervals(model, np.where(series.reset_mask, 0, series.intervals), series.inputs)
    sample_steps = steps.offsets[1:] - 1
    values = np.full((len(steps.parents), series.values.shape[1]), np.nan, np.float32)
    values[sample_steps] = series.values
    subdivided = attrs.evolve(
        series,
        values=values,
        inputs=steps.inputs.astype(np.float32),
        subject_offsets=steps.offsets[series.subject_offsets],
        reset_mask=series.reset_mask[steps.parents],
        loss_mask=series.loss_mask[steps.parents],
        source_indices=series.source_indices[steps.parents],
        intervals=np.asarray(steps.lengths, np.float64),
    )
    return subdivided, sample_steps
