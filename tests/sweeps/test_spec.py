"""Expansion and validation of specs. No test here fits a model."""

import numpy as np
import pytest

import hdsr_core
from hdsr_core.sweeps.document import Document
from hdsr_core.sweeps.sources import DataSource
from hdsr_core.sweeps.spec import Spec

DATA = "data: {simulate: lorenz63, subjects: 2, steps: 50}\n"


@pytest.fixture
def spec_writer(tmp_path):
    def write_spec(text):
        path = tmp_path / "spec.yaml"
        path.write_text(text, encoding="utf-8-sig", newline="\r\n")
        return path

    return write_spec


def test_cells_are_matrix_product_minus_exclusions_plus_inclusions(spec_writer):
    path = spec_writer(
        DATA
        + """
matrix:
  model: [shplrnn, rnn, {name: lstm, hidden: 16}]
  hier: [linear, outer, independent]
  trainer.rate: [1e-3, 0.01]
exclude: [{model: lstm, hier: outer}]
include: [{model: lstm, hier: outer, features: 2}]
seeds: 3
"""
    )
    cells = hdsr_core.sweep_cells(path)
    assert list(cells) == ["model", "hier", "trainer.rate", "features", "seed", "status"]
    assert len(cells) == (18 - 2 + 1) * 3
    assert set(cells.query("model == 'lstm,hidden=16'")["hier"]) == {"linear", "independent"}
    assert set(cells["trainer.rate"]) == {0.001, 0.01, ""}


def test_fixed_options_apply_to_their_named_component_or_to_all():
    spec = {
        "data": [{"simulate": "lorenz63"}, {"simulate": "chua", "name": "circuit"}],
        "fixed": {"model": {"name": "shplrnn", "clipped": True}, "trainer.updates": 5, "data.steps": 70},
        "matrix": {"model": ["shplrnn", "rnn"], "trainer": ["gtf"]},
    }
    cells = Spec.from_document(Document.from_source(spec)).cells
    assert [cell.labels["data"] for cell in cells] == ["lorenz63", "lorenz63", "circuit", "circuit"]
    assert [cell.settings["model"] for cell in cells[:2]] == [{"name": "shplrnn", "clipped": True}, {"name": "rnn"}]
    assert all(cell.settings["trainer"]["updates"] == 5 and cell.settings["data"]["steps"] == 70 for cell in cells)


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("matrx: {}", 2, "did you mean 'matrix'"),
        ("model: rnn", 2, "`fixed`"),
        ("matrix:\n  model:\n    - rnn\n    - shplrn", 5, "did you mean 'shplrnn'"),
        ("matrix:\n  trainer.updats: [1]\n  hier: [linear]", 3, "did you mean 'updates'"),
        ("matrix:\n  traner.updates: [1]", 3, "did you mean 'trainer'"),
        ("fixed:\n  trainer:\n    updates: 2.5\n    window: 4", 4, "an integer"),
        ("matrix:\n  data.nose: [0.1]", 3, "did you mean 'noise'"),
        ("matrix:\n  hier: [linear, outer]\nexclude:\n  - {hier: outr}", 5, "did you mean 'outer'"),
        ("matrix:\n  hier: [linear]\n  hier: [outer]", 4, "twice"),
        ("matrix:\n  model: [{name: rnn, hidden: 3}]\n  model.hidden: [4]", 4, "twice"),
        ("fixed: {features: 2}\nmatrix: {features: [1, 3]}", 2, "overrides"),
        ("matrix:\n  hier: []", 3, "no values"),
        ("seeds: 0", 2, "seeds"),
        ("device: auto", 2, "use cpu or cuda"),
        ("scores: [d_stps]", 2, "did you mean 'd_stsp'"),
        ("evaluate:\n  bin: 5", 3, "did you mean 'bins'"),
        ("baseline: {hier: outer}", 2, "No cell"),
        ("matrix: {hier: [a, b}", 2, "Invalid YAML"),
        ("seeds: !!int many", 2, "not a valid int"),
    ],
)
def test_invalid_spec_reports_line_before_writing_output(spec_writer, tmp_path, text, line, message):
    with pytest.raises(hdsr_core.HDSRError) as caught:
        hdsr_core.sweep(spec_writer(DATA + text), tmp_path / "out")
    assert f"spec.yaml, line {line}" in caught.value.where
    assert message in str(caught.value)
    assert not (tmp_path / "out").exists()


def test_spec_cannot_execute_code(spec_writer, tmp_path):
    marker = tmp_path / "marker"
    with pytest.raises(hdsr_core.OptionError, match="tag"):
        hdsr_core.sweep_cells(spec_writer(f"data: !!python/object/apply:os.mkdir ['{marker}']"))
    with pytest.raises(hdsr_core.OptionError, match="Unknown model"):
        hdsr_core.sweep_cells(spec_writer(DATA + "matrix: {model: ['os:mkdir']}"))
    assert not marker.exists()


def test_oversized_spec_is_rejected(spec_writer):
    axes = "".join(f"  trainer.o{axis}: {list(range(10))}\n" for axis in range(30))
    with pytest.raises(hdsr_core.OptionError, match="limit is 20,000"):
        hdsr_core.sweep_cells(spec_writer(DATA + "matrix:\n" + axes))
    with pytest.raises(hdsr_core.OptionError, match="nested"):
        hdsr_core.sweep_cells(spec_writer("matrix: &loop [*loop, *loop]"))


def test_paths_are_relative_to_spec_and_fingerprint_depends_on_content(spec_writer, tmp_path):
    series = np.random.default_rng(0).normal(size=(2, 50, 2))
    for name, values in {"a.csv": series, "b.csv": series, "c.csv": series + 1}.items():
        hdsr_core.Cohort.from_arrays(values).write(tmp_path / name)
    document = Document.from_source(spec_writer("{}"))
    a, b, c = (DataSource.from_document(document, {"path": name}) for name in ("a.csv", "b.csv", "c.csv"))
    assert a.compute_fingerprint() == b.compute_fingerprint() != c.compute_fingerprint()
    assert (list(a.load_split(0).train.lengths), list(a.load_split(0).test.lengths)) == ([40, 40], [10, 10])
    with pytest.raises(hdsr_core.DataError, match="changed"):
        c.load_split(0, a.compute_fingerprint())
    with pytest.raises(hdsr_core.DataError, match=r"(?s)line 2.*did you mean 'a.csv'"):
        hdsr_core.sweep_cells(spec_writer("data:\n  path: aa.csv\n  holdout: 0.5"))


@pytest.mark.parametrize(
    "text",
    ['data: "\\UFFFFFFFF"', "%YAML 1.3\n---\nseeds: 1", f"%YAML 1.{'1' * 5000}\n---\n", f"seeds: 0x{'f' * 5000}"],
    ids=["escape", "version", "long version", "long number"],
)
def test_yaml_scanner_errors_become_option_errors(tmp_path, text):
    (tmp_path / "spec.yaml").write_text(text)
    with pytest.raises(hdsr_core.OptionError, match=r"spec\.yaml"):
        hdsr_core.sweep_cells(tmp_path / "spec.yaml")


def test_located_error_keeps_cause_location_and_fix_as_attributes(spec_writer):
    path = spec_writer(DATA + "matrix:\n  trainer.updats: [1]")
    with pytest.raises(hdsr_core.OptionError) as caught:
        hdsr_core.sweep_cells(path)
    assert caught.value.cause == "Unknown option 'updats'."
    assert caught.value.where == f"trainer 'gtf'; {path}, line 3, at matrix.trainer.updats[0]"
    assert caught.value.fix == "did you mean 'updates'?"
