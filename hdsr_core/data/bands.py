"""The cohorts that accompany a prediction: the limits of its interval, and its median."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import attrs

from hdsr_core.utils.array_types import FloatArray

if TYPE_CHECKING:
    from hdsr_core.data.cohort import Cohort

BAND_FIELDS = ("lower", "upper", "median")

NO_BANDS: dict[str, Any] = dict.fromkeys(BAND_FIELDS)
"""The keyword arguments of `attrs.evolve` that remove the bands."""


def attach_bands(cohort: Cohort, band_values: Mapping[str, FloatArray]) -> Cohort:
    """Return `cohort` with a band for each field name in `band_values`, whose arrays are (samples, channels)."""
    bands: dict[str, Any] = {name: attrs.evolve(cohort, values=values) for name, values in band_values.items()}
    return attrs.evolve(cohort, **bands)


def get_bands(cohort: Cohort) -> dict[str, Cohort]:
    """Return the bands that `cohort` has, by field name, in the order of `BAND_FIELDS`."""
    return {name: band for name in BAND_FIELDS if (band := getattr(cohort, name)) is not None}


def transform_bands(cohort: Cohort, function: Callable[[Cohort], Cohort | None]) -> dict[str, Any]:
    """Return `function` of each band that `cohort` has, as keyword arguments of `attrs.evolve`."""
    return {name: function(band) for name, band in get_bands(cohort).items()}
