"""Integration checks for every kind of component: serialization of options, a short fit, and replay."""

import json
import tempfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import attrs
import numpy as np
import torch

from hdsr_core import registry
from hdsr_core.errors import OptionError, PluginError
from hdsr_core.estimator import Estimator, build, load
from hdsr_core.interfaces.solver import SolverTrainer
from hdsr_core.modeling.config import COMPONENT_KINDS, DEFAULT_COMPONENTS
from hdsr_core.options.conversion import structure_options, unstructure_options
from hdsr_core.runtime.replay import record_operations
from hdsr_core.testing.assertions import ConformanceError, assert_true, translate_exceptions
from hdsr_core.testing.tensors import are_close
from hdsr_core.training import gradient_evaluator
from hdsr_core.utils.array_types import FloatArray

_SHORT_FIT_OPTIONS = {"updates": 60, "window": 6, "batch": 3}


def check_options_round_trip(component: Any) -> None:
    """Check that the component is an attrs class whose options are unchanged by conversion to JSON and back."""
    component_type = type(component)
    name = component_type.__name__
    assert_true(
        "__attrs_attrs__" in vars(component_type),
        f"{name} is not an attrs class itself, so its options can be neither set nor saved.",
        "decorate it with `@attrs.frozen(kw_only=True)`.",
    )
    fix = "make each option a number, str, bool, None or tuple of them, and annotate it. Components hold no tensors."
    with translate_exceptions(f"Serializing the options of {name}", fix):
        restored = structure_options(component_type, json.loads(json.dumps(unstructure_options(component))), name)
    assert_true(restored == component, f"{component!r} is deserialized as {restored!r}.", fix)


def check_partners_registered(component: Any) -> None:
    """Check that each of the component's `partners` has another kind and a registered name."""
    other_kinds = [kind for kind in COMPONENT_KINDS if kind != component.kind]
    for kind, name in component.partners.items():
        assert_true(kind in other_kinds, f"`partners` has the key {kind!r}.", f"choose from {other_kinds}.")
        with translate_exceptions("Resolving `partners`", "name components that `hdsr plugins` lists."):
            registry.resolve_name(kind, name)


def check_fit_reduces_error_and_round_trips(component: Any) -> None:
    """Check that a short fit lowers the error, and generates the same finite values before and after saving."""
    model = _run_short_fit(component, {})
    initial_error, final_error = model.history["error"].iloc[[0, -1]]
    assert_true(
        final_error < initial_error,
        f"A short fit to sine waves does not learn: its error goes from {initial_error:.3g} to {final_error:.3g}.",
        "check the sign of any loss or penalty, and that each weight's `scale` is the size of a significant change; "
        "for a term that is added to the state, that is about `problem.step`.",
    )
    with translate_exceptions("`generate`, after a fit,", "see the traceback above."):
        trajectories = np.asarray(model.generate(20))
    assert_true(
        np.isfinite(trajectories).all(), "A fitted model generates non-finite values.", "bound the growth of `step`."
    )
    try:
        registry.find_entry(component.kind, type(component))
    except PluginError:
        return  # a model file cannot refer to an unregistered component, and `save` reports that
    fix = "keep all learned values in declared weights, and all hyperparameters in options."
    with tempfile.TemporaryDirectory() as directory, translate_exceptions("Saving and loading", fix):
        path = Path(directory, "model.hdsr")
        model.save(path)
        loaded_trajectories = np.asarray(load(path).generate(20))
    assert_true(
        np.array_equal(trajectories, loaded_trajectories),
        "The model generates different values after saving and loading.",
        fix,
    )


def check_replay_matches_eager(component: Any) -> None:
    """Check that each replayed update of a short fit gives the loss and gradients of eager execution."""
    if not component.replayable:
        return
    has_solver = isinstance(build(**{component.kind: component}).config.trainer, SolverTrainer)
    with mock.patch.object(gradient_evaluator, "record_operations", _record_with_verification):
        _run_short_fit(component, DEFAULT_COMPONENTS if has_solver else {})  # a solver replays nothing


def _record_with_verification(function: Callable[[], Any], row_count: int) -> Callable[[], Any] | None:
    """Return the result of `record_operations`, wrapped so that each replay is compared with `function()`."""
    replay = record_operations(function, row_count)
    return None if replay is None else partial(_verify_replay, function, replay)


def _verify_replay(function: Callable[[], Any], replay: Callable[[], Any]) -> Any:
    """Return `replay()`, and assert that it equals `function()` from the same random state."""
    with torch.random.fork_rng(devices=[]):
        expected = [torch.tensor(array) for array in function()]
    actual = replay()
    assert_true(
        are_close([torch.tensor(array) for array in actual], expected, 1e-3),
        "A replayed update returns a different loss or gradient than eager execution.",
        "use only torch operations for counters, random numbers and arithmetic, or remove `replayable`.",
    )
    return actual


def _run_short_fit(component: Any, other_names: Mapping[str, str]) -> Estimator:
    """Return an estimator with `component`, fitted to the first of `generate_cohorts` that it supports.

    Args:
        other_names: The names of components to use in place of its `partners`, by kind.
    """
    last_error = None
    with translate_exceptions("A fit with the default components of the other kinds", "see the traceback above."):
        for dynamics, data in generate_cohorts():
            trainer_options = {"dynamics": dynamics, **_SHORT_FIT_OPTIONS}
            components: dict[str, Any] = {kind: {"name": name} for kind, name in other_names.items()}
            components |= {"trainer": components.get("trainer", {}) | trainer_options, component.kind: component}
            if component.kind == "trainer":
                trainer = attrs.evolve(component, updates=_SHORT_FIT_OPTIONS["updates"])
                components["trainer"] = trainer.fill(**trainer_options)
            try:
                return build(**components, preprocess={"stride": 1, "season": 0}).fit(data, check=False, progress=False)
            except OptionError as error:
                last_error = error
    raise ConformanceError(f"Every test fit raised OptionError. The last: {last_error}", fix="try the default options.")


def generate_cohorts() -> Iterator[tuple[str, FloatArray]]:
    """Yield each `dynamics` option with noisy sine waves, (3, 120, channels), for 1 to 4 channels.

    Each subject has a different frequency, and a gap of three samples.
    """
    rng = np.random.default_rng(0)
    phase = np.arange(120)[:, None] * np.array([0.25, 0.35, 0.45])[:, None, None]
    for dynamics in ("deterministic", "stochastic"):
        for channel_count in (2, 3, 1, 4):
            waves = np.sin(phase + 1.5 * np.arange(channel_count))
            waves[:, 50:53] = np.nan
            yield dynamics, waves + 0.02 * rng.standard_normal(waves.shape)
