"""The default on simulated cohorts with uneven times, unequal speeds and hidden coordinates. See also uneven.py."""

import numpy as np
from common import Benchmark, BenchmarkRun, Metrics, compute_r2, run_benchmarks

import hdsr_core
from hdsr_core import Cohort, analysis
from hdsr_core.metrics.scores import summarise_scores

LORENZ_EXPONENT = 0.906
"""The largest Lyapunov exponent of Lorenz-63 at rho = 28."""


def measure_random_times(run: BenchmarkRun) -> Metrics:
    """Return the scores of `lorenz63` at 600 random times over 15 time units."""
    simulation = hdsr_core.simulate("lorenz63", seed=run.seed)
    dense = np.asarray(hdsr_core.simulate("lorenz63", seed=run.seed, dt=0.001, steps=15_000, test_steps=2).train)
    rng = np.random.default_rng(run.seed)
    indices = np.sort([rng.choice(15_000, 600, replace=False) for _ in dense])
    names = {"subjects": simulation.train.subjects, "channels": simulation.train.channels}
    model = run.fit_model(
        Cohort.from_arrays(np.take_along_axis(dense, indices[..., None], 1), times=0.001 * indices, **names)
    )
    summary = summarise_scores(model.evaluate(simulation.test, second=simulation.second, noise=False))
    r2 = compute_r2(model.features.iloc[:, :1], simulation.train.labels["rho"])
    return {"d_stsp": summary["d_stsp"], "floor_d_stsp": summary["floor_d_stsp"], "r2": r2}


def compute_time_scale_error(model: hdsr_core.Estimator, speeds: np.ndarray) -> float:
    """Return the largest error of the log of `time_scales`, up to a constant."""
    errors = np.log(model.time_scales.to_numpy() / speeds)
    return float(abs(errors - errors.mean()).max())


def measure_sines(run: BenchmarkRun) -> Metrics:
    """Return the largest relative errors of the generated frequency and amplitude of 24 noisy sines."""
    rng = np.random.default_rng(run.seed)
    frequencies = np.geomspace(0.01, 0.1, 24)
    phases = 2 * np.pi * (frequencies[:, None] * np.arange(500) + rng.random((24, 1)))
    model = run.fit_model(Cohort.from_arrays((np.sin(phases) + 0.1 * rng.standard_normal(phases.shape))[..., None]))
    generated = np.asarray(model.generate(2000, noise=False))[..., 0]
    peaks = abs(np.fft.rfft(generated - generated.mean(1, keepdims=True), 1 << 16)).argmax(1) / (1 << 16)
    return {
        "frequency_error": float(abs(peaks / frequencies - 1).max()),
        "amplitude_error": float(abs(np.sqrt(2) * generated.std(1) - 1).max()),
        "time_scale_error": compute_time_scale_error(model, frequencies),
    }


def measure_speeds(run: BenchmarkRun) -> Metrics:
    """Return the largest relative error of the Lyapunov exponent of Lorenz-63 at 1 to 10 times its speed."""
    speeds = np.geomspace(1, 10, 10)
    options = {"parameters": {"rho": [28]}, "test_steps": 2}
    series = [
        hdsr_core.simulate("lorenz63", seed=10 * run.seed + index, dt=0.01 * speed, **options).train.values
        for index, speed in enumerate(speeds)
    ]
    model = run.fit_model(Cohort.from_arrays(series, dt=0.01))
    exponents = analysis.lyapunov_spectrum(model, count=1)["lambda1"].to_numpy()
    return {
        "exponent_error": float(abs(exponents / (LORENZ_EXPONENT * speeds) - 1).max()),
        "time_scale_error": compute_time_scale_error(model, speeds),
    }


def simulate_neurons(seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the voltage and the current, each (8 cells, 12 sweeps, 600), of FitzHugh-Nagumo cells at dt 0.5."""
    recovery_rates = np.linspace(0.05, 0.12, 8)[:, None]
    current = np.zeros((8, 12, 600))
    current[..., 50:550] = np.linspace(0.1, 0.9, 12)[:, None]
    v = np.full((8, 12), -1.2)
    w = np.full((8, 12), -0.62)
    voltage = np.empty_like(current)
    for time in range(600):
        for _ in range(25):
            v, w = v + 0.02 * (v - v**3 / 3 - w + current[..., time]), w + 0.02 * recovery_rates * (v + 0.7 - 0.8 * w)
        voltage[..., time] = v
    return voltage + 0.05 * np.random.default_rng(seed).standard_normal(voltage.shape), current


def count_spikes(voltage: np.ndarray, lower: float, upper: float) -> int:
    """Return the number of rises of `voltage`, (time,), from below `lower` to above `upper`."""
    is_high = (voltage > upper)[(voltage > upper) | (voltage < lower)]
    return int((is_high[1:] & ~is_high[:-1]).sum())


def measure_neurons(run: BenchmarkRun) -> Metrics:
    """Return the correlation of generated with true spike counts on the odd sweeps, after a fit to the even ones."""
    voltage, current = (array[..., None] for array in simulate_neurons(run.seed))
    model = run.fit_model(
        Cohort.from_arrays([*map(list, voltage[:, ::2])], inputs=[*map(list, current[:, ::2])], dt=0.5)
    )
    counts = []
    for sweep in range(1, 12, 2):
        generated = model.generate(600, start=voltage[:, sweep, 0], inputs=current[:, sweep], noise=False)
        for pair in zip(np.asarray(generated), voltage[:, sweep], strict=True):
            counts.append([count_spikes(series[:, 0], 0, 1) for series in pair])
    return {"correlation": float(np.corrcoef(np.transpose(counts))[0, 1])}


BENCHMARKS = {
    "random-times": Benchmark(measure_random_times, "d_stsp <= floor + 0.05, r2 >= 0.995"),
    "sines": Benchmark(measure_sines, "frequency_error <= 0.05, amplitude_error <= 0.15"),
    "speeds": Benchmark(measure_speeds, "exponent_error <= 0.1"),
    "neurons": Benchmark(measure_neurons, "correlation >= 0.95"),
}

if __name__ == "__main__":
    run_benchmarks(__doc__, BENCHMARKS)
