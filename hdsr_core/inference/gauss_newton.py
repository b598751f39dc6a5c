"""MAP estimates of codes by damped Gauss-Newton, with the shared parameters frozen. Subjects are independent."""

import attrs
import numpy as np
import torch

from hdsr_core.filtering.filter import compute_residuals, repeat_across_lanes
from hdsr_core.filtering.windows import get_warmup_steps, initialize_from_warmup, iterate_windows
from hdsr_core.interfaces.constants import ROBUST
from hdsr_core.modeling.hierarchical_model import NOISE_WEIGHT, HierarchicalModel
from hdsr_core.preprocessing.encoded_series import EncodedSeries
from hdsr_core.runtime.tensors import to_float32_tensor
from hdsr_core.utils.array_types import FloatArray, IntArray

MAX_ESTIMATION_STEPS = 8192
"""The code of a longer series is estimated from an evenly spaced sample of this many steps."""

_FINITE_DIFFERENCE_STEP = 3e-3

_CONVERGENCE_TOLERANCE = 0.1
"""A subject has converged when a step is predicted to gain less log posterior than this."""


@attrs.frozen(kw_only=True, eq=False)
class CodePosterior:
    """The negative log posterior of each subject's code.

    Attributes:
        gains: (subjects,), the filter's gains.
        residual_weights: (subjects, channels), the factor that standardises each channel's residuals.
        noise_targets: (subjects, 2), the targets of the noise weight, if the model has one.
        prior_mean: (code size,).
        prior_precision: (code size, code size).
    """

    model: HierarchicalModel
    series: EncodedSeries
    gains: FloatArray
    residual_weights: FloatArray
    noise_targets: FloatArray
    prior_mean: FloatArray
    prior_precision: FloatArray

    def compute_quadratic_approximation(self, codes: FloatArray, subject_indices: IntArray) -> FloatArray:
        """Return the Gauss-Newton approximation at `codes`, (subjects, code size), for the sorted `subject_indices`.

        The Jacobian is computed by forward differences, so a model needs to implement only its rollout.

        Returns:
            (len(subject_indices), 1 + code size, 1 + code size): the value at [0, 0], the gradient at [0, 1:] and the
            Hessian at [1:, 1:].
        """
        model = self.model
        code_size = codes.shape[1]
        channel_count = model.problem.channels
        warmup_steps = get_warmup_steps(model)
        quadratic = np.zeros((len(subject_indices), code_size + 1, code_size + 1))
        perturbations = to_float32_tensor(np.vstack([np.zeros(code_size), _FINITE_DIFFERENCE_STEP * np.eye(code_size)]))
        for windows in iterate_windows(model, self.series, subject_indices, MAX_ESTIMATION_STEPS):
            row_subjects = windows.subject_indices
            row_codes = to_float32_tensor(codes[row_subjects])
            times = windows.times
            gains = repeat_across_lanes(self.gains[row_subjects])
            residuals = torch.empty(
                len(row_codes), code_size + 1, windows.step_count, channel_count, windows.starts.shape[1]
            )
            noise_residuals = torch.zeros(len(row_codes), code_size + 1, 2)
            for index, perturbation in enumerate(perturbations):
                weights = model.expand_codes(model.apply_drift(row_codes + perturbation, times))
                rows = model.bind_weights(weights)
                if index == 0:
                    warmup_batch = windows.build_warmup_batch(rows, gains, warmup_steps)
                    batch = windows.build_batch(rows, gains, warmup_steps)
                perturbed_batch = initialize_from_warmup(rows, warmup_batch, batch) if index else batch
                residuals[:, index] = compute_residuals(rows, perturbed_batch)
                if NOISE_WEIGHT in weights:
                    noise_targets = to_float32_tensor(self.noise_targets[row_subjects])
                    noise_residuals[:, index] = weights[NOISE_WEIGHT] - noise_targets
            step_counts = (~residuals[:, 0].isnan()).sum((1, 2, 3)) / channel_count
            residual_weights = to_float32_tensor(self.residual_weights[row_subjects])[:, None, None, :, None]
            data_term = _approximate_huber_loss(residuals.nan_to_num_().mul_(residual_weights).flatten(2))
            noise_term = 2 * step_counts[:, None, None] * _approximate_huber_loss(noise_residuals)
            np.add.at(quadratic, subject_indices.searchsorted(row_subjects), (data_term + noise_term).numpy())
        deviations = codes[subject_indices] - self.prior_mean
        quadratic[:, 0, 0] += (deviations @ self.prior_precision * deviations).sum(1) / 2
        quadratic[:, 0, 1:] += deviations @ self.prior_precision
        quadratic[:, 1:, 1:] += self.prior_precision
        return np.nan_to_num(quadratic, nan=np.inf, posinf=np.inf, neginf=-np.inf)

    def optimise_codes(self, codes: FloatArray, max_iterations: int) -> tuple[FloatArray, FloatArray]:
        """Return improved `codes`, (subjects, code size), and the Hessian at each, (subjects, code size, code size)."""
        codes = codes.astype(np.float64)
        active = np.arange(len(codes))
        identity = np.eye(codes.shape[1])
        step_sizes = np.ones(len(codes))
        best = self.compute_quadratic_approximation(codes, active)
        best[~np.isfinite(best).all((1, 2)), 1:, 1:] = self.prior_precision
        for _ in range(max_iterations):
            hessian = best[active, 1:, 1:] * (1 + 1e-6 * identity)
            gradient = np.nan_to_num(best[active, 0, 1:], posinf=0, neginf=0)
            step = step_sizes[active, None] * np.linalg.solve(hessian, gradient[..., None])[..., 0]
            is_unconverged = (step * gradient).sum(1) / 2 > _CONVERGENCE_TOLERANCE
            active = active[is_unconverged]
            if not len(active):
                break
            candidate_codes = codes.copy()
            candidate_codes[active] -= step[is_unconverged]
            candidate = self.compute_quadratic_approximation(candidate_codes, active)
            is_improved = (candidate[:, 0, 0] < best[active, 0, 0]) & np.isfinite(candidate).all((1, 2))
            accepted = active[is_improved]
            codes[accepted] = candidate_codes[accepted]
            best[accepted] = candidate[is_improved]
            step_sizes[active] = np.where(is_improved, np.minimum(2 * step_sizes[active], 1), step_sizes[active] / 4)
        return codes, best[:, 1:, 1:]


def _approximate_huber_loss(residuals: torch.Tensor) -> torch.Tensor:
    """Return the Huber loss in the packed form of `CodePosterior.compute_quadratic_approximation`.

    Args:
        residuals: (rows, 1 + code size, count), at the code and then at each perturbation of it. Overwritten.
    """
    magnitudes = residuals[:, 0].abs()
    clipped = magnitudes.clamp(max=ROBUST)
    loss = (clipped * (magnitudes - clipped / 2)).sum(1)
    residuals[:, 1:].sub_(residuals[:, :1]).div_(_FINITE_DIFFERENCE_STEP)
    residuals *= (ROBUST / magnitudes.clamp(min=ROBUST)).sqrt()[:, None]
    residuals = residuals.double()  # the Hessian is often ill-conditioned
    quadratic = residuals @ residuals.mT
    quadratic[:, 0, 0] = loss
    return quadratic
