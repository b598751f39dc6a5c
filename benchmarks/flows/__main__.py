"""The default on 27 chaotic flows, beside pysindy's weak form. It needs `dysts`, and `pysindy` for --peer.

A flow is solved if its median D_stsp is within 0.1 of the floor. The valid time is the median number of periods until
a run from the true state is off by an RMS of 0.4 standard deviations.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

import hdsr_core
from flows.cohorts import FLOW_NAMES, STEPS_PER_PERIOD, FlowCohort, simulate_flow_cohort
from hdsr_core.metrics.scores import Protocol, compute_floor, score_trajectory
from hdsr_core.options.parsing import parse_settings


def load_cohort(name: str, cache_directory: Path | None) -> FlowCohort:
    """Return the cohort of seed 0, from `cache_directory` if it is there."""
    path = None if cache_directory is None else cache_directory / f"{name}.npz"
    if path is not None and path.exists():
        return FlowCohort(**np.load(path))
    cohort = simulate_flow_cohort(name, 0)
    if path is not None:
        np.savez(path, **cohort._asdict())
    return cohort


def compute_divergence(test: np.ndarray, runs: np.ndarray) -> float:
    """Return the median D_stsp of `runs`; both arguments are (subjects, time, channels)."""
    return float(np.nanmedian([score_trajectory(*pair, Protocol())["d_stsp"] for pair in zip(test, runs, strict=True)]))


def compute_valid_time(test: np.ndarray, runs: np.ndarray) -> float:
    """Return the median valid time of `runs`, in periods."""
    is_off = ~(np.sqrt((((runs - test) / test.std(1, keepdims=True)) ** 2).mean(2)) <= 0.4)
    return float(np.median(np.where(is_off.any(1), is_off.argmax(1), is_off.shape[1])) / STEPS_PER_PERIOD)


def measure_hdsr(cohort: FlowCohort, settings: dict) -> dict:
    """Return the scores of `build(**settings)`, and the CPU time of its fit on one thread."""
    start_time = time.process_time()
    model = hdsr_core.build(**settings).fit(cohort.train, device="cpu", threads=1, progress=False)
    seconds = time.process_time() - start_time
    runs = np.asarray(model.generate(cohort.test.shape[1], start=cohort.test[:, 0], noise=False))
    return {
        "d_stsp": compute_divergence(cohort.test, runs),
        "valid_time": compute_valid_time(cohort.test, runs),
        "seconds": seconds,
        "model": model.settings["model"]["name"],
    }


def measure_peer(cohort: FlowCohort) -> dict:
    """Return the scores of pysindy's weak form at the degree and threshold whose runs best match the true attractor."""
    from flows.weak_sindy import iterate_sindy_runs

    scored = ((compute_divergence(cohort.test, runs), runs) for runs in iterate_sindy_runs(cohort))
    divergence, runs = min(scored, key=lambda pair: pair[0])
    return {"d_stsp": divergence, "valid_time": compute_valid_time(cohort.test, runs)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=FLOW_NAMES, default=FLOW_NAMES)
    parser.add_argument("--cache", type=Path, help="an existing directory in which to keep the simulated cohorts")
    parser.add_argument("--peer", action="store_true", help="score pysindy in place of hdsr")
    parser.add_argument("--set", nargs="+", default=[], metavar="OPTION=VALUE", help="as for `hdsr fit`")
    args = parser.parse_args()
    settings = parse_settings(args.set)
    if not args.peer:  # compile or load the kernels before anything is timed
        hdsr_core.build(**settings).fit(hdsr_core.simulate("lorenz63", subjects=2, steps=300).train, progress=False)
    records = []
    for name in args.only:
        cohort = load_cohort(name, args.cache)
        floors = [compute_floor(*pair, Protocol()) for pair in zip(cohort.test, cohort.second, strict=True)]
        record = {"floor": pd.DataFrame(floors)["floor_d_stsp"].median()}
        record |= measure_peer(cohort) if args.peer else measure_hdsr(cohort, settings)
        records.append(record)
        print(
            name,
            *(f"{key} {value:.3g}" if isinstance(value, float) else value for key, value in record.items()),
            sep=", ",
            flush=True,
        )
    frame = pd.DataFrame(records)
    print(f"solved: {(frame['d_stsp'] < frame['floor'] + 0.1).sum()} of {len(frame)}")
    print("medians:", frame.median(numeric_only=True).round(3).to_dict())


if __name__ == "__main__":
    main()
