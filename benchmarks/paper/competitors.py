"""The default against CoDA and LEADS at the best settings of search.yaml, and against the preset "paper".

--search and --updates are the competitors' update counts during and after the search. The preset trains for --times the
seconds of the default fit; its time per update is estimated from fits of --probe and 4 x --probe updates.
"""

import argparse
from pathlib import Path
from typing import Any

import pandas as pd

import hdsr_core
from paper.harness import parse_arguments
from paper.specs import load_spec

PAPER_SIZES = {"lorenz63-grid": {"features": 6, "model.hidden": 150}, "lorenz96": {"features": 5, "model.hidden": 200}}
"""The model sizes of the paper's Table 5."""


def select_best_settings(search: hdsr_core.Sweep, update_count: int) -> dict[str, dict[str, Any]]:
    """Return each competitor's settings with the lowest D_stsp in `search`, with `update_count` updates."""
    best_rows = search.results.query("status == 'ok'").groupby("model")["d_stsp"].idxmin()
    best_settings = {str(name): search.model(row).config.to_settings() for name, row in best_rows.items()}
    return {
        name: settings | {"trainer": settings["trainer"] | {"updates": update_count}}
        for name, settings in best_settings.items()
    }


def score_settings(cohort: str, settings: dict[str, Any], args: argparse.Namespace) -> pd.Series:
    """Return the summary of a sweep with one cell. `--set` overrides `settings`, except for its trainer options."""
    overrides = load_spec("table1", args.set)["fixed"]
    trainer = overrides.pop("trainer", {})
    trainer |= {name: value for name, value in settings.get("trainer", {}).items() if value is not None}
    spec = {"data": {"simulate": cohort}, "seeds": args.seeds, "fixed": settings | overrides | {"trainer": trainer}}
    return hdsr_core.sweep(spec, args.out / "competitors").summary.iloc[0]


def build_preset_for_budget(budget_seconds: float, cohort: str, args: argparse.Namespace) -> dict[str, Any]:
    """Return the preset "paper" with the update count that takes `budget_seconds`, estimated from two short fits."""

    def build_settings(update_count: int) -> dict[str, Any]:
        return {"preset": "paper", **PAPER_SIZES[cohort], "trainer": {"updates": update_count}}

    short_seconds = score_settings(cohort, build_settings(args.probe), args)["seconds"]
    long_seconds = score_settings(cohort, build_settings(4 * args.probe), args)["seconds"]
    extra_seconds = long_seconds - short_seconds if long_seconds > short_seconds else long_seconds
    seconds_per_update = extra_seconds / (3 * args.probe)
    return build_settings(max(1, round(budget_seconds / seconds_per_update)))


def main() -> None:
    args = parse_arguments(
        __doc__, only=list(PAPER_SIZES), search=400, updates=2000, times=10.0, probe=200, out=Path("../build/paper")
    )
    for cohort in args.only:
        spec = load_spec("search", args.set) | {"data": {"simulate": cohort}}
        spec["fixed"]["trainer"]["updates"] = args.search
        search = hdsr_core.sweep(spec, args.out / cohort)
        print(search, flush=True)
        rows = {"default": score_settings(cohort, {}, args)}
        preset = build_preset_for_budget(args.times * rows["default"]["seconds"], cohort, args)
        competitors = {f"paper preset, {preset['trainer']['updates']:,} updates": preset}
        competitors |= select_best_settings(search, args.updates)
        rows |= {name: score_settings(cohort, settings, args) for name, settings in competitors.items()}
        columns = ["d_stsp", "d_stsp_mad", "floor_d_stsp", "d_h", "floor_d_h", "diverged", "failed", "seconds"]
        table = pd.DataFrame(rows).T[columns].astype(float)
        table["default / this"] = table.loc["default", "d_stsp"] / table["d_stsp"]
        print(f"{cohort} [target: default / this <= 0.5]", table.to_string(float_format="{:.3g}".format), sep="\n")


if __name__ == "__main__":
    main()
