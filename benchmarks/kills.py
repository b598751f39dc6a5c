"""Sends SIGKILL to fits and saves at random times. Every file must load, and a resumed fit must equal a complete one.

Each child is forked from a process that has already run the job once, so that the signal interrupts the job and not the
imports. A checkpoint is written after every round, so that most killed fits can resume from one.
"""

import argparse
import multiprocessing
import signal
import tempfile
import timeit
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import hdsr_core
from hdsr_core.serialization import checkpoint, container

TARGETS = "no unreadable file, no different model"


def run_with_timeout(job: Callable[[], object], timeout_seconds: float) -> bool:
    """Run `job` in a child process, kill it after `timeout_seconds`, and return whether it was still running."""
    child = multiprocessing.get_context("fork").Process(target=job)
    child.start()
    child.join(timeout_seconds)
    child.kill()
    child.join()
    if child.exitcode not in (0, -signal.SIGKILL):
        raise RuntimeError(f"The job failed before the timeout, with exit code {child.exitcode}.")
    return child.exitcode == -signal.SIGKILL


def kill_fits(
    data: hdsr_core.Cohort, directory: Path, kill_count: int, update_count: int, rng: np.random.Generator
) -> Counter[str]:
    """Kill and resume `kill_count` fits, and return the count of each outcome."""

    def fit_and_save(run_directory: Path) -> None:
        # Fixed sizes and dynamics shorten the hyperparameter search.
        trainer = {"dynamics": "deterministic", "updates": update_count, "batch": 8}
        model = hdsr_core.build(model={"latent": 3, "hidden": 32}, trainer=trainer)
        model.fit(data, threads=1, checkpoint=run_directory / "checkpoint", progress=False, check=False)
        model.save(run_directory / "model")

    fit_and_save(directory / "uninterrupted")
    fit_seconds = timeit.timeit(lambda: run_with_timeout(partial(fit_and_save, directory / "timed"), 3600), number=1)
    expected = (directory / "uninterrupted/model").read_bytes()
    counts = Counter(dict.fromkeys(["kills", "resumed", "within a write", "unreadable", "different"], 0))
    while counts["kills"] < kill_count:
        run_directory = Path(tempfile.mkdtemp(dir=directory))
        if not run_with_timeout(partial(fit_and_save, run_directory), rng.uniform(0, fit_seconds)):
            continue
        counts.update({"kills": 1, "resumed": int((run_directory / "checkpoint").exists())})
        counts["within a write"] += any(path.name.startswith(".") for path in run_directory.iterdir())
        try:
            for kind in ("model", "checkpoint"):
                if (run_directory / kind).exists():
                    container.read_container(run_directory / kind, kind)
            fit_and_save(run_directory)
            counts["different"] += (run_directory / "model").read_bytes() != expected
        except hdsr_core.StorageError:
            counts["unreadable"] += 1
    return counts


def kill_saves(model: hdsr_core.Estimator, directory: Path, kill_count: int, rng: np.random.Generator) -> Counter[str]:
    """Kill `kill_count` loops that save two models to one path in turn, and return the count of each outcome.

    After each kill, the file must equal that of one of the two models.
    """
    models = {
        directory / f"complete-{index}": model.at(rng.normal(size=(2000, model.features.shape[1])))
        for index in range(2)
    }
    save_seconds = max(timeit.timeit(partial(variant.save, path), number=1) for path, variant in models.items())
    expected = {path.read_bytes() for path in models}

    def save_repeatedly(path: Path) -> None:
        while True:
            for variant in models.values():
                variant.save(path)

    counts = Counter(dict.fromkeys(["kills", "within a write", "unreadable", "different"], 0))
    for _ in range(kill_count):
        path = Path(tempfile.mkdtemp(dir=directory), "model")
        models[directory / "complete-1"].save(path)
        counts["kills"] += run_with_timeout(partial(save_repeatedly, path), rng.uniform(0, 10 * save_seconds))
        counts["within a write"] += len(list(path.parent.iterdir())) > 1
        try:
            hdsr_core.load(path)
            counts["different"] += path.read_bytes() not in expected
        except hdsr_core.StorageError:
            counts["unreadable"] += 1
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50, help="the number of fits to kill, and of saves")
    parser.add_argument("--updates", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    checkpoint.MIN_WRITE_INTERVAL_SECONDS = 0.0
    data = hdsr_core.simulate("lorenz63", subjects=4, steps=200).train
    rng = np.random.default_rng(args.seed)
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        results = {"fit": kill_fits(data, directory, args.kills, args.updates, rng)}
        results["save"] = kill_saves(hdsr_core.load(directory / "uninterrupted/model"), directory, args.kills, rng)
    for job, counts in results.items():
        print(f"{job}: " + ", ".join(f"{outcome} {count}" for outcome, count in counts.items()), f"[{TARGETS}]")
    raise SystemExit(any(counts["unreadable"] or counts["different"] for counts in results.values()))


if __name__ == "__main__":
    main()
