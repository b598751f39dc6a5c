"""The methods of `Estimator` that simulate, forecast, smooth and score series of its subjects."""

from typing import Any

import attrs
import pandas as pd

from hdsr_core.data.cohort import Cohort
from hdsr_core.estimator.arguments import create_rng, print_reading_notes
from hdsr_core.estimator.results import EstimatorResults
from hdsr_core.metrics.scores import Protocol
from hdsr_core.options.conversion import structure_options
from hdsr_core.prediction.alignment import align_known_subjects, restore_trailing_samples
from hdsr_core.prediction.evaluation import evaluate_subjects
from hdsr_core.prediction.forecasting import continue_context, forecast_cohort, generate_cohort
from hdsr_core.prediction.smoothing import cohorts as smoothing
from hdsr_core.prediction.start import is_context
from hdsr_core.runtime.parallel import configure_execution
from hdsr_core.utils.validation import validate_integer, validate_level


@attrs.define(eq=False, repr=False)
class EstimatorPredictions(EstimatorResults):
    """Predictions of the fitted model. No method modifies it."""

    def generate(
        self, steps: int, *, start: Any = None, inputs: Any = None, noise: bool = True, seed: int = 0
    ) -> Cohort:
        """Simulate one free-running trajectory per subject.

        Args:
            steps: The number of samples per subject.
            start: By default each subject continues its series. A context, as for `forecast`, is continued in its
                place, for the subjects in it. One sample, (subjects, channels), is the first row of the result. A model
                with memory takes it as the start of a trial: delayed states equal it, and unobserved ones are 0.
            inputs: Required if the model has inputs: (steps, inputs), (subjects, steps, inputs), or data with them.
            noise: Whether to add noise of the fitted variance, or to iterate the noise-free map.
            seed: The seed of the noise.

        Returns:
            A cohort of shape (subjects, steps, channels), in the data's units.
        """
        rng = create_rng(seed)
        with configure_execution():
            fitted = self.fitted
            if is_context(fitted, start):
                fitted = continue_context(fitted, self._read_known_subjects(start))
                start = None
            return generate_cohort(fitted, validate_integer("steps", steps, 1), start, inputs, rng if noise else None)

    def forecast(
        self,
        context: Any,
        horizon: int | None = None,
        *,
        times: Any = None,
        inputs: Any = None,
        level: float = 0.9,
        seed: int = 0,
    ) -> Cohort:
        """Predict the samples that follow each series of `context`, with a prediction interval.

        Args:
            context: Past samples, (subjects, time, channels), of some or all of the model's subjects.
            horizon: The number of samples to predict, at most 100,000. With exact times, they are `dt` apart.
            times: In place of `horizon`, increasing offsets from each subject's last sample, in the data's time unit
                (seconds, for timestamps). A model that works in discrete time needs multiples of its step.
            inputs: Required if the model has inputs: (horizon, inputs), (subjects, horizon, inputs), or data with them.
                With `times`, one row per offset, or a table with a time column, whose rows act at their own times.
            level: The probability that the interval covers a sample, above 0 and at most 0.995.
            seed: The seed of the ensemble's noise.

        Returns:
            The predictive mean, as a cohort of shape (subjects, horizon, channels) in the data's units. Its `.lower`
            and `.upper`, the limits of the interval, and its `.median` are cohorts of the same shape.
        """
        level = validate_level(level, 0.995)
        rng = create_rng(seed)
        with configure_execution():
            return forecast_cohort(self.fitted, self._read_known_subjects(context), horizon, times, inputs, level, rng)

    def estimate_observations(self, data: Any, *, method: str = "smoother", level: float = 0.9) -> Cohort:
        """Denoise the channels of `data`, and impute its missing values.

        Args:
            data: Series, (subjects, time, channels), of some or all of the model's subjects. They may be new trials.
            method: The samples that each estimate uses: all ("smoother"), those up to and including its own
                ("filter"), or those before it ("predictor").
            level: The probability that the band covers the value without observation noise, between 0 and 1.

        Returns:
            The expected value of every channel at every sample, as a cohort with the units, times and segments of
            `data`. Its `.lower` and `.upper` hold the limits of the band.
        """
        level = validate_level(level)
        with configure_execution():
            cohort = restore_trailing_samples(self._read_known_subjects(data), data)
            return smoothing.estimate_observations(self.fitted, cohort, method, level)

    def estimate_states(self, data: Any, *, method: str = "smoother", level: float = 0.9) -> Cohort:
        """Estimate the latent state at every sample of `data`.

        Args:
            data: Series, (subjects, time, channels), of some or all of the model's subjects. They may be new trials.
            method: "smoother", "filter" or "predictor"; see `estimate_observations`.
            level: The probability that the band covers a coordinate, between 0 and 1.

        Returns:
            A cohort with the times and segments of `data`, whose channels "z0", "z1", ... are the latent coordinates
            in standardised units. Its `.lower` and `.upper` hold the limits of the band.
        """
        level = validate_level(level)
        with configure_execution():
            cohort = restore_trailing_samples(self._read_known_subjects(data), data)
            return smoothing.estimate_states(self.fitted, cohort, method, level)

    def compute_log_likelihood(self, data: Any) -> pd.DataFrame:
        """Score each sample of `data` by its density given the earlier ones, in the data's units.

        Args:
            data: Series, (subjects, time, channels), of some or all of the model's subjects.

        Returns:
            One row per subject: the `log_likelihood`, and the `observation_count`, which is the number of values in it.
            Missing values, dropped outliers and a subject's constant channels are left out.
        """
        with configure_execution():
            return smoothing.compute_log_likelihood(self.fitted, self._read_known_subjects(data))

    def evaluate(
        self, data: Any, *, second: Any = None, noise: bool | None = None, seed: int = 0, **protocol: Any
    ) -> pd.DataFrame:
        """Score a free-running trajectory of each subject against `data`, in state space and in its power spectrum.

        Args:
            data: The true series, (subjects, time, channels), of some or all of the model's subjects.
            second: A second true series of each subject, for the floors. By default they compare two halves of `data`.
            noise: Whether trajectories have noise. By default they do, unless the dynamics are deterministic and the
                series is long.
            seed: The seed of the noise.
            protocol: The options of `Protocol`.

        Returns:
            One row per subject of `data`: the state-space divergence `d_stsp`, the spectral Hellinger distance `d_h`,
            `diverged`, the truth's own scores `floor_d_stsp` and `floor_d_h`, and a `note` that explains any NaN.
        """
        options = structure_options(Protocol, protocol, "evaluate")
        second_cohort = None if second is None else align_known_subjects(self.fitted, second)
        with configure_execution():
            cohort = align_known_subjects(self.fitted, data)
            print_reading_notes((data, cohort), (second, second_cohort))
            seed = validate_integer("seed", seed, 0)
            return evaluate_subjects(self.fitted, cohort, second_cohort, options, noise, seed)

    def _read_known_subjects(self, data: Any) -> Cohort:
        cohort = align_known_subjects(self.fitted, data)
        print_reading_notes((data, cohort))
        return cohort
