"""Fuzzes sweep specs, from YAML to validated cells. The data files that a spec names are never opened."""

from pathlib import Path

from hdsr_core.sweeps import validation
from hdsr_core.sweeps.document import Document
from hdsr_core.sweeps.fingerprints import compute_digest
from hdsr_core.sweeps.settings import SETTING_GROUPS
from hdsr_core.sweeps.spec import SCORE_NAMES, SPEC_KEYS, Spec

SEEDS = [
    "data: {simulate: lorenz63}\nmatrix:\n  hier: [linear, outer]\n  model.hidden: [8, 16]\nseeds: 2\n",
    "data: [a.csv, {name: b, path: b.csv}]\nfixed: {trainer: {updates: 20}, drift: true}\nscores: [one_step]\n",
    "matrix: [{model: [&m {name: lstm, latent: 4}, rnn]}]\nexclude: [{model: rnn}]\nbaseline: {model: *m}\n",
    "include: [{features: 2, preprocess.bounds: [0, 1]}, {preset: paper}]\nevaluate: {bins: 5}\nseeds: [0, 7]\n",
]
TOKENS = [
    *SPEC_KEYS,
    *SETTING_GROUPS,
    *SCORE_NAMES,
    "name",
    "null",
    "true",
    ".nan",
    ".inf",
    "1e999",
    "{}",
    "[]",
    "[[1]]",
    "{a: 1}",
]
TOKENS += [
    "!!int ",
    "!!float ",
    "!!bool ",
    "&a ",
    "*a",
    "<<: ",
    "? ",
    "%YAML 1.1\n---\n",
    "0x",
    "0o",
    '"\\U',
    '"\\ud800"',
]


def run_input(data: bytes) -> None:
    """Parse `data` as a spec, and hash and validate its first four cells."""
    Path("spec.yaml").write_bytes(data)
    spec = Spec.from_document(Document.from_source("spec.yaml"))
    validation.check_scoring(spec)
    for cell in spec.cells[:4]:
        compute_digest(cell.settings)
        validation.list_cell_components(spec.document, cell)
