import numpy as np
import pytest
import torch
from hdsr_competitors.coda import CoDA, ContextHierarchizer
from hdsr_competitors.leads import LEADS, estimate_squared_spectral_norm

import hdsr_core
from hdsr_core.testing import conformance

SMALL_NETWORK = {"hidden": 12, "layers": 2}

test_coda = conformance("model", {"name": "coda", **SMALL_NETWORK}, examples=2)
test_leads = conformance("model", {"name": "leads", **SMALL_NETWORK}, examples=2)
test_context_hierarchizer = conformance("hier", "coda", examples=2)
test_scheduled_sampling = conformance("trainer", "scheduled-sampling", examples=2)


def initialize_weights(model, problem):
    return {name: value[None] for name, value in model.init(problem, None, torch.Generator().manual_seed(0)).items()}


@pytest.mark.parametrize(("solver", "order"), [("euler", 1), ("rk4", 4)])
def test_solver_has_expected_convergence_order(solver, order):
    """Halving the vector field halves the step size, which divides the local error by 2 ** (order + 1)."""
    model = CoDA(solver=solver, **SMALL_NETWORK)
    w = {name: value.double() for name, value in initialize_weights(model, hdsr_core.Problem(channels=2)).items()}

    def integrate_field(model, duration, step_count):
        z = torch.ones(1, 1, 2).double()
        output_layer = {name: w[name] * duration / step_count for name in ("f.W2", "f.b2")}
        for _ in range(step_count):
            z = model.step(w | output_layer, z, z[..., :0])
        return z

    def compute_local_error(step_size):
        return (integrate_field(model, step_size, 1) - integrate_field(CoDA(**SMALL_NETWORK), step_size, 20)).norm()

    assert (compute_local_error(1.0) / compute_local_error(0.5)).log2().item() == pytest.approx(order + 1, abs=0.3)


def test_leads_shares_f_and_fits_g_per_subject():
    data = hdsr_core.simulate("lorenz63", subjects=2, steps=60).train
    trainer = {"dynamics": "deterministic", "updates": 5, "window": 3, "batch": 2}
    model = hdsr_core.build(LEADS(**SMALL_NETWORK), trainer=trainer).fit(data, check=False, progress=False)
    first, second = map(model.weights, model.subjects)
    assert {name[0] for name in first if np.array_equal(first[name], second[name])} == {"f"}
    assert {name[0] for name in first if not np.array_equal(first[name], second[name])} == {"g"}


@pytest.mark.parametrize("disabled_penalty", [{"norm_penalty": 0.0}, {"lipschitz_penalty": 0.0}])
def test_leads_penalty_depends_only_on_g(disabled_penalty):
    model = LEADS(**SMALL_NETWORK, **disabled_penalty)
    w = initialize_weights(model, hdsr_core.Problem(channels=2))
    assert model.penalty(w | {"f.W2": 9 * w["f.W2"]}) == model.penalty(w) < model.penalty(w | {"g.W2": 9 * w["g.W2"]})


def test_power_iteration_approximates_spectral_norm():
    W = torch.randn(5, 20, 12, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(
        estimate_squared_spectral_norm(W).sqrt(), torch.linalg.matrix_norm(W, 2), rtol=0.1, atol=0
    )


def test_coda_penalty_sums_context_l1_and_l2_terms():
    shared = {"W": torch.tensor([[3.0, 0.0], [4.0, 2.0]])}
    codes = torch.tensor([[1.0, 1.0]])
    hierarchizer = ContextHierarchizer(context_penalty=1000, l1=100, l2=1)
    assert hierarchizer.penalty(shared, codes).item() == pytest.approx(2729)
