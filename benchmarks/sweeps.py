"""The time of a sweep: two workers against one, and a cached rerun against the first run. It needs two idle cores."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any


def build_spec(cell_count: int, update_count: int) -> dict[str, Any]:
    """Return a spec whose cells differ only in the learning rate."""
    return {
        "data": {"simulate": "lorenz63", "subjects": 4, "steps": 200, "test_steps": 500},
        "matrix": {"trainer.rate": [round(0.01 + 1e-5 * cell, 5) for cell in range(cell_count)]},
        "fixed": {"trainer": {"dynamics": "deterministic", "updates": update_count}},
    }


def time_sweep(directory: Path, spec: dict[str, Any], workers: int, cores: list[int]) -> float:
    """Return the seconds of `hdsr sweep`, including start-up, with its CPU affinity set to `cores`."""
    directory.mkdir(exist_ok=True)
    (directory / "spec.yaml").write_text(json.dumps(spec))
    command = [sys.executable, "-m", "hdsr_core", "sweep", "spec.yaml", "--out", "out", "--workers", str(workers)]
    start_time = time.perf_counter()
    subprocess.run(
        command, cwd=directory, check=True, stdout=subprocess.DEVNULL, preexec_fn=lambda: os.sched_setaffinity(0, cores)
    )
    return time.perf_counter() - start_time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["workers", "again"])
    parser.add_argument("--seeds", type=int, default=3, help="the number of repetitions of the comparison of workers")
    parser.add_argument("--fits", type=int, default=16, help="the number of cells in that comparison")
    parser.add_argument("--updates", type=int, default=4000, help="the number of updates in each of those cells")
    parser.add_argument("--cells", type=int, default=1000, help="the number of 50-update cells in the rerun sweep")
    args = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))[:2]
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        time_sweep(root / "warm", build_spec(1, 1), 1, cores)  # compiles the kernels
        if args.only != "again":
            spec = build_spec(args.fits, args.updates)
            pairs = [
                [time_sweep(root / f"{index}-{workers}", spec, workers, cores[:workers]) for workers in (1, 2)]
                for index in range(args.seeds)
            ]
            one_worker, two_workers = map(statistics.median, zip(*pairs, strict=True))
            ratio = statistics.median(serial / parallel for serial, parallel in pairs)
            print(
                f"{args.fits} cells, {len(cores)} cores, one per worker: one worker {one_worker:.1f} s, "
                f"two {two_workers:.1f} s, ratio {ratio:.2f} [target >= 1.7]"
            )
        if args.only != "workers":
            first, second = (
                time_sweep(root / "again", build_spec(args.cells, 50), len(cores), cores) for _ in range(2)
            )
            print(f"{args.cells} cells: first {first:.1f} s, second {second:.2f} s, {second / first:.2%} [target < 2%]")


if __name__ == "__main__":
    main()
