import numpy as np
import pytest

from hdsr_core.sweeps.document import Document
from hdsr_core.sweeps.plan import PlannedRun
from hdsr_core.sweeps.render import render_latex, render_markdown
from hdsr_core.sweeps.spec import Spec
from hdsr_core.sweeps.summary import apply_holm_correction, summarise_runs


def test_cells_are_paired_with_baseline_of_same_data():
    data = [{"simulate": "lorenz63"}, {"simulate": "chua"}]
    content = {"data": data, "matrix": {"features": [1, 2]}, "baseline": {"features": 2}, "seeds": 3, "scores": "d_h"}
    spec = Spec.from_document(Document.from_source(content))
    scores = [[2.0, 4.0, 13.0], [1.0, 2.0, 10.0], [5.0, 6.0, 7.0], [5.0, 6.0, 7.0]]

    def make_record(value):
        subjects = {"subject": list("abcdef"), "d_h": [value * k for k in range(1, 7)]}
        record = {"status": "ok", "parameters": {"total": 9}, "seconds": 1.0, "subjects": subjects}
        return record | {"scores": {"d_h": value, "floor_d_h": 0.5}}

    runs = [
        PlannedRun(cell, seed, "", make_record(score))
        for cell, row in zip(spec.cells, scores, strict=True)
        for seed, score in enumerate(row)
    ]
    summary = summarise_runs(spec, runs)

    assert list(summary["baseline"]) == [False, True, False, True]
    assert list(summary["d_h"]) == [4, 2, 6, 6]
    assert list(summary["d_h_mad"]) == [2, 1, 1, 1]
    # The differences 1, 2, 3 give t = 2 sqrt(3); six differences of one sign give p = 2 / 64. Two cells are tested.
    assert list(summary["d_h_p_seeds"]) == pytest.approx([2 * 0.07418, np.nan, 1, np.nan], rel=1e-3, nan_ok=True)
    assert list(summary["d_h_p_subjects"]) == pytest.approx([2 * 2 / 64, np.nan, 1, np.nan], nan_ok=True)


def test_holm_correction_is_step_down_and_monotonic():
    np.testing.assert_allclose(apply_holm_correction(np.array([0.04, np.nan, 0.01, 0.03])), [0.06, np.nan, 0.03, 0.06])


def test_labels_are_escaped_in_markdown_and_latex():
    table = [["data"], [r"a|b <i> \input{x} 5%"]]
    assert r"| a\|b \<i\> \\input{x} 5% |" in render_markdown(table)
    assert r"\textbackslash{}input\{x\} 5\%" in render_latex(table)
