"""What a new user waits for: the compilation in the first `hdsr fit`, and `./run demo` with nothing installed.

All times are wall times on all cores, so run it on an idle machine.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]
ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if not name.endswith("_NUM_THREADS") and name != "PYTHONDONTWRITEBYTECODE"
}
GRID_FIT_SCRIPT = """
import timeit, hdsr_core
data = hdsr_core.simulate("lorenz63-grid").train
print(min(timeit.repeat(lambda: hdsr_core.build("shplrnn").fit(data, device="cpu"), number=1, repeat=2)))
"""


def time_command(command: list[str | Path], directory: Path, **variables: str | Path) -> float:
    """Return the seconds that `command` takes in `directory`, with the environment `variables` added."""
    start_time = time.perf_counter()
    subprocess.run(command, cwd=directory, env=ENVIRONMENT | variables, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start_time


def measure_compilation(paths: list[Path], directory: Path) -> None:
    """Print what an empty kernel cache adds to `hdsr fit`, for a Lorenz file and each of `paths`."""
    hdsr: list[str | Path] = [sys.executable, "-m", "hdsr_core"]
    grid_seconds = float(subprocess.check_output([sys.executable, "-c", GRID_FIT_SCRIPT], env=ENVIRONMENT))
    print(f"The grid fit: {grid_seconds:.1f} s", flush=True)
    time_command([*hdsr, "simulate", "lorenz63", "--out", "lorenz63.csv"], directory)
    for index, path in enumerate([directory / "lorenz63.csv", *map(Path.resolve, paths)]):
        output_directories = [directory / f"{name}-{index}" for name in ("first", "second")]
        first, second = (
            time_command([*hdsr, "fit", path, "--out", output], directory, NUMBA_CACHE_DIR=directory / f"cache-{index}")
            for output in output_directories
        )
        is_identical = len({(output / "features.csv").read_bytes() for output in output_directories}) == 1
        print(
            f"{path.name}: first fit {first:.1f} s, second {second:.1f} s; identical features: {is_identical}; "
            f"the difference is {(first - second) / grid_seconds:.2f} grid fits [at most 1]",
            flush=True,
        )


def measure_demo(revisions: list[str], directory: Path) -> None:
    """Print the time of `./run demo` in a clone at each of `revisions`, with empty caches, and the size of `.venv`."""
    durations = []
    for revision in revisions:
        clone = directory / "clone"
        subprocess.run(["git", "clone", "--quiet", "--no-checkout", REPOSITORY, clone], check=True)
        subprocess.run(["git", "-C", clone, "checkout", "--quiet", revision], check=True)
        caches = {f"{tool}_CACHE_DIR": clone / ".cache" / tool for tool in ("PIP", "UV", "NUMBA")}
        durations.append(time_command(["./run", "demo"], clone, PYTHONPATH="", **caches))
        size = sum(path.lstat().st_size for path in (clone / ".venv").rglob("*"))
        print(
            f"{revision}: {durations[-1]:.0f} s and {size / 1e9:.1f} GB; "
            f"{durations[-1] / durations[0]:.2f} of the time at {revisions[0]}",
            flush=True,
        )
        shutil.rmtree(clone)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("fit").add_argument("paths", nargs="*", type=Path, help="files to fit besides a Lorenz cohort")
    commands.add_parser("demo").add_argument("revisions", nargs="+", help="git revisions; the first is the baseline")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        if arguments.command == "fit":
            measure_compilation(arguments.paths, Path(directory))
        else:
            measure_demo(arguments.revisions, Path(directory))


if __name__ == "__main__":
    main()
