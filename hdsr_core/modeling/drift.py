"""Codes that change over time within a subject's series."""

import math

import attrs
import torch
from torch import Tensor

from hdsr_core.interfaces.component import option
from hdsr_core.interfaces.problem import Weights

TIME_BLOCK_COUNT = 32
"""With drift, a series is divided into this many time blocks, and the windows of one row come from one block."""


@attrs.frozen(kw_only=True)
class Drift:
    """code(t) = code + MLP(code, t), where t runs from 0 to 1 over each subject's series, and stays at 1 after it.

    Attributes:
        hidden: The number of tanh units. More units can represent faster changes.
    """

    hidden: int = option(16, least=1, most=1024)

    def initialize_parameters(self, code_size: int, rng: torch.Generator) -> dict[str, Tensor]:
        """Return the MLP's initial input weights, bias and output weights, under their stored names."""
        return {
            "of_code": torch.randn(code_size, self.hidden, generator=rng) / math.sqrt(code_size),
            "shift": torch.zeros(self.hidden),
            "out": torch.zeros(self.hidden, code_size),
        }

    def compute_codes(self, parameters: Weights, codes: Tensor, times: Tensor) -> Tensor:
        """Return `codes`, (rows, code size), at `times`, (rows,). Each unit starts as a sigmoid at a different time."""
        centres = (torch.arange(self.hidden, device=codes.device) + 0.5) / self.hidden
        time_inputs = (times[:, None] - centres) * self.hidden / 2
        activations = torch.tanh(time_inputs + codes @ parameters["of_code"] + parameters["shift"])
        return codes + activations @ parameters["out"] / self.hidden
