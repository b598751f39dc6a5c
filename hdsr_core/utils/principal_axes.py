"""The leading principal axes of a matrix, at a cost that is linear in its row count and its column count."""

import numpy as np

from hdsr_core.utils.array_types import FloatArray


def estimate_principal_axes(values: FloatArray, count: int) -> tuple[FloatArray, FloatArray]:
    """Return the largest mean squares of `values`, (rows, columns), along orthonormal axes, and those axes.

    Returns:
        (count,), in decreasing order, and (columns, count). `count` is reduced to the smaller dimension of `values`.
    """
    from sklearn.utils.extmath import randomized_svd

    _, singular_values, axes = randomized_svd(values, min(count, *values.shape), n_iter=4, random_state=0)
    return singular_values**2 / len(values), np.ascontiguousarray(axes.T)
