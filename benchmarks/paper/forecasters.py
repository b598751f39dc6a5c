"""Fig. 29: forecasting networks from darts, on one Lorenz-63 series: short-term error, and generated trajectories.

The networks read 100 steps and predict 30, and generate autoregressively from their own predictions. The paper trains
them for 500 epochs.
"""

import logging
import time
import warnings
from functools import partial
from typing import NamedTuple

import numpy as np
from common import BenchmarkRun, Metrics
from darts import TimeSeries
from darts.models import NHiTSModel, TCNModel, TransformerModel

import hdsr_core
from hdsr_core.metrics.scores import compute_floor, score_trajectory
from paper.harness import parse_arguments, run_experiment

CONTEXT_STEPS = 100
HORIZON = 30
TRAIN_STEPS = 5000
ORIGIN_COUNT = 50
NETWORKS = {  # of 40,000 to 50,000 parameters each; the paper's have about 40,000
    "nhits": partial(NHiTSModel, layer_widths=48, dropout=0.0),
    "tcn": partial(TCNModel, num_filters=38, kernel_size=4, dropout=0.0),
    "transformer": partial(
        TransformerModel, d_model=32, num_encoder_layers=2, num_decoder_layers=2, dim_feedforward=64, dropout=0.0
    ),
}
LIGHTNING_OPTIONS = {"accelerator": "cpu", "enable_progress_bar": False, "enable_model_summary": False}


class ForecasterResult(NamedTuple):
    forecasts: np.ndarray  # (origins, horizon, channels)
    generated: np.ndarray  # (steps, channels), from the end of the training series
    parameter_count: int
    fit_seconds: float


def run_network(
    name: str, train: np.ndarray, contexts: np.ndarray, steps: int, epochs: int, seed: int
) -> ForecasterResult:
    """Fit the network `name` to `train`, (time, channels), forecast from each of `contexts`, and generate `steps`."""
    mean = train.mean(0)
    std = train.std(0)

    def to_time_series(values: np.ndarray) -> TimeSeries:
        return TimeSeries.from_values(((values - mean) / std).astype(np.float32))

    start_time = time.process_time()
    model = NETWORKS[name](
        CONTEXT_STEPS, HORIZON, n_epochs=epochs, random_state=seed, pl_trainer_kwargs=LIGHTNING_OPTIONS
    )
    model.fit(to_time_series(train))
    fit_seconds = time.process_time() - start_time
    forecasts = np.stack([series.values() for series in model.predict(HORIZON, list(map(to_time_series, contexts)))])
    generated = model.predict(steps).values()
    parameter_count = sum(weight.numel() for weight in model.model.parameters())
    return ForecasterResult(forecasts * std + mean, generated * std + mean, parameter_count, fit_seconds)


def measure_forecasters(run: BenchmarkRun, names: list[str], epochs: int, steps: int) -> dict[str, Metrics]:
    """Return the trajectory scores, standardised forecast RMSE, size and fit time of hdsr and each network."""
    data = hdsr_core.simulate("lorenz63", seed=run.seed, steps=TRAIN_STEPS, test_steps=steps, parameters={"rho": [28]})
    train, test, second = (np.asarray(cohort, float)[0] for cohort in (data.train, data.test, data.second))
    window_starts = np.linspace(0, steps - CONTEXT_STEPS - HORIZON, ORIGIN_COUNT).astype(int)
    windows = test[window_starts[:, None] + np.arange(CONTEXT_STEPS + HORIZON)]
    noise = np.random.default_rng(run.seed).normal(0, 0.05 * train.std(0), (ORIGIN_COUNT, CONTEXT_STEPS, 3))
    contexts = windows[:, :CONTEXT_STEPS] + noise
    targets = windows[:, CONTEXT_STEPS:]

    model = run.fit_model(data.train)
    forecasts = np.concatenate([model.forecast(context[None], HORIZON) for context in contexts])
    generated = np.asarray(model.generate(steps, noise=False))[0]
    results = {"hdsr": ForecasterResult(forecasts, generated, model.parameter_counts["total"], run.fit_seconds[-1])}
    results |= {name: run_network(name, train, contexts, steps, epochs, run.seed) for name in names}
    rows = {
        name: {key: value for key, value in score_trajectory(test, result.generated).items() if key != "note"}
        | {"forecast error": np.sqrt(np.mean(((result.forecasts - targets) / train.std(0)) ** 2))}
        | {"parameters": result.parameter_count, "seconds": result.fit_seconds}
        for name, result in results.items()
    }
    rows["floor"] = {key.removeprefix("floor_"): value for key, value in compute_floor(test, second).items()}
    return {name: {key: float(value) for key, value in row.items()} for name, row in rows.items()}


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    warnings.filterwarnings("ignore", module="torch|lightning_fabric|pytorch_lightning")
    args = parse_arguments(__doc__, networks=list(NETWORKS), epochs=5, steps=20_000)
    title = f"After {args.epochs} epochs [paper: the networks forecast as well or better, and miss the attractor]"
    run_experiment(title, partial(measure_forecasters, names=args.networks, epochs=args.epochs, steps=args.steps), args)
