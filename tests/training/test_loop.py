from unittest import mock

import pytest

import hdsr_core
from hdsr_core.training.loop import TrainingLoop


@pytest.mark.parametrize(
    ("dynamics", "updates", "expected"),
    [
        ("deterministic", 120, [0, 15, 50, 100, 120]),
        ("deterministic", 15, [0, 15]),
        ("deterministic", 250, [0, 50, 100, 150, 200, 250]),
        ("stochastic", 12, [0, 12]),
        ("stochastic", 60, [0, 50, 60]),
    ],
)
def test_gains_are_estimated_after_each_round_and_early_in_short_deterministic_fits(dynamics, updates, expected, waves):
    update_counts_by_loop = {}
    update_gains_and_noise = TrainingLoop._update_gains_and_noise

    def log_update_count(loop, rng, **options):
        update_counts_by_loop.setdefault(loop, []).append(loop.state.update_count)
        return update_gains_and_noise(loop, rng, **options)

    model = hdsr_core.build(trainer={"dynamics": dynamics, "updates": updates}, model={"latent": 2}, features=2)
    with mock.patch.object(TrainingLoop, "_update_gains_and_noise", log_update_count):
        model.fit(waves(3, 90), check=False)
    assert list(update_counts_by_loop.values())[-1] == expected
