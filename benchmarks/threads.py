"""The wall time of whole fits by thread count. Run it on an idle machine."""

import argparse
import statistics
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from support.cohorts import COHORTS

import hdsr_core


class FitCase(NamedTuple):
    """A cohort, and the arguments of `build` with which it is fitted."""

    create_cohort: Callable[[], hdsr_core.Cohort]
    settings: dict[str, Any]


def simulate_cohort(name: str) -> hdsr_core.Cohort:
    return hdsr_core.simulate(name).train


CASES = {
    "shplrnn": FitCase(partial(simulate_cohort, "lorenz63-grid"), {"model": "shplrnn"}),
    "field": FitCase(partial(simulate_cohort, "lorenz63-grid"), {"model": "vector-field"}),
    "lstm": FitCase(partial(simulate_cohort, "lorenz63-grid"), {"model": "lstm"}),
    "shplrnn-lorenz96": FitCase(partial(simulate_cohort, "lorenz96"), {"model": "shplrnn"}),
    "field-lorenz96": FitCase(partial(simulate_cohort, "lorenz96"), {"model": "vector-field"}),
    "field-lorenz63": FitCase(partial(simulate_cohort, "lorenz63"), {"model": "vector-field"}),
    "lstm-gappy": FitCase(COHORTS["gappy"], {"model": "lstm"}),
    "var-gappy": FitCase(COHORTS["gappy"], {"model": "var"}),
}


def time_fit(data: hdsr_core.Cohort, settings: dict[str, Any], thread_count: int) -> float:
    """Return the seconds of one fit on the CPU."""
    fit = partial(hdsr_core.build(**settings).fit, data, device="cpu", threads=thread_count, progress=False)
    return timeit.timeit(fit, "gc.enable()", number=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(CASES), default=["shplrnn", "field", "lstm"])
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--repeats", type=int, default=1)
    args = parser.parse_args()
    for name in args.only:
        create_cohort, settings = CASES[name]
        data = create_cohort()
        time_fit(data, settings | {"trainer": {"updates": 10}}, max(args.threads))  # loads the kernels
        rows = [[time_fit(data, settings, count) for count in args.threads] for _ in range(args.repeats)]
        medians = list(map(statistics.median, zip(*rows, strict=True)))
        results = (
            f"{count}: {seconds:.2f} s, {medians[0] / seconds:.2f} times"
            for count, seconds in zip(args.threads, medians, strict=True)
        )
        print(f"{name}, by thread count:", "; ".join(results), "[target 1.7 for 2]", flush=True)


if __name__ == "__main__":
    main()
