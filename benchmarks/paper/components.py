"""Figs. 3b and 23: with one varying parameter, features have one dominant component, and independent weights do not."""

import numpy as np
from common import BenchmarkRun, Metrics, compute_r2, compute_summary_statistics
from sklearn.decomposition import PCA

import hdsr_core
from paper.harness import parse_arguments, run_experiment


def measure_principal_components(space: np.ndarray, truth: np.ndarray) -> Metrics:
    """Return the variance fractions of the first three principal components, and the R² of `truth` on the first."""
    pca = PCA(3, svd_solver="full").fit(space)
    fractions = dict(zip(("pc1 share", "pc2 share", "pc3 share"), pca.explained_variance_ratio_, strict=True))
    return fractions | {"R² from pc1": compute_r2(pca.transform(space)[:, :1], truth)}


def measure_lorenz63(run: BenchmarkRun) -> dict[str, Metrics]:
    data = hdsr_core.simulate("lorenz63", seed=run.seed).train
    independent_model = run.fit_model(data, hier="independent")
    spaces = {
        "10 features": run.fit_model(data, features=10).features.to_numpy(),
        "independent weights": [
            np.concatenate([weight.ravel() for weight in independent_model.weights(subject).values()])
            for subject in data
        ],
        "summary statistics": compute_summary_statistics(data),
    }
    return {name: measure_principal_components(np.asarray(space), data.labels["rho"]) for name, space in spaces.items()}


def measure_lorenz96(run: BenchmarkRun) -> dict[str, Metrics]:
    data = hdsr_core.simulate("lorenz96", seed=run.seed).train
    spaces = {
        "5 features": run.fit_model(data, features=5).features.to_numpy(),
        "summary statistics": compute_summary_statistics(data),
    }
    return {name: measure_principal_components(space, data.labels["F"]) for name, space in spaces.items()}


if __name__ == "__main__":
    args = parse_arguments(__doc__)
    run_experiment(
        "Fig. 3b, Lorenz-63 [paper: pc1 has over 0.85 for features; weights spread over many]", measure_lorenz63, args
    )
    run_experiment("Fig. 23, Lorenz-96 [paper: pc1 aligns with F]", measure_lorenz96, args)
