"""The choice of each channel's likelihood for the linear model: by its support, and then by held-out likelihood."""

from collections.abc import Sequence

import attrs
import numpy as np

from hdsr_core.data.support import Support
from hdsr_core.interfaces.likelihood import Likelihood
from hdsr_core.modeling.channel_likelihoods import CANDIDATE_LIKELIHOODS, get_declared_likelihoods, is_plain_gaussian
from hdsr_core.options.components import make_component
from hdsr_core.preprocessing.log_scale import MIN_LOG_LIKELIHOOD_GAIN
from hdsr_core.preprocessing.preprocessor import Preprocessor, copy_validated_values
from hdsr_core.preprocessing.subsampling import sample_subjects
from hdsr_core.selection.linear_search import LinearSearch

MAX_COMPARED_VALUES = 1 << 14
"""The size of the sample on which close cases are decided."""

_MAX_COMPARED_SUBJECTS = 64
_COMPARED_DELAYS = 2

MIN_CENSORED_SHARE = 0.005
"""If fewer values lie at a bound, clipping the results is as good as censoring."""

_MAX_EXCESS_ERROR = 0.15
"""A candidate's log MSE may exceed the lowest by this. A log link may fit zeros with a far too heavy tail."""

_MIN_GAIN = 0.02
"""A candidate must raise the held-out log-likelihood by this much per value to replace an earlier one."""


def select_likelihoods(search: LinearSearch, supports: Sequence[Support]) -> LinearSearch:
    """Return `search` with a likelihood for each channel that needs one. The declared ones must be adapted."""
    cohort, options = search.cohort, search.config.preprocess
    if options.merges_samples or not supports:
        return search
    values = copy_validated_values(cohort, options)
    has_outliers = np.zeros(len(supports), bool)
    if options.drop_wild:
        preprocessor = Preprocessor.fit(cohort, attrs.evolve(options, season=0))
        statistics = preprocessor.compute_subject_statistics(cohort)
        kept_counts = (~np.isnan(preprocessor.standardise_samples(cohort, statistics)[0])).sum(0)
        has_outliers = kept_counts < (~np.isnan(values)).sum(0)
    declared = get_declared_likelihoods(search.config.likelihood, cohort.channels)
    candidates = [
        [own] if own else _list_candidates(support, column[~np.isnan(column)], has_outliers=bool(has_outlier))
        for own, support, column, has_outlier in zip(declared, supports, values.T, has_outliers, strict=True)
    ]
    chosen = [each[0] for each in candidates]
    sample = sample_subjects(cohort, _MAX_COMPARED_SUBJECTS, MAX_COMPARED_VALUES, search.seed, min_subject_values=0)
    rank_count = max(map(len, candidates))
    trials = []
    for rank in range(rank_count if rank_count > 1 else 0):
        tried = [each[min(rank, len(each) - 1)] for each in candidates]
        rival = _assign_likelihoods(attrs.evolve(search, cohort=sample), tried)
        if rival.can_validate and (fit := rival.fit_candidate(_COMPARED_DELAYS)) is not None:
            trials.append((tried, fit))
    best_scores = np.full(len(chosen), -np.inf)
    min_gains = np.array(list(map(_compute_min_gain, supports, values.T, strict=True)))
    max_errors = np.min([fit.log_errors for _, fit in trials], 0, initial=np.inf) + _MAX_EXCESS_ERROR
    for tried, fit in trials:
        is_better = (fit.log_likelihoods > best_scores + min_gains) & (fit.log_errors <= max_errors)
        for index in np.flatnonzero(is_better):
            chosen[index], best_scores[index] = tried[index], fit.log_likelihoods[index]
    return _assign_likelihoods(search, chosen)


def _list_candidates(support: Support, values: np.ndarray, *, has_outliers: bool) -> list[Likelihood]:
    """Return the adapted likelihoods whose held-out probabilities compare, the one for a tie first."""
    names = list(CANDIDATE_LIKELIHOODS[support.kind])
    if support.kind in ("real", "rating"):  # outliers decide the first; the second's alternative is a density
        del names[1:]
    if support.kind in ("positive", "zero-inflated"):  # a log link must earn its far heavier tail
        names.reverse()
    bound_share = measure_bound_share(support, values)
    gaussian = "student-t" if has_outliers and bound_share < 0.5 else "gaussian"  # or the outliers are the events
    likelihoods = []
    for name in names:
        likelihood = make_component("likelihood", f"hdsr:{gaussian if name == 'gaussian' else name}")
        is_uncensored = name == "gaussian" and bound_share < MIN_CENSORED_SHARE
        likelihoods.append(likelihood.adapt(Support() if is_uncensored else support, values))
    return likelihoods


def measure_bound_share(support: Support, values: np.ndarray) -> float:
    return int(np.isin(values, (support.lower, support.upper)).sum()) / max(len(values), 1)


def _compute_min_gain(support: Support, column: np.ndarray) -> float:
    """Return the gain that a later candidate needs. On a continuous support that is a log link, as for `log`."""
    if support.step:
        return _MIN_GAIN
    return MIN_LOG_LIKELIHOOD_GAIN * (1 - measure_bound_share(support, column[~np.isnan(column)]))


def _assign_likelihoods(search: LinearSearch, likelihoods: Sequence[Likelihood]) -> LinearSearch:
    pairs = zip(search.cohort.channels, likelihoods, strict=True)
    request = {name: each for name, each in pairs if not is_plain_gaussian(each)}
    return attrs.evolve(search, config=attrs.evolve(search.config, likelihood={**search.config.likelihood, **request}))
