"""Figs. 6 and 15: rho of new subjects from one inferred feature, against the length of their series."""

from functools import partial

import numpy as np
from common import BenchmarkRun, Metrics, compute_summary_statistics
from sklearn.linear_model import LinearRegression

import hdsr_core
from paper.harness import parse_arguments, run_experiment

TRAINING_RHO = [28, 33.8, 39.6, 45.3, 56.9, 62.7, 68.4, 74.2, 80]
OUT_OF_RANGE_RHO = [22, 25, 84, 88, 92]
REPEATED_RHO = 51.1


def simulate_after_transient(rho: np.ndarray, steps: int, seed: int) -> hdsr_core.Cohort:
    """Return noisy series of `steps` after a burn-in of 1,000, so that the transient does not reveal rho."""
    data = hdsr_core.simulate("lorenz63", seed=seed, steps=1000 + steps, parameters={"rho": rho.tolist()}).train
    return data.split(steps / (1000 + steps))[1]


def measure_inference(run: BenchmarkRun, lengths: list[int], subjects: int) -> dict[str, Metrics]:
    """Return, for each length, the error in rho inside and outside the training range, and its standard deviation."""
    train = hdsr_core.simulate("lorenz63", seed=run.seed, parameters={"rho": TRAINING_RHO}).train
    model = run.fit_model(train, features=1)
    feature_regression = LinearRegression().fit(model.features.to_numpy(), TRAINING_RHO)
    baseline_regression = LinearRegression().fit(
        compute_summary_statistics(train)[:, 2:3], TRAINING_RHO
    )  # the mean of z
    rho = np.r_[np.random.default_rng(run.seed).uniform(28, 80, subjects), OUT_OF_RANGE_RHO, [REPEATED_RHO] * 10]
    in_range = slice(subjects)
    out_of_range = slice(subjects, -10)
    repeated = slice(-10, None)
    rows = {}
    for steps in lengths:
        data = simulate_after_transient(rho, steps, 1000 + run.seed)
        inferred = model.infer(data)
        error = feature_regression.predict(inferred.features.to_numpy()) - rho
        rows[f"{steps} steps"] = {
            "error": abs(error[in_range]).mean(),
            "by mean of z": abs(baseline_regression.predict(compute_summary_statistics(data)[:, 2:3]) - rho)[
                in_range
            ].mean(),
            "error beyond": abs(error[out_of_range]).mean(),
            "sd of repeats": error[repeated].std(ddof=1),
            "stated sd": np.median(abs(feature_regression.coef_[0]) * inferred.feature_errors.to_numpy()[repeated]),
        }
    return rows


if __name__ == "__main__":
    args = parse_arguments(__doc__, lengths=[25, 50, 100, 250, 1000], subjects=25)
    title = "Mean absolute error of rho [paper: close at 100 steps, also beyond the range, and sharper with length]"
    run_experiment(title, partial(measure_inference, lengths=args.lengths, subjects=args.subjects), args)
