import io
import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import hdsr_core
from hdsr_core.cli import main
from hdsr_core.cli._build_options import build_estimator
from hdsr_core.serialization.checkpoint import Checkpoint
from hdsr_core.utils.filesystem import lock_directory

pytestmark = pytest.mark.usefixtures("short_fits")

COLUMN_FLAGS = "--subject who --time tick --channels a,b"
FAST_FIT_FLAGS = "--trainer gtf,dynamics=stochastic,updates=120 --features 2 --no-check"
FIT_COMMAND = f"fit data.csv {COLUMN_FLAGS} {FAST_FIT_FLAGS} --no-report"
RESULT_FILES = {"model.hdsr", "features.csv", "settings.json"}


def run_command(line, exit_code=0):
    result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def read_printed_table(line):
    return pd.read_csv(io.StringIO(run_command(line).stdout))


def read_files(directory):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir() if not path.name.startswith(".")}


def read_cohort():
    return hdsr_core.read("data.csv", subject="who", time="tick", channels=["a", "b"])


@pytest.fixture(scope="module")
def fit_directory_and_result(tmp_path_factory, short_fits):
    """A directory with a table whose column roles cannot be inferred and its fit, and the result of that command."""
    directory = tmp_path_factory.mktemp("commands")
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4, 120, 3)).cumsum(1) / 5 + rng.normal(size=(4, 120, 3))
    table = pd.DataFrame(x.reshape(-1, 3), columns=["a", "b", "dose"])
    table = table.assign(who=np.repeat(["=1+1", "p2", "p3", "p4"], 120), tick=np.tile(np.arange(120) / 2, 4))
    table.assign(f1=np.repeat(["ill", "well"], 240)).to_csv(directory / "data.csv", index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        return directory, run_command(f"fit data.csv {COLUMN_FLAGS} {FAST_FIT_FLAGS} --out study")


@pytest.fixture(autouse=True)
def working_directory(fit_directory_and_result, tmp_path, monkeypatch):
    directory, _ = fit_directory_and_result
    monkeypatch.chdir(shutil.copytree(directory, tmp_path / "a dïrectory"))


def run_interrupted(line, monkeypatch):
    """Run the command `line`, and raise KeyboardInterrupt after the first training round."""
    record_progress = Checkpoint.record_progress

    def record_and_interrupt(*arguments):
        record_progress(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "record_progress", record_and_interrupt)
        return run_command(line, 130)


def test_fit_writes_result_files_and_prints_automatic_settings(fit_directory_and_result):
    _, result = fit_directory_and_result
    model = hdsr_core.load("study/model.hdsr")
    assert set(read_files("study")) == RESULT_FILES | {"report.html"}
    assert result.stdout == model.summary() + "\n"
    assert "Read 4 subjects" in result.stderr
    assert f"trainer.window={model.settings['trainer']['window']}" in result.stderr
    assert "trainer.updates" not in result.stderr
    table = pd.read_csv("study/features.csv")
    assert list(table) == ["who", "f1", "f2", "f1_error", "f2_error", "flagged", "f1_"]
    assert table["who"][0] == "'=1+1"
    assert list(table["f1_"]) == ["ill", "ill", "well", "well"]
    np.testing.assert_allclose(table.iloc[:, 1:5], np.hstack([model.features, model.feature_errors]))


def test_saved_settings_reproduce_the_fit():
    refitted = hdsr_core.build(**json.loads(Path("study/settings.json").read_text())).fit(read_cohort(), check=False)
    pd.testing.assert_frame_equal(refitted.features, hdsr_core.load("study/model.hdsr").features)


def test_flags_map_to_build_arguments():
    flags = dict.fromkeys(["hier", "obs", "trainer", "features", "preset"]) | {"drift": True}
    flags |= {"covariates": (), "likelihood": ()}
    flags |= {"model": "shplrnn,hidden=7", "set": ["model.latent=4", "drift.hidden=3"]}
    config = build_estimator(flags | {"preprocess": "stride=2,smooth=1.5", "bounds": ["a=-1,1", "b=0,"]}).config
    assert (config.model.hidden, config.model.latent, config.drift.hidden) == (7, 4, 3)
    assert (config.preprocess.stride, config.preprocess.smooth) == (2, 1.5)
    assert config.preprocess.bounds == {"a": (-1, 1), "b": (0, None)}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{FIT_COMMAND} --out study", "--overwrite"),
        (f"{FIT_COMMAND} --out new --set features=3", "Two flags set 'features'"),
        (f"{FIT_COMMAND} --out new --set trainr.rate=1", "did you mean 'trainer'"),
        (f"{FIT_COMMAND} --out new --bounds 5", "Cannot parse --bounds"),
        (f"{FIT_COMMAND} --out new --bounds 1,7 --bounds 0,9", "Two flags set"),
        (f"{FIT_COMMAND} --out new --anonymous", "only the report"),
        (f"{FIT_COMMAND} --out new --checkpoint new/model.hdsr", "path of a result file"),
        (f"{FIT_COMMAND} --out study --overwrite --checkpoint data.csv", "data.csv"),
        ("fit . --out .", "read as data"),
        ("generate study/model.hdsr --out data.csv", "--overwrite"),
        ("generate study/model.hdsr --out runs.txt", "unsupported file extension"),
        ("generate study/model.hdsr --inputs data.csv", "no inputs"),
        ("generate absent.hdsr", "absent.hdsr"),
        ("forecast study/model.hdsr data.csv --horizon 2 --out data.csv --overwrite", "is an input of this command"),
        ("evaluate study/model.hdsr data.csv --out study/features.csv", "--overwrite"),
        ("evaluate study/model.hdsr data.csv --set seed=1", "Unknown option"),
        ("infer study/model.hdsr data.csv --out study --overwrite", "is an input of this command"),
        ("report study/model.hdsr data.csv --out study/report.html", "--overwrite"),
    ],
)
def test_invalid_command_reports_cause_and_leaves_files_unchanged(line, message):
    before = read_files("study"), Path("data.csv").read_bytes()
    assert message in run_command(line, 2).stderr
    assert (read_files("study"), Path("data.csv").read_bytes()) == before


def test_overwrite_deletes_stale_report():
    before = read_files("study")
    run_command(f"{FIT_COMMAND} --out study --overwrite --seed 1")
    assert set(read_files("study")) == RESULT_FILES
    assert read_files("study")["features.csv"] != before["features.csv"]


def test_locked_output_directory_is_rejected():
    with lock_directory("locked"):
        assert "Another run" in run_command(f"{FIT_COMMAND} --out locked", 2).stderr
        assert "Another run" in run_command("infer study/model.hdsr data.csv --out locked", 2).stderr
    assert not read_files("locked")


def test_interrupted_fit_saves_partial_model_and_resumes_to_identical_result(monkeypatch):
    assert "same command" in run_interrupted(f"{FIT_COMMAND} --out new", monkeypatch).stderr
    assert set(read_files("new")) == RESULT_FILES | {"checkpoint.hdsr"}
    run_command("report new/model.hdsr data.csv")
    assert "Training stopped before its end" in Path("report.html").read_text()
    assert "Training stopped" not in Path("study/report.html").read_text()
    assert "differs in: seed" in run_command(f"{FIT_COMMAND} --out new --seed 1", 2).stderr
    assert "Resuming" in run_command(f"{FIT_COMMAND} --out new").stderr
    assert read_files("new") == {name: read_files("study")[name] for name in RESULT_FILES}


def test_external_checkpoint_overwrites_only_a_partial_model(monkeypatch):
    run_interrupted(f"{FIT_COMMAND} --out new --checkpoint external", monkeypatch)
    assert "--overwrite" in run_command(f"{FIT_COMMAND} --out study --checkpoint external", 2).stderr
    assert "Resuming" in run_command(f"{FIT_COMMAND} --out new --checkpoint external").stderr
    assert not Path("external").exists()


def test_overwrite_discards_incompatible_checkpoint(monkeypatch):
    run_interrupted(f"{FIT_COMMAND} --out new --seed 1", monkeypatch)
    run_command(f"{FIT_COMMAND} --out new --overwrite")
    assert read_files("new")["features.csv"] == read_files("study")["features.csv"]


def test_model_is_saved_when_report_fails():
    Path("new/report.html").mkdir(parents=True)
    run_command(f"fit data.csv {COLUMN_FLAGS} {FAST_FIT_FLAGS} --out new --overwrite", 2)
    assert Path("new/model.hdsr").read_bytes() == read_files("study")["model.hdsr"]


def test_commands_match_python_api_without_column_flags():
    model = hdsr_core.load("study/model.hdsr")
    data = read_cohort()
    generated = read_printed_table("generate study/model.hdsr --steps 5 --seed 2 --start=-1,2")
    np.testing.assert_allclose(generated[["a", "b"]], model.generate(5, seed=2, start=[-1, 2]).values)
    forecast = read_printed_table("forecast study/model.hdsr data.csv --horizon 3 --level 0.5")
    expected = model.forecast(data, 3, level=0.5)
    np.testing.assert_allclose(forecast[["a_lower", "b_lower"]], expected.lower.values)
    np.testing.assert_allclose(forecast[["a_median", "b_median"]], expected.median.values)
    assert list(forecast["tick"][:3]) == [60, 60.5, 61]
    scores = read_printed_table("evaluate study/model.hdsr data.csv --second data.csv --set bins=3")
    expected = model.evaluate(data, second=data, bins=3)
    np.testing.assert_allclose(scores[["d_stsp", "floor_d_h"]], expected[["d_stsp", "floor_d_h"]])
    np.testing.assert_allclose(
        read_printed_table("infer study/model.hdsr data.csv")[["f1", "f2"]], model.infer(data).features
    )


def test_forecast_reads_tables_with_model_column_names():
    model = hdsr_core.load("study/model.hdsr")
    for table in ("data.csv", pd.read_csv("data.csv")):
        np.testing.assert_allclose(model.forecast(table, 3).values, model.forecast(read_cohort(), 3).values, atol=1e-5)


def test_infer_accepts_missing_subject_column_and_other_formats():
    expected = read_printed_table("infer study/model.hdsr data.csv")["f1"]
    pd.read_csv("data.csv").query("who == 'p3'").drop(columns="who").to_csv("one.csv", index=False)
    np.testing.assert_allclose(read_printed_table("infer study/model.hdsr one.csv")["f1"], expected[[2]], rtol=1e-3)
    read_cohort().write("data.npz")
    run_command("infer study/model.hdsr data.npz --out new")
    assert set(read_files("new")) == RESULT_FILES | {"report.html"}
    np.testing.assert_allclose(pd.read_csv("new/features.csv")["f1"], expected)
    pd.read_csv("data.csv").drop(columns="b").to_csv("no_b.csv", index=False)
    assert "'b'" in run_command("infer study/model.hdsr no_b.csv", 2).stderr


def test_unnamed_subject_subset_is_rejected_except_by_infer(autoregressive):
    np.save("full.npy", autoregressive())
    np.save("subset.npy", autoregressive()[4:])
    run_command(f"fit full.npy {FAST_FIT_FLAGS} --no-report --out unnamed")
    assert len(read_printed_table("forecast unnamed/model.hdsr full.npy --horizon 1")) == 6
    assert len(read_printed_table("infer unnamed/model.hdsr subset.npy")) == 2
    for command in ("forecast --horizon 1", "evaluate", "report"):
        assert "without names" in run_command(f"{command} unnamed/model.hdsr subset.npy", 2).stderr


def test_constant_future_inputs_are_read_from_table():
    run_command(f"fit data.csv {COLUMN_FLAGS} {FAST_FIT_FLAGS} --inputs dose --out driven")
    Path("plan.csv").write_text("dose\n2\n2\n2\n")
    assert "needs them" in run_command("generate driven/model.hdsr --steps 3", 2).stderr
    forecast = read_printed_table("forecast driven/model.hdsr data.csv --horizon 3 --future-inputs plan.csv")
    model = hdsr_core.load("driven/model.hdsr")
    data = hdsr_core.read("data.csv", subject="who", time="tick", inputs="dose")
    np.testing.assert_allclose(forecast[["a", "b"]], model.forecast(data, 3, inputs=[2, 2, 2]).values)
    run_command("generate driven/model.hdsr --steps 3 --inputs plan.csv --out runs.npz")
    np.testing.assert_allclose(hdsr_core.read("runs.npz").values, model.generate(3, inputs=[2, 2, 2]).values)


@pytest.mark.parametrize("name", ["ema/rowland2020.csv", "bonn_eeg/bonn_eeg.npz", "formats/cgm_5_subjects.csv"])
def test_fit_and_generate_are_finite_on_real_data(real_data, name):
    run_command(f"fit {shlex.quote(str(real_data / name))} {FAST_FIT_FLAGS} --set trainer.batch=8 --out real")
    assert np.isfinite(pd.read_csv("real/features.csv")[["f1", "f2"]]).all(axis=None)
    run_command("generate real/model.hdsr --steps 20 --out runs.csv")
    assert np.isfinite(hdsr_core.read("runs.csv").values).all()


def test_general_bounds_apply_to_the_other_channels_of_a_stored_model():
    run_command(f"{FIT_COMMAND} --out bounded --bounds -30,30 --bounds a=-40,50")
    options = hdsr_core.load("bounded/model.hdsr").fitted.preprocessor.options
    assert options.get_channel_bounds(["b", "a"]).tolist() == [[-30, -40], [30, 50]]
    for channel, exit_code in [("a", 0), ("b", 2)]:
        table = pd.read_csv("data.csv")
        table[channel] += 35 - table[channel].max()
        table.to_csv("shifted.csv", index=False)
        result = run_command("forecast bounded/model.hdsr shifted.csv --horizon 1", exit_code)
        assert ("outside its channel's bounds" in result.stderr) == bool(exit_code)
