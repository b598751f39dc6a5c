"""One subject's map of a latent read-out model as a torch module."""

from typing import final

import numpy as np
import torch
from torch import Tensor

from hdsr_core.filtering.latent.known_subjects import KnownSubjects, compute_predictor_weights, get_latent_parts
from hdsr_core.modeling.fitted_model import FittedModel
from hdsr_core.modeling.latent.results import LatentResults
from hdsr_core.prediction.step_module import StepModule, validate_last_axis
from hdsr_core.utils.array_types import FloatArray

_DIFFERENCE_STEP = 1e-4
"""The step of a central difference in a predictor, in units of its scale."""


@final
class LatentStepModule(StepModule):
    """The `StepModule` of a latent model, without drives. A channel that the subject does not have is NaN.

    Likelihoods are NumPy code, so autograd gets only first derivatives of `encode` and `decode`.
    """

    def __init__(self, fitted: FittedModel, subject_index: int) -> None:
        super().__init__(fitted, subject_index)
        results = fitted.own.select_rows([subject_index])
        assert isinstance(results, LatentResults)
        self._fitted = fitted
        self._results: LatentResults = results

    def encode(self, x: Tensor) -> Tensor:
        """Return the filtered states, (..., state size), of trials that begin with the samples `x`, (..., channels).

        The filter uses the fitted read-out. The derivative in `x` is that of a step of Fisher scoring.
        """
        x = validate_last_axis("x", x, len(self.scale), "channels")
        results = self._results
        samples = x.reshape(-1, len(self.scale))
        values = samples.detach().double().cpu().numpy()
        known = KnownSubjects.from_first_samples(self._fitted, results, values, np.zeros(len(values), np.int64))
        posterior = known.estimate_posterior(smooths=False)
        readouts = compute_predictor_weights(self._fitted, results)[0]
        _, slopes, variances = self._linearize_means(posterior.means @ readouts[:, :-1].T + readouts[:, -1])
        scoring_weights = slopes / np.maximum(variances, 1e-30) * results.has_channel[0].astype(bool)
        means, covariances, loadings, weights = (
            torch.from_numpy(array).to(x)
            for array in (posterior.means, posterior.covariances, readouts[:, :-1], scoring_weights)
        )
        scores = ((samples - samples.detach()).nan_to_num() * weights) @ loadings
        return (means + (covariances @ scores[..., None])[..., 0]).reshape(*x.shape[:-1], self.state_size)

    def decode(self, state: Tensor) -> Tensor:
        """Return the means of the likelihoods, (..., channels), at `state`, (..., state size)."""
        predictors = super().decode(state)
        means, slopes, _ = (
            torch.from_numpy(array).to(predictors)
            for array in self._linearize_means(predictors.detach().double().cpu().numpy())
        )
        is_absent = torch.from_numpy(self._results.has_channel[0] == 0).to(predictors.device)
        return (means + slopes * (predictors - predictors.detach())).masked_fill(is_absent, torch.nan)

    def _linearize_means(self, predictors: FloatArray) -> FloatArray:
        """Return (3, ..., channels): the likelihoods' means, their derivatives in `predictors`, and the variances."""
        likelihoods = get_latent_parts(self._fitted)[1].likelihoods
        steps = _DIFFERENCE_STEP * self._results.scale[0]
        (below, means, above), variances = likelihoods.compute_moments(
            np.stack([predictors - steps, predictors, predictors + steps]), self._results.likelihood_parameters[0]
        )
        return np.stack(np.broadcast_arrays(means, (above - below) / (2 * steps), variances[1]))
