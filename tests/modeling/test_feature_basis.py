import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hdsr_core.modeling.feature_basis import FeatureBasis


@given(seed=st.integers(0, 1000))
def test_features_are_invariant_to_affine_maps_of_the_codes(seed):
    rng = np.random.default_rng(seed)
    codes = rng.gamma(2, size=(30, 3))
    log_amplitudes = rng.normal(size=30)
    transform = rng.normal(size=(3, 3)) + 4 * np.eye(3)
    information = np.diag([9.0, 4, 1])
    inverse = np.linalg.inv(transform)
    transformed_codes = codes @ transform + 5
    basis = FeatureBasis.from_principal_axes(codes, information, 3, log_amplitudes)
    features = basis.to_features(codes)
    transformed_basis = FeatureBasis.from_principal_axes(
        transformed_codes, inverse @ information @ inverse.T, 3, log_amplitudes
    )
    np.testing.assert_allclose(transformed_basis.to_features(transformed_codes), features, atol=1e-6)
    np.testing.assert_allclose(basis.to_codes(features), codes, atol=1e-9)
    np.testing.assert_allclose(np.corrcoef(features.T), np.eye(3), atol=1e-9)
    assert (np.diff(features.var(0)) < 0).all()
