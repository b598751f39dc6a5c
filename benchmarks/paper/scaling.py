"""Fig. 14: the time to a median D_stsp of 1, and to generate, as a fixed sample count is split among more subjects.

The learning-rate schedule depends on the number of updates, so each update count in --ladder is a separate fit.
"""

import math
import time
from functools import partial

import numpy as np
from common import BenchmarkRun, Metrics

import hdsr_core
from paper.harness import parse_arguments, run_experiment


def measure_scaling(
    run: BenchmarkRun, subject_counts: list[int], update_counts: list[int], sample_count: int
) -> dict[str, Metrics]:
    """Return, for each subject count, the cost of the first fit with D_stsp <= 1; infinity if there is none."""
    rows = {}
    warmup_data = hdsr_core.simulate("lorenz63", steps=100).train
    run.fit_model(warmup_data, trainer={"updates": 1}).generate(2)  # loads the kernels
    for count in subject_counts:
        rho = np.linspace(28, 82, count).tolist()
        data = hdsr_core.simulate("lorenz63", seed=run.seed, steps=sample_count // count, parameters={"rho": rho})
        for updates in update_counts:
            model = run.fit_model(data.train, trainer={"dynamics": "deterministic", "updates": updates})
            scores = model.evaluate(data.test, second=data.second)[["d_stsp", "floor_d_stsp"]].median()
            if scores["d_stsp"] <= 1:
                break
        start_time = time.process_time()
        model.generate(10_000, noise=False)
        generate_seconds = time.process_time() - start_time
        fit_cost = {"updates": updates, "fit seconds": run.fit_seconds[-1]}
        fit_cost = fit_cost if scores["d_stsp"] <= 1 else dict.fromkeys(fit_cost, math.inf)
        rows[f"{count} subjects"] = fit_cost | scores.to_dict() | {"seconds for 10,000 steps": generate_seconds}
    return rows


if __name__ == "__main__":
    args = parse_arguments(__doc__, subjects=[1, 2, 5, 10], ladder=[50, 100, 200, 400, 800, 1600, 3200], samples=20_000)
    title = "The first fit with D_stsp <= 1 [paper: quicker with more subjects; generating is linear in them]"
    run_experiment(
        title,
        partial(measure_scaling, subject_counts=args.subjects, update_counts=args.ladder, sample_count=args.samples),
        args,
    )
