"""Matching of data to the channels of a latent model, of which each subject may have only some."""

from hdsr_core.data.cohort import Cohort
from hdsr_core.data.own_channels import make_own_names, pad_channels, separate_channels
from hdsr_core.data.schema import make_default_names
from hdsr_core.modeling.fitted_model import FittedModel


def match_readout_channels(fitted: FittedModel, cohort: Cohort, *, keeps_new: bool) -> Cohort:
    """Return `cohort` with the model's inputs and channels, as missing values where it lacks a channel.

    Args:
        keeps_new: Whether a `cohort` with a channel that the model lacks keeps its own channels, as a new session does.
    """
    channels = tuple(name for name in cohort.channels if name not in fitted.input_names)
    known = set(fitted.channels)
    if channels == make_default_names(len(channels)):
        if len(channels) == len(known):
            return cohort.match(fitted.channels, fitted.input_names)
        if keeps_new:
            return cohort.match(channels, fitted.input_names)
        own_names = [make_own_names(name, len(channels) + 1) for name in cohort.subjects]
        if not all(names[-2] in known and names[-1] not in known for names in own_names):
            return cohort.match(fitted.channels, fitted.input_names)  # raises for another width
        cohort = separate_channels(cohort.match(channels, fitted.input_names))
    elif keeps_new and not known.issuperset(channels):
        return cohort.match(channels, fitted.input_names)
    elif known.isdisjoint(channels):
        return cohort.match(fitted.channels, fitted.input_names)  # raises, unless the names differ only in case
    return pad_channels(cohort, fitted.channels).match(fitted.channels, fitted.input_names)
