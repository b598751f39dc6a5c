"""Normalization, lookup and sorting of column names, and the patterns that map a name to a role."""

import re
import shlex
from collections.abc import Iterable

from hdsr_core.errors import DataError
from hdsr_core.utils.formatting import format_names, suggest_name

# Every role pattern must match the whole normalized name: see `matches_pattern`.
_ID_SUFFIX = r"( ?(id|no|nr|num|number|code|name|var|idx|index))?"
_UNIT_SUFFIX = r"( (in )?(s|secs?|seconds?|ms|us|mins?|minutes?|h|hours?|d|days?|utc|local))?"

EXPLICIT_SUBJECT_PATTERN = (
    rf"(subjects?|subj|sub|participant|patient|person|respondent|individual|ppn?){_ID_SUFFIX}|[psu]id|usubjid"
)
_GENERIC_SUBJECT_PATTERN = rf"ids?|(animal|mouse|rat|client|user){_ID_SUFFIX}"
_OTHER_ID_PATTERN = r"(?!(row|record|trial|session|run|block|beep|day|sample) id).+ id"
SUBJECT_PATTERNS = (EXPLICIT_SUBJECT_PATTERN, _GENERIC_SUBJECT_PATTERN, _OTHER_ID_PATTERN)
"""In order of priority: the first pattern that matches any column decides."""
KNOWN_SUBJECT_PATTERN = f"{EXPLICIT_SUBJECT_PATTERN}|{_GENERIC_SUBJECT_PATTERN}"
ANY_SUBJECT_PATTERN = "|".join(SUBJECT_PATTERNS)

TIME_PATTERN = rf"times?{_UNIT_SUFFIX}"
TIMESTAMP_PATTERN = rf"(time ?(stamps?|point|step|index)|date ?time){_UNIT_SUFFIX}"
LETTER_T_PATTERN = rf"t{_UNIT_SUFFIX}"
TIME_PATTERNS = (TIME_PATTERN, TIMESTAMP_PATTERN, LETTER_T_PATTERN)
"""In order of priority, like `SUBJECT_PATTERNS`."""
ANY_TIME_PATTERN = "|".join(TIME_PATTERNS)

DAY_PATTERN = rf"(study ?)?day{_ID_SUFFIX}|date"
BEEP_PATTERN = rf"(beep|prompt|ping|occasion){_ID_SUFFIX}"
COUNTER_PATTERN = (
    rf"{DAY_PATTERN}|{BEEP_PATTERN}"
    rf"|(week|month|year|hour|minute|second|sec|ms|step|sample|frame|tr|wave|visit){_ID_SUFFIX}"
)
TRIAL_PATTERN = rf"(trial|session|run|epoch|segment){_ID_SUFFIX}"
PERIOD_PATTERN = rf"(.+ )?(period|phase|block|burst){_ID_SUFFIX}"
ROW_NUMBER_PATTERN = rf"(row|record|obs|observation|index){_ID_SUFFIX}|unnamed( \d+)?"
DESIGN_PATTERN = (
    rf"{COUNTER_PATTERN}|{TRIAL_PATTERN}|{PERIOD_PATTERN}|{ROW_NUMBER_PATTERN}"
    r"|week ?(day|end)|day of (the )?week|group|cond(ition)?|arm|site"
    r"|.+ complete|(record|row) type"
    r"|(time ?zone|tz|utc) ?offset|(.+ )?(serial|seq|sequence|packet)( ?(id|no|nr|num|number|counter))?"
)
RECORD_ID_PATTERN = r"record( ?id)?"  # a row number, unless it repeats: then it is a subject's id
GROUP_PATTERN = (
    r"(.+ )?(group|cond|condition|arm|site|cohort|sex|gender|diagnosis|treatment|class|label|category|type|genotype"
    r"|species|strain)"
)
PERSONAL_PATTERN = (
    r"((user|nick|vor|nach|patient|participant|subject) ?)?name|(.+ )?(first|last|sur|family|given|full) ?name|initials"
    r"|date of birth|birth ?(date|day)|dob"
    r"|(.+ )?(e ?mail|address|(tele)?phone( ?(no|nr|number))?)"
)
LAGGED_PATTERN = r".+ (lag(ged)? ?\d*|lead ?\d+)|lag(ged)? ?\d* .+"

_DIGITS = re.compile(r"\d+")


class MissingColumnError(DataError):
    """The data have no column or variable called `name`."""

    name: str


def normalize_name(name: object) -> str:
    """Return `name` as lower-case words: "SubjectID", " subject_id" and "Subject ID" all give "subject id"."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z]{2}|ID)", " ", str(name))
    return " ".join(re.findall(r"[^\W_]+", spaced.casefold()))


def matches_pattern(pattern: str, name: object) -> bool:
    """Return True if the regular expression `pattern` matches the whole of `normalize_name(name)`."""
    return re.fullmatch(pattern, normalize_name(name)) is not None


def find_person_columns(names: Iterable[str]) -> list[str]:
    """Return the `names` that match the first, and most specific, of `SUBJECT_PATTERNS` that any matches."""
    names = list(names)
    return next(filter(None, (filter_names(pattern, names) for pattern in SUBJECT_PATTERNS)), [])


def filter_names(pattern: str, names: Iterable[str]) -> list[str]:
    """Return the `names` that match `pattern`, in their order."""
    return [name for name in names if matches_pattern(pattern, name)]


def find_name(name: str, names: Iterable[str], kind: str = "column") -> str:
    """Look up a name that the user typed.

    Args:
        name: The requested name.
        names: The available names.
        kind: The noun for the error message, such as "column" or "sheet".

    Returns:
        The exact match, or else the only entry of `names` that differs from `name` just in case and punctuation.

    Raises:
        MissingColumnError: If there is neither.
    """
    names = list(names)
    if name in names:
        return name
    matches = [other for other in names if normalize_name(other) == normalize_name(name)]
    if len(matches) == 1:
        return matches[0]
    error = MissingColumnError(
        f"There is no {kind} {name!r} among {format_names(names)}.", fix=suggest_name(name, names)
    )
    error.name = name
    raise error


def get_natural_sort_key(name: str) -> tuple[str, str]:
    """Return a sort key that compares runs of digits as numbers, so that "s2" precedes "s10"."""
    return _DIGITS.sub(_prefix_digit_count, name.casefold()), name


def _prefix_digit_count(number: re.Match[str]) -> str:
    """Return the digits of `number` after their count, so that string order equals numeric order."""
    digits = number[0].lstrip("0")
    return f"\0{len(digits):09}{digits}"


def format_flag(name: str, values: Iterable[str]) -> str:
    """Return the command-line flag `--name` with `values` joined by commas and quoted for a shell."""
    return f"--{name} {shlex.quote(','.join(values))}"
