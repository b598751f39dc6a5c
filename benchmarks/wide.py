"""Default fits of wide data and of very many subjects: CPU time in grid fits, peak memory and accuracy.

A grid fit is a warm fit of "shplrnn" to `lorenz63-grid`, which is timed in the same run.
"""

import argparse
import time
from typing import Any

import numpy as np
from common import compute_r2
from support.cohorts import make_factor_cohort, make_lorenz_cohort
from support.timing import get_peak_memory, reset_peak_memory

import hdsr_core

SUBJECT_COUNT = 8
STEP_COUNT = 200


def time_fit(data: hdsr_core.Cohort, **settings: Any) -> tuple[hdsr_core.Estimator, float]:
    """Return `build(**settings)` fitted to `data` on one thread, and its CPU seconds."""
    reset_peak_memory()
    start_time = time.process_time()
    model = hdsr_core.build(**settings).fit(data, device="cpu", threads=1, progress=False)
    return model, time.process_time() - start_time


def format_cost(seconds: float, grid_seconds: float) -> str:
    return f"{seconds:.1f} CPU s, {seconds / grid_seconds:.2f} grid fits, peak {get_peak_memory():.2f} GiB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--channels", nargs="*", type=int, default=[300, 3000], help="of 8 subjects of 200 steps")
    parser.add_argument("--subjects", nargs="*", type=int, default=[], help="Lorenz subjects of 200 steps")
    args = parser.parse_args()
    small_data = make_lorenz_cohort(10, STEP_COUNT)
    time_fit(small_data, model="shplrnn", trainer={"updates": 20})  # these fits load the kernels
    if args.channels:
        time_fit(make_factor_cohort(2, 60, 130), trainer={"updates": 10})
    if args.subjects:
        time_fit(small_data)
    grid_seconds = time_fit(hdsr_core.simulate("lorenz63-grid").train, model="shplrnn")[1]
    print(f"The grid fit: {grid_seconds:.1f} CPU s", flush=True)
    for count in args.channels:
        model, seconds = time_fit(make_factor_cohort(SUBJECT_COUNT, STEP_COUNT, count))
        errors = f"MSE {model.check.error:.4f} against the baseline's {model.check.baseline_error:.4f}"
        print(f"{count:,} channels: {format_cost(seconds, grid_seconds)}, {errors}", flush=True)
    for count in args.subjects:
        data = make_lorenz_cohort(count, STEP_COUNT)
        model, seconds = time_fit(data)
        cost = format_cost(seconds, grid_seconds)
        r2 = compute_r2(np.asarray(model.features), data.labels["rho"], folds=5)
        print(f"{count:,} subjects: {cost}, R² with rho {r2:.5f}", flush=True)


if __name__ == "__main__":
    main()
