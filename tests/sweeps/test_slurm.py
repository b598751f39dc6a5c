"""These tests run only on the one-node cluster of .ci/slurm, never on another reachable cluster."""

import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import hdsr_core

pytestmark = pytest.mark.skipif(not os.environ.get("HDSR_TEST_SLURM"), reason="run it through .ci/slurm")

DATA = {"simulate": "lorenz63", "subjects": 2, "steps": 200, "test_steps": 200}
TRAINER = {"dynamics": "deterministic", "batch": 4}


def test_preempted_task_resumes_from_checkpoint_and_cancelled_task_is_recorded(tmp_path):
    spec = {"data": DATA, "fixed": {"trainer": TRAINER}, "matrix": {"trainer.updates": [1500, 10**7]}}
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(hdsr_core.sweep, spec, tmp_path, workers=1, slurm={"time": 30})
        while not future.done() and not list(tmp_path.glob("checkpoints/[!.]*")):
            time.sleep(0.02)
        preempted_id, cancelled_id = (tmp_path / "slurm" / "tasks.txt").read_text().split()
        subprocess.run(["scancel", cancelled_id], check=True)
        subprocess.run(["scancel", "--signal=USR2", preempted_id], check=True)
        result = future.result()

    assert list(result.results["status"]) == ["ok", "killed"]
    assert result.results["resumed"][0] is True
    train = hdsr_core.simulate("lorenz63", subjects=2, steps=200).train
    uninterrupted = hdsr_core.build(trainer=TRAINER | {"updates": 1500}).fit(train, check=False, progress=False)
    assert result.model(0).features.equals(uninterrupted.features)


def test_rejected_submission_raises_option_error(tmp_path):
    with pytest.raises(hdsr_core.OptionError, match="partition"):
        hdsr_core.sweep({"data": DATA}, tmp_path, slurm={"partition": "absent"})


def test_sweep_beyond_max_array_size_waits_for_its_tasks_and_limits_total_workers(tmp_path, monkeypatch):
    monkeypatch.setenv("SQUEUE_NAMES", "another-job")
    monkeypatch.setenv("SBATCH_PARTITION", "absent")
    log_path = tmp_path / "events.txt"
    setup = f"echo start >> {log_path}; sleep 1; echo end >> {log_path}; exit"
    hdsr_core.sweep(
        {"data": DATA, "seeds": 3}, tmp_path / "out", workers=1, slurm={"partition": "test", "setup": setup}
    )
    assert log_path.read_text().split() == ["start", "end"] * 3
