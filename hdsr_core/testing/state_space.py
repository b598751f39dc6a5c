"""The contract of the members of a `DSRModel` that a `SolverTrainer` calls."""

import itertools

import attrs
import numpy as np
import torch

from hdsr_core.filtering.kalman.reduction import reduce_filter_output
from hdsr_core.interfaces.filter_sums import FilterRequest, FilterSums
from hdsr_core.interfaces.model import DSRModel
from hdsr_core.interfaces.problem import Weights
from hdsr_core.interfaces.state_space import FilterInput, FilterOutput
from hdsr_core.testing.assertions import assert_true, translate_exceptions
from hdsr_core.testing.cases import STEP_COUNT, Case
from hdsr_core.testing.tensors import are_close, slice_rows
from hdsr_core.utils.array_types import FloatArray, IntArray

_TOLERANCE = 1e-6
_OVERRIDE_FIX = "make it match the default of `DSRModel` in float64, or remove the override to inherit that."


def _draw_float64_weights(case: Case) -> dict[str, torch.Tensor]:
    """Return the declared weights, (rows, *shape), in float64."""
    return {name: value.double() for name, value in case.draw_raw_weights().items()}


def _draw_filter_input(case: Case) -> FilterInput:
    """Return rows of unequal length, with gaps, resets and correlated process noise."""
    problem = case.problem
    state_size = case.component.state_size(problem)
    channel_count = min(problem.channels, problem.latent)
    offsets = np.append(0, np.cumsum(STEP_COUNT - np.arange(case.rows) % 3))
    values = case.draw_normal(offsets[-1], channel_count).double().numpy()
    values[case.draw_normal(*values.shape).numpy() > 0.8] = np.nan
    values[2] = np.nan
    factors = 0.2 * case.draw_normal(case.rows, state_size, state_size).double().numpy()
    return FilterInput(
        values=values,
        inputs=case.draw_normal(len(values), problem.inputs).double().numpy(),
        reset_mask=np.isin(np.arange(len(values)), [3, *offsets]),
        offsets=offsets,
        process_covariance=factors @ factors.mT,
        observation_variance=0.1 * case.draw_normal(case.rows, channel_count).double().exp().numpy(),
    )


def _list_intervals(case: Case, count: int) -> list[FloatArray | None]:
    """Return None for `step`, and `count` random intervals for `advance` if the model claims to have it."""
    model = case.component
    if not (model.supports_exact_times and model.max_interval):
        return [None]
    return [None, model.max_interval * case.draw_normal(count).double().sigmoid().numpy()]


def _list_trainable_indices(case: Case) -> IntArray:
    specs = case.component.weights(case.problem).values()
    return np.flatnonzero(np.concatenate([np.broadcast_to(np.asarray(s.scale), s.shape).ravel() for s in specs]))


def check_variants(case: Case) -> None:
    """Check that `list_variants` returns a list of models of the same class that keep every option that is set."""
    model = case.component
    with translate_exceptions("`list_variants`", "return a list such as `[self.fill(...)]`."):
        variants = model.list_variants(case.problem)
    set_options = {name: value for name, value in attrs.asdict(model, recurse=False).items() if value is not None}
    assert_true(
        isinstance(variants, list)
        and all(
            type(variant) is type(model) and attrs.evolve(variant, **set_options) == variant for variant in variants
        ),
        f"`list_variants` of {model!r} returns {variants!r}.",
        "return a list of `self.fill(...)`, which sets only the options that are None.",
    )


def check_kalman_filter_matches_step(case: Case) -> None:
    """Check an override of `run_kalman_filter` against the filter that differentiates `step`."""
    model = case.component
    if type(model).run_kalman_filter is DSRModel.run_kalman_filter:
        return
    w = model.constrain(_draw_float64_weights(case), case.problem)
    series = _draw_filter_input(case)
    for intervals in _list_intervals(case, len(series.values)):
        _compare_filters(model, w, attrs.evolve(series, intervals=intervals))


def _compare_filters(model: DSRModel, w: Weights, series: FilterInput) -> None:
    expected = DSRModel.run_kalman_filter(model, w, series)
    with translate_exceptions("`run_kalman_filter`", _OVERRIDE_FIX), torch.no_grad():
        actual = model.run_kalman_filter(w, series)
        for name in attrs.fields_dict(FilterOutput):
            assert_true(
                are_close(torch.tensor(getattr(actual, name)), torch.tensor(getattr(expected, name)), _TOLERANCE),
                f"`{name}` from `run_kalman_filter` differs from that of the filter over `step`.",
                _OVERRIDE_FIX,
            )


def check_weight_jacobians_match_step(case: Case) -> None:
    """Check an override of `compute_weight_jacobians` against autograd, in all trainable weights and in a subset."""
    model = case.component
    problem = case.problem
    if type(model).compute_weight_jacobians is DSRModel.compute_weight_jacobians:
        return
    trainable_indices = _list_trainable_indices(case)
    raw = slice_rows(_draw_float64_weights(case), slice(0, 1))
    z = case.draw_normal(11, model.state_size(problem)).double().numpy()
    u = case.draw_normal(11, problem.inputs).double().numpy()
    subsets = (trainable_indices, trainable_indices[1::3].copy())
    for indices, intervals in itertools.product(subsets, _list_intervals(case, len(z))):
        expected = DSRModel.compute_weight_jacobians(model, raw, problem, z, u, indices, intervals)
        with translate_exceptions("`compute_weight_jacobians`", _OVERRIDE_FIX), torch.no_grad():
            actual = torch.tensor(model.compute_weight_jacobians(raw, problem, z, u, indices, intervals))
        assert_true(
            are_close(actual, torch.tensor(expected), _TOLERANCE),
            "`compute_weight_jacobians` differs from the derivative of `step`.",
            _OVERRIDE_FIX,
        )


def check_filter_sums_match_filter(case: Case) -> None:
    """Check an override of `reduce_kalman_filter` against the sums of the filter's output and the weight Jacobians."""
    model = case.component
    if type(model).reduce_kalman_filter is DSRModel.reduce_kalman_filter:
        return
    raw = _draw_float64_weights(case)
    series = _draw_filter_input(case)
    request = FilterRequest(
        group_offsets=np.arange(case.rows + 1),
        score_mask=~series.reset_mask,
        indices=_list_trainable_indices(case)[::3].copy(),
        needs_scores=True,
    )
    for intervals in _list_intervals(case, len(series.values)):
        series = attrs.evolve(series, intervals=intervals)
        expected = reduce_filter_output(model, raw, case.problem, series, request)
        with translate_exceptions("`reduce_kalman_filter`", _OVERRIDE_FIX), torch.no_grad():
            actual = model.reduce_kalman_filter(raw, series, request) or expected
            for name in attrs.fields_dict(FilterSums):
                assert_true(
                    are_close(torch.tensor(getattr(actual, name)), torch.tensor(getattr(expected, name)), _TOLERANCE),
                    f"`{name}` from `reduce_kalman_filter` differs from the sum over the filter's steps.",
                    _OVERRIDE_FIX,
                )


CHECKS = (
    check_variants,
    check_kalman_filter_matches_step,
    check_weight_jacobians_match_step,
    check_filter_sums_match_filter,
)
