"""`hdsr intervene`: simulates a subject's response to an impulse or a clamp."""

from pathlib import Path

import click

from hdsr_core.cli import _outputs as outputs


def _parse_assignments(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> dict[str, float]:
    """Return the value of each NAME=VALUE in `texts`. A name may contain "="."""
    values = {}
    for text in texts:
        name, _, value = text.rpartition("=")
        if not name or name in values:
            raise click.BadParameter(f"{text!r} must be NAME=VALUE, and each name may occur once.")
        values[name] = click.types.convert_type(float).convert(value, parameter, context)
    return values


@click.command("intervene")
@outputs.model_argument
@click.option("--subject", metavar="NAME", required=True, help="The subject whose model to simulate.")
@click.option("--steps", type=int, default=20, show_default=True, help="Samples to simulate.")
@click.option(
    "--impulse", metavar="NAME=VALUE", multiple=True, callback=_parse_assignments, help="Add VALUE once. Repeatable."
)
@click.option(
    "--clamp", metavar="NAME=VALUE", multiple=True, callback=_parse_assignments, help="Hold at VALUE. Repeatable."
)
@outputs.series_output_option
@outputs.overwrite_option
@click.option("--level", type=float, default=0.9, show_default=True, help="Coverage of the bands.")
@outputs.seed_option
def command(
    model_path: Path,
    subject: str,
    steps: int,
    impulse: dict[str, float],
    clamp: dict[str, float],
    output_path: Path | None,
    overwrite: bool,
    level: float,
    seed: int,
) -> None:
    """Simulate the response to an impulse or a clamp, with bands.

    NAME is a channel or an input of MODEL, and VALUE is in the data's units. The result is the change from the
    subject's undisturbed course.
    """
    from hdsr_core import analysis
    from hdsr_core.data.export import WRITABLE_SUFFIXES
    from hdsr_core.estimator import load

    outputs.check_output_file(output_path, WRITABLE_SUFFIXES, overwrite, [model_path])
    response = analysis.simulate_intervention(
        load(model_path), subject, steps=steps, impulse=impulse, clamp=clamp, level=level, seed=seed
    )
    outputs.write_series(response, output_path)
