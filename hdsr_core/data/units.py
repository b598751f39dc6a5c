"""Conversion between physical units that differ only in their SI prefix."""

import re
import unicodedata
from collections.abc import Iterable
from typing import TYPE_CHECKING

import attrs
import numpy as np

from hdsr_core.errors import DataError

if TYPE_CHECKING:
    from hdsr_core.data.cohort import Cohort

_PREFIX_EXPONENTS = {"": 0, "k": 3, "c": -2, "m": -3, "u": -6, "n": -9, "p": -12, "f": -15}
_SYMBOLS = {
    **{"kilo": "k", "centi": "c", "milli": "m", "micro": "u", "nano": "n", "pico": "p", "femto": "f", "\u03bc": "u"},
    **{"volts?": "v", "amperes?": "a", "teslas?": "t", "met(er|re)s?": "m", "seconds?": "s"},
}
_PREFIXED_UNIT = re.compile(r"([kcmunpf]?)((?:v|a|t|s|m|g|l|n|pa|hz|ohm|bar|mol)(?:/.+)?)")


def _parse_unit(unit: str) -> tuple[int, str]:
    """Return the decimal exponent of the prefix of `unit`, and its base unit. Case is ignored: "MV" is millivolts."""
    text = unicodedata.normalize("NFKC", unit).casefold().replace(" ", "")
    for pattern, symbol in _SYMBOLS.items():
        text = re.sub(pattern, symbol, text)
    match = _PREFIXED_UNIT.fullmatch(text)
    return (_PREFIX_EXPONENTS[match[1]], match[2]) if match else (0, text)


def compute_unit_factor(name: str, source_unit: str, target_unit: str) -> float:
    """Return the factor that converts `source_unit` to `target_unit`, or 1 if either is blank.

    Raises:
        DataError: If the units differ in more than their prefix. `name` names the signal in the message.
    """
    source_exponent, source_base = _parse_unit(source_unit)
    target_exponent, target_base = _parse_unit(target_unit)
    if not source_base or not target_base:
        return 1.0
    if source_base != target_base:
        raise DataError(
            f"{name!r} is in {source_unit!r} in one recording and in {target_unit!r} in another.",
            fix="export the recordings in one unit, or name other --channels.",
        )
    return float(f"1e{source_exponent - target_exponent}")


def convert_units(cohort: Cohort, target_units: Iterable[tuple[str, str]]) -> Cohort:
    """Return `cohort` in `target_units`, which are pairs of a channel or input name and a unit, with notes.

    A column is converted only if both `target_units` and `cohort.schema.units` give its unit.
    """
    units = dict(cohort.schema.units)
    factors = {}
    notes = []
    for name, unit in target_units:
        if name not in units or name not in cohort.channels + cohort.input_names or units[name] == unit:
            continue
        factor = compute_unit_factor(name, units[name], unit)
        if factor != 1:
            factors[name] = factor
            notes.append(f"Converted signals from {units[name]} to {unit}.")
            units[name] = unit
    if not factors:
        return cohort
    return attrs.evolve(
        cohort,
        values=cohort.values * np.array([factors.get(name, 1) for name in cohort.channels], cohort.values.dtype),
        inputs=cohort.inputs * np.array([factors.get(name, 1) for name in cohort.input_names], cohort.inputs.dtype),
        schema=attrs.evolve(cohort.schema, units=tuple(units.items())),
        notes=dict.fromkeys((*cohort.notes, *notes)),
    )
