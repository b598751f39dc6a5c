"""The interfaces of the latent read-out estimator: a model that is linear in its weights, and its trainer's options."""

import abc
from typing import Any, ClassVar

import attrs
import torch
from torch import Tensor

from hdsr_core.interfaces.component import choice, option
from hdsr_core.interfaces.model import DSRModel
from hdsr_core.interfaces.problem import Problem, Weight, Weights
from hdsr_core.interfaces.solver import Solver, SolverTrainer

MAX_LATENT_SIZE = 64


@attrs.frozen(kw_only=True)
class BasisModel(DSRModel):
    """z' = W [z, 1, u, basis(z)], projected onto a ball of `radius`. A subclass needs only `compute_basis`."""

    @abc.abstractmethod
    def compute_basis(self, z: Tensor) -> Tensor:
        """Return the nonlinear terms, (..., terms), of the states `z`, (..., latent), whose variances are near 1."""

    @property
    def is_linear(self) -> bool:
        return not self.count_terms(self.latent or 1)

    def count_terms(self, size: int) -> int:
        """Return the number of nonlinear terms for `size` latent coordinates."""
        return self.compute_basis(torch.zeros(1, size)).shape[1]

    def weights(self, problem: Problem) -> dict[str, Weight]:
        term_count = self.count_terms(problem.latent)
        shape = problem.latent, problem.latent + 1 + problem.inputs + term_count
        scale = torch.full(shape[1:], problem.step)
        scale[shape[1] - term_count :] /= 10
        return {"W": Weight(shape, scale), "radius": Weight((1,), 0.0, shared=True)}

    def init(self, problem: Problem, sample: Tensor, rng: torch.Generator) -> dict[str, Tensor]:
        radius = 2 * problem.radius * problem.latent**0.5
        return {"W": 0.9 * torch.eye(*self.weights(problem)["W"].shape), "radius": torch.tensor([radius])}

    def step(self, w: Weights, z: Tensor, u: Tensor) -> Tensor:
        advanced = torch.cat([z, torch.ones_like(z[..., :1]), u, self.compute_basis(z)], -1) @ w["W"].mT
        radius = w["radius"][:, None]
        return advanced * radius / torch.maximum(advanced.square().sum(-1, keepdim=True), radius**2).sqrt()


@attrs.frozen(kw_only=True)
class LatentTrainer(SolverTrainer):
    """A trainer that fits a `BasisModel` and affine read-outs by variational EM, under any likelihoods.

    Attributes:
        pooling: What subjects share of a channel that has the same name: "full" is one read-out, "partial" a prior
            on their own read-outs, and "none" treats it as a different channel in each.
        drives: The number of time-locked drives. Each trial follows one of them, from its first sample.
    """

    supports_likelihoods: ClassVar[bool] = True

    pooling: str | None = choice("full", "partial", "none")
    drives: int | None = option(least=0, most=256)

    def create_solver(self, kalman_filter: Any, seed: int) -> Solver:
        raise NotImplementedError(f"{type(self).__name__} has a solver that needs no extended Kalman filter.")
