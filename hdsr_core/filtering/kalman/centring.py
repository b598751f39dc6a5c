"""The correction of the bias that subtracting each subject's mean causes in a model's linear weights.

A subject's sample mean depends on its process noise, so a centred series seems to return to its level too fast
(Nickell, 1981). The bias does not shrink with more subjects. Integrating the level out of the likelihood removes it
(Lancaster, 2002), and adds the derivative of half the log of the level's variance to the gradient.
"""

from typing import Self

import attrs
import numpy as np
from numpy.typing import NDArray

from hdsr_core.modeling.flat_weights import FlatWeights
from hdsr_core.utils.array_types import FloatArray, IntArray


@attrs.frozen(kw_only=True, eq=False)
class LinearWeights:
    """The weights of the linear terms of a stochastic model whose whole state is observed.

    Attributes:
        indices: (channels, channels), the flat weight of each coordinate, by column, in each equation, by row.
        scales: (channels, channels), the change of each coefficient per unit of its departure.
        nonlinear_indices: The flat weights of the monomials of a higher degree.
        is_discrete: See `Polynomial`.
    """

    indices: IntArray
    scales: FloatArray
    nonlinear_indices: IntArray
    is_discrete: bool

    @classmethod
    def find_in(cls, weights: FlatWeights) -> Self | None:
        """Return the linear weights among `weights`, or None for any other kind of model."""
        model = weights.model
        size = model.state_size
        if model.problem.deterministic or size > model.problem.channels:
            return None
        raw = weights.to_raw_weights(np.zeros((1, len(weights.scales))))
        polynomial = model.config.model.describe_polynomial(model.config.model.constrain(raw, model.problem))
        if polynomial is None:
            return None
        exponents = polynomial.exponents
        is_linear = (exponents[:, :size] == 1) & (exponents.sum(1, keepdims=True) == 1)
        if not is_linear.any(0).all():
            return None
        all_indices = weights.get_indices(polynomial.weight_name)
        indices = all_indices[:, is_linear.argmax(0)]
        nonlinear_indices = all_indices[:, np.flatnonzero(exponents.sum(1) > 1)].ravel()
        scales = weights.scales[indices] / polynomial.units[:size]
        return cls(
            indices=indices, scales=scales, nonlinear_indices=nonlinear_indices, is_discrete=polynomial.is_discrete
        )

    def compute_centring_gradient(
        self,
        transition_sum: FloatArray,
        intervals: FloatArray,
        is_observed: NDArray[np.bool_],
        trial_count: int,
        indices: IntArray,
    ) -> FloatArray:
        """Return what to add to one centred subject's gradient of the log-likelihood in the departures `indices`.

        Each eigenvector of the mean Jacobian is treated as a process of its own, observed without noise.

        Args:
            transition_sum: (channels, channels), of the Jacobians of its steps, without those at resets.
            intervals: (steps,), their lengths.
            is_observed: (steps,), whether a step has a value.
            trial_count: Its resets. The first sample of each also tells the level.
        """
        duration = intervals.sum()
        change = transition_sum - len(intervals) * np.eye(len(transition_sum))
        if not (np.isfinite(change).all() and change.any() and is_observed.any()):
            return np.zeros(len(indices))
        eigenvalues, eigenvectors = np.linalg.eig(change / duration)
        length = intervals @ intervals / duration
        rates = np.log(1 + length * eigenvalues + 1e-12j) / length
        # Without a lower limit on the decay, a random walk would solve the corrected equations for any data.
        rates -= (rates.real + 2 * trial_count / duration).clip(0)
        gaps = np.diff(intervals.cumsum()[is_observed], prepend=0).clip(1e-9)[:, None]
        factors = np.exp(gaps * rates)
        derivatives = gaps * np.exp((gaps - self.is_discrete) * rates)
        weights = (1 - factors).conj() / -np.expm1(2 * gaps * rates.real)
        responses = (weights * derivatives).sum(0) / ((weights * (1 - factors)).real.sum(0) + trial_count)
        response = (eigenvectors * responses @ np.linalg.pinv(eigenvectors)).real
        return np.asarray((indices[:, None] == self.indices.ravel()) @ (response.T * self.scales).ravel())
