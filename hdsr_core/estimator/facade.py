"""`Estimator`, with the methods that create or store a fitted model."""

import html
import os
from pathlib import Path
from typing import Any, Self, final

import attrs

from hdsr_core.estimator.arguments import print_reading_notes
from hdsr_core.estimator.predictions import EstimatorPredictions
from hdsr_core.fitting.pipeline import fit_cohort
from hdsr_core.inference.new_subjects import coerce_feature_points, infer_subjects, interpolate_subjects
from hdsr_core.ingestion.coercion import coerce_to_cohort
from hdsr_core.modeling.fitted_model import FittedModel
from hdsr_core.prediction.alignment import align_cohort
from hdsr_core.prediction.free_runs import add_free_run_check
from hdsr_core.runtime.parallel import configure_execution
from hdsr_core.runtime.precompilation.pool import compile_in_parallel
from hdsr_core.serialization.model_file import write_model
from hdsr_core.training.devices import DeviceSelector
from hdsr_core.utils.formatting import format_count
from hdsr_core.utils.validation import validate_integer


@final
@attrs.define(eq=False, repr=False)
class Estimator(EstimatorPredictions):
    """One generative model per subject, coupled by shared weights.

    Any data argument may be a `Cohort`, a path, a DataFrame, an array or tensor (subjects, time, channels), a list or
    dict of (time, channels) arrays, or a dict of DataFrames. NaN means not observed. Unless it is a `Cohort`, the
    notes on how it was read are printed to standard error.
    """

    def fit(
        self,
        data: Any,
        *,
        seed: int = 0,
        device: str = "auto",
        threads: int | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        progress: bool = True,
        check: bool = True,
        warm_start: bool = False,
    ) -> Self:
        """Fit `data`. The same data, seed, machine and device give the same model, for any `threads`.

        After a KeyboardInterrupt during training, the estimator holds the partially trained model.

        Args:
            data: The training series, (subjects, time, channels). Their lengths may differ.
            seed: The seed of all random draws.
            device: "cpu", "cuda" or "cuda:N". "auto" selects a GPU if there is one and the fit is large enough to gain.
            threads: The maximum number of CPU threads; by default all available cores.
            checkpoint: A file to which training progress is written, and from which the fit resumes if it exists.
            progress: Whether to show a progress bar in a terminal or notebook.
            check: Whether to compare the model with a linear baseline on held-out samples; see `check`.
            warm_start: Whether a fitted estimator continues from its shared weights, with its resolved settings and
                standardisation. `data` may hold other subjects. No samples are held out, so `check` becomes None.

        Returns:
            This estimator, fitted.

        Raises:
            FitError: If training diverges.
        """
        devices = DeviceSelector(device)
        seed = validate_integer("seed", seed, 0)
        previous = self._fitted if warm_start else None
        cohort = coerce_to_cohort(data) if previous is None else align_cohort(previous, data)
        print_reading_notes((data, cohort))

        def set_fitted(fitted: FittedModel) -> None:
            self._fitted = fitted

        with configure_execution(threads), compile_in_parallel(threads), devices:
            fit_cohort(
                cohort,
                self.config,
                seed=seed,
                devices=devices,
                check=check,
                checkpoint_path=None if checkpoint is None else Path(checkpoint).expanduser(),
                show_progress=progress,
                on_result=set_fitted,
                previous=previous,
            )
        return self

    def infer(self, data: Any) -> Estimator:
        """Estimate the features of new subjects, with the shared weights frozen. This estimator is not modified.

        Args:
            data: Their series, (subjects, time, channels), with the model's channels, inputs and sampling interval.

        Returns:
            A fitted estimator whose subjects are those of `data`.
        """
        with configure_execution():
            cohort = align_cohort(self.fitted, data)
            print_reading_notes((data, cohort))
            return Estimator(self.config, add_free_run_check(infer_subjects(self.fitted, cohort), cohort))

    def at(self, features: Any) -> Estimator:
        """Create virtual subjects at points of the feature space. This estimator is not modified.

        Args:
            features: (points, features), or one point, (features,). A DataFrame's index names the subjects.

        Returns:
            A fitted estimator with one subject per point. Offset, scale and noise are interpolated between the
            nearest fitted subjects, unless a noise feature sets them.
        """
        points, names = coerce_feature_points(features, self.fitted.feature_names)
        with configure_execution():
            return Estimator(self.config, interpolate_subjects(self.fitted, points, names))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, atomically. It holds the subjects' names, summary statistics and final states.

        Args:
            path: The file to create or replace.
        """
        write_model(path, self.config, self.fitted)

    def __repr__(self) -> str:
        config = self.config if self._fitted is None else self._fitted.model.config
        components = ", ".join(type(component).__name__ for component in (config.model, config.hier))
        if self._fitted is None:
            return f"<Estimator: {components}; not fitted>"
        model = self._fitted.model
        feature_count = len(self._fitted.feature_names)
        counts = {"subject": len(self.subjects), "channel": len(self.channels), "feature": feature_count}
        sizes = ", ".join(format_count(count, noun) for noun, count in counts.items())
        return f"<Estimator: {components}; {sizes}; {model.dynamics.name} dynamics>"

    def _repr_html_(self) -> str:
        text = repr(self) if self._fitted is None else f"{self!r}\n{self.summary()}"
        return f'<pre style="white-space: pre-wrap">{html.escape(text)}</pre>'
