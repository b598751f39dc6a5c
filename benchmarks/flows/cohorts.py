"""Cohorts of 27 chaotic flows from the `dysts` package, which must be installed."""

from typing import NamedTuple

import numpy as np
from numba import njit

FLOW_NAMES = [
    "Bouali",
    "Lorenz",
    "Thomas",
    "KawczynskiStrizhak",
    "LuChenCheng",
    "Blasius",
    "AtmosphericRegime",
    "IsothermalChemical",
    "VallisElNino",
    "RayleighBenard",
    "Coullet",
    "SprottI",
    "JerkCircuit",
    "LiuChen",
    "Chua",
    "CoevolvingPredatorPrey",
    "BurkeShaw",
    "YuWang",
    "QiChen",
    "WangSun",
    "Sakarya",
    "Rucklidge",
    "Dadras",
    "ChenLee",
    "ThomasLabyrinth",
    "SanUmSrisuchinwong",
    "RikitakeDynamo",
]

SUBJECT_COUNT = 12
STEPS_PER_PERIOD = 50
TRANSIENT_STEPS = 1000
TRAINING_STEPS = 1000
TEST_STEPS = 50_000
SUBSTEP_COUNT = 100
NOISE_LEVEL = 0.05


class FlowCohort(NamedTuple):
    """Noisy training series, their clean continuation, and a second clean stretch; each (subjects, time, 3)."""

    train: np.ndarray
    test: np.ndarray
    second: np.ndarray


@njit
def integrate_flow(field, start, parameters, interval, step_count):
    """Return `step_count` states, `interval` apart, by RK4."""
    states = np.empty((step_count, 3))
    x, y, z = start
    h = interval / SUBSTEP_COUNT
    for step in range(step_count):
        for _ in range(SUBSTEP_COUNT):
            a = field(x, y, z, 0.0, *parameters)
            b = field(x + h / 2 * a[0], y + h / 2 * a[1], z + h / 2 * a[2], 0.0, *parameters)
            c = field(x + h / 2 * b[0], y + h / 2 * b[1], z + h / 2 * b[2], 0.0, *parameters)
            d = field(x + h * c[0], y + h * c[1], z + h * c[2], 0.0, *parameters)
            x += h / 6 * (a[0] + 2 * b[0] + 2 * c[0] + d[0])
            y += h / 6 * (a[1] + 2 * b[1] + 2 * c[1] + d[1])
            z += h / 6 * (a[2] + 2 * b[2] + 2 * c[2] + d[2])
        states[step] = x, y, z
    return states


def simulate_flow_cohort(name: str, seed: int) -> FlowCohort:
    """Return subjects whose first and last nonzero parameters vary within 5%. One that diverges is drawn again."""
    from dysts import flows

    system = getattr(flows, name)()
    field = njit(getattr(system._rhs, "py_func", system._rhs))
    defaults = np.array(system.param_list, float)
    varied = np.unique(np.flatnonzero(defaults)[[0, -1]])
    rng = np.random.default_rng(seed)
    runs = []
    while len(runs) < SUBJECT_COUNT:
        parameters = defaults.copy()
        parameters[varied] *= rng.uniform(0.95, 1.05, len(varied))
        start = np.asarray(system.ic, float) * rng.uniform(0.99, 1.01, 3)
        step_count = TRANSIENT_STEPS + TRAINING_STEPS + 2 * TEST_STEPS
        run = integrate_flow(field, start, tuple(parameters), system.period / STEPS_PER_PERIOD, step_count)
        if np.isfinite(run).all():
            runs.append(run[TRANSIENT_STEPS:])
    train, test, second = np.split(np.array(runs), [TRAINING_STEPS, TRAINING_STEPS + TEST_STEPS], 1)
    noise = NOISE_LEVEL * train.std(1, keepdims=True) * rng.standard_normal(train.shape)
    return FlowCohort(train + noise, test, second)
