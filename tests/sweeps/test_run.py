"""One small sweep with a locally registered component, which raises in one cell and kills its process in another."""

import json
import os
import shutil
import signal
from pathlib import Path

import attrs
import numpy as np
import pytest

import hdsr_core
from hdsr_core import registry
from hdsr_core.sweeps.stored_keys import Manifest, RunRecord

UNSAFE_DATA_NAME = "=../../$a$_$"
FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "stored" / "format-1" / "sweep"


def register_hierarchizer(scale):
    @attrs.frozen(kw_only=True)
    class LocalHierarchizer(hdsr_core.Hierarchizer):
        failure: str = "none"

        def init(self, specs, features, rng):
            import torch

            if self.failure == "raise":
                raise ZeroDivisionError("injected failure")
            if self.failure == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            return {"P": scale * torch.randn(features, hdsr_core.total_size(specs), generator=rng)}

        def expand(self, specs, shared, codes):
            return hdsr_core.unflatten(specs, codes @ shared["P"])

    hdsr_core.register("custom", LocalHierarchizer)


@pytest.fixture(scope="module")
def spec():
    series = np.asarray(hdsr_core.simulate("lorenz63", subjects=3, steps=400).train)
    cohort = hdsr_core.Cohort.from_arrays(series, subjects=["007", "NA", "=1+1"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(registry, "_registered", {})
        register_hierarchizer(0.1)
        failing = [{"name": "custom", "failure": failure} for failure in ("kill", "raise")]
        yield {
            "matrix": {
                "data": [{"path": cohort, "holdout": 0.4, "name": UNSAFE_DATA_NAME}],
                "hier": [*failing, "linear", "custom"],
            },
            "fixed": {"trainer": {"dynamics": "deterministic", "updates": 5}, "preprocess.bounds": [-500, 500]},
            "baseline": {"hier": "linear"},
            "scores": ["d_stsp", "d_h", "one_step"],
        }


@pytest.fixture(scope="module")
def sweep_result(spec, tmp_path_factory):
    return hdsr_core.sweep(spec, out=tmp_path_factory.mktemp("sweep") / "in" / "out", workers=1)


def test_failed_and_killed_runs_are_recorded_and_other_runs_complete(sweep_result):
    assert list(sweep_result.results["status"]) == ["killed", "failed", "ok", "ok"]
    assert "SIGKILL" in sweep_result.results["reason"][0]
    assert sweep_result.results["reason"][1] == "ZeroDivisionError: injected failure"
    assert list(sweep_result.summary["failed"]) == [1, 1, 0, 0]


def test_result_row_matches_direct_fit_with_same_settings(spec, sweep_result):
    row = sweep_result.results.loc[2]
    train, test = spec["matrix"]["data"][0]["path"].split(0.4)
    model = hdsr_core.build(**sweep_result.model(2).config.to_settings()).fit(train, progress=False)
    assert row["d_stsp"] == model.evaluate(test)["d_stsp"].median()
    assert (row["one_step"], row["linear_one_step"]) == (model.check.error, model.check.baseline_error)
    assert row["total_parameters"] == model.parameter_counts["total"]
    assert row["model.hidden"] == model.settings["model"]["hidden"]


def test_labels_round_trip_and_are_escaped_in_files_and_paths(sweep_result):
    assert list(sweep_result.subjects["subject"]) == ["007", "NA", "=1+1"] * 2
    assert set(sweep_result.results["data"]) == {UNSAFE_DATA_NAME}
    assert f"'{UNSAFE_DATA_NAME}" in (sweep_result.directory / "results.csv").read_text()
    assert [path.name for path in sweep_result.directory.parents[1].iterdir()] == ["in"]
    assert [path.name for path in sweep_result.directory.parent.iterdir()] == ["out"]
    assert len(list(sweep_result.directory.glob("plots/*.png"))) == 2


def test_only_failed_or_changed_runs_are_pending(spec, sweep_result):
    def list_cached_flags(spec):
        return list(hdsr_core.sweep_cells(spec, sweep_result.directory)["status"] == "done")

    assert list_cached_flags(spec) == [False, False, True, True]
    assert not any(list_cached_flags(spec | {"evaluate": {"bins": 3}}))
    register_hierarchizer(0.2)
    assert list_cached_flags(spec) == [False, False, True, False]
    register_hierarchizer(0.1)
    assert list_cached_flags(spec) == [False, False, True, True]


def test_moved_directory_loads_and_newer_format_is_rejected(sweep_result, tmp_path):
    moved = shutil.copytree(sweep_result.directory, tmp_path / "moved")
    assert hdsr_core.load_sweep(moved).results.equals(sweep_result.results)
    (moved / "sweep.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(hdsr_core.StorageError, match="upgrade"):
        hdsr_core.load_sweep(moved)


def test_unrelated_result_files_are_not_overwritten(spec, tmp_path):
    (tmp_path / "results.csv").write_text("existing")
    with pytest.raises(hdsr_core.StorageError, match="empty directory"):
        hdsr_core.sweep(spec, tmp_path)
    assert (tmp_path / "results.csv").read_text() == "existing"


def read_json_keys(directory, pattern):
    return {key for path in directory.glob(pattern) for key in json.loads(path.read_text())}


@pytest.mark.parametrize(("pattern", "schema"), [("sweep.json", Manifest), ("runs/*.json", RunRecord)])
def test_json_files_have_the_listed_keys_and_all_keys_of_format_1(sweep_result, pattern, schema):
    keys = read_json_keys(sweep_result.directory, pattern)
    assert keys == schema.__optional_keys__
    assert set() < read_json_keys(FORMAT_1_DIRECTORY, pattern) <= keys


@pytest.mark.parametrize("table_name", ["results", "subjects", "summary"])
def test_tables_have_all_columns_of_format_1(sweep_result, table_name):
    stored_columns = getattr(hdsr_core.load_sweep(FORMAT_1_DIRECTORY), table_name).columns
    assert set(stored_columns) <= set(getattr(sweep_result, table_name).columns)
