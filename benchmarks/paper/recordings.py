"""Figs. 25 to 27: fMRI with held-out subjects, and electricity load."""

from functools import partial

import numpy as np
from common import BenchmarkRun, Metrics
from real import FMRI_PATH, measure_electricity

from hdsr_core import Cohort, Estimator
from paper.harness import parse_arguments, run_experiment

SCORE_NAMES = ["d_stsp", "floor_d_stsp", "d_h", "floor_d_h"]


def compute_median_scores(model: Estimator, data: Cohort, seed: int) -> Metrics:
    return model.evaluate(data, seed=seed)[SCORE_NAMES].median().to_dict()


def measure_fmri(run: BenchmarkRun, held_out_count: int) -> dict[str, Metrics]:
    """Return the scores of training subjects, of held-out subjects, and of the mean subject as a control.

    As in the paper, generated trajectories are compared with the series from which the features were estimated.
    """
    data = run.read_cohort(FMRI_PATH)
    order = np.random.default_rng(run.seed).permutation(data.subjects)
    train = data.select(order[held_out_count:])
    held_out = data.select(order[:held_out_count])
    model = run.fit_model(train, features=10)
    inferred = model.infer(held_out)
    cumulative_fractions = np.sort(model.features.var().to_numpy())[::-1].cumsum() / model.features.var().sum()
    return {
        "trained": compute_median_scores(model, train, run.seed)
        | {"components for 90%": int((cumulative_fractions < 0.9).sum()) + 1},
        "left out, inferred": compute_median_scores(inferred, held_out, run.seed),
        "left out, mean subject": compute_median_scores(model.at(0 * inferred.features), held_out, run.seed),
    }


if __name__ == "__main__":
    args = parse_arguments(__doc__, needs_data=True, only=["fmri", "electricity"], holdout=4)
    if "fmri" in args.only:
        title = "Figs. 25 and 26 [paper: 10 features are needed; a left-out subject can be reconstructed]"
        run_experiment(title, partial(measure_fmri, held_out_count=args.holdout), args)
    if "electricity" in args.only:
        title = "Fig. 27, mean absolute error a day ahead [paper: 'sometimes closely match', with no figure]"
        run_experiment(title, lambda run: {"electricity": measure_electricity(run)}, args)
