"""The analyses of a model that the Kalman trainer fitted, whose features may be few or constant."""

import numpy as np
import pytest

from hdsr_core import analysis
from hdsr_core.analysis import plots


def test_invariants_match_the_lorenz_system(lorenz_field):
    model, _ = lorenz_field
    points = analysis.fixed_points(model, "s0").sort_values("x")[["x", "y", "z"]]
    radius = np.sqrt(72)
    np.testing.assert_allclose(points, [[-radius, -radius, 27], [0, 0, 0], [radius, radius, 27]], atol=0.15)
    exponents = analysis.lyapunov_spectrum(model, "s0", steps=5000).loc["s0", ["lambda1", "lambda2", "lambda3"]]
    assert exponents.sum() == pytest.approx(-(10 + 1 + 8 / 3), rel=0.02)
    assert analysis.mean_jacobian(model, "s0", rate=True).loc["x", "y"] == pytest.approx(10, rel=0.1)


def test_constant_features_are_neither_informative_nor_plotted(lorenz_field):
    model, data = lorenz_field
    assert analysis.explained_variance(model)["share"].tolist() == [1, 0, 0]
    assert analysis.nuisance_share(model)["all"].isna().tolist() == [False, True, True]
    assert analysis.regress(model, data, "rho", permutations=1).loc["rho", "score"] > 0.99
    axes = plots.feature_map(model)
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("f1", "rank")
    assert plots.training_curve(model).get_xlabel() == "round"


def test_transformer_returns_the_feature_that_the_data_determine(lorenz_field):
    model, data = lorenz_field
    transformer = analysis.FeatureTransformer(**model.settings | {"features": None})
    subjects = analysis.by_subject(data)
    features = transformer.fit(subjects[::2]).transform(subjects[1::2])
    assert features.shape == (5, 1)
    assert abs(np.corrcoef(features[:, 0], data.labels["rho"][1::2])[0, 1]) > 0.999
