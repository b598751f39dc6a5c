import contextlib
import subprocess
import sys
import tomllib

import numpy as np
import pytest
from click.testing import CliRunner

import hdsr_core
from hdsr_core import PluginError, registry
from hdsr_core.cli import main

pytestmark = pytest.mark.usefixtures("short_fits")

COMPONENT_NAMES = {"model": "My_RNN.v2", "hier": "007", "obs": "class", "trainer": "hdsr-true"}
"""Component names by kind. Unquoted in source code, each would be a literal, a keyword or an expression."""


PACKAGE_NAMES = COMPONENT_NAMES | {"likelihood": "logistic"}


def run_plugins_new(*arguments):
    return CliRunner().invoke(main, ["plugins", "new", *map(str, arguments)])


@pytest.fixture(scope="module")
def package_directory(tmp_path_factory):
    """A directory with a generated package of each kind, installed by pip into the subdirectory `site`."""
    directory = tmp_path_factory.mktemp("données 1")
    with contextlib.chdir(directory):
        for kind, name in PACKAGE_NAMES.items():
            assert run_plugins_new(name, "--kind", kind).exit_code == 0
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run(
        [*pip, "--target", directory / "site", *(directory / name for name in PACKAGE_NAMES.values())], check=True
    )
    return directory


@contextlib.contextmanager
def add_to_import_path(directory):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(directory / "site")
        registry._discover_plugins.cache_clear()
        try:
            yield
        finally:
            registry._discover_plugins.cache_clear()


@pytest.mark.parametrize("kind", PACKAGE_NAMES)
def test_generated_package_registers_and_passes_conformance_tests(package_directory, kind):
    (test_file,) = (package_directory / PACKAGE_NAMES[kind] / "tests").glob("test_*.py")
    namespace = {}
    with add_to_import_path(package_directory):
        assert [kind, PACKAGE_NAMES[kind]] in [
            line.split()[:2] for line in CliRunner().invoke(main, "plugins").stdout.split("\n")
        ]
        exec(test_file.read_text(), namespace)  # a pytest subprocess would take seconds to import torch
        (parametrize_mark,) = namespace["test_conformance"].pytestmark
        fit_check = "reduces_error" if kind in COMPONENT_NAMES else "improves_fit"
        assert any(fit_check in name for name in parametrize_mark.args[1])
        for name in parametrize_mark.args[1]:
            namespace["test_conformance"](name)


def test_loading_model_names_its_missing_package(package_directory, tmp_path):
    data = np.sin(np.arange(80).reshape(2, 40, 1) / 3)
    with add_to_import_path(package_directory):
        trainer = {"name": COMPONENT_NAMES["trainer"], "dynamics": "deterministic", "updates": 2, "window": 2}
        model = hdsr_core.build(**COMPONENT_NAMES | {"trainer": trainer})
        model.fit(data, check=False, progress=False).save(tmp_path / "model.hdsr")
    with pytest.raises(PluginError, match=r"'hdsr-my-rnn-v2', which is not installed(.|\n)*install hdsr-my-rnn-v2 0.1"):
        hdsr_core.load(tmp_path / "model.hdsr")


def test_existing_output_is_not_overwritten(tmp_path):
    assert run_plugins_new("example", "--kind", "model", "--out", tmp_path).exit_code == 0
    assert tomllib.loads((tmp_path / "pyproject.toml").read_text())["project"]["name"] == "hdsr-example"
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    for output_path in (tmp_path, tmp_path / "README.md"):
        result = run_plugins_new("other", "--kind", "hier", "--out", output_path)
        assert result.exit_code == 2 and "already exists" in result.stderr
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        *(
            (name, "not a valid package name")
            for name in ["", "../up", 'a"b', "{{7*7}}", "a b", "modèle", "a\n", "a" * 61]
        ),
        ("shplrnn", "belongs to package 'hdsr'"),
        ("core", "hdsr_core already exists"),
    ],
)
def test_invalid_or_taken_name_is_rejected(tmp_path, monkeypatch, name, reason):
    monkeypatch.chdir(tmp_path)
    result = run_plugins_new(name, "--kind", "model")
    assert result.exit_code == 2 and reason in result.stderr
    assert not list(tmp_path.iterdir())
