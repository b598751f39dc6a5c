import subprocess
import sys
import time

import pytest
from click.testing import CliRunner

import hdsr_core
from hdsr_core.cli import main

SPEC = """
data: {simulate: lorenz63, subjects: 2, steps: 60, test_steps: 120}
matrix:
  model: [shplrnn, {name: shplrnn, diagonal: true, clipped: true}]
  hier: [linear, outer, independent]
fixed:
  model.hidden: 8
  model.latent: 3
  features: 1
  preprocess: {stride: 1}
  trainer: {dynamics: deterministic, updates: 2, window: 4, batch: 2}
scores: [d_stsp]
seeds: 2
"""


def run_sweep_command(*args):
    return CliRunner().invoke(main, ["sweep", *map(str, args)])


@pytest.fixture(scope="module")
def completed_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("completed")
    (directory / "spec.yaml").write_text(SPEC)
    result = run_sweep_command(directory / "spec.yaml", "--out", directory / "out", "--workers", 1)
    assert result.exit_code == 0, result.output
    return directory


def test_killed_sweep_resumes_to_identical_results_without_repeating_runs(completed_directory, tmp_path):
    command = [
        sys.executable,
        "-m",
        "hdsr_core",
        "sweep",
        completed_directory / "spec.yaml",
        "--out",
        tmp_path,
        "--workers",
        "1",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        while process.poll() is None and len(list(tmp_path.glob("runs/[!.]*.json"))) < 6:
            time.sleep(0.01)
        process.kill()
        process.stderr.read()  # returns when the workers, which share the pipe, have exited too
    record_mtimes = {path: path.stat().st_mtime_ns for path in tmp_path.glob("runs/[!.]*.json")}
    assert 6 <= len(record_mtimes) < 12

    resumed = hdsr_core.sweep(completed_directory / "spec.yaml", tmp_path, workers=1)

    assert resumed.ran == 12 - len(record_mtimes)
    assert record_mtimes == {path: path.stat().st_mtime_ns for path in record_mtimes}
    uninterrupted = hdsr_core.load_sweep(completed_directory / "out")
    timing_columns = ["seconds", "resumed"]
    assert resumed.results.drop(columns=timing_columns).equals(uninterrupted.results.drop(columns=timing_columns))
    assert resumed.results["d_stsp"].notna().all()


def test_cells_with_equal_seed_share_data(completed_directory):
    floors = hdsr_core.load_sweep(completed_directory / "out").results.groupby("seed")["floor_d_stsp"]
    assert list(floors.nunique()) == [1, 1]
    assert floors.first().nunique() == 2


def test_cached_sweep_imports_no_heavy_library(completed_directory):
    script = "import sys, hdsr_core; print(hdsr_core.sweep('spec.yaml', 'out').ran, *sys.modules)"
    run_count, *modules = subprocess.check_output(
        [sys.executable, "-c", script], cwd=completed_directory, text=True
    ).split()
    assert run_count == "0"
    assert not {"torch", "numba", "matplotlib", "scipy.stats"} & set(modules)


def test_dry_run_lists_runs_and_writes_nothing(completed_directory, tmp_path):
    result = run_sweep_command(completed_directory / "spec.yaml", "--dry-run", "--out", tmp_path / "out")
    assert result.stdout.count("to do") == 12
    assert not (tmp_path / "out").exists()


def test_exit_status_distinguishes_failed_run_from_invalid_option(tmp_path):
    spec = tmp_path / "spec.yaml"
    spec.write_text(SPEC.split("matrix")[0] + "matrix: {preprocess.bounds: [[1, 0]]}")
    failed = run_sweep_command(spec, "--out", tmp_path / "out")
    assert failed.exit_code == 1
    assert "give the lower one first" in failed.stderr
    invalid = run_sweep_command(spec, "--out", tmp_path / "out", "--slurm", "--slurm-option", "partiton=a")
    assert invalid.exit_code == 2
    assert "did you mean 'partition'" in invalid.stderr
