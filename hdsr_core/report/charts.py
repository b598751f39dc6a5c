"""Chart geometry, which the templates write as SVG. That takes milliseconds, where matplotlib takes seconds."""

import math
from typing import Self

import attrs
import numpy as np

from hdsr_core.utils.array_types import FloatArray


@attrs.frozen
class Axis:
    """A linear or logarithmic scale from `low` to `high`."""

    title: str
    low: float
    high: float
    is_logarithmic: bool = False

    @classmethod
    def from_values(cls, title: str, *arrays: FloatArray, margin: float = 0.05) -> Self:
        """Return a linear axis that covers the finite values of `arrays`, padded by `margin` times their range."""
        finite = np.concatenate([array[np.isfinite(array)] for array in arrays])
        low, high = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 0.0)
        padding = margin * (high - low) if high - low > 1e-9 * abs(high) else abs(high) / 10 or 1.0
        return cls(title, low - padding, high + padding)

    def normalize_values(self, values: FloatArray) -> FloatArray:
        """Return the positions of `values` on the axis, clipped to the interval from 0 to 1."""
        values = np.clip(np.asarray(values, float), self.low, self.high)
        if self.is_logarithmic:
            return np.asarray(np.log(values / self.low) / math.log(self.high / self.low))
        return np.asarray((values - self.low) / (self.high - self.low))

    def compute_ticks(self, max_count: int = 6) -> list[tuple[float, str]]:
        """Return up to `max_count` ticks at round values, as (position in percent, label)."""
        if self.is_logarithmic:
            exponents = np.arange(math.ceil(math.log10(self.low)), math.floor(math.log10(self.high)) + 1)
            values = 10.0 ** exponents[:: len(exponents) // (max_count + 1) + 1]
        else:
            magnitude = 10.0 ** math.floor(math.log10((self.high - self.low) / max_count))
            candidates = (self._list_multiples(magnitude * factor) for factor in (1, 2, 2.5, 5, 10, 20))
            values = next(candidate for candidate in candidates if len(candidate) <= max_count)
        ticks = zip(self.normalize_values(values), values, strict=True)
        return [(round(100 * position, 2), f"{value:,.10g}") for position, value in ticks]

    def _list_multiples(self, step: float) -> FloatArray:
        return np.arange(math.ceil(self.low / step), math.floor(self.high / step) + 1) * step


@attrs.frozen
class Chart:
    """Two axes and their lines. `paths` maps a CSS class to SVG path data in a view box of 1000 by 1000."""

    x: Axis
    y: Axis
    paths: dict[str, str] = attrs.field(factory=dict)

    @classmethod
    def from_curves(cls, x: Axis, y: Axis, **curves: tuple[FloatArray, FloatArray]) -> Self:
        """Return a chart of `curves`, which maps each CSS class to (x values, y values)."""
        paths = {
            css_class: _format_svg_path(x.normalize_values(x_values), 1 - y.normalize_values(y_values))
            for css_class, (x_values, y_values) in curves.items()
        }
        return cls(x, y, paths)

    def add_points(self, css_class: str, x_values: FloatArray, y_values: FloatArray) -> Self:
        """Return this chart with a point at each pair that has no NaN: a path of zero length, with round caps."""
        pixels = np.rint(1000 * np.array([self.x.normalize_values(x_values), 1 - self.y.normalize_values(y_values)]))
        path = "".join(f"M{x:.0f} {y:.0f}h0" for x, y in pixels.T if not np.isnan(x + y))
        return attrs.evolve(self, paths={**self.paths, css_class: path})


def _format_svg_path(x: FloatArray, y: FloatArray) -> str:
    """Return path data for coordinates from 0 to 1. The line breaks at NaN, and an isolated sample is a short dash."""
    padded = np.pad(~np.isnan(x + y), 1)
    is_observed = padded[1:-1]
    has_previous = padded[:-2]
    has_next = padded[2:]
    commands = np.where(has_previous, "L{} {}", np.where(has_next, "M{} {}", "M{} {}m-2 0h4"))[is_observed]
    x_pixels, y_pixels = (np.rint(1000 * values[is_observed]).astype(int).tolist() for values in (x, y))
    return "".join(map(str.format, commands.tolist(), x_pixels, y_pixels, strict=True))
