"""Regenerate hdsr_core/runtime/precompilation/manifest.jsonl. Run it after a change to a kernel or to its arguments."""

import json
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import numba
import numpy as np
from numba.core.dispatcher import Dispatcher

import hdsr_core
from hdsr_core.runtime.precompilation.manifest import MANIFEST_PATH, ManifestEntry, encode_type, get_qualified_name


def simulate_flow():
    return hdsr_core.simulate("lorenz63", subjects=4, steps=300).train


def simulate_diary():
    """Return six ratings from 0 to 100, with missed prompts."""
    generator = np.random.default_rng(0)
    values = generator.standard_normal((8, 80, 6))
    for t in range(1, values.shape[1]):
        values[:, t] += 0.4 * values[:, t - 1]
    values[generator.random(values.shape[:2]) < 0.15] = np.nan
    return hdsr_core.Cohort.from_arrays((35 + 20 * values).round().clip(0, 100))


WORKLOADS = {"field": simulate_flow, "forcing": simulate_diary}
"""The cohort of each workload, which is named after the nonlinear estimator that the default tries on it."""


def run_workload(cohort, output_directory):
    """Fit `cohort` and write its report, as `hdsr fit` does. Yield after each step whether it was the report."""
    model = hdsr_core.build().fit(cohort, device="cpu", threads=1, progress=False)
    yield False
    hdsr_core.write_report(model, cohort, Path(output_directory, "report.html"))
    yield True


def record_workload(workload):
    """Return the entries of `workload`, in the order of their first calls. The process must have loaded no kernel."""
    cohort = WORKLOADS[workload]()
    entries = []
    calls = []
    with (
        tempfile.TemporaryDirectory() as output_directory,
        mock.patch.object(
            Dispatcher, "_compile_for_args", lambda kernel, *arguments: record_call(calls, kernel, arguments)
        ),
    ):
        for is_for_report in run_workload(cohort, output_directory):
            entries += [ManifestEntry(name, [workload], is_for_report, types) for name, types in calls]
            calls.clear()
    return entries


def record_call(calls, kernel, arguments):
    signature = tuple(map(numba.typeof, arguments))
    calls.append((get_qualified_name(kernel.py_func), list(map(encode_type, signature))))
    return kernel.compile(signature)


def merge_entries(recordings):
    """Return each distinct entry once, ordered by its earliest index in any of `recordings`, with reports' last."""
    merged = {}
    indexed_entries = [pair for entries in recordings for pair in enumerate(entries)]
    for _, entry in sorted(indexed_entries, key=lambda pair: (pair[1].is_for_report, pair[0])):
        key = json.dumps([entry.kernel_name, entry.argument_types])
        merged.setdefault(key, entry._replace(workloads=[])).workloads.extend(entry.workloads)
    return list(merged.values())


if __name__ == "__main__":
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as executor:
        manifest = merge_entries(executor.map(record_workload, WORKLOADS))
    MANIFEST_PATH.write_text("".join(json.dumps(entry._asdict()) + "\n" for entry in manifest), encoding="utf-8")
