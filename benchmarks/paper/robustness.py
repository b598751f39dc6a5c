"""Table 2: the similarity of the feature spaces of fits to the same data with different seeds."""

import numpy as np
from real import EPILEPSY_PATH, FMRI_PATH, PULSE_WAVES_PATH, sample_balanced_segments
from sklearn.metrics.pairwise import cosine_similarity

import hdsr_core
from paper.harness import create_runs, parse_arguments

COHORTS = {
    "lorenz63-grid": (0.90, lambda run: hdsr_core.simulate("lorenz63-grid").train),
    "lorenz96": (0.75, lambda run: hdsr_core.simulate("lorenz96").train),
    "pulse-waves": (0.88, lambda run: run.read_cohort(PULSE_WAVES_PATH)),
    "eeg": (0.81, lambda run: sample_balanced_segments(run.read_cohort(EPILEPSY_PATH), np.random.default_rng(0))),
    "fmri": (0.85, lambda run: run.read_cohort(FMRI_PATH)),
}
"""The agreement that the paper reports, and a function that returns the data."""


def compute_agreement(spaces: list[np.ndarray]) -> np.ndarray:
    """Return, for each pair of fits, the correlation of their cosine similarities between different subjects."""
    pairs = np.triu_indices(len(spaces[0]), 1)
    return np.corrcoef([cosine_similarity(space)[pairs] for space in spaces])[np.triu_indices(len(spaces), 1)]


if __name__ == "__main__":
    args = parse_arguments(__doc__, needs_data=True, only=list(COHORTS))
    if args.seeds < 2:
        raise SystemExit(f"--seeds is {args.seeds}, but comparing fits requires at least 2.")
    for name in args.only:
        paper_value, load_cohort = COHORTS[name]
        rng = np.random.default_rng(0)
        spaces = [run.fit_model(load_cohort(run)).features.to_numpy() for run in create_runs(args)]
        agreement = compute_agreement(spaces)
        chance = compute_agreement([rng.permutation(space) for space in spaces])
        print(
            f"{name}: {agreement.mean():.2f} ± {agreement.std():.2f} "
            f"[paper {paper_value}; subjects shuffled {chance.mean():.2f}]"
        )
