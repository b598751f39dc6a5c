"""The canonical basis in which features are reported. A fit determines codes only up to an affine map."""

import attrs
import numpy as np

from hdsr_core.utils.array_types import FloatArray


@attrs.frozen(kw_only=True, eq=False)
class FeatureBasis:
    """The maps `features = (codes - centre) @ projection` and `codes = centre + features @ inverse_projection`.

    Attributes:
        centre: (code size,).
        projection: (code size, features).
        inverse_projection: (features, code size).
        standard_error_scale: (features,), a factor on standard errors, for the uncertainty of the shared weights.
    """

    centre: FloatArray
    projection: FloatArray
    inverse_projection: FloatArray
    standard_error_scale: FloatArray

    @classmethod
    def from_principal_axes(
        cls, codes: FloatArray, information: FloatArray | None, feature_count: int, log_amplitudes: FloatArray
    ) -> FeatureBasis:
        """Return the centred basis of the principal axes of the codes' effect on the dynamics, largest first.

        Args:
            codes: (points, code size).
            information: (code size, code size), the Fisher information of one sample. A distance of 1 between two
                subjects' features then separates their predictions by one standard deviation of the noise.
                None uses the Euclidean distance between codes.
            feature_count: The number of axes to keep if `information` is None. Otherwise all are kept.
            log_amplitudes: (points,). Each feature's sign is set so that its skewness plus twice its correlation with
                these is positive.
        """
        centre = codes.mean(0)
        if information is None:
            inverse_projection = np.linalg.svd(codes - centre, full_matrices=False)[2][:feature_count]
            inverse_projection = np.pad(inverse_projection, ((0, feature_count - len(inverse_projection)), (0, 0)))
            projection = inverse_projection.T
        else:
            eigenvalues, eigenvectors = np.linalg.eigh(information)
            information_root = eigenvectors * np.sqrt(eigenvalues.clip(1e-12 * eigenvalues.max(initial=1e-12)))
            effects = (codes - centre) @ information_root
            projection = information_root @ np.linalg.eigh(effects.T @ effects)[1][:, ::-1]
            inverse_projection = np.linalg.inv(projection)
        feature_scores = _compute_z_scores((codes - centre) @ projection)
        amplitude_scores = _compute_z_scores(log_amplitudes[:, None])
        signs = np.where((feature_scores**3 + 2 * feature_scores * amplitude_scores).mean(0) < 0, -1.0, 1.0)
        return cls(
            centre=centre,
            projection=projection * signs,
            inverse_projection=inverse_projection * signs[:, None],
            standard_error_scale=np.ones(len(signs)),
        )

    def to_features(self, codes: FloatArray) -> FloatArray:
        """Return the features, (..., features), of `codes`, (..., code size). Their layout affects no rounding."""
        return np.asarray(np.ascontiguousarray(codes - self.centre) @ np.ascontiguousarray(self.projection))

    def to_codes(self, features: FloatArray) -> FloatArray:
        """Return the codes, (..., code size), of `features`, (..., features)."""
        return np.asarray(self.centre + features @ self.inverse_projection)

    def compute_standard_errors(self, covariance: FloatArray) -> FloatArray:
        """Return (subjects, features), from the codes' `covariance`, (subjects, code size, code size)."""
        variance = ((covariance @ self.projection) * self.projection).sum(1).clip(0)
        return np.asarray(np.sqrt(variance) * self.standard_error_scale)

    def calibrate_standard_errors(
        self, reference_codes: FloatArray, estimated_codes: FloatArray, covariance: FloatArray
    ) -> FeatureBasis:
        """Return this basis with standard errors scaled up until 95% intervals cover 95% of the reference features.

        Args:
            reference_codes: (subjects, code size), treated as the truth.
            estimated_codes: (subjects, code size), the centres of the intervals.
            covariance: (subjects, code size, code size), of `estimated_codes`.
        """
        deviations = abs(self.to_features(estimated_codes) - self.to_features(reference_codes))
        z_scores = deviations / (self.compute_standard_errors(covariance) + 1e-30)
        scale = np.fmax(np.quantile(z_scores, 0.95, axis=0) / 1.96, 1).clip(max=1e6)
        return attrs.evolve(self, standard_error_scale=scale)


def _compute_z_scores(values: FloatArray) -> FloatArray:
    return np.asarray((values - values.mean(0)) / (values.std(0) + 1e-30))
