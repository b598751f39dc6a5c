"""`hdsr evaluate`: how closely free runs resemble true series."""

from pathlib import Path
from typing import Any

import click

from hdsr_core.cli import _outputs as outputs
from hdsr_core.cli._data_options import data_options
from hdsr_core.cli._model_data import read_for


@click.command("evaluate")
@click.argument("model", type=outputs.FILE)
@click.argument("data")
@click.option("--out", type=outputs.FILE, help="A .csv or .tsv file.  [default: print CSV]")
@outputs.overwrite_option
@click.option("--second", metavar="DATA", help="A second true series for the floors.  [default: compare two halves]")
@click.option("--noise/--no-noise", default=None, help="Noisy runs, or the bare map.  [default: as suits the data]")
@click.option("--set", "settings", metavar="NAME=VALUE", multiple=True, help="How to score, as in steps=10000.")
@outputs.seed_option
@data_options
def command(
    model: Path,
    data: str,
    out: Path | None,
    overwrite: bool,
    second: str | None,
    noise: bool | None,
    settings: tuple[str, ...],
    seed: int,
    reading: dict[str, Any],
) -> None:
    """Score free runs of MODEL against DATA, a row a subject.

    d_stsp compares the states that are visited, and d_h the spectra. Lower is better, and each floor is what the truth
    scores against itself. DATA is read with the model's column names.
    """
    from hdsr_core.estimator import load
    from hdsr_core.metrics.scores import Protocol, summarise_scores
    from hdsr_core.options.conversion import structure_options, unstructure_options
    from hdsr_core.options.parsing import parse_settings

    outputs.require_file(out, outputs.TABLE_ENDINGS, overwrite, [model, data, second])
    protocol, estimator = (
        unstructure_options(structure_options(Protocol, parse_settings(settings), "--set")),
        load(model),
    )
    cohort = read_for(estimator, data, reading)
    other = None if second is None else read_for(estimator, second, reading)
    scores = estimator.evaluate(cohort, second=other, noise=noise, seed=seed, **protocol)
    outputs.put_table(scores, out)
    summary = summarise_scores(scores)
    outputs.say("Scored {scored:,} of {subjects:,} subjects; {diverged:,} diverged.".format_map(summary))
    for name in ("d_stsp", "d_h") if summary["scored"] else ():
        median, worse, floor = (summary[key] for key in (name, f"{name}_p90", f"floor_{name}"))
        outputs.say(f"{name}: median {median:.3g}, 90th percentile {worse:.3g}, floor {floor:.3g}")
