"""The members of `Estimator` that read the fitted model, and need no data."""

from typing import Any

import attrs
import numpy as np
import pandas as pd

from hdsr_core.errors import FitError
from hdsr_core.inference.diagnostics import format_summary
from hdsr_core.inference.features import compute_feature_errors, compute_feature_paths, compute_features
from hdsr_core.inference.verdict import Verdict, flag_poor_fits
from hdsr_core.modeling.config import FitConfig
from hdsr_core.modeling.fitted_model import FittedModel, HoldoutResult
from hdsr_core.modeling.timing import compute_time_scales
from hdsr_core.prediction.latent_module import LatentStepModule
from hdsr_core.prediction.step_module import StepModule
from hdsr_core.runtime.parallel import configure_execution
from hdsr_core.utils.array_types import FloatArray
from hdsr_core.utils.validation import validate_integer


@attrs.define(eq=False, repr=False)
class EstimatorResults:
    """The requested configuration, and the tables and weights of its fit."""

    config: FitConfig
    _fitted: FittedModel | None = None

    @property
    def fitted(self) -> FittedModel:
        """The result of the fit as plain data, which the analyses read."""
        if self._fitted is None:
            raise FitError("This model has not been fitted.", fix="call `fit` first, or `load` a saved one.")
        return self._fitted

    @property
    def subjects(self) -> tuple[str, ...]:
        """The subjects' names, in the row order of all results."""
        return self.fitted.subjects

    @property
    def channels(self) -> tuple[str, ...]:
        """The channels' names, in the column order of all series."""
        return self.fitted.channels

    @property
    def settings(self) -> dict[str, Any]:
        """The resolved value of every option, in the form that `build(**settings)` takes."""
        return self.fitted.model.config.to_settings()

    @property
    def features(self) -> pd.DataFrame:
        """(subjects, features), centred: the principal axes of the dynamics, largest first; then any noise features."""
        with configure_execution():
            return self._to_feature_frame(compute_features(self.fitted))

    @property
    def feature_errors(self) -> pd.DataFrame:
        """(subjects, features): standard errors, calibrated on the training cohort. NaN if no weights are shared."""
        return self._to_feature_frame(compute_feature_errors(self.fitted))

    @property
    def time_scales(self) -> pd.Series:
        """(subjects,): each one's speed relative to the cohort's, or 1 if none was fitted. No feature includes it."""
        with configure_execution():
            return pd.Series(
                compute_time_scales(self.fitted.model, self.fitted.own.code), self.features.index, name="time_scale"
            )

    def feature_path(self, points: int = 101) -> pd.DataFrame:
        """Return each subject's features as a function of time. They are constant unless the model has drift.

        Args:
            points: The number of evenly spaced times per series, from 2 to 100,000.

        Returns:
            (subjects * points, features), indexed by subject and by `share`: the fraction of the series, from 0 to 1.
        """
        fitted = self.fitted
        point_count = validate_integer("points", points, 2, 100_000)
        with configure_execution():
            paths = compute_feature_paths(fitted, point_count)
        subjects = self._subject_index
        index = pd.MultiIndex.from_product([subjects, np.linspace(0, 1, points)], names=[subjects.name, "share"])
        return pd.DataFrame(paths.reshape(len(index), -1), index, fitted.feature_names)

    @property
    def check(self) -> HoldoutResult | None:
        """The one-step MSE of the model and of the best linear model on the test split; None if it was not computed."""
        return self.fitted.check

    @property
    def verdict(self) -> Verdict:
        """Three separate answers with their uncertainty: on `prediction`, `nonlinearity` and `free_runs`."""
        return Verdict.from_fitted(self.fitted)

    @property
    def diagnostics(self) -> pd.DataFrame:
        """One row per subject: observed `samples`, forcing `gain`, error ratio (`misfit`) and `flagged`.

        The error ratio is the model's one-step MSE over that of an AR(2) model of that subject alone. A subject is
        flagged if its ratio is significantly above 1, or far above the median of the training cohort; if its free
        run does not match its data; or if it has no samples. `verdict.free_runs` gives the reason.
        """
        results = self.fitted.own
        columns = {
            "samples": results.observation_count.max(1).astype(int),
            "gain": results.gain,
            "misfit": results.error_ratio,
            "flagged": flag_poor_fits(self.fitted),
        }
        return pd.DataFrame(columns, self._subject_index)

    @property
    def history(self) -> pd.DataFrame:
        """The training curve, indexed by update: the `loss`, and the typical one-step `error` in standardised units."""
        updates, loss, log_error = self.fitted.history.T
        return pd.DataFrame({"loss": loss, "error": np.exp(log_error)}, pd.Index(updates.astype(int), name="update"))

    @property
    def parameter_counts(self) -> dict[str, int]:
        """The `shared` count, and the `total`, which adds each subject's code and one variance per channel."""
        shared_count = sum(value.numel() for value in self.fitted.model.shared.values())
        results = self.fitted.own
        return {"shared": shared_count, "total": shared_count + results.code.size + results.variance.size}

    def weights(self, subject: object) -> dict[str, FloatArray]:
        """Return a copy of one subject's weights, which act on standardised values.

        Args:
            subject: The subject's name.

        Returns:
            Each weight by name, without a subject axis. The names of the observation model's begin with "obs.".
        """
        with configure_execution():
            rows = self.fitted.build_rows([self.fitted.get_subject_index(subject)])
        weights = {**rows.w, **{f"obs.{name}": value for name, value in rows.w_obs.items()}}
        return {name: value[0].numpy().copy() for name, value in weights.items()}

    def to_module(self, subject: object) -> StepModule:
        """Return one step of a subject's noise-free map as a `torch.nn.Module`, in the data's units.

        Args:
            subject: The subject's name.

        Returns:
            A module with its own copy of the weights. `module(x, u)` maps samples, (..., channels), to the next ones.
            To iterate a model with memory, use its `encode`, `step` and `decode`.
        """
        module_type = StepModule if self.fitted.latent_population is None else LatentStepModule
        with configure_execution():
            return module_type(self.fitted, self.fitted.get_subject_index(subject))

    def summary(self) -> str:
        """Describe the quality of the fit.

        Returns:
            The three answers of `verdict`, the flagged subjects, any noise features, and one line for each note.
        """
        return "\n".join(format_summary(self.fitted))

    @property
    def _subject_index(self) -> pd.Index[str]:
        return pd.Index(self.subjects, name="/".join(self.fitted.schema.subject))

    def _to_feature_frame(self, values: FloatArray) -> pd.DataFrame:
        return pd.DataFrame(values, self._subject_index, self.fitted.feature_names, copy=True)
