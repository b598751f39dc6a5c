"""Validation of a model's supports and likelihoods."""

import numpy as np

from hdsr_core.modeling.fitted_model import FittedModel
from hdsr_core.preprocessing.subject_table import Constraint
from hdsr_core.serialization.validation.arrays import ArraySpec, get_fields, require_condition, validate_arrays


def validate_supports(fitted: FittedModel) -> None:
    supports = fitted.preprocessor.supports
    require_condition(len(supports) in (0, len(fitted.channels)), "each channel must have one support")
    for support in supports:
        has_valid_step = support.step == 0 or (0 < support.step < np.inf and np.isfinite(support.lower))
        require_condition(
            support.lower < support.upper and has_valid_step, "each support must be an interval or a grid"
        )
    link = fitted.link
    is_expected = fitted.latent_population is None and fitted.model.config.needs_likelihoods
    require_condition((link is not None) == is_expected, "exactly the models with likelihoods must have a link")
    if link is None:
        return
    is_supported = fitted.linear_population is not None and not fitted.preprocessor.options.merges_samples
    require_condition(is_supported, "only a linear model of single samples may have a link")
    shape = (len(link.likelihoods.likelihoods),)
    has_indices = link.indices.shape == shape and link.indices.dtype.kind == "i" and len(link.indices) > 0
    has_indices = has_indices and np.array_equal(np.intersect1d(link.indices, range(link.channel_count)), link.indices)
    require_condition(has_indices, "each likelihood must have the index of its own channel")
    specs = {
        **dict.fromkeys(("parameters", "link_parameters"), ArraySpec((*shape, link.likelihoods.parameter_count))),
        **dict.fromkeys(("spreads", "value_spreads", "floors"), ArraySpec(shape, Constraint.POSITIVE)),
        **dict.fromkeys(("locations", "value_locations"), ArraySpec(shape)),
    }
    validate_arrays(get_fields(link), specs)
    fitted.transform_values(np.ones(link.channel_count))  # raises for a likelihood whose options have no values
