"""The likelihoods of all channels of a cohort: their choice, and their evaluation on arrays with missing values."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import attrs
import numpy as np

from hdsr_core.data.support import Support
from hdsr_core.errors import DataError, OptionError
from hdsr_core.interfaces.likelihood import Likelihood, Predictive, Sites, take_scoring_step
from hdsr_core.options.components import deserialize_component, make_component, serialize_component
from hdsr_core.preprocessing.options import OTHER_CHANNELS
from hdsr_core.utils.array_types import FloatArray
from hdsr_core.utils.formatting import suggest_name

CANDIDATE_LIKELIHOODS = {
    "real": ("gaussian", "student-t"),
    "binary": ("bernoulli",),
    "rating": ("ordinal", "gaussian"),
    "count": ("poisson", "negative-binomial", "gaussian"),
    "positive": ("lognormal", "gaussian"),
    "zero-inflated": ("lognormal", "gaussian"),
    "bounded": ("gaussian",),
}
"""The likelihoods that suit each kind of support, the usual one first. Continuous ones are censored at its bounds."""

type LikelihoodRequest = Mapping[str, Likelihood]
"""The likelihoods that the user declared, by channel name. `OTHER_CHANNELS` stands for the channels without a key."""


def parse_likelihood_request(spec: object) -> dict[str, Likelihood]:
    """Return the request for the argument `likelihood` of `build`: None, one component, or a mapping by channel."""
    if spec is None:
        return {}
    if isinstance(spec, Mapping) and not isinstance(spec.get("name"), str):
        return {str(channel): make_component("likelihood", value) for channel, value in spec.items()}
    return {OTHER_CHANNELS: make_component("likelihood", spec)}


def is_plain_gaussian(likelihood: Likelihood) -> bool:
    """Return whether `likelihood` is the uncensored Gaussian one, which every trainer fits."""
    return bool(likelihood == make_component("likelihood", "hdsr:gaussian"))


def get_declared_likelihoods(request: LikelihoodRequest, channels: Sequence[str]) -> list[Likelihood | None]:
    """Return the likelihood that `request` declares for each of `channels`. Raise OptionError for an unknown name."""
    for name in request.keys() - {OTHER_CHANNELS, *channels}:
        raise OptionError(f"`likelihood` names {name!r}, which is not a channel.", fix=suggest_name(name, channels))
    return [request.get(name, request.get(OTHER_CHANNELS)) for name in channels]


def validate_support(likelihood: Likelihood, values: FloatArray, channel: str) -> None:
    """Raise DataError if one of the `values` of `channel` is outside the support of its declared `likelihood`."""
    support = likelihood.support
    is_outside = support.excludes(values)
    if is_outside.any():
        raise DataError(
            f"The value {values[is_outside][0]:g} is outside the support of the declared likelihood "
            f"{type(likelihood).__name__}, which is {support.describe()}.",
            where=f"channel {channel!r}",
            fix="correct the value, mark it as missing, or declare another likelihood.",
        )


@attrs.frozen(eq=False)
class ChannelLikelihoods:
    """One adapted likelihood per channel. Its methods are those of `Likelihood`, on arrays (..., channels).

    `parameters` are (..., channels, parameter_count), padded with zeros. A value of NaN has no site and a
    log-probability of 0. A value outside the support counts as the nearest one inside, or as missing if the
    support is the positive numbers, which have no smallest. Equal likelihoods are evaluated in one call.

    Attributes:
        noise_factors: (..., channels), which `Likelihood.scale_noise` applies to all `parameters`; or None.
    """

    likelihoods: tuple[Likelihood, ...]
    noise_factors: FloatArray | None = None

    @classmethod
    def from_samples(
        cls,
        samples: FloatArray,
        channels: Sequence[str],
        supports: Sequence[Support],
        request: LikelihoodRequest,
        candidate_index: int = 0,
    ) -> ChannelLikelihoods:
        """Return the declared likelihood of each channel, or else a candidate for its support, adapted to `samples`.

        Args:
            samples: (samples, channels), NaN where not observed.
            candidate_index: The index in `CANDIDATE_LIKELIHOODS`, or the last one that a support has.

        Raises:
            DataError: If a value is outside the support of a declared likelihood.
        """
        defaults = {
            kind: make_component("likelihood", f"hdsr:{names[min(candidate_index, len(names) - 1)]}")
            for kind, names in CANDIDATE_LIKELIHOODS.items()
        }
        likelihoods = []
        declared_likelihoods = get_declared_likelihoods(request, channels)
        for name, column, support, declared in zip(channels, samples.T, supports, declared_likelihoods, strict=True):
            values = column[np.isfinite(column)].astype(float)
            likelihoods.append((declared or defaults[support.kind]).adapt(support, values))
            if declared:
                validate_support(likelihoods[-1], values, name)
        return cls(tuple(likelihoods))

    @classmethod
    def from_record(cls, record: Sequence[Any]) -> ChannelLikelihoods:
        """Return the likelihoods of a result of `to_record`."""
        return cls(tuple(deserialize_component("likelihood", entry) for entry in record))

    def to_record(self) -> list[dict[str, Any]]:
        """Return the likelihoods as JSON-compatible data."""
        records = {likelihood: serialize_component(likelihood) for likelihood in set(self.likelihoods)}
        return [records[likelihood] for likelihood in self.likelihoods]

    @cached_property
    def parameter_count(self) -> int:
        return max((likelihood.parameter_count for likelihood in self.likelihoods), default=0)

    def select(self, channel_indices: Sequence[int] | np.ndarray) -> ChannelLikelihoods:
        """Return the likelihoods of the channels at `channel_indices`."""
        return ChannelLikelihoods(tuple(self.likelihoods[index] for index in channel_indices))

    def initialize(self, samples: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the locations, (channels,), scales and parameters from which a fit to `samples` starts."""
        locations, scales = np.zeros(len(self.likelihoods)), np.ones(len(self.likelihoods))
        parameters = np.zeros((len(self.likelihoods), self.parameter_count))
        for index, (likelihood, column) in enumerate(zip(self.likelihoods, samples.T, strict=True)):
            values = likelihood.support.project(column[np.isfinite(column)].astype(float))
            if len(values):
                locations[index], scales[index], own = likelihood.initialize(values)
                parameters[index, : len(own)] = own
        return locations, scales, parameters

    def apply_link(self, values: FloatArray, parameters: FloatArray) -> FloatArray:
        (result,) = self._evaluate(lambda likelihood, *a: [likelihood.apply_link(*a)], values, (), parameters, np.nan)
        return result

    def compute_log_probability(self, values: FloatArray, predictor: FloatArray, parameters: FloatArray) -> FloatArray:
        return self._evaluate(
            lambda likelihood, *a: [likelihood.compute_log_probability(*a)], values, (predictor,), parameters
        )[0]

    def compute_expected_log_probability(
        self, values: FloatArray, mean: FloatArray, variance: FloatArray, parameters: FloatArray
    ) -> FloatArray:
        return self._evaluate(
            lambda likelihood, *a: [likelihood.compute_expected_log_probability(*a)],
            values,
            (mean, variance),
            parameters,
        )[0]

    def compute_sites(
        self, values: FloatArray, mean: FloatArray, variance: FloatArray, parameters: FloatArray
    ) -> Sites:
        return Sites(
            *self._evaluate(lambda likelihood, *a: likelihood.compute_sites(*a), values, (mean, variance), parameters)
        )

    def compute_predictive(
        self, values: FloatArray, mean: FloatArray, variance: FloatArray, parameters: FloatArray
    ) -> Predictive:
        log_probability, *posterior = self._evaluate(
            lambda likelihood, *a: likelihood.compute_predictive(*a), values, (mean, variance), parameters
        )
        is_missing = np.isnan(values)
        return Predictive(
            log_probability, *(np.where(is_missing, *pair) for pair in zip((mean, variance), posterior, strict=True))
        )

    def compute_moments(self, predictor: FloatArray, parameters: FloatArray) -> tuple[FloatArray, FloatArray]:
        mean, variance = self._evaluate(
            lambda likelihood, *a: likelihood.compute_moments(*a), None, (predictor,), parameters
        )
        return mean, variance

    def compute_expected_value(self, mean: FloatArray, variance: FloatArray, parameters: FloatArray) -> FloatArray:
        return self._evaluate(
            lambda likelihood, *a: [likelihood.compute_expected_value(*a)], None, (mean, variance), parameters
        )[0]

    def sample(self, predictor: FloatArray, parameters: FloatArray, rng: np.random.Generator) -> FloatArray:
        return self._evaluate(
            lambda likelihood, x, own: [likelihood.sample(x, own, rng)], None, (predictor,), parameters
        )[0]

    def update_parameters(
        self, values: FloatArray, mean: FloatArray, variance: FloatArray, parameters: FloatArray
    ) -> FloatArray:
        """Return improved `parameters`, (channels, parameter_count). The other arguments are (samples, channels)."""
        updated = parameters.copy()
        for likelihood, columns, own in self._iterate_groups(parameters):
            if likelihood.parameter_count:
                filled, is_missing = _fill_missing(likelihood, values[:, columns])
                updated[columns, : likelihood.parameter_count] = likelihood.update_parameters(
                    filled, mean[:, columns], variance[:, columns], own, 1.0 - is_missing
                )
        return updated

    def maximise_predictive(
        self, values: FloatArray, mean: FloatArray, variance: FloatArray, parameters: FloatArray
    ) -> FloatArray:
        """Return `update_parameters` for a `mean` and a `variance` that do not depend on their own value."""
        updated = parameters.copy()
        for likelihood, columns in self._columns_by_likelihood.items():
            if count := likelihood.parameter_count:
                factors = None if self.noise_factors is None else self.noise_factors[..., columns]
                group = ChannelLikelihoods((likelihood,) * len(parameters[columns]), factors)
                arguments = (array[:, columns] for array in (values, mean, variance))
                compute_terms = partial(group._compute_predictive_terms, *arguments)
                updated[columns, :count] = take_scoring_step(compute_terms, parameters[columns, :count])
        return updated

    def _compute_predictive_terms(self, *arguments: FloatArray) -> FloatArray:
        return self.compute_predictive(*arguments).log_probability

    @cached_property
    def _columns_by_likelihood(self) -> dict[Likelihood, slice | list[int]]:
        groups: dict[Likelihood, list[int]] = {}
        for index, likelihood in enumerate(self.likelihoods):
            groups.setdefault(likelihood, []).append(index)
        return {likelihood: slice(None) if len(groups) == 1 else columns for likelihood, columns in groups.items()}

    def _iterate_groups(self, parameters: FloatArray) -> Iterator[tuple[Likelihood, slice | list[int], FloatArray]]:
        """Yield each distinct likelihood, the index of its channels, and their parameters without padding."""
        for likelihood, columns in self._columns_by_likelihood.items():
            own = parameters[..., columns, : likelihood.parameter_count]
            if self.noise_factors is not None:
                own = likelihood.scale_noise(own, self.noise_factors[..., columns])
            yield likelihood, columns, own

    def _evaluate(
        self,
        function: Callable[..., Sequence[FloatArray]],
        values: FloatArray | None,
        arrays: tuple[FloatArray, ...],
        parameters: FloatArray,
        missing_result: float = 0.0,
    ) -> list[FloatArray]:
        """Return the results of `function(likelihood, values, *arrays, parameters)`, assembled over all channels."""
        shape = np.broadcast_shapes(*(array.shape for array in (*arrays, values) if array is not None))
        results: list[FloatArray] = []
        for likelihood, columns, own in self._iterate_groups(parameters):
            arguments = [np.broadcast_to(array, shape)[..., columns] for array in arrays]
            if values is None:
                parts = function(likelihood, *arguments, own)
            else:
                filled, is_missing = _fill_missing(likelihood, values[..., columns])
                parts = function(likelihood, filled, *arguments, own)
                if is_missing.any():
                    parts = [np.where(is_missing, missing_result, part) for part in parts]
            if isinstance(columns, slice):
                return list(parts)
            results = results or [np.empty(shape) for _ in parts]
            for result, part in zip(results, parts, strict=True):
                result[..., columns] = part
        return results


def _fill_missing(likelihood: Likelihood, values: FloatArray) -> tuple[FloatArray, np.ndarray]:
    """Return `values` on the support of `likelihood`, with an arbitrary value in place of NaN, and the mask of NaN."""
    support = likelihood.support
    is_missing = ~(values >= support.lower) if support.kind == "positive" else np.isnan(values)
    return support.project(np.where(is_missing, np.float64(1), values)), is_missing
