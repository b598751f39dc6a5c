"""Table 7: unsupervised seizure detection, by a two-component Gaussian mixture on each method's features.

The paper's attention-based autoencoder has no package, and is omitted.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from common import BenchmarkRun
from real import EPILEPSY_PATH, compute_cluster_accuracy, sample_balanced_segments
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale

from paper.harness import create_runs, parse_arguments


def extract_catch22(x: np.ndarray, seed: int) -> Any:
    import pycatch22

    return [pycatch22.catch22_all(series.tolist())["values"] for series in x]


def extract_tsfresh(x: np.ndarray, seed: int) -> Any:
    from tsfresh import extract_features

    table = pd.DataFrame({"id": np.repeat(np.arange(len(x)), x.shape[1]), "x": x.ravel()})
    return extract_features(table, column_id="id", n_jobs=0, disable_progressbar=True)


def extract_rocket(x: np.ndarray, seed: int) -> Any:
    from sktime.transformations.panel.rocket import Rocket

    return Rocket(normalise=False, random_state=seed).fit_transform(x[:, None])


def extract_minirocket(x: np.ndarray, seed: int) -> Any:
    from sktime.transformations.panel.rocket import MiniRocket

    return MiniRocket(random_state=seed).fit_transform(x[:, None])


EXTRACTORS: dict[str, Callable[[np.ndarray, int], Any]] = {
    "catch22": extract_catch22,
    "tsfresh": extract_tsfresh,
    "rocket": extract_rocket,
    "minirocket": extract_minirocket,
}
"""Each maps series, (subjects, time), and a seed to features, (subjects, features)."""

PAPER_ACCURACIES = {"hdsr": 0.926, "catch22": 0.576, "tsfresh": 0.681, "rocket": 0.713, "minirocket": 0.65}


def compute_principal_components(features: Any, count: int) -> np.ndarray:
    """Return the first `count` principal components of the finite columns, (subjects, count).

    80 subjects are too few to fit a mixture in thousands of dimensions.
    """
    x = np.asarray(features, float)
    return PCA(count, svd_solver="full").fit_transform(scale(x[:, np.isfinite(x).all(0)]))


def measure_accuracies(run: BenchmarkRun, extractor_names: list[str]) -> dict[str, float]:
    """Return the clustering accuracy of each method on one balanced sample of 80 segments."""
    data = sample_balanced_segments(run.read_cohort(EPILEPSY_PATH), np.random.default_rng(run.seed))
    x = np.asarray(data, float)[..., 0]
    has_seizure = data.labels["seizure"].to_numpy(bool)
    spaces = {"hdsr": run.fit_model(data).features.to_numpy(), "log amplitude": np.log(x.std(1, keepdims=True))}
    for name in extractor_names:
        features = EXTRACTORS[name]((x - x.mean()) / x.std(), run.seed)  # one scale for all segments, as in the paper
        spaces |= {f"{name}, {count} components": compute_principal_components(features, count) for count in (2, 10)}
    return {name: compute_cluster_accuracy(space, has_seizure, run.seed) for name, space in spaces.items()}


if __name__ == "__main__":
    args = parse_arguments(__doc__, needs_data=True, seeds=10, peers=list(EXTRACTORS))
    table = pd.DataFrame([measure_accuracies(run, args.peers) for run in create_runs(args)]).agg(["mean", "std"]).T
    table["paper"] = [PAPER_ACCURACIES.get(name.partition(",")[0], np.nan) for name in table.index]
    print(table.to_string(float_format="{:.3f}".format, na_rep="-"))
