import numpy as np
import pytest
import torch

import hdsr_core


def test_iterating_the_module_equals_generation(lorenz_field, x, quick_fit):
    with_memory = quick_fit(x, updates=5, model={"delays": 3}, obs="linear")
    for model in (lorenz_field[0], with_memory):
        start = np.asarray(model.generate(1))[:, 0]
        subject = model.subjects[2]
        expected = model.generate(5, start=start, noise=False)[subject]
        module = model.to_module(subject)
        state = module.encode(torch.tensor(start[2]))
        for sample in expected[1:]:
            state = module.step(state)
            np.testing.assert_allclose(module.decode(state).detach(), sample, atol=1e-3)
        np.testing.assert_allclose(
            module(torch.tensor(start[2]).expand(4, 2, -1))[3, 1].detach(), expected[1], atol=1e-3
        )


def test_the_module_is_differentiable_and_owns_its_weights(model, x):
    weights = model.weights("0")
    module = model.to_module("0")
    module(torch.tensor(x[0]).float()).square().sum().backward()
    module.weights["A"].data -= module.weights["A"].grad
    assert not np.allclose(module.weights["A"].detach(), weights["A"])
    np.testing.assert_array_equal(model.weights("0")["A"], weights["A"])
    with pytest.raises(hdsr_core.DataError, match="channels"):
        module(torch.zeros(3))


def test_the_linear_model_steps_from_a_sample_about_its_moving_baseline(autoregressive):
    x = autoregressive() + 0.05 * np.arange(200)[:, None]
    model = hdsr_core.build(model="var").fit(x, check=False, progress=False)
    following = model.generate(2, start=x[:, -1], noise=False)["5"][1]
    np.testing.assert_allclose(model.to_module("5")(torch.tensor(x[5, -1])).detach(), following, atol=1e-4)
    np.testing.assert_allclose(following, model.generate(1, noise=False)["5"][0], atol=0.5)
