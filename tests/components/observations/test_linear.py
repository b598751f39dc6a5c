import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hdsr_core import Problem, build, simulate
from hdsr_core.components.observations.linear import SharedLinear


@given(channels=st.integers(1, 8), latent=st.integers(1, 8), missing=st.floats(0, 0.8), seed=st.integers(0, 2**31))
def test_target_is_minimum_norm_correction_of_prior(channels, latent, missing, seed):
    rng = torch.Generator().manual_seed(seed)
    forced_count = min(channels, latent)
    B = torch.eye(channels, forced_count) + 0.15 * torch.randn(2, channels, forced_count, generator=rng)
    x, prior = (torch.randn(2, 5, size, 3, generator=rng) for size in (channels, latent))
    is_observed = torch.rand(x.shape, generator=rng) >= missing

    targets = SharedLinear().encode({"B": B}, x.where(is_observed, torch.nan), prior).mT

    B_observed = (B[:, None, None] * is_observed.mT[..., None]).double()
    prior_state = prior[:, :, :forced_count].mT[..., None].double()
    expected = (prior_state + torch.linalg.pinv(B_observed) @ (x.mT[..., None] - B_observed @ prior_state))[..., 0]
    singular_values = torch.linalg.svdvals(B_observed)
    is_well_conditioned = is_observed.any(2) & ((singular_values > 0.2) | (singular_values < 1e-9)).all(-1)
    assert targets[~is_observed.any(2)].isnan().all()
    assert targets[is_observed.any(2)].isfinite().all()
    torch.testing.assert_close(
        targets[is_well_conditioned].double(), expected[is_well_conditioned], atol=2e-3, rtol=2e-3
    )


def test_singular_readout_gives_finite_targets():
    targets = SharedLinear().encode({"B": torch.ones(1, 2, 2)}, torch.full((1, 1, 2, 1), 4.0), None)
    torch.testing.assert_close(targets.flatten(), torch.tensor([2.0, 2.0]))


def test_readout_with_fewer_latents_than_channels_is_initialized_to_principal_subspace():
    rng = torch.Generator().manual_seed(0)
    obs = SharedLinear()
    sample = torch.randn(500, 2, generator=rng) @ torch.randn(2, 5, generator=rng)
    w = {"B": obs.init(Problem(channels=5, latent=2), sample, rng)["B"][None]}
    x = sample.T[None, None]
    torch.testing.assert_close(obs.decode(w, obs.encode(w, x, None)), x, atol=1e-3, rtol=0)


@pytest.mark.parametrize(("obs", "is_shared"), [("linear", True), ("hier-linear", False)])
def test_subjects_share_readout_unless_hierarchical(obs, is_shared):
    data = simulate("lorenz63", subjects=2, steps=100).train
    model = build(obs=obs, trainer={"dynamics": "deterministic", "updates": 10, "batch": 2})
    first, second = (model.fit(data, check=False, progress=False).weights(s)["obs.B"] for s in data.subjects)
    assert (first == second).all() == is_shared
    assert first[0, 1] != 0
