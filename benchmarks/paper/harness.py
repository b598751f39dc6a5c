"""Shared by the paper's experiments: the command line, and tables of medians over seeds."""

import argparse
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from common import BenchmarkRun, Metrics

from hdsr_core.options.parsing import parse_settings


def parse_arguments(description: str | None, *, needs_data: bool = False, **defaults: Any) -> argparse.Namespace:
    """Parse the command line. Each key of `defaults` is a flag, which takes several values if its default is a list."""
    parser = argparse.ArgumentParser(description=description)
    if needs_data:
        parser.add_argument("data_directory", type=Path, help="the directory of the recordings")
    parser.add_argument("--set", nargs="+", default=[], metavar="OPTION=VALUE", help="as for `hdsr fit`")
    for name, default in {"seeds": 3, **defaults}.items():
        options = {"nargs": "+", "type": type(default[0])} if isinstance(default, list) else {"type": type(default)}
        parser.add_argument(f"--{name}", default=default, help="default: %(default)s", **options)
    return parser.parse_args()


def create_runs(args: argparse.Namespace) -> list[BenchmarkRun]:
    """Return one run for each seed, with the paper's model unless --set names another."""
    data_directory = getattr(args, "data_directory", None)
    overrides = {"model": "shplrnn"} | parse_settings(args.set)
    return [BenchmarkRun(seed, overrides, data_directory, False) for seed in range(args.seeds)]


def run_experiment(
    title: str, measure: Callable[[BenchmarkRun], Mapping[Any, Metrics]], args: argparse.Namespace
) -> None:
    """Print the median of each metric over seeds. `measure` returns the rows of the table by name."""
    tables = [pd.DataFrame.from_dict(dict(measure(run)), orient="index") for run in create_runs(args)]
    medians = pd.concat(tables).groupby(level=0, sort=False).median()
    print(title, medians.to_string(float_format="{:.3g}".format, na_rep="-"), "", sep="\n", flush=True)
