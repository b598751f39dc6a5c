"""The paper's regression of haemodynamic parameters on the features of pulse waves; its mean R2 is 0.83.

The directory holds the Pulse Wave Database's CSV files: PWs_SITE_SIGNAL.csv, each of which becomes a channel, and
pwdb_haemod_params.csv.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import hdsr_core
from hdsr_core import analysis
from hdsr_core.options.parsing import parse_settings


def read_pulse_waves(directory: Path) -> hdsr_core.Cohort:
    """Return a cohort with one channel per file. Each subject is truncated to its shortest channel."""
    cohorts = {path.stem.removeprefix("PWs_"): hdsr_core.read(path) for path in sorted(directory.glob("PWs_*.csv"))}
    if not cohorts:
        raise SystemExit(f"There is no PWs_*.csv in {directory}.")
    subjects = next(iter(cohorts.values())).subjects
    series = {}
    for subject in subjects:
        length = min(len(cohort[subject]) for cohort in cohorts.values())
        series[subject] = np.hstack([cohort[subject][:length] for cohort in cohorts.values()])
    return hdsr_core.Cohort.from_arrays(series, channels=cohorts)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--set", nargs="+", default=[], metavar="OPTION=VALUE", help="as for `hdsr fit`")
    args = parser.parse_args()
    truth = pd.read_csv(args.directory / "pwdb_haemod_params.csv", index_col=0, skipinitialspace=True).rename(index=str)
    truth = truth.loc[:, ~truth.columns.str.startswith("PFT")]  # nearly constant, so the paper omits it
    settings = {"preprocess": {"standardise": "subject"}} | parse_settings(args.set)
    table = analysis.regress(hdsr_core.build(**settings).fit(read_pulse_waves(args.directory)), truth, permutations=10)
    print(table.to_string(), f"mean cross-validated R2: {table['score'].mean():.3f}", sep="\n")
