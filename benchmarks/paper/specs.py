"""Runs the sweep specs in this directory, with optional overrides. `hdsr sweep` runs any of them unchanged."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

import hdsr_core
from hdsr_core.options.parsing import parse_settings
from paper.harness import parse_arguments

SPEC_NAMES = ["table1", "table3", "table4", "length", "subjects", "batch", "features"]


def load_spec(name: str, overrides: list[str]) -> dict[str, Any]:
    """Return the spec `name`, with the OPTION=VALUE strings in `overrides` merged into its fixed settings."""
    spec: dict[str, Any] = YAML(typ="safe").load(Path(__file__).with_name(f"{name}.yaml"))
    fixed = spec.setdefault("fixed", {})
    for key, value in parse_settings(overrides).items():
        fixed[key] = fixed.get(key, {}) | value if isinstance(value, dict) else value
    return spec


if __name__ == "__main__":
    args = parse_arguments(__doc__, only=SPEC_NAMES, out=Path("../build/paper"))
    for name in args.only:
        spec = load_spec(name, args.set) | {"seeds": args.seeds}
        print(name, hdsr_core.sweep(spec, args.out / name), sep="\n", flush=True)
