"""The CPU time until a call past each size limit is refused, once its data are read. It fails above one second."""

import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from support.cohorts import make_factor_cohort

import hdsr_core
from hdsr_core import Cohort, analysis

MAX_SECONDS = 1


def prepare_fit(channels: int, *, has_exact_times: bool = False, **settings: Any) -> Callable[[], object]:
    """Return a fit to a cohort of two million values, or more if it is very wide."""
    steps = max(2_000_000 // (20 * channels), 100)
    data = make_factor_cohort(20, steps, channels, has_exact_times=has_exact_times)
    return lambda: hdsr_core.build(**settings).fit(data, device="cpu", progress=False)


def list_calls() -> dict[str, Callable[[], Callable[[], object]]]:
    """Return, for each limit, a function that prepares a call past it."""
    data = make_factor_cohort(1000, 30, 3)
    model = hdsr_core.build(model="var").fit(data.select(data.subjects[:8]), progress=False).infer(data)
    own_channels = [np.ones((20_000, width), np.float32) for width in range(1, 60)]
    labels = {f"c{index}": column for index, column in enumerate(np.random.default_rng(0).normal(size=(33, 1000)))}
    labelled = Cohort.from_arrays(np.asarray(data), labels=labels)
    return {
        "features": partial(prepare_fit, 3, features=257),
        "channels": partial(prepare_fit, 4097),
        "channels times delays": partial(prepare_fit, 100, model={"name": "shplrnn", "delays": 41}),
        "latent coordinates": partial(prepare_fit, 300, model={"name": "latent-field", "latent": 65}),
        "nonlinear latent coordinates": partial(
            prepare_fit, 300, model={"name": "latent-field", "latent": 9, "degree": 2}
        ),
        "ordinal levels": partial(prepare_fit, 30, likelihood={"*": {"name": "ordinal", "levels": 33}}),
        "samples times own channels": lambda: partial(Cohort.from_arrays, own_channels),
        "weights in one update": partial(prepare_fit, 4000, obs="identity"),
        "weights in one update, reduced": partial(prepare_fit, 300, model={"hidden": 16384}, trainer={"batch": 4096}),
        "weights of a field": partial(prepare_fit, 20, model={"name": "vector-field", "degree": 3}),
        "channels of a field": partial(prepare_fit, 4000, model="vector-field"),
        "channels on exact times": partial(prepare_fit, 39, has_exact_times=True),
        "weights under kalman": partial(prepare_fit, 10, model={"name": "shplrnn", "hidden": 200}, trainer="kalman"),
        "shared parameters under kalman": partial(prepare_fit, 5, model="vector-field", hier="linear", features=19),
        "state size under kalman": partial(
            prepare_fit, 3, model={"name": "shplrnn", "delays": 22, "hidden": 1}, trainer="kalman"
        ),
        "channels under linear-kalman": partial(prepare_fit, 4000, model="var"),
        "delays under linear-kalman": partial(prepare_fit, 20, model={"name": "var", "delays": 12}),
        "covariates": lambda: partial(hdsr_core.build(covariates=list(labels)).fit, labelled, progress=False),
        "generated values": lambda: partial(model.generate, 700_000),
        "horizon": lambda: partial(model.forecast, data, 100_001),
        "intervention steps": lambda: partial(
            analysis.simulate_intervention, model, data.subjects[0], steps=10_001, impulse={"x0": 1}
        ),
        "network lag": lambda: partial(analysis.estimate_network, model, "temporal", lag=8),
    }


def main() -> None:
    failures = []
    for name, prepare_call in list_calls().items():
        call = prepare_call()
        start_time = time.process_time()
        try:
            call()
            cause = None
        except hdsr_core.HDSRError as error:
            cause = error.cause
        seconds = time.process_time() - start_time
        print(f"{name:32}{seconds:6.2f} s  {cause or 'NOT REFUSED'}", flush=True)
        if cause is None or seconds > MAX_SECONDS:
            failures.append(name)
    if failures:
        sys.exit(f"No refusal within {MAX_SECONDS} s: {'; '.join(failures)}.")


if __name__ == "__main__":
    main()
