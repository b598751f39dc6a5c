"""The training loop of a latent model that continues from the dynamics and read-outs of an earlier fit."""

import attrs
import numpy as np

from hdsr_core.data.cohort import Cohort
from hdsr_core.filtering.latent.known_subjects import KnownSubjects, get_latent_parts
from hdsr_core.filtering.latent.series import LatentSeries
from hdsr_core.inference.latent_subjects import infer_latent_subjects, restrict_config
from hdsr_core.modeling.fitted_model import FittedModel
from hdsr_core.modeling.latent.parameters import Readouts
from hdsr_core.modeling.latent.results import LatentResults
from hdsr_core.training.latent.loop import LatentData, LatentLoop
from hdsr_core.training.latent.sampling import sample_training_subjects


def create_latent_warm_loop(previous: FittedModel, cohort: Cohort, seed: int) -> LatentLoop:
    """Return a loop on the aligned `cohort`, from the results of `infer`. Each of its channels must have a value."""
    subset = sample_training_subjects(cohort, seed)
    inferred = infer_latent_subjects(previous, subset)
    population = get_latent_parts(inferred)[1]
    config = restrict_config(previous.model.config, cohort.channels)
    data = LatentData(
        cohort=subset,
        preprocessor=attrs.evolve(inferred.preprocessor, options=config.preprocess),
        supports=tuple(likelihood.support for likelihood in population.likelihoods.likelihoods),
    )
    loop = LatentLoop.create(data, config, seed, population.likelihoods)
    assert isinstance(inferred.own, LatentResults)
    known = KnownSubjects(inferred, inferred.own, subset)
    loop.solver.resume_from(known.smoother.dynamics, _average_readouts(known, loop.solver.series), population.prior)
    return loop


def _average_readouts(known: KnownSubjects, series: LatentSeries) -> Readouts:
    """Return the read-outs of the blocks of `series`: the means over those of a block's subjects that observe each."""
    subjects, channels = np.nonzero(known.results.observation_count)
    readouts = attrs.asdict(known.select_readouts(subjects, channels), recurse=False)
    rows = np.arange(len(channels)) if len(series.blocks) > 1 else channels
    means = {}
    for name, array in readouts.items():
        sums = np.zeros((len(series.row_channels), *array.shape[1:]))
        np.add.at(sums, rows, array)
        means[name] = (sums.T / np.bincount(rows)).T
    return Readouts(**means)
