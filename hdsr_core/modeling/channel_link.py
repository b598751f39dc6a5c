"""The likelihoods of a model whose state has one coordinate per channel, which is that channel's predictor."""

from collections.abc import Callable, Sequence
from functools import cached_property

import attrs
import numpy as np
from numpy.typing import NDArray

from hdsr_core.data.cohort import Cohort
from hdsr_core.data.support import Support
from hdsr_core.interfaces.likelihood import Likelihood
from hdsr_core.modeling.channel_likelihoods import (
    ChannelLikelihoods,
    LikelihoodRequest,
    get_declared_likelihoods,
    is_plain_gaussian,
)
from hdsr_core.preprocessing.options import Preprocess
from hdsr_core.preprocessing.preprocessor import copy_validated_values
from hdsr_core.utils.array_types import FloatArray, IntArray

_MAX_HIDDEN_SPREAD = 1000.0


@attrs.frozen(kw_only=True, eq=False)
class ChannelLink:
    """A `Link`. Methods take arrays (..., channels), and leave the channels that are not in `indices` unchanged.

    Predictors are not standardised. A `scale` is that of `SubjectStatistics`, and broadcasts against them.

    Attributes:
        indices: The channels that have a likelihood. The following attributes have one entry for each.
        parameters: (indices, parameter count), the fitted ones, for a `scale` of 1.
        link_parameters: The initial ones, which define `transform` and with it the model's units.
        locations: The mean of each predictor over all subjects, and `spreads` its standard deviation.
        value_locations: The same of the results of `transform`, like `value_spreads`.
        floors: What a value counts as if it is below an open support, such as 0 under a log link.
    """

    channel_count: int
    indices: IntArray
    likelihoods: ChannelLikelihoods
    parameters: FloatArray
    link_parameters: FloatArray
    locations: FloatArray
    spreads: FloatArray
    value_locations: FloatArray
    value_spreads: FloatArray
    floors: FloatArray

    @classmethod
    def from_cohort(cls, cohort: Cohort, request: LikelihoodRequest, options: Preprocess) -> ChannelLink | None:
        """Return the initial link for the adapted likelihoods of `request`, or None if all are plain Gaussians."""
        requested = get_declared_likelihoods(request, cohort.channels)
        likelihoods = {index: each for index, each in enumerate(requested) if each and not is_plain_gaussian(each)}
        if not likelihoods:
            return None
        samples = copy_validated_values(cohort, options)
        estimates, value_moments, floors = [], [], []
        for index, likelihood in likelihoods.items():
            values = samples[~np.isnan(samples[:, index]), index]
            floors.append(values[values > 0].min(initial=1) / 2)
            values = _project_values(likelihood.support, values if len(values) else np.ones(1), floors[-1])
            estimates.append(likelihood.initialize_with_noisy_predictor(values))
            linked = likelihood.apply_link(values, estimates[-1].parameters)
            value_moments.append((linked.mean(), linked.std() or estimates[-1].scale))
        locations, spreads, rows = zip(*estimates, strict=True)
        parameters = _stack_rows(rows)
        return cls(
            channel_count=len(cohort.channels),
            indices=np.array(list(likelihoods)),
            likelihoods=ChannelLikelihoods(tuple(likelihoods.values())),
            parameters=parameters,
            link_parameters=parameters,
            locations=np.array(locations),
            spreads=np.array(spreads),
            value_locations=np.array(value_moments)[:, 0],
            value_spreads=np.array(value_moments)[:, 1],
            floors=np.array(floors),
        )

    def _build_mask(self, select: Callable[[Likelihood], bool]) -> NDArray[np.bool_]:
        mask = np.zeros(self.channel_count, bool)
        mask[self.indices] = list(map(select, self.likelihoods.likelihoods))
        return mask

    @cached_property
    def mask(self) -> NDArray[np.bool_]:
        return self._build_mask(lambda _: True)

    @cached_property
    def has_heavy_tails(self) -> NDArray[np.bool_]:
        return self._build_mask(lambda likelihood: likelihood.has_heavy_tails)

    @cached_property
    def has_point_masses(self) -> NDArray[np.bool_]:
        return self._build_mask(lambda likelihood: likelihood.support.kind not in ("real", "positive"))

    @cached_property
    def hidden_spreads(self) -> FloatArray:
        ratios = self._replace_channels(np.ones(self.channel_count), self.spreads / self.value_spreads)
        return np.where(self.has_point_masses, ratios.clip(1, _MAX_HIDDEN_SPREAD), 1)

    def select_values(self, values: FloatArray) -> FloatArray:
        """Return the channels at `indices`, each value moved to the nearest one on its likelihood's support."""
        columns = zip(self.indices, self.likelihoods.likelihoods, self.floors, strict=True)
        return np.stack([_project_values(each.support, values[..., i], floor) for i, each, floor in columns], -1)

    def transform(self, values: FloatArray) -> FloatArray:
        return self._replace_channels(
            values, self.likelihoods.apply_link(self.select_values(values), self.link_parameters)
        )

    def bind_scale(self, scale: FloatArray) -> ChannelLikelihoods:
        """Return `likelihoods` for subjects of `scale`, (..., channels)."""
        return attrs.evolve(self.likelihoods, noise_factors=scale[..., self.indices])

    def compute_means(self, predictors: FloatArray, variances: FloatArray, scale: FloatArray) -> FloatArray:
        """Return the expected values for Gaussian predictors. `variances` are in units of `scale` squared."""
        variances = (variances * scale**2)[..., self.indices]
        means = self.bind_scale(scale).compute_expected_value(predictors[..., self.indices], variances, self.parameters)
        return self._replace_channels(predictors, means)

    def sample_values(self, predictors: FloatArray, scale: FloatArray, rng: np.random.Generator) -> FloatArray:
        """Return a random value for each of `predictors`."""
        values = self.bind_scale(scale).sample(predictors[..., self.indices], self.parameters, rng)
        return self._replace_channels(predictors, values)

    def widen(self, supports: Sequence[Support]) -> ChannelLink:
        """Return this link with each likelihood widened to its channel's entry in `supports`."""
        likelihoods = self.likelihoods.likelihoods

        def widen_rows(rows: FloatArray) -> list[tuple[Likelihood, FloatArray]]:
            channels = zip(self.indices, likelihoods, rows, strict=True)
            return [each.widen(supports[index], row[: each.parameter_count]) for index, each, row in channels]

        widened, parameters = zip(*widen_rows(self.parameters), strict=True)
        return attrs.evolve(
            self,
            likelihoods=ChannelLikelihoods(widened),
            parameters=_stack_rows(parameters),
            link_parameters=_stack_rows([row for _, row in widen_rows(self.link_parameters)]),
        )

    def _replace_channels(self, values: FloatArray, replacements: FloatArray) -> FloatArray:
        result = np.array(values, np.float64)
        result[..., self.indices] = replacements
        return result


def _project_values(support: Support, values: FloatArray, floor: float) -> FloatArray:
    return support.project(np.where(values <= 0, floor, values) if support.kind == "positive" else values)


def _stack_rows(rows: Sequence[FloatArray]) -> FloatArray:
    """Return `rows`, padded with zeros to one length."""
    length = max(map(len, rows))
    return np.stack([np.pad(row, (0, length - len(row))) for row in rows])
