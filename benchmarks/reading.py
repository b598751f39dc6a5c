"""Time and peak memory of `read` on a long CSV, compared with `pandas.read_csv` on the same file.

python benchmarks/reading.py --rows 10000000
"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import click
import numpy as np
import pandas as pd
from support.timing import get_peak_memory, run_in_new_process

from hdsr_core import read

READERS: dict[str, Callable[[Path], object]] = {"pandas": pd.read_csv, "hdsr": read}
FORMS = ("sorted", "shuffled", "stamps")


def write_table(path: Path, row_count: int, form: str) -> None:
    """Write 100 subjects with 3 channels. In the form "stamps", times are timestamps and 10% of rows are missing."""
    rng = np.random.default_rng(0)
    subject, step = np.divmod(np.arange(row_count), row_count // 100)
    table = pd.DataFrame(rng.normal(size=(row_count, 3)).round(4), columns=["x", "y", "z"])
    table.insert(0, "time", np.datetime64("2024-01-01", "s") + 300 * step + 7 * subject if form == "stamps" else step)
    table.insert(0, "subject", np.array([f"s{i}" for i in range(subject[-1] + 1)], dtype=object)[subject])
    if form == "shuffled":
        table = table.iloc[rng.permutation(row_count)]
    if form == "stamps":
        table = table[rng.random(row_count) > 0.1]
    table.to_csv(path, index=False)


def measure_reader(reader: str, path: Path) -> tuple[float, float]:
    """Return the seconds of reading `path`, and the increase in the process's peak memory in MiB."""
    initial_memory = get_peak_memory()
    start_time = time.perf_counter()
    READERS[reader](path)
    return time.perf_counter() - start_time, 1024 * (get_peak_memory() - initial_memory)


@click.command(help=__doc__)
@click.option("--rows", default=10_000_000, type=click.IntRange(1000))
@click.option("--form", "forms", type=click.Choice(FORMS), multiple=True, default=FORMS)
@click.option("--repeats", default=5, type=click.IntRange(1), help="The readers alternate; medians are printed.")
def main(rows: int, forms: tuple[str, ...], repeats: int) -> None:
    with tempfile.TemporaryDirectory() as directory:
        for form in forms:
            path = Path(directory) / "table.csv"
            run_in_new_process(write_table, path, rows, form)
            pairs = [[run_in_new_process(measure_reader, name, path) for name in READERS] for _ in range(repeats)]
            (baseline_seconds, baseline_memory), (seconds, memory) = np.median(pairs, 0)
            click.echo(
                f"{form:<9} {seconds:.1f} s against {baseline_seconds:.1f} s ({seconds / baseline_seconds:.2f} times); "
                f"{memory:.0f} MiB against {baseline_memory:.0f} MiB ({memory / max(baseline_memory, 1):.2f} times)"
            )


if __name__ == "__main__":
    main()
