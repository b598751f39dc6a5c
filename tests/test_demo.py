import functools
import re
import runpy
import sys
from pathlib import Path

from matplotlib.image import imread

import hdsr_core


def test_demo_prints_scores_and_writes_plot_and_report(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(hdsr_core, "simulate", functools.partial(hdsr_core.simulate, steps=100, test_steps=500))
    monkeypatch.setattr(sys, "argv", ["demo.py", "--out", str(tmp_path), "--updates", "20"])
    runpy.run_path(str(Path(__file__).parents[1] / "examples" / "demo.py"), run_name="__main__")
    assert re.search(r"D_stsp( +\d+\.\d+){3}\n", capsys.readouterr().out)
    assert imread(tmp_path / "attractors.png").std() > 0.05
    assert "64 subjects" in (tmp_path / "report.html").read_text(encoding="utf-8")
