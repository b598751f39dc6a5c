"""Per-subject scores, their floors, and the summary over subjects. Compiled code is imported on first use."""

from __future__ import annotations  # otherwise `inspect.signature` evaluates names imported under TYPE_CHECKING

import math
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from hdsr_core.metrics.protocol import DIVERGED_SCORES, Protocol

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["Protocol", "compute_floor", "score_trajectory", "summarise_scores"]


def score_trajectory(true: ArrayLike, generated: ArrayLike, protocol: Protocol | None = None) -> dict[str, Any]:
    """Score one subject's generated series, truncated to the length of its true series.

    Args:
        true: (time, channels). NaN is a missing value.
        generated: (time, channels).
        protocol: By default `Protocol()`.

    Returns:
        `d_stsp` and `d_h`; `diverged`, which is True, with scores (20, 1), if `generated` overflows or leaves the true
        range by 100 times its width; and `note`, which gives the reason for a NaN score and is otherwise empty.
    """
    from hdsr_core.metrics import comparison

    return comparison.compare_generated_series(true, generated, protocol or Protocol())


def compute_floor(
    true: ArrayLike, second: ArrayLike | None = None, protocol: Protocol | None = None
) -> dict[str, float]:
    """Score the true system against itself, which gives the scores to expect of a perfect model.

    Args:
        true: (time, channels). NaN is a missing value.
        second: Another true trajectory, (time, channels). If None, the two halves of `true` are compared.
        protocol: By default `Protocol()`.

    Returns:
        `floor_d_stsp` and `floor_d_h`; NaN if `true` cannot be scored.
    """
    from hdsr_core.metrics import comparison

    return comparison.compare_true_series(true, second, protocol or Protocol())


def summarise_scores(frame: pd.DataFrame) -> dict[str, float]:
    """Aggregate per-subject scores over the subjects that have one.

    Args:
        frame: One row per subject, with columns d_stsp, d_h and diverged, and optionally floor_d_stsp and floor_d_h.

    Returns:
        The counts `subjects`, `scored` and `diverged`; and for each score its median (`d_h`), its 90th percentile
        (`d_h_p90`) and its median floor (`floor_d_h`, NaN without that column).
    """
    scored = frame[frame["d_stsp"].notna() | frame["d_h"].notna()]
    summary: dict[str, float] = {
        "subjects": len(frame),
        "scored": len(scored),
        "diverged": int(frame["diverged"].sum()),
    }
    for name in DIVERGED_SCORES:
        floor_name = f"floor_{name}"
        summary[name] = float(scored[name].quantile(0.5))
        summary[f"{name}_p90"] = float(scored[name].quantile(0.9))
        summary[floor_name] = float(scored[floor_name].quantile(0.5)) if floor_name in frame else math.nan
    return summary
