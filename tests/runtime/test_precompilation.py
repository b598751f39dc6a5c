import os
import runpy
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import numba
import numpy as np
import pytest
from numba.core import event

from hdsr_core.filtering.smoothing.blocks import ForwardOutput
from hdsr_core.runtime.jit import jit
from hdsr_core.runtime.precompilation import pool
from hdsr_core.runtime.precompilation.manifest import ManifestEntry, decode_type, encode_type, read_manifest

UNGUARDED_SCRIPT = """
import sys
from hdsr_core.runtime.precompilation import manifest, pool

with pool.compile_in_parallel(2):
    pool.load_first_kernel()
    input()
    entry = manifest.read_manifest()[1]
    entry.import_kernel().compile(entry.decode_signature())
    print(len(entry.import_kernel().stats.cache_hits), flush=True)
    input()
"""


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(process_id):
    try:
        return "zombie" not in Path(f"/proc/{process_id}/status").read_text()
    except FileNotFoundError, ProcessLookupError:
        return False


def test_encoded_types_round_trip():
    read_only = np.broadcast_to(np.float32(0), (2, 3))
    values = (1, 2.5, True, None, np.zeros(2, bool), read_only, np.zeros((2, 3)).T, (1, 2), ForwardOutput(*np.eye(6)))
    numba_type = numba.typeof(values)
    assert decode_type(encode_type(numba_type)) == numba_type


def test_default_fits_call_each_signature_in_the_manifest(tmp_path):
    recorder = runpy.run_path(Path(__file__).with_name("record_kernels.py"))
    for simulate_cohort in recorder["WORKLOADS"].values():
        list(recorder["run_workload"](simulate_cohort(), tmp_path))
    for entry in read_manifest():
        assert entry.decode_signature() in entry.import_kernel().signatures, "run tests/runtime/record_kernels.py"


def test_worker_imports_neither_torch_nor_pandas():
    script = """if True:
        import sys
        from hdsr_core.runtime.precompilation import worker
        for entry in worker.read_manifest():
            entry.import_kernel(), entry.decode_signature()
        print(*{"torch", "pandas"} & set(sys.modules))
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "\n"


@pytest.mark.parametrize(
    ("missed_kernels", "includes_report", "expected_requests"),
    [
        (["shared"], False, [{1}, {0, 3}]),
        (["shared"], True, [{1, 4}, {0, 3}]),
        (["shared", "field", "other"], False, [{1}, {0}, {3}]),
        (["unknown"], True, []),
    ],
)
def test_workers_get_each_kernel_once_and_only_if_the_fit_will_call_it(
    missed_kernels, includes_report, expected_requests, monkeypatch
):
    both = ["field", "forcing"]
    rows = [("shared", both), ("other", both), ("field", ["field"]), ("forcing", ["forcing"]), ("report", both)]
    manifest = [ManifestEntry(name, workloads, name == "report", []) for name, workloads in rows]
    monkeypatch.setattr(pool, "read_manifest", lambda: manifest)
    monkeypatch.setattr(pool, "get_qualified_name", str)
    with mock.patch.object(subprocess, "Popen") as start, pool.compile_in_parallel(2, includes_report=includes_report):
        for name in missed_kernels:
            event.start_event("numba:compile", {"dispatcher": mock.Mock(py_func=name)})
        pool.announce_workload("forcing")
    requests = [set(map(int, call.args[0].split())) for call in start.return_value.stdin.write.call_args_list]
    assert requests[::2] == requests[1::2] == expected_requests
    assert start.return_value.communicate.call_count == start.call_count == (2 if expected_requests else 0)


@pytest.mark.parametrize(("threads", "expected_start_count"), [(1, 0), (2, 1)])
def test_kernel_compiles_when_no_worker_can_start(threads, expected_start_count, tmp_path, monkeypatch):
    def add_one(x):
        return x + 1

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(pool, "predict_entries", lambda *_: {1})
    with mock.patch.object(subprocess, "Popen", side_effect=OSError) as start, pool.compile_in_parallel(threads):
        assert jit(add_one)(1) == 2
    assert start.call_count == expected_start_count


@pytest.mark.skipif(sys.platform != "linux", reason="it finds the workers in /proc")
def test_workers_fill_the_cache_and_exit_after_their_parent_is_killed(tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": {**os.environ, "NUMBA_CACHE_DIR": tmp_path}}
    pattern = f"*.{read_manifest()[1].import_kernel().__name__}-*.nbc"
    with subprocess.Popen([sys.executable, tmp_path / "script.py"], text=True, **options) as parent:
        wait_until(lambda: any(tmp_path.rglob(pattern)))
        print(file=parent.stdin, flush=True)
        assert parent.stdout.readline() == "1\n"
        worker_ids = Path(f"/proc/{parent.pid}/task/{parent.pid}/children").read_text().split()
        assert list(map(is_running, worker_ids)) == [True, True]
        parent.kill()
    wait_until(lambda: not any(map(is_running, worker_ids)))
