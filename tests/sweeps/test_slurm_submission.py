"""Tests of what is sent to SLURM, against scripts that stand in for its commands."""

import os
import re
import signal
from pathlib import Path

import pytest
from click.testing import CliRunner

import hdsr_core
from hdsr_core.cli import main
from hdsr_core.sweeps.executors.slurm_options import resolve_slurm_options
from hdsr_core.sweeps.job import Job

submitit = pytest.importorskip("submitit")

DATA = {"simulate": "lorenz63", "subjects": 2, "steps": 200, "test_steps": 200}
COMMAND_SCRIPTS = {
    "sbatch": 'id=$(($(ls job*.sh 2>/dev/null | wc -l) + 1)); cp "$1" job$id.sh; echo "Submitted batch job $id"',
    "scontrol": 'echo "$CLUSTER_CONFIGURATION"',
    "squeue": "",
    "scancel": "",
    "srun": "",
}


@pytest.fixture(autouse=True)
def mock_cluster(tmp_path, monkeypatch):
    """Put commands on PATH that write their environment to NAME.env. `sbatch` saves its script as jobID.sh."""
    for name, script in COMMAND_SCRIPTS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\nenv > {name}.env\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)


def read_directives(job_id):
    return dict(re.findall(r"#SBATCH --([\w-]+)=?(.*)", Path(f"job{job_id}.sh").read_text()))


def read_variable_names(command):
    return {line.partition("=")[0] for line in Path(f"{command}.env").read_text().splitlines()}


@pytest.mark.parametrize(
    ("configuration", "workers", "expected_arrays"),
    [
        ("MaxArraySize            = 1001", 2, [("0-6%2", None)]),
        ("MaxArraySize = 4", None, [("0-3%4", None), ("0-2%3", None)]),
        ("MaxArraySize = 4", 2, [("0-3%2", None), ("0-2%2", "afterany:1")]),
        (
            "MaxArraySize = 1001\nSchedulerParameters = bf_continue,max_array_tasks=2",
            3,
            [("0-1%2", None), ("0-1%1", None), ("0-1%2", "afterany:1"), (None, "afterany:2")],
        ),
        ("MaxArraySize = 0", 6, [(None, None)] * 6 + [(None, "afterany:1")]),
    ],
)
def test_arrays_respect_the_cluster_limit_and_total_workers(monkeypatch, configuration, workers, expected_arrays):
    monkeypatch.setenv("CLUSTER_CONFIGURATION", configuration)
    hdsr_core.sweep({"data": DATA, "seeds": 7}, "out", workers=workers, slurm=True)
    scripts = [read_directives(index + 1) for index, _ in enumerate(Path().glob("job*.sh"))]
    assert [(script.get("array"), script.get("dependency")) for script in scripts] == expected_arrays


def test_environment_neither_filters_the_queue_nor_overrides_options(monkeypatch):
    variables = {"SQUEUE_STATES", "SBATCH_PARTITION", "SBATCH_WAIT", "SBATCH_ACCOUNT", "SLURM_JOB_ID", "SLURM_CONF"}
    for name in variables:
        monkeypatch.setenv(name, "1")
    hdsr_core.sweep({"data": DATA}, "out", slurm={"partition": "cpu"})
    assert "SQUEUE_STATES" not in read_variable_names("squeue")
    assert variables & read_variable_names("sbatch") == {"SQUEUE_STATES", "SBATCH_ACCOUNT", "SLURM_CONF"}
    assert variables <= set(os.environ)


def test_setup_flags_are_verbatim_script_lines():
    Path("spec.yaml").write_text(f"data: {DATA}")
    options = ["setup=module load a && echo '#1: ok'", "setup=[first, second]", "srun_args=--cpu-bind=none -v"]
    flags = [f"--slurm-option={option}" for option in options]
    CliRunner().invoke(main, ["sweep", "spec.yaml", "--out", "out", "--slurm", *flags], catch_exceptions=False)
    script = Path("job1.sh").read_text()
    assert "\nmodule load a && echo '#1: ok'\nfirst\nsecond\n" in script
    assert " --cpu-bind=none -v " in script
    assert "requeue" in read_directives(1)


def test_setup_string_is_one_command():
    assert resolve_slurm_options({"setup": "module load a"}, "cpu")["setup"] == ["module load a"]


@pytest.mark.parametrize("name", ["setup", "time", "nodes", "array_parallelism", "additional_parameters"])
def test_option_of_the_wrong_type_raises_option_error(name):
    with pytest.raises(hdsr_core.OptionError, match=name):
        resolve_slurm_options({name: 1.5}, "cpu")


@pytest.mark.parametrize(
    ("device", "options", "expected_resources"),
    [
        ("cpu", {}, None),
        ("cuda", {}, "gpu:1"),
        ("cuda", {"gres": "scratch:10"}, "scratch:10,gpu:1"),
        ("cuda", {"gres": "gpu:a100:1"}, "gpu:a100:1"),
        ("cuda", {"gpus_per_node": 1}, None),
        ("cuda", {"additional_parameters": {"gpus-per-task": 1}}, None),
    ],
)
def test_cuda_requests_a_gpu_unless_the_options_do(device, options, expected_resources):
    executor = submitit.SlurmExecutor("logs")
    executor.update_parameters(**resolve_slurm_options(options, device))
    executor.submit(print)
    assert read_directives(1).get("gres") == expected_resources


@pytest.mark.parametrize("is_requeued", [True, False])
def test_system_exit_is_recorded_as_a_failure_unless_it_is_a_requeue(monkeypatch, is_requeued):
    from submitit.core.job_environment import SignalHandler

    hdsr_core.sweep({"data": DATA}, "out", slurm=True)
    (record_path,) = Path("out/runs").iterdir()
    record_path.unlink()
    monkeypatch.setenv("SUBMITIT_EXECUTOR", "slurm")
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    paths = submitit.SlurmJob("out/slurm", "1").paths
    submission = submitit.helpers.DelayedSubmission.load(paths.submitted_pickle)
    handler = SignalHandler(submitit.JobEnvironment(), paths, submission)

    def interrupt_fit(job, thread_count):
        if is_requeued:
            handler.checkpoint_and_try_requeue(signal.SIGUSR2)
        raise SystemExit(3)

    monkeypatch.setattr(Job, "_fit_and_score", interrupt_fit)
    if is_requeued:
        with pytest.raises(SystemExit, match="-1"):
            submission.result()
        assert not record_path.exists()
    else:
        submission.result()
        assert "SystemExit: 3" in record_path.read_text()
