"""The response of a subject's model to an impulse or a clamp."""

import numbers
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from hdsr_core.data.cohort import Cohort
from hdsr_core.data.imputation import EVENT
from hdsr_core.errors import OptionError
from hdsr_core.estimator import Estimator
from hdsr_core.modeling.fitted_model import FittedModel
from hdsr_core.prediction.alignment import get_required_inputs
from hdsr_core.prediction.intervention import Intervention, PairedSimulation
from hdsr_core.prediction.latent_intervention import LatentPairedSimulation
from hdsr_core.prediction.linked_intervention import LinkedPairedSimulation
from hdsr_core.prediction.timeline import build_timeline
from hdsr_core.runtime.parallel import configure_execution
from hdsr_core.utils.array_types import FloatArray
from hdsr_core.utils.formatting import suggest_name
from hdsr_core.utils.validation import validate_integer, validate_level

MAX_STEPS = 10_000

_MAX_STANDARD_DEVIATIONS = 1e6


def simulate_intervention(
    model: Estimator,
    subject: object,
    *,
    steps: int,
    impulse: Mapping[str, float] | None = None,
    clamp: Mapping[str, float] | None = None,
    level: float = 0.9,
    seed: int = 0,
) -> Cohort:
    """Simulate how an intervention changes the expected course of a subject, from the end of its series.

    The undisturbed course has no events, and its other inputs are at their training means.

    Args:
        model: A fitted estimator.
        subject: The subject's name.
        steps: The number of samples, at most 10,000. The intervention begins at the first.
        impulse: Amounts that are added once, by channel or input, in the data's units.
        clamp: Values at which channels or inputs are held throughout, in the data's units.
        level: The probability that the band covers the expected change, given the uncertainty of the weights.
        seed: The seed of the noise and of the draws of the weights.

    Returns:
        The disturbed minus the undisturbed course, as a cohort of shape (1, steps, channels), with the band in `.lower`
        and `.upper`. Its inputs are differences too.
    """
    fitted = model.fitted
    subject_index = fitted.get_subject_index(subject)
    steps = validate_integer("steps", steps, 1, MAX_STEPS)
    level = validate_level(level)
    rng = np.random.default_rng(validate_integer("seed", seed, 0))
    impulses, clamps = _coerce_intervention(fitted, subject_index, impulse, clamp)
    channel_count = len(fitted.channels)

    subjects = (fitted.subjects[subject_index],)
    results = fitted.own.select_rows([subject_index])
    offsets = fitted.schema.dt * np.arange(1, steps + 1)
    timeline = build_timeline(
        fitted, subjects, results.final_time, results.final_input, offsets, _get_baseline_inputs(fitted, steps)
    )
    baseline_inputs = timeline.inputs[0]
    inputs = np.where(np.isnan(clamps[channel_count:]), baseline_inputs, clamps[channel_count:])
    inputs[0] += np.nan_to_num(impulses[channel_count:])
    intervention = Intervention(
        impulses=np.nan_to_num(impulses[:channel_count]),
        clamps=clamps[:channel_count],
        inputs=inputs,
        baseline_inputs=baseline_inputs,
    )
    results = attrs.evolve(results, final_input=baseline_inputs[:1])
    simulation_type: type[PairedSimulation] = PairedSimulation if fitted.link is None else LinkedPairedSimulation
    if fitted.latent_population is not None:
        simulation_type = LatentPairedSimulation
    simulation = simulation_type(fitted=fitted, results=results, intervention=intervention)
    with configure_execution():
        bands = simulation.simulate_response(level, rng)
    timeline = attrs.evolve(timeline, inputs=inputs - timeline.inputs)
    mean, lower, upper = (timeline.build_cohort(fitted, subjects, band[None]) for band in bands)
    return attrs.evolve(mean, lower=lower, upper=upper)


def _get_baseline_inputs(fitted: FittedModel, sample_count: int) -> FloatArray | None:
    """Return the undisturbed `get_required_inputs`, (samples, inputs), or None if there are none."""
    kinds = dict(fitted.schema.input_kinds)
    means = dict(zip(fitted.input_names, fitted.preprocessor.input_mean, strict=True))
    values = [0 if kinds.get(name) == EVENT else means[name] for name in get_required_inputs(fitted)]
    return np.tile(values, (sample_count, 1)) if values else None


def _coerce_intervention(
    fitted: FittedModel, subject_index: int, impulse: Any, clamp: Any
) -> tuple[FloatArray, FloatArray]:
    """Return `impulse` and `clamp` as arrays over the channels and then the inputs, with NaN where not given."""
    names = [*fitted.channels, *fitted.input_names]
    scales = np.concatenate([fitted.own.scale[subject_index], fitted.preprocessor.input_std])
    offsets = np.concatenate([fitted.own.offset[subject_index], fitted.preprocessor.input_mean])
    if fitted.link is not None:  # its statistics are those of the predictors
        scales[fitted.link.indices] = np.inf
    impulses = _coerce_values("impulse", impulse, names, np.zeros(len(names)), scales)
    clamps = _coerce_values("clamp", clamp, names, offsets, scales)
    if (is_refused := fitted.log_scale.mask & (abs(impulses[: len(fitted.channels)]) > 0)).any():
        raise OptionError(
            f"The channel {names[is_refused.argmax()]!r} has a log scale, on which an `impulse` has no fixed size.",
            fix="use `clamp`, or fit with `preprocess={'log': {}}`.",
        )
    if np.isnan([impulses, clamps]).all():
        raise OptionError(
            "Neither `impulse` nor `clamp` is given.", fix=f"give one, such as impulse={{{names[0]!r}: 1}}."
        )
    for name, amount, value in zip(names, impulses, clamps, strict=True):
        if not np.isnan([amount, value]).any():
            raise OptionError(f"{name!r} has both an impulse and a clamp.", fix="remove one of them.")
    bounds = fitted.preprocessor.options.get_channel_bounds(fitted.channels)
    if fitted.link is not None:
        supports = [likelihood.support for likelihood in fitted.link.likelihoods.likelihoods]
        bounds[:, fitted.link.indices] = np.transpose([(support.lower, support.upper) for support in supports])
    for name, value, lower, upper in zip(names, clamps, *bounds, strict=False):
        if value < lower or value > upper:
            raise OptionError(f"clamp[{name!r}] is {value:g}.", fix=f"give a value from {lower:g} to {upper:g}.")
    return impulses, clamps


def _coerce_values(
    argument: str, mapping: Any, names: list[str], offsets: FloatArray, scales: FloatArray
) -> FloatArray:
    """Return the values of `mapping` in the order of `names`. `offsets` and `scales` standardise them."""
    values = np.full(len(names), np.nan)
    if mapping is not None and not isinstance(mapping, Mapping):
        raise OptionError(
            f"`{argument}` is a {type(mapping).__name__}.", fix=f"give a dict, such as {{{names[0]!r}: 1}}."
        )
    for name, value in (mapping or {}).items():
        if name not in names:
            raise OptionError(f"The model has no channel or input {name!r}.", fix=suggest_name(name, names))
        index = names.index(name)
        is_number = isinstance(value, numbers.Real)
        if not (is_number and abs(value - offsets[index]) <= _MAX_STANDARD_DEVIATIONS * scales[index]):
            raise OptionError(
                f"{argument}[{name!r}] is {value!r}.",
                fix=f"give one number within {_MAX_STANDARD_DEVIATIONS:,.0f} standard deviations of the data.",
            )
        values[index] = value
    return values
