"""Fits of more than `MAX_NARROW_CHANNELS` channels, and the size limits that are checked before any work."""

from unittest import mock

import numpy as np
import pytest
import torch

import hdsr_core
from hdsr_core import Cohort, OptionError, build, robust_error
from hdsr_core.interfaces.fused_loss import MIN_FUSED_CHANNELS, compute_readout_loss
from hdsr_core.modeling.config import MAX_NARROW_CHANNELS
from hdsr_core.modeling.factor_autoregression import fit_factor_baselines
from hdsr_core.modeling.noise_correlation import DenseCorrelation, FactorCorrelation, estimate_loadings
from hdsr_core.preprocessing.options import Preprocess
from hdsr_core.preprocessing.preprocessor import Preprocessor
from hdsr_core.selection import search
from hdsr_core.training.initialization import TrainingData
from hdsr_core.utils.principal_axes import estimate_principal_axes

CHANNEL_COUNT = MAX_NARROW_CHANNELS + 2
NOISE_STD = 0.3


@pytest.fixture(scope="module")
def mixtures(waves):
    """Mixtures of two oscillating factors, with white noise: (3, 100, `CHANNEL_COUNT`)."""
    rng = np.random.default_rng(0)
    signal = waves(3, 100, frequency=0.8) @ rng.standard_normal((2, CHANNEL_COUNT))
    return rng.normal(signal, NOISE_STD)


def test_principal_axes_match_an_eigendecomposition(mixtures):
    values = mixtures.reshape(-1, CHANNEL_COUNT)
    eigenvalues, eigenvectors = np.linalg.eigh(values.T @ values / len(values))
    mean_squares, axes = estimate_principal_axes(values, 2)
    np.testing.assert_allclose(mean_squares, eigenvalues[:-3:-1], rtol=1e-6)
    np.testing.assert_allclose(abs(axes.T @ eigenvectors[:, :-3:-1]), np.eye(2), atol=1e-6)


@pytest.mark.parametrize("missing_fraction", [0, 0.2])
def test_factor_baseline_approaches_the_noise_variance(mixtures, missing_fraction):
    x = np.where(np.random.default_rng(1).random(mixtures.shape) < missing_fraction, np.nan, mixtures)
    options = Preprocess(standardise="cohort", stride=1, season=0, bridge=False, input_lag=0)
    data = TrainingData.from_cohort(Cohort.from_arrays(list(x)), options)
    series = data.series.mask_burn_in(4)
    errors = {
        baseline.name: (baseline.compute_one_step_errors(series).mse * data.subject_statistics.scale**2).mean()
        for baseline in fit_factor_baselines(series)
    }
    assert errors["VAR(1), pooled, of 4 principal components"] == pytest.approx(NOISE_STD**2, rel=0.2)
    assert errors["mean"] > errors["AR(1) per channel"] > 3 * NOISE_STD**2


def test_teacher_forcing_selects_a_small_state_and_resumes(mixtures, tmp_path, monkeypatch):
    monkeypatch.setattr(search, "CANDIDATE_UPDATE_COUNT", 10)
    model = build(model="shplrnn", trainer={"dynamics": "stochastic", "updates": 100})
    model.fit(mixtures[:, :-1], checkpoint=tmp_path / "checkpoint", check=False, progress=False)
    assert model.settings["obs"]["name"] == "linear"
    assert model.settings["model"]["latent"] == 4
    errors = np.asarray(model.forecast(mixtures[:, :-1], 1))[:, 0] - mixtures[:, -1]
    assert errors.std() < 1.3 * NOISE_STD
    features = model.features
    model.fit(mixtures[:, :-1], checkpoint=tmp_path / "checkpoint", check=False, progress=False).save(tmp_path / "m")
    loaded = hdsr_core.load(tmp_path / "m")
    assert loaded.features.equals(features)
    np.testing.assert_array_equal(loaded.generate(5, seed=1), model.generate(5, seed=1))
    assert (tmp_path / "m").stat().st_size < 8 * CHANNEL_COUNT**2
    smoothed = np.asarray(loaded.estimate_observations(mixtures[:, :-1]))
    assert (smoothed - mixtures[:, :-1]).std() == pytest.approx(NOISE_STD, rel=0.1)


def test_trend_in_all_channels_gets_a_unit_root_in_the_first_component(monkeypatch):
    monkeypatch.setattr(search, "CANDIDATE_UPDATE_COUNT", 2)
    rng = np.random.default_rng(0)
    x = rng.normal(np.arange(100)[:, None] * rng.standard_normal(CHANNEL_COUNT), size=(2, 100, CHANNEL_COUNT))
    model = build(trainer={"dynamics": "stochastic", "updates": 2}).fit(x, check=False, progress=False)
    assert list(model.settings["model"]["integrated"]) == [0]


@pytest.mark.parametrize("missing_fraction", [0, 0.3])
def test_fused_loss_matches_robust_error(missing_fraction):
    rng = torch.Generator().manual_seed(0)
    predictions, truth = 3 * torch.randn(2, 3, 5, MIN_FUSED_CHANNELS, 16, generator=rng)
    truth[torch.rand(truth.shape, generator=rng) < missing_fraction] = torch.nan
    precision = torch.rand(3, MIN_FUSED_CHANNELS, generator=rng) + 0.5
    row_weights = torch.rand(3, generator=rng)
    predictions.requires_grad_()
    losses = [function(predictions, truth, precision) for function in (compute_readout_loss, robust_error)]
    torch.testing.assert_close(*losses, rtol=1e-5, atol=0)
    torch.testing.assert_close(*(torch.autograd.grad(loss @ row_weights, predictions) for loss in losses))


def test_factor_correlation_matches_the_dense_matrix():
    rng = np.random.default_rng(0)
    loadings = rng.uniform(-0.5, 0.5, (20, 3))
    matrix = np.where(np.eye(20), 1, loadings @ loadings.T)
    dense = DenseCorrelation(np.linalg.cholesky(matrix))
    for correlation in (FactorCorrelation(loadings), dense):
        root = correlation.correlate(np.eye(20))
        np.testing.assert_allclose(root.T @ root, matrix, atol=1e-12)
        np.testing.assert_allclose(correlation.multiply(np.eye(20)), matrix, atol=1e-12)
        assert correlation.compute_redundancy() == pytest.approx((matrix**2).sum(1).mean())
    estimated = FactorCorrelation(estimate_loadings(dense.correlate(rng.standard_normal((20_000, 20))), 3))
    np.testing.assert_allclose(estimated.multiply(np.eye(20)), matrix, atol=0.07)


@pytest.mark.parametrize("settings", [{"obs": "identity"}, {"model": {"latent": CHANNEL_COUNT}}])
def test_named_readout_or_latent_size_is_kept(settings):
    assert not build(**settings).config.reduces_dimension(CHANNEL_COUNT)


@pytest.mark.parametrize(
    ("channel_count", "settings", "message"),
    [
        (4097, {}, "4,097 channels .* limit is 4,096"),
        (4097, {"model": "vector-field"}, "limit is 4,096"),
        (2049, {"preprocess": {"embed": 2}}, "4,098 channels"),
        (100, {"model": {"delays": 41}}, "4,100 regressors"),
        (65, {"model": "vector-field"}, "at least 65 coordinates"),
        (39, {"model": "vector-field"}, "at least 1,560 weights"),
        (129, {"model": "var"}, "is 258, and the trainer's limit is 256"),
        (300, {"model": {"hidden": 16384}, "trainer": {"batch": 4096}}, "limit is 100,000,000"),
        (4000, {"obs": "identity"}, "limit is 100,000,000"),
        (100, {"model": {"hidden": 16384}, "trainer": {"batch": 64}}, "limit is 100,000,000"),
    ],
)
def test_oversized_fit_is_refused_before_preprocessing(channel_count, settings, message):
    x = np.random.default_rng(0).standard_normal((2, 20, channel_count))
    with mock.patch.object(Preprocessor, "fit", side_effect=AssertionError), pytest.raises(OptionError, match=message):
        build(**settings).fit(x, progress=False)
