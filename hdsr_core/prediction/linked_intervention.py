"""Interventions on a linear model with likelihoods, whose states are predictors and not values."""

from functools import cached_property

import attrs
import numpy as np
from scipy.optimize import bisect
from torch import Tensor

from hdsr_core.errors import OptionError
from hdsr_core.interfaces.constants import LANES
from hdsr_core.interfaces.rows import Rows
from hdsr_core.modeling.linear_results import LinearResults
from hdsr_core.prediction.intervention import PairedSimulation
from hdsr_core.runtime.tensors import to_float32_tensor
from hdsr_core.utils.array_types import FloatArray

_MAX_IMPULSE_SIZE = 1e6
"""In model units."""


@attrs.frozen(kw_only=True, eq=False)
class LinkedPairedSimulation(PairedSimulation):
    """An impulse is the shift of a predictor that raises the first sample's expected value by the given amount."""

    @cached_property
    def _impulses(self) -> Tensor:
        expected = self._sampler.sample_trajectories(None)[0, 0]
        amounts = self.intervention.impulses
        shifts = np.zeros(len(amounts))
        for index in np.flatnonzero(amounts).tolist():
            start, stop = (self._find_predictor(index, expected[index] + each) for each in (0, amounts[index]))
            if np.isnan(stop - start):
                raise OptionError(
                    f"impulse[{self.fitted.channels[index]!r}] is {amounts[index]:g}, which moves the expected value "
                    f"{expected[index]:.3g} off the support, {self.fitted.preprocessor.supports[index].describe()}.",
                    fix="give a smaller impulse, or use `clamp`.",
                )
            shifts[index] = stop - start
        return to_float32_tensor(shifts)

    def _find_predictor(self, index: int, expected_value: float) -> float:
        """Return the predictor, in model units, at which channel `index` has `expected_value`; NaN if there is none."""
        results = self.results

        def compute_error(predictor: float) -> float:
            predictors = (results.offset + results.scale * predictor)[:, None]
            return float(self.fitted.compute_typical_values(predictors, results)[0, 0, index] - expected_value)

        if not compute_error(-_MAX_IMPULSE_SIZE) < 0 < compute_error(_MAX_IMPULSE_SIZE):
            return np.nan
        return float(bisect(compute_error, -_MAX_IMPULSE_SIZE, _MAX_IMPULSE_SIZE, xtol=1e-7))

    @cached_property
    def _zeros(self) -> FloatArray:
        """The read-out's values, (steps, channels), at which the predictors are 0."""
        return self._encode_course(np.zeros(len(self.fitted.channels))).numpy()

    def _decode_values(self, rows: Rows, latents: Tensor, step: int) -> FloatArray:
        link, results = self.fitted.link, self.results
        assert link is not None and isinstance(results, LinearResults)
        predictors = (super()._decode_values(rows, latents, step) - self._zeros[step]) * results.scale
        values = link.compute_means(predictors, results.noise.observation_variance, results.scale)
        clamps = self.intervention.clamps
        values[:, LANES:] = np.where(np.isnan(clamps), values[:, LANES:], clamps)
        return np.asarray(values / results.scale)
