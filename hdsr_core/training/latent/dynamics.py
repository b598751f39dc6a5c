"""The M-step of the latent dynamics: regressions of each state on the terms of the previous one."""

import attrs
import numpy as np
from scipy.linalg import eigh
from scipy.ndimage import gaussian_filter1d

from hdsr_core.filtering.latent.series import LatentSeries
from hdsr_core.interfaces.latent import BasisModel
from hdsr_core.modeling.latent.parameters import LatentDynamics, linearize_basis
from hdsr_core.utils.array_types import FloatArray, IntArray

_NONLINEAR_WEIGHT_VARIANCE = 0.05**2
_MIN_VARIANCE = 1e-6
_MAX_NOISE_FACTOR = 1.25
_DRIVE_SMOOTHING_STEPS = 1.0
_DRIVE_PSEUDOCOUNT = 0.25


def create_deviation_variances(model: BasisModel, input_count: int) -> FloatArray:
    """Return the prior variance of a subject's deviation in each term, before any subject has been seen."""
    assert model.latent is not None
    return np.repeat([0.1**2, 0.01**2], [model.latent + 1 + input_count, model.count_terms(model.latent)])


@attrs.frozen(kw_only=True, eq=False)
class TransitionStatistics:
    """The posterior moments of each state z and of the terms x = [z, 1, u, basis(z)] of the previous one.

    Attributes:
        states: (steps, latent), the mean of z; and `terms`, (steps, terms), that of x. Both are 0 at a reset.
        term_covariances: (subjects, terms, terms), the covariance of x, summed over each subject's steps; and
            `cross_covariances`, (subjects, latent, terms), that of z with x.
        state_covariance: (latent, latent), that of z, summed over all steps.
        nonlinear_count: The number of terms of the basis.
    """

    series: LatentSeries
    states: FloatArray
    terms: FloatArray
    term_covariances: FloatArray
    cross_covariances: FloatArray
    state_covariance: FloatArray
    nonlinear_count: int

    @classmethod
    def from_moments(
        cls, model: BasisModel, series: LatentSeries, means: FloatArray, covariances: FloatArray, lagged: FloatArray
    ) -> TransitionStatistics:
        """Return the statistics of Gaussian states. `lagged` holds each one's covariance with the previous one."""
        size = means.shape[1]
        basis, jacobians = linearize_basis(model, means, covariances)
        is_transition = ~series.reset_mask[:, None]
        terms = np.column_stack([np.roll(means, 1, 0), np.ones(len(means)), series.inputs, np.roll(basis, 1, 0)])
        random_terms = np.r_[:size, terms.shape[1] - basis.shape[1] : terms.shape[1]]
        term_covariances = np.zeros((len(series.subject_steps), terms.shape[1], terms.shape[1]))
        cross_covariances = np.zeros((len(series.subject_steps), size, terms.shape[1]))
        for subject, steps in enumerate(series.subject_steps):
            current = steps.start + np.flatnonzero(is_transition[steps])
            previous, cross = covariances[current - 1], lagged[current]
            gram, cross_sum = previous.sum(0), cross.sum(0)
            if basis.size:
                slopes = np.concatenate([np.broadcast_to(np.eye(size), previous.shape), jacobians[current - 1]], 1)
                gram, cross_sum = (np.tensordot(x, slopes, ([0, 2], [0, 2])) for x in (slopes @ previous, cross))
            term_covariances[subject][np.ix_(random_terms, random_terms)] = gram
            cross_covariances[subject][:, random_terms] = cross_sum
        return cls(
            series=series,
            states=means * is_transition,
            terms=terms * is_transition,
            term_covariances=term_covariances,
            cross_covariances=cross_covariances,
            state_covariance=np.tensordot(is_transition[:, 0].astype(float), covariances, 1),
            nonlinear_count=basis.shape[1],
        )

    @property
    def term_groups(self) -> IntArray:
        """For each term, whether it is linear (0), the constant (1), an input (2) or nonlinear (3)."""
        return np.repeat(np.arange(4), [self.states.shape[1], 1, self.series.inputs.shape[1], self.nonlinear_count])

    def compute_grams(self) -> tuple[FloatArray, FloatArray]:
        """Return each subject's sum of E[x x'], (subjects, terms, terms), and the part of it that its values determine.

        Over the noise variance, they are the complete and the observed information on a row of weights. By Whittle's
        approximation, the latter is smaller by the square of the fraction of x's variance that its means have.
        """
        mean_grams = np.stack([self.terms[steps].T @ self.terms[steps] for steps in self.series.subject_steps])
        grams = mean_grams + self.term_covariances
        ridges = (1e-9 * np.trace(grams, axis1=1, axis2=2)[:, None, None] + 1e-9) * np.eye(grams.shape[1])
        return grams, mean_grams @ np.linalg.solve(grams + ridges, mean_grams)

    def apply_weights(self, weights: FloatArray) -> FloatArray:
        """Return each step's terms times its subject's `weights`, (subjects, latent, terms), as (steps, latent)."""
        pairs = zip(self.series.subject_steps, weights, strict=True)
        return np.concatenate([self.terms[steps] @ own.T for steps, own in pairs])

    def get_step_drives(self, dynamics: LatentDynamics, drive_indices: IntArray) -> FloatArray:
        """Return the drive at each step, (steps, latent), which is 0 at a reset."""
        phases = self.series.phases
        is_driven = (phases > 0) & (phases < dynamics.drives.shape[1])
        return np.asarray(
            dynamics.drives[drive_indices[self.series.trial_indices], phases * is_driven] * is_driven[:, None]
        )


def update_population(
    statistics: TransitionStatistics, dynamics: LatentDynamics, drive_indices: IntArray
) -> LatentDynamics:
    """Return `dynamics` with new `weights`, and new drives after their first step, given the subjects' deviations."""
    series = statistics.series
    responses = statistics.states - statistics.apply_weights(dynamics.deviations)
    terms = statistics.terms
    size = responses.shape[1]
    drives = dynamics.drives.copy()
    if is_driven := drives.shape[1] > 1:  # the regression is on the differences from the drive's mean path
        paths = _average_paths(series, np.hstack([responses, terms]), drive_indices, drives.shape[:2])
        step_paths = paths[drive_indices[series.trial_indices], series.phases]
        responses, terms = responses - step_paths[:, :size], terms - step_paths[:, size:]
    noise_variance = np.trace(dynamics.process_covariance) / size
    ridge = noise_variance / np.where(statistics.term_groups == 3, _NONLINEAR_WEIGHT_VARIANCE, 1.0)
    gram = terms.T @ terms + statistics.term_covariances.sum(0) + np.diag(ridge)
    cross = responses.T @ terms + (
        statistics.cross_covariances - dynamics.deviations @ statistics.term_covariances
    ).sum(0)
    weights = np.linalg.solve(gram, cross.T).T
    if is_driven:
        drives[:, 1:] = paths[:, 1:, :size] - paths[:, 1:, size:] @ weights.T
        mean_drive = dynamics.drive_probabilities @ drives[:, 1:].mean(1)
        drives[:, 1:] -= mean_drive
        weights[:, size] += mean_drive
    return attrs.evolve(dynamics, weights=weights, drives=drives)


def _average_paths(
    series: LatentSeries, values: FloatArray, drive_indices: IntArray, shape: tuple[int, ...]
) -> FloatArray:
    """Return the smoothed mean of `values` over the trials of each drive, (drives, steps, columns); 0 at step 0."""
    sums = np.zeros((*shape, values.shape[1] + 1))
    np.add.at(
        sums, (drive_indices[series.trial_indices], series.phases), np.column_stack([values, np.ones(len(values))])
    )
    sums = gaussian_filter1d(sums[:, 1:], _DRIVE_SMOOTHING_STEPS, 1, mode="nearest")
    sums += _DRIVE_PSEUDOCOUNT * (sums.sum(0) + sums.sum((0, 1)) / sums[..., -1].sum()) / (sums[..., -1:].sum(0) + 1)
    return np.pad(sums[..., :-1] / sums[..., -1:], ((0, 0), (1, 0), (0, 0)))


def update_deviations(
    statistics: TransitionStatistics, dynamics: LatentDynamics, drive_indices: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Return the posterior mean of `dynamics.deviations`, and MacKay's update of their variances, by group of terms."""
    residuals = (
        statistics.states - statistics.terms @ dynamics.weights.T - statistics.get_step_drives(dynamics, drive_indices)
    )
    complete_grams, observed_grams = statistics.compute_grams()
    grams = (complete_grams + observed_grams) / 2  # at most twice EM's step, which is stable
    crosses = statistics.cross_covariances - dynamics.weights @ statistics.term_covariances
    crosses += dynamics.deviations @ (grams - complete_grams)
    for cross, steps in zip(crosses, statistics.series.subject_steps, strict=True):
        cross += residuals[steps].T @ statistics.terms[steps]
    noise_variances, noise_axes, stds, coupling, eigenvalues, axes = _diagonalize_posterior(statistics, dynamics, grams)
    gains = 1 / (eigenvalues.clip(0)[:, None] + noise_variances[:, None])
    deviations = noise_axes @ ((noise_axes.T @ crosses @ coupling.T * stds) @ axes * gains) @ axes.mT * stds
    # With the complete information, the variances would collapse to 0 wherever the states are uncertain.
    *_, eigenvalues, axes = _diagonalize_posterior(statistics, dynamics, observed_grams)
    fractions = 1 - noise_variances[:, None] / (eigenvalues.clip(0)[:, None] + noise_variances[:, None])
    freedoms = (axes**2 @ fractions.sum(1)[..., None]).sum((0, 2))
    groups = statistics.term_groups
    variances = np.bincount(groups, (deviations**2).sum((0, 1)), 4) / (np.bincount(groups, freedoms, 4) + 1e-12)
    return deviations @ coupling, variances[groups].clip(1e-12, 1.0)


def compute_deviation_errors(
    statistics: TransitionStatistics, dynamics: LatentDynamics, directions: FloatArray
) -> FloatArray:
    """Return the standard errors, (subjects, directions), of each subject's deviation along `directions`.

    They include the bias from shrinkage. Subjects differ along few directions, so for that bias a direction has the
    prior variance of its whole group of terms.

    Args:
        directions: (directions, latent, terms).
    """
    grams = statistics.compute_grams()[1]
    group_sizes = len(dynamics.weights) * np.bincount(statistics.term_groups)[statistics.term_groups]
    noise_variances, noise_axes, stds, coupling, eigenvalues, axes = _diagonalize_posterior(statistics, dynamics, grams)
    coordinates = (noise_axes.T @ directions @ coupling.T * stds) @ axes[:, None]
    shrinkages = (noise_variances[:, None] / (eigenvalues.clip(0)[:, None] + noise_variances[:, None]))[:, None]
    squared_biases = ((coordinates * shrinkages) @ axes.mT[:, None]) ** 2 * group_sizes
    return np.asarray(np.sqrt((coordinates**2 * shrinkages * (1 - shrinkages) + squared_biases).sum((2, 3))))


def _diagonalize_posterior(
    statistics: TransitionStatistics, dynamics: LatentDynamics, grams: FloatArray
) -> tuple[FloatArray, ...]:
    """Return the noise's variances and axes, the prior's stds and coupling, and the eigenpairs of the scaled `grams`.

    The prior is isotropic over the coordinates, so it is also diagonal on the principal axes of the noise.
    """
    stds = np.sqrt(dynamics.deviation_variances)
    coupling = _compute_coupling(dynamics.weights, statistics.nonlinear_count)
    eigenpairs = np.linalg.eigh(stds[:, None] * (coupling @ grams @ coupling.T) * stds)
    return *np.linalg.eigh(dynamics.process_covariance), stds, coupling, *eigenpairs


def widen_deviation_prior(
    model: BasisModel, dynamics: LatentDynamics, input_count: int, training_count: int
) -> LatentDynamics:
    """Return `dynamics` with a floor on `deviation_variances`, since few training subjects may understate them."""
    floor = create_deviation_variances(model, input_count) / (training_count + 1) ** 2
    return attrs.evolve(dynamics, deviation_variances=np.maximum(dynamics.deviation_variances, floor))


def _compute_coupling(weights: FloatArray, nonlinear_count: int) -> FloatArray:
    """Return the matrix, (terms, terms), that maps a subject's independent deviations to those of its weights.

    The map is A (z + A^-1 W basis(z)), so a deviation in A, such as a faster rotation, also acts on the basis.
    """
    size, term_count = weights.shape
    transition, nonlinear = weights[:, :size], slice(term_count - nonlinear_count, term_count)
    coupling = np.eye(term_count)
    coupling[:size, nonlinear] = np.linalg.solve(
        transition.T @ transition + 0.01 * np.eye(size), transition.T @ weights[:, nonlinear]
    )
    return coupling


def update_process_covariance(
    statistics: TransitionStatistics, dynamics: LatentDynamics, drive_indices: IntArray
) -> FloatArray:
    """Return the covariance of the residuals, (latent, latent). The current one counts as one of them.

    Where the noise is far below the states' uncertainty, EM barely moves it, so MacKay's update lengthens the step.
    """
    weights = dynamics.weights + dynamics.deviations
    residuals = (
        statistics.states - statistics.apply_weights(weights) - statistics.get_step_drives(dynamics, drive_indices)
    )
    corrections = ((weights @ statistics.term_covariances - 2 * statistics.cross_covariances) @ weights.mT).sum(0)
    total = residuals.T @ residuals + statistics.state_covariance + corrections + dynamics.process_covariance
    count = (~statistics.series.reset_mask).sum() + 1
    ratios, axes = eigh((total + total.T) / (2 * count), dynamics.process_covariance)
    if dynamics.drives.shape[1] == 1:  # drives absorb part of the noise, so EM's slow descent regularises them
        squares = ((residuals @ axes) ** 2).sum(0) / count
        accelerated = (squares / np.maximum(squares + 1 - ratios, 1e-12)).clip(1 / _MAX_NOISE_FACTOR, _MAX_NOISE_FACTOR)
        ratios = np.where(ratios < 1, np.minimum(ratios, accelerated), np.maximum(ratios, accelerated))
    factor = dynamics.process_covariance @ axes
    variances, axes = np.linalg.eigh(factor * ratios @ factor.T)
    return np.asarray(axes * variances.clip(_MIN_VARIANCE) @ axes.T)


def update_initial_states(
    series: LatentSeries, means: FloatArray, covariances: FloatArray, dynamics: LatentDynamics, drive_indices: IntArray
) -> LatentDynamics:
    """Return `dynamics` with a new distribution of a trial's first state. A standard normal one counts as 2 trials."""
    first_states = means[series.trial_starts]
    memberships = np.eye(len(dynamics.drives))[drive_indices]
    drives = dynamics.drives.copy()
    pooled_mean = first_states.sum(0) / (len(first_states) + 2)
    drives[:, 0] = (memberships.T @ first_states + _DRIVE_PSEUDOCOUNT * pooled_mean) / (
        memberships.sum(0)[:, None] + _DRIVE_PSEUDOCOUNT
    )
    if drives.shape[1] == 1:
        drives[:, 0] = pooled_mean
    residuals = first_states - drives[drive_indices, 0]
    total = residuals.T @ residuals + covariances[series.trial_starts].sum(0) + 2 * np.eye(means.shape[1])
    return attrs.evolve(dynamics, drives=drives, initial_covariance=(total + total.T) / (2 * len(residuals) + 4))
