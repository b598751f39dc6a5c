"""Range checks for numeric arguments."""

import numbers

from hdsr_core.errors import OptionError


def validate_integer(name: str, value: object, minimum: int, maximum: int = 2**63 - 2) -> int:
    """Return `value` as an int.

    Raises:
        OptionError: If `value` is a bool, or not an integer from `minimum` to `maximum`. The message calls it `name`.
    """
    if isinstance(value, numbers.Integral) and not isinstance(value, bool) and minimum <= int(value) <= maximum:
        return int(value)
    raise OptionError(f"{name} is {value!r}.", fix=f"give an integer from {minimum} to {maximum:,}.")


def validate_level(level: object, maximum: float | None = None) -> float:
    """Return the coverage probability `level` as a float.

    Raises:
        OptionError: If `level` is not a number between 0 and 1, or exceeds `maximum`.
    """
    if isinstance(level, numbers.Real) and 0 < float(level) < 1 and (maximum is None or float(level) <= maximum):
        return float(level)
    limit = "below 1" if maximum is None else f"up to {maximum}"
    raise OptionError(f"level is {level!r}.", fix=f"give a probability above 0 and {limit}, such as 0.9.")
