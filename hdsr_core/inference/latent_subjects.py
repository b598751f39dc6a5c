"""New subjects of a latent model: their read-outs and deviations, with the shared dynamics frozen."""

from collections import Counter
from collections.abc import Sequence

import attrs
import numpy as np

from hdsr_core.data.cohort import Cohort
from hdsr_core.data.schema import make_default_names
from hdsr_core.data.support import Support, detect_supports
from hdsr_core.filtering.latent.known_subjects import build_dynamics, get_latent_parts, validate_declared_supports
from hdsr_core.filtering.latent.series import LatentSeries, encode_layout
from hdsr_core.filtering.latent.sites import compute_constant_log_likelihood
from hdsr_core.filtering.latent.smoother import LatentSmoother
from hdsr_core.inference.diagnostics import build_subject_notes
from hdsr_core.inference.latent_assembly import (
    SubjectReadouts,
    bind_population,
    bind_units,
    create_neutral_population,
    encode_codes,
    estimate_results,
    resize_basis,
)
from hdsr_core.interfaces.latent import LatentTrainer
from hdsr_core.interfaces.likelihood import Likelihood
from hdsr_core.modeling.channel_likelihoods import CANDIDATE_LIKELIHOODS, ChannelLikelihoods
from hdsr_core.modeling.config import ResolvedConfig
from hdsr_core.modeling.fitted_model import FittedModel
from hdsr_core.modeling.latent.parameters import Readouts
from hdsr_core.modeling.latent.results import FIELD_WEIGHT, RADIUS_WEIGHT, READOUT_WEIGHT, LatentResults
from hdsr_core.options.components import serialize_component
from hdsr_core.preprocessing.options import OTHER_CHANNELS
from hdsr_core.preprocessing.subsampling import sample_subjects
from hdsr_core.training.latent.frozen import fit_with_frozen_dynamics
from hdsr_core.training.latent.initialization import initialize_readouts
from hdsr_core.training.latent.loop import MIN_OWN_READOUT_STEPS, select_pooling
from hdsr_core.training.latent.sampling import iterate_trial_chunks
from hdsr_core.utils.array_types import FloatArray, IntArray

_MAX_COMPARED_VALUES = 1 << 18
_OTHER_CHANNELS_NOTE = (
    "The model's read-outs predict these data worse than constants do, so the channels were treated as new ones."
)


def infer_latent_subjects(fitted: FittedModel, cohort: Cohort, *, trusts_names: bool = False) -> FittedModel:
    """Return `fitted` with the subjects and the channels of the aligned `cohort`.

    Args:
        trusts_names: Whether a channel with a known name is that channel even if its read-out does not fit.
    """
    _, population = get_latent_parts(fitted)
    validate_declared_supports(fitted, cohort)
    sources = _find_known_channels(fitted, cohort)
    notes: tuple[str, ...] = ()
    if not trusts_names and (sources >= 0).any() and _has_other_channels(fitted, cohort, sources):
        sources, notes = np.full(len(sources), -1), (_OTHER_CHANNELS_NOTE,)
    likelihoods, channel_readouts = _build_channel_readouts(fitted, cohort, sources)
    is_known = sources >= 0
    is_pooled = select_pooling(cohort) == "full" and _get_pooling(fitted) != "none"
    if is_known.all() and _get_pooling(fitted) != "full":
        is_pooled = False
    is_one_session = is_pooled and not is_known.any()  # its subjects are trials, which share their deviations
    dynamics_parts, readout_parts = [], []
    for chunk in iterate_trial_chunks(cohort):
        series = LatentSeries.from_values(
            chunk.values, encode_layout(chunk, fitted.preprocessor), likelihoods, is_pooled=is_pooled
        )
        deviations, block_readouts = fit_with_frozen_dynamics(
            _create_smoother(fitted, series.merge_subjects() if is_one_session else series),
            channel_readouts,
            is_known,
            population.prior,
            1 if is_one_session else fitted.model.problem.subjects,
        )
        dynamics_parts.append(np.broadcast_to(deviations, (len(chunk), *deviations.shape[1:])))
        readout_parts.append(SubjectReadouts.from_blocks(series, block_readouts, len(sources)))

    readouts = SubjectReadouts.concatenate(readout_parts)
    mean_weights, mean_parameters = readouts.compute_means()
    initial = {name: value.numpy() for name, value in fitted.model.initial.items()}
    model = bind_population(
        fitted.model,
        initial[FIELD_WEIGHT],
        float(initial[RADIUS_WEIGHT][0]),
        np.where(is_known[:, None], channel_readouts.weights, mean_weights),
    )
    config = restrict_config(model.config, cohort.channels)
    inferred = attrs.evolve(
        fitted,
        model=attrs.evolve(model, config=config),
        preprocessor=bind_units(
            attrs.evolve(fitted.preprocessor, options=config.preprocess),
            channel_readouts.locations,
            channel_readouts.scales,
            cohort,
        ),
        latent_population=attrs.evolve(
            population,
            likelihoods=likelihoods,
            likelihood_parameters=np.where(is_known[:, None], channel_readouts.parameters, mean_parameters),
            is_shared=np.where(is_known, population.is_shared[sources], is_pooled & readouts.is_fitted.any(0)),
        ),
        feature_basis=resize_basis(fitted.feature_basis, initial[FIELD_WEIGHT].size, model.code_size),
        subjects=cohort.subjects,
        channels=cohort.channels,
        schema=cohort.schema,
        check=None,
        network_statistics=None,
    )
    results = LatentResults.concatenate(
        [
            estimate_results(inferred, chunk, encode_codes(model, deviations, own), own)
            for chunk, deviations, own in zip(iterate_trial_chunks(cohort), dynamics_parts, readout_parts, strict=True)
        ]
    )
    statistics = create_neutral_population(results.variance.mean(0))
    statistics = attrs.evolve(statistics, median_error_ratio=fitted.population.median_error_ratio)
    return attrs.evolve(
        inferred, own=results, population=statistics, notes=(*notes, *build_latent_notes(cohort, results))
    )


def build_latent_notes(cohort: Cohort, results: LatentResults) -> tuple[str, ...]:
    """Return `build_subject_notes`, in which a channel that a subject does not have is not reported as imputed."""
    counts = np.where(results.has_channel > 0, results.observation_count, 1)
    notes = build_subject_notes(cohort, attrs.evolve(results, observation_count=counts))
    if not cohort.has_exact_times:
        return notes
    return (
        *notes,
        f"The sampling intervals differ slightly, and each was treated as one step of {cohort.schema.dt:.3g}.",
    )


def _get_pooling(fitted: FittedModel) -> str | None:
    trainer = fitted.model.config.trainer
    assert isinstance(trainer, LatentTrainer)
    return trainer.pooling


def _create_smoother(fitted: FittedModel, series: LatentSeries) -> LatentSmoother:
    """Return a smoother in which every subject of `series` has the population's dynamics."""
    weights = np.tile(fitted.model.initial[FIELD_WEIGHT].numpy(), (len(series.subject_steps), 1, 1))
    return LatentSmoother(get_latent_parts(fitted)[0], build_dynamics(fitted, weights), series)


def restrict_config(config: ResolvedConfig, channels: Sequence[str]) -> ResolvedConfig:
    """Return `config` with only the names of `channels` in its options `bounds` and `likelihood`."""
    names = {OTHER_CHANNELS, *channels}
    bounds = config.preprocess.bounds
    if isinstance(bounds, dict):
        bounds = {name: interval for name, interval in bounds.items() if name in names}
    likelihood = {name: each for name, each in config.likelihood.items() if name in names}
    return attrs.evolve(config, preprocess=attrs.evolve(config.preprocess, bounds=bounds), likelihood=likelihood)


def _find_known_channels(fitted: FittedModel, cohort: Cohort) -> IntArray:
    """Return the model's index of each channel of `cohort`, or -1 if it is new or has left its detected support."""
    _, population = get_latent_parts(fitted)
    is_other_array = cohort.channels == make_default_names(len(cohort.channels)) != fitted.channels
    indices = (
        {} if is_other_array or _get_pooling(fitted) == "none" else {name: i for i, name in enumerate(fitted.channels)}
    )
    sources = np.array([indices.get(name, -1) for name in cohort.channels])
    for index in np.flatnonzero(sources >= 0):
        if population.likelihoods.likelihoods[sources[index]].support.excludes(cohort.values[:, index]).any():
            sources[index] = -1
    return sources


def _has_other_channels(fitted: FittedModel, cohort: Cohort, sources: IntArray) -> bool:
    """Return whether the read-outs of the known channels give a lower bound than constants that are fitted to them."""
    _, population = get_latent_parts(fitted)
    sample = sample_subjects(cohort, len(cohort), _MAX_COMPARED_VALUES, 0)
    if len(sample.values) < MIN_OWN_READOUT_STEPS or population.readout_variances.min() > 1e-3:
        return False
    known = np.flatnonzero(sources >= 0)
    layout = encode_layout(sample, fitted.preprocessor)
    series = LatentSeries.from_values(
        sample.values[:, known], layout, population.likelihoods.select(sources[known]), is_pooled=True
    )
    readouts = _get_population_readouts(fitted).select_rows(sources[known][series.row_channels])
    smoother = _create_smoother(fitted, series)
    bound = smoother.compute_bounds(readouts, smoother.run(readouts)).sum()
    return bool(bound < compute_constant_log_likelihood(series, initialize_readouts(series, 0)) - len(known))


def _get_population_readouts(fitted: FittedModel) -> Readouts:
    return Readouts(
        weights=fitted.model.initial[READOUT_WEIGHT].double().numpy(),
        locations=fitted.preprocessor.mean,
        scales=fitted.preprocessor.pooled_std,
        parameters=get_latent_parts(fitted)[1].likelihood_parameters,
    )


def _prefer_support(usual: Support, detected: Support, values: FloatArray) -> Support:
    """Return the model's `usual` support if it is discrete and holds `values`, which are too few or sparse to tell."""
    is_undecided = detected.kind in ("real", "positive", "binary")
    return usual if usual.step and is_undecided and not usual.excludes(values).any() else detected


def _build_channel_readouts(
    fitted: FittedModel, cohort: Cohort, sources: IntArray
) -> tuple[ChannelLikelihoods, Readouts]:
    """Return each channel's likelihood and read-out: the population's if it is known, and otherwise initial ones."""
    _, population = get_latent_parts(fitted)
    new = np.flatnonzero(sources < 0)
    names = [cohort.channels[index] for index in new]
    samples = cohort.values[:, new]
    options = restrict_config(fitted.model.config, cohort.channels).preprocess
    supports = detect_supports(cohort.values, options.get_channel_bounds(cohort.channels)) if len(new) else ()
    usual = Counter(each.support for each in population.likelihoods.likelihoods).most_common(1)[0][0]
    supports = tuple(_prefer_support(usual, *pair) for pair in zip(supports, cohort.values.T, strict=False))
    request: dict[str, Likelihood] = {}
    for index, name in zip(new, names, strict=True):
        key = name if name in fitted.model.config.likelihood else OTHER_CHANNELS
        likelihood = fitted.model.config.likelihood[key]
        is_candidate = serialize_component(likelihood)["name"] in CANDIDATE_LIKELIHOODS[supports[index].kind]
        if is_candidate or key in population.declared:
            request[name] = likelihood
    added = ChannelLikelihoods.from_samples(samples, names, [supports[index] for index in new], request)
    rows = np.where(sources >= 0, sources, len(fitted.channels) + (sources < 0).cumsum() - 1)
    likelihoods = ChannelLikelihoods(population.likelihoods.likelihoods + added.likelihoods).select(rows)
    known = _get_population_readouts(fitted)
    locations, scales, parameters = added.initialize(samples)
    width = max(known.parameters.shape[1], parameters.shape[1])
    padded: list[FloatArray] = [np.pad(x, ((0, 0), (0, width - x.shape[1]))) for x in (known.parameters, parameters)]
    return likelihoods, Readouts(
        weights=np.pad(known.weights, ((0, len(new)), (0, 0))),
        locations=np.append(known.locations, locations),
        scales=np.append(known.scales, scales),
        parameters=np.concatenate(padded)[:, : likelihoods.parameter_count],
    ).select_rows(rows)
