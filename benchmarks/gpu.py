"""Speed on a CUDA device, compared with the same machine's CPU and with the authors' code on that device."""

import argparse
import functools
import itertools
import statistics
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from speed import MODEL_SIZES, build_forward_backward, time_update
from support.cohorts import COHORTS
from support.peer import REFERENCE_SETTINGS, open_reference_trainer
from support.timing import run_in_new_process, use_generic_rollout
from triton.testing import do_bench_cudagraph

import hdsr_core
from hdsr_core.filtering.kalman.filter import KalmanFilter
from hdsr_core.metrics.scores import summarise_scores
from hdsr_core.training.loop import TrainingLoop

DEFAULT_CASES = [
    *(f"{name}:shplrnn" for name in ("lorenz63-grid", "lorenz96", *COHORTS)),
    "small:lstm",
    "lorenz63-grid:rnn",
]


def benchmark_kernel(_: argparse.Namespace) -> None:
    """Print the time of the fused kernel and its speed-up over the generic rollout, both in a CUDA graph."""
    for latent, hidden in MODEL_SIZES:
        run_pass, flop_count = build_forward_backward(latent, hidden, "cuda")
        fused_ms = do_bench_cudagraph(run_pass, return_mode="median")
        with use_generic_rollout():
            generic_ms = do_bench_cudagraph(run_pass, return_mode="median")
        print(
            f"M {latent}, L {hidden}: {fused_ms:.3f} ms, {flop_count / fused_ms / 1e9:.1f} TFLOP/s, "
            f"{generic_ms / fused_ms:.1f} times torch in a graph"
        )


def benchmark_updates(args: argparse.Namespace) -> None:
    """Print the time of one update, and with `--peer` that of the authors' code."""
    simulation = hdsr_core.simulate("lorenz63-grid")
    seconds = time_update(simulation.train, REFERENCE_SETTINGS, 3000, device="cuda")
    print(f"one update at the authors' shapes: {1e3 * seconds:.3f} ms")
    if args.peer:
        with open_reference_trainer(args.peer, simulation, "cuda") as reference:
            reference_seconds = min(reference.time_training(50) for _ in range(3)) / 50
        ratio = reference_seconds / seconds
        print(f"the authors' code: {1e3 * reference_seconds:.1f} ms an update, {ratio:.0f} times ours [target 30]")


def time_two_fits(cohort: str, model: str, device: str, threads: int | None) -> str:
    """Return a line with the times of the first two default fits in this process, and each training loop's device."""
    data = COHORTS[cohort]() if cohort in COHORTS else hdsr_core.simulate(cohort).train
    fit = functools.partial(hdsr_core.build(model=model).fit, data, device=device, threads=threads, progress=False)
    run_rounds = TrainingLoop.run_rounds
    device_types = []

    def record_device(loop: TrainingLoop) -> Iterator[object]:
        device_types.append(loop.updater.model.device.type)
        return run_rounds(loop)

    with mock.patch.object(TrainingLoop, "run_rounds", record_device):
        first_seconds, second_seconds = timeit.repeat(fit, "gc.enable()", number=1, repeat=2)
    first_fit_devices = " ".join(device_types[: len(device_types) // 2])
    return f"{device} {first_seconds:.2f} s, then {second_seconds:.2f} s, trained on {first_fit_devices}"


def benchmark_device_selection(args: argparse.Namespace) -> None:
    """Print fit times that show whether "auto" selects the faster device. Run it twice: the first run compiles."""
    for case in args.cases:
        lines = [run_in_new_process(time_two_fits, *case.split(":"), device, args.threads) for device in args.devices]
        print(f"{case}:", "; ".join(lines), flush=True)


def benchmark_fits(args: argparse.Namespace) -> None:
    """Print the median time and D_stsp of default fits over seeds, excluding compilation."""
    for name, device in itertools.product(("lorenz63-grid", "lorenz96"), ("cuda", "auto")):
        simulation = hdsr_core.simulate(name)
        model = hdsr_core.build(model="shplrnn")
        model.fit(simulation.train, device=device, progress=False)
        rows = []
        for seed in range(args.seeds):
            start_time = timeit.default_timer()
            model.fit(simulation.train, seed=seed, device=device, progress=False)
            seconds = timeit.default_timer() - start_time
            rows.append((seconds, summarise_scores(model.evaluate(simulation.test))["d_stsp"]))
        seconds, d_stsp = map(statistics.median, zip(*rows, strict=True))
        print(f"{name}, {device}: {seconds:.2f} s, D_stsp {d_stsp:.3f}; seeds {np.round(rows, 2).tolist()}", flush=True)


def benchmark_hessians(args: argparse.Namespace) -> None:
    """Print the time that the Kalman trainer's Hessians add to its filter passes, the most that a GPU could save."""
    run_filter = KalmanFilter.run
    extra_seconds: list[float] = []
    overhead_seconds: list[float] = []

    def time_hessians(kalman_filter, departures, noise, indices=None, **options):
        start_time = timeit.default_timer()
        result = run_filter(kalman_filter, departures, noise, indices, **options)
        if indices is not None:
            seconds = timeit.default_timer() - start_time
            overhead_seconds.append(
                timeit.timeit(lambda: run_filter(kalman_filter, departures, noise, **options), number=1)
            )
            extra_seconds.append(seconds - overhead_seconds[-1])
        return result

    for name in ("lorenz63", "lorenz63-grid", "lorenz96"):
        model = hdsr_core.build(model="vector-field")
        fit = functools.partial(model.fit, hdsr_core.simulate(name).train, threads=args.threads, progress=False)
        fit()
        extra_seconds.clear()
        overhead_seconds.clear()
        with mock.patch.object(KalmanFilter, "run", time_hessians):
            fit_seconds = timeit.timeit(fit, number=1) - sum(overhead_seconds)
        print(f"{name}: Hessians take {sum(extra_seconds):.2f} s of a fit of {fit_seconds:.2f} s", flush=True)


def benchmark_command(_: argparse.Namespace) -> None:
    """Print the time of `hdsr fit`, which includes starting CUDA and loading the cached kernels."""
    with tempfile.TemporaryDirectory() as directory:
        data_path = f"{directory}/grid.csv"
        hdsr_core.simulate("lorenz63-grid").train.write(data_path)
        command = [sys.executable, "-m", "hdsr_core", "fit", data_path, "--no-report"]
        for device in ("cuda", "cpu"):
            flags = ["--out", f"{directory}/{device}", "--device", device]
            start_time = timeit.default_timer()
            subprocess.run([*command, *flags], check=True, capture_output=True)
            print(f"hdsr fit --device {device}: {timeit.default_timer() - start_time:.1f} s")


BENCHMARKS = {
    "kernel": benchmark_kernel,
    "updates": benchmark_updates,
    "fits": benchmark_fits,
    "choices": benchmark_device_selection,
    "hessians": benchmark_hessians,
    "command": benchmark_command,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(BENCHMARKS), default=list(BENCHMARKS))
    parser.add_argument("--peer", type=Path, help="a checkout of the authors' code, with its dependencies installed")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--devices", nargs="+", default=["cpu", "cuda", "auto"])
    parser.add_argument("--threads", type=int)
    parser.add_argument("--cases", nargs="+", default=DEFAULT_CASES, metavar="COHORT:MODEL")
    args = parser.parse_args()
    print(torch.cuda.get_device_name() if torch.cuda.is_available() else "No GPU", "with torch", torch.__version__)
    for name in args.only:
        BENCHMARKS[name](args)


if __name__ == "__main__":
    main()
