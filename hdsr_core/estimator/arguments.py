"""Handling of the arguments that several methods of `Estimator` share."""

import sys
from typing import Any

import numpy as np

from hdsr_core.data.cohort import Cohort
from hdsr_core.utils.validation import validate_integer


def print_reading_notes(*conversions: tuple[Any, Cohort | None]) -> None:
    """Print each distinct note of the (argument, resulting cohort) pairs in `conversions` to standard error.

    An argument that is a `Cohort` is skipped: its caller has read it and has the notes.
    """
    cohorts = [cohort for data, cohort in conversions if cohort is not None and not isinstance(data, Cohort)]
    for note in dict.fromkeys(note for cohort in cohorts for note in cohort.notes):
        print(note, file=sys.stderr)


def create_rng(seed: int) -> np.random.Generator:
    """Return a generator. Raise OptionError unless `seed` is a non-negative integer."""
    return np.random.default_rng(validate_integer("seed", seed, 0))
