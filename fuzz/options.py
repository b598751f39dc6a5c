"""Fuzzes the flags of `hdsr fit` that map to arguments of `build`. Each line holds a flag's name and its value."""

import json

from hdsr_core.cli._build_options import build_estimator
from hdsr_core.estimator import build

SEEDS = [
    "model shplrnn,hidden=150,clipped=true\nhier mlp,hidden=3\nobs linear\ntrainer gtf,updates=5,rate=1e-3",
    "set trainer.forcing=0.2\nset features=3\nset drift.hidden=4\nset model.name=lstm\npreset paper",
    "preprocess standardise=subject,stride=2,bounds=[0,null]",
    "bounds mood=1,7\nbounds x=,3\nset model=hdsr:rnn",
]
TOKENS = ["model", "hier", "obs", "trainer", "features", "drift", "preprocess", "bounds", "name", "latent", "embed"]
TOKENS += ["\nset ", "null", "None", "true", ".nan", ".inf", "nan", "1e999", "[]", "[[1]]", "[a: 1]", "2020-01-01", "'"]


def run_input(data: bytes) -> None:
    """Parse the flags, and assert that the configuration is unchanged by conversion to JSON and back."""
    flags = dict.fromkeys(("model", "hier", "obs", "trainer", "preprocess", "preset", "features", "drift"))
    repeatable_flags = {"set": [], "bounds": [], "covariates": [], "likelihood": []}
    for line in data.decode(errors="surrogateescape").split("\n"):
        name, _, value = line.partition(" ")
        if name in repeatable_flags:
            repeatable_flags[name].append(value)
        elif name in flags and name != "features":
            flags[name] = value
    config = build_estimator(flags | repeatable_flags).config
    assert build(**json.loads(json.dumps(config.to_settings()))).config == config
