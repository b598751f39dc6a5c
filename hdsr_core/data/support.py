"""The support of a channel, which is the set of values that it can take, and its detection from samples."""

from collections import Counter
from collections.abc import Sequence

import attrs
import numpy as np
from numpy.typing import NDArray
from scipy import special

from hdsr_core.utils.array_types import FloatArray, IntArray

SUPPORT_KINDS = ("real", "binary", "rating", "count", "positive", "zero-inflated", "bounded")
MAX_LEVEL_COUNT = 11
"""The most levels of a detected rating scale."""

_MIN_SAMPLE_COUNT = 20  # fewer values are no evidence of a support
_MIN_TIE_COUNT = 5  # of the values at a bound
_MIN_POPULATION_SIZE = 8  # the channels from which counts are taken for a population of neurons


@attrs.frozen(kw_only=True)
class Support:
    """The values that a channel can take, in the data's units.

    Attributes:
        kind: One of `SUPPORT_KINDS`. "bounded" has a point mass at a bound, or declared bounds.
        lower: The inclusive minimum, which may be infinite; and `upper` the maximum.
        step: The spacing of the values of a discrete channel, from `lower`; 0 for a continuous one.
    """

    kind: str = attrs.field(default="real", validator=attrs.validators.in_(SUPPORT_KINDS))
    lower: float = -np.inf
    upper: float = np.inf
    step: float = 0.0

    def describe(self) -> str:
        """Return the kind, with the bounds unless the kind implies them."""
        if self.kind not in ("rating", "bounded"):
            return self.kind
        limits = {"from": self.lower, "to": self.upper}
        return " ".join([self.kind, *(f"{word} {limit:g}" for word, limit in limits.items() if np.isfinite(limit))])

    def project(self, values: FloatArray) -> FloatArray:
        """Return the nearest point of the support to each of `values`. NaN stays NaN."""
        if self.step:
            values = self.lower + self.step * np.round((values - self.lower) / self.step)
        return np.clip(values, self.lower, self.upper)

    def excludes(self, values: FloatArray) -> NDArray[np.bool_]:
        """Return a mask of the `values` that are outside the support by more than rounding. NaN is not outside."""
        return np.asarray(np.abs(self.project(values) - values) > 1e-3 * self.step + 1e-6 * np.abs(values))

    def widen(self, values: FloatArray) -> Support:
        """Return this support, enlarged to hold `values`. A scale gains levels, and an exceeded bound is removed."""
        outside = values[self.excludes(values)]
        if not len(outside):
            return self
        if self.kind in ("binary", "rating"):
            levels = self.lower + self.step * np.round((outside - self.lower) / self.step)
            scale = attrs.evolve(
                self, lower=float(levels.min(initial=self.lower)), upper=float(levels.max(initial=self.upper))
            )
            if not scale.excludes(outside).any():
                return attrs.evolve(scale, kind="rating")
        lower = self.lower if outside.min() >= self.lower else -np.inf
        upper = self.upper if outside.max() <= self.upper else np.inf
        return Support(kind="bounded" if np.isfinite([lower, upper]).any() else "real", lower=lower, upper=upper)


COUNT_SUPPORT = Support(kind="count", lower=0.0, step=1.0)
BINARY_SUPPORT = Support(kind="binary", lower=0.0, upper=1.0, step=1.0)


def detect_supports(samples: FloatArray, bounds: FloatArray | None = None) -> tuple[Support, ...]:
    """Return the support of each channel.

    Args:
        samples: (samples, channels), NaN where not observed.
        bounds: The declared bounds, (2, channels), infinite where there is none. They replace detected ones.
    """
    histograms = [np.unique(column[np.isfinite(column)].astype(float), return_counts=True) for column in samples.T]
    supports = [_detect_support(values, counts) for values, counts in histograms]
    supports = _pool_supports(supports, [values for values, _ in histograms])
    kind_counts = Counter(support.kind for support in supports)
    if kind_counts["real"] >= max(_MIN_POPULATION_SIZE, 4 * kind_counts["positive"]):  # they are positive by chance
        supports = [Support() if support.kind == "positive" else support for support in supports]
    if bounds is None:
        return tuple(supports)
    return tuple(_apply_bounds(support, *interval) for support, interval in zip(supports, bounds.T, strict=True))


def format_supports(supports: Sequence[Support], channels: Sequence[str], likelihood_names: Sequence[str] = ()) -> str:
    """Return one clause for each distinct support and likelihood, with the names of its first channels."""
    names_by_support: dict[str, list[str]] = {}
    for index, (support, name) in enumerate(zip(supports, channels, strict=True)):
        description = ", ".join([support.describe(), *likelihood_names[index : index + 1]])
        names_by_support.setdefault(description, []).append(name)
    return "; ".join(
        f"{description} ({', '.join(names) if len(names) <= 4 else f'{len(names)} channels'})"
        for description, names in names_by_support.items()
    )


def find_grid_step(values: FloatArray) -> float:
    """Return the spacing of the regular grid that holds the sorted, distinct `values`, or 0 if there is none."""
    if len(values) < 2:
        return 0.0
    step = np.diff(values).min()
    positions = (values - values[0]) / step
    if np.abs(positions - positions.round()).max() > 1e-3:
        return 0.0
    return float((values[-1] - values[0]) / positions[-1].round())


def _detect_support(values: FloatArray, counts: IntArray) -> Support:
    """Return the support of one channel, from its sorted, distinct `values` and their `counts`."""
    sample_count = counts.sum()
    if sample_count < _MIN_SAMPLE_COUNT or len(values) < 2:
        return Support()
    lower, upper = float(values[0]), float(values[-1])
    if len(values) == 2 and (lower, upper) == (0, 1):
        return BINARY_SUPPORT
    mean = float(np.average(values, weights=counts))
    variance = float(np.average((values - mean) ** 2, weights=counts))
    step = find_grid_step(values)
    is_natural = _are_natural_numbers(values)
    has_few_levels = step > 0 and (upper - lower) / step < MAX_LEVEL_COUNT - 0.5 and sample_count >= 4 * len(values)
    if has_few_levels and not (is_natural and lower == 0 and _has_count_tail(upper, counts, mean, variance)):
        return Support(kind="rating", lower=lower, upper=upper, step=step)
    has_lower_mass, has_upper_mass = _has_point_mass(counts), _has_point_mass(counts[::-1])
    if has_upper_mass:
        return Support(kind="bounded", lower=lower if has_lower_mass or lower == 0 else -np.inf, upper=upper)
    if is_natural and (lower == 0 or (not has_lower_mass and (lower == 1 or 0.5 < variance / mean < 3))):
        return COUNT_SUPPORT
    if has_lower_mass:
        return Support(kind="zero-inflated" if lower == 0 else "bounded", lower=lower)
    if lower >= 0 and mean < 2.33 * variance**0.5:  # a Gaussian would put over 1% of its mass below 0
        return Support(kind="positive", lower=0.0)
    return Support()


def _are_natural_numbers(values: FloatArray) -> bool:
    return bool((values >= 0).all() and (values == values.round()).all())


def _has_count_tail(upper: float, counts: IntArray, mean: float, variance: float) -> bool:
    """Return whether a count distribution of these moments explains that no value exceeds `upper`."""
    size = mean**2 / max(variance - mean, 1e-6 * mean)
    expected_count = counts.sum() * special.betaincc(size, upper + 1, size / (size + mean))  # a negative binomial tail
    return bool(counts[-1] < _MIN_TIE_COUNT or expected_count < 4)


def _has_point_mass(counts: IntArray) -> bool:
    """Return whether the first of the distinct values, which have `counts`, is far more frequent than the next."""
    return bool(counts[0] >= max(_MIN_TIE_COUNT, 0.005 * counts.sum(), 3 * np.median(counts[1:6])))


def _pool_supports(supports: list[Support], distinct_values: list[FloatArray]) -> list[Support]:
    """Return `supports` with each channel of natural numbers given the support that most such channels have.

    A rarely endorsed item of a questionnaire resembles a count, and a neuron with few spikes a binary channel.
    """
    indices = [index for index, values in enumerate(distinct_values) if len(values) and _are_natural_numbers(values)]
    if sum(supports[index].kind == "binary" for index in indices) >= _MIN_POPULATION_SIZE:  # the silent ones are too
        pairs = zip(supports, distinct_values, strict=True)
        supports = [BINARY_SUPPORT if values.tolist() == [0] else support for support, values in pairs]
    votes = Counter(supports[index] for index in indices if supports[index].kind not in ("binary", "real"))
    is_population = 2 * votes[COUNT_SUPPORT] > votes.total() and len(indices) >= _MIN_POPULATION_SIZE
    scales = [support for support, _ in votes.most_common() if np.isfinite(support.upper - support.lower)]
    if not is_population and not (scales and votes[scales[0]] >= max(2, votes.total() / 3)):
        return supports
    majority = COUNT_SUPPORT if is_population else scales[0]
    pooled = list(supports)
    for index in indices:
        values, kind = distinct_values[index], supports[index].kind
        if is_population:
            is_member = kind in ("positive", "real") or (values[0] == 0 and kind != "bounded")
        else:
            is_member = kind not in ("binary", "real") and majority.lower <= values[0] and values[-1] <= majority.upper
            is_member &= 2 * (values[-1] - values[0]) >= majority.upper - majority.lower
        if is_member:
            pooled[index] = majority
    return pooled


def _apply_bounds(support: Support, lower: float, upper: float) -> Support:
    """Return `support` with those of the declared bounds `lower` and `upper` that are finite."""
    if not (np.isfinite(lower) or np.isfinite(upper)):
        return support
    lower = float(lower if np.isfinite(lower) else support.lower)
    upper = float(upper if np.isfinite(upper) else support.upper)
    if (lower, upper) == (support.lower, support.upper):
        return support
    if support.step:
        positions = (np.array([lower, upper]) - support.lower) / support.step
        if np.isfinite(lower) and np.allclose(positions, positions.round()):
            kind = "rating" if positions[1] - positions[0] < MAX_LEVEL_COUNT - 0.5 else "bounded"
            return Support(kind=kind, lower=lower, upper=upper, step=support.step)
    return Support(kind="bounded", lower=lower, upper=upper)
