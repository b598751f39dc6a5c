"""Name lists, plurals and spelling suggestions for messages."""

import difflib
from collections.abc import Iterable


def format_names(names: Iterable[object], max_count: int = 12) -> str:
    """Return the first `max_count` of `names`, quoted and comma-separated, and the count of any others."""
    return join_names([repr(str(name)) for name in names], max_count)


def join_names(names: list[str], max_count: int) -> str:
    """Return the first `max_count` of `names`, as they are and comma-separated, and the count of any others."""
    remainder = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + remainder


def format_count(count: int, noun: str) -> str:
    """Return `count` with the singular or plural of `noun`, such as "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def suggest_name(name: object, choices: Iterable[str], max_count: int = 12) -> str:
    """Return the `fix` text for an unknown `name`: its closest match in `choices`, or else the first `max_count`."""
    choices = list(choices)
    if matches := difflib.get_close_matches(str(name), choices, n=1):
        return f"did you mean {matches[0]!r}?"
    listing = ", ".join(map(repr, choices[:max_count])) + (", ..." if len(choices) > max_count else "")
    return f"choose from {listing}." if choices else "leave it out."
