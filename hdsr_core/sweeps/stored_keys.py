"""The keys of the JSON files in a sweep directory of format 1.

Later releases must open these files, so a key here is never renamed. No key or column is derived from the name of an
attribute or parameter: the columns of the tables are string literals in `results` and `summary`.
"""

from typing import Any, Literal, TypedDict

FORMAT_VERSION = 1

FailureStatus = Literal["failed", "killed"]


class Manifest(TypedDict, total=False):
    """The content of sweep.json. It holds only "format" until the tables are complete."""

    format: int
    state: str  # digest of the spec and the runs that the tables show
    axes: list[str]
    versions: dict[str, str]
    spec: dict[str, Any]


class RunRecord(TypedDict, total=False):
    """The content of runs/RUN.json."""

    # Every run
    status: Literal["ok"] | FailureStatus
    asked: dict[str, Any]  # the requested arguments of `build`
    data: dict[str, Any]  # the data options of the spec
    seed: int
    device: str
    parts: dict[str, str]  # qualified component names by kind
    versions: dict[str, str]

    # Successful runs
    scores: dict[str, float]  # cohort-level scores
    subjects: dict[str, list[Any]]  # the columns of the per-subject scores
    parameters: dict[str, int]  # `Estimator.parameter_counts`
    seconds: float
    resumed: bool
    settings: dict[str, Any]  # the resolved arguments of `build`

    # Failed and killed runs
    reason: str
    traceback: str  # only for an exception other than `HDSRError`
