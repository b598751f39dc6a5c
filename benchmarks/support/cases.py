"""The calls of the speed suite, from Python and as commands, for one cohort and one configuration."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import pandas as pd

import hdsr_core
from hdsr_core import analysis

UPDATE_COUNT = 40
GENERATED_STEP_COUNT = 1000
FORECAST_HORIZON = 20
ANALYSIS_STEP_COUNT = 200
MAX_NETWORK_CHANNELS = 64

COMPONENTS: dict[str, dict[str, Any]] = {name: {"model": name} for name in ("shplrnn", "rnn", "lstm", "mno")}
COMPONENTS |= {name: {"hier": name} for name in ("outer", "mlp", "independent")}
COMPONENTS |= {name: {"model": name} for name in ("vector-field", "var", "latent-field")}

CALLS = (
    *("read", "default-fit", "fit", "save", "load", "generate", "forecast", "infer", "evaluate", "report"),
    *("smooth", "states", "likelihood", "intervene", "network", "effects", "equations", "loadings"),
    *("jacobian", "lyapunov", "fixed-points"),
)


@attrs.define
class Case:
    """One cohort and one key of `COMPONENTS`. The files that its calls need are written to `directory` on demand.

    Attributes:
        options: Further options by their names in `hdsr fit --set`.
    """

    data: hdsr_core.Cohort
    component: str
    directory: Path
    steps: int = GENERATED_STEP_COUNT
    horizon: int = FORECAST_HORIZON
    options: dict[str, Any] = attrs.field(factory=lambda: {"trainer.updates": UPDATE_COUNT})
    _model: hdsr_core.Estimator | None = None

    @property
    def covariates(self) -> list[str]:
        has_effects = len(self.data.channels) <= MAX_NETWORK_CHANNELS and not self.data.has_exact_times
        return list(self.data.labels) if has_effects else []

    def fit_model(self) -> hdsr_core.Estimator:
        settings = {kind: {"name": name} for kind, name in COMPONENTS[self.component].items()}
        for key, value in self.options.items():
            kind, name = key.split(".")
            settings.setdefault(kind, {})[name] = value
        model = hdsr_core.build(**settings, covariates=self.covariates)
        self._model = model.fit(self.data, device="cpu", progress=False)
        return model

    @property
    def model(self) -> hdsr_core.Estimator:
        return self._model or self.fit_model()

    @cached_property
    def data_path(self) -> Path:
        path = self.directory / "data.csv"
        self.data.write(path)
        return path

    @cached_property
    def model_path(self) -> Path:
        path = self.directory / "model.hdsr"
        self.model.save(path)
        return path

    def create_inputs(self, step_count: int) -> pd.DataFrame | None:
        """Return future inputs for `step_count` steps, or None if the data have no inputs."""
        names = list(self.data.input_names)
        return pd.DataFrame(np.eye(step_count, len(names)), columns=names) if names else None

    def supports_call(self, name: str) -> bool:
        """Return whether the call `name` applies. Calls that no component affects are measured for one only."""
        return {
            "read": self.component == "shplrnn",
            "default-fit": self.component == "shplrnn",
            "infer": self.component != "independent",
            "network": len(self.data.channels) <= MAX_NETWORK_CHANNELS,
            "effects": bool(self.covariates),
            "equations": self.component == "vector-field",
        }.get(name, True)

    def prepare_call(self, name: str) -> Callable[[], object]:
        """Return the Python call `name`, with its model and files created beforehand."""
        data = self.data
        impulse = {data.channels[0]: 1}
        subject = data.subjects[0]
        return {
            "read": lambda: partial(hdsr_core.read, self.data_path),
            "default-fit": lambda: partial(hdsr_core.build().fit, data, device="cpu", progress=False),
            "fit": lambda: self.fit_model,
            "save": lambda: partial(self.model.save, self.model_path),
            "load": lambda: partial(hdsr_core.load, self.model_path),
            "generate": lambda: partial(self.model.generate, self.steps, inputs=self.create_inputs(self.steps)),
            "forecast": lambda: partial(
                self.model.forecast, data, self.horizon, inputs=self.create_inputs(self.horizon)
            ),
            "infer": lambda: partial(self.model.infer, data),
            "evaluate": lambda: partial(self.model.evaluate, data),
            "report": lambda: partial(hdsr_core.render_report, self.model, data),
            "smooth": lambda: partial(self.model.estimate_observations, data),
            "states": lambda: partial(self.model.estimate_states, data),
            "likelihood": lambda: partial(self.model.compute_log_likelihood, data),
            "intervene": lambda: partial(
                analysis.simulate_intervention, self.model, subject, steps=self.horizon, impulse=impulse
            ),
            "network": lambda: partial(analysis.estimate_network, self.model, "temporal"),
            "effects": lambda: partial(analysis.estimate_effects, self.model),
            "equations": lambda: partial(analysis.estimate_coefficients, self.model),
            "loadings": lambda: partial(analysis.compute_feature_loadings, self.model),
            "jacobian": lambda: partial(analysis.mean_jacobian, self.model, steps=ANALYSIS_STEP_COUNT),
            "lyapunov": lambda: partial(analysis.lyapunov_spectrum, self.model, steps=self.steps),
            "fixed-points": lambda: partial(analysis.fixed_points, self.model, data.subjects[::10]),
        }[name]()

    def prepare_command(self, name: str) -> list[object] | None:
        """Return the arguments of `hdsr` that make the call `name`, or None if it has no command."""
        output_path = self.directory / "out"
        fit_flags = [f"--{kind}={component}" for kind, component in COMPONENTS[self.component].items()]
        fit_flags += [f"--set={key}={value}" for key, value in self.options.items()]
        fit_flags += ["--device=cpu", "--no-report", "--out", output_path, "--overwrite"]
        report_flags = ["--out", output_path.with_suffix(".html"), "--overwrite"]
        impulse_flags = ["--subject", self.data.subjects[0], "--impulse", f"{self.data.channels[0]}=1"]

        def write_inputs(step_count: int) -> list[object]:
            if (inputs := self.create_inputs(step_count)) is None:
                return []
            inputs.to_csv(self.directory / "future.csv", index=False)
            return ["--future-inputs", self.directory / "future.csv"]

        if name in ("network", "effects", "equations", "loadings"):
            return [name, self.model_path]
        if name in ("infer", "evaluate", "smooth"):
            return [name, self.model_path, self.data_path]
        return {
            "read": lambda: ["inspect", self.data_path],
            "fit": lambda: ["fit", self.data_path, *fit_flags],
            "generate": lambda: ["generate", self.model_path, "--steps", self.steps, *write_inputs(self.steps)],
            "forecast": lambda: [
                *("forecast", self.model_path, self.data_path, "--horizon", self.horizon),
                *write_inputs(self.horizon),
            ],
            "report": lambda: ["report", self.model_path, self.data_path, *report_flags],
            "states": lambda: ["smooth", self.model_path, self.data_path, "--states"],
            "intervene": lambda: ["intervene", self.model_path, "--steps", self.horizon, *impulse_flags],
        }.get(name, lambda: None)()


@contextlib.contextmanager
def open_case(data: hdsr_core.Cohort, component: str, **fields: Any) -> Iterator[Case]:
    """Yield a Case with a temporary directory."""
    with tempfile.TemporaryDirectory() as directory:
        yield Case(data, component, Path(directory), **fields)
