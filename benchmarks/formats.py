"""CPU time and peak memory of `read` on generated files, compared with the load of each format's own library.

python benchmarks/formats.py --values 20000000

The memory figures need Linux, where the peak can be reset.
"""

import tempfile
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import click
import edfio
import mne
import numpy as np
import pandas as pd
import pynwb
import pyreadstat
import rdata
import scipy.io
import wfdb
from support.timing import ResourceUsage, measure_function

from hdsr_core import read

CHANNELS = [f"E{index}" for index in range(32)]
RATE = 500.0
BIN_SECONDS = 0.02
TABLE_FRACTION = 0.25  # of `--values`, for the formats of tables


def write_brainvision(path: Path, signals: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        f"Brain Vision Data Exchange Header File Version 1.0\n[Common Infos]\nDataFile={path.stem}.eeg\n"
        f"DataFormat=BINARY\nDataOrientation=MULTIPLEXED\nNumberOfChannels={len(CHANNELS)}\n"
        f"SamplingInterval={1e6 / RATE}\n[Binary Infos]\nBinaryFormat=IEEE_FLOAT_32\n[Channel Infos]\n"
        + "".join(f"Ch{index}={name},,1,uV\n" for index, name in enumerate(CHANNELS, start=1))
    )
    signals.T.astype("<f4").tofile(path.with_suffix(".eeg"))


def write_bids(root: Path, signals: np.ndarray) -> None:
    """Write 4 subjects, with an event every second."""
    subjects = [f"sub-{index}" for index in range(4)]
    for subject, part in zip(subjects, np.array_split(signals, 4, axis=1), strict=True):
        write_brainvision(root / subject / "eeg" / f"{subject}_task-a_eeg.vhdr", part)
    events = pd.DataFrame({"onset": np.arange(part.shape[1] // RATE), "duration": 0.1, "trial_type": "go"})
    events.to_csv(root / "task-a_events.tsv", sep="\t", index=False)
    pd.DataFrame({"participant_id": subjects, "age": 30}).to_csv(root / "participants.tsv", sep="\t", index=False)


def write_eeglab(path: Path, signals: np.ndarray) -> None:
    locations = np.array([(name,) for name in CHANNELS], [("labels", object)])
    fields = {"nbchan": len(CHANNELS), "pnts": signals.shape[1], "trials": 1, "srate": RATE, "xmin": 0.0, "event": []}
    scipy.io.savemat(path, {"data": f"{path.stem}.fdt", "chanlocs": locations, **fields}, appendmat=False)
    signals.T.astype("<f4").tofile(path.with_suffix(".fdt"))


def write_fif(path: Path, signals: np.ndarray) -> None:
    mne.io.RawArray(signals, mne.create_info(CHANNELS, RATE, "eeg")).save(path)


def write_fif_epochs(path: Path, signals: np.ndarray) -> None:
    epochs = signals.reshape(len(CHANNELS), -1, int(RATE)).swapaxes(0, 1)
    mne.EpochsArray(epochs, mne.create_info(CHANNELS, RATE, "eeg")).save(path)


def write_edf(path: Path, signals: np.ndarray) -> None:
    edfio.Edf([edfio.EdfSignal(row, RATE, label=name) for row, name in zip(signals, CHANNELS, strict=True)]).write(path)


def write_wfdb(path: Path, signals: np.ndarray) -> None:
    lines = [f"{path.stem}.dat 16 1000/mV 16 0 0 0 0 {name}\n" for name in CHANNELS]
    path.write_text(f"{path.stem} {len(CHANNELS)} {RATE} {signals.shape[1]}\n{''.join(lines)}")
    (1000 * signals.T).astype("<i2").tofile(path.with_suffix(".dat"))


def write_nwb(path: Path, signals: np.ndarray) -> None:
    """Write `signals` as a series, and 100 units at 20 Hz with a tenth as many spikes as it has values."""
    session = pynwb.NWBFile("benchmark", "benchmark", datetime(2024, 1, 1, tzinfo=UTC))
    digital = (1000 * signals.T).astype("i2")
    session.add_acquisition(pynwb.TimeSeries(name="lfp", data=digital, unit="V", conversion=1e-6, rate=RATE))
    spike_times = np.random.default_rng(0).exponential(1 / 20, (100, signals.size // 1000)).cumsum(axis=1)
    column = pynwb.core.VectorData(name="spike_times", description="", data=spike_times.ravel())
    ends = spike_times.shape[1] * np.arange(1, 101, dtype=np.uint64)
    index = pynwb.core.VectorIndex(name="spike_times_index", data=ends, target=column)
    session.units = pynwb.misc.Units(name="units", id=np.arange(100), columns=[column, index])
    with pynwb.NWBHDF5IO(path, "w") as io:
        io.write(session)


def load_nwb_series(path: Path) -> np.ndarray:
    with pynwb.NWBHDF5IO(path) as io:
        return io.read().acquisition["lfp"].get_data_in_units()


def load_nwb_spikes(path: Path) -> np.ndarray:
    """Load the spike times with pynwb, which has no binning, and count them with numpy."""
    with pynwb.NWBHDF5IO(path) as io:
        spike_times = io.read().units["spike_times"][:]
    bin_count = int(max(times[-1] for times in spike_times) / BIN_SECONDS) + 1
    counts = np.empty((len(spike_times), bin_count), np.float32)
    for row, times in zip(counts, spike_times, strict=True):
        row[:] = np.bincount((times / BIN_SECONDS).astype(int), minlength=bin_count)
    return counts


def build_table(signals: np.ndarray) -> pd.DataFrame:
    """Return a long table of 100 subjects and 8 channels."""
    table = pd.DataFrame(signals[: int(len(CHANNELS) * TABLE_FRACTION)].T, columns=list("abcdefgh"))
    subject, step = np.divmod(np.arange(len(table), dtype=float), len(table) // 100)
    return table.assign(subject=subject, time=step)


def load_raw(path: Path) -> Any:
    return mne.io.read_raw(path, preload=True)


class Case(NamedTuple):
    """A file, the function that writes it, its library's own load, and the keywords of `read`."""

    file_name: str
    write: Callable[[Path, np.ndarray], object]
    load: Callable[[Path], object]
    options: dict[str, Any] | None = None


CASES = {
    "brainvision": Case("a.vhdr", write_brainvision, load_raw),
    "eeglab": Case("a.set", write_eeglab, load_raw),
    "fif": Case("a_raw.fif", write_fif, load_raw),
    "fif-epochs": Case("a-epo.fif", write_fif_epochs, mne.read_epochs),
    "bids": Case("bids", write_bids, lambda root: list(map(load_raw, root.rglob("*.vhdr")))),
    "edf": Case("a.edf", write_edf, lambda path: [signal.data for signal in edfio.read_edf(path).signals]),
    "wfdb": Case("a.hea", write_wfdb, lambda path: wfdb.read_record(path, layout="uniform")),
    "nwb-series": Case("a.nwb", write_nwb, load_nwb_series, {"variable": "lfp"}),
    "nwb-spikes": Case("a.nwb", write_nwb, load_nwb_spikes, {"dt": BIN_SECONDS}),
    "spss": Case("a.sav", lambda path, signals: pyreadstat.write_sav(build_table(signals), path), pyreadstat.read_sav),
    "stata": Case(
        "a.dta", lambda path, signals: build_table(signals).to_stata(path, write_index=False), pyreadstat.read_dta
    ),
    "r": Case("a.rds", lambda path, signals: rdata.write_rds(path, build_table(signals)), rdata.read_rds),
}


def write_case(name: str, path: Path, value_count: int) -> None:
    sample_count = int(value_count / len(CHANNELS) // RATE * RATE)
    CASES[name].write(path, np.random.default_rng(0).normal(size=(len(CHANNELS), sample_count)))


def measure_case(name: str, path: Path, use_hdsr: bool) -> ResourceUsage:
    """Return the usage of reading `path`, after one call that completes the lazy imports."""
    case = CASES[name]

    def load_file() -> object:
        return read(path, **case.options or {}) if use_hdsr else case.load(path)

    load_file()
    return measure_function(load_file, time_budget_seconds=3)


@click.command(help=__doc__)
@click.option("--values", "value_count", default=20_000_000, type=click.IntRange(1_000_000))
@click.option("--format", "names", type=click.Choice(list(CASES)), multiple=True, default=list(CASES))
def main(value_count: int, names: tuple[str, ...]) -> None:
    mne.set_log_level("error")
    for name in names:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory) / CASES[name].file_name
            write_case(name, path, value_count)
            baseline, usage = (measure_case(name, path, use_hdsr) for use_hdsr in (False, True))
        click.echo(
            f"{name:<12} {usage.cpu_seconds:.2f} s against {baseline.cpu_seconds:.2f} s "
            f"({usage.cpu_seconds / baseline.cpu_seconds:.2f} times); {1024 * usage.memory_gib:.0f} MiB against "
            f"{1024 * baseline.memory_gib:.0f} MiB ({usage.memory_gib / max(baseline.memory_gib, 2**-10):.2f} times)"
        )


if __name__ == "__main__":
    main()
