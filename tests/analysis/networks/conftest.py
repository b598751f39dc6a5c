import numpy as np
import pytest

import hdsr_core


@pytest.fixture(scope="session")
def simulate_var():
    """A factory of VAR(1) series, (subjects, length, channels), from transitions of shape (subjects, to, from)."""

    def simulate(transitions, length, noise_factor=None, seed=0):
        x = np.random.default_rng(seed).standard_normal((length + 50, *transitions.shape[:2]))
        if noise_factor is not None:
            x = (noise_factor @ x[..., None])[..., 0]
        for t in range(1, len(x)):
            x[t] += (transitions @ x[t - 1][..., None])[..., 0]
        return x[50:].swapaxes(0, 1).copy()

    return simulate


@pytest.fixture(scope="session")
def fit_untrained():
    """A factory of fits with one update. Networks do not depend on training."""

    def fit(data, **settings):
        trainer = {"dynamics": "stochastic", "updates": 1}
        return hdsr_core.build(trainer=trainer, features=1, **settings).fit(data, check=False)

    return fit
