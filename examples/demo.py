"""Fit 64 simulated Lorenz systems, score the model on their noise-free continuation, and plot its attractors."""

import argparse
import time
from pathlib import Path

from matplotlib.figure import Figure

import hdsr_core
from hdsr_core.analysis import plots
from hdsr_core.metrics.scores import summarise_scores
from hdsr_core.utils.filesystem import write_atomically

PLOTTED_SUBJECT_COUNT = 5


def print_scores(summary: dict[str, float]) -> None:
    """Print the result of `summarise_scores` as a table."""
    print(f"\n{'Lower is better':24}{'median':>8}{'90th percentile':>17}{'floor':>8}")
    for name, title in (("d_stsp", "States visited, D_stsp"), ("d_h", "Spectra, D_H")):
        print(f"{title:24}{summary[name]:8.3f}{summary[f'{name}_p90']:17.3f}{summary[f'floor_{name}']:8.3f}")
    print("The floor is the median score of a second true trajectory.")
    template = "Scored {scored} of {subjects} subjects; the others reach a fixed point. {diverged} diverged.\n"
    print(template.format_map(summary))


def plot_attractors(true: hdsr_core.Cohort, generated: hdsr_core.Cohort, subjects: list[str]) -> Figure:
    """Return a figure with one column per subject: the true attractor above the generated one."""
    figure = Figure(figsize=(3 * len(subjects), 6), layout="constrained")
    columns = figure.subplots(2, len(subjects), sharex="col", sharey="col", squeeze=False).T
    for (true_axes, generated_axes), subject in zip(columns, subjects, strict=True):
        title = "true: " + ", ".join(f"{name} {value:g}" for name, value in true.labels.loc[subject].items())
        plots.attractor(true, None, subject, ax=true_axes).set_xlabel("")
        true_axes.set_title(title, fontsize="medium")
        plots.attractor(None, generated, subject, ax=generated_axes).set_title("generated", fontsize="medium")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("demo"), help="the directory for the plot and the report")
    parser.add_argument("--updates", type=int, help="train the shPLRNN for this many updates, in place of the default")
    arguments = parser.parse_args()

    simulation = hdsr_core.simulate("lorenz63-grid")
    print(f"Fitting {simulation.train!r}. The first run also compiles the kernels.", flush=True)
    start_time = time.perf_counter()
    trainer = None if arguments.updates is None else {"updates": arguments.updates}
    model = hdsr_core.build(trainer=trainer).fit(simulation.train)
    print(f"Fitted in {time.perf_counter() - start_time:.1f} s.\n{model.summary()}", flush=True)

    scores = model.evaluate(simulation.test, second=simulation.second)
    print_scores(summarise_scores(scores))

    scored = list(scores.dropna(subset="d_stsp").index)
    # Evenly spaced over the cohort, regardless of score.
    subjects = [scored[(2 * k + 1) * len(scored) // (2 * PLOTTED_SUBJECT_COUNT)] for k in range(PLOTTED_SUBJECT_COUNT)]
    plot_path = arguments.out / "attractors.png"
    report_path = arguments.out / "report.html"
    with write_atomically(plot_path) as temporary_path:
        plot_attractors(simulation.test, model.generate(6000, noise=False), subjects).savefig(temporary_path, dpi=110)
    hdsr_core.write_report(model, simulation.train, report_path)
    print(f"Wrote {plot_path.resolve()}\nWrote {report_path.resolve()}")


if __name__ == "__main__":
    main()
