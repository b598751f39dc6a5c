"""Runs the conformance checks of a component: as parametrized pytest tests, or in one call."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import hypothesis
import torch

from hdsr_core.errors import OptionError
from hdsr_core.options.components import make_component
from hdsr_core.testing import (
    hierarchizers,
    integration,
    likelihoods,
    models,
    observations,
    solvers,
    state_space,
    trainers,
)
from hdsr_core.testing.assertions import ConformanceError, assert_true, translate_exceptions
from hdsr_core.testing.cases import EXPLICIT_SPECS, SPEC_STRATEGY, Case, CaseSpec
from hdsr_core.utils.formatting import suggest_name

__tracebackhide__ = True

ComponentCheck = Callable[[Any], None]
CaseCheck = Callable[[Case], None]

DEFAULT_EXAMPLE_COUNT = 8

_CASE_CHECKS: Mapping[str, tuple[CaseCheck, ...]] = {
    "model": (*models.CHECKS, *state_space.CHECKS),
    "hier": hierarchizers.CHECKS,
    "obs": observations.CHECKS,
    "trainer": trainers.CHECKS,
}
_STANDALONE_CHECKS: Mapping[str, tuple[ComponentCheck, ...]] = {
    "likelihood": (integration.check_options_round_trip, *likelihoods.CHECKS),
}


def conformance(kind: str, part: Any, *, examples: int = DEFAULT_EXAMPLE_COUNT) -> Callable[[str], None]:
    """Build the conformance tests of a component for pytest: write `test_mine = conformance("model", "mine")`.

    Args:
        kind: "model", "hier", "obs", "trainer" or "likelihood".
        part: The component, as for `build`: a name, a mapping of a name and options, or an instance.
        examples: The number of problems that hypothesis generates for each check.

    Returns:
        A test function that is parametrized by the name of the check.
    """
    import pytest

    checks = _collect_checks(kind, examples)

    @pytest.mark.parametrize("name", checks)
    def test_check(name: str) -> None:
        checks[name](make_component(kind, part))

    return test_check


def check(kind: str, part: Any, *, examples: int = DEFAULT_EXAMPLE_COUNT) -> None:
    """Run the conformance checks of a component without pytest, as in a notebook.

    Args:
        kind: "model", "hier", "obs", "trainer" or "likelihood".
        part: The component, as for `build`: a name, a mapping of a name and options, or an instance.
        examples: The number of problems that hypothesis generates for each check.

    Raises:
        ConformanceError: For the first check that fails.
    """
    for run_check in _collect_checks(kind, examples).values():
        run_check(make_component(kind, part))


def _collect_checks(kind: str, example_count: int) -> dict[str, ComponentCheck]:
    """Return the checks of `kind` by name, in order. Each assumes that the earlier ones pass."""
    if kind in _STANDALONE_CHECKS:
        return {function.__name__: function for function in _STANDALONE_CHECKS[kind]}
    if kind not in _CASE_CHECKS:
        raise OptionError(
            f"There are no checks for the kind {kind!r}.", fix=suggest_name(kind, [*_CASE_CHECKS, *_STANDALONE_CHECKS])
        )
    static_checks = (integration.check_options_round_trip, integration.check_partners_registered)
    fit_checks = (
        *(solvers.CHECKS if kind == "trainer" else ()),
        integration.check_fit_reduces_error_and_round_trips,
        integration.check_replay_matches_eager,
    )
    checks: dict[str, ComponentCheck] = {function.__name__: function for function in static_checks}
    checks |= {function.__name__: partial(_run_on_cases, function, example_count) for function in _CASE_CHECKS[kind]}
    return checks | {function.__name__: function for function in fit_checks}


def _run_on_cases(check_case: CaseCheck, example_count: int, component: Any) -> None:
    """Run `check_case` on generated problems. Those that `resolve` rejects are skipped, unless it rejects all."""
    resolve_errors: list[OptionError | None] = []

    def run_example(spec: CaseSpec) -> None:
        resolve_fix = "return the component, as `self.fill(...)` does, or raise OptionError to reject the problem."
        with translate_exceptions("`resolve`", resolve_fix):
            try:
                case = Case.from_spec(component, spec)
            except OptionError as error:
                resolve_errors.append(error)
                return
        resolve_errors.append(None)
        assert_true(
            type(case.component) is type(component),
            f"`resolve` returned {case.component!r}.",
            "return `self.fill(...)`.",
        )
        with translate_exceptions(check_case.__name__, "correct the first check that fails."), torch.enable_grad():
            check_case(case)

    settings = hypothesis.settings(
        max_examples=example_count,
        derandomize=True,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    test = hypothesis.given(SPEC_STRATEGY)(run_example)
    for spec in reversed(EXPLICIT_SPECS):
        test = hypothesis.example(spec)(test)
    with torch.random.fork_rng(devices=[]):
        settings(test)()
    if all(resolve_errors):
        raise ConformanceError(
            f"`resolve` raised OptionError for every problem. The last: {resolve_errors[-1]}",
            fix="test with options that support 1 to 4 channels.",
        )
