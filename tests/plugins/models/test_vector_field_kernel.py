"""The vector field's fused kernels match the defaults of `DSRModel`, which are built on `step`."""

from typing import NamedTuple

import attrs
import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from hdsr_core import Drive, DSRModel, FilterInput, FilterRequest, Problem, Ranges
from hdsr_core.filtering.kalman.reduction import reduce_filter_output
from hdsr_core.runtime import parallel
from hdsr_core.runtime.emitter import WIDTH
from hdsr_plugins.models.vector_field.model import VectorField


class Case(NamedTuple):
    """A field, its float64 weights, (rows, *shape), and the generator of further arguments."""

    model: VectorField
    problem: Problem
    weights: dict
    rng: np.random.Generator
    has_intervals: bool

    @property
    def row_count(self):
        return len(self.weights["W"])

    def draw_states(self, *shape):
        """Return values of which about a tenth are outside the bounds of the basis."""
        return self.rng.normal(size=shape) * np.where(self.rng.random(shape) < 0.25, 6, 1)

    def draw_intervals(self, *shape):
        return self.rng.uniform(0, self.model.max_interval, shape) if self.has_intervals else None

    def draw_series(self, max_length=9):
        """Return rows of 1 to `max_length` steps, with gaps, resets and correlated process noise."""
        rng = self.rng
        problem = self.problem
        offsets = np.append(0, rng.integers(1, max_length + 1, self.row_count).cumsum())
        values = self.draw_states(offsets[-1], problem.channels)
        values[rng.random(values.shape) < 0.25] = np.nan
        reset_mask = rng.random(len(values)) < 0.15
        reset_mask[offsets[:-1]] = True
        factors = 0.3 * rng.normal(size=(self.row_count, problem.latent, problem.latent))
        return FilterInput(
            values=values,
            inputs=rng.normal(size=(len(values), problem.inputs)),
            reset_mask=reset_mask,
            offsets=offsets,
            process_covariance=factors @ factors.mT,
            observation_variance=rng.uniform(0.05, 0.5, (self.row_count, problem.channels)),
            intervals=self.draw_intervals(len(values)),
        )

    def draw_drive(self, lane_count, is_forced):
        def draw_tensor(*shape):
            return torch.tensor(self.draw_states(self.row_count, *shape), dtype=torch.float32)

        drive = Drive(
            inputs=draw_tensor(4, self.problem.inputs, lane_count) / 3, state_bound=torch.full((self.row_count,), 7.0)
        )
        if self.has_intervals:
            drive = attrs.evolve(drive, intervals=torch.tensor(self.draw_intervals(self.row_count, 4)).float())
        if not is_forced:
            return drive
        targets = draw_tensor(4, self.problem.channels, lane_count)
        return attrs.evolve(
            drive,
            targets=targets.masked_fill(draw_tensor(*targets.shape[1:]) > 1, torch.nan),
            gain=draw_tensor(lane_count).sigmoid(),
            noise=0.1 * draw_tensor(4, self.problem.latent, lane_count),
            restart=(draw_tensor(4, lane_count) > 1.5).float(),
        )


def build_case(
    model, channels, unobserved, inputs, row_count, density, seed, has_intervals=False, has_time_scales=False
):
    """Return a case in which the fraction `density` of the terms, and of their weights, is nonzero."""
    rng = np.random.default_rng(seed)
    ranges = Ranges(
        minima=torch.linspace(-2, -1, channels),
        maxima=torch.linspace(1, 2, channels),
        increments=torch.full((channels,), 0.1),
        zeros=torch.linspace(-1.5, 0.5, channels),
        input_zeros=torch.linspace(0.7, -0.4, inputs),
    )
    problem = Problem(channels=channels, latent=channels + unobserved, inputs=inputs, radius=2.0, ranges=ranges)
    model = attrs.evolve(model, latent=problem.latent, time_scales=has_time_scales and not model.discrete).resolve(
        problem
    )
    generator = torch.Generator().manual_seed(seed)
    initial = model.init(problem, torch.randn(64, channels, generator=generator), generator)
    weights = {name: value.double().expand(row_count, *value.shape) for name, value in initial.items()}
    shape = weights["W"].shape
    mask = (rng.random(shape) < density) & (rng.random(shape[2]) < density)
    weights["W"] = torch.from_numpy(0.2 / np.sqrt(shape[2]) * rng.normal(size=shape) * mask)
    if model.time_scales:
        weights["log_time_scale"] = torch.from_numpy(rng.uniform(-1, 0.5, (row_count, 1)))
    return Case(model, problem, weights, rng, has_intervals and not model.discrete)


CASES = st.builds(
    build_case,
    model=st.builds(
        VectorField,
        latent=st.none(),
        degree=st.integers(1, 3),
        knots=st.sampled_from([4, 0, 1]),
        centres=st.sampled_from([3, 0]),
        substeps=st.integers(1, 3),
        discrete=st.booleans(),
    ),
    channels=st.integers(1, 3),
    unobserved=st.integers(0, 2),
    inputs=st.integers(0, 2),
    row_count=st.sampled_from([3, 1, WIDTH, 2 * WIDTH + 1]),
    density=st.sampled_from([1.0, 0.5, 0.0]),
    seed=st.integers(0, 999),
    has_intervals=st.booleans(),
    has_time_scales=st.booleans(),
)


@given(case=CASES, lane_count=st.sampled_from([1, 3, 16]), is_forced=st.booleans())
def test_rollout_matches_the_loop_over_step(case, lane_count, is_forced):
    weights = {name: value.float() for name, value in case.weights.items()}
    start = torch.tensor(case.draw_states(case.row_count, case.problem.latent, lane_count), dtype=torch.float32)
    drive = case.draw_drive(lane_count, is_forced)
    with torch.no_grad():  # with gradients, `rollout` is the default
        actual = case.model.rollout(weights, start, drive)
        expected = DSRModel.rollout(case.model, weights, start, drive)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


@given(case=CASES)
def test_filter_matches_the_filter_with_autograd_jacobians(case):
    series = case.draw_series()
    actual = case.model.run_kalman_filter(case.weights, series)
    expected = DSRModel.run_kalman_filter(case.model, case.weights, series)
    for name, array in attrs.asdict(expected).items():
        assert np.isfinite(array).all()
        assert_allclose(getattr(actual, name), array, rtol=1e-7, atol=1e-9, err_msg=name)


def assert_sums_match_reduction(case, series, fraction):
    """Compare the fused sums with those of autograd's weight Jacobians. Consecutive rows form random groups."""
    is_first = np.append(True, case.rng.random(case.row_count - 1) < 0.4)
    first_rows = np.flatnonzero(is_first)
    raw = {name: value[first_rows[is_first.cumsum() - 1]] for name, value in case.weights.items()}
    indices = np.flatnonzero(case.rng.random(raw["W"][0].numel()) < fraction)
    if case.model.time_scales:
        indices = np.append(indices, sum(value[0].numel() for value in raw.values()) - 1)
    request = FilterRequest(
        group_offsets=np.append(first_rows, case.row_count),
        score_mask=~series.reset_mask & (case.rng.random(len(series.values)) < 0.8),
        indices=indices,
        needs_scores=case.rng.random() < 0.8,
    )
    actual = case.model.reduce_kalman_filter(raw, series, request)
    for name, array in attrs.asdict(reduce_filter_output(case.model, raw, case.problem, series, request)).items():
        assert np.isfinite(array).all()
        assert_allclose(getattr(actual, name), array, rtol=1e-7, atol=1e-9, err_msg=name, strict=True)


@given(case=CASES, fraction=st.sampled_from([1.0, 0.2, 0.0]))
def test_fused_sums_match_the_reduction_of_the_filter_output(case, fraction):
    assert_sums_match_reduction(case, case.draw_series(), fraction)


def test_fused_sums_match_beyond_one_buffer_of_rows_and_with_loops_over_the_state():
    case = build_case(VectorField(degree=2, knots=1, centres=2, substeps=1), 4, 1, 1, WIDTH + 1, density=0.5, seed=0)
    assert_sums_match_reduction(case, case.draw_series(max_length=200), 0.5)


@given(case=CASES)
def test_filter_of_a_row_is_bitwise_independent_of_its_lane_and_of_diverging_rows(case):
    series = case.draw_series()
    start, stop = series.offsets[-2:]
    last_row = FilterInput(
        values=series.values[start:],
        inputs=series.inputs[start:],
        reset_mask=series.reset_mask[start:],
        offsets=np.array([0, stop - start]),
        process_covariance=series.process_covariance[-1:],
        observation_variance=series.observation_variance[-1:],
        intervals=series.intervals[start:] if case.has_intervals else None,
    )
    expected = case.model.run_kalman_filter({name: value[-1:] for name, value in case.weights.items()}, last_row)
    case.weights["W"][:-1] = torch.nan
    actual = case.model.run_kalman_filter(case.weights, series)
    for name, array in attrs.asdict(expected).items():
        assert_array_equal(getattr(actual, name)[-len(array) :], array, err_msg=name)


def test_rollout_is_independent_of_the_thread_count(monkeypatch):
    monkeypatch.setattr(parallel, "_THREAD_WORK_THRESHOLD", 1)
    case = build_case(VectorField(degree=3, knots=4, centres=3), 2, 1, 1, row_count=7, density=0.5, seed=0)
    weights = {name: value.float() for name, value in case.weights.items()}
    drive = case.draw_drive(3, is_forced=True)
    results = []
    for thread_count in (1, 2, 4):
        with parallel.configure_execution(thread_count):
            results.append(case.model.rollout(weights, torch.ones(7, 3, 3), drive)[0])
    assert all(torch.equal(result, results[0]) for result in results[1:])
