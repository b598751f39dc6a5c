"""Any hierarchizer, fitted to the subjects' quadratics through its `expand`, by Levenberg-Marquardt steps."""

import numpy as np
import torch
from scipy.linalg import cho_factor, cho_solve
from torch import Tensor

from hdsr_core import FlatWeights, OptionError, Weights
from hdsr_core.modeling.empirical_bayes import Quadratics
from hdsr_core.utils.array_types import FloatArray, IntArray
from hdsr_plugins.trainers.kalman.hierarchy import Hierarchy

MAX_SHARED_PARAMETER_COUNT = 3000

_STEP_COUNT = 2
_DAMPING_FACTORS = (0.0, 1e-4, 1e-2, 1.0, 1e2)


class GeneralHierarchy(Hierarchy):
    """Shared parameters under a Gaussian prior of precision `trainer.prior`, and codes under a standard normal one."""

    def __init__(self, weights: FlatWeights, subject_count: int, seed: int) -> None:
        model = weights.model
        shared = torch.cat([torch.empty(0), *(value.flatten() for value in model.shared.values())])
        if len(shared) > MAX_SHARED_PARAMETER_COUNT:
            raise OptionError(
                f"The hierarchizer has {len(shared):,} shared parameters. The Kalman trainer computes their Hessian, "
                f"and its limit is {MAX_SHARED_PARAMETER_COUNT:,}.",
                fix="use a smaller model, fewer features, hier='random-effects' or trainer='gtf'.",
            )
        codes = model.config.hier.init_codes(subject_count, model.code_size, torch.Generator().manual_seed(seed))
        self.weights = weights
        self.stages = [0]
        self._precision = max(model.config.training.prior_precision, 1e-6)
        self._proposal = (shared.double().numpy(), codes.double().numpy())
        self.arrays = {"shared": self._proposal[0].copy(), "codes": self._proposal[1].copy()}
        self.arrays["departures"] = self._expand_arrays(*self._proposal)

    def initialize_codes(self, codes: FloatArray) -> None:
        self.arrays["codes"][:] = codes
        self.arrays["departures"][:] = self._expand_arrays(self.arrays["shared"], codes)

    def admit_stage(self, stage: int) -> None:
        """Do nothing: without pruning, all weights move from the start."""

    def reject_stage(self, stage: int) -> None:
        """Do nothing: there is only one stage."""

    def select_indices(self) -> IntArray:
        return np.flatnonzero(self.weights.scales > 0)

    def _unflatten_shared(self, flat: Tensor) -> Weights:
        shapes = self.weights.model.shared
        pieces = zip(shapes.items(), flat.split([value.numel() for value in shapes.values()]), strict=False)
        return {name: piece.view(value.shape) for (name, value), piece in pieces}

    def _expand_arrays(self, shared: FloatArray, codes: FloatArray) -> FloatArray:
        parameters = self._unflatten_shared(torch.tensor(shared).float())
        return self.weights.expand_departures(parameters, torch.tensor(codes).float()).double().numpy()

    def _compute_penalty(self, shared: FloatArray, codes: FloatArray) -> float:
        return float(self._precision * (shared**2).sum() + (codes**2).sum()) / 2

    def _compute_jacobian(self, shared: FloatArray, code: FloatArray, indices: IntArray) -> FloatArray:
        """Return the derivative of one subject's departures at `indices` in `shared` and then `code`."""

        def expand_parameters(flat: Tensor) -> Tensor:
            parameters = self._unflatten_shared(flat[: len(shared)])
            return self.weights.expand_departures(parameters, flat[None, len(shared) :])[0, indices]

        jacobian = torch.func.jacrev(expand_parameters)(torch.tensor(np.concatenate([shared, code])).float())
        return np.asarray(jacobian.double().numpy())

    def _build_normal_equations(
        self, quadratics: Quadratics, shared: FloatArray, codes: FloatArray, damping: float
    ) -> tuple[FloatArray, FloatArray, list[FloatArray]]:
        """Return the Hessian and the negative gradient in `shared` with the codes eliminated, and what recovers them.

        A subject's code moves by `solved[:, -1] - solved[:, :-1] @ shared_step`, for its entry `solved` of the list.
        """
        size = len(shared)
        hessian = self._precision * np.eye(size)
        gradient = -self._precision * shared
        solved_blocks = []
        departures = self._expand_arrays(shared, codes)[:, quadratics.indices]
        residuals = quadratics.targets - np.matvec(quadratics.hessians, departures)
        for code, subject_hessian, residual in zip(codes, quadratics.hessians, residuals, strict=True):
            jacobian = self._compute_jacobian(shared, code, quadratics.indices)
            block = jacobian.T @ subject_hessian @ jacobian
            block[np.diag_indices_from(block)] *= 1 + damping
            pulled = residual @ jacobian
            right_sides = np.column_stack([block[size:, :size], pulled[size:] - code])
            solved_blocks.append(np.linalg.solve(block[size:, size:] + np.eye(len(code)), right_sides))
            correction = block[:size, size:] @ solved_blocks[-1]
            hessian += block[:size, :size] - correction[:, :-1]
            gradient += pulled[:size] - correction[:, -1]
        return hessian, gradient, solved_blocks

    def propose_departures(self, quadratics: Quadratics, significance: float, iteration_count: int) -> float:
        def compute_objective(shared: FloatArray, codes: FloatArray) -> float:
            return float(quadratics.evaluate(self._expand_arrays(shared, codes)).sum()) + self._compute_penalty(
                shared, codes
            )

        shared = self.arrays["shared"]
        codes = self.arrays["codes"]
        for _ in range(_STEP_COUNT):
            objective = compute_objective(shared, codes)
            for damping in _DAMPING_FACTORS:
                hessian, gradient, solved_blocks = self._build_normal_equations(quadratics, shared, codes, damping)
                step = np.linalg.solve(hessian, gradient)
                code_steps = np.array([solved[:, -1] - solved[:, :-1] @ step for solved in solved_blocks])
                if compute_objective(shared + step, codes + code_steps) < objective + 1:
                    shared = shared + step
                    codes = codes + code_steps
                    break
        self._proposal = (shared, codes)
        return self._compute_penalty(shared, codes)

    def _interpolate_parameters(self, fractions: FloatArray) -> tuple[FloatArray, FloatArray]:
        fraction = fractions.min()  # the shared parameters move all subjects at once
        shared, codes = (
            fraction * proposed + (1 - fraction) * self.arrays[name]
            for name, proposed in zip(("shared", "codes"), self._proposal, strict=True)
        )
        return shared, codes

    def get_proposal(self, fractions: FloatArray) -> FloatArray:
        return self._expand_arrays(*self._interpolate_parameters(fractions))

    def accept_proposal(self, fractions: FloatArray) -> None:
        self.arrays["shared"][:], self.arrays["codes"][:] = self._interpolate_parameters(fractions)
        self.arrays["departures"][:] = self._expand_arrays(self.arrays["shared"], self.arrays["codes"])

    def get_parameters(self) -> tuple[Weights, Tensor]:
        shared = self._unflatten_shared(torch.tensor(self.arrays["shared"]).float())
        return {name: value.clone() for name, value in shared.items()}, torch.tensor(self.arrays["codes"]).float()

    def estimate_population(self, quadratics: Quadratics) -> tuple[FloatArray, FloatArray]:
        shared = self.arrays["shared"]
        codes = self.arrays["codes"]
        mean = self.arrays["departures"].mean(0)[quadratics.indices]
        if not len(shared):
            return mean, np.zeros((len(mean), len(mean)))
        hessian = self._build_normal_equations(quadratics, shared, codes, 0.0)[0]
        jacobian = self._compute_jacobian(shared, codes.mean(0), quadratics.indices)[:, : len(shared)]
        return mean, jacobian @ cho_solve(cho_factor(hessian), jacobian.T)
