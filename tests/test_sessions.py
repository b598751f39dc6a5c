"""Use in an interactive interpreter, which has no importable main module, and in spawned processes."""

import subprocess
import sys

INTERACTIVE_INPUT = """
import multiprocessing, operator, attrs, numpy as np, hdsr_core

@attrs.frozen(kw_only=True)
class Decay(hdsr_core.DSRModel):
    def weights(self, problem):
        return {"a": hdsr_core.Weight((problem.latent,), 0.1)}
    def step(self, w, z, u):
        return z * (0.9 + w["a"][:, None])

hdsr_core.register("decay", Decay)
data = np.random.default_rng(0).normal(size=(3, 60, 2)).cumsum(1)
options = {"trainer": {"dynamics": "stochastic", "updates": 5}, "features": 2}
model = hdsr_core.build("decay", **options).fit(data, check=False)
model.save("a modèl.hdsr")
print("loaded", hdsr_core.load("a modèl.hdsr").features.equals(model.features), "3 subjects" in model._repr_html_())

fit = operator.methodcaller("fit", data, check=False)
with multiprocessing.get_context("spawn").Pool(1) as pool:
    fitted = pool.apply(fit, [hdsr_core.build(**options)])

print("spawned", fitted.features.equals(fit(hdsr_core.build(**options)).features))
"""


def test_interactive_component_round_trips_and_spawned_fit_is_identical(tmp_path):
    python = [sys.executable, "-X", "utf8", "-c", "import code; code.interact(local=globals())"]
    result = subprocess.run(python, input=INTERACTIVE_INPUT, cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert "Traceback" not in result.stderr, result.stderr
    assert "loaded True True" in result.stdout
    assert "spawned True" in result.stdout
