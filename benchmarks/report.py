"""The time of the report relative to a default fit. Each runs in a new process, so the report's imports count."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from support.timing import run_in_new_process

import hdsr_core

SIMULATIONS = {
    "lorenz63-grid": lambda seed: hdsr_core.simulate("lorenz63-grid", seed=seed),
    "5000-subjects": lambda seed: hdsr_core.simulate("lorenz63", subjects=5000, steps=200, seed=seed),
}
RECORDINGS = {"mood": "ema/rowland2020.csv", "eeg": "bonn_eeg/bonn_eeg.npz", "fmri": "fmri/NBKO_PLRNN_dataset.mat"}


def measure_report(name: str, data_directory: Path, seed: int, updates: int | None) -> tuple[float, float, float]:
    """Return the seconds of the fit, the time of the report divided by them, and the report's size in MB."""
    data = SIMULATIONS[name](seed).train if name in SIMULATIONS else hdsr_core.read(data_directory / RECORDINGS[name])
    model = hdsr_core.build(trainer={"updates": updates})
    fit_start = time.perf_counter()
    model.fit(data, seed=seed, device="cpu", threads=1, progress=False)
    fit_end = time.perf_counter()
    fit_seconds = fit_end - fit_start
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "report.html")
        hdsr_core.write_report(model, data, path)
        return fit_seconds, (time.perf_counter() - fit_end) / fit_seconds, path.stat().st_size / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, nargs="?", help="the directory of the recordings, to include them")
    parser.add_argument("--only", nargs="+", choices=[*SIMULATIONS, *RECORDINGS])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--updates", type=int, help="the number of training updates, for a quick test of the script")
    args = parser.parse_args()
    names = args.only or [*SIMULATIONS, *(RECORDINGS if args.data_directory else ())]
    if not args.data_directory and set(names) & set(RECORDINGS):
        parser.error("real recordings require data_directory")
    for name in names:
        results = [
            run_in_new_process(measure_report, name, args.data_directory, seed, args.updates)
            for seed in range(args.seeds)
        ]
        seconds, ratio, megabytes = map(statistics.median, zip(*results, strict=True))
        print(f"{name}: fit {seconds:.1f} s, report adds {ratio:.0%} [< 50%], {megabytes:.2f} MB [< 5]", flush=True)


if __name__ == "__main__":
    main()
