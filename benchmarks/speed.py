"""Speed on the CPU, as ratios of times that are measured in the same run. Run it on an idle machine."""

import argparse
import contextlib
import math
import statistics
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from common import compute_r2
from support.peer import REFERENCE_SETTINGS, open_reference_trainer
from support.timing import get_peak_memory, measure_peak_flops, restrict_to_avx2, time_fastest_call, use_generic_rollout

import hdsr_core
from hdsr_core import Drive, Problem
from hdsr_core.metrics.scores import summarise_scores
from hdsr_core.runtime.parallel import configure_execution
from hdsr_core.runtime.replay import record_operations
from hdsr_core.simulation.simulator import Simulation
from hdsr_plugins.models.shplrnn.model import ShallowPLRNN

MODEL_SIZES = ((3, 150), (10, 50), (10, 200), (20, 300), (52, 300), (64, 300))
"""Pairs of latent dimensions (M) and hidden units (L)."""

BASE_UPDATE_COUNT = 700


def fit_model(
    data: hdsr_core.Cohort, settings: dict, update_count: int, device: str = "cpu", seed: int = 0, threads: int = 1
) -> hdsr_core.Estimator:
    """Return `build(**settings)` after `update_count` updates. On a GPU, all cores are used instead of `threads`."""
    model = hdsr_core.build(**settings | {"trainer": settings["trainer"] | {"updates": update_count}})
    return model.fit(
        data, seed=seed, device=device, threads=threads if device == "cpu" else None, check=False, progress=False
    )


def time_update(
    data: hdsr_core.Cohort, settings: dict, update_count: int, repeat: int = 2, device: str = "cpu", threads: int = 1
) -> float:
    """Return the seconds per update, including the work between rounds.

    It compares a fit of `BASE_UPDATE_COUNT` (700) updates with one that has `update_count` more.
    """
    base_seconds, total_seconds = (
        min(timeit.repeat(partial(fit_model, data, settings, count, device, threads=threads), number=1, repeat=repeat))
        for count in (BASE_UPDATE_COUNT, BASE_UPDATE_COUNT + update_count)
    )
    return (total_seconds - base_seconds) / update_count


def time_default_fit(data: hdsr_core.Cohort, threads: int) -> float:
    """Return the seconds of one fit of the shPLRNN with its defaults, on the CPU."""
    return timeit.timeit(lambda: hdsr_core.build(model="shplrnn").fit(data, device="cpu", threads=threads), number=1)


def build_forward_backward(latent: int, hidden: int, device: str = "cpu") -> tuple[Callable[[], object], float]:
    """Return a function that computes the rollout, loss and gradient of 64 rows of 30 steps, and its FLOP count."""
    model = ShallowPLRNN(latent=latent, hidden=hidden)
    specs = model.weights(Problem(channels=latent))
    with torch.device(device):
        w = {name: (0.03 * torch.randn(64, *spec.shape)).requires_grad_() for name, spec in specs.items()}
        x = torch.randn(64, 30, latent, 16)
        precision = torch.ones(64, latent)
        gain = torch.full((64, 16), 0.2)
        drive = Drive(inputs=torch.empty(64, 30, 0, 16), state_bound=torch.full((64,), 9.0), targets=x, gain=gain)

    def run_pass() -> object:
        with torch.enable_grad():
            return torch.autograd.grad(model.misfit(w, x[:, 0], drive, x, precision).sum(), list(w.values()))

    return run_pass, 6 * 64 * 30 * 16 * latent * (2 * hidden + latent)


def time_on_one_and_two_threads(function: Callable[[], object]) -> tuple[float, float]:
    """Return the minimum seconds of `function` on one thread and on two, measured alternately."""
    times = []
    for threads in (1, 2) * 5:
        with configure_execution(threads):
            times.append(time_fastest_call(function, 10))
    return min(times[::2]), min(times[1::2])


def benchmark_kernel(_: argparse.Namespace) -> None:
    """Print the speed of the fused kernel relative to a large matmul, to the generic rollout and to two threads."""
    peak_flops = measure_peak_flops()
    print(f"the faster of numpy's and torch's float32 matmul: {peak_flops / 1e9:.0f} GFLOP/s")
    for latent, hidden in MODEL_SIZES:
        run_pass, flop_count = build_forward_backward(latent, hidden)
        with configure_execution(1), use_generic_rollout():
            generic_seconds = time_fastest_call(run_pass)
        for mode, function in (("called", run_pass), ("replayed", record_operations(run_pass))):
            seconds, two_thread_seconds = time_on_one_and_two_threads(function)
            print(
                f"M {latent}, L {hidden}, {mode}: {1e3 * seconds:.2f} ms, "
                f"{flop_count / seconds / peak_flops:.0%} of that; "
                f"{generic_seconds / seconds:.1f} times batched torch; "
                f"two threads {seconds / two_thread_seconds:.2f} times one"
            )


def benchmark_updates(args: argparse.Namespace) -> None:
    """Print the time of one update by the fused kernel, by the authors' code, and with `--slow` by the generic rollout.

    They are measured alternately, because the speed of a shared machine drifts by more than the margin of the target.
    """
    simulation = hdsr_core.simulate("lorenz63-grid")
    fit_model(simulation.train, REFERENCE_SETTINGS, 5)
    rows = []
    with open_reference_trainer(args.peer, simulation) if args.peer else contextlib.nullcontext() as reference:
        for _ in range(7 if args.slow else 3):
            fused_seconds = time_update(simulation.train, REFERENCE_SETTINGS, 1000, 1)
            reference_seconds = reference.time_training(50) / 50 if reference else math.nan
            with use_generic_rollout():
                generic_seconds = time_update(simulation.train, REFERENCE_SETTINGS, 300, 1) if args.slow else math.nan
            rows.append((fused_seconds, reference_seconds, generic_seconds))
    ratios = sorted(reference_seconds / fused_seconds for fused_seconds, reference_seconds, _ in rows)
    fused_seconds, reference_seconds, generic_seconds = map(statistics.median, zip(*rows, strict=True))
    print(f"one update at the authors' shapes: {1e3 * fused_seconds:.2f} ms")
    if args.slow:
        print(
            f"by the generic rollout: {1e3 * generic_seconds:.1f} ms, {generic_seconds / fused_seconds:.1f} times as "
            f"long; the authors' code takes {reference_seconds / generic_seconds:.1f} times that"
        )
    if args.peer:
        print(f"the authors' code: {1e3 * reference_seconds:.0f} ms an update")
        print(f"  {statistics.median(ratios):.0f} times ours, with a range of {ratios[0]:.0f} to {ratios[-1]:.0f}")


def time_fit_to_target(simulation: Simulation, settings: dict, seed: int) -> float:
    """Return the seconds of the shortest fit with a median D_stsp of at most 1; or infinity if 500 updates miss it."""
    for update_count in (75, 100, 125, 150, 175, 200, 250, 300, 400, 500):
        fit = partial(fit_model, simulation.train, settings, update_count, seed=seed)
        d_stsp = summarise_scores(fit().evaluate(simulation.test))["d_stsp"]
        if d_stsp <= 1:
            break
    seconds = time_fastest_call(fit)
    print(f"  {settings}: D_stsp {d_stsp:.2f} in {update_count} updates, {seconds:.2f} s", flush=True)
    return seconds if d_stsp <= 1 else math.inf


def time_reference_to_target(checkout: Path, simulation: Simulation, seed: int) -> float:
    """Return the seconds that the authors' code trains until a median D_stsp of at most 1, or 10,000 updates."""
    with open_reference_trainer(checkout, simulation, seed=seed) as reference:
        update_count = 1000
        seconds = reference.time_training(update_count)
        d_stsp = reference.compute_d_stsp()
        while not d_stsp <= 1 and update_count < 10_000:
            update_count += 250
            seconds += reference.time_training(250)
            d_stsp = reference.compute_d_stsp()
    print(f"  the authors' code: D_stsp {d_stsp:.2f} in {update_count} updates, {seconds:.0f} s", flush=True)
    return seconds


def benchmark_time_to_target(args: argparse.Namespace) -> None:
    """Print the time of complete fits to a median D_stsp of 1.

    The authors' hyperparameters fix the model's sizes, so hdsr is timed with a fixed and with a selected `latent`.
    """
    simulation = hdsr_core.simulate("lorenz63-grid")
    selected_latent = {"trainer": {"dynamics": "deterministic"}, "features": 6}
    fixed_latent = selected_latent | {"model": {"latent": 3}}
    rows = []
    for seed in args.seeds:
        print(f"seed {seed}")
        row = [time_fit_to_target(simulation, settings, seed) for settings in (fixed_latent, selected_latent)]
        row.append(time_reference_to_target(args.peer, simulation, seed) if args.peer and args.slow else math.nan)
        rows.append(row)
    *medians, reference_seconds = map(statistics.median, zip(*rows, strict=True))
    texts = [f"{seconds:.2f} s, {reference_seconds / seconds:.0f} times shorter" for seconds in medians]
    print("medians:", "; ".join(texts))


def benchmark_generation(_: argparse.Namespace) -> None:
    """Print the time of `generate` for one subject and for all, and its speed-up over the generic rollout."""
    cohort_model = fit_model(hdsr_core.simulate("lorenz63-grid").train, {"trainer": {"dynamics": "deterministic"}}, 200)
    for model in (cohort_model.at(cohort_model.features.iloc[20]), cohort_model):
        generate = partial(model.generate, 20_000, noise=False)
        seconds = time_fastest_call(generate)
        with use_generic_rollout():
            speedup = time_fastest_call(generate, 1) / seconds
        print(f"generate 20,000 steps of {len(model.subjects)}: {1e3 * seconds:.1f} ms, {speedup:.0f} times generic")


def benchmark_fits(args: argparse.Namespace) -> None:
    """Print the time and memory of a default fit of the grid and, with `--slow`, of 100,000 subjects."""
    grid = hdsr_core.simulate("lorenz63-grid").train
    fit_model(grid, {"trainer": {}}, 5)
    grid_seconds = time_default_fit(grid, threads=1)
    print(f"the default fit of lorenz63-grid: {grid_seconds:.1f} s on one core")
    print(f"peak memory so far: {get_peak_memory():.2f} GiB")
    if args.slow:
        large_cohort = hdsr_core.simulate("lorenz63", subjects=100_000, steps=200).train
        model = hdsr_core.build(model="shplrnn")
        seconds = timeit.timeit(lambda: model.fit(large_cohort, device="cpu", threads=1), number=1)
        memory_gib = get_peak_memory()
        r2 = compute_r2(model.features, large_cohort.labels["rho"])
        print(
            f"100,000 subjects of 200 steps: {seconds:.0f} s, {seconds / grid_seconds:.1f} times; "
            f"{memory_gib:.1f} GiB; R2 {r2:.4f}"
        )


def benchmark_two_threads(_: argparse.Namespace) -> None:
    """Print times on one thread and on two, as medians of three alternating measurements."""
    grid = hdsr_core.simulate("lorenz63-grid").train
    lorenz96 = hdsr_core.simulate("lorenz96").train
    fit_model(grid, REFERENCE_SETTINGS, 5, threads=2)
    timers = {
        "one update at the authors' shapes": partial(time_update, grid, REFERENCE_SETTINGS, 1000),
        "the default fit of lorenz63-grid": partial(time_default_fit, grid),
        "the default fit of lorenz96": partial(time_default_fit, lorenz96),
    }
    for name, measure_seconds in timers.items():
        rows = [[measure_seconds(threads=threads) for threads in (1, 2)] for _ in range(3)]
        seconds, two_thread_seconds = map(statistics.median, zip(*rows, strict=True))
        speedup = seconds / two_thread_seconds
        print(f"{name}: {seconds:.3g} s on one thread, {two_thread_seconds:.3g} s on two, {speedup:.2f} times")


def benchmark_command(_: argparse.Namespace) -> None:
    """Print the overhead of `hdsr fit`. The fit is short, because a long one varies by more than the overhead."""
    grid = hdsr_core.simulate("lorenz63-grid").train
    fit_seconds = time_fastest_call(lambda: hdsr_core.build(trainer={"updates": 50}).fit(grid, device="cpu"))
    import_seconds = time_fastest_call(lambda: subprocess.run([sys.executable, "-c", "import torch"], check=True))
    with tempfile.TemporaryDirectory() as directory:
        data_path = f"{directory}/grid.csv"
        grid.write(data_path)
        command = [sys.executable, "-m", "hdsr_core", "fit", data_path, "--set", "trainer.updates=50", "--no-report"]
        total_seconds = time_fastest_call(
            lambda: subprocess.run(
                [*command, "--out", tempfile.mkdtemp(dir=directory)], check=True, capture_output=True
            )
        )
    overhead = total_seconds - fit_seconds - import_seconds
    print(f"the command adds {overhead:.2f} s to a fit of {fit_seconds:.2f} s and torch's {import_seconds:.2f} s")


BENCHMARKS = {
    "fits": benchmark_fits,
    "two_threads": benchmark_two_threads,
    "command": benchmark_command,
    "kernel": benchmark_kernel,
    "generating": benchmark_generation,
    "updates": benchmark_updates,
    "quality": benchmark_time_to_target,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(BENCHMARKS), default=list(BENCHMARKS))
    parser.add_argument("--peer", type=Path, help="a checkout of the authors' code, with its dependencies installed")
    parser.add_argument(
        "--slow", action="store_true", help="add 100,000 subjects, generic updates, `--peer` to D_stsp 1"
    )
    parser.add_argument("--avx2", action="store_true", help="use no wider instructions, in hdsr and in `--peer`")
    parser.add_argument("--seeds", nargs="+", type=int, default=range(7), help="the seeds for the time to D_stsp 1")
    args = parser.parse_args()
    if args.avx2:
        restrict_to_avx2()
    for name in args.only:
        BENCHMARKS[name](args)


if __name__ == "__main__":
    main()
