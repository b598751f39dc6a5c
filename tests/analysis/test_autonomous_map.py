import numpy as np
import pytest
import torch
from scipy.stats import kurtosis

from hdsr_core import OptionError, analysis
from hdsr_core.analysis.autonomous_map import AutonomousMapBatch
from hdsr_core.runtime.parallel import configure_execution


def build_batch(model, subject_indices):
    (batch,) = AutonomousMapBatch.iterate_batches(model.fitted, np.array(subject_indices), "mean", 1)
    return batch


def sample_noise(model, subject_indices, step_count):
    with configure_execution():
        batch = build_batch(model, subject_indices)
        return batch.sample_process_noise(step_count, np.random.default_rng(0)).numpy()


def test_full_states_are_successive_iterates_across_chunks(henon_factory):
    with configure_execution():
        batch = build_batch(henon_factory(1.4, 1.0), [0, 1])
        states = batch.simulate_full_states(10, 100, None)
        torch.testing.assert_close(batch.apply_map(states[:, :-1]), states[:, 1:], atol=1e-4, rtol=0)


def test_noisy_trajectory_has_standard_deviation_of_data(oscillator_model):
    with configure_execution():
        batch = build_batch(oscillator_model, range(4))
        states = batch.simulate_full_states(100, 4000, np.random.default_rng(0))
        np.testing.assert_allclose(batch.decode_to_data_units(states).std(1), 1, atol=0.25)


def test_burstiness_increases_kurtosis_of_noise_and_preserves_variance(oscillator_model, model_editor):
    models = [model_editor(oscillator_model, {"burstiness": np.full(24, value)}) for value in (0.0, 0.1)]
    gaussian, bursty = (sample_noise(model, [0], 100_000)[0, :, 0] for model in models)
    assert gaussian.var() > 0
    assert bursty.var() == pytest.approx(gaussian.var(), rel=0.03)
    assert kurtosis(gaussian, fisher=False) == pytest.approx(3, abs=0.1)
    assert kurtosis(bursty, fisher=False) == pytest.approx(3 * np.exp(8 * 0.1), rel=0.15)  # a log-normal scale mixture


def test_noise_of_subject_is_independent_of_other_subjects_in_batch(oscillator_model, model_editor):
    model = model_editor(oscillator_model, {"burstiness": np.linspace(0, 0.3, 24)})
    expected = sample_noise(model, [5], 200)[0]
    assert expected.std() > 0
    for subject_indices in ([5, 20], [23, 0, 5], range(24)):
        actual = sample_noise(model, subject_indices, 200)[subject_indices.index(5)]
        np.testing.assert_allclose(actual, expected, rtol=1e-5)


@pytest.mark.parametrize("inputs", [{"unknown": 1}, {"dose": np.nan}, np.zeros((5, 1)), None])
def test_invalid_constant_inputs_raise_option_error(henon_factory, inputs):
    with pytest.raises(OptionError):
        analysis.fixed_points(henon_factory(1.0), inputs=inputs)
