"""The base class of CoDA and LEADS: a neural ODE whose vector field consists of swish MLPs."""

import abc
import itertools
import math
from collections.abc import Mapping
from typing import Any

import attrs
import torch
from torch import Tensor
from torch.nn.functional import silu

from hdsr_core import DSRModel, Problem, Weight, Weights, choice, option


@attrs.frozen(kw_only=True)
class NeuralODE(DSRModel):
    """dz/dt = f(z, u), integrated over one sampling interval, which is the unit of time.

    Attributes:
        hidden: The number of units in each hidden layer.
        layers: The number of hidden layers.
        solver: One step of "rk4", as published, or of "euler", which costs a quarter as much.
    """

    hidden: int = option(64, least=1, most=4096)
    layers: int = option(3, least=1, most=16)
    solver: str = choice("rk4", "euler", default="rk4")

    @abc.abstractmethod
    def evaluate_field(self, w: Weights, x: Tensor) -> Tensor:
        """Return dz/dt, (rows, lanes, latent), for states and inputs `x`, (rows, lanes, latent + inputs)."""

    def step(self, w: Weights, z: Tensor, u: Tensor) -> Tensor:
        def compute_derivative(state: Tensor) -> Tensor:
            return self.evaluate_field(w, torch.cat([state, u], -1) if u.shape[-1] else state)

        k1 = compute_derivative(z)
        if self.solver == "euler":
            return z + k1
        k2 = compute_derivative(z.add(k1, alpha=0.5))
        k3 = compute_derivative(z.add(k2, alpha=0.5))
        return z + (k1 + compute_derivative(z + k3)).add(k2 + k3, alpha=2) / 6

    def training(self, problem: Problem) -> Mapping[str, Any]:
        """Return fewer and smaller updates than the default: a step costs 100 times that of a shallow network."""
        return {"batch": 16} | ({"updates": 2000, "window": 20} if problem.deterministic else {})

    def declare_mlp(
        self, prefix: str, problem: Problem, *, shared: bool = False, output_scale: float = 1.0
    ) -> dict[str, Weight]:
        """Declare the weights of the MLP `prefix`, whose output has the scale `output_scale * problem.step`."""
        widths = [problem.latent + problem.inputs, *[self.hidden] * self.layers, problem.latent]
        specs = {}
        for layer, (input_size, output_size) in enumerate(itertools.pairwise(widths)):
            scale = output_scale * problem.step if layer == self.layers else 1.0
            specs[f"{prefix}.W{layer}"] = Weight((input_size, output_size), scale / math.sqrt(input_size), shared)
            specs[f"{prefix}.b{layer}"] = Weight((output_size,), scale / 4, shared)
        return specs

    def apply_mlp(self, prefix: str, w: Weights, x: Tensor) -> Tensor:
        """Apply the MLP `prefix` to `x`, (rows, lanes, latent + inputs), and return (rows, lanes, latent)."""
        for layer in range(self.layers + 1):
            x = torch.baddbmm(w[f"{prefix}.b{layer}"][:, None], silu(x) if layer else x, w[f"{prefix}.W{layer}"])
        return x
