"""Predicts held-out rows of a table with a model that is fitted on a grid. It runs on version 0.1 of hdsr too.

Usage: gridded_baseline.py TABLE DT SEED OUTPUT. TABLE has the columns `id`, `time`, `test_rank` (0 for training rows,
and then 1, 2, ...) and the channels, followed by any inputs, whose names begin with "input_".
"""

import sys

import numpy as np
import pandas as pd

import hdsr_core


def main() -> None:
    """Write the forecasts from the last training row, and those from each preceding row, as (2, rows, channels)."""
    table = pd.read_csv(sys.argv[1], dtype={"id": str})
    dt = float(sys.argv[2])
    inputs = [name for name in table.columns if name.startswith("input_")]
    channels = [name for name in table.columns[3:] if name not in inputs]
    series = dict(list(table.groupby("id")))

    def read_rows(rows: pd.DataFrame) -> hdsr_core.Cohort:
        return hdsr_core.read(rows, subject="id", time="time", channels=channels, inputs=inputs or None, dt=dt)

    def predict_rows(context: hdsr_core.Cohort, targets: pd.DataFrame) -> np.ndarray:
        final_times = dict(zip(context.subjects, context.times[context.bounds[1:] - 1], strict=True))
        steps = np.rint((targets["time"] - targets["id"].map(final_times)) / dt).clip(lower=1).astype(int)
        future_inputs = {}
        for name, final_time in final_times.items():
            step_times = final_time + dt * np.arange(1, steps.max() + 1)
            future_inputs[name] = series[name][inputs].to_numpy()[series[name]["time"].searchsorted(step_times) - 1]
        forecast = model.forecast(context, int(steps.max()), inputs=future_inputs if inputs else None)
        return np.array([forecast[name][step - 1] for name, step in zip(targets["id"], steps, strict=True)])

    ranks = table["test_rank"]
    training = read_rows(table[ranks == 0])
    model = hdsr_core.build().fit(training, seed=int(sys.argv[3]), device="cpu", threads=1, progress=False, check=False)
    predictions = np.full((2, len(table), len(channels)), np.nan)
    predictions[0, ranks > 0] = predict_rows(training, table[ranks > 0])
    for rank in range(1, ranks.max() + 1):
        targets = table[ranks == rank]
        context = read_rows(table[(ranks < rank) & table["id"].isin(targets["id"])])
        predictions[1, ranks == rank] = predict_rows(context, targets)
    np.save(sys.argv[4], predictions)


if __name__ == "__main__":
    main()
