"""In a stochastic model of format 1, the code also predicts the noise. Commit 5488c91 wrote these files."""

import json
import shutil
from pathlib import Path

from numpy.testing import assert_allclose

import hdsr_core

DIRECTORY = Path(__file__).with_name("format-1-stochastic")
EXPECTED = json.loads((DIRECTORY / "expected.json").read_text())


def test_model_infers_the_same_features_after_saving_again(tmp_path):
    hdsr_core.load(DIRECTORY / "model.hdsr").save(tmp_path / "model.hdsr")
    model = hdsr_core.load(tmp_path / "model.hdsr")
    assert_allclose(model.features, EXPECTED["features"], atol=1e-4)
    assert_allclose(model.infer(DIRECTORY / "data.npz").features, EXPECTED["inferred features"], atol=5e-3)


def test_checkpoint_resumes_to_the_same_features_also_after_it_is_rewritten(tmp_path):
    checkpoint = shutil.copy(DIRECTORY / "checkpoint.hdsr", tmp_path)
    for _ in range(2):
        model = hdsr_core.build(**EXPECTED["settings"])
        model.fit(DIRECTORY / "data.npz", checkpoint=checkpoint, check=False, progress=False)
        assert_allclose(model.features["f1"], [row[0] for row in EXPECTED["features"]], atol=0.02)
