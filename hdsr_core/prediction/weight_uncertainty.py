"""Draws from the posterior of each subject's weights, for prediction intervals."""

import math

import numpy as np

from hdsr_core.interfaces.hierarchizer import unflatten
from hdsr_core.interfaces.rows import Rows
from hdsr_core.modeling.fitted_model import FittedModel
from hdsr_core.modeling.flat_weights import FlatWeights
from hdsr_core.modeling.linear_parameters import SLOPE, compute_spectral_radii, limit_growth
from hdsr_core.modeling.linear_results import LinearResults
from hdsr_core.modeling.state_space_results import StateSpaceResults
from hdsr_core.modeling.subject_results import SubjectResults
from hdsr_core.runtime.tensors import to_float32_tensor
from hdsr_core.utils.array_types import FloatArray
from hdsr_core.utils.linear_algebra import compute_square_roots

_MAX_UNCHECKED_STEPS = 8
"""Over this many steps, a draw of linear weights that is slightly unstable does no harm."""


def sample_weight_rows(fitted: FittedModel, results: SubjectResults, draw_count: int, step_count: int) -> Rows:
    """Return `draw_count` consecutive rows of weights for each subject of `results`, for runs of `step_count` steps.

    The draws are antithetic, so `draw_count` must be even. They are the same for every subject and call. A subject
    without standard errors gets its own weights in every row.
    """
    model = fitted.model
    codes = np.repeat(results.code, draw_count, 0)
    if isinstance(results, LinearResults):
        assert fitted.linear_population is not None
        basis = fitted.linear_population.basis[:, :SLOPE]
        centres = results.build_parameters(model).coefficients[..., :SLOPE]
        changes = np.matvec(basis, _perturb_values(results.effect_errors, draw_count))
        weights = np.repeat(centres, draw_count, 0) + changes
        if step_count > _MAX_UNCHECKED_STEPS:  # one diverging member would dominate the ensemble's mean
            delays = model.state_size // model.problem.channels
            radii = compute_spectral_radii(centres, delays)
            link = fitted.link
            is_linear = link is None or not (link.mask & ~link.has_heavy_tails).any()
            growth_limits = np.inf if is_linear else radii + 1 / step_count  # a log link exponentiates the growth
            max_radii = np.where(radii > 1 + 1e-5, growth_limits, 1)
            weights = limit_growth(weights, delays, np.repeat(max_radii, draw_count))
        return model.bind_weights({"model/W": to_float32_tensor(weights)})
    if isinstance(results, StateSpaceResults):
        assert fitted.posterior is not None
        flat = FlatWeights.from_model(model)
        departures = flat.expand_codes(codes)
        correlation_root = compute_square_roots(fitted.posterior.subject_correlation)
        changes = _perturb_values(results.weight_standard_errors, draw_count, correlation_root)
        departures[:, fitted.posterior.weight_indices] += changes
        return model.bind_weights(unflatten(model.specs, to_float32_tensor(flat.initial + flat.scales * departures)))
    if fitted.has_weight_uncertainty:
        codes = (
            codes
            + _perturb_values(results.feature_standard_errors, draw_count) @ fitted.feature_basis.inverse_projection
        )
    return model.build_rows(to_float32_tensor(codes))


def _perturb_values(errors: FloatArray, draw_count: int, correlation_root: FloatArray | None = None) -> FloatArray:
    """Return (subjects * draw_count, ...) deviations with the standard `errors`, (subjects, ...); zero for NaN."""
    normals = np.random.default_rng(0).standard_normal((draw_count // 2, math.prod(errors.shape[1:])))
    if correlation_root is not None:
        normals = normals @ correlation_root
    else:
        normals /= np.sqrt((normals**2).mean(0))
    normals = np.concatenate([normals, -normals]).reshape(draw_count, *errors.shape[1:])
    return np.asarray((np.nan_to_num(errors)[:, None] * normals).reshape(len(errors) * draw_count, *errors.shape[1:]))
