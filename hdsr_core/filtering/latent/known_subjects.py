"""The filter and the smoother of subjects whose `LatentResults` are known, on any of their data."""

from collections.abc import Iterator
from functools import cached_property

import attrs
import numpy as np

from hdsr_core.data.cohort import Cohort
from hdsr_core.filtering.latent.series import LatentSeries, encode_layout
from hdsr_core.filtering.latent.smoother import LatentSmoother, StatePosterior
from hdsr_core.interfaces.latent import BasisModel
from hdsr_core.modeling.channel_likelihoods import validate_support
from hdsr_core.modeling.fitted_model import FittedModel
from hdsr_core.modeling.latent.parameters import LatentDynamics, Readouts
from hdsr_core.modeling.latent.results import FIELD_WEIGHT, READOUT_WEIGHT, LatentPopulation, LatentResults
from hdsr_core.preprocessing.options import OTHER_CHANNELS
from hdsr_core.runtime.tensors import to_float32_tensor
from hdsr_core.utils.array_types import FloatArray, IntArray
from hdsr_core.utils.linear_algebra import compute_square_roots


def get_latent_parts(fitted: FittedModel) -> tuple[BasisModel, LatentPopulation]:
    """Return the dynamical model and the population of a model that a `LatentTrainer` has fitted."""
    model = fitted.model.config.model
    assert isinstance(model, BasisModel) and fitted.latent_population is not None
    return model, fitted.latent_population


def build_dynamics(fitted: FittedModel, subject_weights: FloatArray) -> LatentDynamics:
    """Return the dynamics of subjects whose maps have `subject_weights`, (subjects, latent, terms)."""
    _, population = get_latent_parts(fitted)
    weights = fitted.model.initial[FIELD_WEIGHT].double().numpy()
    return LatentDynamics(
        weights=weights,
        deviations=subject_weights - weights,
        deviation_variances=population.deviation_variances,
        process_covariance=population.process_covariance,
        initial_covariance=population.initial_covariance,
        drives=population.drives,
        drive_probabilities=population.drive_probabilities,
    )


def compute_predictor_weights(fitted: FittedModel, results: LatentResults) -> FloatArray:
    """Return the maps from [z, 1] to the predictors of the subjects of `results`, (subjects, channels, latent + 1)."""
    readouts = fitted.model.expand_codes(to_float32_tensor(results.code))[READOUT_WEIGHT]
    weights: FloatArray = readouts.double().numpy() * results.scale[..., None]
    weights[..., -1] += results.offset
    return weights


def validate_declared_supports(fitted: FittedModel, cohort: Cohort) -> None:
    """Raise DataError if a value of `cohort` is outside the support of a likelihood that the user declared."""
    _, population = get_latent_parts(fitted)
    likelihoods = dict(zip(fitted.channels, population.likelihoods.likelihoods, strict=True))
    for name, column in zip(cohort.channels, cohort.values.T, strict=True) if population.declared else ():
        if name in likelihoods and {name, OTHER_CHANNELS}.intersection(population.declared):
            validate_support(likelihoods[name], column, name)


@attrs.frozen(eq=False)
class KnownSubjects:
    """The aligned `cohort`, whose subjects have the rows `results`."""

    fitted: FittedModel
    results: LatentResults
    cohort: Cohort

    @classmethod
    def from_first_samples(
        cls, fitted: FittedModel, results: LatentResults, samples: FloatArray, subject_indices: IntArray
    ) -> KnownSubjects:
        """Return trials of one sample each, (trials, channels), of the non-decreasing `subject_indices`."""
        cohort = Cohort(
            values=samples,
            offsets=np.arange(len(samples) + 1),
            owners=subject_indices,
            subjects=range(len(results)),
            channels=fitted.channels,
            inputs=np.zeros((len(samples), len(fitted.input_names))),
            input_names=fitted.input_names,
        )
        return cls(fitted, results, cohort)

    @cached_property
    def _weights(self) -> dict[str, FloatArray]:
        weights = self.fitted.model.expand_codes(to_float32_tensor(self.results.code))
        return {name: value.numpy() for name, value in weights.items()}

    @cached_property
    def _is_pooled(self) -> bool:
        """Whether all subjects have the same read-outs."""
        columns = self._weights[READOUT_WEIGHT], self.results.likelihood_parameters, self.results.has_channel
        return all((column == column[0]).all() for column in columns)

    @cached_property
    def smoother(self) -> LatentSmoother:
        model, population = get_latent_parts(self.fitted)
        validate_declared_supports(self.fitted, self.cohort)
        values = self.cohort.values
        if not self.results.has_channel.all():
            values = np.where(np.repeat(self.results.has_channel > 0, self.cohort.lengths, 0), values, np.nan)
        layout = encode_layout(self.cohort, self.fitted.preprocessor)
        series = LatentSeries.from_values(values, layout, population.likelihoods, is_pooled=self._is_pooled)
        return LatentSmoother(model, build_dynamics(self.fitted, self._weights[FIELD_WEIGHT]), series)

    @cached_property
    def readouts(self) -> Readouts:
        """Those of the blocks of the smoother's series."""
        series = self.smoother.series
        subjects = np.repeat(np.arange(len(series.blocks)), [len(block.channels) for block in series.blocks])
        return self.select_readouts(subjects, series.row_channels)

    def estimate_posterior(self, *, smooths: bool) -> StatePosterior:
        return self.smoother.run(self.readouts, smooths=smooths)

    def iterate_predictors(
        self, means: FloatArray, covariances: FloatArray
    ) -> Iterator[tuple[slice, IntArray, FloatArray, FloatArray, FloatArray]]:
        """Yield steps and the channels that they have, with the predictors' moments and the likelihood parameters."""
        for subject, block in enumerate(self.smoother.series.blocks):
            channels = np.flatnonzero(self.results.has_channel[subject])
            readouts = self.select_readouts(np.full(len(channels), subject), channels)
            for steps, _ in block.iterate_tiles() if len(channels) else ():
                yield (
                    steps,
                    channels,
                    *readouts.compute_predictors(means[steps], covariances[steps]),
                    readouts.parameters,
                )

    def compute_expected_values(self, means: FloatArray, covariances: FloatArray) -> FloatArray:
        """Return the mean of each channel, (steps, channels), under Gaussian states."""
        likelihoods = get_latent_parts(self.fitted)[1].likelihoods
        expected = np.full(self.cohort.values.shape, np.nan)
        for steps, channels, *arguments in self.iterate_predictors(means, covariances):
            expected[steps, channels] = likelihoods.select(channels).compute_expected_value(*arguments)
        return expected

    def update_final_states(self, filtered: StatePosterior) -> LatentResults:
        """Return `results` with the `filtered` states at the end of each series."""
        series = self.smoother.series
        last = series.subject_offsets[1:] - 1
        return attrs.evolve(
            self.results,
            final_state=filtered.means[last].astype(np.float32),
            final_state_factor=compute_square_roots(filtered.covariances[last]),
            final_phase=series.phases[last].astype(float),
            final_drive_probabilities=filtered.drive_probabilities[last].clip(0, 1),
        )

    def select_readouts(self, subjects: IntArray, channels: IntArray) -> Readouts:
        """Return one read-out for each pair of a subject's and a channel's index."""
        return Readouts(
            weights=self._weights[READOUT_WEIGHT][subjects, channels].astype(float),
            locations=self.results.offset[subjects, channels],
            scales=self.results.scale[subjects, channels],
            parameters=self.results.likelihood_parameters[subjects, channels],
        )
