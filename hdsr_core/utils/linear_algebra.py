"""Matrix functions that several estimators share."""

import numpy as np

from hdsr_core.utils.array_types import FloatArray


def compute_square_roots(covariances: FloatArray) -> FloatArray:
    """Return the symmetric square roots of `covariances`, (..., size, size), which may be singular or hold NaN."""
    eigenvalues, eigenvectors = np.linalg.eigh(np.nan_to_num(covariances))
    return np.asarray(eigenvectors * np.sqrt(eigenvalues.clip(0, 1e30))[..., None, :] @ eigenvectors.mT)
