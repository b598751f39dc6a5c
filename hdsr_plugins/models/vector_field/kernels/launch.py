"""Packs the arguments of the kernels, runs them, and unpacks their results."""

import functools
from typing import Any

import attrs
import numpy as np
import torch
from torch import Tensor

from hdsr_core import Drive, FilterInput, FilterOutput, FilterRequest, FilterSums, over_rows
from hdsr_core.runtime.emitter import WIDTH
from hdsr_core.utils.array_types import FloatArray, IntArray
from hdsr_plugins.models.vector_field.basis import count_monomials, list_monomials
from hdsr_plugins.models.vector_field.kernels import entry_points
from hdsr_plugins.models.vector_field.kernels.filtering import (
    FLAG_COUNT,
    PackedResults,
    PackedSeries,
    get_record_layout,
    get_sum_layout,
)
from hdsr_plugins.models.vector_field.kernels.integrator import PackedField
from hdsr_plugins.models.vector_field.kernels.rollout import PackedDrive


@functools.cache
def _tabulate_derivatives(variable_count: int, size: int, degree: int) -> tuple[IntArray, IntArray]:
    """Return each monomial below `degree` times each coordinate: its index, and that coordinate's exponent in it."""
    monomials = list_monomials(variable_count, degree).tolist()
    indices = {tuple(factors): index for index, factors in enumerate(monomials)}
    lower = monomials[: count_monomials(variable_count, degree - 1)]
    products = [[tuple(sorted([*factors[:-1], j])) for j in range(size)] for factors in lower]
    return (
        np.array([[indices[product] for product in row] for row in products]),
        np.array([[product.count(j) for j, product in enumerate(row)] for row in products]),
    )


@attrs.frozen(kw_only=True, eq=False)
class FieldKernels:
    """The kernels of a `VectorField` with `weights`, (rows, size, terms), and with its five constants, in float64.

    Terms whose weights are zero in every row are skipped. For `scheme` and `is_flow`, see `PackedField`.
    """

    weights: FloatArray
    bounds: FloatArray
    origin: FloatArray
    units: FloatArray
    centres: FloatArray
    inverse_widths: FloatArray
    degree: int
    scheme: FloatArray
    is_flow: bool

    @property
    def size(self) -> int:
        return int(self.weights.shape[1])

    def _pack_field(self, required_terms: IntArray | None) -> tuple[PackedField, IntArray]:
        """Return the field and the indices of its terms. Unless `required_terms` is None, it can be differentiated."""
        size, weights = self.size, self.weights
        factors = list_monomials(len(self.origin), self.degree)
        is_used = weights.any((0, 1))
        derivatives = np.zeros((len(weights), 0))
        if required_terms is not None:
            products, exponents = _tabulate_derivatives(len(self.origin), size, self.degree)
            is_needed = is_used[products].any(1)
            is_used[required_terms] = True
            is_used[: len(products)] |= is_needed
            leading = np.flatnonzero(is_used[: np.flatnonzero(is_needed).max(initial=-1) + 1])
            derivatives = (weights[:, :, products[leading]] * (exponents[leading] / self.units[:size])).swapaxes(1, 2)
        terms = np.flatnonzero(is_used)
        bumps = np.flatnonzero(is_used[len(factors) :])
        field = PackedField(
            weights=np.ascontiguousarray(weights.mT[:, terms]).reshape(len(weights), -1),
            derivatives=np.ascontiguousarray(derivatives).reshape(len(weights), -1),
            factors=factors[is_used[: len(factors)]],
            coordinates=np.array([*self.bounds, self.origin[:size], 1 / self.units[:size]]),
            bumps=np.stack([self.centres[bumps], self.inverse_widths[bumps] ** 2], 1),
            scheme=self.scheme,
            is_flow=self.is_flow,
        )
        return field, terms

    def run_rollout(self, start: Tensor, drive: Drive) -> Tensor:
        """Return the states of `DSRModel.rollout`, for a float32 `start` on the CPU."""
        row_count, size, lane_count = start.shape
        states = torch.empty(row_count, drive.inputs.shape[1], size, lane_count)
        intervals = torch.ones(states.shape[:2]) if drive.intervals is None else drive.intervals
        inputs = (drive.inputs.numpy() - self.origin[size:, None]) / self.units[size:, None]
        arrays = (start, *drive.affine(size), inputs, drive.state_bound, intervals)
        packed = PackedDrive(*(np.require(np.asarray(array), np.float32, ["C", "W"]) for array in arrays))
        field, terms = self._pack_field(None)

        def run_trajectories(first: int, stop: int) -> None:
            entry_points.run_rollout((0,) * size, (first, stop, field, packed, states.numpy()))

        over_rows(run_trajectories, row_count * lane_count, states.numel() * self.scheme.shape[1] * len(terms))
        return states

    def _pack_samples(self, series: FilterInput, score_mask: Any) -> FloatArray:
        step_count, channel_count = series.values.shape
        samples = np.empty((step_count + 1, FLAG_COUNT + channel_count + series.inputs.shape[1]))
        samples[:-1, 0] = 1 if series.intervals is None else series.intervals
        samples[:-1, 1] = series.reset_mask
        samples[:-1, 2] = score_mask
        inputs = (series.inputs - self.origin[self.size :]) / self.units[self.size :]
        for index, column in enumerate([*series.values.T, *inputs.T], FLAG_COUNT):
            samples[:-1, index] = column
        samples[-1] = [0, 1, 0, *[np.nan] * channel_count, *[0] * inputs.shape[1]]
        return samples

    def _launch_filter(self, series: FilterInput, request: FilterRequest, record_count: int) -> PackedResults:
        size = self.size
        row_count, channel_count = series.observation_variance.shape
        equations, column_terms = np.divmod(request.indices, self.weights.shape[2])
        field, terms = self._pack_field(column_terms)
        noise = np.zeros((row_count, size + size * size))
        noise[:, :channel_count] = series.observation_variance
        noise[:, size:] = series.process_covariance.reshape(row_count, -1)
        packed = PackedSeries(
            samples=self._pack_samples(series, request.score_mask),
            offsets=np.array(series.offsets, np.int64),
            noise=noise,
            columns=np.column_stack([terms.searchsorted(column_terms), equations]),
            groups=np.repeat(np.arange(len(request.group_offsets) - 1), np.diff(request.group_offsets)),
            channel_count=channel_count,
            max_length=int(np.diff(series.offsets).max()),
            is_integrated=series.intervals is not None,
            needs_scores=request.needs_scores,
        )
        group_count = len(request.group_offsets) - 1 if len(equations) else 0
        padded_count = (len(equations) // WIDTH + 1) * WIDTH
        results = PackedResults(
            records=np.empty((record_count, get_record_layout(size).itemsize // 8)),
            sums=np.empty((row_count, get_sum_layout(size).itemsize // 8)),
            products=np.zeros((group_count, padded_count, padded_count)),
        )
        entry_points.run_filter((0,) * size, (field, packed, results))
        return results

    def run_filter(self, series: FilterInput) -> FilterOutput:
        """Return the result of `DSRModel.run_kalman_filter`."""
        step_count, channel_count = series.values.shape
        request = FilterRequest(
            group_offsets=np.arange(len(series.offsets)),
            score_mask=np.zeros(step_count, bool),
            indices=np.zeros(0, np.int64),
            needs_scores=False,
        )
        results = self._launch_filter(series, request, step_count)
        records = results.records.view(get_record_layout(self.size))[:, 0]
        channel_names = ("predictions", "innovations", "variances", "gains")
        return FilterOutput(
            **{name: records[name][:, :channel_count] for name in channel_names},
            states=records["states"],
            transitions=records["transitions"],
            final_covariance=results.sums.view(get_sum_layout(self.size))["final_covariances"][:, 0],
        )

    def reduce_filter(self, series: FilterInput, request: FilterRequest) -> FilterSums:
        """Return the result of `DSRModel.reduce_kalman_filter`, for indices into the flattened `weights` of a row."""
        results = self._launch_filter(series, request, 0)
        layout = get_sum_layout(self.size)
        sums = np.add.reduceat(results.sums, request.group_offsets[:-1]).view(layout)[:, 0]
        last_rows = results.sums[request.group_offsets[1:] - 1].view(layout)[:, 0]
        count = len(request.indices)
        products = results.products if count else np.zeros((len(sums), 1, 1))
        channel_names = ("counts", "squared_errors", "absolute_errors", "gains", "observation_scores")
        return FilterSums(
            **{name: sums[name] for name in ("loss", "chi_squares", "transitions", "process_scores")},
            **{name: sums[name][..., : series.values.shape[1]] for name in channel_names},
            **{name: last_rows[name] for name in ("final_states", "final_covariances")},
            hessians=products[:, :count, :count],
            gradients=products[:, count, :count],
        )
